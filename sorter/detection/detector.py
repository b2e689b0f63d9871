"""Runs the detector network over an image pyramid, and decodes its maps."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Rectangle
from sorter.detection.tensors import IMAGE_INPUT, MAPS_OUTPUT, SIDE_MULTIPLE_PX, STRIDE_PX
from sorter.frame import Array, BgrImage, FrameImage, resize_image, resize_window
from sorter.inference.backend import MAX_SIDE_PX, Backend

# The semi-major axes that a level reports, in its own pixels. The finest has no minimum and the coarsest no maximum.
_MIN_MAJOR_PX, _MAX_MAJOR_PX = 13, 70
_MIN_LEVEL_SIDE_PX = 44
_TILE_OVERLAP_PX = 192
_DUPLICATE_DISTANCE = 0.75  # In semi-axes.


class Detection(NamedTuple):
    ellipse: Ellipse
    """In the full image's pixels."""
    score: float


def detect_objects(
    backend: Backend, image: FrameImage, area: Rectangle, scale: float, min_score: float, level_ratio: int = 3
) -> list[Detection]:
    """Detect in `area` at `scale` and coarser levels. Results are in descending score order and may be nested."""
    size = (max(1, round(area.width * scale)), max(1, round(area.height * scale)))
    level, min_major_px, candidates = resize_window(image, area.window, size), 0, []
    while True:
        rows = np.concatenate(list(_detect_in_tiles(backend, level, min_score)))
        is_coarsest = max(level.shape) <= _MIN_LEVEL_SIDE_PX * level_ratio
        rows = rows[(rows[:, 2] >= min_major_px) & (is_coarsest | (rows[:, 2] <= _MAX_MAJOR_PX))]
        step_px = np.array([area.width, area.height]) / level.shape[1::-1]
        rows[:, :2] = (rows[:, :2] + 0.5) * step_px - 0.5 + (area.x, area.y)
        rows[:, 2:4] *= math.sqrt(step_px.prod())
        candidates.append(rows)
        if is_coarsest:
            break
        size = (math.ceil(level.shape[1] / level_ratio), math.ceil(level.shape[0] / level_ratio))
        level, min_major_px = resize_image(level, size), _MIN_MAJOR_PX
    rows = np.concatenate(candidates)
    detections = [Detection(Ellipse(*row[:5]), row[5]) for row in rows[np.argsort(-rows[:, 5])].tolist()]
    return _suppress_overlaps(detections, is_mutual=True)


def remove_nested(detections: list[Detection]) -> list[Detection]:
    """Drop each detection that contains, or lies inside, an earlier one."""
    return _suppress_overlaps(detections, is_mutual=False)


def _detect_in_tiles(backend: Backend, image: BgrImage, min_score: float) -> Iterator[Array]:
    for top, min_y, max_y in _split_axis(image.shape[0]):
        for left, min_x, max_x in _split_axis(image.shape[1]):
            tile = image[top : top + MAX_SIDE_PX, left : left + MAX_SIDE_PX]
            bottom_px, right_px = (-side % SIDE_MULTIPLE_PX for side in tile.shape[:2])
            padded = cv2.copyMakeBorder(tile, 0, bottom_px, 0, right_px, cv2.BORDER_REPLICATE)
            maps = backend.run({IMAGE_INPUT: padded[None]})[MAPS_OUTPUT][0]
            rows = _decode_maps(maps[:, : -(-tile.shape[0] // STRIDE_PX), : -(-tile.shape[1] // STRIDE_PX)], min_score)
            rows[:, :2] += (left, top)
            yield rows[((rows[:, :2] >= (min_x, min_y)) & (rows[:, :2] < (max_x, max_y))).all(axis=1)]


def _split_axis(length_px: int) -> Iterator[tuple[int, float, float]]:
    """Yield (tile start, min centre, max centre). The centre ranges of adjacent tiles overlap by one cell each way."""
    starts = range(0, max(1, length_px - _TILE_OVERLAP_PX), MAX_SIDE_PX - _TILE_OVERLAP_PX)
    inset_px = _TILE_OVERLAP_PX / 2 - STRIDE_PX
    for start in starts:
        max_center = start + MAX_SIDE_PX - inset_px if start < starts[-1] else math.inf
        yield start, start + inset_px if start else -math.inf, max_center


def _decode_maps(maps: Array, min_score: float) -> Array:
    """Return one row per local maximum above `min_score`: the fields of `Ellipse`, then the score."""
    logits = np.ascontiguousarray(maps[0])
    is_peak = logits == cv2.dilate(logits, np.ones((3, 3), np.uint8))
    row, column = np.nonzero(is_peak & (logits > math.log(min_score / (1 - min_score))))
    logit, dx, dy, log_radius, cosine, sine = maps[:, row, column].astype(np.float64)
    radius, stretch = STRIDE_PX * np.exp(log_radius), np.exp(np.hypot(cosine, sine))
    x, y = (column + 0.5) * STRIDE_PX - 0.5 + dx * radius, (row + 0.5) * STRIDE_PX - 0.5 + dy * radius
    angle, score = np.arctan2(sine, cosine) / 2, 1 / (1 + np.exp(-logit))
    return np.column_stack([x, y, radius * stretch, radius / stretch, angle, score])


def _suppress_overlaps(detections: list[Detection], is_mutual: bool) -> list[Detection]:
    """Drop each detection if it or an earlier one contains the other's centre; with `is_mutual`, only if both do."""
    x, y, major, minor, angle = np.reshape([detection.ellipse for detection in detections], (-1, 5)).T
    centers, rotations = x + 1j * y, np.exp(-1j * angle)
    is_kept = np.ones(len(detections), bool)
    for index in range(len(detections)):
        if is_kept[index]:
            later = slice(index + 1, None)
            offsets = centers[later] - centers[index]
            in_this, in_later = offsets * rotations[index], offsets * rotations[later]
            contains = np.hypot(in_this.real / major[index], in_this.imag / minor[index]) < _DUPLICATE_DISTANCE
            is_contained = np.hypot(in_later.real / major[later], in_later.imag / minor[later]) < _DUPLICATE_DISTANCE
            is_similar = abs(np.log(major[later] / major[index])) < 0.25
            is_kept[later] &= ~(contains & is_contained & is_similar if is_mutual else contains | is_contained)
    return list(compress(detections, is_kept.tolist()))
