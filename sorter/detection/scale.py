"""Chooses the detector's input scale: input pixels per image pixel."""

from collections.abc import Sequence
from statistics import median

from sorter.detection.region import Region

_MIN_WIDTH_PX = 4.0  # The narrowest object that the detector finds, in its input.
_MIN_RADIUS_PX, _OPTIMAL_RADIUS_PX, _MAX_RADIUS_PX = 8, 14, 22
_MAX_SCALE = 3
_MIN_SIDE_PX = 96


def compute_initial_scale(region: Region, max_side_px: int, min_side_px: int = _MIN_SIDE_PX) -> float:
    """Return the lowest scale that resolves the narrowest object and keeps the longer side within the limits."""
    side_px = region.roi.longer_side
    return min(max(_MIN_WIDTH_PX / region.min_width_px, min_side_px / side_px), max_side_px / side_px, _MAX_SCALE)


def adapt_scale(scale: float, radii_px: Sequence[float], region: Region, max_side_px: int) -> float:
    """Return `scale`, or a better one if objects of `radii_px` are too small or needlessly large at it."""
    radius_px = median(radii_px)
    if _MIN_RADIUS_PX <= scale * radius_px <= _MAX_RADIUS_PX:
        return scale
    side_px = region.roi.longer_side
    min_scale = compute_initial_scale(region, max_side_px) if region.is_metric else _MIN_SIDE_PX / side_px
    return min(max(_OPTIMAL_RADIUS_PX / radius_px, min_scale), max_side_px / side_px, _MAX_SCALE)
