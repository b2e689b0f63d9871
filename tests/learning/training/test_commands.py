import base64
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

from sorter.capture.photos import read_photo
from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.preprocessing import crop_fruit
from sorter.detection.model import load_shipped_detector
from sorter.learning.training.evaluate import evaluate_classifier
from sorter.learning.training.examples import list_photos_by_class, read_examples
from sorter.measurement.photo import measure_photo
from sorter.optics.mapping import Optics
from tests.learning.cli_runner import invoke_cli

pytestmark = pytest.mark.skipif(not find_spec("timm"), reason="needs the train extra")

# BGR color and scale. The first two classes differ only in size, and the last two only in color.
CLASSES = {"big red": ((40, 40, 170), 1.5), "red": ((40, 40, 170), 1), "vert pâle": ((60, 150, 70), 1)}
TINY_ARCH = ("--arch", "tiny")
FAST_OPTIONS = (*TINY_ARCH, "--epochs", 12)


def write_photos(directory, seed, count):
    rng = np.random.default_rng(seed)
    for name, (color, scale) in CLASSES.items():
        (directory / name).mkdir(parents=True)
        for index in range(count):
            photo = np.full((200, 200, 3), 225, np.uint8)
            axes = scale * np.array([90, 55]) * rng.uniform(0.96, 1.04, 2)
            cv2.ellipse(photo, ((100, 100), tuple(axes), rng.uniform(0, 180)), color, -1, cv2.LINE_AA)
            cv2.imencode(".png", photo)[1].tofile(directory / name / f"{index}.png")
    return directory


def evaluate_with_scale(directory, model_path, *options):
    result = invoke_cli("evaluate", directory, "--model", model_path, "--mm-per-px", 0.3, "--json", *options)
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def train_directory(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("train"), seed=0, count=22)


@pytest.fixture
def val_directory(tmp_path):
    return write_photos(tmp_path / "val", seed=1, count=10)


