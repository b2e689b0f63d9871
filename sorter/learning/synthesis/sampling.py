"""Random numbers and noise fields."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array

_NOISE = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def sample_noise(rng: Generator, shape: tuple[int, ...], cell_px: float, stretch: float = 1) -> Array:
    """Smooth noise of about unit variance. `stretch` elongates its cells along y."""
    rows, columns = int(shape[0] / (cell_px * stretch)) + 2, int(shape[1] / cell_px) + 2
    top, left = rng.integers(len(_NOISE) - rows), rng.integers(len(_NOISE) - columns)
    return cv2.resize(_NOISE[top : top + rows, left : left + columns], shape[1::-1], interpolation=cv2.INTER_CUBIC)


def sample_fractal_noise(rng: Generator, shape: tuple[int, ...], cell_px: float, stretch: float = 1) -> Array:
    """Three octaves of `sample_noise`."""
    decay = rng.uniform(0.25, 0.7)
    octaves = [decay**index * sample_noise(rng, shape, max(1, cell_px / 2.7**index), stretch) for index in range(3)]
    return octaves[0] + octaves[1] + octaves[2]
