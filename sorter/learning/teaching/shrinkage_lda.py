"""Shrinkage LDA. Its class distances are the novelty detector's, on normalized features."""

from dataclasses import dataclass

import numpy as np

from sorter.frame import Array
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.teaching.augmented_features import AugmentedFeatures

_COLOR_WEIGHT = 0.2
_SHRINKAGE = 0.6  # Divided by the fruit count, it is the variance added in every direction.
_COMPONENT_COUNT = 96


@dataclass(frozen=True)
class ShrinkageLda:
    feature_mean: Array
    feature_scale: Array
    novelty_detector: NoveltyDetector

    @classmethod
    def fit(cls, features: AugmentedFeatures, labels: Array) -> "ShrinkageLda":
        mean, scale = features.compute_normalization(_COLOR_WEIGHT)
        samples = ((features.all_views - mean) * scale).reshape(-1, len(mean))
        sample_labels, weights = labels.repeat(len(features.view_weights)), np.tile(features.view_weights, len(labels))
        detector = NoveltyDetector.fit(samples, sample_labels, weights, _COMPONENT_COUNT, _SHRINKAGE / len(labels))
        return cls(mean, scale, detector)

    def compute_log_distances(self, features: Array) -> Array:
        return self.novelty_detector.compute_log_distances((features - self.feature_mean) * self.feature_scale)