@pytest.fixture(scope="module")
def model_path(train_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "kinds.onnx"
    options = ("--mm-per-px", 0.3, "--trait", "kind", "--credit", "Drawn")
    invoke_cli("train", train_directory, *FAST_OPTIONS, *options, "--out", path)
    return path


def test_fused_criterion_separates_classes_that_neither_criterion_does_alone(model_path, val_directory):
    scores = evaluate_with_scale(val_directory, model_path)
    assert scores["accuracy"] == scores["balanced_accuracy"] == 1
    assert scores["confusion"] == (10 * np.eye(3)).tolist()
    assert scores["criteria"]["geometry"]["accuracy"] < 0.9
    assert scores["criteria"]["colour"]["per_class"]["vert pâle"]["f_score"] == 1
    assert scores["ms_per_image"] > 0


def test_metadata_contains_classes_and_provenance(model_path):
    metadata = Classifier(model_path, "onnxruntime").metadata
    assert (metadata.trait, metadata.class_names) == ("kind", tuple(CLASSES))
    assert metadata.classes[1].mean_lab == pytest.approx((38.6, 51.9, 33.3), abs=1)  # sRGB 170, 40, 40
    assert metadata.provenance["fruit"] == dict.fromkeys(CLASSES, 22)
    assert (metadata.provenance["credit"], len(metadata.provenance["loss_per_epoch"])) == ("Drawn", 12)
    assert [metadata.provenance[key] for key in ("folds", "balance", "harshness")] == [1, True, 1]


def test_training_is_deterministic_per_seed_and_needs_no_scale(tmp_path):
    directory = write_photos(tmp_path / "train", seed=0, count=5)  # The minimum that still calibrates on a fold.
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        options = ("--val", directory, *TINY_ARCH, "--epochs", 2, "--seed", seed)
        assert "15 photos" in invoke_cli("train", directory, *options, "--out", tmp_path / name).output
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    first, other = (Classifier(tmp_path / name, "onnxruntime").metadata for name in "ac")
    assert first.measures == ()
    assert first.provenance["loss_per_epoch"] != other.provenance["loss_per_epoch"]
    assert first.provenance["left_out"]["clean"]["fruit"] == 3


def test_datenet_trains_with_the_higher_criterion(tmp_path):
    directory, output_path = write_photos(tmp_path / "few", seed=0, count=1), tmp_path / "datenet.onnx"
    options = ("--arch", "datenet", "--epochs", 1, "--mm-per-px", 0.3, "--criterion", "higher")
    result = invoke_cli("train", directory, "--val", directory, *options, "--out", output_path)
    assert [line.split()[0] for line in result.stdout.splitlines()[6:10]] == ["colour", "geometry", "fused", "Model"]
    assert Classifier(output_path, "onnxruntime").metadata.framing.side_px == 200


def test_evaluate_ignores_system_files_and_counts_an_empty_photo_as_an_error(sorter, model_path, val_directory):
    shutil.rmtree(val_directory / "big red")
    (val_directory / "red").rename(val_directory / "RED")
    (val_directory / "__MACOSX").mkdir()
    (val_directory / "RED" / "._0.png").write_bytes(b"\0\5\26\7")
    (val_directory / "RED" / "Thumbs.db").write_bytes(b"")
    cv2.imwrite(str(val_directory / "RED" / "blank.JPG"), np.full((200, 200, 3), 225, np.uint8))
    result = sorter("evaluate", val_directory, "--model", model_path, "--mm-per-px", 0.3, "--json")
    scores = json.loads(result.stdout)
    assert (scores["photos"], scores["no_fruit"], scores["accuracy"]) == (21, 1, 20 / 21)
    assert scores["balanced_accuracy"] == pytest.approx((10 / 11 + 1) / 2)
    assert "blank.JPG: no fruit found" in result.stderr


def test_objects_with_foreign_color_or_size_are_unknown(model_path, val_directory, tmp_path):
    (ood_directory := tmp_path / "ood").mkdir()
    objects = [((200, 60, 30), (90, 55)), ((90, 90, 90), (90, 55)), ((40, 40, 170), (45, 28))]
    for index, (color, axes) in enumerate(objects):
        photo = cv2.ellipse(np.full((200, 200, 3), 225, np.uint8), ((100, 100), axes, 30), color, -1, cv2.LINE_AA)
        cv2.imwrite(str(ood_directory / f"{index}.png"), photo)
    scores = evaluate_with_scale(val_directory, model_path, "--strangers", ood_directory)
    assert scores["strangers"] == {"things": 3, "unknown": 1, "sure": 0}
    assert scores["sureness"]["unknown"] == 0


def test_html_report_shows_misclassified_fruit(model_path, val_directory, tmp_path):
    shutil.move(val_directory / "red" / "3.png", val_directory / "vert pâle" / "<b>.png")
    report = tmp_path / "report.html"
    scores = evaluate_with_scale(val_directory, model_path, "--html", report)
    assert [(entry["label"], entry["given"]) for entry in scores["mistakes"]] == [("vert pâle", "red")]
    assert scores["top_k"]["1"] == 29 / 30
    html = report.read_text(encoding="utf-8")
    assert html.count("<polyline") == 3
    assert "&lt;b&gt;.png" in html
    (encoded_image,) = re.findall(r'base64,([^"]+)"', html)
    pixels = cv2.imdecode(np.frombuffer(base64.b64decode(encoded_image), np.uint8), cv2.IMREAD_COLOR)
    assert pixels[80, 80].tolist() == pytest.approx(CLASSES["red"][0], abs=5)


@pytest.mark.parametrize("arch", ["mlp", "colour-edge", "colour-edge-forest"])
def test_feature_based_methods_separate_colors(arch, val_directory, tmp_path):
    directory, output_path = write_photos(tmp_path / "few", seed=0, count=6), tmp_path / "model.onnx"
    for photos in directory, val_directory:
        shutil.rmtree(photos / "big red")
    invoke_cli("train", directory, "--arch", arch, "--folds", 0, "--out", output_path)
    assert json.loads(invoke_cli("evaluate", val_directory, "--model", output_path, "--json").stdout)["accuracy"] == 1


@pytest.mark.parametrize(("background", "corner_level"), [("white", 255), ("black", 0), ("untouched", 225)])
def test_background_and_imbalance_rate_options_are_applied(background, corner_level, val_directory, tmp_path):
    for index in range(6):
        (val_directory / "red" / f"{index}.png").unlink()
    output_path = tmp_path / "model.onnx"
    options = ("--epochs", 1, "--background", background, "--imbalance-rate", 1.5, "--no-balance")
    invoke_cli("train", val_directory, *TINY_ARCH, *options, "--out", output_path)
    metadata = Classifier(output_path, "onnxruntime").metadata
    assert metadata.provenance["fruit"] == {"big red": 6, "red": 4, "vert pâle": 6}
    (measurement,) = measure_photo(
        load_shipped_detector(), read_photo(val_directory / "red" / "9.png"), Optics.from_scale(None)
    )
    assert crop_fruit(measurement, metadata.framing)[0, 0].tolist() == [corner_level] * 3


def test_compare_ranks_methods_on_the_same_folds(val_directory):
    shutil.rmtree(val_directory / "big red")
    options = ("--arch", "mlp", "--arch", "tiny", "--epochs", 2, "--folds", 2, "--json")
    comparison = json.loads(invoke_cli("compare", val_directory, *options).stdout)
    assert {entry["arch"]: entry["parameters"] for entry in comparison["methods"]}["mlp"] == 46 * 32 + 33 * 3
    means = [np.mean(entry["balanced_accuracy_per_fold"]) for entry in comparison["methods"]]
    assert [entry["balanced_accuracy"] for entry in comparison["methods"]] == sorted(means, reverse=True)
    result = invoke_cli("compare", val_directory, "--arch", "mlp", "--folds", 11, status=2)
    assert "--folds: red has only 10" in result.output


def write_blank_class(directory):
    directory.mkdir()
    cv2.imwrite(str(directory / "0.png"), np.zeros((50, 50, 3), np.uint8))


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda directory: [shutil.rmtree(directory / name) for name in CLASSES], [], "has no subdirectories"),
        (
            lambda directory: [shutil.rmtree(directory / name) for name in list(CLASSES)[1:]],
            [],
            "only the class big red",
        ),
        (lambda directory: (directory / "blue").mkdir(), [], "blue: holds no photos"),
        (lambda directory: write_blank_class(directory / "blue"), [], "blue: no photo shows a fruit"),
        (lambda directory: write_blank_class(directory / "Red"), [], "only in case"),
        (lambda directory: write_blank_class(directory / "a\nb"), [], "not a valid class name"),
        (lambda directory: (directory / "red" / "3.png").write_text("?"), [], "3.png: is not an image"),
        (lambda directory: None, ["--criterion", "geometry"], "--mm-per-px"),
        (lambda directory: None, ["--arch", "resnet17"], "--arch: there is no resnet17"),
        (lambda directory: None, ["--arch", "resnet18", "--weights", "nowhere"], "--weights: nowhere holds no"),
        (lambda directory: None, ["--arch", "resnet18", "--weights", __file__], "--weights: resnet18 cannot be loaded"),
        (lambda directory: None, ["--arch", "test_resnet", "--weights", "none", "--side-px", 8], "--side-px"),
        (lambda directory: None, ["--imbalance-rate", "nan"], "--imbalance-rate"),
        (lambda directory: None, ["--trait", "a,b"], "--trait"),
    ],
)
def test_invalid_input_is_reported_and_the_existing_model_is_kept(tmp_path, corrupt, options, message):
    corrupt(directory := write_photos(tmp_path / "train", seed=1, count=4))
    output_path = tmp_path / "old.onnx"
    output_path.write_text("old")
    assert message in invoke_cli("train", directory, *FAST_OPTIONS, *options, "--out", output_path, status=2).output
    assert output_path.read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"train", "old.onnx"}


