"""Synthetic fruit for validating a model, verifying a backend and tracing an export."""

import cv2
import numpy as np

from sorter.classification.metadata import ModelMetadata
from sorter.fruit import FruitMeasurement, FruitSize
from sorter.inference.backend import MAX_BATCH_SIZE

_SIDE_PX = 128
_MM_PER_PX = 0.4


def generate_synthetic_fruit(metadata: ModelMetadata) -> list[FruitMeasurement]:
    """Return mottled ellipses with colors between the class means, where probabilities are most sensitive."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    measurements = []
    class_colors = [entry.mean_lab for entry in metadata.classes]
    for index in range(MAX_BATCH_SIZE):
        lightness, a, b = rng.dirichlet([0.3] * len(class_colors)) @ class_colors
        lab = np.full((_SIDE_PX, _SIDE_PX, 3), (lightness, a, b), np.float32)
        lab[..., 0] += cv2.resize(rng.normal(0, 5, (24, 24)), lab.shape[:2])
        patch = (255 * cv2.cvtColor(lab, cv2.COLOR_Lab2BGR).clip(0, 1)).astype(np.uint8)

        length, diameter = rng.uniform(30, 48), rng.uniform(20, 29)
        area, perimeter = np.pi * length * diameter / 4, np.pi * np.hypot(length, diameter) / np.sqrt(2)
        size = FruitSize(length, diameter, area, perimeter, volume_mm3=2 * area * diameter / 3)
        outline_px = np.column_stack([length * np.cos(angles), diameter * np.sin(angles)]) / _MM_PER_PX + _SIDE_PX
        optional_size = size if index % 4 else None
        measurements.append(FruitMeasurement((0, 0), patch, outline_px / 2, optional_size, 1.03, (lightness, a, b)))
    return measurements
