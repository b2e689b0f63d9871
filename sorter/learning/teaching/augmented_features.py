"""Backbone embeddings and measures of each fruit's clean and augmented crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from tqdm import tqdm

from sorter.classification.metadata import COLOR_MEASURES, SHAPE_MEASURES, CropConfig
from sorter.classification.preprocessing import compute_measures, crop_fruit
from sorter.classification.tensors import CROPS_INPUT
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.inference.cpu import CpuBackend
from sorter.learning.training.augmentation import make_augmented_crop

EMBEDDING_OUTPUT = "description"  # The backbone's output: float32, fruit × features.
BACKBONE_CROP_CONFIG = CropConfig(side_px=160)

_FLIPS = ((1, 1), (-1, -1), (1, -1), (-1, 1))
_MAX_TOTAL_VIEWS = 1600  # Bounds the teaching time: with more photos, each gets fewer views.
_DEGRADED_WEIGHT = 0.3  # Clean views weigh the rest. A higher value helps a poor camera and harms a good one.
_SHAPE_WEIGHT = 0.25
_MIN_COLOR_STD = 1.0  # In CIELAB, where a smaller difference is imperceptible.
_MIN_SHAPE_STD = (0.03, 0.01, 0.3, 0.15)  # Two cameras' outlines of one fruit can differ by this much.


@dataclass(frozen=True)
class AugmentedFeatures:
    """Arrays of fruit × views × features. The features are the embedding, COLOR_MEASURES and SHAPE_MEASURES."""

    clean: Array  # The original crop, then its flips.
    degraded: Array  # Crops with lighting and camera augmentation.

    def __getitem__(self, indices: Array) -> "AugmentedFeatures":
        return AugmentedFeatures(self.clean[indices], self.degraded[indices])

    @property
    def all_views(self) -> Array:
        return np.concatenate([self.clean, self.degraded], axis=1)

    @property
    def view_weights(self) -> Array:
        """The weight of each view in `all_views`. The weights sum to 1."""
        view_count = self.clean.shape[1]
        return np.repeat([1 - _DEGRADED_WEIGHT, _DEGRADED_WEIGHT], view_count).astype(np.float32) / view_count

    def compute_normalization(self, color_weight: float) -> tuple[Array, Array]:
        """Return (mean, scale), which give a feature vector a norm of about 1. The embedding has weight 1."""
        original = self.clean[:, 0]
        boundaries = [-len(COLOR_MEASURES + SHAPE_MEASURES), -len(SHAPE_MEASURES)]
        embedding_std, color_std, shape_std = np.split(original.std(axis=0), boundaries)
        groups = (
            (embedding_std + 0.1 * np.median(embedding_std) + 1e-3, 1),  # A near-constant channel is mostly noise.
            (np.maximum(color_std, _MIN_COLOR_STD), color_weight),
            (np.maximum(shape_std, _MIN_SHAPE_STD), _SHAPE_WEIGHT),
        )
        scale = np.concatenate([weight / (std * len(std) ** 0.5) for std, weight in groups])
        return original.mean(axis=0), scale.astype(np.float32)


def extract_augmented_features(backbone: bytes, measurements: Sequence[FruitMeasurement]) -> AugmentedFeatures:
    network, rng = CpuBackend(backbone), np.random.default_rng(0)
    flips = _FLIPS[: max(_MAX_TOTAL_VIEWS // (2 * len(measurements)), 1)]
    rows = []
    for measurement in tqdm(measurements, "Learning", unit="photo", leave=False, disable=None):
        upright = crop_fruit(measurement, BACKBONE_CROP_CONFIG)
        crops = [upright[::row_step, ::column_step] for row_step, column_step in flips]
        crops += [make_augmented_crop(measurement, BACKBONE_CROP_CONFIG, rng) for _ in flips]
        embeddings = network.run({CROPS_INPUT: np.stack(crops)})[EMBEDDING_OUTPUT]
        color_shifts = np.stack([_compute_center_lab(crop) for crop in crops]) - _compute_center_lab(upright)
        shapes = compute_measures([measurement], SHAPE_MEASURES).repeat(len(crops), axis=0)
        rows.append(np.hstack([embeddings, compute_measures([measurement], COLOR_MEASURES) + color_shifts, shapes]))
    return AugmentedFeatures(*np.split(np.stack(rows), 2, axis=1))


def _compute_center_lab(pixels: Array) -> Array:
    margin_px = 2 * len(pixels) // 5
    center = pixels[margin_px:-margin_px, margin_px:-margin_px].astype(np.float32) / 255
    return cv2.cvtColor(center, cv2.COLOR_RGB2Lab).mean(axis=(0, 1))