def test_evaluate_rejects_a_class_that_the_model_lacks(val_directory):
    result = invoke_cli("evaluate", val_directory, status=2)
    assert "big red: is not a class of the model. Name it one of Ajwa" in result.stderr


def test_training_without_pytorch_names_the_extra_to_install(val_directory, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from sorter.cli import main; main()"
    command = [sys.executable, "-c", program, "train", val_directory, "--out", tmp_path / "new.onnx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "`train` extra" in result.stderr


def test_demo_model_classifies_newly_drawn_fruit(tmp_path):
    invoke_cli("draw", tmp_path, "--count", 20, "--seed", 7)
    result = invoke_cli("evaluate", tmp_path, "--model", "drawn", "--mm-per-px", 0.25, "--json")
    assert json.loads(result.stdout)["accuracy"] == 1


@pytest.fixture(scope="module")
def date_examples(shared_data):
    return read_examples(list_photos_by_class(shared_data / "dates9" / "val"), Optics.from_scale(0.146))


def test_shipped_datenet_meets_its_accuracy(date_examples):
    evaluation = evaluate_classifier(Classifier(get_shipped_model_path("datenet"), "onnxruntime"), date_examples)
    assert evaluation.scores.balanced_accuracy >= 0.95
    assert evaluation.criteria["colour"].balanced_accuracy >= 0.92
    assert evaluation.confidence_metrics.unknown <= 0.03


@pytest.mark.parametrize("name", ["dates", "datenet"])
def test_shipped_model_reports_overexposed_dates_as_unknown(name, shared_data):
    examples = read_examples(
        {"Sokari": sorted(shared_data.glob("faults/overexposed-sokari/**/*.*"))}, Optics.from_scale(0.2)
    )
    classifier = Classifier(get_shipped_model_path(name), "onnxruntime")
    predictions = classifier.classify_fruit([example.measurement for example in examples])
    assert [prediction.known for prediction in predictions] == 5 * [False]


def test_shipped_datenet_reports_a_wrong_color_or_size_as_unknown(date_examples):
    date = date_examples[-1].measurement
    gray = replace(date, patch=date.patch[..., [1, 1, 1]])
    oversized = replace(date, size=replace(date.size, length_mm=120))
    classifier = Classifier(get_shipped_model_path("datenet"), "onnxruntime")
    predictions = classifier.classify_fruit([date, replace(date, size=None), gray, oversized])
    assert [prediction.known for prediction in predictions] == [True, True, False, False]


def test_default_model_meets_its_accuracy_and_reports_berries_as_unknown(date_examples, shared_data):
    classifier = Classifier(backend="onnxruntime")
    evaluation = evaluate_classifier(classifier, date_examples)
    assert evaluation.scores.balanced_accuracy >= 0.98
    assert evaluation.confidence_metrics.unknown + evaluation.confidence_metrics.unsure <= 0.05
    photos = map(read_photo, (shared_data / "maturity4" / "val").glob("*/*.png"))
    berries = [measure_photo(load_shipped_detector(), photo, Optics.from_scale(None))[0] for photo in photos]
    assert np.mean([prediction.known for prediction in classifier.classify_fruit(berries)]) <= 0.05
