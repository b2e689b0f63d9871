"""Settings for the belt's geometry in the image, and for the size of fruit."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from sorter.settings.reader import Integer, StrictModel, make_validation_error

MIN_DIAMETER_MM = 5.0

_OffsetPx = Annotated[Integer, Field(ge=0, le=100_000)]
_ExtentPx = Annotated[Integer, Field(ge=16, le=100_000)]


def _split_commas(raw_value: Any) -> Any:
    return raw_value.split(",") if isinstance(raw_value, str) else raw_value


Region = Annotated[tuple[_OffsetPx, _OffsetPx, _ExtentPx, _ExtentPx], BeforeValidator(_split_commas)]
"""X, Y, width and height, as a list or as the comma-separated string of `--roi`."""


class BeltSettings(StrictModel):
    roi: Region | None = None
    direction: Literal["right", "left", "down", "up"] | None = None
    """The direction of travel in the image. Default: the dominant direction of the measured motion."""
    lanes: Integer = Field(default=1, ge=1, le=32)
    lane_edges_px: tuple[_OffsetPx, ...] | None = None
    """Lane boundaries on the counting line: rows, or columns for a vertical belt. Default: lanes of equal width."""
    thickness_ratio: float = Field(default=1, gt=0, le=3)  # Thickness ÷ width of a fruit at rest.
    min_diameter_mm: float = Field(default=MIN_DIAMETER_MM, ge=1, le=100)  # Narrower objects are debris.

    @model_validator(mode="after")
    def _check_lane_edges(self) -> "BeltSettings":
        edges = self.lane_edges_px
        if edges is not None and (len(edges) != self.lanes + 1 or any(a >= b for a, b in pairwise(edges))):
            message = f"needs {self.lanes + 1} ascending numbers for {self.lanes} lanes."
            raise make_validation_error(message, "lane_edges_px")
        return self
