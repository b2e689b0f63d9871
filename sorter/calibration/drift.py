"""Measures the camera's movement since calibration, from one view of the target on the belt."""

import math
from dataclasses import dataclass

import numpy as np

from sorter.calibration.belt_pose import MAX_TILT_DEG, estimate_belt_pose
from sorter.calibration.corner_refinement import refine_corners
from sorter.calibration.lens import LensFit, compute_rms, get_max_rms_px
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection, can_estimate_pose
from sorter.errors import InputError
from sorter.optics.calibration import Calibration
from sorter.optics.mapping import Optics, compute_plane_from_ray

MAX_SIZE_ERROR_PCT = 0.4
MAX_SHIFT_MM = 2.0
MAX_ROTATION_DEG = 0.5


@dataclass(frozen=True)
class CalibrationDrift:
    """Current values minus calibrated values. The field names are JSON keys of `sorter calibrate --check`."""

    height_mm: float
    tilt_deg: float
    size_error_pct: float
    """The largest size error in the image that `height_mm` and `tilt_deg` cause."""
    shift_mm: float
    """The target's shift. Like `turn_deg`, it shows camera movement only if the target is at its original position."""
    turn_deg: float
    rms_px: float
    lens_fits: bool

    def has_moved(self, same_position: bool) -> bool:
        has_shifted = self.shift_mm > MAX_SHIFT_MM or abs(self.turn_deg) > MAX_ROTATION_DEG
        return self.size_error_pct > MAX_SIZE_ERROR_PCT or not self.lens_fits or (same_position and has_shifted)


def measure_drift(
    calibration: Calibration, source: str, target: CalibrationTarget, view: TargetDetection
) -> CalibrationDrift:
    optics, stored = calibration.build_optics(source), calibration.require_belt(source)
    optics.require_image_size(*view.image_size_px)
    lens = LensFit(optics.camera_matrix, optics.distortion)
    view = refine_corners(target, view, lens.build_board_optics(target, view))
    if not can_estimate_pose(target, view.corner_ids):
        raise InputError(f"{view.name}: the target's corners are unclear. Light it evenly, without glare.")
    current = estimate_belt_pose(target, view, lens)
    stored_normal, current_normal = (compute_plane_from_ray(1, pose.tilt_deg)[2] for pose in (stored, current))

    grid_px = np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T * view.image_size_px
    normalized_points = Optics(np.eye(3), optics.camera_matrix, optics.distortion).project_to_plane(grid_px)
    rays = np.column_stack([normalized_points, np.ones(len(normalized_points))])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    rays = rays[rays @ stored_normal > math.cos(math.radians(MAX_TILT_DEG))]
    # A pixel's area on the belt is proportional to height² / cos³ of the angle between its ray and the normal.
    cosine_ratios = np.abs(rays @ current_normal / (rays @ stored_normal))
    size_ratios = stored.camera_height_mm / current.camera_height_mm * cosine_ratios**1.5
    rms_px = compute_rms(lens.compute_residuals_px(target, view))
    return CalibrationDrift(
        height_mm=current.camera_height_mm - stored.camera_height_mm,
        tilt_deg=math.degrees(math.acos(min(stored_normal @ current_normal, 1))),
        size_error_pct=100 * float(np.abs(size_ratios - 1).max()),
        shift_mm=math.dist(current.target_at_mm, stored.target_at_mm),
        turn_deg=(current.target_turn_deg - stored.target_turn_deg + 90) % 180 - 90,  # Modulo 180°.
        rms_px=rms_px,
        lens_fits=rms_px <= get_max_rms_px(view.image_size_px),
    )
