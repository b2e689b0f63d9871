"""Measures the additional views of a fruit that rotates."""

from dataclasses import replace

import cv2
import numpy as np

from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.inference.backend import Backend
from sorter.measurement.appearance import measure_fruit
from sorter.measurement.contour import fill_outline
from sorter.measurement.segmenter import MIN_SEGMENT_SCORE, segment_objects
from sorter.measurement.size import ShapeMeasurement, measure_shape
from sorter.optics.mapping import Optics
from sorter.tracking.views import CandidateView

# Relative to the view at the line. Beyond them, the outline is partial or includes a neighbor.
_MAX_SOLIDITY_LOSS, _MAX_DIAMETER_RATIO = 0.05, 1.35


def measure_extra_view(
    segmenter: Backend,
    view: CandidateView,
    optics: Optics,
    line_shape: ShapeMeasurement,
    line_view: FruitMeasurement,
    gains: Array,
) -> FruitMeasurement | None:
    """Return None unless `view` shows one whole fruit like `line_shape`.

    `gains` are those of `line_view`, the view at the line. They are scaled so that both views have the same median
    brightness, which corrects for flicker and uneven illumination.
    """
    crop, ellipse = view.crop, view.ellipse
    prompt = ellipse._replace(x=ellipse.x - crop.x_px, y=ellipse.y - crop.y_px)
    [segment] = segment_objects(segmenter, crop.image, [prompt])
    if not segment or segment.score < MIN_SEGMENT_SCORE:
        return None
    x, y, width, height = cv2.boundingRect(segment.outline_px)
    if min(x, y, crop.image.shape[1] - x - width, crop.image.shape[0] - y - height) <= 0:
        return None
    outline_px = segment.outline_px + np.array([crop.x_px, crop.y_px], np.float32)
    shape = measure_shape(outline_px, optics, line_shape.thickness_ratio)
    is_same_size = 1 / _MAX_DIAMETER_RATIO < shape.diameter_mm / line_shape.diameter_mm < _MAX_DIAMETER_RATIO
    if not is_same_size or shape.solidity < line_shape.solidity - _MAX_SOLIDITY_LOSS:
        return None
    shape = replace(shape, outline_px=segment.outline_px)
    luma = _compute_median_luma(measure_fruit(crop.image, shape, gains, optics.has_scale))
    return measure_fruit(crop.image, shape, gains * _compute_median_luma(line_view) / luma, optics.has_scale)


def _compute_median_luma(measurement: FruitMeasurement) -> float:
    mask = fill_outline(measurement.patch, measurement.outline_px)
    return max(float(np.median(cv2.cvtColor(measurement.patch, cv2.COLOR_BGR2GRAY)[mask > 0])), 1)
