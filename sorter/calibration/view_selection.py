"""The views that a calibration uses, and the reason why each other view was skipped."""

from collections import Counter

from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection, detect_target, find_alternative_target
from sorter.calibration.view_diversity import deduplicate_views
from sorter.errors import InputError
from sorter.frame import BgrImage

MIN_VIEWS = 5
MORE_VIEWS_HINT = "Take about 12, in every part of the image, tilting the target 20 to 40° in different directions."
BLUR_HINT = "Focus the lens on the belt, shorten the exposure and hold the target still."


class ViewSelection:
    def __init__(self, target: CalibrationTarget) -> None:
        self.target = target
        self.views: list[TargetDetection] = []  # The belt view, if any, comes first.
        self.has_belt_view = False
        self.skip_reasons: dict[str, str] = {}  # Keyed by image name.
        self._last_failed_image: BgrImage | None = None

    def add_photo(self, name: str, image: BgrImage) -> None:
        if view := detect_target(self.target, image, name):
            self.add_view(view)
        else:
            self.skip_reasons[name], self._last_failed_image = "target not found", image

    def add_view(self, view: TargetDetection, on_belt: bool = False) -> None:
        if self.views and view.image_size_px != (first := self.views[0]).image_size_px:
            raise InputError(
                f"{view.name}: is {view.image_size_px[0]}×{view.image_size_px[1]}, and {first.name} is "
                f"{first.image_size_px[0]}×{first.image_size_px[1]}. Use the line's image size for every view."
            )
        self.views.insert(0 if on_belt else len(self.views), view)
        self.has_belt_view |= on_belt

    def drop_unusable_views(self) -> None:
        """Drop blurred and duplicate views. Raise InputError, with a hint for the cause, if too few remain."""
        if len(self.views) < MIN_VIEWS:
            if self._last_failed_image is not None and len(self.skip_reasons) >= len(self.views):
                raise self._make_view_count_error(explain_detection_failure(self.target, self._last_failed_image))
            raise self._make_view_count_error(MORE_VIEWS_HINT)
        self.retain_views([view for view in self.views if view.is_sharp], "blurred", BLUR_HINT)
        self.retain_views(deduplicate_views(self.views), "too alike", MORE_VIEWS_HINT)

    def retain_views(self, retained: list[TargetDetection], reason: str, hint: str) -> None:
        """Replace the views with `retained`, matched by name, and record `reason` for the others."""
        names = {view.name for view in retained}
        if self.has_belt_view and self.views[0].name not in names:
            raise InputError(f"{self.views[0].name}: cannot be used as the belt view ({reason}). {hint}")
        self.skip_reasons |= {view.name: reason for view in self.views if view.name not in names}
        self.views = retained
        if len(retained) < MIN_VIEWS:
            raise self._make_view_count_error(hint)

    def _make_view_count_error(self, hint: str) -> InputError:
        reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(self.skip_reasons.values()).items())
        skipped = f" (skipped: {reasons})" if reasons else ""
        return InputError(f"Too few usable views: {len(self.views)} of the {MIN_VIEWS} needed{skipped}. {hint}")


def detect_belt_view(target: CalibrationTarget, name: str, image: BgrImage) -> TargetDetection:
    if (view := detect_target(target, image, name)) is None:
        raise InputError(f"{name}: does not show the target. {explain_detection_failure(target, image)}")
    if not view.is_sharp:
        raise InputError(f"{name}: is blurred over {view.blur_px:.1f} px. Stop the belt, and focus the lens on it.")
    return view


def explain_detection_failure(target: CalibrationTarget, image: BgrImage) -> str:
    if alternative := find_alternative_target(target, image):
        return f"It looks like --target {alternative.spec}: count the squares, across and then down."
    hint = "" if target.dictionary_name else " A chessboard must be fully visible, with a white border."
    return f"Check that the board is --target {target.spec}, and not blurred, dark, tiny or mirrored.{hint}"
