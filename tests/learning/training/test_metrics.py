import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sorter.learning.training.metrics import (
    ClassMetrics,
    compute_classification_metrics,
    compute_confidence_metrics,
    compute_top_k_accuracy,
)


def test_classification_metrics_match_analytic_values():
    """One fruit of class `a` is predicted as `c`, which has no photos, and one has no prediction."""
    scores = compute_classification_metrics(
        ("a", "b", "c"), np.array([0, 0, 0, 0, 0, 1]), np.array([0, 0, 1, 2, -1, 1])
    )
    assert scores.confusion == [[2, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert scores.per_class == {"a": ClassMetrics(5, 1, 0.4, 4 / 7), "b": ClassMetrics(1, 0.5, 1, 2 / 3)}
    assert (scores.accuracy, scores.balanced_accuracy, scores.ppv, scores.f_score) == pytest.approx(
        (0.5, 0.7, 0.75, 13 / 21)
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=1))
def test_balanced_accuracy_is_invariant_to_class_frequency(pairs):
    duplicated = pairs + [pair for pair in pairs if pair[0] == pairs[0][0]]
    original, imbalanced = (
        compute_classification_metrics(("a", "b", "c"), *np.array(samples).T) for samples in (pairs, duplicated)
    )
    assert original.balanced_accuracy == pytest.approx(imbalanced.balanced_accuracy)
    assert original.accuracy == pytest.approx(np.mean([label == predicted for label, predicted in pairs]))


def test_top_k_and_confidence_metrics_match_analytic_values():
    """The rows are: correct and confident, wrong and unsure, wrong and unknown, and an empty photo."""
    probabilities = np.array([[0.9, 0.1, 0], [0.3, 0.6, 0.1], [0.05, 0.15, 0.8], [0, 0, 0]])
    true_labels, is_known = np.zeros(4, int), np.array([True, True, False, False])
    assert compute_top_k_accuracy(true_labels, probabilities) == {1: 0.25, 2: 0.5}
    metrics = compute_confidence_metrics(true_labels, probabilities, is_known, 0.7)
    assert (metrics.unknown, metrics.unsure, metrics.right_when_sure) == (0.5, 0.25, 1)
    assert metrics.calibration_error == pytest.approx((0.1 + 0.6 + 0.8) / 4)
