"""Scores a detector on labelled images, through the code that `sorter measure` runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from sorter.capture.photos import read_photo
from sorter.detection.model import DetectorModel
from sorter.detection.region import Region
from sorter.errors import InputError
from sorter.frame import Array
from sorter.learning.detector.yolo import LabeledImage
from sorter.measurement.photo import MIN_SCORE, find_objects
from sorter.optics.mapping import Optics

_MIN_IOU = 0.5
_MIN_RANKED_SCORE = 0.1
_RECALL_POINTS = np.linspace(0, 1, 101)  # As COCO samples them.


@dataclass(frozen=True)
class DetectionMetrics:
    image_count: int
    object_count: int
    map50: float
    recall: float
    precision: float  # Like `recall`, measured at MIN_SCORE.

    def format_text(self) -> str:
        scores = f"mAP50 {self.map50:.3f}, recall {self.recall:.3f}, precision {self.precision:.3f}"
        return f"{scores} on {self.object_count} objects in {self.image_count} images"


def evaluate_detector(
    model: DetectorModel, images: Sequence[LabeledImage], optics: Optics, min_diameter_mm: float
) -> DetectionMetrics:
    scores, is_correct = [], []
    for labeled in tqdm(images, "Evaluating", unit="image", leave=False, disable=None):
        image = read_photo(labeled.path)
        try:
            region = Region.create(image.shape, None, optics, min_diameter_mm)
        except InputError as error:
            raise InputError(f"{labeled.path}: {error}") from error
        objects = find_objects(model, image, region, _MIN_RANKED_SCORE)
        scores += [detected.score for detected in objects]
        boxes_px = np.reshape([compute_box(detected.outline_px, model.label_scale) for detected in objects], (-1, 4))
        is_correct += match_boxes(boxes_px, labeled.get_boxes_px(*image.shape[1::-1]))
    object_count = sum(len(image.shapes) for image in images)
    return compute_metrics(np.array(scores), np.array(is_correct, bool), len(images), object_count)


def compute_box(outline_px: Array, scale: float = 1) -> Array:
    """Left, top, right and bottom, from the image's top left corner."""
    low, high = outline_px.min(axis=0) + 0.5, outline_px.max(axis=0) + 0.5
    margin = (scale - 1) / 2 * (high - low)
    return np.concatenate([low - margin, high + margin])


def compute_iou(box: Array, boxes: Array) -> Array:
    intersection = (np.minimum(box[2:], boxes[..., 2:]) - np.maximum(box[:2], boxes[..., :2])).clip(0).prod(axis=-1)
    area_sum = (box[2:] - box[:2]).prod() + (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)
    return intersection / (area_sum - intersection)


def match_boxes(predicted: Array, labeled: Array) -> list[bool]:
    """Return whether each box in `predicted`, best first, matches a labeled box that no earlier one has matched."""
    is_correct, is_unmatched = [], np.ones(len(labeled), bool)
    for box in predicted:
        ious = compute_iou(box, labeled) * is_unmatched
        is_correct.append(bool(ious.max(initial=0) >= _MIN_IOU))
        if is_correct[-1]:
            is_unmatched[ious.argmax()] = False
    return is_correct


def compute_metrics(scores: Array, is_correct: Array, image_count: int, object_count: int) -> DetectionMetrics:
    true_counts = is_correct[np.argsort(-scores, kind="stable")].cumsum()
    precisions = np.append(true_counts / np.arange(1, len(scores) + 1), 0)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    map50 = envelope[np.searchsorted(true_counts / object_count, _RECALL_POINTS - 1e-9)].mean()
    reported = is_correct[scores >= MIN_SCORE]
    true_count = int(reported.sum())
    recall, precision = true_count / object_count, true_count / max(len(reported), 1)
    return DetectionMetrics(image_count, object_count, float(map50), recall, precision)
