"""Converts a detection's ellipse to the object's outline with the segmenter network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sorter.detection import tensors
from sorter.detection.ellipse import Ellipse
from sorter.frame import Array, BgrImage, PlanarImage, resize_image
from sorter.inference.backend import MAX_BATCH_SIZE, Backend
from sorter.measurement import contour
from sorter.measurement.edge import refine_outline

MIN_SEGMENT_SCORE = 0.68  # On a belt, for the view at the line and for the extra views.

_CROP_SIZE = (tensors.CROP_COLUMNS, tensors.CROP_ROWS)
_MAX_STEP_PX = 2.2  # Patch pixels per crop pixel, as in training. A larger object's patch is reduced.
_SCORE_RADII_PX = (3, 9)  # The crop of a smaller object has no more detail than the detector's input.
_UNCERTAIN_SCORES = (0.25, 0.97)  # A score in this range is averaged with that of the crop rotated by 180°.
_MAX_RETRY_COUNT = 3
_MAX_COLLAPSIBLE_AREA_PX = 100  # Edge refinement may shrink a smaller outline to nothing.
_LOOSE_TOLERANCE, _STRICT_TOLERANCE = 0.2, 0.06  # In radii.
_MIN_TRANSMISSION, _MAX_SHADING = 0.7, 0.04
_COVERAGE_OFFSETS_PX = np.arange(-1.75, 2.8, 0.5, dtype=np.float32)
_SMOOTHING_KERNEL = cv2.getGaussianKernel(5, 0.8, cv2.CV_32F).ravel()


class Segment(NamedTuple):
    outline_px: Array
    """Points × (x, y), sub-pixel, in the full image."""
    ellipse: Ellipse
    """Fitted to `outline_px`."""
    score: float
    """The probability that it is one whole object."""

    def combine_score(self, detection_score: float) -> float:
        """The geometric mean of both scores. The segmenter's counts less for an object of only a few pixels."""
        low_px, high_px = _SCORE_RADII_PX
        exponent = min(max((self.ellipse.radius - low_px) / (high_px - low_px), 0), 1)
        return math.sqrt(detection_score * self.score**exponent)


class _Crop(NamedTuple):
    pixels: BgrImage
    patch: BgrImage
    """The part of the image that the crop covers, at full resolution."""
    corner_px: Array
    transform: Array
    """From crop pixels to patch pixels."""


def segment_objects(
    backend: Backend, image: BgrImage | PlanarImage, ellipses: Sequence[Ellipse]
) -> list[Segment | None]:
    """Return one segment per ellipse, or None where the network finds no outline."""
    segments = _segment_once(backend, image, ellipses)
    prompts = dict(enumerate(ellipses))
    for attempt in range(_MAX_RETRY_COUNT):
        prompts = {
            index: segment.ellipse
            for index, prompt in prompts.items()
            if (segment := segments[index]) and _needs_retry(segment, prompt, is_first=attempt == 0)
        }
        for index, segment in zip(prompts, _segment_once(backend, image, list(prompts.values())), strict=True):
            segments[index] = segment
    uncertain = {
        index: segment
        for index, segment in enumerate(segments)
        if segment and _UNCERTAIN_SCORES[0] < segment.score < _UNCERTAIN_SCORES[1]
    }
    rotated = [segment.ellipse._replace(angle=segment.ellipse.angle + math.pi) for segment in uncertain.values()]
    rotated_segments = _segment_once(backend, image, rotated, is_score_only=True)
    for (index, first), second in zip(uncertain.items(), rotated_segments, strict=True):
        segments[index] = first._replace(score=(first.score + (second.score if second else 0)) / 2)
    return segments


def _needs_retry(segment: Segment, expected: Ellipse, is_first: bool) -> bool:
    """Return whether the outline differs from the crop's ellipse enough to crop again. Retries use the strict limit."""
    actual, is_trusted = segment.ellipse, is_first and segment.score >= _UNCERTAIN_SCORES[1]
    shift_px = math.hypot(actual.x - expected.x, actual.y - expected.y)
    errors_px = (shift_px, abs(actual.radius - expected.radius), abs(actual.elongation - expected.elongation) / 2)
    return max(errors_px) > (_LOOSE_TOLERANCE if is_trusted else _STRICT_TOLERANCE) * expected.radius


def _segment_once(
    backend: Backend, image: BgrImage | PlanarImage, ellipses: Sequence[Ellipse], is_score_only: bool = False
) -> list[Segment | None]:
    segments: list[Segment | None] = []
    for start in range(0, len(ellipses), MAX_BATCH_SIZE):
        crops = [_cut_crop(image, ellipse) for ellipse in ellipses[start : start + MAX_BATCH_SIZE]]
        outputs = backend.run({tensors.IMAGE_INPUT: np.stack([crop.pixels for crop in crops])})
        results = zip(crops, outputs[tensors.MASK_OUTPUT], outputs[tensors.SCORE_OUTPUT].tolist(), strict=True)
        segments += [_decode_segment(crop, logits, score, is_score_only) for crop, logits, score in results]
    return segments


