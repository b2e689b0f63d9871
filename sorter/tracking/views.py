"""Selects the views of a track that show different skin, as those of a fruit that rotates on rollers do."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from sorter.detection import tensors
from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Region
from sorter.frame import Array, Frame, FrameCrop, FrameImage, resize_luma
from sorter.tracking.counting_line import CountingLine
from sorter.tracking.track import Observation, Track

MAX_VIEW_COUNT = 6
"""Per fruit, including the view at the counting line."""

_CROP_RADII = 1.2 * tensors.CROP_MARGIN  # The segmenter's input, and a margin for its retries.
_BOX_SIDE_PX, _DESCRIPTOR_SIDE_PX = 40, 32
# The rim is excluded: its appearance depends on the viewing angle and on the ellipse's error.
_MAX_LONGITUDE, _MAX_LATERAL_RADII = math.radians(52), 0.7
_SIGMAS_PX = (0.9, 2.5)  # Finer detail depends on blur and noise; coarser detail is shading.
_HIGHLIGHT_RATIO = 1.2  # Of the mean luma. Brighter pixels are gloss, which moves on a stationary fruit too.
_DARK_LEVEL = 20.0  # Added to the luma, so that the noise on a dark fruit does not count as contrast.
_MAX_CONTRAST = 0.1  # So that no single feature dominates.
_NOISE_ENERGY = 0.05  # Descriptors with less energy than this are featureless, and therefore similar.
_MAX_PARALLAX_PX = 8  # 27° of longitude: the change of viewing angle from the image's border to the line.
_MAX_ERROR_PX = 2  # Of the ellipse's center.
_MIN_SIMILARITY = 0.42  # Unrelated skin scores about 0.25, and two views of a stationary fruit 0.5 to 1.
_MIN_TEXTURE_ENERGY = 0.25  # With less, similar views do not prove that the fruit is stationary.
_DILATION_KERNEL = np.ones((3, 3), np.uint8)
# `matrix @ image @ matrix` is a Gaussian blur without normalization.
_OFFSETS_PX = np.subtract(*np.indices((_DESCRIPTOR_SIDE_PX,) * 2))
_BLUR_MATRICES = np.array([[np.exp(-0.5 * (_OFFSETS_PX / sigma) ** 2).round(5)] for sigma in _SIGMAS_PX], np.float32)


class CandidateView(NamedTuple):
    crop: FrameCrop
    ellipse: Ellipse
    """In the full image."""
    descriptor: Array


class _TrackViews(NamedTuple):
    zone_index: int
    views: list[CandidateView]


class ViewSelector:
    """Samples each track once per zone before the counting line.

    Zones are fixed in the image, so a replay samples the same frames even if its odometer has drifted.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        self._views_by_track: dict[Track, _TrackViews] = {}

    def reset(self) -> None:
        self._views_by_track = {}

    def sample_tracks(self, tracks: list[Track], line: CountingLine) -> None:
        roi, previous = self._region.roi, self._views_by_track
        length_px = roi.width if _is_horizontal(line.heading) else roi.height
        zone_mm = length_px * self._region.mm_per_px / 2 / MAX_VIEW_COUNT
        self._views_by_track = {track: previous[track] for track in tracks if track in previous and track.observations}
        for track in tracks:
            last_zone_index, views = previous.get(track) or (-math.inf, [])
            if last_zone_index == 0 or not (track.observations and track.is_located and track.detection.is_whole):
                continue
            # Zone 0 begins at the line. The view at the line represents zone -1 as well.
            zone_index = math.floor(line.to_line_coordinates(track.position_mm).real / zone_mm)
            frame, ellipse = track.observations[-1][:2]
            if last_zone_index < zone_index < -1 and self._region.image_bounds.contains_ellipse(ellipse):
                descriptor = _compute_descriptor(frame.image, ellipse, line.heading)
                if len(views) == 1 and _is_unchanged(views[0].descriptor, descriptor):
                    zone_index = 0  # It rotates slowly, if at all: the comparison at the line is enough.
                elif not any(_is_similar(descriptor, view.descriptor) for view in views):
                    views = [*views, CandidateView(_crop_frame(frame, ellipse), ellipse, descriptor)]
                self._views_by_track[track] = _TrackViews(zone_index, views)

    def pop_extra_views(self, track: Track, observation: Observation, line: CountingLine) -> list[CandidateView]:
        """Return the views that differ from `observation`, the view at the line."""
        if not (sampled := self._views_by_track.pop(track, None)):
            return []
        descriptor = _compute_descriptor(observation.frame.image, observation.ellipse, line.heading)
        views = [view for view in sampled.views if not _is_similar(descriptor, view.descriptor)]
        if views and len(sampled.views) == 1:
            # The mismatch may be the error of an early detection. A stationary fruit had the same axes as at the line.
            crop, ellipse, _ = views[0]
            ellipse = observation.ellipse._replace(x=ellipse.x - crop.x_px, y=ellipse.y - crop.y_px)
            if _is_similar(descriptor, _compute_descriptor(crop.image, ellipse, line.heading)):
                return []
        return views[1 - MAX_VIEW_COUNT :]


