"""How well `sorter teach` does from 20 photos a class, averaged over seeded draws from `train` and scored on `val`.

python benchmarks/teach.py data/dates9 --mm-per-px 0.146 --strangers data/coffee2/val

With --cross-validate, it scores block folds over `train` and `val` together, and leaves each class out in turn.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np

from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.preprocessing import replace_background
from sorter.classification.tensors import KNOWN_OUTPUT, KNOWN_THRESHOLD
from sorter.cli import options
from sorter.decision.recipe import MIN_CONFIDENCE
from sorter.detection.model import load_shipped_detector
from sorter.learning.teaching.augmented_features import extract_augmented_features
from sorter.learning.teaching.head import fit_head
from sorter.learning.teaching.teach import fit_model
from sorter.learning.training.evaluate import evaluate_classifier
from sorter.learning.training.examples import encode_examples, list_photos_by_class, read_examples
from sorter.learning.training.metrics import compute_classification_metrics
from sorter.learning.training.split import get_evenly_spaced_indices, split_block_folds
from sorter.measurement.photo import measure_photo
from sorter.optics.mapping import Optics

FOLD_COUNT = 5


def sample_photos(paths, count, is_consecutive, rng):
    if is_consecutive:
        return paths[rng.integers(len(paths) - count + 1) :][:count]
    return [paths[index] for index in np.sort(rng.choice(len(paths), count, replace=False))]


def remeasure_on_black(example, optics):
    """Return `example` as measured in a JPEG with a black background."""
    patch = replace_background(example.measurement.patch, example.measurement.outline_px, (0, 0, 0), trim_px=2)
    photo = cv2.imdecode(cv2.imencode(".jpg", np.pad(patch, ((60, 60), (60, 60), (0, 0))))[1], cv2.IMREAD_COLOR)
    return replace(example, measurement=next(iter(measure_photo(load_shipped_detector(), photo, optics)), None))


def cross_validate(examples, photo_count):
    """Print the open-set rates and the balanced accuracy of heads taught from `photo_count` photos per class."""
    names, measurements, labels = encode_examples(examples)
    features = extract_augmented_features(get_shipped_model_path("backbone").read_bytes(), measurements)
    folds = split_block_folds(labels, FOLD_COUNT)

    def classify_held_out(train, held_out):
        """Return each held-out fruit's predicted label, and whether it is unknown or unsure."""
        taught_labels = np.unique(labels[train])
        groups = [train[labels[train] == label] for label in taught_labels]
        train = np.concatenate([group[get_evenly_spaced_indices(len(group), photo_count)] for group in groups])
        train_fruit, held_out_fruit = ([measurements[index] for index in indices] for indices in (train, held_out))
        head = fit_head(features[train], train_fruit, np.searchsorted(taught_labels, labels[train]))[0]
        probabilities, is_known = head.compute_outputs(features.clean[held_out, 0], held_out_fruit)
        return taught_labels[probabilities.argmax(axis=1)], ~is_known | (probabilities.max(axis=1) < MIN_CONFIDENCE)

    rates = []
    for label, name in enumerate(names if len(names) > 2 else []):
        train, held_out = folds[label % FOLD_COUNT]  # One fold per class bounds the run time.
        held_out = np.union1d(held_out, np.flatnonzero(labels == label))
        is_rejected, is_untaught = (
            classify_held_out(train[labels[train] != label], held_out)[1],
            labels[held_out] == label,
        )
        rates.append((100 * is_rejected[is_untaught].mean(), 100 * is_rejected[~is_untaught].mean()))
        click.echo("{:6.1f}  unknown or unsure % of untaught {name} ({:.1f} of taught)".format(*rates[-1], name=name))
    if rates:
        click.echo("{:6.1f}  mean ({:.1f} of taught)".format(*np.mean(rates, axis=0)))
    predicted = np.zeros_like(labels)
    for train, held_out in folds:
        predicted[held_out] = classify_held_out(train, held_out)[0]
    accuracy = compute_classification_metrics(names, labels, predicted).balanced_accuracy
    click.echo(f"{100 * accuracy:6.1f}  balanced accuracy %")


@click.command(help=__doc__)
@click.argument("data_directory", type=options.DIRECTORY, metavar="DATA")
@options.mm_per_px
@click.option("--photos", "photo_count", default=20, show_default=True)
@click.option("--draws", "draw_count", default=5, show_default=True)
@click.option("--in-a-run", "is_consecutive", is_flag=True, help="Draw consecutive files, with fewer distinct fruit.")
@click.option("--only", "class_names", multiple=True, metavar="CLASS", help="Exclude the other classes.")
@click.option("--black", "use_black_background", is_flag=True, help="Replace the background with black first.")
@click.option("--strangers", "ood_directories", type=options.DIRECTORY, multiple=True, help="Classes expected unknown.")
@click.option("--cross-validate", "use_folds", is_flag=True, help="Score folds and untaught classes instead.")
def main(
    data_directory,
    mm_per_px,
    photo_count,
    draw_count,
    is_consecutive,
    class_names,
    use_black_background,
    ood_directories,
    use_folds,
):
    optics = Optics.from_scale(mm_per_px)

    def read_selected_examples(classes):
        examples = read_examples(
            {name: paths for name, paths in classes.items() if not class_names or name in class_names}, optics
        )
        return [remeasure_on_black(example, optics) for example in examples] if use_black_background else examples

    train = list_photos_by_class(data_directory / "train")
    val = read_selected_examples(list_photos_by_class(data_directory / "val"))
    if use_folds:
        cross_validate(read_selected_examples(train) + val, photo_count)
        return
    ood_samples = {}
    for directory in ood_directories:
        examples = read_examples(list_photos_by_class(directory), optics)
        ood_samples[directory] = [example.measurement for example in examples if example.measurement][::3]
    rows = []
    for seed in range(draw_count):
        rng, start_s = np.random.default_rng(seed), time.process_time()
        photos = {name: sample_photos(paths, photo_count, is_consecutive, rng) for name, paths in train.items()}
        model, result = fit_model(read_selected_examples(photos), "variety")
        cpu_s = time.process_time() - start_s
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            Path(file.name).write_bytes(model)
            classifier = Classifier(Path(file.name), "onnxruntime")
        start_s = time.process_time()
        evaluation = evaluate_classifier(classifier, val)
        row = {
            "balanced accuracy %": 100 * evaluation.scores.balanced_accuracy,
            "its own left-out accuracy %": 100 * result.left_out_accuracy,
            "calibration error %": 100 * evaluation.confidence_metrics.calibration_error,
            "unsure %": 100 * evaluation.confidence_metrics.unsure,
            "unknown %": 100 * evaluation.confidence_metrics.unknown,
            "right when sure %": 100 * (evaluation.confidence_metrics.right_when_sure or 0),
            "CPU seconds to teach": cpu_s,
            "CPU ms a fruit": 1000 * (time.process_time() - start_s) / len(val),
        }
        for directory, measurements in ood_samples.items():
            known = classifier.compute_outputs(measurements)[KNOWN_OUTPUT]
            row[f"unknown % of {directory}"] = 100 * np.mean(known < KNOWN_THRESHOLD)
        rows.append(row)
    for name in rows[0]:
        values = [row[name] for row in rows]
        click.echo(f"{np.mean(values):6.1f} ({min(values):.1f} to {max(values):.1f})  {name}")


if __name__ == "__main__":
    main()
