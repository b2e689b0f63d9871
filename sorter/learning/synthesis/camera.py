"""Simulates lighting, optics, sensor noise and compression."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis.colors import sample_ink_color
from sorter.learning.synthesis.drawing import blend, render_text_mask, to_three_channels
from sorter.learning.synthesis.sampling import sample_log_uniform, sample_noise


def apply_camera(rng: Generator, image: Array, max_blur_px: float, has_text: bool = True) -> Array:
    """Return the uint8 image that a random camera records of `image`. With `max_blur_px` 0, it is ideal."""
    is_ideal = not max_blur_px
    if not is_ideal:
        illumination = to_three_channels(_sample_illumination(rng, image.shape))
        image = _apply_blur(rng, np.clip(image * illumination, 0, 1.3), max_blur_px)
        image += to_three_channels(sample_log_uniform(rng, 0.002, 0.025) * sample_noise(rng, image.shape, 1))
    if has_text and rng.random() < 0.08:  # A recorder's burnt-in text, which covers objects too.
        mask = render_text_mask(rng, image.shape, sample_log_uniform(rng, 5, 22), int(rng.integers(1, 3)))
        image = blend(image, np.zeros(3), cv2.dilate(mask, np.ones((3, 3), np.uint8)) * rng.integers(2))
        image = blend(image, sample_ink_color(rng), mask)
    encoded = cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)
    if is_ideal or rng.random() < 0.35:
        return encoded
    jpeg = cv2.imencode(".jpg", encoded, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 98))])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def _sample_illumination(rng: Generator, shape: tuple[int, ...]) -> Array:
    noise = sample_noise(rng, shape, sample_log_uniform(rng, 30, 250), float(rng.choice([1, 1, 8])))
    gain = np.exp(rng.random() ** 2 * 0.45 * noise)
    if rng.random() < 0.15:  # The shadow of a machine part or a person.
        noise = sample_noise(rng, shape, sample_log_uniform(rng, 50, 160), rng.uniform(1, 3)) - rng.uniform(0, 1)
        gain *= 1 - rng.uniform(0.2, 0.65) * np.clip(noise * sample_log_uniform(rng, 2, 40), 0, 1)
    return np.ascontiguousarray(gain.T) if rng.random() < 0.5 else gain


def _apply_blur(rng: Generator, image: Array, max_blur_px: float) -> Array:
    is_linear = rng.random() < 0.3  # Optics blur linear light, and scalers blur encoded values.
    sigma_px = sample_log_uniform(rng, 0.25, max_blur_px)
    image = cv2.GaussianBlur(image * image if is_linear else image, (0, 0), sigma_px)
    if rng.random() < 0.3:
        length_px = 1 + 2 * round(3 * max_blur_px * rng.random() ** 2)
        image = cv2.blur(image, (length_px, 1) if rng.random() < 0.5 else (1, length_px))
    image = cv2.sqrt(np.maximum(image, 0)) if is_linear else image
    if rng.random() < 0.2:
        image = image + rng.uniform(0.3, 1.2) * (image - cv2.GaussianBlur(image, (0, 0), 1.5))
    return image
