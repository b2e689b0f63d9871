"""Novelty scoring for trained and taught models. It does not need PyTorch."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx

from sorter.classification.tensors import KNOWN_OUTPUT
from sorter.frame import Array
from sorter.learning.onnx_graph import append_nodes, declare_tensor

TAUGHT_KNOWN_SLOPE = 8  # Of a taught model's `known` logit, per unit of novelty score.
_EPSILON = 1e-9


@dataclass(frozen=True)
class NoveltyDetector:
    """The novelty score is the log squared Mahalanobis distance to the nearest class centroid, up to a constant.

    All classes share one covariance: a few principal components, plus `shrinkage` in every direction.
    """

    basis: Array  # Features × components, scaled so that `_whiten` shrinks each component by the correct factor.
    whitened_centroids: Array  # Classes × features.
    median_score: float = 0.0  # Of the training samples.

    @classmethod
    def fit(
        cls,
        samples: Array,
        labels: Array,
        weights: Array | None = None,
        component_count: int = 64,
        shrinkage: float | None = None,
    ) -> Self:
        """`samples` are rows. Without `shrinkage`, it is estimated from the variance outside the components."""
        weights = np.ones(len(labels), samples.dtype) if weights is None else weights
        masks = labels == np.unique(labels)[:, None]
        centroids = np.stack([np.average(samples[mask], axis=0, weights=weights[mask]) for mask in masks])
        residuals = (samples - centroids[labels]) * np.sqrt(weights / weights.sum())[:, None]
        feature_count = samples.shape[1]
        variances, components = _compute_principal_components(residuals, min(component_count, feature_count // 2))
        if shrinkage is None:
            total_variance = float((residuals**2).sum())
            remaining_variance = max(total_variance - float(variances.sum()), 0) / (feature_count - len(variances))
            shrinkage = remaining_variance + 0.1 * total_variance / feature_count + _EPSILON
        # Whitening scales a component by sqrt(shrinkage / (variance + shrinkage)). This form allows a variance of 0.
        basis = components / np.sqrt(variances + shrinkage + np.sqrt(shrinkage * (variances + shrinkage)))
        detector = cls(basis, _whiten(centroids, basis))
        return replace(detector, median_score=float(np.median(detector.compute_relative_scores(samples))))

    def compute_log_distances(self, samples: Array) -> Array:
        """Replace the last axis of `samples` by the log squared distance to each class."""
        whitened = _whiten(samples, self.basis)
        distances = [((whitened - centroid) ** 2).sum(axis=-1) for centroid in self.whitened_centroids]
        return np.log(np.stack(distances, axis=-1) + _EPSILON)

    def compute_relative_scores(self, samples: Array) -> Array:
        """Return the novelty scores minus `median_score`, which makes them comparable between trainings."""
        return self.compute_log_distances(samples).min(axis=-1) - self.median_score

    def append_known_output(
        self, model: onnx.ModelProto, samples_name: str, bias_name: str, weight: float, limit_name: str | None = None
    ) -> None:
        """Add known = sigmoid(min(bias - `weight` × novelty score, limit)), and the tensor `log_distances`."""
        constants: dict[str, Any] = {"class_axis": [1], "distance_epsilon": _EPSILON, "novelty_weight": float(weight)}
        nodes = f"""
            novelty_components = MatMul ({samples_name}, novelty_basis)
            whitened = Gemm <alpha = -1.0, transB = 1> (novelty_components, novelty_basis, {samples_name})
            whitened_rows = Unsqueeze (whitened, class_axis)
            centroid_offsets = Sub (whitened_rows, whitened_centroids)
            distances = ReduceSumSquare <axes = [2], keepdims = 0> (centroid_offsets)
            positive_distances = Add (distances, distance_epsilon)
            log_distances = Log (positive_distances)
            novelty_score = ReduceMin <axes = [1], keepdims = 0> (log_distances)
            weighted_novelty = Mul (novelty_score, novelty_weight)
            inlier_score = Sub ({bias_name}, weighted_novelty)
            known_logit = Min (inlier_score, {limit_name or "inlier_score"})
            {KNOWN_OUTPUT} = Sigmoid (known_logit)
        """
        append_nodes(model, nodes, novelty_basis=self.basis, whitened_centroids=self.whitened_centroids, **constants)
        model.graph.output.append(declare_tensor(KNOWN_OUTPUT))


def _whiten(samples: Array, basis: Array) -> Array:
    return samples - samples @ basis @ basis.T


def _compute_principal_components(residuals: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest variances, and their directions as columns of length sqrt(variance)."""
    use_gram_matrix = len(residuals) < residuals.shape[1]  # It is then smaller than the covariance matrix.
    variances, vectors = np.linalg.eigh(residuals @ residuals.T if use_gram_matrix else residuals.T @ residuals)
    variances, vectors = variances[-count:].clip(0), vectors[:, -count:]
    return variances, residuals.T @ vectors if use_gram_matrix else vectors * np.sqrt(variances)
