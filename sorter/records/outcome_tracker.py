"""Joins decisions with driver reports, so that each fruit gets exactly one final outcome."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

from sorter.decision.ejection_planner import Decision
from sorter.decision.recipe import Recipe
from sorter.fruit import Fruit, FruitAttributes, Outcome
from sorter.measures import compute_measures


@dataclass(frozen=True)
class ConfigurationVersion:
    """The files that a fruit was graded with. Each id is a file name and a prefix of its SHA-256."""

    recipe: Recipe
    recipe_id: str
    model_id: str
    calibration_id: str


@dataclass(frozen=True)
class FruitRecord:
    fruit: Fruit
    attributes: FruitAttributes | None  # None if inference failed.
    decision: Decision
    configuration: ConfigurationVersion
    driver_outcome: Outcome | None = None  # The driver's report on `decision.command`.

    @property
    def is_final(self) -> bool:
        return self.decision.command is None or self.driver_outcome is not None

    @property
    def rule_number(self) -> int | None:
        """The first matching rule, from 1, whether or not the fruit was ejected."""
        fruit, recipe = self.attributes, self.configuration.recipe
        return (
            recipe.choose_outlet(compute_measures(fruit), fruit.prediction, fruit.traits).rule_number if fruit else None
        )


class OutcomeTracker:
    def __init__(self) -> None:
        self._records: dict[int, FruitRecord] = {}
        self._reports: dict[int, Outcome] = {}

    def apply_reports(
        self, records: Iterable[FruitRecord], reports: Iterable[tuple[int, Outcome]]
    ) -> list[FruitRecord]:
        """Return the records that have become final. A (fruit_id, outcome) report may precede its record."""
        final_records = []
        for record in records:
            self._records[record.fruit.id] = record
            final_records += [record] if record.is_final else []
        self._reports.update(reports)
        for fruit_id in [fruit_id for fruit_id in self._reports if fruit_id in self._records]:
            record = replace(self._records[fruit_id], driver_outcome=(outcome := self._reports.pop(fruit_id)))
            if outcome is not Outcome.SORTED:
                record = replace(record, decision=Decision(record.configuration.recipe.default_outlet, outcome))
            self._records[fruit_id] = record
            final_records.append(record)
        return final_records

    def pop_final_records(self) -> list[FruitRecord]:
        """Remove and return records in crossing order, up to the first that is not final."""
        final_records = list(takewhile(lambda record: record.is_final, self._records.values()))
        return [self._records.pop(record.fruit.id) for record in final_records]
