"""Each object counts once, as it crosses the counting line."""

from collections import deque
from typing import NamedTuple

import numpy as np

from sorter.detection.region import Region
from sorter.tracking.counting_line import CountingLine
from sorter.tracking.track import Track

_HISTORY_LENGTH = 512  # Objects that a belt in reverse may bring over the line again.
_MIN_HIT_SCORE = 2
_DUPLICATE_WIDTHS = 0.42
_MIN_RADIUS_FRACTION = 0.4  # Of the typical radius.
_TYPICAL_QUANTILE = 2 / 3
_MAX_TYPICAL_WIDTHS = 5  # In minimum widths, so that one large box does not exclude the fruit after it.


class CountedObject(NamedTuple):
    track: Track
    offset_mm: complex
    """From the track's position to the measured centre."""
    belt_position_mm: complex
    width_mm: float


class LineCounter:
    def __init__(self, region: Region) -> None:
        self._region = region
        self._heading = 0j
        self._radii_px: deque[float] = deque(maxlen=64)
        self._counts: deque[CountedObject] = deque(maxlen=_HISTORY_LENGTH)

    def find_crossings(self, tracks: list[Track], line: CountingLine) -> list[Track]:
        """Mark and return the tracks that have just crossed, the foremost first."""
        if (line.heading * self._heading.conjugate()).real < 0:  # The first heading was wrong.
            for track in tracks:
                track.has_approached = False
        self._heading, crossings = line.heading, []
        for track in tracks:
            if track.has_crossed:
                continue
            along_mm = line.to_line_coordinates(track.position_mm).real
            # It may have passed the line before the heading, and so the line, was known.
            first_along_mm = line.to_line_coordinates(track.first_position_mm * track.parallax).real
            track.has_approached |= along_mm < 0
            is_confirmed = track.has_moved and track.is_located and track.hit_score >= _MIN_HIT_SCORE
            if along_mm >= 0 and (track.has_approached or first_along_mm < 0) and is_confirmed:
                track.has_crossed = True
                if self._region.roi.contains_point(track.center_px.real, track.center_px.imag):
                    crossings.append((along_mm, track))
        return [track for _, track in sorted(crossings, key=lambda crossing: -crossing[0])]

    def add_count(self, count: CountedObject, tracks: list[Track]) -> bool:
        """Return False, and add nothing, if the object has been counted under another track, lost or duplicate."""
        located = {track for track in tracks if track.is_located}
        for other in self._counts:
            if other.track in located:  # It need not have kept its position on the belt.
                distance_mm = abs(other.track.position_mm + other.offset_mm - count.track.position_mm - count.offset_mm)
            else:
                distance_mm = abs(other.belt_position_mm - count.belt_position_mm)
            if distance_mm < _DUPLICATE_WIDTHS * max(other.width_mm, count.width_mm):
                return False
        self._counts.append(count)
        return True

    def is_undersized(self, radius_px: float, tracks: list[Track]) -> bool:
        """Without a scale there is no `min_diameter_mm`, so the limit follows the other objects' size."""
        in_view_px = (other.detection.radius_mm for other in tracks if other.has_moved)
        radii_px = np.sort([*self._radii_px, *in_view_px]).clip(max=_MAX_TYPICAL_WIDTHS * self._region.min_width_px)
        self._radii_px.append(radius_px)  # Always, or smaller goods could never become typical.
        areas = np.cumsum(radii_px**2)  # The quantile is by area, so that many small fragments do not shift it.
        typical_px = radii_px[np.searchsorted(areas, _TYPICAL_QUANTILE * areas[-1])]
        return bool(radius_px < _MIN_RADIUS_FRACTION * typical_px)
