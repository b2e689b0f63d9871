"""A recipe, outlets and fruit attributes for the decision tests."""

from dataclasses import replace

from sorter.decision.recipe import read_recipe
from sorter.fruit import FruitAttributes, FruitMeasurement, FruitSize, Prediction
from sorter.settings.diverters import OutletSettings

CLASSES, TRAITS = ("Medjool", "NabtatAli", "no"), {"maturity": ("ripe", "off")}
OUTLETS = {
    "good": OutletSettings(distance_mm=400, channels=(0, 1), delay_ms=10, pulse_ms=20, recovery_ms=40),
    "fair": OutletSettings(distance_mm=600, channels=(2, 3), delay_ms=10, pulse_ms=20),
}
RECIPE_YAML = """\
rules:
  - {outlet: good, variety: medjool, length_mm: {min: 45}, traits: {maturity: Ripe}}
  - {outlet: fair, variety: [Medjool, nabtat ali, no]}
"""


def make_recipe(directory, text=RECIPE_YAML, has_scale=True):
    (directory / "recipe.yaml").write_text(text)
    return read_recipe(directory / "recipe.yaml", CLASSES, OUTLETS, has_scale, TRAITS)


def make_attributes(variety="Medjool", length_mm=50.0, maturity="ripe", weight_g=10.0, **prediction_fields):
    measurement = FruitMeasurement((0, 0), None, None, FruitSize(length_mm, 25, 900, 120, 15_000), 1.0, (30, 10, 20))
    prediction = replace(Prediction(variety, 0.99, 1.0), **prediction_fields)
    return FruitAttributes(measurement, prediction, weight_g, {"maturity": Prediction(maturity, 0.99, 1.0)})
