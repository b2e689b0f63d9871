"""Kernel ridge regression. Unlike LDA, it fits a multimodal class, such as beans with various defects."""

from dataclasses import dataclass

import numpy as np

from sorter.frame import Array
from sorter.learning.teaching.augmented_features import AugmentedFeatures

_COLOR_WEIGHT = 0.36
_BANDWIDTH_FRACTION = 0.3  # The kernel is 0.5 at this fraction of the mean squared distance between two fruit.
_RIDGE = 0.01


@dataclass(frozen=True)
class KernelRidgeClassifier:
    """Fitted on all views, with one inverse quadratic kernel centered on each fruit."""

    feature_mean: Array
    feature_scale: Array
    kernel_centers: Array  # Features × fruit.
    coefficients: Array  # Fruit × classes.

    @classmethod
    def fit(cls, features: AugmentedFeatures, labels: Array) -> "KernelRidgeClassifier":
        mean, scale = features.compute_normalization(_COLOR_WEIGHT)
        centers = features.view_weights @ ((features.all_views - mean) * scale)
        bandwidth = np.sqrt(_BANDWIDTH_FRACTION * _compute_squared_distances(centers, centers.T).mean() + 1e-3)
        scale, centers = scale / bandwidth, centers / bandwidth
        kernel = _compute_kernel(((features.all_views - mean) * scale).reshape(-1, len(mean)), centers.T).astype(float)
        weighted = kernel.T * np.outer(len(labels) / np.bincount(labels)[labels], features.view_weights).ravel()
        targets = np.eye(labels.max() + 1)[labels].repeat(len(features.view_weights), axis=0)
        penalty = _RIDGE * targets.shape[1] * (_compute_kernel(centers, centers.T) + 1e-2 * np.eye(len(centers)))
        coefficients = np.linalg.solve(weighted @ kernel + penalty, weighted @ (targets - 1 / targets.shape[1]))
        return cls(mean, scale, centers.T, coefficients)

    def compute_scores(self, features: Array) -> Array:
        """Return one score per class along the last axis. An unambiguous class leads by about 1."""
        normalized = (features - self.feature_mean) * self.feature_scale
        return _compute_kernel(normalized, self.kernel_centers) @ self.coefficients


def _compute_kernel(rows: Array, columns: Array) -> Array:
    return 1 / (1 + _compute_squared_distances(rows, columns))


def _compute_squared_distances(rows: Array, columns: Array) -> Array:
    return (rows**2).sum(axis=-1, keepdims=True) - 2 * rows @ columns + (columns**2).sum(axis=0)
