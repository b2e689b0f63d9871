"""Estimates the belt plane relative to the camera from one view of the target lying on the belt."""

import math

import numpy as np

from sorter.calibration.lens import LensFit
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection
from sorter.optics.calibration import BeltPose
from sorter.optics.mapping import compute_plane_from_ray

MAX_TILT_DEG = 75  # From the belt's normal. A ray at a larger angle gives no usable measurement.


def estimate_belt_pose(target: CalibrationTarget, view: TargetDetection, lens: LensFit) -> BeltPose:
    pose = lens.estimate_pose(target, view)
    x, y, z = pose.normal
    # The minimal rotation from the belt's normal to the optical axis keeps x pointing right and y down.
    tilt_x_deg, tilt_y_deg = np.degrees(np.array([y, -x]) / np.sinc(math.acos(min(z, 1)) / math.pi))
    tilt_deg = (round(tilt_x_deg, 4), round(tilt_y_deg, 4))
    belt_from_camera = compute_plane_from_ray(1, tilt_deg)
    center_in_camera_mm = pose.rotation[:, :2] @ target.size_mm / 2 + pose.translation_mm
    center_x_mm, center_y_mm, height_mm = belt_from_camera @ center_in_camera_mm
    axis_x, axis_y, _ = belt_from_camera @ pose.rotation[:, 0]
    return BeltPose(
        camera_height_mm=round(height_mm + target.thickness_mm, 3),
        tilt_deg=tilt_deg,
        target_at_mm=(round(center_x_mm, 2), round(center_y_mm, 2)),
        target_turn_deg=round(math.degrees(math.atan2(axis_y, axis_x)), 2),
    )
