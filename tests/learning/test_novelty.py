import numpy as np
import onnx
import pytest

from sorter.classification.tensors import KNOWN_OUTPUT
from sorter.inference.cpu import CpuBackend
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.onnx_graph import declare_tensor

AXES = np.eye(8, dtype=np.float32)


@pytest.fixture(scope="module")
def detector():
    """Two classes, centered on axes 0 and 1, that vary along axis 2."""
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    samples = 5 * AXES[labels] + rng.normal(size=(400, 1)) * AXES[2] + rng.normal(0, 0.05, (400, 8))
    return NoveltyDetector.fit(samples, labels)


def test_score_is_low_only_along_within_class_variation(detector):
    inlier_score, outlier_score = detector.compute_relative_scores(5 * AXES[0] + AXES[[2, 3]])
    assert inlier_score < 0.5 < 2 < outlier_score


@pytest.mark.parametrize("sample_count", [8, 200], ids=["fewer samples than features", "more samples than features"])
def test_distances_match_the_weighted_mahalanobis_distance(sample_count):
    rng, labels, shrinkage = np.random.default_rng(0), np.arange(sample_count) % 2, 0.1
    samples = rng.normal(size=(sample_count, 4)) @ rng.normal(size=(4, 20))  # Rank 4, so no component is dropped.
    weights, query = rng.uniform(0.5, 2, sample_count), rng.normal(size=20)
    centroids = np.stack([np.average(samples[label::2], 0, weights[label::2]) for label in (0, 1)])
    covariance = np.cov((samples - centroids[labels]).T, aweights=weights, ddof=0) + shrinkage * np.eye(20)
    expected = [shrinkage * offset @ np.linalg.solve(covariance, offset) for offset in query - centroids]
    detector = NoveltyDetector.fit(samples, labels, weights, shrinkage=shrinkage)
    assert np.exp(detector.compute_log_distances(query)) == pytest.approx(expected)


def test_identical_samples_give_finite_scores():
    detector = NoveltyDetector.fit(np.ones((4, 8), np.float32), np.array([0, 0, 1, 1]))
    assert np.isfinite(detector.compute_relative_scores(np.vstack([AXES, np.ones(8)]))).all()


@pytest.mark.parametrize("limit_name", [None, "limit"])
def test_onnx_nodes_match_numpy(detector, limit_name):
    tensors = [declare_tensor("samples", 8), declare_tensor("bias"), declare_tensor("limit")]
    graph = onnx.helper.make_graph([], "test", tensors, [])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    detector.append_known_output(model, "samples", "bias", 0.5, limit_name)
    samples, bias, limit = 5 * AXES[0] + AXES, np.arange(8, dtype=np.float32), np.full(8, 3, np.float32)
    outputs = CpuBackend(model.SerializeToString()).run({"samples": samples, "bias": bias, "limit": limit})
    logits = bias - 0.5 * detector.compute_log_distances(samples).min(axis=1)
    expected = 1 / (1 + np.exp(-logits.clip(max=limit if limit_name else np.inf)))
    assert outputs[KNOWN_OUTPUT] == pytest.approx(expected, abs=1e-4)
