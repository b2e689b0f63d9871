"""Measures illumination drift from belt samples between the objects."""

from collections.abc import Iterable

import cv2
import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Rectangle
from sorter.frame import Array, Frame, downsample_window

_GRID_SIZE = (32, 24)
_DARK_LEVEL = 8.0  # Channels about this dark carry little signal, so they use the overall brightness ratio.
_MIN_SAMPLE_COUNT = 24
_MAX_DEVIATION = 0.1  # From the median ratio. Samples beyond it are shadows, stains or cleats.


class IlluminationMonitor:
    def __init__(self, roi: Rectangle) -> None:
        self._roi = roi
        columns = np.arange(_GRID_SIZE[0]) * roi.width // _GRID_SIZE[0]
        rows = np.arange(_GRID_SIZE[1]) * roi.height // _GRID_SIZE[1]
        self._points_px = (roi.x + columns + 1j * (roi.y + rows[:, None])).ravel()
        self._reference = np.full((len(self._points_px), 3), np.nan)
        self._brightness = np.ones(3)

    def measure_relative_brightness(self, frame: Frame, ellipses: Iterable[Ellipse]) -> Array:
        """Return each channel's brightness in `frame` ÷ its brightness in the first frame measured."""
        samples = downsample_window(frame.image, self._roi.window, _sample_grid).reshape(-1, 3).astype(np.float64)
        x, y, major, _, _ = np.reshape(list(ellipses), (-1, 5)).T
        is_belt = (abs(self._points_px[:, None] - (x + 1j * y)) > 1.3 * major).all(axis=1)
        has_reference = ~np.isnan(self._reference[:, 0])
        indices = np.flatnonzero(is_belt & has_reference)
        if len(indices) >= _MIN_SAMPLE_COUNT:
            ratios = (samples[indices].sum(axis=1) + _DARK_LEVEL) / (self._reference[indices].sum(axis=1) + _DARK_LEVEL)
            indices = indices[abs(ratios / np.sort(ratios)[len(ratios) // 2] - 1) < _MAX_DEVIATION]
            current, reference = samples[indices].mean(axis=0), self._reference[indices].mean(axis=0)
            overall = (current.sum() + _DARK_LEVEL) / (reference.sum() + _DARK_LEVEL)
            self._brightness = np.clip((current + _DARK_LEVEL * overall) / (reference + _DARK_LEVEL), 0.25, 4)
        self._reference[is_belt & ~has_reference] = samples[is_belt & ~has_reference] / self._brightness
        return self._brightness


def _sample_grid(plane: Array) -> Array:
    return cv2.resize(plane, _GRID_SIZE, interpolation=cv2.INTER_NEAREST)
