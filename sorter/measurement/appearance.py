"""Builds a FruitMeasurement from a shape: the image patch, the size and the mean colour."""

import cv2
import numpy as np

from sorter.frame import Array, BgrImage, PlanarImage
from sorter.fruit import FruitMeasurement, FruitSize
from sorter.measurement.contour import fill_outline
from sorter.measurement.size import ShapeMeasurement

_PATCH_MARGIN_PX = 8
_SUBSAMPLING_AREA_PX = 1000  # Above this area, the mean colour uses every second row.


def measure_fruit(
    image: BgrImage | PlanarImage, shape: ShapeMeasurement, gains: Array, is_metric: bool
) -> FruitMeasurement:
    """`gains` correct the colour of `image`."""
    outline_px = shape.outline_px
    x, y, width, height = cv2.boundingRect(outline_px)
    left, top = max(x - _PATCH_MARGIN_PX, 0), max(y - _PATCH_MARGIN_PX, 0)
    right, bottom = x + width + _PATCH_MARGIN_PX, y + height + _PATCH_MARGIN_PX
    patch = cv2.transform(image[top:bottom, left:right], np.diag(gains))
    outline = (outline_px - (left, top)).astype(np.float32)
    mask = fill_outline(patch, outline)
    eroded_mask = cv2.erode(mask, np.ones((5, 5), np.uint8))  # Boundary pixels are mixed with the belt's colour.
    row_step = 2 if cv2.countNonZero(eroded_mask) > _SUBSAMPLING_AREA_PX else 1
    lab = cv2.cvtColor(patch[::row_step], cv2.COLOR_BGR2Lab)
    lightness, a, b, _ = cv2.mean(lab, (eroded_mask if eroded_mask.any() else mask)[::row_step])
    volume_mm3, eccentricity = shape.compute_volume_and_eccentricity()
    size = FruitSize(shape.length_mm, shape.diameter_mm, shape.area_mm2, shape.perimeter_mm, volume_mm3)
    return FruitMeasurement(
        center_px=shape.center_px,
        patch=patch,
        outline_px=outline,
        size=size if is_metric else None,
        eccentricity=eccentricity,
        lab_color=(lightness * 100 / 255, a - 128, b - 128),  # From OpenCV's 8-bit coding.
    )
