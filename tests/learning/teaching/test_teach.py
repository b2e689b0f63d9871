import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from sorter.capture.samples import save_sample
from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.tensors import KNOWN_OUTPUT, PROBABILITIES_OUTPUT
from sorter.errors import InputError
from sorter.inference.engine import build_plan
from sorter.learning.teaching import teach as teaching
from sorter.learning.teaching.augmented_features import AugmentedFeatures, extract_augmented_features
from sorter.learning.teaching.head import fit_head
from sorter.learning.teaching.onnx_export import build_onnx_model
from sorter.learning.teaching.teach import teach_model
from tests.inference.test_tensorrt import tensorrt_rtx  # noqa: F401
from tests.learning.cli_runner import invoke_cli
from tests.learning.teaching.synthetic_nuts import NUT_CLASSES, draw_nut, draw_textured_ellipse, measure_nut

RESTRICTED_CLI_PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "sklearn", "scipy", "huggingface_hub"]))
def reject_network_access(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(reject_network_access)
from sorter.cli import main
main()
"""


def test_unseen_fruit_are_classified_by_color_and_size(classifier):
    rng = np.random.default_rng(1)
    class_names = 4 * list(NUT_CLASSES)
    predictions = classifier.classify_fruit([measure_nut(draw_nut(class_name, rng)) for class_name in class_names])
    assert [prediction.variety for prediction in predictions] == class_names
    assert all(prediction.known and prediction.confidence > 0.7 for prediction in predictions)


def test_a_model_taught_with_a_scale_works_without_one(classifier):
    (prediction,) = classifier.classify_fruit([measure_nut(draw_nut("dark", np.random.default_rng(2)), None)])
    assert (prediction.variety, prediction.known) == ("dark", True)


def test_out_of_distribution_objects_are_unknown(classifier):
    rng = np.random.default_rng(3)
    images = [
        draw_textured_ellipse((40, 190, 60), (50, 50), rng),
        draw_textured_ellipse((200, 90, 40), (70, 14), rng),
    ]
    predictions = classifier.classify_fruit([measure_nut(image) for image in images])
    assert [prediction.known for prediction in predictions] == [False, False]


def test_result_lists_used_and_skipped_photos(taught_model, photo_directory, classifier):
    result = taught_model[1]
    assert result.photos == dict.fromkeys(NUT_CLASSES, 6)
    assert result.no_fruit == (str(photo_directory / "dark" / "empty.jpg"),)
    assert (result.left_out_accuracy, result.mistaken, result.uses_sizes) == (1, {}, True)
    assert classifier.metadata.trait == "kind"
    assert "Apache-2.0" in classifier.metadata.provenance["backbone"]


def test_a_taught_model_builds_for_tensorrt(tensorrt_rtx, taught_model):  # noqa: F811
    graph = taught_model[0].read_bytes()
    assert len(build_plan(*tensorrt_rtx, graph)) > 0.5 * len(graph)


def test_command_runs_without_extras_or_network_and_reports_a_mislabeled_sample(tmp_path):
    rng = np.random.default_rng(6)
    for name, class_names in {"brûlé": 5 * ["dark"], "pale nut": [*5 * ["large"], "dark"]}.items():
        (tmp_path / name).mkdir()
        for index, class_name in enumerate(class_names):
            save_sample(measure_nut(draw_nut(class_name, rng), None), tmp_path / name / f"{index}.png")
    command = [sys.executable, "-c", RESTRICTED_CLI_PROGRAM, "teach", tmp_path, "--out", tmp_path / "m.onnx", "--json"]
    result = json.loads(subprocess.check_output(command))
    assert result["photos"] == {"brûlé": 5, "pale nut": 6}
    assert result["mistaken"] == {str(tmp_path / "pale nut" / "5.png"): "brûlé"}
    assert result["left_out_accuracy"] == pytest.approx((1 + 5 / 6) / 2)
    assert Classifier(tmp_path / "m.onnx", "onnxruntime").classes == ("brûlé", "pale nut")


def compute_appearance_logits(head, features):
    lda_logits = -head.lda_weight * head.lda.compute_log_distances(features)
    return lda_logits + head.kernel_ridge_weight * head.kernel_ridge.compute_scores(features)


def test_onnx_outputs_match_the_fitted_head(classifier, tmp_path):
    rng, backbone = np.random.default_rng(5), get_shipped_model_path("backbone").read_bytes()
    measurements = [measure_nut(draw_nut(class_name, rng)) for class_name in NUT_CLASSES for _ in range(3)]
    head = fit_head(extract_augmented_features(backbone, measurements), measurements, np.repeat(range(3), 3))[0]
    (tmp_path / "m.onnx").write_bytes(build_onnx_model(backbone, head, classifier.metadata))

    images = [draw_textured_ellipse((70, 100, 120), (58, 35), rng) for _ in range(3)]
    samples = [*map(measure_nut, images, (0.25, 0.22, None)), *measurements[3:5]]
    features = extract_augmented_features(backbone, samples).clean[:, 0]
    probabilities, is_known = head.compute_outputs(features, samples)
    outputs = Classifier(tmp_path / "m.onnx", "onnxruntime").compute_outputs(samples)
    assert outputs[PROBABILITIES_OUTPUT] == pytest.approx(probabilities, abs=0.005)
    assert ((outputs[KNOWN_OUTPUT] >= 0.5) == is_known).all()


def make_augmented_features(embeddings, rng):
    noise = rng.normal(0, 0.1, (2, len(embeddings), 2, 200))
    return AugmentedFeatures(*(embeddings[:, None] + noise).astype(np.float32))


def test_bimodal_class_is_separated_from_a_class_between_its_modes():
    """Both classes have the same centroid, so LDA alone cannot separate them."""
    rng, labels = np.random.default_rng(0), np.tile([0, 1], 120)
    sides = labels * np.tile([1, 1, -1, -1], 60)
    features = make_augmented_features(rng.normal(2 * sides[:, None], 1, (240, 200)), rng)
    head = fit_head(features[np.arange(40)], 40 * [measure_nut(draw_nut("dark", rng), None)], labels[:40])[0]
    assert np.mean(compute_appearance_logits(head, features.clean[40:, 0]).argmax(axis=1) == labels[40:]) > 0.95


def test_untaught_class_near_a_taught_one_is_unsure_even_where_its_softmax_is_confident():
    rng, labels = np.random.default_rng(0), np.tile([0, 1, 2], 60)
    centroids, measurement = rng.normal(0, 0.7, (3, 200)), measure_nut(draw_nut("dark", rng), None)
    features = make_augmented_features(rng.normal(centroids[labels], 1), rng)
    head = fit_head(features[np.arange(90)], 90 * [measurement], labels[:90])[0]
    untaught = rng.normal([0.5, 0.15, 0.15] @ centroids, 1, (90, 200))
    logits = compute_appearance_logits(head, untaught)
    assert np.mean(logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1) > np.log(0.85)) > 0.35

    probabilities = head.compute_outputs(untaught, 90 * [measurement])[0]
    assert np.mean(probabilities.max(axis=1) < 0.85) > 0.9
    assert (probabilities.argmax(axis=1) == logits.argmax(axis=1)).all()
    assert probabilities.sum(axis=1) == pytest.approx(1)
    taught_probabilities = head.compute_outputs(features.clean[90:, 0], 90 * [measurement])[0]
    assert np.mean(taught_probabilities.max(axis=1) < 0.85) <= 0.08


def test_consecutive_duplicates_do_not_inflate_held_out_accuracy():
    """Each fruit appears in four consecutive files. A random split would leak duplicates and score 100%."""
    measurement = measure_nut(draw_nut("dark", np.random.default_rng(0)), None)
    labels, accuracies, lda_weights = np.repeat([0, 1], 20), [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        features = make_augmented_features(np.repeat(rng.normal(0, 1, (10, 200)), 4, axis=0), rng)
        head, predicted = fit_head(features, 40 * [measurement], labels)
        accuracies.append(np.mean(predicted == labels))
        lda_weights.append(head.lda_weight)
    assert np.mean(accuracies) < 0.65
    assert np.median(lda_weights) < 2  # The confidence stays low too.


def test_confidence_matches_accuracy_where_classes_overlap():
    measurement, calibration_errors = measure_nut(draw_nut("dark", np.random.default_rng(0)), None), []
    for seed in range(8):
        rng, labels = np.random.default_rng(seed), np.tile([0, 1], 330)
        features = make_augmented_features(rng.normal(0.25 * labels[:, None], 1, (660, 200)), rng)
        head = fit_head(features[np.arange(60)], 60 * [measurement], labels[:60])[0]
        logits = compute_appearance_logits(head, features.clean[60:, 0])
        accuracy = np.mean(logits.argmax(axis=1) == labels[60:])
        assert 0.7 < accuracy < 0.95
        calibration_errors.append(np.mean(1 / (1 + np.exp(-np.ptp(logits, axis=1)))) - accuracy)
    assert abs(np.mean(calibration_errors)) < 0.05


def test_large_class_is_subsampled_and_duplicate_photos_are_tolerated(photo_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(teaching, "_MAX_TOTAL_PHOTOS", 2)
    monkeypatch.setattr(teaching, "_WARNING_PHOTO_COUNT", 2)
    for class_name, copy_count in ("dark", 3), ("large", 9):
        (tmp_path / class_name).mkdir()
        for index in range(copy_count):
            shutil.copy(photo_directory / class_name / "0.jpg", tmp_path / class_name / f"{index}.jpg")
    assert teach_model(tmp_path, tmp_path / "m.onnx").photos == {"dark": 3, "large": 4}
    measurement = measure_nut(draw_nut("dark", np.random.default_rng(6)))
    (prediction,) = Classifier(tmp_path / "m.onnx", "onnxruntime").classify_fruit([measurement])
    assert prediction.variety == "dark"


@pytest.mark.parametrize(
    ("removed_pattern", "output_name", "trait", "message"),
    [
        ("[ls]*", "m.onnx", "kind", "dark: needs 10 photos of fruit, and has 6"),
        ("dark/[0-3].jpg", "m.onnx", "kind", "dark: needs 3 photos of fruit, and has 2"),
        ("dark/[0-5].jpg", "m.onnx", "kind", "dark: no photo shows a fruit"),
        ("none", "m.onnx", "a kind", "--trait"),
        ("none", "photos/dark/0.jpg", "kind", "is an input of teaching"),
        ("none", "nowhere/m.onnx", "kind", "cannot be written"),
    ],
)
def test_invalid_input_raises_and_changes_no_file(
    photo_directory, tmp_path, removed_pattern, output_name, trait, message
):
    directory = shutil.copytree(photo_directory, tmp_path / "photos")
    for path in list(directory.glob(removed_pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (tmp_path / "m.onnx").write_bytes(b"existing model")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(InputError, match=message):
        teach_model(directory, tmp_path / output_name, trait)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_ten_real_photos_per_class_teach_berry_maturity(shared_data, tmp_path):
    for stage in (shared_data / "maturity4" / "train").iterdir():
        (tmp_path / stage.name).mkdir()
        for photo in sorted(stage.iterdir())[::6][:10]:
            shutil.copy(photo, tmp_path / stage.name)
    assert "Right when left out" in invoke_cli("teach", tmp_path, "--out", tmp_path / "m.onnx").stdout
    val_directory = shared_data / "maturity4" / "val"
    scores = json.loads(invoke_cli("evaluate", val_directory, "--model", tmp_path / "m.onnx", "--json").stdout)
    assert scores["balanced_accuracy"] > 0.85
