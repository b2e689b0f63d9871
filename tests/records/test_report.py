import json
from contextlib import closing

import pytest

from sorter.fruit import Outcome
from sorter.records.store import RecordStore
from tests.records.factories import make_record, store_record
from tests.service.service_process import read_csv_rows

UNSAFE_NAME = "=<script>تمر"  # Needs escaping in both CSV and HTML.


@pytest.fixture
def records_directory(tmp_path):
    unix_s = 1_800_000_000
    with closing(RecordStore(tmp_path, 100, lambda: unix_s)) as store:
        store.start_batch("earlier")
        store_record(store, make_record(1))
        store.start_batch(UNSAFE_NAME)
        store_record(store, make_record(2, length_mm=38.9))
        store_record(store, make_record(3, UNSAFE_NAME, length_mm=41.0, weight_g=15))
        unix_s += 180
        store_record(store, make_record(4, outcome=Outcome.UNSURE, length_mm=41.9))
        unix_s = 60  # The clock steps back to 1970.
        store_record(store, make_record(5), driver_outcome=Outcome.LATE)
        store.start_batch("")
    return tmp_path


def test_report_has_batch_totals_in_json_html_and_csv(records_directory, sorter):
    html_path, csv_path = records_directory / "report.html", records_directory / "report.csv"
    report = json.loads(sorter("report", records_directory, "--json", "--html", html_path, "--csv", csv_path).stdout)
    assert (report["name"], report["fruit"], report["weight_kg"]) == (UNSAFE_NAME, 4, 0.045)
    assert [tuple(row.values()) for row in report["outlet_varieties"]] == [
        ("big", UNSAFE_NAME, 1, 0.015),
        ("big", "Ghars", 1, 0.01),
        ("end", "Ghars", 2, 0.02),
    ]
    assert {row["outcome"]: row["fruit"] for row in report["rejections"]} == {"unsure": 1, "late": 1}
    assert {row["from"]: row["fruit"] for row in report["sizes"]["length_mm"]} == {38: 1, 39: 0, 40: 1, 41: 2}
    assert [period["fruit"] for period in report["throughput"]] == [1, 2, 0, 0, 1]

    html = html_path.read_text(encoding="utf-8")
    assert "<script" not in html and "=&lt;script&gt;تمر" in html and "http" not in html
    assert all(caption in html for caption in ("Length, mm", "Diameter, mm", "Weight, g"))
    rows = read_csv_rows(csv_path)
    assert [row["variety"] for row in rows if row["section"] == "varieties"] == [f"'{UNSAFE_NAME}", "Ghars"]
    assert (rows[0]["fruit"], rows[0]["weight_kg"]) == ("4", "0.045")


def test_batches_are_listed_and_selected_by_name_or_number(records_directory, sorter):
    def run_report(*arguments, status=0):
        return sorter("report", records_directory, *arguments, status=status)

    assert [batch["fruit"] for batch in json.loads(run_report("--list", "--json").stdout)["batches"]] == [1, 4, 0]
    assert run_report("--batch", "earlier").stdout.startswith("Batch earlier: 1 fruit")
    assert run_report("--batch", "#3", "--html", records_directory / "empty.html").stdout.startswith("Batch #3: 0")
    assert "Did you mean 'earlier'?" in run_report("--batch", "Earlier", status=2).stderr
    assert "another kind" in run_report("--csv", records_directory / "records.sqlite", status=2).stderr
