"""Selects sharp and diverse views from a video or a live camera."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sorter.calibration import view_diversity
from sorter.calibration.lens import make_initial_lens
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection, detect_target
from sorter.calibration.view_diversity import MIN_TILT_RANGE_DEG, compute_tilt_range_deg, compute_view_distance
from sorter.calibration.view_selection import BLUR_HINT, explain_detection_failure
from sorter.errors import InputError
from sorter.frame import Frame

log = logging.getLogger(__name__)

RECOMMENDED_VIEW_COUNT = 12
_MAX_VIEWS = 30
_MIN_VIEW_DISTANCE = 0.05  # As a fraction of the image diagonal.
_MAX_STATIONARY_MOTION_PX = 0.5
_SKEW_PER_MOTION_PX = 0.1  # A rolling shutter skews a moving target even if the image is sharp.


@dataclass(frozen=True, eq=False)
class _Candidate:
    view: TargetDetection
    motion_px: float
    """The corners' mean displacement since the previous frame."""

    @property
    def error_px(self) -> float:
        return self.view.blur_px + _SKEW_PER_MOTION_PX * self.motion_px


def select_views(
    target: CalibrationTarget,
    frames: Iterable[Frame],
    source: str,
    stop_when_sufficient: bool = False,
    on_progress: Callable[[list[TargetDetection]], None] = lambda views: None,
) -> list[TargetDetection]:
    """Return the best view of each target position. With `stop_when_sufficient`, log the views still needed."""
    selected: list[_Candidate] = []
    last_hint = ""
    for candidate in _find_sharp_views(target, frames, source):
        nearby = [other for other in selected if compute_view_distance(candidate.view, other.view) < _MIN_VIEW_DISTANCE]
        if any(other.error_px <= candidate.error_px for other in nearby):
            continue
        selected = [other for other in selected if other not in nearby] + [candidate]
        if len(selected) > _MAX_VIEWS:
            pairs = itertools.combinations(selected, 2)
            closest_pair = min(pairs, key=lambda pair: compute_view_distance(pair[0].view, pair[1].view))
            selected.remove(max(closest_pair, key=lambda member: member.error_px))
        on_progress(views := [member.view for member in selected])
        if stop_when_sufficient:
            if (hint := _get_next_view_hint(target, views)) is None:
                break
            if hint != last_hint:
                log.info("%s", last_hint := hint)
    return [member.view for member in selected]


def find_stationary_view(target: CalibrationTarget, frames: Iterable[Frame], source: str) -> TargetDetection:
    """Return the first sharp view in which the target is not moving."""
    for candidate in _find_sharp_views(target, frames, source):
        if candidate.motion_px < _MAX_STATIONARY_MOTION_PX:
            return candidate.view
    raise InputError(f"{source}: never shows the target at rest. Stop the belt, and lay the target flat on it.")


def _get_next_view_hint(target: CalibrationTarget, views: list[TargetDetection]) -> str | None:
    if uncovered := view_diversity.find_uncovered_regions(views):
        hint = f"Show the target at the image's {', '.join(uncovered)}."
    elif compute_tilt_range_deg(target, views, make_initial_lens(views[0].image_size_px)) < 2 * MIN_TILT_RANGE_DEG:
        hint = "Tilt the target by about 30°, in different directions."
    elif len(views) < RECOMMENDED_VIEW_COUNT:
        hint = "Continue with new positions and angles."
    else:
        return None
    return f"Views so far: {len(views)}. {hint}"


def _find_sharp_views(target: CalibrationTarget, frames: Iterable[Frame], source: str) -> Iterator[_Candidate]:
    frame = previous_view = None
    has_detection = has_sharp_view = False
    for frame in frames:
        view = detect_target(target, frame.bgr_image, f"{source}, frame {frame.index}")
        has_detection |= view is not None
        if view and view.is_sharp:
            has_sharp_view = True
            distance = compute_view_distance(view, previous_view) if previous_view else _MIN_VIEW_DISTANCE
            yield _Candidate(view, min(distance, _MIN_VIEW_DISTANCE) * float(np.hypot(*view.image_size_px)))
        previous_view = view
    if frame and not has_detection:
        raise InputError(f"{source}: never shows the target. {explain_detection_failure(target, frame.bgr_image)}")
    if has_detection and not has_sharp_view:
        raise InputError(f"{source}: shows the target only blurred. {BLUR_HINT}")
