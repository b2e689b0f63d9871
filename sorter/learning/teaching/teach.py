"""Teaches a model from one directory of photos per class, without PyTorch or network access."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import chain, compress
from pathlib import Path

import numpy as np
import onnx

from sorter.classification.metadata import ModelMetadata, get_shipped_model_path
from sorter.detection.model import DetectorModel
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.learning.skin.lot import build_lot_graph, fit_lot_model
from sorter.learning.skin.views import SKIN_CROP_CONFIG
from sorter.learning.teaching.augmented_features import BACKBONE_CROP_CONFIG, extract_augmented_features
from sorter.learning.teaching.head import fit_head
from sorter.learning.teaching.onnx_export import build_onnx_model, get_required_measures
from sorter.learning.training.examples import (
    LabeledExample,
    build_class_metadata,
    encode_examples,
    list_photos_by_class,
    read_examples,
    validate_trait_name,
)
from sorter.learning.training.metrics import compute_classification_metrics
from sorter.learning.training.split import get_evenly_spaced_indices
from sorter.optics.mapping import Optics

log = logging.getLogger(__name__)

MIN_PHOTOS_PER_CLASS = 3
MIN_LOT_PHOTOS = 10
_WARNING_PHOTO_COUNT = 10
_MAX_TOTAL_PHOTOS = 800  # Time and memory grow superlinearly with the photo count.


@dataclass(frozen=True)
class TeachingResult:
    """The field names are JSON keys. Accuracies are from block cross-validation, from 0 to 1."""

    classes: tuple[str, ...]
    photos: dict[str, int]  # The number of photos used, by class.
    left_out_accuracy: float  # Balanced.
    left_out_per_class: dict[str, float]
    mistaken: dict[str, str]  # The predicted class of each misclassified photo, by path.
    no_fruit: tuple[str, ...]  # The paths of photos that were skipped because no fruit was detected.
    uses_sizes: bool

    def format_text(self) -> str:
        width = max(map(len, [*self.classes, "Balanced"])) + 2
        rows = [(name, self.photos[name], self.left_out_per_class[name]) for name in self.classes]
        rows.append(("Balanced", sum(self.photos.values()), self.left_out_accuracy))
        lines = [f"{photo}: looks more like {name}" for photo, name in self.mistaken.items()]
        lines.append(f"{'Class':{width}}Photos  Right when left out")
        return "\n".join(lines + [f"{name:{width}}{count:6}{accuracy:21.1%}" for name, count, accuracy in rows])


def teach_model(
    directory: Path,
    output_path: Path,
    trait: str = "variety",
    mm_per_px: float | None = None,
    detector_path: Path | None = None,
) -> TeachingResult:
    """One class makes the model of a lot. `mm_per_px` is the scale of ordinary photos; samples have their own."""
    validate_trait_name(trait)
    classes = list_photos_by_class(directory)
    input_paths = [*map(get_shipped_model_path, ("backbone", "skin")), *chain.from_iterable(classes.values())]
    min_count = MIN_PHOTOS_PER_CLASS if len(classes) > 1 else MIN_LOT_PHOTOS
    if output_path.resolve() in {path.resolve() for path in input_paths}:
        raise InputError(f"{output_path}: is an input of teaching. Give --out another path.")

    with write_atomically(output_path) as temporary_path:
        detector = DetectorModel(detector_path, "onnxruntime") if detector_path else None
        examples = read_examples(_subsample_photos(classes), Optics.from_scale(mm_per_px), detector)
        for name, count in Counter(example.label for example in examples if example.measurement).items():
            path = directory / name
            if count < min_count:
                raise InputError(f"{path}: needs {min_count} photos of fruit, and has {count}. Use 20 or more.")
            if count < _WARNING_PHOTO_COUNT:
                log.warning("%s: has only %d photos of fruit. About 20 per class are recommended", path, count)
        model, result = fit_model(examples, trait) if len(classes) > 1 else _fit_lot(examples, trait)
        temporary_path.write_bytes(model)
    return result


def fit_model(examples: Sequence[LabeledExample], trait: str) -> tuple[bytes, TeachingResult]:
    """Return the model file's content and the result. `examples` are in file order, MIN_PHOTOS_PER_CLASS or more."""
    names, measurements, labels = encode_examples(examples)
    paths = [str(example.photo_path) for example in examples if example.measurement]
    if 0 < (unscaled_count := sum(measurement.size is None for measurement in measurements)) < len(measurements):
        log.warning("Sizes are not used, because %d photos have no scale. Give --mm-per-px", unscaled_count)

    backbone = get_shipped_model_path("backbone").read_bytes()
    head, predicted = fit_head(extract_augmented_features(backbone, measurements), measurements, labels)
    scores = compute_classification_metrics(names, labels, predicted)
    result = TeachingResult(
        classes=names,
        photos={name: metrics.photos for name, metrics in scores.per_class.items()},
        left_out_accuracy=scores.balanced_accuracy,
        left_out_per_class={name: metrics.tpr for name, metrics in scores.per_class.items()},
        mistaken={paths[index]: names[predicted[index]] for index in np.flatnonzero(predicted != labels)},
        no_fruit=tuple(str(example.photo_path) for example in examples if not example.measurement),
        uses_sizes=head.size_model is not None,
    )
    metadata = ModelMetadata(
        trait=trait,
        classes=tuple(build_class_metadata(names, measurements, labels)),
        framing=BACKBONE_CROP_CONFIG,
        measures=get_required_measures(head),
        provenance={
            "arch": "taught",
            "backbone": onnx.load_from_string(backbone).doc_string,
            "sorter": version("sorter"),
            "fruit": dict(result.photos),
            "left_out": asdict(scores),
        },
    )
    return build_onnx_model(backbone, head, metadata), result


