import json
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest

from sorter.alarms import AlarmCode
from sorter.fruit import Outcome, Prediction
from sorter.records.store import RecordStore
from sorter.workers import WorkerRole
from tests.records.factories import make_record, store_record
from tests.service.service_process import query_database, wait_until


def test_fruit_row_has_measures_configuration_and_traits(tmp_path):
    record = make_record(1)
    record.attributes.traits["maturity"] = Prediction("ripe", 0.5, 1.0)
    with closing(RecordStore(tmp_path, 100)) as store:
        store.start_batch("first")
        store_record(store, record, driver_outcome=Outcome.LATE)
        store_record(store, replace(make_record(2, outcome=Outcome.FAULT), attributes=None))
    query = """SELECT name, recipe, model, calibration, length_mm, outlet, outcome, board, traits
        FROM fruit JOIN batches ON batch = batches.id JOIN setups ON setup = setups.id ORDER BY fruit.id"""
    first, second = query_database(tmp_path, query)
    assert first[:8] == ("first", "recipe.yaml 0a", "model.onnx 0b", "cal.yaml 0c", 40.5, "end", "late", "late")
    assert json.loads(first[8]) == {"maturity": "ripe", "maturity_confidence": 0.5}
    assert second[4:] == (None, "end", "fault", None, None)


def test_batch_stays_open_across_restart_and_empty_unnamed_batch_is_deleted(tmp_path):
    with closing(RecordStore(tmp_path, 100)) as store:
        store.start_batch("a")
        store_record(store, make_record(1))
    with closing(RecordStore(tmp_path, 100)) as store:
        assert store.batch_name == "a"
        store_record(store, make_record(1))
        for name in ("", "b", ""):
            store.start_batch(name)
        store_record(store, make_record(2))
    query = "SELECT name, ended_unix_s IS NULL, (SELECT count(*) FROM fruit WHERE batch = batches.id) FROM batches"
    assert query_database(tmp_path, query) == [("a", 0, 2), ("b", 0, 0), ("", 1, 1)]
    assert not query_database(tmp_path, "SELECT * FROM events WHERE kind = 'gap'")


def test_size_limit_deletes_oldest_fruit_and_keeps_totals(tmp_path):
    with closing(RecordStore(tmp_path, max_mb=1)) as store:
        for fruit_id in range(1, 20_001):
            store_record(store, make_record(fruit_id))
            if fruit_id % 500 == 0:
                store.flush()
    assert store.path.stat().st_size < 1.15e6
    [(first_id, last_id, row_count)] = query_database(tmp_path, "SELECT min(id), max(id), count(*) FROM fruit")
    assert (last_id, row_count) == (20_000, 20_001 - first_id)
    assert 3000 < row_count < 10_000
    assert query_database(tmp_path, "SELECT sum(fruit), sum(weight_g) FROM totals") == [(20_000, 200_000)]


def test_queue_overflow_during_disk_failure_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(WorkerRole.DATABASE, "queue_size", 104)
    (directory := tmp_path / "records").touch()  # A file at this path prevents the directory's creation.
    with closing(RecordStore(directory, 100)) as store:
        for fruit_id in range(1, 81):
            store_record(store, make_record(fruit_id))
        store.flush()
        assert store.alarm.code is AlarmCode.DATABASE and store.worker.failure is None
        directory.unlink()
        store.flush()
        assert store.alarm is None
        store_record(store, make_record(81))
    assert query_database(directory, "SELECT count(*), count(outcome) FROM fruit") == [(51, 51)]
    [(event_text,)] = query_database(directory, "SELECT text FROM events")
    assert event_text.startswith("30 fruit were sorted without a record")


def test_unexpected_exception_is_worker_failure(tmp_path):
    with closing(RecordStore(tmp_path, 100)) as store:
        store_record(store, make_record(2**64))  # Too large for an SQLite integer.
        assert "OverflowError" in wait_until(lambda: store.worker.failure)


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("user_version = 99", "Upgrade"), ("application_id = 0", "not a sorter's"), (None, "Move the file")],
    ids=["newer", "foreign", "corrupt"],
)
def test_unsupported_database_sets_alarm_and_is_not_modified(tmp_path, sorter, pragma, message):
    path = tmp_path / "records.sqlite"
    if pragma:
        RecordStore(tmp_path, 100).close()
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA {pragma}")
    else:
        path.write_bytes(b"not a database" * 100)
    original_content = path.read_bytes()
    with closing(RecordStore(tmp_path, 100)) as store:
        store_record(store, make_record(1))
        store.flush()
        assert message in store.alarm.message
    assert path.read_bytes() == original_content
    assert "records.sqlite" in sorter("report", path, status=2).stderr


WRITER_SCRIPT = """
import itertools, pathlib, sys, time
from sorter.records.store import RecordStore
from tests.records.factories import make_record, store_record
store = RecordStore(pathlib.Path(sys.argv[1]), 100)
for fruit_id in itertools.count(1):
    store_record(store, make_record(fruit_id))
    print(time.time(), flush=True)
    time.sleep(0.002)
"""


def kill_writer_process(directory, session_id, delay_s, project_root):
    """Return the duration, in seconds, of the records that were lost."""
    command = [sys.executable, "-c", WRITER_SCRIPT, directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=project_root) as process:
        times_s = [float(process.stdout.readline())]
        wait_until(lambda: query_database(directory, "SELECT max(id) FROM sessions") == [(session_id,)])
        time.sleep(delay_s)
        process.kill()
        times_s += map(float, process.stdout.read().split())
    assert query_database(directory, "PRAGMA integrity_check") == [("ok",)]
    query = "SELECT count(*), ifnull(max(id), 0) FROM fruit WHERE session = ?"
    [(row_count, last_id)] = query_database(directory, query, session_id)
    assert row_count == last_id
    return times_s[-1] - times_s[min(row_count, len(times_s) - 1)]


def test_sigkill_loses_under_one_second_of_records(tmp_path, pytestconfig):
    rng, project_root = random.Random(3), pytestconfig.rootpath
    RecordStore(tmp_path, 100).close()
    lost_s = [kill_writer_process(tmp_path, session, rng.uniform(0.5, 1.5), project_root) for session in (2, 3, 4)]
    print("seconds lost:", [round(duration_s, 2) for duration_s in lost_s])
    assert max(lost_s) <= 1
    RecordStore(tmp_path, 100).close()
    assert query_database(tmp_path, "SELECT session FROM events WHERE kind = 'gap'") == [(2,), (3,), (4,)]
    row_count = query_database(tmp_path, "SELECT count(*) FROM fruit")
    assert row_count == query_database(tmp_path, "SELECT sum(fruit) FROM totals")
