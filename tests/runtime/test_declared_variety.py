"""A variety that is declared on a recipe or a batch."""

import math
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.errors import InputError
from sorter.fruit import FruitSize
from sorter.records.database import open_for_reading
from sorter.records.report import build_batch_report, find_batch_id
from sorter.records.store import RecordStore
from sorter.runtime.controller import LineController
from sorter.runtime.resources import open_resources, replace_recipe_and_model
from sorter.settings.line import LineSettings

DENSITIES_G_CM3 = {"Ghars": 1.1, "Degla Baida": 0.5}


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("line")
    (directory / "weights.yaml").write_text(f"format: 1\nvarieties_g_cm3: {DENSITIES_G_CM3}")
    (directory / "recipe.yaml").write_text("variety: ghars")
    paths = {key: directory / f"{key}.yaml" for key in ("weights", "recipe")}
    settings = LineSettings(mm_per_px=1, backend="onnxruntime", model=get_shipped_model_path("drawn"), **paths)
    with open_resources(settings) as resources:
        yield resources


@pytest.mark.parametrize(("batch_variety", "expected_variety"), [(None, "Ghars"), ("Degla Baida", "Degla Baida")])
def test_declared_variety_fixes_weight_and_delta_e_but_not_prediction(resources, batch_variety, expected_variety):
    classifier, size = resources.classifier, FruitSize(40, 20, 600, 100, 10_000)
    measurements = [replace(fruit, size=size) for fruit in generate_synthetic_fruit(classifier.metadata)[:5]]
    attributes = replace(resources, batch_variety=batch_variety).compute_attributes([[view] for view in measurements])
    mean_lab = classifier.metadata.classes[classifier.classes.index(expected_variety)].mean_lab
    for fruit, prediction in zip(attributes, classifier.classify_fruit(measurements), strict=True):
        assert fruit.weight_g == pytest.approx(10 * DENSITIES_G_CM3[expected_variety])
        assert fruit.prediction == replace(prediction, delta_e=math.dist(fruit.measurement.lab_color, mean_lab))
    assert {fruit.prediction.variety for fruit in attributes} != {expected_variety}


def test_batch_variety_survives_migration_recipe_change_and_restart(resources, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "records/format-1/records.sqlite", tmp_path)
    with closing(RecordStore(tmp_path, 100)) as store, closing(LineController(resources, store=store)) as line:
        assert line.resources.batch_variety is None
        line.start_batch("lot 1", "degla baida")
        with pytest.raises(InputError, match="knows no 'Garsh'"):
            line.start_batch("lot 2", "Garsh")
        line.set_resources(resources)
        assert line.resources.batch_variety == "Degla Baida"
    with closing(RecordStore(tmp_path, 100)) as store, closing(LineController(resources, store=store)) as line:
        assert (store.batch_name, line.resources.batch_variety) == ("lot 1", "Degla Baida")
        line.start_batch("")
        assert line.resources.batch_variety is None
    with open_for_reading(tmp_path) as database:
        assert build_batch_report(database, find_batch_id(database, "lot 1"))["declared_variety"] == "Degla Baida"


@pytest.mark.parametrize(("batch_variety", "message"), [(None, "recipe names"), ("Tenicin", "batch declares")])
def test_model_without_declared_variety_is_refused(resources, batch_variety, message):
    with pytest.raises(InputError, match=message):
        replace_recipe_and_model(replace(resources, batch_variety=batch_variety), None, get_shipped_model_path())
