import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from sorter.classification.classifier import Classifier
from sorter.decision.recipe import read_recipe
from sorter.errors import InputError
from sorter.fruit import Outcome, Prediction
from sorter.measures import compute_measures
from tests.decision.factories import CLASSES, RECIPE_YAML, TRAITS, make_attributes, make_recipe

RECIPE_DIRECTORY = Path(__file__).parents[2] / "recipes"
WEIGHT_RULES = "  - {outlet: good, weight_g: {min: 9}}\n  - {outlet: fair, weight_g: {min: 0, below: 9}}\n"


def choose_outlet(recipe, attributes):
    return recipe.choose_outlet(compute_measures(attributes), attributes.prediction, attributes.traits)


@pytest.mark.parametrize(
    ("attributes", "expected_choice"),
    [
        (make_attributes(length_mm=45), ("good", Outcome.SORTED, 1)),
        (make_attributes(length_mm=44.99), ("fair", Outcome.SORTED, 2)),
        (make_attributes(maturity="off"), ("fair", Outcome.SORTED, 2)),
        (make_attributes("NabtatAli"), ("fair", Outcome.SORTED, 2)),
        (make_attributes("no"), ("fair", Outcome.SORTED, 2)),
        (make_attributes("Ajwa"), ("default", Outcome.PASSED, None)),
        (make_attributes(confidence=0.5), ("default", Outcome.UNSURE, 1)),
        (make_attributes(confidence=0.5, known=False), ("default", Outcome.UNKNOWN, 1)),
    ],
)
def test_first_matching_rule_chooses_outlet_unless_fruit_is_excluded(tmp_path, attributes, expected_choice):
    assert choose_outlet(make_recipe(tmp_path), attributes) == expected_choice


def test_condition_on_missing_measure_does_not_match(tmp_path):
    choice = make_recipe(tmp_path).choose_outlet(
        {}, Prediction("Medjool", 1, 0), {"maturity": Prediction("ripe", 1, 0)}
    )
    assert choice.outlet == "fair"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("medjool,", "medjoul,", r"line 2: rules\[1\].variety: .*Did you mean 'Medjool'"),
        ("outlet: fair", "outlet: fare", "line 3: .*Did you mean 'fair'"),
        ("maturity", "matury", "line 2: .*Did you mean 'maturity'"),
        ("Ripe", "raw", "line 2: .*knows no 'raw'"),
        ("min: 45", "min: 45, below: 40", "line 2: .*never match"),
        ("min: 45", "max: 45", "line 2: .*Use one of: min, below"),
        ("length_mm: {min: 45}", "confidence: {min: 90}", "line 2: .*between 0 and 1"),
        ("length_mm: {min: 45}", "confidence: {below: 0.5}", "line 2: .*such fruit are unsure"),
        ("variety: medjool", "variety: ", "line 2: .*is empty"),
        ("no]}\n", "no]}\n  - {outlet: good, variety: no, weight_g: {min: 3}}\n", "line 4: .*rule 2 takes all"),
        ("length_mm: {min: 45}", "length_mm: ", "line 2: .*length_mm: is empty"),
        ("length_mm: {min: 45}", "length_mm: 45", "line 2: .*Its keys are: min, below"),
        ("{min: 45}", "{below: 20}, diameter_mm: {min: 40}", "line 2: .*wider than it is long"),
        ("rules:\n", "rules:\n" + WEIGHT_RULES, r"line 4: rules\[3\]: .*the rules above take all"),
        pytest.param("rules:\n", "rules:\n" + WEIGHT_RULES * 100, "over 200 rules", id="many"),
        ("rules:", "default_outlet: good\nrules:", "line 1: .*with a diverter"),
    ],
)
def test_invalid_recipe_raises_error_with_line_number(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        make_recipe(tmp_path, RECIPE_YAML.replace(old, new))


def make_random_rule(rng):
    rule = {"outlet": "good"}
    if rng.random() < 0.6:
        rule["variety"] = rng.choice(CLASSES, 2).tolist()
    if rng.random() < 0.4:
        rule["traits"] = {"maturity": str(rng.choice(TRAITS["maturity"]))}
    for measure in ("length_mm", "weight_g"):
        if rng.random() < 0.6:
            rule[measure] = rng.choice([{"min": 10}, {"below": 10}, {"min": 10, "below": 20}, {"min": 20}])
    return rule


def test_rule_is_rejected_if_and_only_if_no_fruit_reaches_it(tmp_path):
    rng, sizes, jointly_covered_count = np.random.default_rng(0), (5, 15, 25), 0
    all_fruit = [make_attributes(*values) for values in product(CLASSES, sizes, TRAITS["maturity"], sizes)]
    for _ in range(25):
        rules, remaining_fruit = [], all_fruit
        for rule in (make_random_rule(rng) for _ in range(10)):
            single_rule_recipe = make_recipe(tmp_path, json.dumps({"rules": [rule]}))
            unmatched = [fruit for fruit in remaining_fruit if not choose_outlet(single_rule_recipe, fruit).rule_number]
            text = json.dumps({"rules": [*rules, rule]})
            if len(unmatched) < len(remaining_fruit):
                make_recipe(tmp_path, text)
                rules, remaining_fruit = [*rules, rule], unmatched
            else:
                with pytest.raises(InputError, match="never match") as error:
                    make_recipe(tmp_path, text)
                jointly_covered_count += "rules above" in str(error.value)
    assert jointly_covered_count > 10


def test_size_condition_without_scale_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="needs a scale"):
        make_recipe(tmp_path, has_scale=False)


@pytest.mark.parametrize(
    ("name", "attributes", "expected_outlet"),
    [
        ("variety", make_attributes("Galaxy"), "sokari"),
        ("length", make_attributes(length_mm=35), "medium"),
        ("codex", make_attributes(weight_g=500 / 79), "large"),
        ("codex", make_attributes(weight_g=500 / 100), "medium"),
        ("codex", make_attributes(weight_g=500 / 101), "small"),
        ("medjool", make_attributes(weight_g=20), "large"),
    ],
)
def test_example_recipe_chooses_expected_outlet(name, attributes, expected_outlet):
    path = RECIPE_DIRECTORY / f"{name}.yaml"
    outlets = re.findall(r"- outlet: (\w+)", path.read_text())
    with Classifier(backend="onnxruntime") as classifier:
        recipe = read_recipe(path, classifier.classes, outlets, has_scale=True)
    assert choose_outlet(recipe, attributes).outlet == expected_outlet
