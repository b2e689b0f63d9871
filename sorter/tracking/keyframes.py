"""Selects the frames on which the detector runs, and its scale."""

import math
from collections import deque
from collections.abc import Sequence
from statistics import median

from sorter.detection.region import Region
from sorter.detection.scale import adapt_scale, compute_initial_scale

_KEYFRAMES_PER_CROSSING = 6  # While an object crosses the region.
_MAX_INTERVAL_S = 0.25
_MAX_UNMEASURED_INTERVAL_S = 0.045  # While nothing shows the belt's speed, it may be any.
_MAX_ERROR_RADII = 0.25
_MIN_INITIAL_SIDE_PX, _MAX_SIDE_PX = 256, 832  # Of the region, in the detector's input.
_MARGIN_PX = 24  # Around the region, in the detector's input, so that an object on its border is seen whole.
_RADIUS_SAMPLE_COUNT = 48
_MIN_RADIUS_SAMPLE_COUNT = 12
_MAX_EMPTY_KEYFRAMES = 4 * _KEYFRAMES_PER_CROSSING


class KeyframePolicy:
    def __init__(self, region: Region) -> None:
        self._region = region
        # Without a scale the objects may be of any size, so the search starts at full resolution.
        min_side_px = _MIN_INITIAL_SIDE_PX if region.is_metric else max(_MIN_INITIAL_SIDE_PX, region.roi.longer_side)
        self._initial_scale = compute_initial_scale(region, _MAX_SIDE_PX, min_side_px)
        self._set_scale(self._initial_scale)
        self._radii_px: deque[float] = deque(maxlen=_RADIUS_SAMPLE_COUNT)
        self._empty_count = 0
        self._interval_fraction = 0.5
        self.keyframe_s = -math.inf

    def is_keyframe_due(self, host_s: float, displacement_mm: complex, is_measured: bool) -> bool:
        """`displacement_mm` is the belt's since the latest keyframe."""
        roi = self._region.roi
        displacement_px = displacement_mm / self._region.mm_per_px
        crossings = max(abs(displacement_px.real) / roi.width, abs(displacement_px.imag) / roi.height)
        is_overdue = host_s - self.keyframe_s >= (_MAX_INTERVAL_S if is_measured else _MAX_UNMEASURED_INTERVAL_S)
        return is_overdue or crossings * _KEYFRAMES_PER_CROSSING >= self._interval_fraction

    def add_keyframe(self, host_s: float, radii_px: Sequence[float], errors_radii: Sequence[float]) -> None:
        """For each moving object: its radius, and the distance of its followed position from its detected one.

        Optical flow follows the skin, and so drifts on fruit that rotate. They are detected more often.
        """
        self.keyframe_s = host_s
        if errors_radii:
            factor = 0.6 if median(errors_radii) > _MAX_ERROR_RADII else 1.2
            self._interval_fraction = min(max(self._interval_fraction * factor, 0.15), 1)
        self._radii_px.extend(radii_px)
        self._empty_count = 0 if radii_px else self._empty_count + 1
        if self._empty_count == _MAX_EMPTY_KEYFRAMES:  # The next objects may be too small for this scale.
            self._radii_px.clear()
            self._set_scale(max(self.scale, self._initial_scale))
        elif len(self._radii_px) >= _MIN_RADIUS_SAMPLE_COUNT:
            self._set_scale(adapt_scale(self.scale, self._radii_px, self._region, _MAX_SIDE_PX))

    def _set_scale(self, scale: float) -> None:
        self.scale = scale
        self.area = self._region.roi.expand_within(_MARGIN_PX / scale, self._region.image_bounds)
        """The part of the image that the detector sees."""