def _fit_lot(examples: Sequence[LabeledExample], trait: str) -> tuple[bytes, TeachingResult]:
    """The accuracy is the fraction of the samples that pass as sound fruit."""
    names, measurements, labels = encode_examples(examples)
    paths = np.array([str(example.photo_path) for example in examples if example.measurement])
    graph = get_shipped_model_path("skin").read_bytes()
    lot = fit_lot_model(graph, measurements)
    mistaken = dict.fromkeys(paths[lot.is_blemished].tolist(), "a blemished fruit")
    mistaken |= dict.fromkeys(paths[lot.is_foreign].tolist(), "a foreign object")
    accuracy = 1 - len(mistaken) / len(paths)
    no_fruit = tuple(str(example.photo_path) for example in examples if not example.measurement)
    result = TeachingResult(names, {names[0]: len(paths)}, accuracy, {names[0]: accuracy}, mistaken, no_fruit, False)
    fruit = list(compress(measurements, ~lot.is_foreign))
    metadata = ModelMetadata(
        trait=trait,
        classes=tuple(build_class_metadata(names, fruit, labels[~lot.is_foreign])),
        framing=SKIN_CROP_CONFIG,
        blemish_threshold=lot.blemish_threshold,
        provenance={"arch": "lot", "sorter": version("sorter"), "fruit": dict(result.photos)},
    )
    return build_lot_graph(graph, lot, metadata), result


def _subsample_photos(classes: dict[str, list[Path]]) -> dict[str, list[Path]]:
    max_count = max(_MAX_TOTAL_PHOTOS // max(len(classes), 2), 2 * _WARNING_PHOTO_COUNT)
    if any(len(photos) > max_count for photos in classes.values()):
        log.info("Teaching from at most %d evenly spaced photos per class. `sorter train` uses all", max_count)
    indices = {name: get_evenly_spaced_indices(len(paths), max_count) for name, paths in classes.items()}
    return {name: [paths[index] for index in indices[name]] for name, paths in classes.items()}
