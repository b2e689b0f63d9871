"""Calibrates optical flow against outlines, which locate a fruit ten times as precisely as detections do.

Flow follows a fruit's top, which is nearer the camera than its outline, and its shadow, which is further away. The
resulting bias is a few millimetres per metre of travel, and would shift the diverters' timing by as much.
"""

from collections import deque
from statistics import median

from sorter.measurement.measurer import MeasuredView
from sorter.tracking.track import Track

_SAMPLE_COUNT = 9
_INTERVAL_MM = 1000  # Travel between samples, once there are _SAMPLE_COUNT.
_MAX_BIAS = 0.04  # A larger difference means that the fruit slipped.
_MAX_AREA_CHANGE = 0.03  # A larger change means that the fruit rotated or an outline is wrong.


class FlowGainEstimator:
    """Each sample segments one fruit twice: far upstream of the counting line, and at the line."""

    def __init__(self) -> None:
        self.gain = 1.0
        self.track: Track | None = None
        self._first_view: MeasuredView | None = None
        self._gains: deque[float] = deque([self.gain], maxlen=_SAMPLE_COUNT)

    def is_sample_due(self, tracks: list[Track], travel_mm: float) -> bool:
        if self.track and self.track in tracks and not self.track.has_crossed:
            return False
        first = self._first_view
        return len(self._gains) < _SAMPLE_COUNT or not first or travel_mm - first.observation.travel_mm > _INTERVAL_MM

    def start_sample(self, track: Track, view: MeasuredView | None) -> None:
        self.track, self._first_view = track, view

    def finish_sample(self, view: MeasuredView, heading: complex) -> None:
        first = self._first_view
        if not (first and first.is_whole and view.is_whole):
            return
        distance_mm = (complex(*(view.shape.center_mm - first.shape.center_mm)) / heading).real
        travel_mm = view.observation.travel_mm - first.observation.travel_mm
        is_same_outline = abs(view.shape.area_mm2 / first.shape.area_mm2 - 1) < _MAX_AREA_CHANGE
        if is_same_outline and abs(self.gain * distance_mm - travel_mm) < _MAX_BIAS * travel_mm:
            self._gains.append(self.gain * distance_mm / travel_mm)
            self.gain = median(self._gains)
