"""Blemishes in measures, recipes, tables, reports and images."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from sorter.classification.metadata import get_shipped_model_path
from sorter.errors import InputError
from sorter.fruit import Blemish
from sorter.measures import compute_measures
from sorter.records.annotated_video import annotate_image
from sorter.records.csv_writer import get_belt_columns, get_photo_columns
from sorter.records.database import open_for_reading
from sorter.records.report import build_batch_report, find_batch_id
from sorter.records.report_formats import format_report, generate_report_rows, render_report_html
from sorter.records.store import RecordStore
from sorter.runtime.resources import open_resources, replace_recipe_and_model
from sorter.settings.line import LineSettings
from tests.fake_skin_model import add_fake_skin_model
from tests.records.factories import make_record, store_record

UNIT_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


def make_blemished_record(fruit_id, fraction):
    """The fruit has an area of 600 mm². In its patch, the blemish is 10 px to the right of its center."""
    record = make_record(fruit_id)
    measurement = replace(record.fruit.measurement, outline_px=30 + 20 * UNIT_SQUARE)
    prediction = replace(record.attributes.prediction, blemish=Blemish(fraction, ((40, 30) + 4 * UNIT_SQUARE,)))
    return replace(record, attributes=replace(record.attributes, measurement=measurement, prediction=prediction))


def test_measures_need_skin_model_and_only_area_needs_scale():
    blemished = make_blemished_record(1, 0.02).attributes
    unscaled = replace(blemished, measurement=replace(blemished.measurement, size=None))
    rows = map(compute_measures, (blemished, unscaled, make_record(1).attributes))
    assert [(row["blemish_mm2"], row["blemish_pct"]) for row in rows] == [(12, 2), (None, 2), (None, None)]


def test_columns_of_first_release_keep_their_positions():
    assert get_belt_columns(["kind"])[19:24] == ("delta_e", "outlet", "outcome", "kind", "kind_confidence")
    assert get_photo_columns(["kind"], ["score"])[16:21] == ("delta_e", "kind", "kind_confidence", "score", "outcome")


def test_blemish_condition_is_refused_without_skin_model(tmp_path, monkeypatch):
    (recipe_path := tmp_path / "recipe.yaml").write_text("rules: [{outlet: default, blemish_pct: {min: 1}}]")
    settings = LineSettings(backend="onnxruntime", model=get_shipped_model_path("drawn"), recipe=recipe_path)
    with pytest.raises(InputError, match=r"blemish_pct: needs .*`sorter teach`"), open_resources(settings):
        pass
    add_fake_skin_model(monkeypatch)
    with open_resources(settings) as resources:
        monkeypatch.undo()
        with pytest.raises(InputError, match=r"new model has no skin model.*`sorter teach`"):
            replace_recipe_and_model(resources, None, None, reopen=True)


def test_report_counts_fruit_by_blemish(tmp_path):
    with closing(RecordStore(tmp_path, 100)) as store:
        for fruit_id, area_mm2 in enumerate([0, 0.9, 4.9, 5.1, 300], start=1):
            store_record(store, make_blemished_record(fruit_id, area_mm2 / 600))
        store_record(store, make_record(6))
    with open_for_reading(tmp_path) as database:
        report = build_batch_report(database, find_batch_id(database, None))
    counts = {row["from"]: row["fruit"] for row in report["blemishes"]["blemish_mm2"]}
    assert counts == {0: 2, 1: 0, 2: 1, 5: 1, 10: 0, 20: 0, 50: 1}
    assert {"section": "blemish_pct", "from": 0, "fruit": 4} in generate_report_rows(report)
    assert "by blemish_mm2" in format_report(report)
    assert '5 to under 10<td class="number">1<' in render_report_html(report)


def test_blemish_outline_follows_fruit_in_annotated_image():
    outlines = [(1, (200, 100) + 20 * UNIT_SQUARE)]
    image = annotate_image(np.zeros((200, 300, 3), np.uint8), outlines, {1: make_blemished_record(1, 0.04)})
    rows, columns = (image == (255, 0, 255)).all(axis=2).nonzero()
    assert (columns.mean(), rows.mean()) == pytest.approx((210, 100), abs=1)