def _compute_descriptor(image: FrameImage, ellipse: Ellipse, heading: complex) -> Array:
    """Return the skin's band-pass contrast, which is invariant to the lamp's brightness.

    Columns are longitudes along `heading`, so parallax and rolling both shift the skin by the same number of columns.
    """
    left, top, right, bottom = _get_box(image, ellipse, *ellipse.half_extent)
    box = resize_luma(image, (slice(top, bottom), slice(left, right)), (_BOX_SIDE_PX, _BOX_SIDE_PX))
    # The correlation of x and y alone determines the ellipse's shape within its bounding box.
    covariance = (ellipse.major**2 - ellipse.minor**2) * math.sin(2 * ellipse.angle) / 2
    x_px, y_px = _get_skin_grid(round(covariance / math.prod(ellipse.half_extent), 1))
    luma = cv2.remap(box, *((x_px, y_px) if _is_horizontal(heading) else (y_px, x_px)), cv2.INTER_LINEAR)
    mean_level = cv2.mean(luma)[0] + _DARK_LEVEL
    weights = (cv2.dilate(luma, _DILATION_KERNEL) < _HIGHLIGHT_RATIO * mean_level).astype(np.float32)
    # Normalized convolution: highlights contribute to neither blur.
    fine, coarse = _BLUR_MATRICES @ np.array([luma * weights, weights]) @ _BLUR_MATRICES + 1e-6
    contrast = (fine[0] / fine[1] - coarse[0] / coarse[1]) * weights / mean_level
    return np.minimum(np.maximum(contrast, -_MAX_CONTRAST), _MAX_CONTRAST)


@cache
def _get_skin_grid(correlation: float) -> tuple[Array, Array]:
    """Return the (x, y) in the bounding box of each descriptor pixel, for travel along x."""
    steps = np.linspace(-1, 1, _DESCRIPTOR_SIDE_PX)
    longitude, y = np.meshgrid(_MAX_LONGITUDE * steps, _MAX_LATERAL_RADII * steps)
    x = correlation * y + np.sqrt((1 - correlation**2) * (1 - y**2)) * np.sin(longitude)
    x_px, y_px = (np.array([x, y], np.float32) + 1) * (_BOX_SIDE_PX - 1) / 2
    return x_px, y_px


def _is_similar(first: Array, second: Array, max_shift_px: int = _MAX_PARALLAX_PX) -> bool:
    """Whether two descriptors correlate at any shift of up to `max_shift_px` columns."""
    energy = (_compute_energy(first) + _compute_energy(second)) / 2
    min_correlation = _MIN_SIMILARITY * (energy + _NOISE_ENERGY) - _NOISE_ENERGY
    if np.vdot(first, second) > min_correlation:  # Many stationary fruit need no search.
        return True
    padded = cv2.copyMakeBorder(first, _MAX_ERROR_PX, _MAX_ERROR_PX, max_shift_px, max_shift_px, cv2.BORDER_CONSTANT)
    return bool(cv2.matchTemplate(padded, second, cv2.TM_CCORR).max() > min_correlation)


def _is_unchanged(first: Array, second: Array) -> bool:
    return _compute_energy(first) > _MIN_TEXTURE_ENERGY and _is_similar(first, second, _MAX_ERROR_PX)


def _compute_energy(descriptor: Array) -> float:
    return float(np.vdot(descriptor, descriptor))


def _is_horizontal(heading: complex) -> bool:
    return abs(heading.real) >= abs(heading.imag)


def _crop_frame(frame: Frame, ellipse: Ellipse) -> FrameCrop:
    """The pixels are copied, because a reference would retain the whole frame."""
    radius_px = _CROP_RADII * math.hypot(ellipse.major, ellipse.minor)
    left, top, right, bottom = _get_box(frame.image, ellipse, radius_px, radius_px)
    return FrameCrop(frame.host_s, left, top, frame.image[top:bottom, left:right].copy())


def _get_box(
    image: FrameImage, ellipse: Ellipse, half_width_px: float, half_height_px: float
) -> tuple[int, int, int, int]:
    """Return (left, top, right, bottom) around the ellipse's center, within the image."""
    height, width = image.shape[:2]
    left, top = max(0, int(ellipse.x - half_width_px)), max(0, int(ellipse.y - half_height_px))
    return left, top, min(width, int(ellipse.x + half_width_px) + 2), min(height, int(ellipse.y + half_height_px) + 2)
