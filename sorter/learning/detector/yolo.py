"""Labelled images in the YOLO layout. Classes are ignored: the detector has none."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import model_validator

from sorter.capture.photos import list_photos
from sorter.errors import InputError
from sorter.frame import Array
from sorter.records.spreadsheet import read_spreadsheet_text
from sorter.settings.reader import OneOrMany, StrictModel, read_yaml

log = logging.getLogger(__name__)

type Split = Literal["train", "val"]

_MAX_LABEL_BYTES = 4 << 20
_SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid")}
_OVERHANG = 0.05  # Of the image. Labelling tools let a shape reach slightly beyond it.


@dataclass(frozen=True)
class LabeledImage:
    path: Path
    shapes: list[Array]
    """Points × (x, y) as fractions of the image: a box's two corners, or a polygon's three or more."""

    def get_boxes_px(self, width_px: int, height_px: int) -> Array:
        """Objects × (left, top, right, bottom), from the image's top left corner."""
        boxes = [(*shape.min(axis=0), *shape.max(axis=0)) for shape in self.shapes]
        return np.reshape(boxes, (-1, 4)).clip(0, 1) * ((width_px, height_px) * 2)


class _DataYaml(StrictModel):
    path: str = "."
    train: OneOrMany[str] = ()
    val: OneOrMany[str] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_other_keys(cls, values: Any) -> Any:
        return {key: values[key] for key in cls.model_fields if values.get(key)} if isinstance(values, dict) else values


def read_split(dataset: Path, split: Split) -> list[LabeledImage]:
    """`dataset` is a data.yaml, or a directory. An image without a label file shows no objects."""
    paths = list_photos(_find_image_directories(dataset, split))
    label_paths = [_get_label_path(path) for path in paths]
    shapes = [_read_shapes(path) if path.exists() else [] for path in label_paths]
    if not any(shapes):
        raise InputError(f"{dataset}: `{split}` has no labelled objects. The first label file is {label_paths[0]}.")
    if missing := [label for label in label_paths if not label.exists()]:
        log.warning("%d images count as empty, because they have no label file, such as %s", len(missing), missing[0])
    return list(map(LabeledImage, paths, shapes))


def _find_image_directories(dataset: Path, split: Split) -> list[Path]:
    description = dataset / "data.yaml" if dataset.is_dir() else dataset
    if not description.exists():
        layouts = [layout for name in _SPLIT_NAMES[split] for layout in (f"images/{name}", f"{name}/images")]
        if directories := [dataset / layout for layout in layouts if (dataset / layout).is_dir()]:
            return directories
        raise InputError(f"{dataset}: has no data.yaml, images/{split} or {split}/images. Give a YOLO dataset.")
    values, directories = read_yaml(description, _DataYaml), []
    for name in getattr(values, split):
        # `path` often names the directory on another computer, and Roboflow's exports add a spurious "../".
        roots, relative = (description.parent / values.path, description.parent), name.replace("\\", "/")
        candidates = [root / tail for root in roots for tail in (relative.removeprefix("../"), relative)]
        if not (directory := next(filter(Path.is_dir, candidates), None)):
            raise InputError(f"{description}: {split}: {candidates[1]} is not a directory. Name the images' directory.")
        directories.append(directory)
    if not directories:
        raise InputError(f"{description}: `{split}` is missing. Add it, with the images' directory.")
    return directories


def _get_label_path(image_path: Path) -> Path:
    """The last directory named `images` becomes `labels`. Without one, the label lies beside its image."""
    head, separator, tail = str(image_path.absolute()).rpartition("/images/")
    return Path(f"{head}/labels/{tail}" if separator else tail).with_suffix(".txt")


def _read_shapes(path: Path) -> list[Array]:
    lines = enumerate(read_spreadsheet_text(path, _MAX_LABEL_BYTES).splitlines(), start=1)
    return [_parse_shape(line.split(), f"{path}, line {number}") for number, line in lines if line.strip()]


def _parse_shape(fields: list[str], location: str) -> Array:
    try:
        values = np.array([float(field) for field in fields])[1:]
    except ValueError as error:
        raise InputError(f"{location}: is not numeric. Use spaces as separators, and decimal points.") from error
    if len(values) < 4 or len(values) % 2:
        raise InputError(f"{location}: has {len(fields)} values. Give a class, then x y width height or 3+ x y pairs.")
    points = values.reshape(-1, 2)
    if not (abs(points - 0.5) <= 0.5 + _OVERHANG).all():
        raise InputError(f"{location}: has a coordinate outside 0 to 1. Give fractions of the image, not pixels.")
    if len(points) == 2:
        points = points[0] + np.outer([-0.5, 0.5], points[1].clip(0))
    if not np.ptp(points, axis=0).all():
        raise InputError(f"{location}: has no width or no height. Correct or remove the line.")
    return points
