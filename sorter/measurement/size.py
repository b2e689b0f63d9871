"""Computes a fruit's position and size in millimetres from its outline in pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sorter.frame import Array
from sorter.optics.mapping import Optics

_SLICE_COUNT = 48
_MAX_ECCENTRICITY = 99  # For a fruit so bent that its centroid lies outside the outline.
_ANGLES = np.radians(np.arange(0, 180, 3))
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


@dataclass(frozen=True)
class ShapeMeasurement:
    """The orthographic top view of a fruit, in plane coordinates."""

    outline_px: Array
    center_px: tuple[float, float]
    center_mm: Array
    centered_outline_mm: Array
    thickness_ratio: float
    length_mm: float
    diameter_mm: float
    area_mm2: float
    perimeter_mm: float
    solidity: float
    """The outline's area ÷ its convex hull's area."""

    @property
    def outline_mm(self) -> Array:
        return self.centered_outline_mm + self.center_mm

    def compute_volume_and_eccentricity(self) -> tuple[float, float]:
        """Compute both from cross-sections perpendicular to the major axis.

        The volume, in mm³, is a stack of discs with the outline's local width as diameter. The eccentricity is the
        longer ÷ the shorter radius of the cross-section through the centroid.
        """
        moments = cv2.moments(self.centered_outline_mm)
        angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
        closed_outline = np.concatenate([self.centered_outline_mm, self.centered_outline_mm[:1]])
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        along, across = rotation @ closed_outline.T
        start, slice_mm = along.min(), (along.max() - along.min()) / _SLICE_COUNT
        sections = np.append(start + slice_mm * (np.arange(_SLICE_COUNT) + 0.5), 0)
        is_before = along <= sections[:, None]
        section_index, edge_index = np.divmod(np.flatnonzero(is_before[:, :-1] != is_before[:, 1:]), len(along) - 1)
        run, rise = along[edge_index + 1] - along[edge_index], across[edge_index + 1] - across[edge_index]
        intersections = across[edge_index] + rise * (sections[section_index] - along[edge_index]) / run
        widths = np.bincount(section_index, np.sign(run) * intersections)[:_SLICE_COUNT]
        central_offsets = intersections[section_index == _SLICE_COUNT]
        min_radius, max_radius = sorted([central_offsets.max(initial=1e-9), -central_offsets.min(initial=-1e-9)])
        volume_mm3 = self.thickness_ratio * math.pi / 4 * (widths @ widths) * slice_mm
        return float(volume_mm3), float(min(max_radius / min_radius, _MAX_ECCENTRICITY))


def measure_shape(outline_px: Array, optics: Optics, thickness_ratio: float) -> ShapeMeasurement:
    plane_points = optics.project_to_plane(outline_px).astype(np.float32)
    moments = cv2.moments(plane_points)
    area = max(moments["m00"], 1e-9)
    apparent_center = np.array([moments["m10"], moments["m01"]]) / area
    apparent_outline = plane_points - apparent_center.astype(np.float32)
    hull = cv2.convexHull(apparent_outline).reshape(-1, 2)

    # Viewed obliquely, an ellipsoid looks larger: in every direction, apparent radius² = true radius² + flank².
    # The centre's height is proportional to the width, so both follow from the apparent width in closed form.
    slant = apparent_center / optics.camera_height_mm
    widths = np.ptp(hull @ _DIRECTIONS, axis=0)
    center_height_mm = thickness_ratio / 2 * float((widths / np.hypot(1, thickness_ratio * slant @ _DIRECTIONS)).min())
    parallax = 1 / (1 + center_height_mm / optics.camera_height_mm)
    shape_matrix = [4 * moments[name] / area for name in ("mu20", "mu11", "mu02")]
    correction = parallax * _compute_flank_correction(shape_matrix, (slant * center_height_mm).tolist())

    outline_mm, hull = apparent_outline @ correction, hull @ correction
    vertices = hull.view(np.complex64)[:, 0]
    area_mm2 = cv2.contourArea(outline_mm)
    return ShapeMeasurement(
        outline_px,
        center_px=_compute_centroid(outline_px),
        center_mm=apparent_center * parallax,
        centered_outline_mm=outline_mm,
        thickness_ratio=thickness_ratio,
        length_mm=float(abs(vertices - vertices[:, None]).max()),
        diameter_mm=_compute_min_width(hull),
        area_mm2=area_mm2,
        perimeter_mm=cv2.arcLength(outline_mm, True),
        solidity=area_mm2 / max(cv2.contourArea(hull), 1e-9),
    )


def _compute_centroid(outline: Array) -> tuple[float, float]:
    moments = cv2.moments(outline.astype(np.float32))
    if not moments["m00"]:
        return float(outline[0, 0]), float(outline[0, 1])
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]


def _compute_flank_correction(shape_matrix: list[float], flank: list[float]) -> Array:
    """Return the linear map of row vectors that removes `flank` from the ellipse with shape matrix (xx, xy, yy)."""
    (xx, xy, yy), (x, y) = shape_matrix, flank
    determinant = max(xx * yy - xy * xy, 1e-9)
    u, v = (yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant
    k = 1 / (1 + math.sqrt(1 - min(u * x + v * y, 0.75)))
    return np.array([[1 - k * u * x, -k * u * y], [-k * v * x, 1 - k * v * y]], np.float32)


def _compute_min_width(hull: Array) -> float:
    """Return the minimum caliper width, which is always perpendicular to an edge of `hull`."""
    vertices = hull.view(np.complex64)
    edges = np.concatenate([vertices[1:], vertices[:1]]) - vertices
    normals = (edges * np.complex64(1j))[edges != 0]
    projections = hull @ (normals / abs(normals))[:, None].view(np.float32).T
    return float(np.ptp(projections, axis=0).min()) if len(normals) else 0.0
