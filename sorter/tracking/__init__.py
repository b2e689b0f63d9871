"""Detections in, tracks and the motion of the belt out. Positions on the belt are complex numbers, x + iy."""
