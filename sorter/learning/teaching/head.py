"""The classifier head of a taught model. Cross-validation calibrates its confidence and its thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from sorter.decision.recipe import MIN_CONFIDENCE
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.learning.teaching.augmented_features import AugmentedFeatures
from sorter.learning.teaching.kernel_ridge import KernelRidgeClassifier
from sorter.learning.teaching.shrinkage_lda import ShrinkageLda
from sorter.learning.teaching.size_model import SizeModel
from sorter.learning.training.split import split_block_folds

_FOLD_COUNT = 5
_LDA_WEIGHTS = np.geomspace(0.1, 100, 40)
_KERNEL_RIDGE_WEIGHTS = (0, 1, 2.5, 5, 10, 20)
_SIZE_WEIGHTS = (0, 0.5, 1)  # Size identifies a variety, but not a defect.
_NOVELTY_THRESHOLD_STDS = 2

MEMBERSHIP_SIZE_WEIGHT = 0.1  # Of the size logit in the membership score.
MEMBERSHIP_SLOPE = 20  # Of the confidence limit's logit, per unit of membership score.
MIN_CONFIDENCE_LIMIT = 0.2  # Positive, so that the order of the classes is preserved.
_LOW_MEMBERSHIP_RATE = 0.05  # The fraction of held-out fruit whose confidence limit is below MIN_CONFIDENCE.
_SMALL_SAMPLE_MARGIN = 0.2
_MAX_MEMBERSHIP_THRESHOLD = 0.5  # Relative to the regression target, so that well-separated classes lose no fruit.


@dataclass(frozen=True)
class ClassifierHead:
    """The logits are a weighted sum of the size logit, the kernel ridge score and the negative log LDA distance.

    With the logarithm, a fruit that is far from every class gets a low confidence.

    An untaught variety lies among the taught ones, so its distance is ordinary, and a softmax can still be confident.
    Its kernel ridge scores are all low, however. The membership score, which is the highest sum of a class's kernel
    ridge score and weighted size logit, therefore limits the confidence.
    """

    lda: ShrinkageLda
    kernel_ridge: KernelRidgeClassifier
    size_model: SizeModel | None
    lda_weight: float
    kernel_ridge_weight: float
    size_weight: float
    novelty_threshold: float
    """A fruit is unknown if its log LDA distance to the nearest class exceeds this."""
    membership_bias: float
    """The confidence limit is sigmoid(`membership_bias` + MEMBERSHIP_SLOPE × membership score)."""

    def compute_outputs(self, features: Array, measurements: Sequence[FruitMeasurement]) -> tuple[Array, Array]:
        """Return (probabilities, is_known), as the exported model does. `features` are fruit × features."""
        log_distances, ridge_scores = (
            self.lda.compute_log_distances(features),
            self.kernel_ridge.compute_scores(features),
        )
        size_logits = self.size_model.compute_logits(measurements) if self.size_model else np.zeros_like(ridge_scores)
        appearance_logits = self.kernel_ridge_weight * ridge_scores - self.lda_weight * log_distances
        logits = appearance_logits + self.size_weight * size_logits
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        limit_logits = self.membership_bias + MEMBERSHIP_SLOPE * _compute_membership_scores(ridge_scores, size_logits)
        limits = np.maximum(1 / (1 + np.exp(-limit_logits)), MIN_CONFIDENCE_LIMIT)
        retained_fractions = np.minimum(limits / probabilities.max(axis=1), 1)[:, None]
        limited = retained_fractions * probabilities + (1 - retained_fractions) / logits.shape[1]
        return limited, log_distances.min(axis=1) <= self.novelty_threshold


def fit_head(
    features: AugmentedFeatures, measurements: Sequence[FruitMeasurement], labels: Array
) -> tuple[ClassifierHead, Array]:
    """Return the head, and each fruit's predicted label from the fold that held it out."""
    has_sizes = all(measurement.size for measurement in measurements)
    log_distances = np.zeros((*features.all_views.shape[:2], labels.max() + 1))
    ridge_scores, size_logits = np.zeros_like(log_distances), np.zeros_like(log_distances[:, :1])
    folds = split_block_folds(labels, _FOLD_COUNT)
    for train, held_out in folds:
        views = features[held_out].all_views
        log_distances[held_out] = ShrinkageLda.fit(features[train], labels[train]).compute_log_distances(views)
        ridge_scores[held_out] = KernelRidgeClassifier.fit(features[train], labels[train]).compute_scores(views)
        if has_sizes:
            size_model = SizeModel.fit([measurements[index] for index in train], labels[train])
            size_logits[held_out, 0] = size_model.compute_logits([measurements[index] for index in held_out])

    def compute_logits(lda_weight: float, kernel_ridge_weight: float, size_weight: float) -> Array:
        return size_weight * size_logits - lda_weight * log_distances + kernel_ridge_weight * ridge_scores

    candidates = product(_LDA_WEIGHTS, _KERNEL_RIDGE_WEIGHTS, _SIZE_WEIGHTS if has_sizes else (0,))
    best_weights = min(candidates, key=lambda weights: _compute_cross_entropy(compute_logits(*weights), labels))
    # The final head is fitted on more fruit than any fold's, so its scores are less noisy.
    gain = np.sqrt(len(labels) / np.mean([len(train) for train, _ in folds]))
    novelty_scores = log_distances.min(axis=2)
    head = ClassifierHead(
        lda=ShrinkageLda.fit(features, labels),
        kernel_ridge=KernelRidgeClassifier.fit(features, labels),
        size_model=SizeModel.fit(measurements, labels) if has_sizes else None,
        lda_weight=float(gain * best_weights[0]),
        kernel_ridge_weight=float(gain * best_weights[1]),
        size_weight=float(best_weights[2]),
        novelty_threshold=float(novelty_scores.mean() + _NOVELTY_THRESHOLD_STDS * novelty_scores.std()),
        membership_bias=_fit_membership_bias(ridge_scores[:, 0], size_logits[:, 0]),
    )
    return head, compute_logits(*best_weights)[:, 0].argmax(axis=1)


def _compute_membership_scores(ridge_scores: Array, size_logits: Array) -> Array:
    return (ridge_scores + MEMBERSHIP_SIZE_WEIGHT * size_logits).max(axis=-1)


def _fit_membership_bias(ridge_scores: Array, size_logits: Array) -> float:
    """The arguments are held-out fruit × classes, of the original crops."""
    regression_target = 1 - 1 / ridge_scores.shape[-1]
    quantile = np.quantile(_compute_membership_scores(ridge_scores, size_logits), _LOW_MEMBERSHIP_RATE)
    # A small sample overestimates a low quantile, so the margin grows as the sample shrinks.
    margin = _SMALL_SAMPLE_MARGIN / (1 + (len(ridge_scores) * _LOW_MEMBERSHIP_RATE) ** 2)
    threshold = min(quantile - margin, _MAX_MEMBERSHIP_THRESHOLD * regression_target)
    return float(np.log(MIN_CONFIDENCE / (1 - MIN_CONFIDENCE)) - MEMBERSHIP_SLOPE * threshold)


def _compute_cross_entropy(logits: Array, labels: Array) -> float:
    """`logits` are fruit × views × classes. All classes have the same weight."""
    class_count = logits.shape[2]
    smoothing = 1 / (len(labels) + 2)  # A small sample cannot justify certainty, even without errors.
    targets = (1 - smoothing) * np.eye(class_count)[labels] + smoothing / class_count
    log_probabilities = (logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)).mean(axis=1)
    return float(-(targets * log_probabilities).sum(axis=1) @ (1 / np.bincount(labels)[labels]))
