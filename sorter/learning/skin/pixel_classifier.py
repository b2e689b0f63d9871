"""A perceptron with one hidden layer that separates sound skin from defects, trained without PyTorch."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from numpy.random import Generator

from sorter.frame import Array

_HIDDEN_COUNT = 32
_STEP_COUNT = 1200
_BATCH_SIZE = 512
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.05
_BOUND_PERCENTILE = 99.9
_BOUND_MARGIN_STDS = 1
_BOUND_SLOPE = 2  # Logit per standard deviation beyond a bound.


@dataclass(frozen=True)
class PixelClassifier:
    hidden_weights: Array  # Features × hidden units.
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    @classmethod
    def fit(cls, features: Array, coverage: Array, rng: Generator) -> Self:
        """`features` are pixels × channels, and `coverage` is the fraction of each pixel that is defective."""
        mean, whitening = features.mean(axis=0), _compute_whitening(features[::4])  # For fast convergence.
        features = (features - mean) @ whitening
        shapes = ((len(mean), _HIDDEN_COUNT), (_HIDDEN_COUNT,), (_HIDDEN_COUNT,), (1,))
        parameters = [0.1 * rng.standard_normal(shape, np.float32) for shape in shapes]
        moments = [np.zeros((2, *shape), np.float32) for shape in shapes]
        for step in range(_STEP_COUNT):  # AdamW on the cross-entropy, with a linear warm-up and decay.
            indices = rng.integers(len(features), size=_BATCH_SIZE)
            gradients = cls(*parameters)._compute_gradients(features[indices], coverage[indices])
            rate = _LEARNING_RATE * min(step / 50, 1) * (1 - step / _STEP_COUNT)
            for parameter, gradient, (first, second) in zip(parameters, gradients, moments, strict=True):
                first += 0.1 * (gradient - first)
                second += 0.01 * (gradient**2 - second)
                parameter -= rate * (first / (np.sqrt(second) + 1e-8) + _WEIGHT_DECAY * parameter)
        weights = whitening @ parameters[0]
        return cls(weights, parameters[1] - mean @ weights, *parameters[2:])

    @classmethod
    def average(cls, members: list[Self]) -> Self:
        """Return one wider classifier whose logit is the mean of the logits of `members`."""
        return cls(
            np.hstack([member.hidden_weights for member in members]),
            np.hstack([member.hidden_bias for member in members]),
            np.hstack([member.output_weights for member in members]) / len(members),
            np.mean([member.output_bias for member in members], axis=0),
        )

    def add_bounds(self, sound_features: Array, channels: slice) -> Self:
        """Add hidden units that raise the logit outside the range of the sound pixels' `channels`.

        Training leaves the logit arbitrary for values that no painted defect had.
        """
        values = sound_features[:, channels]
        directions = np.array([signs for signs in product((-1, 0, 1), repeat=values.shape[1]) if any(signs)]).T
        weights = np.zeros((len(self.hidden_weights), directions.shape[1]), np.float32)
        weights[channels] = _compute_whitening(values) @ (directions / np.linalg.norm(directions, axis=0))
        bounds = np.percentile(values @ weights[channels], _BOUND_PERCENTILE, axis=0) + _BOUND_MARGIN_STDS
        return replace(
            self,
            hidden_weights=np.hstack([self.hidden_weights, weights]),
            hidden_bias=np.hstack([self.hidden_bias, -bounds]),
            output_weights=np.hstack([self.output_weights, np.full(len(bounds), _BOUND_SLOPE)]),
        )

    def compute_logits(self, features: Array) -> Array:
        """The last axis of `features` is the channels."""
        return self._compute_hidden(features) @ self.output_weights + self.output_bias

    def _compute_hidden(self, features: Array) -> Array:
        return np.maximum(features @ self.hidden_weights + self.hidden_bias, 0)

    def _compute_gradients(self, features: Array, targets: Array) -> list[Array]:
        hidden = self._compute_hidden(features)
        probabilities = (1 + np.tanh((hidden @ self.output_weights + self.output_bias) / 2)) / 2
        errors = (probabilities - targets) / len(targets)
        hidden_errors = np.outer(errors, self.output_weights) * (hidden > 0)
        return [features.T @ hidden_errors, hidden_errors.sum(axis=0), errors @ hidden, errors.sum(keepdims=True)]


def _compute_whitening(features: Array) -> Array:
    variances, directions = np.linalg.eigh(np.cov(features.T))
    return (directions / np.sqrt(variances + 1e-3)).astype(np.float32)
