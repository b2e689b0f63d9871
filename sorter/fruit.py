"""The values that describe a fruit as it passes from stage to stage."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from sorter.frame import Array, BgrImage


class Outcome(Enum):
    """The reason for a fruit's outlet. Only SORTED fires a valve; all others go to the default outlet."""

    SORTED = "sorted"
    PASSED = "passed"  # The recipe chose the default outlet.
    UNKNOWN = "unknown"  # It belongs to none of a model's classes.
    UNSURE = "unsure"  # A confidence is below the recipe's `min_confidence`.
    CUT_OFF = "cut_off"  # No frame showed the whole fruit.
    MERGED = "merged"  # Several fruit that could not be separated.
    SLIPPED = "slipped"  # It moved on the belt.
    STRADDLING = "straddling"  # It lies across two lanes.
    CROWDED = "crowded"  # The pulse would hit a neighbor, or the valve has not recovered.
    LATE = "late"  # The decision came too late for the diverter.
    STOPPED = "stopped"  # The belt was too slow, or in reverse, when it reached the diverter.
    FAULT = "fault"


@dataclass(frozen=True)
class FruitSize:
    length_mm: float
    diameter_mm: float
    area_mm2: float
    perimeter_mm: float
    volume_mm3: float


@dataclass(frozen=True)
class FruitMeasurement:
    """The image patch, contour, size and color of one fruit, on a belt or in a photo."""

    center_px: tuple[float, float]
    """In the full image."""
    patch: BgrImage
    """The fruit and a margin of belt, color corrected."""
    outline_px: Array
    """Points × (x, y), sub-pixel, in the patch."""
    size: FruitSize | None
    """None without a scale."""
    eccentricity: float
    lab_color: tuple[float, float, float]


@dataclass(frozen=True)
class Fruit:
    """A fruit whose center has just crossed the counting line."""

    id: int
    crossed_host_s: float
    frame_index: int
    """The frame that `measurement.patch` comes from."""
    odometer_mm: float
    """The odometer's reading when it crossed."""
    lane: int
    """From 1, at the image's top or left."""
    clearance_mm: float
    """Along the belt, from its center to the nearest edge of anything else in its lane."""
    measurement: FruitMeasurement
    exclusion_reason: Outcome | None
    """Set if detection or tracking found a reason not to eject the fruit."""
    observations: tuple[tuple[int, tuple[float, float]], ...] = ()
    """(frame_index, center_px) of each observation that was measured."""
    extra_views: tuple[FruitMeasurement, ...] = ()
    """Earlier views that show other skin than `measurement`. Only a fruit that rotates has any."""


@dataclass(frozen=True)
class Blemish:
    """The skin that a skin model found not to be sound, in one view of a fruit."""

    fraction: float
    """Of the area inside `measurement.outline_px`."""
    outlines_px: tuple[Array, ...]
    """Contours of points × (x, y), in `measurement.patch`."""


@dataclass(frozen=True)
class Prediction:
    """One classifier's output for one fruit."""

    variety: str
    confidence: float
    delta_e: float
    """CIELAB distance from that variety's mean color."""
    known: bool = True
    """False for an out-of-distribution object. `variety` is then still the most probable class."""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    blemish: Blemish | None = None
    """None if the model has no skin model."""


@dataclass(frozen=True)
class FruitAttributes:
    """The source of all values that a recipe rule can test."""

    measurement: FruitMeasurement
    prediction: Prediction
    weight_g: float | None
    traits: Mapping[str, Prediction] = field(default_factory=dict)
    """The predictions of the trait models, by trait name."""
    blemish_view: FruitMeasurement | None = None
    """The view that `prediction.blemish` refers to, if that is not `measurement`."""
    view_count: int = 1
