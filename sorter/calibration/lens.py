"""Fits lens intrinsics to views of the target, using only the distortion terms that the views support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection, can_estimate_pose
from sorter.frame import Array
from sorter.optics.mapping import Optics, build_camera_matrix

# Each flag fixes one term at its neutral value. The terms are tested for inclusion in this order.
_OPTIONAL_TERM_FLAGS = (cv2.CALIB_FIX_K2, cv2.CALIB_FIX_ASPECT_RATIO, cv2.CALIB_ZERO_TANGENT_DIST, cv2.CALIB_FIX_K3)
_ALL_OPTIONAL_FIXED = sum(_OPTIONAL_TERM_FLAGS)
# The χ² reduction that a term must give: four standard deviations, because neighbouring errors are correlated.
_MIN_CHI2_DROP = 16
_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 60, 1e-10)
_FOLD_COUNT = 3


@dataclass(frozen=True)
class TargetPose:
    """The transform from board coordinates to camera coordinates."""

    rotation: Array
    translation_mm: Array

    @property
    def normal(self) -> Array:
        """Pointing away from the camera."""
        return self.rotation[:, 2] * np.sign(self.rotation[:, 2] @ self.translation_mm)


@dataclass(frozen=True)
class LensFit:
    camera_matrix: Array
    distortion: Array
    fixed_flags: int = _ALL_OPTIONAL_FIXED
    """OpenCV's flags for the terms that were not fitted."""
    rms_px: float = math.nan
    focal_relative_std: float = math.nan
    """The focal length's standard deviation divided by the focal length."""

    def estimate_pose(self, target: CalibrationTarget, view: TargetDetection) -> TargetPose:
        pnp_inputs = (_get_object_points(target, view), view.corners_px, self.camera_matrix, self.distortion)
        initial_pose = cv2.solvePnP(*pnp_inputs)[1:]
        rotation_vector, translation_mm = cv2.solvePnPRefineLM(*pnp_inputs, *initial_pose, _TERMINATION_CRITERIA)
        return TargetPose(cv2.Rodrigues(rotation_vector)[0], translation_mm.ravel())

    def build_board_optics(self, target: CalibrationTarget, view: TargetDetection) -> Optics:
        """Return optics whose reference plane is the target in `view`."""
        pose = self.estimate_pose(target, view)
        ray_from_board = np.column_stack([pose.rotation[:, :2], pose.translation_mm])
        return Optics(np.linalg.pinv(ray_from_board), self.camera_matrix, self.distortion)

    def compute_residuals_px(self, target: CalibrationTarget, view: TargetDetection) -> Array:
        board_optics = self.build_board_optics(target, view)
        return view.corners_px - board_optics.project_to_image(target.corners_mm[view.corner_ids])

    def is_invertible_at_corners(self, size_px: tuple[int, int]) -> bool:
        """Return False if the distortion is not monotonic within the image, as after a fit to its centre only."""
        corners_px = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size_px
        optics = Optics(np.eye(3), self.camera_matrix, self.distortion)
        return bool(abs(optics.project_to_image(optics.project_to_plane(corners_px)) - corners_px).max() < 0.5)

    def compute_held_out_error_mm(self, target: CalibrationTarget, views: Sequence[TargetDetection]) -> float:
        """Return the cross-validated RMS corner error: the lens excludes the corner's view, the pose the corner."""
        errors_mm: list[Array] = []
        for fold in range(_FOLD_COUNT):
            training_views = [view for index, view in enumerate(views) if index % _FOLD_COUNT != fold]
            fold_lens = _fit_lens(target, training_views, self, self.fixed_flags)
            for view in views[fold::_FOLD_COUNT]:
                is_even = np.add(*np.divmod(view.corner_ids, target.column_count - 1)) % 2 == 0
                for is_fitted in (is_even, ~is_even):
                    fitted = replace(view, corner_ids=view.corner_ids[is_fitted], corners_px=view.corners_px[is_fitted])
                    if can_estimate_pose(target, fitted.corner_ids, min_corners=4):
                        points_mm = fold_lens.build_board_optics(target, fitted).project_to_plane(view.corners_px)
                        errors_mm.extend((points_mm - target.corners_mm[view.corner_ids])[~is_fitted])
        return compute_rms(np.array(errors_mm))

    def estimate_print_aspect_error(self, target: CalibrationTarget, views: Sequence[TargetDetection]) -> float:
        """Return the relative error of the print's width-to-height ratio against `target`, assuming square pixels."""
        width_mm, height_mm = target.size_mm
        square_pixel_lens = replace(self, camera_matrix=self.camera_matrix.copy())
        square_pixel_lens.camera_matrix[0, 0] = self.camera_matrix[1, 1]
        aspect_errors, fixed_flags = np.array([-0.01, 0, 0.01]), self.fixed_flags | cv2.CALIB_FIX_ASPECT_RATIO
        boards = (replace(target, printed_mm=(width_mm * (1 + error), height_mm)) for error in aspect_errors)
        squared_errors = [_fit_lens(board, views, square_pixel_lens, fixed_flags).rms_px ** 2 for board in boards]
        curvature, slope, _ = np.polyfit(aspect_errors, squared_errors, 2)
        return float(-slope / (2 * curvature)) if curvature > 0 else 0.0


