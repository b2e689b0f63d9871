"""The labeled fruit and the class metadata that training and teaching read from directories of photos."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from sorter.capture.photos import PHOTO_SUFFIXES, list_photos, read_photo
from sorter.capture.samples import read_sample
from sorter.classification.metadata import ClassMetadata
from sorter.detection.model import DetectorModel, load_shipped_detector
from sorter.errors import InputError
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.measurement.photo import measure_photo
from sorter.optics.mapping import Optics

log = logging.getLogger(__name__)

type PhotosByClass = dict[str, list[Path]]

_MAX_PATCH_PX = 640  # Limits memory use. No network here has a larger input.


@dataclass(frozen=True)
class LabeledExample:
    photo_path: Path
    label: str
    measurement: FruitMeasurement | None  # The photo's largest fruit, if it has any.


def list_photos_by_class(directory: Path) -> PhotosByClass:
    """Return each class's photos, keyed by the name of its subdirectory."""
    entries = sorted(directory.iterdir())
    directories = [path for path in entries if path.is_dir() and not path.name.startswith((".", "__"))]
    if not directories:
        raise InputError(f"{directory}: has no subdirectories. Put each class's photos in one named after it.")
    paths_by_name: dict[str, Path] = {}
    for path in directories:
        if not path.name.isprintable():
            raise InputError(f"{directory}: {path.name!r} is not a valid class name. Rename that directory.")
        if (duplicate := paths_by_name.setdefault(path.name.casefold(), path)) != path:
            raise InputError(f"{path}: differs from {duplicate.name} only in case. Merge the two, or rename one.")
    if unlabeled := [path for path in entries if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file()]:
        log.warning("%s: ignoring %d photos outside the class directories", directory, len(unlabeled))
    return {path.name: list_photos([path]) for path in directories}


def list_training_photos(directory: Path) -> PhotosByClass:
    classes = list_photos_by_class(directory)
    if len(classes) < 2:
        raise InputError(f"{directory}: holds only the class {next(iter(classes))}. At least two are required.")
    return classes


def list_evaluation_photos(directory: Path, names: tuple[str, ...]) -> PhotosByClass:
    """Return each class's photos, keyed by its entry in `names`. Directory names match case-insensitively."""
    canonical_names = {name.casefold(): name for name in names}
    photos_by_class = list_photos_by_class(directory)
    for name in photos_by_class:
        if name.casefold() not in canonical_names:
            raise InputError(f"{directory / name}: is not a class of the model. Name it one of {', '.join(names)}.")
    return {canonical_names[name.casefold()]: photos for name, photos in photos_by_class.items()}


def read_examples(
    classes: PhotosByClass, optics: Optics, detector: DetectorModel | None = None
) -> list[LabeledExample]:
    """Raise InputError if a class has no photo with a fruit. `detector` defaults to the shipped one."""
    photos = [(path, label) for label, paths in classes.items() for path in paths]
    examples = []
    for path, label in tqdm(photos, "Reading", unit="photo", leave=False, disable=None):
        sample = read_sample(path)
        fruit = [sample] if sample else measure_photo(detector or load_shipped_detector(), read_photo(path), optics)
        if not fruit:
            log.warning("%s: no fruit found", path)
        examples.append(LabeledExample(path, label, _limit_patch_size(fruit[0]) if fruit else None))
    if empty_classes := classes.keys() - {example.label for example in examples if example.measurement}:
        directory = classes[min(empty_classes)][0].parent
        raise InputError(f"{directory}: no photo shows a fruit. Each must show one fruit, with background around it.")
    return examples


def encode_examples(examples: Sequence[LabeledExample]) -> tuple[tuple[str, ...], list[FruitMeasurement], Array]:
    """Return the class names, and the measurement and class index of each example that contains a fruit."""
    names = tuple(dict.fromkeys(example.label for example in examples))
    labels = np.array([names.index(example.label) for example in examples if example.measurement])
    return names, [example.measurement for example in examples if example.measurement], labels


def validate_trait_name(trait: str) -> None:
    if not trait.isidentifier():
        raise InputError(f"--trait: {trait!r} is not a valid column name. Give one word, such as maturity.")


def build_class_metadata(names: Sequence[str], fruit: Sequence[FruitMeasurement], labels: Array) -> list[ClassMetadata]:
    colors = np.array([measurement.lab_color for measurement in fruit])
    means = [colors[labels == label].mean(axis=0).round(2).tolist() for label in range(len(names))]
    return [ClassMetadata(name=name, mean_lab=mean) for name, mean in zip(names, means, strict=True)]


def _limit_patch_size(measurement: FruitMeasurement) -> FruitMeasurement:
    patch, outline_px = measurement.patch.copy(), measurement.outline_px  # A view would keep the photo in memory.
    while max(patch.shape) > _MAX_PATCH_PX:
        patch, outline_px = cv2.pyrDown(patch), outline_px / 2
    return replace(measurement, patch=patch, outline_px=outline_px)