def _cut_crop(image: BgrImage | PlanarImage, ellipse: Ellipse) -> _Crop:
    cosine, sine = math.cos(ellipse.angle), math.sin(ellipse.angle)
    minor_px = max(ellipse.minor, ellipse.major / tensors.MAX_CROP_ASPECT)
    half_sides_px = tensors.CROP_MARGIN * np.array([ellipse.major, minor_px])
    axes = np.array([[cosine, -sine], [sine, cosine]]) * half_sides_px
    center, extent, size = np.array(ellipse[:2]), abs(axes).sum(axis=1) + 2, np.array(image.shape[1::-1])
    left, top = np.clip(center - extent, 0, size - 1).astype(int).tolist()
    right, bottom = np.clip(center + extent + 1, (left + 1, top + 1), size).astype(int).tolist()
    patch, linear = image[top:bottom, left:right], axes * 2 / _CROP_SIZE
    transform = np.column_stack([linear, center - (left, top) - linear @ np.subtract(_CROP_SIZE, 1) / 2])
    source, zoom = _reduce_patch(patch, _get_reduction(transform))
    to_source = transform / zoom[:, None]
    to_source[:, 2] += 0.5 / zoom - 0.5
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(source, to_source, _CROP_SIZE, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return _Crop(pixels, patch, np.array([left, top]), transform)


def _get_reduction(transform: Array) -> int:
    """Return the power of two by which a patch is downscaled for its crop."""
    return 2 ** max(0, math.ceil(math.log2(math.hypot(*transform[:, 0]) / _MAX_STEP_PX)))


def _reduce_patch(patch: BgrImage, reduction: int) -> tuple[BgrImage, Array]:
    """Return the reduced patch, and the exact reduction along x and y."""
    reduced = resize_image(patch, (max(1, patch.shape[1] // reduction), max(1, patch.shape[0] // reduction)))
    return reduced, np.divide(patch.shape[1::-1], reduced.shape[1::-1])


def _is_translucent(pixels: BgrImage, logits: Array) -> bool:
    """Return whether the masked area is only a tint of the belt. A solid object has shading or contrast."""
    inside, outside = pixels[::3, ::3][logits[::3, ::3] > 0], pixels[::3, ::3][logits[::3, ::3] <= 0]
    if not len(outside):
        return False
    low, color, high = np.percentile(inside, (25, 50, 75), axis=0)
    transmission = color / (np.median(outside, axis=0) + 1)
    return bool(((transmission > _MIN_TRANSMISSION) & (transmission < 1) & (high - low < _MAX_SHADING * color)).all())


def _decode_segment(crop: _Crop, logits: Array, score: float, is_score_only: bool) -> Segment | None:
    """With `is_score_only`, the edge is refined only if that could turn the result into None."""
    contours = cv2.findContours((logits > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    boundary = max(contours, key=cv2.contourArea, default=None)
    if boundary is None or cv2.contourArea(boundary) < 0.02 * logits.size:
        return None
    if score < _UNCERTAIN_SCORES[1] and _is_translucent(crop.pixels, logits):
        score = 0
    points = contour.smooth_contour(contour.resample_contour(contour.to_complex(boundary), 1.5), _SMOOTHING_KERNEL)
    normals = contour.compute_normals(points)
    # The coverage summed along a normal is the distance from the first sample to the edge.
    coverage = contour.sample_profiles(0.5 + 0.5 * np.tanh(logits / 2), points, normals, _COVERAGE_OFFSETS_PX)
    points += normals * (0.5 * coverage.sum(axis=1) + _COVERAGE_OFFSETS_PX[0] - 0.25)
    outline_px = cv2.transform(contour.to_pairs(points)[None], crop.transform)[0]
    max_px = np.array(crop.patch.shape[1::-1], np.float32) - 0.5
    if not is_score_only or cv2.contourArea(outline_px.clip(-0.5, max_px)) < _MAX_COLLAPSIBLE_AREA_PX:
        outline_px = _refine_coarse_to_fine(crop, outline_px)
    outline_px = (outline_px.clip(-0.5, max_px) + crop.corner_px).astype(np.float32)
    moments = cv2.moments(outline_px)
    return Segment(outline_px, Ellipse.from_moments(moments), score) if moments["m00"] > 1 else None


def _refine_coarse_to_fine(crop: _Crop, outline_px: Array) -> Array:
    """Search a large object's edge first in a reduced patch, where the network's error is about one pixel."""
    coarsest = _get_reduction(crop.transform)
    for reduction in (coarsest, max(coarsest // 2, 2)) if coarsest > 1 else (1,):
        patch, zoom = _reduce_patch(crop.patch, reduction)
        refined = refine_outline(patch, contour.to_complex((outline_px + 0.5) / zoom - 0.5))
        outline_px = (contour.to_pairs(refined) + 0.5) * zoom - 0.5
    return outline_px
