"""Finds the neighbouring objects that a diverter could hit together with a fruit."""

import math

from sorter.tracking.counting_line import CountingLine
from sorter.tracking.track import Track

OVERHANG_MM = 2.0
"""How far an outline may reach over its lane's wall."""

_MIN_FIXTURE_TRAVEL_RADII = 2
_DUPLICATE_DISTANCE = 0.5  # In semi-axes.


def find_neighbors(track: Track, tracks: list[Track], travel_mm: float) -> list[Track]:
    """Return every other track that may be an object on the belt. One missed detection does not exclude a track."""

    def is_fixture(other: Track) -> bool:
        min_travel_mm = _MIN_FIXTURE_TRAVEL_RADII * other.detection.radius_mm
        return other.is_stationary and abs(travel_mm - other.first_travel_mm) > min_travel_mm

    ellipse = track.ellipse
    return [
        other
        for other in tracks
        if (other.is_matched or other.is_located or other.hit_score >= 2)
        and not is_fixture(other)
        and ellipse.compute_distance(other.center_px.real, other.center_px.imag) > _DUPLICATE_DISTANCE
    ]


def compute_clearance_mm(neighbors: list[Track], along_mm: float, line: CountingLine, lane: int) -> float:
    """Return the distance along the belt from `along_mm` to the nearest edge of a neighbour's ellipse in `lane`."""
    low_mm, high_mm = line.get_lane_edges_mm(lane)
    clearance_mm = math.inf
    for neighbor in neighbors:
        position_mm, detection = line.to_line_coordinates(neighbor.position_mm), neighbor.detection
        minor = detection.width_mm / 2
        major = minor + abs(detection.elongation_mm)
        skew = (major + minor) / 2 * (detection.elongation_mm / line.heading**2).real
        half_length, half_width = (math.sqrt(max((major**2 + minor**2) / 2 + sign * skew, 0)) for sign in (1, -1))
        if low_mm + OVERHANG_MM - half_width < position_mm.imag < high_mm - OVERHANG_MM + half_width:
            clearance_mm = min(clearance_mm, abs(position_mm.real - along_mm) - half_length)
    return clearance_mm
