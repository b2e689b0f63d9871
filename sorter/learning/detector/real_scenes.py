"""Training scenes cut from a user's own images: of the empty belt, or with labelled objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from sorter.capture.photos import read_photo
from sorter.detection.ellipse import Ellipse
from sorter.detection.model import DetectorModel
from sorter.detection.region import Rectangle
from sorter.frame import Array, BgrImage, Frame, resize_image, resize_window
from sorter.learning.detector.evaluation import compute_box, compute_iou
from sorter.learning.detector.yolo import LabeledImage
from sorter.learning.synthesis.sampling import sample_log_uniform
from sorter.learning.synthesis.scenes import SCENE_PX, Scene
from sorter.measurement.segmenter import segment_objects

_MAX_BACKGROUND_COUNT = 128
_BACKGROUND_SIDES_PX = (SCENE_PX, 900)  # The range of a background's longer side, in the detector's input.
_OBJECT_RADII_PX = (6, 40)
_MIN_BOX_IOU = 0.35  # People draw boxes with a margin.


def sample_backgrounds(frames: Iterable[Frame], area: Rectangle) -> list[BgrImage]:
    """Reduced copies of `area`, from frames spread evenly over the footage."""
    scale = min(1, _BACKGROUND_SIDES_PX[1] / area.longer_side)
    size_px, stride = (max(1, round(area.width * scale)), max(1, round(area.height * scale))), 1
    backgrounds = []
    for index, frame in enumerate(frames):
        if index % stride == 0:
            backgrounds.append(resize_window(frame.image, area.window, size_px).copy())
            if len(backgrounds) > _MAX_BACKGROUND_COUNT:
                backgrounds, stride = backgrounds[::2], 2 * stride
    return backgrounds


def cut_background(rng: Generator, image: BgrImage) -> BgrImage:
    scale = sample_log_uniform(rng, *_BACKGROUND_SIDES_PX) / max(image.shape)
    return _cut_square(rng, image, scale, rng.uniform(0, image.shape[1::-1]), cv2.BORDER_REFLECT)[0]


@dataclass(frozen=True)
class EllipseLabels:
    path: Path
    ellipses: list[Ellipse]
    label_scales: list[float]
    """Each label's box ÷ its outline's, where the segmenter found one."""

    @classmethod
    def from_labels(cls, model: DetectorModel, labeled: LabeledImage) -> Self:
        """A box has no orientation, so the segmenter's ellipse is used where its outline matches the box."""
        image = read_photo(labeled.path)
        boxes_px = labeled.get_boxes_px(*image.shape[1::-1])
        ellipses = [_inscribe_ellipse(box) for box in boxes_px]
        label_scales = []
        for index, segment in enumerate(segment_objects(model.segmenter, image, ellipses)):
            moments = cv2.moments((labeled.shapes[index] * image.shape[1::-1] - 0.5).astype(np.float32))
            if segment and compute_iou(box_px := compute_box(segment.outline_px), boxes_px[index]) > _MIN_BOX_IOU:
                ellipses[index] = segment.ellipse
                label_scales.append(float(np.sqrt(_get_sides(boxes_px[index]).prod() / _get_sides(box_px).prod())))
            if moments["m00"] > 1:
                ellipses[index] = Ellipse.from_moments(moments)
        return cls(labeled.path, ellipses, label_scales)


def cut_labeled_scene(rng: Generator, labels: Sequence[EllipseLabels], radius_px: float) -> Scene:
    """`radius_px` is the median object radius in `labels`. The scene's masks are empty."""
    selected = labels[int(rng.integers(len(labels)))]
    image = read_photo(selected.path)
    scale, center_px = sample_log_uniform(rng, *_OBJECT_RADII_PX) / radius_px, rng.uniform(0, image.shape[1::-1])
    if selected.ellipses and rng.random() < 0.6:
        ellipse_index = rng.integers(len(selected.ellipses))
        offset_px = rng.uniform(-0.4, 0.4, 2) * SCENE_PX / scale
        center_px = selected.ellipses[ellipse_index][:2] + offset_px
    square, transform = _cut_square(rng, image, scale, center_px, cv2.BORDER_CONSTANT)
    angle, ellipses = np.arctan2(transform[1, 0], transform[0, 0]), []
    for ellipse in selected.ellipses:
        x, y = transform @ (ellipse.x, ellipse.y, 1)
        if max(abs(x - SCENE_PX / 2), abs(y - SCENE_PX / 2)) < SCENE_PX / 2 + ellipse.major * scale:
            ellipses.append(Ellipse(x, y, ellipse.major * scale, ellipse.minor * scale, ellipse.angle + angle))
    return Scene(square, ellipses, np.zeros((SCENE_PX, SCENE_PX, 2), np.uint8))


def _get_sides(box_px: Array) -> Array:
    return box_px[2:] - box_px[:2]


def _inscribe_ellipse(box_px: Array) -> Ellipse:
    center_px, half_sides_px = (box_px[:2] + box_px[2:]) / 2 - 0.5, (_get_sides(box_px) / 2).clip(0.5)
    angle = np.pi / 2 * (half_sides_px[1] > half_sides_px[0])
    return Ellipse(center_px[0], center_px[1], half_sides_px.max(), half_sides_px.min(), angle)


def _cut_square(rng: Generator, image: BgrImage, scale: float, center_px: Array, border: int) -> tuple[BgrImage, Array]:
    """Return a scaled and slightly rotated square, and the transform to it from `image`."""
    size_px = np.array(image.shape[1::-1])
    half_side_px = np.minimum(0.45 * SCENE_PX / scale, size_px / 2)
    center_px = np.clip(center_px, half_side_px, size_px - half_side_px)
    transform = cv2.getRotationMatrix2D(center_px.tolist(), rng.normal(0, 10), scale)
    transform[:, 2] += SCENE_PX / 2 - center_px
    width_px, height_px = np.ceil(size_px * min(scale, 1)).astype(int).tolist()
    step_x, step_y = size_px / (width_px, height_px)
    from_reduced = transform @ np.array([[step_x, 0, (step_x - 1) / 2], [0, step_y, (step_y - 1) / 2], [0, 0, 1]])
    reduced, fill = resize_image(image, (width_px, height_px)), (rng.uniform(0, 255),) * 3
    return cv2.warpAffine(reduced, from_reduced, (SCENE_PX, SCENE_PX), borderMode=border, borderValue=fill), transform
