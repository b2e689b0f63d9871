"""Text masks and alpha blending."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array

_CHARACTERS = list(string.ascii_letters + 2 * string.digits + "  :-O08")


def render_text_mask(rng: Generator, shape: tuple[int, ...], height_px: float, line_count: int = 1) -> Array:
    """Lines of random characters about `height_px` high, at a random position."""
    mask = np.zeros(shape[:2], np.uint8)
    x, y = int(rng.uniform(-0.1, 0.6) * shape[1]), rng.uniform(0.1, 0.95) * shape[0]
    font, thickness = int(rng.integers(5)), max(1, round(height_px * rng.uniform(0.05, 0.2)))
    for index in range(line_count):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(2, 20)))
        cv2.putText(mask, text, (x, int(y + 1.5 * index * height_px)), font, height_px / 22, (255,), thickness)
    return mask * np.float32(1 / 255)


def blend(base: Array, layer: Array, alpha: Array) -> Array:
    """`layer` is an image or one colour; `alpha` has one channel."""
    alpha = alpha.astype(np.float32, copy=False)
    return cv2.blendLinear(base, layer if layer.ndim == 3 else fill_color(base.shape, layer), 1 - alpha, alpha)


def fill_color(shape: tuple[int, ...], color: Array) -> Array:
    return cv2.merge([np.full(shape[:2], value, np.float32) for value in color])


def to_three_channels(plane: Array) -> Array:
    """Arithmetic with this is several times faster than broadcasting over a last axis of length 3."""
    return cv2.cvtColor(plane.astype(np.float32, copy=False), cv2.COLOR_GRAY2BGR)
