"""Recognizes objects that are not fruit of the lot, by their embeddings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sorter.errors import InputError
from sorter.frame import Array
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.training.split import Splits

_COMPONENT_COUNT = 32
_THRESHOLD_STDS = 5  # Robust standard deviations above the median novelty of the held-out fruit.
_RIDGE_PENALTY = 10
_NEWTON_STEP_COUNT = 10


@dataclass(frozen=True)
class ForeignObjectModel:
    """An object is foreign if it is far from the lot's fruit, or more like the synthetic foreign objects than them.

    The second test finds a pit or a stone that has the fruit's color and shape.
    """

    novelty_detector: NoveltyDetector
    fruit_weights: Array  # Of a logistic regression whose logit is positive for fruit.
    fruit_bias: float

    @classmethod
    def fit(cls, fruit: Array, foreign: Array) -> Self:
        """`fruit` is fruit × views × channels. The painted views count too, since a blemished fruit is not foreign."""
        samples = fruit.reshape(-1, fruit.shape[-1])
        detector = NoveltyDetector.fit(samples, np.zeros(len(samples), int), component_count=_COMPONENT_COUNT)
        mean, is_fruit = samples.mean(axis=0), np.arange(len(samples) + len(foreign)) < len(samples)
        inputs = np.column_stack([np.vstack([samples, foreign]) - mean, np.ones(len(is_fruit))])
        penalty, weights = np.diag([_RIDGE_PENALTY] * len(mean) + [1e-3]), np.zeros(len(mean) + 1)
        for _ in range(_NEWTON_STEP_COUNT):
            probabilities = (1 + np.tanh(inputs @ weights / 2)) / 2
            hessian = (inputs.T * probabilities * (1 - probabilities)) @ inputs + penalty
            weights -= np.linalg.solve(hessian, inputs.T @ (probabilities - is_fruit) + penalty @ weights)
        return cls(detector, weights[:-1], float(weights[-1] - mean @ weights[:-1]))


def find_foreign_samples(fruit: Array, foreign: Array, folds: Splits) -> tuple[Array, float]:
    """Return which samples are foreign to the fold that held them out, and the novelty threshold."""
    is_foreign, (novelty, fruit_logits) = np.zeros(len(fruit), bool), np.zeros((2, len(fruit)))
    for _ in range(2):  # The second pass is fitted without the foreign objects that the first one found.
        for train, held_out in folds:
            model = ForeignObjectModel.fit(fruit[exclude_samples(train, is_foreign)], foreign)
            novelty[held_out] = model.novelty_detector.compute_log_distances(fruit[held_out, 0])[:, 0]
            fruit_logits[held_out] = fruit[held_out, 0] @ model.fruit_weights + model.fruit_bias
        median = np.median(novelty)
        threshold = float(median + _THRESHOLD_STDS * 1.4826 * np.median(np.abs(novelty - median)))
        is_foreign = (novelty > threshold) | (fruit_logits < 0)
        if is_foreign.mean() > 0.5:
            raise InputError("Most samples resemble none of the others. Give samples of one variety's sound fruit.")
    return is_foreign, threshold


def exclude_samples(indices: Array, is_excluded: Array) -> Array:
    """Return the `indices` that are not excluded, or all of them if none would remain."""
    return remaining if len(remaining := indices[~is_excluded[indices]]) else indices
