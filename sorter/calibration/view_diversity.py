"""Measures the diversity of a set of views: image coverage, mutual distance and tilt range."""

from collections.abc import Sequence

import numpy as np

from sorter.calibration.lens import LensFit
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection
from sorter.frame import Array

MIN_TILT_RANGE_DEG = 15
"""Parallel views cannot distinguish a long focal length at a distance from a short one nearby."""

REGION_NAMES = ("top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right")
REGION_BOUNDARIES = (0.25, 0.75)  # The outer regions are narrow, so that their corners are close to the image border.
_MIN_CORNERS_PER_REGION = 2
_MAX_DUPLICATE_DISTANCE = 0.01  # As a fraction of the image diagonal.


def find_uncovered_regions(views: Sequence[TargetDetection]) -> list[str]:
    counts = np.zeros(len(REGION_NAMES))
    for view in views:
        column, row = np.digitize(view.corners_px / view.image_size_px, REGION_BOUNDARIES).T
        counts += np.bincount(3 * row + column, minlength=len(REGION_NAMES))
    return [name for name, count in zip(REGION_NAMES, counts, strict=True) if count < _MIN_CORNERS_PER_REGION]


def compute_view_distance(first: TargetDetection, second: TargetDetection) -> float:
    """Return the mean displacement of the common corners, as a fraction of the image diagonal."""
    _, first_indices, second_indices = np.intersect1d(first.corner_ids, second.corner_ids, return_indices=True)
    if not len(first_indices):
        return 1.0
    distances_px = np.linalg.norm(first.corners_px[first_indices] - second.corners_px[second_indices], axis=1)
    return float(distances_px.mean() / np.hypot(*first.image_size_px))


def deduplicate_views(views: Sequence[TargetDetection]) -> list[TargetDetection]:
    """Drop views that repeat an earlier one: they lower the estimated uncertainty without adding information."""
    unique_views: list[TargetDetection] = []
    for view in views:
        if all(compute_view_distance(view, other) > _MAX_DUPLICATE_DISTANCE for other in unique_views):
            unique_views.append(view)
    return unique_views


def compute_tilt_range_deg(target: CalibrationTarget, views: Sequence[TargetDetection], lens: LensFit) -> float:
    """Return the largest angle between the target's normals in any two views."""
    normals: Array = np.array([lens.estimate_pose(target, view).normal for view in views])
    return float(np.degrees(np.arccos(np.clip((normals @ normals.T).min(), -1, 1))))
