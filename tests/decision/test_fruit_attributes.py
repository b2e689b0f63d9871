import csv
from pathlib import Path
from types import SimpleNamespace

import pytest

from sorter.classification.metadata import get_shipped_model_path
from sorter.decision.fruit_attributes import compute_fruit_attributes
from sorter.decision.weight import load_density_table
from sorter.fruit import Prediction
from sorter.simulator.sample_photos import MM_PER_PX, write_sample_photos
from tests.decision.factories import make_attributes


def test_trait_model_adds_class_and_confidence_columns(sorter, tmp_path):
    write_sample_photos(tmp_path, count_per_variety=1, seed=5)
    result = sorter("measure", tmp_path, "--mm-per-px", MM_PER_PX, "--trait", "kind", get_shipped_model_path("drawn"))
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [row["kind"] for row in rows] == [Path(row["file"]).parent.name for row in rows]
    assert len(rows) == 5
    assert all(float(row["kind_confidence"]) > 0.7 for row in rows)


def test_measure_shows_outcome_of_recipe(sorter, tmp_path):
    write_sample_photos(tmp_path, count_per_variety=1, seed=5)
    (recipe_path := tmp_path / "recipe.yaml").write_text("min_confidence: 1\nsort_unknown: yes")
    result = sorter("measure", tmp_path, "--mm-per-px", MM_PER_PX, "--recipe", recipe_path)
    assert {row["outcome"] for row in csv.DictReader(result.stdout.splitlines())} == {"unsure"}


@pytest.mark.parametrize(
    ("view_results", "expected"),
    [
        ([(0.6, False), (0.1, True), (0.2, True)], ("b", 0.7, 5, True)),
        ([(0.9, True), (0.9, False), (0.6, False)], ("a", 0.8, 0, False)),
        ([(0.9, False), (0.7, True)], ("a", 0.8, 0, False)),
    ],
)
def test_views_are_fused_for_variety_and_traits(view_results, expected):
    """Each of `view_results` is (the probability of class a, known)."""
    predictions = [
        Prediction("a", probability, 0, is_known, {"a": probability, "b": 1 - probability})
        for probability, is_known in view_results
    ]
    metadata = SimpleNamespace(classes=[SimpleNamespace(mean_lab=(lightness, 10, 20)) for lightness in (30, 35)])
    model = SimpleNamespace(classes=("a", "b"), metadata=metadata, classify_fruit=lambda _: predictions)
    views = [make_attributes().measurement] * len(predictions)
    [fruit] = compute_fruit_attributes([views], model, load_density_table(None), {"kind": model})
    for fused in (fruit.prediction, fruit.traits["kind"]):
        assert (fused.variety, round(fused.confidence, 6), fused.delta_e, fused.known) == expected
