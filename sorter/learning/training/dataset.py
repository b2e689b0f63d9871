"""Labeled fruit, and their conversion to one method's input tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from sorter.classification.features import extract_features
from sorter.classification.metadata import CropConfig, FeatureType
from sorter.classification.preprocessing import crop_fruit
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.learning.training.augmentation import make_augmented_crop


@dataclass(frozen=True)
class TrainingDataset:
    measurements: Sequence[FruitMeasurement]
    labels: Array  # Class indices in file order. Every class occurs.
    crop_config: CropConfig
    feature_type: FeatureType | None
    augmentation_strength: float = 1.0

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    def select_subset(self, indices: Array) -> "TrainingDataset":
        return replace(self, measurements=[self.measurements[index] for index in indices], labels=self.labels[indices])

    def build_clean_inputs(self) -> torch.Tensor:
        return self._build_inputs([crop_fruit(measurement, self.crop_config) for measurement in self.measurements])

    def build_augmented_inputs(self, measurements: Sequence[FruitMeasurement], rng: Generator) -> torch.Tensor:
        config, strength = self.crop_config, self.augmentation_strength
        return self._build_inputs([make_augmented_crop(fruit, config, rng, strength) for fruit in measurements])

    def build_clean_and_augmented(self, rng: Generator) -> tuple[torch.Tensor, Array]:
        """Return every fruit's clean input followed by every fruit's augmented input, and their labels."""
        inputs = [self.build_clean_inputs(), self.build_augmented_inputs(self.measurements, rng)]
        return torch.cat(inputs), np.tile(self.labels, 2)

    def _build_inputs(self, crops: list[Array]) -> torch.Tensor:
        inputs = np.stack(crops)
        if self.feature_type:
            inputs = extract_features(inputs, self.feature_type, self.crop_config)
        return torch.from_numpy(inputs)
