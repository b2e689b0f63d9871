"""The belt's displacement from its own marks, for stretches that carry no objects."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Rectangle
from sorter.frame import Array, Frame, resize_luma
from sorter.optics.mapping import Optics
from sorter.tracking.projection import project_to_image, project_to_plane

_MAX_SIDE_CELLS = 400
_SEARCH_CELLS = 5  # A belt's speed cannot jump, which also keeps a regular weave from being matched a period off.
_MIN_CORRELATION = 0.6
_MIN_SHARPNESS = 0.01  # Streaks along the belt match at any displacement.
_PATCH_FRACTION = 0.2
_FIXED_PATTERN_RATE = 0.1


class TextureTracker:
    """Follows one patch of belt for as long as it can, so that small errors do not add up frame by frame."""

    def __init__(self, roi: Rectangle, optics: Optics) -> None:
        self._roi, self._optics = roi, optics
        reduction = 2 ** max(0, math.ceil(math.log2(roi.longer_side / _MAX_SIDE_CELLS)))
        self._size = (max(1, roi.width // reduction), max(1, roi.height // reduction))
        self._cell_px = np.array([roi.width, roi.height]) / self._size
        self._half_patch = np.maximum(_PATCH_FRACTION * np.array(self._size), 2).astype(int)
        self._center = np.array(self._size) // 2
        self._fixed_pattern = np.zeros(self._size[::-1], np.float32)
        self._patch: Array | None = None
        self._position_mm = 0j
        self._latest_s = -math.inf  # Of the latest frame in which the patch was found.

    def add_moving_frame(self, frame: Frame, ellipses: Iterable[Ellipse]) -> None:
        """Learn what stays in place while the belt moves, such as glare and dust. It would be measured as a stop."""
        is_belt = np.ones(self._size[::-1], np.uint8)
        for ellipse in ellipses:
            center = self._to_cells(np.array(ellipse[:2])).round().astype(int).tolist()
            cv2.circle(is_belt, center, round(1.3 * ellipse.major / self._cell_px[0]) + 7, (0,), cv2.FILLED)
        cv2.accumulateWeighted(self._extract_detail(frame), self._fixed_pattern, _FIXED_PATTERN_RATE, is_belt)

    def measure_displacement(self, previous: Frame, frame: Frame, expected_mm: complex) -> complex | None:
        marks = self._extract_detail(frame) - self._fixed_pattern
        is_continued = previous.host_s == self._latest_s
        search = self._cut_search_window(marks, self._position_mm + expected_mm) if is_continued else None
        if search is None:
            self._patch = self._cut_window(self._extract_detail(previous) - self._fixed_pattern, self._center, 0)
            self._position_mm = self._to_plane(self._center)
            search = self._cut_search_window(marks, self._position_mm + expected_mm)
        if search is None or self._patch is None or (offset := _find_peak(search[0], self._patch)) is None:
            return None
        self._latest_s = frame.host_s
        previous_mm, self._position_mm = self._position_mm, self._to_plane(search[1] + offset)
        return self._position_mm - previous_mm

    def _extract_detail(self, frame: Frame) -> Array:
        """A band-pass of the luma, with less noise and without uneven light."""
        luma = resize_luma(frame.image, self._roi.window, self._size).astype(np.float32)
        return cv2.GaussianBlur(luma, (5, 5), 0.8) - cv2.blur(luma, (15, 15))

    def _cut_search_window(self, marks: Array, position_mm: complex) -> tuple[Array, Array] | None:
        [point_px] = project_to_image(self._optics, np.array([position_mm]))
        center = self._to_cells(np.array([point_px.real, point_px.imag])).clip(-1, self._size).round().astype(int)
        window = self._cut_window(marks, center, _SEARCH_CELLS)
        return None if window is None else (window, center)

    def _cut_window(self, marks: Array, center: Array, margin: int) -> Array | None:
        low, high = center - self._half_patch - margin, center + self._half_patch + margin + 1
        return None if (low < 0).any() or (high > self._size).any() else marks[low[1] : high[1], low[0] : high[0]]

    def _to_cells(self, point_px: Array) -> Array:
        return (point_px - (self._roi.x, self._roi.y) + 0.5) / self._cell_px - 0.5

    def _to_plane(self, cell: Array) -> complex:
        x, y = (cell + 0.5) * self._cell_px - 0.5 + (self._roi.x, self._roi.y)
        return complex(project_to_plane(self._optics, np.array([complex(x, y)]))[0])


def _find_peak(window: Array, patch: Array) -> Array | None:
    """The patch's offset from the window's centre, to a fraction of a cell, if the match is distinct."""
    correlation = cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED)
    _, peak, _, (x, y) = cv2.minMaxLoc(correlation)
    if peak < _MIN_CORRELATION or not (0 < x < 2 * _SEARCH_CELLS and 0 < y < 2 * _SEARCH_CELLS):
        return None
    before = np.array([correlation[y, x - 1], correlation[y - 1, x]])
    after = np.array([correlation[y, x + 1], correlation[y + 1, x]])
    sharpness = 2 * peak - before - after
    offset = np.array([x, y]) - _SEARCH_CELLS
    return None if sharpness.min() < _MIN_SHARPNESS else offset + (after - before) / (2 * sharpness)
