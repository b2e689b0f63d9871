"""Random colors of produce, ink and surfaces."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array

_PRODUCE_HUES_DEG = (0, 5, 10, 20, 25, 30, 35, 40, 50, 60, 80, 110, 340)
_BELT_HUES_DEG = (215, 205, 225, 240, 140, 160, 30, 45)


def convert_hsv_to_bgr(hue_deg: float, saturation: float, value: float) -> Array:
    return cv2.cvtColor(np.array([[[hue_deg % 360, saturation, value]]], np.float32), cv2.COLOR_HSV2BGR)[0, 0]


def sample_produce_color(rng: Generator) -> Array:
    hue_deg = rng.choice(_PRODUCE_HUES_DEG) + rng.normal(0, 5) if rng.random() < 0.85 else rng.uniform(0, 360)
    saturation = rng.uniform(0, 0.2) if rng.random() < 0.2 else rng.uniform(0.2, 1)
    return convert_hsv_to_bgr(hue_deg, saturation, rng.uniform(0.02, 1) ** 0.45)


def sample_ink_color(rng: Generator) -> Array:
    if rng.random() < 0.35:
        return convert_hsv_to_bgr(rng.uniform(0, 360), rng.uniform(0, 0.1), rng.choice([0.1, 0.6, 0.85, 0.97]))
    return convert_hsv_to_bgr(rng.uniform(0, 360), rng.uniform(0.3, 1), rng.uniform(0.3, 1))


def sample_surface_color(rng: Generator) -> Array:
    if rng.random() < 0.6:
        return convert_hsv_to_bgr(rng.uniform(0, 360), rng.uniform(0, 0.16), rng.uniform(0.02, 1) ** 0.75)
    hue_deg = rng.choice(_BELT_HUES_DEG) + rng.normal(0, 8) if rng.random() < 0.75 else rng.uniform(0, 360)
    return convert_hsv_to_bgr(hue_deg, rng.uniform(0.15, 1), rng.uniform(0.2, 1))
