"""Paints random defects on sound skin. A model that separates them from the skin learns what is sound."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis.colors import convert_hsv_to_bgr
from sorter.learning.synthesis.drawing import blend, to_three_channels
from sorter.learning.synthesis.sampling import sample_fractal_noise, sample_log_uniform, sample_noise

_MAX_DEFECT_COUNT = 4
_MIN_AREA_PX = 8
_MIN_CONTRAST = 0.075  # Mean BGR distance. A fainter defect is invisible, and would only be label noise.


def paint_defects(rng: Generator, image: Array, mask: Array) -> tuple[Array, Array]:
    """Return the painted copy of `image` (float BGR, 0 to 1), and the defects' coverage of each pixel."""
    coverage, skin_points = np.zeros(mask.shape, np.float32), np.argwhere(mask)
    for _ in range(rng.integers(_MAX_DEFECT_COUNT + 1)):
        distance, radius_px = _sample_shape(rng, mask.shape, skin_points[rng.integers(len(skin_points))])
        edge_px = sample_log_uniform(rng, 1, max(2, radius_px / 2))
        alpha = np.clip((1 - distance) * radius_px / edge_px + 0.5, 0, 1)
        if radius_px > 0.1 * len(mask) and rng.random() < 0.5:  # Scab and russet cover a large region in patches.
            patches = sample_fractal_noise(rng, mask.shape, radius_px * rng.uniform(0.15, 0.7))
            alpha *= np.clip(0.7 + rng.uniform(0.5, 2) * patches, 0, 1)
        region = ((alpha > 0.5) & (mask > 0)).view(np.uint8)
        if cv2.countNonZero(region) < _MIN_AREA_PX:
            continue
        painted = blend(image, _sample_surface(rng, image, region), alpha * _sample_opacity(rng, mask.shape))
        if rng.random() < 0.25:  # A hole or a lesion has a core of another color.
            core = np.clip((rng.uniform(0.45, 0.85) - distance) * radius_px + 0.5, 0, 1)
            painted = blend(painted, _sample_color(rng) * rng.uniform(0.05, 0.6), core)
        if np.linalg.norm(cv2.mean(cv2.absdiff(painted, image), region)) >= _MIN_CONTRAST:
            image, coverage = painted, np.maximum(coverage, alpha)
    return image, coverage


def _sample_shape(rng: Generator, shape: tuple[int, ...], center: Array) -> tuple[Array, float]:
    """Return each pixel's distance from `center` (row, column), scaled to 1 on the outline, and the minor radius."""
    side_px, is_crack = shape[0], rng.random() < 0.15
    radius_px = side_px * sample_log_uniform(rng, 0.022, 0.4 if rng.random() < 0.2 else 0.16)
    aspect = math.exp(abs(rng.normal(0, 0.6)))
    if is_crack:
        radius_px, aspect = side_px * rng.uniform(0.01, 0.03), rng.uniform(4, 14)
    y, x = (np.arange(size, dtype=np.float32) - float(offset) for size, offset in zip(shape, center, strict=True))
    cosine, sine = math.cos(angle := rng.uniform(0, math.pi)), math.sin(angle)
    along, across = x * cosine + y[:, None] * sine, y[:, None] * cosine - x * sine
    if is_crack:
        across += rng.uniform(0, 0.04) * side_px * sample_noise(rng, shape, side_px / 5)
    roughness = rng.uniform(0, 0.25) * sample_fractal_noise(rng, shape, 1 + radius_px * rng.uniform(0.4, 1.2))
    return cv2.magnitude(along / aspect, across) / radius_px + roughness, radius_px


def _sample_surface(rng: Generator, image: Array, region: Array) -> Array:
    """A growth or a wound hides the skin's relief. A stain or a bruise keeps it."""
    grain = 1 + rng.uniform(0, 0.4) * sample_noise(rng, image.shape, sample_log_uniform(rng, 1.2, 8))
    skin_color = np.array(cv2.mean(image, region)[:3], np.float32)
    color = skin_color * rng.uniform(0.08, 0.55) if rng.random() < 0.2 else _sample_color(rng)
    if rng.random() < 0.2:  # Faded skin, which is only a little paler or darker.
        color = (color / color.mean() * skin_color.mean() + skin_color.mean()) * rng.uniform(0.35, 0.7)
    if rng.random() < 0.4:
        grain *= (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) + 0.04) / (skin_color.mean() + 0.04)
    return cv2.transform(to_three_channels(grain), np.diag(color))


def _sample_opacity(rng: Generator, shape: tuple[int, ...]) -> Array:
    """Uniform, or speckled like russet and young mold."""
    speckle = rng.uniform(0.2, 0.6) * (rng.random() < 0.35)
    noise = sample_noise(rng, shape, sample_log_uniform(rng, 1.3, 6))
    return np.clip(rng.uniform(0.6, 1.2) * (1 - speckle / 2 + speckle * noise), 0, 1)


def _sample_color(rng: Generator) -> Array:
    """Mostly the browns, grays and dull greens of dead tissue and mold."""
    hue_deg, max_saturation = (rng.uniform(0, 360), 1) if rng.random() < 0.35 else (rng.uniform(5, 100), 0.8)
    return convert_hsv_to_bgr(hue_deg, rng.uniform(0, max_saturation), rng.uniform(0.04, 1))
