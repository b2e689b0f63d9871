"""Sample files in format 1. Never regenerate them: every later release must read or migrate them."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from sorter.capture.recording import read_recorded_frames
from sorter.errors import InputError
from sorter.optics.calibration import load_optics
from sorter.records.store import RecordStore
from tests.records.factories import make_record, store_record
from tests.service.service_process import read_csv_rows

SAMPLE_DIRECTORY = Path(__file__).parent / "format-1"


def test_format_1_database_accepts_new_records(tmp_path, sorter):
    shutil.copy(SAMPLE_DIRECTORY / "records.sqlite", tmp_path)
    with closing(RecordStore(tmp_path, 100)) as store:
        store_record(store, make_record(1))
    report = json.loads(sorter("report", tmp_path, "--json").stdout)
    assert report["name"] == "sample"
    assert {row["variety"]: row["fruit"] for row in report["varieties"]} == {
        "Degla Baida": 18,
        "Ghars": 1,
        "Tantboucht": 21,
    }


def test_format_1_recording_replays_with_its_stored_model(tmp_path, sorter):
    result = sorter("replay", SAMPLE_DIRECTORY / "recording", "--csv", tmp_path / "fruit.csv", "--json")
    assert json.loads(result.stdout)["frames"] == 16
    assert "".join(row["variety"][0] for row in read_csv_rows(tmp_path / "fruit.csv")) == "DDTDTDT"


def test_format_1_calibration_loads():
    assert load_optics(SAMPLE_DIRECTORY / "calibration.yaml").camera_height_mm == pytest.approx(480, abs=2)


def test_newer_recording_format_raises_input_error(tmp_path):
    shutil.copytree(SAMPLE_DIRECTORY / "recording", tmp_path, dirs_exist_ok=True)
    (tmp_path / "recording.yaml").write_text("format: 2\ncodec: other\n")
    with pytest.raises(InputError, match="reads format 1 only"):
        next(read_recorded_frames(tmp_path))
