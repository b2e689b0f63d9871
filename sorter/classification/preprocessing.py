"""Builds a model's inputs from measured fruit. Training and inference share this code."""

from collections.abc import Sequence

import cv2
import numpy as np

from sorter.classification.features import extract_features
from sorter.classification.metadata import COLOR_MEASURES, SHAPE_MEASURES, CropConfig, MeasureName, ModelMetadata
from sorter.classification.tensors import CROPS_INPUT, FEATURES_INPUT, MEASURES_INPUT
from sorter.frame import Array
from sorter.fruit import FruitMeasurement

_SUBPIXEL_BITS = 4


def build_model_inputs(measurements: Sequence[FruitMeasurement], metadata: ModelMetadata) -> dict[str, Array]:
    crops = np.stack([crop_fruit(measurement, metadata.framing) for measurement in measurements])
    inputs = {CROPS_INPUT: crops, MEASURES_INPUT: compute_measures(measurements, metadata.measures)}
    if metadata.features:
        inputs[FEATURES_INPUT] = extract_features(crops, metadata.features, metadata.framing)
    return inputs


def compute_measures(measurements: Sequence[FruitMeasurement], names: Sequence[MeasureName]) -> Array:
    table = np.zeros((len(measurements), len(names)), np.float32)
    for row, measurement in zip(table, measurements, strict=True):
        values: dict[str, float] = dict(zip(COLOR_MEASURES, measurement.lab_color, strict=True))
        values["eccentricity"] = measurement.eccentricity
        if measurement.size:
            values |= {"scaled": 1.0, **vars(measurement.size)}
        if any(name in SHAPE_MEASURES for name in names):
            values.update(zip(SHAPE_MEASURES, _compute_shape_measures(measurement.outline_px), strict=True))
        row[:] = [values.get(name, 0.0) for name in names]
    return table


def _compute_shape_measures(outline_px: Array) -> tuple[float, ...]:
    """Return SHAPE_MEASURES, which are scale-invariant. Logarithms limit the influence of one broken fruit."""
    outline_px = outline_px.astype(np.float32)
    width, length = np.ptp(outline_px @ _compute_upright_rotation(outline_px).T, axis=0) + 1e-3
    area = cv2.contourArea(outline_px) + 1e-6
    solidity = min(area / (cv2.contourArea(cv2.convexHull(outline_px)) + 1e-6), 1)
    compactness = max(cv2.arcLength(outline_px, closed=True) ** 2 / (4 * np.pi * area), 1)
    return np.log(length / width), area / (length * width), np.log(1.003 - solidity), np.log(compactness - 0.99)


def crop_fruit(measurement: FruitMeasurement, crop_config: CropConfig) -> Array:
    """Return an RGB crop of the fruit: upright, blunt end on top, and scaled to fill the square.

    The crop is invariant to the belt's color, the fruit's orientation and the camera's scale.
    """
    side_px, patch = crop_config.side_px, measurement.patch
    transform = compute_crop_transform(measurement.outline_px, crop_config)
    outline_px = measurement.outline_px @ transform[:, :2].T + transform[:, 2]
    while np.hypot(*transform[0, :2]) < 0.7:  # Interpolation alone would alias fine wrinkles.
        patch, transform = cv2.pyrDown(patch), transform * (2, 2, 1)
    pixels = cv2.warpAffine(patch, transform, (side_px, side_px), borderMode=cv2.BORDER_REPLICATE)
    pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if crop_config.background_rgb is None:
        return pixels
    return replace_background(pixels, outline_px, crop_config.background_rgb, round(crop_config.trim * side_px))


def compute_crop_transform(outline_px: Array, crop_config: CropConfig) -> Array:
    """Return the 2×3 affine transform from the patch to the crop."""
    rotation = _compute_upright_rotation(outline_px)
    rotated_px = outline_px @ rotation.T
    low, high = rotated_px.min(axis=0), rotated_px.max(axis=0)
    scale = crop_config.fill * crop_config.side_px / max(float((high - low).max()), 1.0)
    return np.column_stack([scale * rotation, (crop_config.side_px - 1) / 2 - scale * (low + high) / 2])


def replace_background(pixels: Array, outline_px: Array, color: Sequence[float], trim_px: int = 0) -> Array:
    """Fill with `color` all pixels outside `outline_px` or within `trim_px` of it, with an antialiased edge."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    corners = np.round(outline_px * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(mask, [corners], (255,), cv2.LINE_AA, _SUBPIXEL_BITS)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * trim_px + 1, 2 * trim_px + 1))
    background = cv2.rectangle(np.empty_like(pixels), (0, 0), mask.shape[::-1], color, cv2.FILLED)
    inside = cv2.cvtColor(cv2.erode(mask, kernel), cv2.COLOR_GRAY2RGB)
    outside = cv2.bitwise_not(inside)
    return cv2.add(cv2.multiply(pixels, inside, scale=1 / 255), cv2.multiply(background, outside, scale=1 / 255))


def _compute_upright_rotation(outline_px: Array) -> Array:
    """Return the rotation that aligns the major axis with y, with the tapering end towards greater y."""
    moments = cv2.moments(outline_px.astype(np.float32))
    angle = 0.5 * np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])
    x, y = np.cos(angle), np.sin(angle)
    skew = moments["mu30"] * x**3 + 3 * x * y * (moments["mu21"] * x + moments["mu12"] * y) + moments["mu03"] * y**3
    return np.array([[y, -x], [x, y]]) * (1 if skew >= 0 else -1)
