"""One entry in MEASURES is enough to add a measure."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.records.factories import write_fruit_csv
from tests.service.service_process import query_database, read_csv_rows

PROJECT_ROOT = Path(__file__).parents[1]
LAST_ENTRY_END = "\n)\nCONDITION_MEASURES"
NEW_ENTRY = """
    Measure("girth_mm", lambda fruit: math.pi * fruit.measurement.size.diameter_mm, "mm", decimals=1,
            requires_scale=True, histogram_label="Girth"),"""
SCRIPT = """
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from sorter.decision.recipe import read_recipe
from sorter.errors import InputError
from sorter.records.csv_writer import BELT_COLUMNS, make_belt_row, open_csv_for_append
from sorter.records.store import RecordStore
from tests.records.factories import CONFIGURATION, make_record, store_record

with pytest.raises(InputError, match="girth_mm: needs a scale"):
    read_recipe(Path("recipe.yaml"), ["Ghars"], ["small", "big"], has_scale=False)
recipe = read_recipe(Path("recipe.yaml"), ["Ghars"], ["small", "big"], has_scale=True)
record = replace(make_record(2), configuration=replace(CONFIGURATION, recipe=recipe))
with closing(RecordStore(Path(), 100)) as store, open_csv_for_append(Path("fruit.csv"), BELT_COLUMNS) as writer:
    store_record(store, record)
    writer.write_row(make_belt_row(record, 0))
"""
RECIPE = "rules: [{outlet: small, girth_mm: {below: 63}}, {outlet: big, girth_mm: {min: 63}}]"


def test_new_entry_appears_in_csv_database_recipe_and_report(tmp_path):
    shutil.copytree(PROJECT_ROOT / "sorter", tmp_path / "sorter", symlinks=True)
    source_path = tmp_path / "sorter/measures.py"
    source_path.write_text(source_path.read_text().replace(LAST_ENTRY_END, NEW_ENTRY + LAST_ENTRY_END))
    shutil.copy(PROJECT_ROOT / "tests/records/format-1/records.sqlite", tmp_path)
    write_fruit_csv(tmp_path / "fruit.csv", [1])
    (tmp_path / "recipe.yaml").write_text(RECIPE)

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(PROJECT_ROOT)])}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment)

    assert json.loads(run_python("-m", "sorter", "report", ".", "--json"))["sizes"]["girth_mm"] == []
    run_python("-c", SCRIPT)
    report = json.loads(run_python("-m", "sorter", "report", ".", "--json", "--html", "report.html"))

    assert [row["girth_mm"] for row in read_csv_rows(tmp_path / "fruit.csv")] == ["", "63.5"]
    query = "SELECT round(girth_mm, 2), rule FROM fruit WHERE girth_mm IS NOT NULL"
    assert query_database(tmp_path, query) == [(63.46, 2)]
    assert report["sizes"]["girth_mm"] == [{"from": 63, "fruit": 1}]
    assert sum(row["fruit"] for row in report["sizes"]["length_mm"]) == report["fruit"] == 40
    assert "Girth, mm" in (tmp_path / "report.html").read_text()
