"""Ordered rules that assign an outlet to each fruit."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationInfo, create_model, field_validator, model_validator

from sorter.decision.rule_coverage import MatchRegion, is_covered
from sorter.decision.weight import find_class_name
from sorter.fruit import Outcome, Prediction
from sorter.measures import CONDITION_MEASURES
from sorter.settings.reader import (
    EMPTY_VALUE_MESSAGE,
    OneOrMany,
    StrictModel,
    make_validation_error,
    read_yaml,
    suggest_name,
)

MAX_RULE_COUNT = 200
MIN_CONFIDENCE = 0.85  # About 5% of the shipped model's predictions are below this in cross-validation.

SKIN_MODEL_HINT = "Make one with `sorter teach` from one class of sound fruit, or remove the condition."


class OutletChoice(NamedTuple):
    outlet: str
    outcome: Outcome  # SORTED, or the reason for the default outlet: PASSED, UNKNOWN or UNSURE.
    rule_number: int | None  # The first matching rule, from 1, even if the fruit is UNKNOWN or UNSURE.


class Interval(StrictModel):
    """The half-open range [`min`, `below`), so that adjacent size classes have no gap and no overlap."""

    min: float = -math.inf
    below: float = math.inf

    def contains(self, value: float | None) -> bool:
        return value is not None and self.min <= value < self.below


_ClassNames = Annotated[OneOrMany[str], Field(min_length=1)]


def _resolve_class_names(names: tuple[str, ...], classes: Collection[str], *key_path: str) -> tuple[str, ...]:
    """Return `names` as they are spelled in `classes`."""
    for name in names:
        if not find_class_name(name, classes):
            raise make_validation_error(f"the model knows no '{name}'. {suggest_name(name, classes)}", *key_path)
    return tuple(find_class_name(name, classes) or name for name in names)


def _add_measure_fields[Model: StrictModel](model: type[Model]) -> type[Model]:
    fields: dict[str, Any] = dict.fromkeys(CONDITION_MEASURES, (Interval | None, None))
    return create_model(model.__name__, __base__=model, __module__=__name__, __doc__=model.__doc__, **fields)


@_add_measure_fields
class Rule(StrictModel):
    """Matches a fruit that meets all conditions. The decorator adds an optional `Interval` field per measure."""

    outlet: str
    variety: _ClassNames | None = None
    traits: dict[str, _ClassNames] = Field(default_factory=dict)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_empty_value(cls, raw_value: Any) -> Any:
        if raw_value in (None, ""):  # Read as "no condition", it would send every fruit to this outlet.
            raise make_validation_error(EMPTY_VALUE_MESSAGE)
        return raw_value

    @field_validator("variety")
    @classmethod
    def _resolve_varieties(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return _resolve_class_names(names, (info.context or {})["classes"])

    @field_validator("traits")
    @classmethod
    def _resolve_traits(cls, traits: dict[str, tuple[str, ...]], info: ValidationInfo) -> dict[str, tuple[str, ...]]:
        trait_classes = (info.context or {}).get("traits", {})
        for trait in traits.keys() - trait_classes.keys():
            hint = suggest_name(trait, trait_classes) if trait_classes else "Add its model to traits in the settings."
            raise make_validation_error(f"no model predicts '{trait}'. {hint}", trait)
        return {trait: _resolve_class_names(names, trait_classes[trait], trait) for trait, names in traits.items()}

    @model_validator(mode="after")
    def _check_intervals(self, info: ValidationInfo) -> "Rule":
        for name, interval in self.intervals.items():
            minimum, maximum = CONDITION_MEASURES[name].value_range
            if interval.min >= interval.below:
                raise make_validation_error("can never match. Make 'min' less than 'below'.", name)
            if interval.min > maximum or interval.below <= minimum:
                raise make_validation_error(f"can never match. Set limits between {minimum} and {maximum}.", name)
            if CONDITION_MEASURES[name].requires_scale and not (info.context or {})["metric"]:
                raise make_validation_error("needs a scale. Set calibration or mm_per_px.", name)
            if CONDITION_MEASURES[name].requires_skin_model and not (info.context or {}).get("has_skin_model"):
                raise make_validation_error(f"needs a model with a skin model. {SKIN_MODEL_HINT}", name)
        length, diameter = self.intervals.get("length_mm"), self.intervals.get("diameter_mm")
        if length and diameter and diameter.min >= length.below:
            message = "can never match: no fruit is wider than it is long. Swap it with length_mm."
            raise make_validation_error(message, "diameter_mm")
        return self

    @property
    def intervals(self) -> dict[str, Interval]:
        return {name: value for name, value in self if isinstance(value, Interval)}

    def matches(self, measures: Mapping[str, float | None], variety: str, traits: Mapping[str, Prediction]) -> bool:
        return (
            (not self.variety or variety in self.variety)
            and all(trait in traits and traits[trait].variety in names for trait, names in self.traits.items())
            and all(interval.contains(measures.get(name)) for name, interval in self.intervals.items())
        )

    def get_match_region(self, classes: Collection[str], traits: Mapping[str, Collection[str]]) -> MatchRegion:
        """`classes` and `traits` are all the class names that the models can predict."""
        region: MatchRegion = {"variety": frozenset(self.variety or classes)}
        region |= {f"traits.{trait}": frozenset(self.traits.get(trait, names)) for trait, names in traits.items()}
        for name, interval in self.intervals.items():
            minimum, _ = CONDITION_MEASURES[name].value_range
            region[name] = (interval.min if interval.min > minimum else -math.inf, interval.below)
        return region


class Recipe(StrictModel):
    default_outlet: str = Field(default="default", min_length=1)  # The end of the belt, where no valve fires.
    min_confidence: float = Field(default=MIN_CONFIDENCE, ge=0, le=1)
    sort_unknown: bool = False  # For grading an untaught variety by size. Foreign objects are then sorted too.
    variety: str | None = None  # Declared: it fixes the density and the color reference. A batch's takes precedence.
    rules: tuple[Rule, ...] = ()

    @field_validator("variety")
    @classmethod
    def _resolve_variety(cls, name: str | None, info: ValidationInfo) -> str:
        if not name:
            raise make_validation_error(EMPTY_VALUE_MESSAGE)
        return _resolve_class_names((name,), (info.context or {})["classes"])[0]

    @model_validator(mode="after")
    def _check_rules(self, info: ValidationInfo) -> "Recipe":
        context = info.context or {}
        diverter_outlets = context.get("outlets", ())
        if len(self.rules) > MAX_RULE_COUNT:
            raise make_validation_error(f"has over {MAX_RULE_COUNT} rules. Merge some with variety lists.", "rules")
        if self.default_outlet in diverter_outlets:
            raise make_validation_error("is an outlet with a diverter. Choose an unused name.", "default_outlet")
        outlets = [*diverter_outlets, self.default_outlet]
        regions = [rule.get_match_region(context["classes"], context.get("traits", {})) for rule in self.rules]
        for i, rule in enumerate(self.rules):
            if rule.outlet not in outlets:
                message = f"the settings have no outlet '{rule.outlet}'. {suggest_name(rule.outlet, outlets)}"
                raise make_validation_error(message, "rules", i, "outlet")
            if rule.intervals.get("confidence", Interval()).below <= self.min_confidence:
                message = "can never match: such fruit are unsure. Lower min_confidence."
                raise make_validation_error(message, "rules", i, "confidence")
            if is_covered(regions[i], regions[:i]):
                causes = (f"rule {j + 1} takes" for j in range(i) if is_covered(regions[i], [regions[j]]))
                cause = next(causes, "the rules above take")
                raise make_validation_error(
                    f"can never match: {cause} all its fruit. Move it up or remove it.", "rules", i
                )
        return self

    def choose_outlet(
        self, measures: Mapping[str, float | None], prediction: Prediction, traits: Mapping[str, Prediction]
    ) -> OutletChoice:
        """A condition on a missing measure is false. Only a trait that a rule tests can exclude the fruit."""
        matches = (rule.matches(measures, prediction.variety, traits) for rule in self.rules)
        rule_number = next((number for number, is_match in enumerate(matches, start=1) if is_match), None)
        predictions = [prediction, *(traits[trait] for rule in self.rules for trait in rule.traits)]
        if not (self.sort_unknown or all(result.known for result in predictions)):
            return OutletChoice(self.default_outlet, Outcome.UNKNOWN, rule_number)
        if any(result.confidence < self.min_confidence for result in predictions):
            return OutletChoice(self.default_outlet, Outcome.UNSURE, rule_number)
        outlet = self.rules[rule_number - 1].outlet if rule_number else self.default_outlet
        return OutletChoice(outlet, Outcome.PASSED if outlet == self.default_outlet else Outcome.SORTED, rule_number)


def read_recipe(
    path: Path,
    classes: Collection[str],
    outlets: Collection[str],
    has_scale: bool,
    traits: Mapping[str, Collection[str]] | None = None,
    has_skin_model: bool = False,
) -> Recipe:
    """Validate the recipe against the models' classes, the outlets, and the presence of a scale and a skin model."""
    context: dict[str, Any] = {"classes": classes, "traits": traits or {}, "has_skin_model": has_skin_model}
    return read_yaml(path, Recipe, outlets=outlets, metric=has_scale, **context)
