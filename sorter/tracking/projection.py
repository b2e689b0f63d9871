"""Between image pixels and the belt's plane. Without a scale, a pixel stands in for a millimetre."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sorter.detection.detector import Detection
from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Rectangle
from sorter.frame import Array
from sorter.optics.mapping import Optics


class PlaneDetection(NamedTuple):
    ellipse: Ellipse
    """In the image."""
    score: float
    is_whole: bool
    """The detector's input shows all of it."""
    apparent_position_mm: complex
    """Where the ray through its centre meets the belt."""
    radius_mm: float
    """Of the disc with its area."""
    elongation_mm: complex
    """As `Ellipse.elongation`."""
    width_mm: float


def project_to_plane(optics: Optics, points_px: Array) -> Array:
    """Both the points and the result are complex."""
    pairs = np.ascontiguousarray(points_px, np.complex128).view(np.float64)
    return optics.project_to_plane(pairs).view(np.complex128).reshape(np.shape(points_px))


def project_to_image(optics: Optics, points_mm: Array) -> Array:
    pairs = np.ascontiguousarray(points_mm, np.complex128).view(np.float64)
    return optics.project_to_image(pairs).view(np.complex128).ravel()


def project_detections(optics: Optics, detections: Sequence[Detection], area: Rectangle) -> list[PlaneDetection]:
    """`area` is the part of the image that the detector saw."""
    if not detections:
        return []
    x, y, major, minor, angle = np.array([detection.ellipse for detection in detections]).T
    center_px, axis = x + 1j * y, np.exp(1j * angle)
    center, along, across = project_to_plane(optics, np.array([center_px, center_px + axis, center_px + 1j * axis]))
    along, across = (along - center) * major, (across - center) * minor
    # The second moments in mm: their trace, and their difference as a complex number.
    trace, difference = abs(along) ** 2 + abs(across) ** 2, along**2 + across**2
    major, minor = np.sqrt((trace + abs(difference)) / 2), np.sqrt(np.maximum(trace - abs(difference), 1e-9) / 2)
    elongation = (major - minor) * difference / (abs(difference) + 1e-9)
    columns = (center.tolist(), np.sqrt(major * minor).tolist(), elongation.tolist(), (2 * minor).tolist())
    return [
        PlaneDetection(detection.ellipse, detection.score, area.contains_ellipse(detection.ellipse), *values)
        for detection, *values in zip(detections, *columns, strict=True)
    ]
