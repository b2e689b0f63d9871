"""Schema migrations, applied to the stored format 1 sample."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sorter.records import database as database_module
from sorter.records.database import MIGRATIONS, open_for_reading, open_for_writing
from sorter.records.report import build_batch_report, find_batch_id
from tests.service.service_process import query_database

SAMPLE_DIRECTORY = Path(__file__).parent / "format-1"
CREATE_NOTES = "CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('first');"


@pytest.fixture
def database_path(tmp_path):
    return Path(shutil.copy(SAMPLE_DIRECTORY / "records.sqlite", tmp_path))


def read_report(path):
    with open_for_reading(path) as database:
        return build_batch_report(database, find_batch_id(database, None))


def dump_database(path):
    with closing(sqlite3.connect(path)) as database:
        return [*database.iterdump(), database.execute("PRAGMA user_version").fetchone()]


def test_format_1_gives_report_of_its_release_before_and_after_migration(database_path):
    expected_report = json.loads((SAMPLE_DIRECTORY / "report.json").read_text())
    original_rows = query_database(database_path, "SELECT * FROM fruit")
    assert read_report(database_path) == expected_report
    open_for_writing(database_path).close()
    assert read_report(database_path) == expected_report
    rows = query_database(database_path, "SELECT * FROM fruit")
    assert [row[: len(original_rows[0])] for row in rows] == original_rows


@pytest.mark.parametrize("filename", ["records.sqlite", "new.sqlite"])
def test_pending_migrations_run_once_in_order(database_path, monkeypatch, filename):
    path = database_path.with_name(filename)
    monkeypatch.setattr(
        database_module, "MIGRATIONS", [*MIGRATIONS, CREATE_NOTES, "INSERT INTO notes VALUES ('second')"]
    )
    for _ in range(2):
        open_for_writing(path).close()
    assert query_database(path, "SELECT text FROM notes") == [("first",), ("second",)]
    assert query_database(path, "PRAGMA user_version") == [(len(MIGRATIONS) + 2,)]


def test_failed_migration_rolls_back_all_steps(database_path, monkeypatch):
    original_dump = dump_database(database_path)
    monkeypatch.setattr(database_module, "MIGRATIONS", [*MIGRATIONS, CREATE_NOTES, "DROP TABLE absent"])
    with pytest.raises(sqlite3.OperationalError, match="absent"):
        open_for_writing(database_path)
    assert dump_database(database_path) == original_dump


def test_reader_does_not_migrate_older_file(database_path, monkeypatch):
    original_content = database_path.read_bytes()
    monkeypatch.setattr(database_module, "MIGRATIONS", [*MIGRATIONS, CREATE_NOTES])
    assert read_report(database_path)["fruit"] == 39
    assert database_path.read_bytes() == original_content
