"""Each class's length and diameter distribution. Crops are scale-normalized, so embeddings contain no size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorter.classification.metadata import MeasureName
from sorter.classification.preprocessing import compute_measures
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.learning.training.config import SIZE_DEGREES_OF_FREEDOM, SIZE_EPSILON_MM

SIZE_MEASURES: tuple[MeasureName, ...] = ("scaled", "length_mm", "diameter_mm")
STUDENT_T_EXPONENT = 2.0  # Half the Student's t value, because length, diameter and shape are correlated.

_MEASUREMENT_ERROR = 0.03  # Relative. A line measures less precisely than a studio.


@dataclass(frozen=True)
class SizeModel:
    log_means: Array  # Classes × (length, diameter).
    log_std: Array

    @classmethod
    def fit(cls, measurements: Sequence[FruitMeasurement], labels: Array) -> "SizeModel":
        log_sizes = np.log(compute_measures(measurements, SIZE_MEASURES)[:, 1:] + SIZE_EPSILON_MM)
        means = np.stack([np.median(log_sizes[labels == label], axis=0) for label in np.unique(labels)])
        return cls(means, np.hypot((log_sizes - means[labels]).std(axis=0), _MEASUREMENT_ERROR))

    def compute_logits(self, measurements: Sequence[FruitMeasurement]) -> Array:
        """Return fruit × classes. The logits of a fruit without a size are 0."""
        scaled, sizes_mm = np.split(compute_measures(measurements, SIZE_MEASURES), [1], axis=1)
        deviations = (np.log(sizes_mm + SIZE_EPSILON_MM)[:, None] - self.log_means) / self.log_std
        return -STUDENT_T_EXPONENT * scaled * np.log1p((deviations**2).sum(axis=2) / SIZE_DEGREES_OF_FREEDOM)
