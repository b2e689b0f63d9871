"""Projection from pixels to positions on the belt plane, and back."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from sorter.errors import InputError
from sorter.frame import Array

# OpenCV's default of five iterations leaves pixels of error in the corners of a wide lens.
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4)
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 merged the two.


@dataclass(frozen=True)
class Optics:
    """Plane coordinates are mm on the belt's surface, from the point straight below the camera.

    Without a scale (`has_scale` is False) one pixel counts as 1 mm, which is sufficient for tracking and counting.
    """

    plane_from_ray: Array  # The homography from undistorted, normalized image coordinates.
    camera_matrix: Array = field(default_factory=lambda: np.eye(3))
    distortion: Array = field(default_factory=lambda: np.zeros(5))
    camera_height_mm: float = math.inf
    color_gains: tuple[float, float, float] = (1.0, 1.0, 1.0)  # BGR factors that make the target's white neutral.
    image_size_px: tuple[int, int] | None = None  # The calibrated (width, height), or None for any size.
    has_scale: bool = True
    source_name: str = "the calibration"  # For error messages: the file's path, if there is one.

    @classmethod
    def from_scale(cls, mm_per_px: float | None) -> "Optics":
        """Return optics with a uniform scale, or without a scale if `mm_per_px` is None."""
        scale = mm_per_px or 1.0
        return cls(np.diag([scale, scale, 1.0]), has_scale=mm_per_px is not None)

    def require_image_size(self, width_px: int, height_px: int) -> None:
        """Another size may be a sensor crop as well as a resize, so the calibration cannot be rescaled."""
        if self.image_size_px and self.image_size_px != (width_px, height_px):
            width, height = self.image_size_px
            raise InputError(
                f"{self.source_name}: was made for images of {width}×{height}, and these are {width_px}×{height_px}. "
                f"Set the camera to {width}×{height}, or calibrate it again at {width_px}×{height_px}."
            )

    def project_to_plane(self, points_px: Array) -> Array:
        """Return the intersections of the pixels' rays with the belt plane."""
        points = np.asarray(points_px, np.float64).reshape(-1, 1, 2)
        if not len(points):
            return np.empty((0, 2))
        rays = _undistort(points, self.camera_matrix, self.distortion, R=None, P=None, criteria=_UNDISTORT_CRITERIA)
        return cv2.perspectiveTransform(rays.reshape(-1, 1, 2), self.plane_from_ray).reshape(-1, 2)

    def project_to_image(self, plane_mm: Array) -> Array:
        # cv2.projectPoints is not used because it always computes a Jacobian, which takes most of its time.
        ray_from_plane = self._ray_from_plane
        x, y, z = ray_from_plane[:, :2] @ np.asarray(plane_mm, np.float64).reshape(-1, 2).T + ray_from_plane[:, 2:]
        x, y = x / z, y / z
        k1, k2, p1, p2, k3 = self.distortion.tolist()
        r2 = x * x + y * y
        distortion_factor = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)) + 2 * (p1 * y + p2 * x)
        (focal_x, _, center_x), (_, focal_y, center_y), _ = self.camera_matrix.tolist()
        distorted_x, distorted_y = x * distortion_factor + p2 * r2, y * distortion_factor + p1 * r2
        return np.column_stack([focal_x * distorted_x + center_x, focal_y * distorted_y + center_y])

    @cached_property
    def _ray_from_plane(self) -> Array:
        return np.linalg.inv(self.plane_from_ray)

    def compute_parallax_factor(self, height_mm: Array | float) -> Array | float:
        """Return the ratio of true to apparent plane position for a point `height_mm` above the belt."""
        return 1 - height_mm / self.camera_height_mm


def compute_plane_from_ray(height_mm: float, tilt_deg: tuple[float, float], roll_deg: float = 0) -> Array:
    """For a camera that looks straight down, then tilts about the image's x and y, then rolls about the vertical."""
    tilt = cv2.Rodrigues(np.radians([*tilt_deg, 0.0]))[0]
    roll = cv2.Rodrigues(np.radians([0.0, 0.0, roll_deg]))[0]
    return np.diag([height_mm, height_mm, 1.0]) @ roll @ tilt


def build_camera_matrix(focal_px: tuple[float, float], center_px: tuple[float, float]) -> Array:
    return np.array([[focal_px[0], 0, center_px[0]], [0, focal_px[1], center_px[1]], [0, 0, 1.0]])
