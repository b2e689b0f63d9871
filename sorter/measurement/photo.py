"""Detects, segments and measures the objects in one photo, with the same code as on the belt."""

from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from sorter.detection.detector import detect_objects
from sorter.detection.model import DetectorModel
from sorter.detection.region import Region
from sorter.detection.scale import adapt_scale, compute_initial_scale
from sorter.errors import InputError
from sorter.frame import Array, BgrImage
from sorter.fruit import FruitMeasurement
from sorter.measurement.appearance import measure_fruit
from sorter.measurement.contour import fill_outline
from sorter.measurement.segmenter import segment_objects
from sorter.measurement.size import measure_shape
from sorter.optics.mapping import Optics
from sorter.settings.belt import BeltSettings

MIN_SCORE = 0.7
_MIN_BEST_SCORE = 0.73  # A photo whose best candidate scores less shows only background texture.
_MIN_RELATIVE_SCORE = 0.83  # Relative to the photo's best score. Lower scores are treated as clutter.
_MIN_SIMILAR_SCORE = 0.5
_MAX_COLOR_DISTANCE = 8  # In 8-bit levels.
_MIN_DETECTION_SCORE = _MIN_SIMILAR_SCORE**2  # A lower score cannot reach _MIN_SIMILAR_SCORE when combined.
_MAX_SIDE_PX = 4096  # Of the detector's input.
_LEVEL_RATIO = 2  # Finer than on a belt, where objects are alike and the scale follows them.
_MAX_OVERLAP = 0.5  # Of the smaller outline's area.


class PhotoObject(NamedTuple):
    outline_px: Array
    score: float


def measure_photo(
    model: DetectorModel, image: BgrImage, optics: Optics, belt: BeltSettings | None = None
) -> list[FruitMeasurement]:
    """Return one measurement per object, largest first. Only the fruit geometry settings of `belt` are used."""
    belt = belt or BeltSettings()
    try:
        region = Region.create(image.shape, None, optics, belt.min_diameter_mm)
    except InputError:  # The image is too small to show a fruit, such as an icon among the photos.
        return []
    objects = find_objects(model, image, region)
    shapes = [measure_shape(photo_object.outline_px, optics, belt.thickness_ratio) for photo_object in objects]
    return [
        measure_fruit(image, shape, np.array(optics.color_gains), optics.has_scale)
        for shape in sorted(shapes, key=lambda shape: -shape.area_mm2)
        if shape.diameter_mm >= region.min_width_px * region.mm_per_px
    ]


def find_objects(
    model: DetectorModel, image: BgrImage, region: Region, min_score: float = MIN_SCORE
) -> list[PhotoObject]:
    """Return the objects in descending score order. A score is the geometric mean of both networks' scores."""
    min_detection_score, bounds = min(_MIN_DETECTION_SCORE, min_score), region.image_bounds
    scale = compute_initial_scale(region, _MAX_SIDE_PX)
    detections = detect_objects(model.detector, image, bounds, scale, min_detection_score, _LEVEL_RATIO)
    radii_px = [detection.ellipse.radius for detection in detections if detection.score >= MIN_SCORE**2]
    if radii_px and (adapted_scale := adapt_scale(scale, radii_px, region, _MAX_SIDE_PX)) > scale:
        detections = detect_objects(model.detector, image, bounds, adapted_scale, min_detection_score, _LEVEL_RATIO)
    detections = [
        detection
        for detection in detections
        if region.may_contain(detection.ellipse) and bounds.contains_point(*detection.ellipse[:2])
    ]
    segments = segment_objects(model.segmenter, image, [detection.ellipse for detection in detections])
    objects = [
        PhotoObject(segment.outline_px, segment.combine_score(detection.score))
        for detection, segment in zip(detections, segments, strict=True)
        if segment
    ]
    objects = [candidate for candidate in _rescore_in_context(image, objects) if candidate.score >= min_score]
    return _suppress_overlaps(sorted(objects, key=lambda candidate: -candidate.score))


def _rescore_in_context(image: BgrImage, objects: list[PhotoObject]) -> list[PhotoObject]:
    """Accept a borderline object if an accepted one has its colour: a photo usually shows one kind of object."""
    scores = np.array([candidate.score for candidate in objects])
    is_empty = (best_score := scores.max(initial=0)) < _MIN_BEST_SCORE
    scores *= MIN_SCORE / (_MIN_BEST_SCORE if is_empty else max(MIN_SCORE, _MIN_RELATIVE_SCORE * best_score))
    is_accepted, is_borderline = scores >= MIN_SCORE, (scores < MIN_SCORE) & (scores >= _MIN_SIMILAR_SCORE)
    if is_accepted.any() and is_borderline.any():
        accepted_colors = np.array([_compute_median_color(image, other) for other in compress(objects, is_accepted)])
        for index in np.flatnonzero(is_borderline).tolist():
            color = _compute_median_color(image, objects[index])
            if np.linalg.norm(accepted_colors - color, axis=1).min() < _MAX_COLOR_DISTANCE:
                scores[index] = MIN_SCORE
    return [candidate._replace(score=score) for candidate, score in zip(objects, scores.tolist(), strict=True)]


def _compute_median_color(image: BgrImage, candidate: PhotoObject) -> Array:
    x, y, width, height = cv2.boundingRect(candidate.outline_px.clip(0))
    patch = image[y : y + height, x : x + width]
    return np.median(patch[fill_outline(patch, candidate.outline_px - (x, y)) > 0], axis=0)


def _suppress_overlaps(objects: list[PhotoObject]) -> list[PhotoObject]:
    hulls = [cv2.convexHull(candidate.outline_px) for candidate in objects]
    areas = [cv2.contourArea(hull) for hull in hulls]
    min_corners = np.array([hull.min(axis=(0, 1)) for hull in hulls])
    max_corners = np.array([hull.max(axis=(0, 1)) for hull in hulls])
    is_kept = np.zeros(len(objects), bool)
    for index, hull in enumerate(hulls):
        has_box_overlap = ((min_corners < max_corners[index]) & (max_corners > min_corners[index])).all(axis=1)
        is_kept[index] = all(
            cv2.intersectConvexConvex(hull, hulls[other])[0] < _MAX_OVERLAP * min(areas[index], areas[other])
            for other in np.flatnonzero(is_kept & has_box_overlap).tolist()
        )
    return list(compress(objects, is_kept.tolist()))
