"""Synthetic fruit records."""

import numpy as np

from sorter.decision.ejection_planner import Decision
from sorter.decision.recipe import Recipe
from sorter.fruit import Fruit, FruitAttributes, FruitMeasurement, FruitSize, Outcome, Prediction
from sorter.motion import EjectCommand
from sorter.records.csv_writer import BELT_COLUMNS, create_csv, make_belt_row
from sorter.records.outcome_tracker import ConfigurationVersion, FruitRecord, OutcomeTracker

CONFIGURATION = ConfigurationVersion(Recipe(default_outlet="end"), "recipe.yaml 0a", "model.onnx 0b", "cal.yaml 0c")
_PATCH, _OUTLINE = np.zeros((4, 4, 3), np.uint8), np.zeros((4, 2))


def make_record(fruit_id, variety="Ghars", outlet="big", outcome=Outcome.SORTED, length_mm=40.5, weight_g=10.0):
    size = FruitSize(length_mm, 20.2, 600.0, 100.0, 8000.0)
    measurement = FruitMeasurement((10.0, 20.0), _PATCH, _OUTLINE, size, 2.0, (30.0, 10.0, 12.0))
    fruit = Fruit(fruit_id, fruit_id / 10, fruit_id, 50.0 * fruit_id, 1, 30.0, measurement, None)
    attributes = FruitAttributes(measurement, Prediction(variety, 0.9, 3.0), weight_g)
    command = EjectCommand(fruit_id, 0, 0, 0.01, 0.02) if outcome is Outcome.SORTED else None
    return FruitRecord(fruit, attributes, Decision(outlet if command else "end", outcome, command), CONFIGURATION)


def store_record(store, record, driver_outcome=Outcome.SORTED):
    """Add `record` to `store`, followed by its final outcome."""
    store.add_record(record, 0)
    reports = [(record.fruit.id, driver_outcome)] if record.decision.command else []
    for final_record in OutcomeTracker().apply_reports([record], reports):
        store.update_outcome(final_record)


def write_fruit_csv(path, fruit_ids):
    with create_csv(path, BELT_COLUMNS) as writer:
        for fruit_id in fruit_ids:
            writer.write_row(make_belt_row(make_record(fruit_id), 0))
    return path
