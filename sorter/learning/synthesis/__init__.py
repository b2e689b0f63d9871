"""Synthetic conveyor scenes with exact masks. Images are float32 BGR in [0, 1] unless stated."""
