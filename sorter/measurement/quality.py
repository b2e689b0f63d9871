"""Warns of too few views, motion blur and overexposure, from the first 12 of every 1,000 fruit."""

from statistics import median

import cv2
import numpy as np

from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.measurement.contour import compute_normals, fill_outline, sample_profiles, to_complex

_SAMPLE_SIZE = 12
_SAMPLE_INTERVAL = 1000
_MIN_VIEW_COUNT = 3
_MAX_BLUR_FRACTION = 0.05  # Of the fruit's width: about a millimetre on a date.
_MAX_CLIPPED_FRACTION = 0.03


class ImageQualityMonitor:
    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # Keyed by topic.
        self._fruit_count = 0
        self._samples: list[tuple[int, float, float, float]] = []

    def add_fruit(self, measurement: FruitMeasurement, gains: Array, view_count: int, heading: complex) -> None:
        """`view_count` is the number of frames that showed the whole fruit before the counting line."""
        self._fruit_count += 1
        if (self._fruit_count - 1) % _SAMPLE_INTERVAL >= _SAMPLE_SIZE:
            return
        blur_px = _estimate_blur_px(measurement, heading)
        width_px = min(cv2.minAreaRect(measurement.outline_px)[1])
        clipped_fraction = _compute_clipped_fraction(measurement, gains)
        self._samples.append((view_count, blur_px, blur_px / max(width_px, 1), clipped_fraction))
        if len(self._samples) < _SAMPLE_SIZE:
            return
        median_view_count, blur_px, blur_fraction, _ = map(median, zip(*self._samples, strict=True))
        clipped_fraction = np.mean(self._samples, axis=0)[-1]  # The mean, because only the paler varieties may clip.
        self._samples, self.warnings = [], {}
        if median_view_count < _MIN_VIEW_COUNT:
            self.warnings["views"] = (
                f"a fruit is seen whole only {median_view_count:.0f} times up to the counting line; tracking needs "
                f"{_MIN_VIEW_COUNT}. Raise the frame rate, lengthen the region or slow the belt."
            )
        if blur_fraction > _MAX_BLUR_FRACTION:
            self.warnings["blur"] = f"motion blur is about {blur_px:.0f} px. Shorten the exposure and add light."
        if clipped_fraction > _MAX_CLIPPED_FRACTION:
            self.warnings["highlights"] = (
                f"{clipped_fraction:.0%} of a fruit is overexposed, so its colour is wrong. "
                "Shorten the exposure, or diffuse the light."
            )


def _estimate_blur_px(measurement: FruitMeasurement, heading: complex) -> float:
    """Compare edge widths: motion blur widens only the edges whose normals point along `heading`."""
    points = to_complex(measurement.outline_px)
    normals = compute_normals(points)
    profiles = sample_profiles(measurement.patch.astype(np.float32), points, normals, np.arange(-8, 9))
    contrasts = np.linalg.norm(profiles[:, -1] - profiles[:, 0], axis=1)
    widths = contrasts / (np.linalg.norm(np.diff(profiles, axis=1), axis=2).max(axis=1) + 1e-6)
    sorted_widths = widths[np.argsort(abs((normals / heading).real))]
    quarter = max(1, len(widths) // 4)
    return float(np.sqrt(max(0, median(sorted_widths[-quarter:]) ** 2 - median(sorted_widths[:quarter]) ** 2)))


def _compute_clipped_fraction(measurement: FruitMeasurement, gains: Array) -> float:
    mask = fill_outline(measurement.patch, measurement.outline_px)
    return float((measurement.patch[mask > 0] >= np.minimum(252 * gains, 255)).any(axis=1).mean())