def make_initial_lens(size_px: tuple[int, int], relative_focal_length: float = 1.2) -> LensFit:
    focal_px, center_px = relative_focal_length * max(size_px), ((size_px[0] - 1) / 2, (size_px[1] - 1) / 2)
    return LensFit(build_camera_matrix((focal_px, focal_px), center_px), np.zeros(5))


def fit_coarse_lens(target: CalibrationTarget, views: Sequence[TargetDetection]) -> LensFit:
    """Fit the focal length, the centre and two radial terms. The solver is local, so two initial values are tried."""
    initial_lenses = (make_initial_lens(views[0].image_size_px, focal_length) for focal_length in (0.8, 2.5))
    fits = (_fit_lens(target, views, lens, _ALL_OPTIONAL_FIXED - cv2.CALIB_FIX_K2) for lens in initial_lenses)
    return min(fits, key=lambda fit: fit.rms_px)


def fit_best_lens(target: CalibrationTarget, views: Sequence[TargetDetection], initial: LensFit) -> LensFit:
    """Add only significant terms: a term fitted to noise causes large errors in regions without corners."""
    degrees_of_freedom = 2 * sum(len(view.corner_ids) for view in views) - 6 * len(views)
    size_px = views[0].image_size_px
    k1_only = LensFit(initial.camera_matrix, initial.distortion * (1, 0, 0, 0, 0))
    best = _fit_lens(target, views, k1_only, _ALL_OPTIONAL_FIXED)
    for flag in _OPTIONAL_TERM_FLAGS:
        candidate = _fit_lens(target, views, best, best.fixed_flags - flag)
        is_stable = candidate.is_invertible_at_corners(size_px) or not best.is_invertible_at_corners(size_px)
        error_drop = degrees_of_freedom * (best.rms_px**2 - candidate.rms_px**2)
        if is_stable and error_drop > _MIN_CHI2_DROP * candidate.rms_px**2:
            best = candidate
    return best


def compute_rms(vectors: Array) -> float:
    return float(np.sqrt(np.mean(np.sum(vectors**2, axis=1))))


def get_max_rms_px(size_px: tuple[int, int]) -> float:
    """A larger RMS reprojection error has a cause other than noise."""
    return max(0.8, max(size_px) / 1600)


def _fit_lens(target: CalibrationTarget, views: Sequence[TargetDetection], initial: LensFit, flags: int) -> LensFit:
    rms_px, matrix, distortion, _, _, deviations, _, _ = cv2.calibrateCameraExtended(
        [_get_object_points(target, view).astype(np.float32) for view in views],
        [view.corners_px.astype(np.float32) for view in views],
        views[0].image_size_px,
        initial.camera_matrix.copy(),
        initial.distortion.copy(),
        flags=flags | cv2.CALIB_USE_INTRINSIC_GUESS,
        criteria=_TERMINATION_CRITERIA,
    )
    return LensFit(matrix, distortion.ravel(), flags, rms_px, float(deviations.ravel()[1] / matrix[1, 1]))


def _get_object_points(target: CalibrationTarget, view: TargetDetection) -> Array:
    return np.column_stack([target.corners_mm[view.corner_ids], np.zeros(len(view.corner_ids))])
