"""The model file format: one ONNX graph, with metadata that names its classes and describes its inputs."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from sorter.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "sorter"

MeasureName = Literal[
    "scaled", "length_mm", "diameter_mm", "area_mm2", "perimeter_mm", "volume_mm3",
    "eccentricity", "lab_l", "lab_a", "lab_b",
    "elongation", "boxiness", "dents", "raggedness",
]  # fmt: skip
"""Without a scale, `scaled` and all sizes are 0. With one, `scaled` is 1."""
COLOR_MEASURES: tuple[MeasureName, ...] = ("lab_l", "lab_a", "lab_b")
SHAPE_MEASURES: tuple[MeasureName, ...] = ("elongation", "boxiness", "dents", "raggedness")

FeatureType = Literal["colour-edge", "colour-histogram"]

_Byte = Annotated[int, Field(ge=0, le=255)]


class _FrozenModel(BaseModel):
    # An unknown key may require processing that this version would silently omit.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class CropConfig(_FrozenModel):
    """How a fruit is cropped to the network's square input."""

    side_px: int = Field(ge=8, le=1024)
    fill: float = Field(default=0.98, gt=0, le=1)
    """The fraction of `side_px` that the fruit spans."""
    background_rgb: tuple[_Byte, _Byte, _Byte] | None = (112, 112, 112)
    """Replaces all non-fruit pixels; neutral, so that it does not dominate the skin color. None keeps the belt."""
    trim: float = Field(default=0.015, ge=0, le=0.25)
    """The mask's erosion as a fraction of `side_px`. It removes edge pixels that are mixed with the belt."""


class ClassMetadata(_FrozenModel):
    name: str = Field(min_length=1)
    mean_lab: tuple[float, float, float]


class ModelMetadata(_FrozenModel):
    format: int = FORMAT_VERSION
    trait: str = Field(min_length=1)
    classes: tuple[ClassMetadata, ...] = Field(min_length=1)
    framing: CropConfig
    measures: tuple[MeasureName, ...] = ()
    features: FeatureType | None = None
    blemish_threshold: float | None = Field(default=None, ge=0, exclude_if=lambda value: value is None)
    """Set if the model has a skin model. A region is a blemish if its evidence exceeds this."""
    provenance: dict[str, JsonValue] = {}
    """The model's origin and scores. It does not affect predictions."""

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.classes)

    @model_validator(mode="after")
    def _validate_unique_names(self) -> "ModelMetadata":
        if len({name.casefold() for name in self.class_names}) < len(self.class_names):
            raise ValueError("two classes have the same name")
        return self


def get_shipped_model_path(name: str = "dates") -> Path:
    return Path(str(files("sorter.engines") / f"{name}.onnx"))


def parse_model_metadata(properties: dict[str, str], path: Path) -> ModelMetadata:
    """Parse the ONNX metadata `properties` of the file at `path`."""
    if METADATA_KEY not in properties:
        raise InputError(f"{path}: is an ONNX file, but does not name its classes. Make a model with `sorter train`.")
    try:
        if (version := json.loads(properties[METADATA_KEY])["format"]) != FORMAT_VERSION:
            raise InputError(f"{path}: has model format {version}; this sorter reads {FORMAT_VERSION}. Upgrade sorter.")
        return ModelMetadata.model_validate_json(properties[METADATA_KEY])
    except ValidationError as error:
        detail = error.errors()[0]
        key_path = ".".join(map(str, detail["loc"])) or "classes"
        message = f"{path}: metadata is invalid at {key_path}: {detail['msg']}. Upgrade sorter, or train it again."
        raise InputError(message) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: metadata is corrupt. Copy the file again, or train it again.") from error
