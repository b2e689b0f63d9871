"""Synthetic out-of-distribution samples, on which a network learns its last logit.

They derive only from the training photos and random noise, so they are not biased towards any real foreign object.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array, BgrImage
from sorter.fruit import FruitMeasurement

_SIDE_PX = 160
_MIN_OOD_DELTA_E = 16  # The distance from every training fruit's color.
_LIGHTNESS_WEIGHT = 0.4  # Low, so that dim lighting does not make a fruit unknown.


def generate_ood_sample(measurements: Sequence[FruitMeasurement], colors: Array, rng: Generator) -> FruitMeasurement:
    """Return a recolored real fruit, or a synthetic blob. `colors` are the CIELAB colors of `measurements`."""
    measurement = measurements[int(rng.integers(len(measurements)))]
    lab = np.array([rng.uniform(15, 90), *rng.normal((5, 12), rng.uniform(4, 30), 2)])
    is_ood_color = np.linalg.norm((colors - lab) * (_LIGHTNESS_WEIGHT, 1, 1), axis=1).min() > _MIN_OOD_DELTA_E
    if is_ood_color and rng.random() < 0.6:
        pixels = cv2.cvtColor(measurement.patch.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
        lab_shift = (lab - measurement.lab_color).astype(np.float32)
        return replace(measurement, patch=_convert_lab_to_bgr(pixels + lab_shift))
    if rng.random() < 0.4:  # A fruit's color, so that the network must use texture.
        lab = measurement.lab_color + rng.normal(0, (10, 6, 6))
    outline_px = _sample_outline(rng)
    return replace(measurement, patch=_render_texture(outline_px, lab, rng), outline_px=outline_px)


def _sample_outline(rng: Generator) -> Array:
    """Return a polygon or a smooth closed curve, with an aspect ratio from 1 to 4."""
    if rng.random() < 0.3:
        corner_count = rng.integers(4, 10)
        angles = 2 * np.pi * (np.arange(corner_count) + rng.uniform(0, 0.7, corner_count)) / corner_count
        radius = rng.uniform(0.7, 1, corner_count)
    else:
        angles, order = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.arange(2, 8)
        waves = np.cos(angles[:, None] * order + rng.uniform(0, 2 * np.pi, len(order)))
        radius = 1 + waves @ (rng.normal(0, 0.2 * rng.random() ** 2, len(order)) / order)
    points = radius[:, None] * np.column_stack([np.cos(angles), np.sin(angles) / (1 + 3 * rng.random() ** 3)])
    return _SIDE_PX * (0.5 + 0.47 * points / np.abs(points).max())


def _render_texture(outline_px: Array, lab: Array, rng: Generator) -> BgrImage:
    """Render multi-scale noise, edge shading, cracks and a specular highlight, each of random strength."""
    shape = (_SIDE_PX, _SIDE_PX)
    pixels = np.full((*shape, 3), lab, np.float32)
    for cell_count in 3, 7, 18, 50:
        noise = rng.normal(0, 1, (cell_count, int(cell_count * rng.uniform(0.7, 1.4)), 3)) * (1, 0.3, 0.3)
        noise[..., 1:] += noise[..., :1] * rng.normal(0, 0.3, 2)
        strength = 10 * rng.random() ** 2
        pixels += strength * cv2.resize(noise.astype(np.float32), shape, interpolation=cv2.INTER_CUBIC)

    mask = cv2.fillPoly(np.zeros(shape, np.float32), [outline_px.astype(np.int32)], (1,))
    pixels[..., 0] *= 1 - rng.uniform(0, 1) * (1 - cv2.blur(mask, (31, 31)))
    for _ in range(rng.choice([0, 0, 1, 1, 2, 5])):
        start, end = outline_px[rng.integers(len(outline_px), size=2)]
        path = (np.linspace(start, end, 7) + rng.normal(0, 3, (7, 2))).astype(np.int32)
        crack = cv2.polylines(np.zeros(shape, np.float32), [path], False, (1,), int(rng.integers(1, 7)))
        pixels[..., 0] *= 1 + rng.uniform(-0.8, 0.4) * cv2.blur(crack, (3, 3))
    if rng.random() < 0.5:
        center_px = (_SIDE_PX * rng.uniform(0.35, 0.65, 2)).astype(int).tolist()
        highlight = cv2.circle(np.zeros(shape, np.float32), center_px, int(rng.integers(3, 16)), (1,), -1)
        highlight = cv2.blur(highlight, (int(rng.integers(3, 25)),) * 2)[..., None]
        pixels += rng.random() * highlight * (np.array([100, 0, 0], np.float32) - pixels)
    return _convert_lab_to_bgr(pixels)


def _convert_lab_to_bgr(lab: Array) -> BgrImage:
    return cv2.convertScaleAbs(cv2.cvtColor(lab, cv2.COLOR_Lab2BGR), alpha=255)
