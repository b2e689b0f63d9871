"""Classification and confidence metrics. The dataclasses' field names are JSON keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorter.frame import Array


@dataclass(frozen=True)
class ClassMetrics:
    photos: int  # The number of photos.
    ppv: float  # Precision. It is 0 if the class was never predicted.
    tpr: float  # Recall.
    f_score: float


@dataclass(frozen=True)
class ClassificationMetrics:
    """`balanced_accuracy` (mean TPR), `ppv` and `f_score` are macro averages over the classes that have photos."""

    accuracy: float
    balanced_accuracy: float
    ppv: float
    f_score: float
    per_class: dict[str, ClassMetrics]
    confusion: list[list[int]]  # True class × predicted class, in the model's order.


@dataclass(frozen=True)
class ConfidenceMetrics:
    """Fractions of fruit by outcome. On a line, `unknown` and `unsure` fruit go to the default outlet."""

    min_confidence: float
    unknown: float
    unsure: float  # Known, with a confidence below `min_confidence`.
    right_when_sure: float | None  # The accuracy on the remaining fruit.
    calibration_error: float  # The expected calibration error, over ten confidence bins.


def compute_confidence_metrics(
    true_labels: Array, probabilities: Array, is_known: Array, min_confidence: float
) -> ConfidenceMetrics:
    confidence = probabilities.max(axis=1)
    is_correct = (probabilities.argmax(axis=1) == true_labels) & (confidence > 0)
    is_confident = is_known & (confidence >= min_confidence)
    bin_errors = np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - is_correct)
    return ConfidenceMetrics(
        min_confidence=min_confidence,
        unknown=float(np.mean(~is_known)),
        unsure=float(np.mean(is_known & ~is_confident)),
        right_when_sure=float(is_correct[is_confident].mean()) if is_confident.any() else None,
        calibration_error=float(np.abs(bin_errors).sum() / len(true_labels)),
    )


def compute_top_k_accuracy(true_labels: Array, probabilities: Array) -> dict[int, float]:
    """Return the top-k accuracy for k up to 5. A true class with probability 0 counts as an error."""
    rank = (np.argsort(-probabilities, axis=1, kind="stable") == true_labels[:, None]).argmax(axis=1)
    is_possible = probabilities[np.arange(len(true_labels)), true_labels] > 0
    return {k: float(np.mean(is_possible & (rank < k))) for k in range(1, min(probabilities.shape[1], 6))}


def compute_classification_metrics(names: Sequence[str], true_labels: Array, predicted: Array) -> ClassificationMetrics:
    """Labels are indices into `names`. A predicted label of -1 (no prediction) counts as an error."""
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (true_labels[predicted >= 0], predicted[predicted >= 0]), 1)
    counts = confusion.diagonal(), np.bincount(true_labels, minlength=len(names)), confusion.sum(axis=0)
    per_class = {
        name: ClassMetrics(total, correct / max(positives, 1), correct / total, 2 * correct / (total + positives))
        for name, (correct, total, positives) in zip(names, np.transpose(counts).tolist(), strict=True)
        if total
    }
    tpr, ppv, f_score = np.mean([(row.tpr, row.ppv, row.f_score) for row in per_class.values()], axis=0).tolist()
    accuracy = float(confusion.trace() / len(true_labels))
    return ClassificationMetrics(accuracy, tpr, ppv, f_score, per_class, confusion.tolist())
