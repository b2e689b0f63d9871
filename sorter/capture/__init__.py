"""Frames from a camera, a video, a directory of photos or a recording."""
