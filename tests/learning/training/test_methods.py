"""Each method's exported model gives the same outputs as the PyTorch or scikit-learn model."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("timm", reason="needs the train extra")

import timm
import torch
import torchvision
from safetensors.torch import save_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from sorter.classification.classifier import Classifier
from sorter.classification.metadata import ClassMetadata, CropConfig, ModelMetadata
from sorter.classification.preprocessing import build_model_inputs
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.classification.tensors import CROPS_INPUT, FEATURES_INPUT, KNOWN_OUTPUT, PROBABILITIES_OUTPUT
from sorter.inference.engine import build_plan
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.training.backbones import build_network
from sorter.learning.training.classical import RandomForestHead, SvmHead, fit_classical_model
from sorter.learning.training.compare import AnovaResult, compute_anova
from sorter.learning.training.config import METHODS, MethodConfig, TrainingConfig
from sorter.learning.training.dataset import TrainingDataset
from sorter.learning.training.export import ClassifierGraph, FittedModel, export_onnx_model
from sorter.learning.training.network import compute_ood_margin, normalize_embeddings
from sorter.learning.training.residual_attention import build_residual_attention_network
from sorter.learning.training.score_calibration import ScoreCalibration
from sorter.learning.training.training_loop import fit_network, run_inference
from tests.inference.test_tensorrt import tensorrt_rtx  # noqa: F401

CLASSES = (ClassMetadata(name="red", mean_lab=(40, 50, 30)), ClassMetadata(name="green", mean_lab=(55, -40, 40)))
BLANK_CROP = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)


@pytest.mark.parametrize(
    "arch",
    [
        "shufflenet_v2_x0_5",
        "squeezenet1_1",
        "test_vit",
        "residual-attention",
        "mlp",
        "colour-edge",
        "colour-edge-forest",
    ],
)
def test_exported_model_matches_pytorch_and_builds_for_tensorrt(arch, tmp_path, tensorrt_rtx):  # noqa: F811
    torch.manual_seed(0)
    method = METHODS.get(arch, MethodConfig(side_px=64))
    if method.attention_counts:  # The published size takes too long to export.
        method = replace(method, filter_counts=(8, 16, 16, 32, 32), attention_counts=(0, 1, 0))
    config = TrainingConfig(arch, method, weights="none")
    metadata = ModelMetadata(
        trait="t", classes=CLASSES, framing=CropConfig(side_px=64), features=config.method.feature_type
    )
    measurements = generate_synthetic_fruit(metadata)
    inputs = torch.from_numpy(
        build_model_inputs(measurements, metadata)[FEATURES_INPUT if metadata.features else CROPS_INPUT]
    )
    labels = (np.arange(len(measurements)) > 1).astype(int)  # Too few of one class for a grid search.
    if config.method.learner == "network":
        network = build_network(config, inputs, class_count=2).train()
        with torch.no_grad():
            for _ in range(30):  # Until the batch norm statistics converge, all fruit get the same output.
                network(inputs[:8])
    else:
        network = fit_classical_model(
            TrainingDataset(measurements, labels, metadata.framing, metadata.features), config
        )
    logits, embeddings = run_inference(network, inputs)
    novelty_detector = NoveltyDetector.fit(normalize_embeddings(embeddings).numpy(), labels)
    graph = ClassifierGraph(FittedModel(network, novelty_detector), ScoreCalibration(), "fused")
    model_content = export_onnx_model(graph, metadata)
    (tmp_path / "model.onnx").write_bytes(model_content)

    expected = logits[:, :-1].softmax(1).numpy()
    actual = Classifier(tmp_path / "model.onnx", "onnxruntime").compute_outputs(measurements)[PROBABILITIES_OUTPUT]
    assert np.abs(actual - expected).max() < 0.1 * np.ptp(expected[:, 0])
    assert build_plan(*tensorrt_rtx, model_content)


def test_residual_attention_network_has_the_published_parameter_count():
    with torch.device("meta"):
        network = build_residual_attention_network(METHODS["residual-attention"])
        network.append(torch.nn.Linear(2048, 1000))
    parameter_count = sum(weights.numel() for weights in network.parameters())
    assert parameter_count / 1e6 == pytest.approx(31.9, rel=0.005)


def test_frozen_branch_is_unchanged_by_training_and_classifies_alone(tmp_path, tensorrt_rtx):  # noqa: F811
    config = TrainingConfig("twin", replace(METHODS["twin"], epochs=2), weights="none", augmentation_strength=0)
    metadata = ModelMetadata(trait="t", classes=CLASSES, framing=CropConfig(side_px=64))
    measurements = generate_synthetic_fruit(metadata)
    labels = np.array([measurement.lab_color[1] < 0 for measurement in measurements], int)
    dataset = TrainingDataset(measurements, labels, metadata.framing, None, augmentation_strength=0)
    torch.manual_seed(config.seed)
    before, after = build_network(config, BLANK_CROP, class_count=2), fit_network(dataset, config)[0]
    for module_name, is_frozen in ("stem", True), ("trunk", True), ("frozen_branch", True), ("body", False):
        old, new = (getattr(network, module_name).state_dict().values() for network in (before, after))
        assert all(map(torch.equal, old, new)) == is_frozen

    logits, embeddings = run_inference(after, dataset.build_clean_inputs())
    assert (after.discriminant(embeddings).argmax(1).numpy() == dataset.labels).all()
    unit_embeddings = normalize_embeddings(embeddings).numpy()
    novelty_detector = NoveltyDetector.fit(unit_embeddings, labels)
    calibration = ScoreCalibration(color_only_weight=0.1, novelty_weights=(0.5, 3), novelty_threshold=1)
    model_content = export_onnx_model(
        ClassifierGraph(FittedModel(after, novelty_detector), calibration, "fused"), metadata
    )
    (tmp_path / "model.onnx").write_bytes(model_content)
    outputs = Classifier(tmp_path / "model.onnx", "onnxruntime").compute_outputs(measurements)
    assert outputs.keys() == {PROBABILITIES_OUTPUT, KNOWN_OUTPUT}
    np.testing.assert_allclose(outputs[PROBABILITIES_OUTPUT], (0.1 * logits[:, :-1]).softmax(1), atol=1e-3)
    distances = torch.from_numpy(novelty_detector.compute_relative_scores(unit_embeddings))
    inlier_scores = calibration.compute_inlier_score(torch.stack([compute_ood_margin(logits), distances], 1))
    np.testing.assert_allclose(outputs[KNOWN_OUTPUT], (inlier_scores / 4).sigmoid(), atol=1e-3)
    assert build_plan(*tensorrt_rtx, model_content)


@pytest.mark.parametrize("class_count", [2, 4])
def test_svm_and_forest_heads_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    train_samples, test_samples = rng.normal(size=(2, 80, 5)).astype(np.float32)
    labels = train_samples[:, :class_count].argmax(axis=1)
    svm = OneVsRestClassifier(SVC(gamma=0.2)).fit(train_samples, labels)
    margins = svm.decision_function(test_samples).reshape(80, -1) * ((-1, 1) if class_count == 2 else 1)
    np.testing.assert_allclose(
        SvmHead(svm)(torch.tensor(test_samples))[:, :-1], torch.tensor(margins).log_softmax(1), atol=1e-4
    )
    forest = RandomForestClassifier(10, random_state=0).fit(train_samples, labels)
    np.testing.assert_allclose(
        RandomForestHead(forest)(torch.tensor(test_samples))[:, :-1].exp(),
        forest.predict_proba(test_samples),
        atol=2e-3,
    )


def test_weights_are_loaded_from_a_directory(tmp_path):
    timm_model, torchvision_model = timm.create_model("test_resnet"), torchvision.models.squeezenet1_1()
    save_file(timm_model.state_dict(), tmp_path / "model.safetensors")
    torch.save(torchvision_model.state_dict(), tmp_path / "squeezenet1_1-b8a52dc0.pth")
    for arch, saved_model in ("test_resnet", timm_model), ("squeezenet1_1", torchvision_model):
        body = build_network(
            TrainingConfig(arch, MethodConfig(side_px=64), weights=str(tmp_path)), BLANK_CROP, class_count=2
        ).body
        assert torch.equal(next(body.parameters()), next(saved_model.parameters()))


def test_anova_matches_analytic_values():
    """Mean squares of 13.5 between the groups and 1 within them."""
    actual = compute_anova([[1, 2, 3], [4, 5, 6]])
    assert (actual.f, actual.p) == pytest.approx((13.5, 0.0213), abs=1e-4)
    assert compute_anova([[1, 1], [1, 1]]) == compute_anova([[1, 2]]) == AnovaResult(None, None)
