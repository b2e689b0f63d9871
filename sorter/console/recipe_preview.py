"""Evaluation of recipes on the fruit in the database. It runs in the worker process."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from sorter.console.api_error import ApiError
from sorter.console.request_model import RequestModel
from sorter.decision.recipe import MIN_CONFIDENCE, OutletChoice, Recipe
from sorter.fruit import Outcome, Prediction
from sorter.measures import HISTOGRAM_MEASURES
from sorter.records.csv_writer import get_trait_columns
from sorter.records.database import open_for_reading

MAX_PREVIEW_FRUIT = 5000
_MIN_SUGGESTION_FRUIT = 20
_RECIPE_OUTCOMES = (Outcome.SORTED, Outcome.PASSED, Outcome.UNSURE, Outcome.UNKNOWN)


class OutletTarget(RequestModel):
    outlet: str
    proportion: float = Field(alias="share", gt=0, le=1e6)


class SuggestionRequest(RequestModel):
    measure: str = Field(pattern=f"^({'|'.join(HISTOGRAM_MEASURES)})$")
    targets: list[OutletTarget] = Field(alias="shares", min_length=2, max_length=64)
    """In order of decreasing fruit size."""
    varieties: list[str] = Field(default_factory=list)
    by_weight: bool = False
    min_confidence: float = Field(default=MIN_CONFIDENCE, ge=0, le=1)
    sort_unknown: bool = False


@dataclass(frozen=True)
class _StoredFruit:
    row: dict[str, Any]
    traits: dict[str, Prediction]

    def choose_outlet(self, recipe: Recipe) -> OutletChoice:
        """A fruit that could not be ejected (crowded or late, for example) keeps its outcome under every recipe."""
        if (outcome := Outcome(self.row["outcome"])) not in _RECIPE_OUTCOMES:
            return OutletChoice(recipe.default_outlet, outcome, None)
        is_known = outcome is not Outcome.UNKNOWN
        prediction = Prediction(self.row["variety"], self.row["confidence"], self.row["delta_e"], is_known)
        return recipe.choose_outlet(self.row, prediction, self.traits)


def compute_outlet_totals(
    database_path: Path, recipes: Mapping[str, Recipe], traits: Collection[str]
) -> dict[str, dict[str, dict[str, float]]]:
    """Return the fruit count and the weight by outlet, for each key of `recipes`."""
    totals_by_recipe: dict[str, dict[str, dict[str, float]]] = {key: {} for key in recipes}
    for fruit in _read_recent_fruit(database_path, traits):
        for key, recipe in recipes.items():
            totals = totals_by_recipe[key].setdefault(fruit.choose_outlet(recipe).outlet, {"fruit": 0, "weight_kg": 0})
            totals["fruit"] += 1
            totals["weight_kg"] += (fruit.row["weight_g"] or 0) / 1000
    return totals_by_recipe


def suggest_size_rules(database_path: Path, request: SuggestionRequest) -> list[dict[str, Any]]:
    """Return one rule for each target. The proportions exclude unsure and unknown fruit."""
    empty_recipe = Recipe(min_confidence=request.min_confidence, sort_unknown=request.sort_unknown)
    sizes_and_weights = [
        (fruit.row[request.measure], (fruit.row["weight_g"] or 0) if request.by_weight else 1)
        for fruit in _read_recent_fruit(database_path, traits=())
        if fruit.row.get(request.measure) is not None and fruit.choose_outlet(empty_recipe).outcome is Outcome.PASSED
        if not request.varieties or fruit.row["variety"] in request.varieties
    ]
    if len(sizes_and_weights) < _MIN_SUGGESTION_FRUIT:
        raise ApiError("refused.few_fruit", 409)
    sizes, weights = np.array(sorted(sizes_and_weights, reverse=True)).T
    cumulative_proportions = np.cumsum([target.proportion for target in request.targets])
    quantiles = cumulative_proportions[:-1] / cumulative_proportions[-1]
    limits = np.interp(quantiles * weights.sum(), weights.cumsum() - weights / 2, sizes).round(2).tolist()
    if len(set(limits)) < len(limits):
        raise ApiError("refused.alike", 409)
    variety_condition = {"variety": request.varieties} if request.varieties else {}
    rules = []
    for target, (upper, lower) in zip(request.targets, pairwise([None, *limits, None]), strict=True):
        interval = {key: limit for key, limit in (("min", lower), ("below", upper)) if limit is not None}
        rules.append({"outlet": target.outlet, **variety_condition, request.measure: interval})
    return rules


def _read_recent_fruit(database_path: Path, traits: Collection[str]) -> Iterator[_StoredFruit]:
    """Skip the fruit that were recorded without one of `traits`."""
    query = """SELECT * FROM fruit WHERE outcome IS NOT NULL AND variety IS NOT NULL
        ORDER BY session DESC, id DESC LIMIT ?"""
    with open_for_reading(database_path) as database:
        rows = [dict(row) for row in database.execute(query, [MAX_PREVIEW_FRUIT])]
    for row in rows:
        trait_values, predictions = json.loads(row["traits"] or "{}"), {}
        for trait in traits:
            class_name, confidence = (trait_values.get(column) for column in get_trait_columns([trait]))
            if class_name is not None:
                predictions[trait] = Prediction(class_name, confidence, delta_e=0)
        if len(predictions) == len(traits):
            yield _StoredFruit(row, predictions)
