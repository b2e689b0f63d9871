"""Closed contours as arrays of complex numbers, x + iy, and the image profiles along their normals."""

import cv2
import numpy as np

from sorter.frame import Array, BgrImage


def resample_contour(points: Array, spacing_px: float) -> Array:
    """Return at least 16 evenly spaced points."""
    closed = wrap_rows(points, 1)
    distances = abs(closed[1:] - closed[:-1]).cumsum()
    perimeter_px = float(distances[-1] - distances[0])
    count = max(16, int(perimeter_px / spacing_px))
    sample_distances = distances[0] + np.arange(count) * (perimeter_px / count)
    return np.interp(sample_distances, distances, closed[1:]).astype(np.complex64)


def compute_normals(points: Array) -> Array:
    """Return outward unit normals, for a contour with the orientation of an outer `cv2.findContours` contour."""
    closed = wrap_rows(points, 2)
    tangents = closed[4:] - closed[:-4]
    return tangents * np.complex64(1j) / (abs(tangents) + np.float32(1e-6))


def sample_profiles(image: Array, points: Array, normals: Array, offsets_px: Array) -> Array:
    """Sample `image` along each normal. Return points × offsets × channels."""
    positions = to_pairs((points[:, None] + normals[:, None] * offsets_px).astype(np.complex64, copy=False))
    return cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def smooth_contour(values: Array, kernel: Array) -> Array:
    return np.convolve(wrap_rows(values, len(kernel) // 2), kernel, "valid")


def wrap_rows(rows: Array, count: int) -> Array:
    return np.concatenate([rows[-count:], rows, rows[:count]])


def to_pairs(points: Array) -> Array:
    """View complex64 values as float32 (x, y) pairs."""
    return points[..., None].view(np.float32)


def to_complex(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs, np.float32).view(np.complex64).ravel()


def fill_outline(patch: BgrImage, outline_px: Array) -> Array:
    """Return a mask of `patch` that is 1 inside `outline_px`, which is in patch coordinates."""
    return cv2.fillPoly(np.zeros(patch.shape[:2], np.uint8), [np.rint(outline_px).astype(np.int32)], (1,))
