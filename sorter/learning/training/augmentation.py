"""Random augmentation that makes a studio photo resemble a line's image."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from sorter.classification.metadata import CropConfig
from sorter.classification.preprocessing import crop_fruit, replace_background
from sorter.frame import Array, BgrImage
from sorter.fruit import FruitMeasurement

_LENGTH_RANGE_PX = (75, 220)  # A 40 mm date at about 0.5 to 0.2 mm per pixel.
_MARGIN_PX = 6
_SHARP_FRACTION = 0.2


def make_augmented_crop(fruit: FruitMeasurement, config: CropConfig, rng: Generator, strength: float = 1.0) -> Array:
    """`strength`, from 0 to 1, scales the lighting changes and the probability of camera degradation."""
    quantile, lighting_strength = rng.random(), strength * rng.random()
    if quantile < _SHARP_FRACTION:  # No rotation here: resampling blurs detail that a good camera resolves.
        patch = _augment_lighting(fruit.patch, rng, lighting_strength)
        augmented = replace(fruit, patch=patch, outline_px=_perturb_outline(fruit.outline_px, rng))
        return crop_fruit(augmented, config)[:, :: rng.choice([-1, 1])]
    is_degraded = quantile >= 1 - strength * (1 - _SHARP_FRACTION)
    length_range_px = _LENGTH_RANGE_PX if is_degraded else (2 * config.side_px,) * 2
    patch, outline_px = _apply_random_affine(fruit, rng, length_range_px)
    if config.background_rgb is not None and rng.random() < 0.7:
        patch = replace_background(patch, outline_px, rng.integers(0, 256, 3).tolist())
    patch = _augment_lighting(patch, rng, lighting_strength)
    if is_degraded:
        patch = _degrade_image(patch, rng)
    augmented = replace(fruit, patch=patch, outline_px=_perturb_outline(outline_px, rng))
    return _jitter_crop(crop_fruit(augmented, config), rng)


def _apply_random_affine(
    fruit: FruitMeasurement, rng: Generator, length_range_px: tuple[int, int]
) -> tuple[BgrImage, Array]:
    """Return the patch and outline after a random rotation, reflection, slight shear and downscaling."""
    length_px = max(2 * cv2.minEnclosingCircle(fruit.outline_px.astype(np.float32))[1], 1.0)
    scale = min(np.exp(rng.uniform(*np.log(length_range_px))) / length_px, rng.uniform(0.8, 1.0))
    patch, outline_px = fruit.patch, fruit.outline_px
    while scale < 0.5:
        patch, outline_px, scale = cv2.pyrDown(patch), outline_px / 2, 2 * scale

    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), scale)[:, :2]
    linear = rotation @ (np.eye(2) + rng.normal(0, 0.02, (2, 2))) @ np.diag([rng.choice([-1, 1]), 1])
    outline_px = outline_px @ linear.T
    shift = _MARGIN_PX - outline_px.min(axis=0)
    width, height = (np.ptp(outline_px, axis=0) + 2 * _MARGIN_PX + 1).astype(int).tolist()
    patch = cv2.warpAffine(patch, np.column_stack([linear, shift]), (width, height), borderMode=cv2.BORDER_REPLICATE)
    return patch, outline_px + shift


def _augment_lighting(patch: BgrImage, rng: Generator, strength: float) -> BgrImage:
    gains = np.exp(strength * (rng.uniform(-0.45, 0.2) + rng.normal(0, 0.03, 3)))
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(strength * rng.normal(0, 0.07))
    return cv2.LUT(patch, np.clip(255 * levels * gains + 0.5, 0, 255).astype(np.uint8)[None])


def _degrade_image(patch: BgrImage, rng: Generator) -> BgrImage:
    """Apply defocus, motion blur, sensor noise and JPEG compression."""
    if rng.random() < 0.6:
        patch = cv2.GaussianBlur(patch, (0, 0), rng.uniform(0.3, 1.0))
    if rng.random() < 0.4:
        patch = cv2.blur(patch, (int(rng.choice([2, 3, 3, 4])), 1))
    noise = rng.standard_normal(patch.shape, np.float32) * rng.uniform(0, 4)
    patch = np.clip(patch + noise + 0.5, 0, 255).astype(np.uint8)
    if rng.random() < 0.8:
        encoded = cv2.imencode(".jpg", patch, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 95))])[1]
        patch = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return patch


def _perturb_outline(outline_px: Array, rng: Generator) -> Array:
    """Simulate segmentation error: a random dilation or erosion, and low-frequency radial noise."""
    center = outline_px.mean(axis=0)
    offsets_px = outline_px - center
    angles = np.arctan2(offsets_px[:, 1], offsets_px[:, 0])[:, None]
    waves = np.cos(angles * np.arange(7) + rng.uniform(0, 2 * np.pi, 7))
    return center + offsets_px * (1 + waves @ rng.normal(0, 0.012 * rng.random(), 7))[:, None]


def _jitter_crop(pixels: Array, rng: Generator) -> Array:
    """Simulate alignment error: the orientation of a nearly round or symmetric fruit is ambiguous."""
    side_px = len(pixels)
    angle = rng.normal(0, 6) + (180 if rng.random() < 0.2 else 0)
    transform = cv2.getRotationMatrix2D(((side_px - 1) / 2, (side_px - 1) / 2), angle, rng.uniform(0.94, 1.08))
    transform[:, 2] = transform[:, 2] + rng.normal(0, 0.02 * side_px, 2)
    return cv2.warpAffine(pixels, transform, (side_px, side_px), borderValue=pixels[0, 0].tolist())
