"""Synthetic nuts on a black background."""

import cv2
import numpy as np

from sorter.detection.model import load_shipped_detector
from sorter.measurement.photo import measure_photo
from sorter.optics.mapping import Optics

MM_PER_PX = 0.25
# BGR color and semi-axes in pixels. The last two classes differ only in size.
NUT_CLASSES = {
    "dark": ((22, 26, 44), (56, 34)),
    "large": ((120, 170, 200), (66, 40)),
    "small": ((120, 170, 200), (50, 30)),
}


def draw_nut(class_name, rng):
    return draw_textured_ellipse(*NUT_CLASSES[class_name], rng)


def draw_textured_ellipse(color, axes_px, rng):
    axes_px = np.rint(np.array(axes_px) * rng.normal(1, 0.02, 2)).astype(int).tolist()
    mask = cv2.ellipse(np.zeros((160, 160), np.uint8), (80, 80), axes_px, rng.uniform(0, 180), 0, 360, 1, -1)
    texture = cv2.resize(rng.normal(1, 0.05, (12, 12)), (160, 160))
    return ((mask * texture)[..., None] * color * rng.normal(1, 0.03, 3)).clip(0, 255).astype(np.uint8)


def measure_nut(pixels, mm_per_px=MM_PER_PX):
    return measure_photo(load_shipped_detector(), pixels, Optics.from_scale(mm_per_px))[0]
