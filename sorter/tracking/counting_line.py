"""The counting line across the middle of the region, and the lanes along it."""

from bisect import bisect

import numpy as np

from sorter.detection.region import Rectangle
from sorter.errors import InputError
from sorter.frame import Array
from sorter.optics.mapping import Optics
from sorter.settings.belt import BeltSettings
from sorter.tracking.projection import project_to_plane


class CountingLine:
    """Its coordinates are complex: along the belt from the line, and across it towards the later lanes."""

    def __init__(self, roi: Rectangle, optics: Optics, belt: BeltSettings, heading: complex) -> None:
        axis = int(abs(heading.real) >= abs(heading.imag))  # Lanes are rows (1) or columns (0).
        # Without a scale the view may be oblique, and the mean heading is unreliable, so an image axis is used.
        axis_heading = complex(np.sign(heading.real) * axis, np.sign(heading.imag) * (1 - axis))
        self.heading = heading if optics.has_scale else axis_heading
        start_px = (roi.x, roi.y)[axis]
        end_px = start_px + (roi.width, roi.height)[axis]
        edges_px = belt.lane_edges_px or np.linspace(start_px, end_px, belt.lanes + 1).tolist()
        if edges_px[0] < start_px or edges_px[-1] > end_px:
            raise InputError(f"belt.lane_edges_px: must lie within the region, from {start_px} to {end_px}.")
        points_px = np.tile(roi.center_px, (len(edges_px) + 1, 1))
        points_px[1:, axis] = np.array(edges_px) - 0.5
        points_mm = project_to_plane(optics, points_px @ [1, 1j])
        self._center_mm = complex(points_mm[0])
        across_mm = ((points_mm[1:] - self._center_mm) / self.heading).imag
        self._is_mirrored = bool(across_mm[0] > across_mm[-1])
        self._edges_mm: list[float] = (-across_mm if self._is_mirrored else across_mm).tolist()

    def to_line_coordinates[Positions: (complex, Array)](self, positions_mm: Positions) -> Positions:
        relative_mm = (positions_mm - self._center_mm) / self.heading
        return relative_mm.conjugate() if self._is_mirrored else relative_mm

    def find_lane(self, across_mm: float) -> int:
        return bisect(self._edges_mm[1:-1], across_mm) + 1

    def get_lane_edges_mm(self, lane: int) -> tuple[float, float]:
        return self._edges_mm[lane - 1], self._edges_mm[lane]
