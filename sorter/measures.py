"""The table of measures, which defines CSV and database columns, recipe conditions, reports and console fields."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from sorter.fruit import FruitAttributes


@dataclass(frozen=True)
class Measure:
    name: str
    compute: Callable[[FruitAttributes], float | None]
    unit: str = ""
    decimals: int = 2  # In CSV files.
    display_decimals: int = 1  # In the console.
    requires_scale: bool = False  # If so, the value is None on a line without a scale, and `compute` is not called.
    requires_skin_model: bool = False  # Likewise if the model has no skin model.
    value_range: tuple[float, float] = (0, math.inf)  # A recipe condition outside this range is an error.
    is_condition: bool = True  # Whether a recipe rule may test the measure.
    histogram_label: str = ""  # If set, batch reports have a histogram with this caption, in bins one unit wide.

    def is_available(self, fruit: FruitAttributes) -> bool:
        lacks_scale = self.requires_scale and not fruit.measurement.size
        return not (lacks_scale or (self.requires_skin_model and not fruit.prediction.blemish))


def _get_size(field_name: str) -> Callable[[FruitAttributes], float]:
    return attrgetter(f"measurement.size.{field_name}")


def _compute_blemish_pct(fruit: FruitAttributes) -> float:
    assert fruit.prediction.blemish
    return 100 * fruit.prediction.blemish.fraction


def _compute_blemish_mm2(fruit: FruitAttributes) -> float:
    size = (fruit.blemish_view or fruit.measurement).size
    assert size
    return size.area_mm2 * _compute_blemish_pct(fruit) / 100


# In column order. A new measure needs an entry here, and a `measure.NAME` label in the console's translation files.
MEASURES: tuple[Measure, ...] = (
    Measure("confidence", attrgetter("prediction.confidence"), decimals=4, display_decimals=2, value_range=(0, 1)),
    Measure("length_mm", _get_size("length_mm"), "mm", requires_scale=True, histogram_label="Length"),
    Measure("diameter_mm", _get_size("diameter_mm"), "mm", requires_scale=True, histogram_label="Diameter"),
    Measure("area_mm2", _get_size("area_mm2"), "mm2", display_decimals=0, requires_scale=True),
    Measure("perimeter_mm", _get_size("perimeter_mm"), "mm", display_decimals=0, requires_scale=True),
    Measure(
        "eccentricity",
        attrgetter("measurement.eccentricity"),
        decimals=3,
        display_decimals=2,
        value_range=(1, math.inf),
    ),
    Measure("volume_mm3", _get_size("volume_mm3"), "mm3", display_decimals=0, requires_scale=True, is_condition=False),
    Measure("weight_g", attrgetter("weight_g"), "g", requires_scale=True, histogram_label="Weight"),
    Measure("lab_l", lambda fruit: fruit.measurement.lab_color[0], value_range=(0, 100)),
    Measure("lab_a", lambda fruit: fruit.measurement.lab_color[1], value_range=(-128, 128)),
    Measure("lab_b", lambda fruit: fruit.measurement.lab_color[2], value_range=(-128, 128)),
    Measure("delta_e", attrgetter("prediction.delta_e")),
    Measure("blemish_mm2", _compute_blemish_mm2, "mm2", requires_scale=True, requires_skin_model=True),
    Measure("blemish_pct", _compute_blemish_pct, "pct", requires_skin_model=True, value_range=(0, 100)),
    Measure("view_count", attrgetter("view_count"), decimals=0, is_condition=False),
)
CONDITION_MEASURES = {measure.name: measure for measure in MEASURES if measure.is_condition}
HISTOGRAM_MEASURES = {measure.name: measure for measure in MEASURES if measure.histogram_label}
BLEMISH_MEASURES = {measure.name: measure for measure in MEASURES if measure.requires_skin_model}


def compute_measures(fruit: FruitAttributes) -> dict[str, float | None]:
    return {measure.name: measure.compute(fruit) if measure.is_available(fruit) else None for measure in MEASURES}
