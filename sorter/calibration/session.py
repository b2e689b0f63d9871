"""Computes a calibration from views of the target, or raises InputError with the reason and a hint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from sorter.calibration.belt_pose import MAX_TILT_DEG, estimate_belt_pose
from sorter.calibration.corner_refinement import refine_corners
from sorter.calibration.lens import LensFit, compute_rms, fit_best_lens, fit_coarse_lens, get_max_rms_px
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection, can_estimate_pose
from sorter.calibration.view_diversity import MIN_TILT_RANGE_DEG, compute_tilt_range_deg, find_uncovered_regions
from sorter.calibration.view_selection import MORE_VIEWS_HINT, ViewSelection, detect_belt_view
from sorter.errors import InputError
from sorter.frame import Array, BgrImage
from sorter.optics.calibration import Calibration, FitSummary, LensIntrinsics
from sorter.optics.mapping import Optics
from sorter.settings.versioned_model import FORMAT_VERSION

MAX_FOCAL_RELATIVE_STD = 0.01
MAX_PRINT_ASPECT_ERROR = 0.003
_FLAT_TARGET_HINT = "Glue the target to something flat and stiff, leave focus and zoom alone, and check --printed-mm."


@dataclass(frozen=True)
class CalibrationResult:
    calibration: Calibration
    views: Sequence[TargetDetection]
    residuals_px: Sequence[Array]
    """One array per view, with one row per corner."""
    focal_relative_std: float
    skip_reasons: dict[str, str]
    warnings: Sequence[str]

    @property
    def optics(self) -> Optics:
        return self.calibration.build_optics()

    @property
    def rms_px(self) -> float:
        return self.calibration.fit.rms_px

    def save(self, path: Path) -> None:
        self.calibration.save(path)


def calibrate_from_images(
    images: Iterable[BgrImage], belt_image: BgrImage | None, target: CalibrationTarget | None = None
) -> CalibrationResult:
    selection = ViewSelection(target or CalibrationTarget.from_spec())
    for view_number, image in enumerate(images, 1):
        selection.add_photo(f"view {view_number}", image)
    if belt_image is not None:
        selection.add_view(detect_belt_view(selection.target, "the belt view", belt_image), on_belt=True)
    return calibrate_from_views(selection)


def calibrate_from_views(selection: ViewSelection) -> CalibrationResult:
    target = selection.target
    selection.drop_unusable_views()
    try:
        lens = _fit_lens_without_outliers(selection)
        _validate_fit(target, selection.views, lens)
        held_out_mm = lens.compute_held_out_error_mm(target, selection.views)
        aspect_error = lens.estimate_print_aspect_error(target, selection.views)
    except cv2.error as error:  # The solver rejects an initial value whose principal point is outside the image.
        raise InputError(f"The views are too alike for any lens to fit them. {MORE_VIEWS_HINT}") from error
    views = selection.views

    belt = estimate_belt_pose(target, views[0], lens) if selection.has_belt_view else None
    if belt and np.hypot(*belt.tilt_deg) > MAX_TILT_DEG:
        raise InputError(f"{views[0].name}: shows the target nearly edge on. Lay it flat, and aim the camera down.")
    gains = _compute_color_gains(views[:1] if belt else views)
    warnings = []
    if uncovered := find_uncovered_regions(views):
        warnings.append(f"No view covers the image's {', '.join(uncovered)}. Add some if fruit pass there.")
    if abs(aspect_error) > MAX_PRINT_ASPECT_ERROR:
        warnings.append(
            f"The target seems {abs(aspect_error):.1%} too {'wide' if aspect_error > 0 else 'narrow'} for its height, "
            "a common printer error. Measure its width and height and give --printed-mm."
        )
    if gains is None:
        warnings.append("Colour is not balanced: the target's white is overexposed or tinted. Reduce the exposure.")
    calibration = Calibration(
        format=FORMAT_VERSION,
        picture_size_px=views[0].image_size_px,
        lens=LensIntrinsics(
            focal_px=np.diag(lens.camera_matrix)[:2].round(3).tolist(),
            centre_px=lens.camera_matrix[:2, 2].round(3).tolist(),
            distortion=(lens.distortion.round(7) + 0.0).tolist(),  # Adding 0.0 turns −0.0 into 0.0.
        ),
        belt=belt,
        colour_gains=gains or (1.0, 1.0, 1.0),
        fit=FitSummary(
            target=target.spec,
            printed_mm=target.printed_mm,
            thickness_mm=target.thickness_mm,
            views=len(views),
            rms_px=round(lens.rms_px, 4),
            held_out_mm=round(held_out_mm, 4),
        ),
    )
    residuals = [lens.compute_residuals_px(target, view) for view in views]
    return CalibrationResult(calibration, views, residuals, lens.focal_relative_std, selection.skip_reasons, warnings)


def _fit_lens_without_outliers(selection: ViewSelection) -> LensFit:
    target = selection.target
    lens = fit_coarse_lens(target, selection.views)
    refined = (refine_corners(target, view, lens.build_board_optics(target, view)) for view in selection.views)
    usable = [view for view in refined if can_estimate_pose(target, view.corner_ids)]
    selection.retain_views(usable, "corners unclear", "Light the target evenly without glare, and check --target.")
    lens = fit_best_lens(target, selection.views, lens)

    # Remove outlier views one at a time: an outlier biases the fit and raises the other views' errors.
    tolerance_px = get_max_rms_px(selection.views[0].image_size_px) / 4
    while True:
        errors_px = [compute_rms(lens.compute_residuals_px(target, view)) for view in selection.views]
        if max(errors_px) <= max(3 * float(np.median(errors_px)), tolerance_px):
            return lens
        worst_view = selection.views[int(np.argmax(errors_px))]
        inliers = [view for view in selection.views if view is not worst_view]
        selection.retain_views(inliers, "bent or moving", _FLAT_TARGET_HINT)
        lens = fit_best_lens(target, selection.views, fit_coarse_lens(target, selection.views))


def _validate_fit(target: CalibrationTarget, views: Sequence[TargetDetection], lens: LensFit) -> None:
    max_rms_px = get_max_rms_px(views[0].image_size_px)
    if not lens.rms_px <= max_rms_px:
        raise InputError(f"No lens fits the views: RMS {lens.rms_px:.2f} px > {max_rms_px:.2f}. {_FLAT_TARGET_HINT}")
    if compute_tilt_range_deg(target, views, lens) < MIN_TILT_RANGE_DEG:
        raise InputError(
            f"The views are too alike: the target's tilt differs by under {MIN_TILT_RANGE_DEG}° between them, "
            f"so the focal length and the camera height are undetermined. {MORE_VIEWS_HINT}"
        )
    if not lens.focal_relative_std <= MAX_FOCAL_RELATIVE_STD:
        raise InputError(
            f"The focal length's uncertainty is ±{lens.focal_relative_std:.1%}, above ±{MAX_FOCAL_RELATIVE_STD:.0%}. "
            f"Let the target fill more of the image. {MORE_VIEWS_HINT}"
        )
    if not lens.is_invertible_at_corners(views[0].image_size_px):
        raise InputError(
            "The fitted distortion is not invertible at the image corners. "
            "Add views that cover all four corners, and do not use a fisheye lens."
        )


def _compute_color_gains(views: Sequence[TargetDetection]) -> tuple[float, float, float] | None:
    """Return white-balance gains that preserve brightness, or None if the white is clipped or strongly tinted."""
    whites = [view.white_bgr for view in views if view.white_bgr is not None]
    if not whites or (white := np.mean(whites, axis=0)).min() < white.max() / 4:
        return None
    blue, green, red = (white.mean() / white).tolist()
    return round(blue, 4), round(green, 4), round(red, 4)
