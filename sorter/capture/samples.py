"""The sample file: one fruit's image patch as a PNG, for teaching, training and evaluation.

A text chunk stores the outline and the measurements. They cannot be recomputed from the patch, which has no scale
and may contain part of a neighbouring fruit.
"""

from pathlib import Path
from typing import Annotated, Literal

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sorter.capture.photos import read_photo
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.fruit import FruitMeasurement, FruitSize

_PNG_TEXT_KEY = "sorter"
_CoordinatePx = Annotated[float, Field(ge=-1000, le=32000)]


class _SampleMetadata(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: Literal[1]
    patch_px: tuple[int, int]
    centre_px: tuple[float, float]
    outline_px: list[tuple[_CoordinatePx, _CoordinatePx]] = Field(min_length=3)
    size: FruitSize | None
    eccentricity: float
    lab: tuple[float, float, float]


def save_sample(measurement: FruitMeasurement, path: Path) -> None:
    """`path` must have the suffix .png, and its directory must exist."""
    image = Image.fromarray(cv2.cvtColor(measurement.patch, cv2.COLOR_BGR2RGB))
    metadata = _SampleMetadata(
        format=1,
        patch_px=image.size,
        centre_px=measurement.center_px,
        outline_px=measurement.outline_px.tolist(),
        size=measurement.size,
        eccentricity=measurement.eccentricity,
        lab=measurement.lab_color,
    )
    chunks = PngInfo()
    chunks.add_text(_PNG_TEXT_KEY, metadata.model_dump_json(), zip=True)
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=chunks, compress_level=1)


def read_sample(path: Path) -> FruitMeasurement | None:
    """Return None if `path` is not a sample, or has been cropped or resized since it was saved."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            text, size_px = image.info.get(_PNG_TEXT_KEY), image.size
    except (OSError, ValueError, Image.DecompressionBombError):
        return None  # `read_photo` reports the error, if there is one.
    if text is None:
        return None
    try:
        metadata = _SampleMetadata.model_validate_json(text)
    except ValidationError as error:
        problem = "its outline and sizes are damaged, or in a newer format"
        raise InputError(f"{path}: {problem}. Upgrade sorter, or remove the file.") from error
    if metadata.patch_px != size_px:
        return None
    patch, outline_px = read_photo(path), np.array(metadata.outline_px, np.float32)
    return FruitMeasurement(metadata.centre_px, patch, outline_px, metadata.size, metadata.eccentricity, metadata.lab)
