"""Commands and snapshots from other threads, and the supervision of workers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import pytest

from sorter.classification.metadata import get_shipped_model_path
from sorter.errors import InputError
from sorter.fruit import Outcome
from sorter.runtime.status import LineMode, LineState
from sorter.service.metrics import serve_metrics
from sorter.settings.service import MetricsSettings
from sorter.workers import QueueWorker, WorkerRole
from tests.runtime.line_harness import FRAME_INTERVAL_S, LineHarness, get_alarm_codes, write_line_config
from tests.service.service_process import query_database, wait_until


@pytest.fixture
def harness(tmp_path, belt):
    with LineHarness(write_line_config(tmp_path), belt) as harness:
        yield harness


def call_from_other_thread(harness, function, *arguments, **keywords):
    """The calling thread keeps feeding the line meanwhile."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(function, *arguments, **keywords)
        while not future.done():
            harness.advance_time(FRAME_INTERVAL_S)
        return future.result()


@contextmanager
def block_inference(harness):
    """Yield an event that is set once a fruit is blocked in the back end."""
    backend, entered, released = harness.resources.classifier.backend, threading.Event(), threading.Event()

    def run_when_released(inputs, run=backend.run):
        entered.set()
        released.wait()
        return run(inputs)

    with patch.object(backend, "run", run_when_released), patch.object(harness.line, "wait_for_grading"):
        try:
            yield entered
        finally:
            released.set()


def advance_until(harness, condition):
    wait_until(lambda: harness.advance_time(FRAME_INTERVAL_S) or condition())


def test_snapshots_report_the_line_and_never_change(harness):
    client = harness.line.client
    assert client.get_status().state is LineState.WAITING
    harness.advance_time(8)
    status, snapshot = client.get_status(), client.get_snapshot()
    assert status.speed_mm_s == pytest.approx(480, rel=0.02)
    assert status.rates.images_per_s == pytest.approx(20)
    assert status.rates.fruit_per_s == pytest.approx(480 / 110, rel=0.2)
    assert set(snapshot.records) & {fruit_id for fruit_id, _ in snapshot.outlines}
    status_text, fruit_ids = repr(status), list(snapshot.records)
    harness.advance_time(1)
    assert (repr(status), list(snapshot.records)) == (status_text, fruit_ids)


def test_commands_from_another_thread_lose_no_fruit(harness, tmp_path):
    other_recipe, client = tmp_path / "other.yaml", harness.line.client
    other_recipe.write_text("default_outlet: bin\nrules: [{outlet: Tantboucht, variety: Tantboucht}]")
    harness.advance_time(4)
    for index in range(6):
        call_from_other_thread(harness, client.start_batch, f"lot {index}")
        recipe = other_recipe if index % 2 else tmp_path / "recipe.yaml"
        call_from_other_thread(harness, client.load_recipe_and_model, recipe, reopen=True)
    with pytest.raises(InputError, match="knows no 'Tantboucht'"):
        call_from_other_thread(harness, client.load_recipe_and_model, model=get_shipped_model_path())
    with pytest.raises(InputError, match="one line"):
        call_from_other_thread(harness, client.start_batch, "two\nlines")
    harness.advance_time(2)
    assert not harness.find_missorted_fruit()
    harness.close()
    assert [record.fruit.id for record in harness.records] == list(range(1, len(harness.records) + 1))
    assert harness.records[-1].decision.outlet == "bin"
    query = "SELECT name, recipe FROM fruit JOIN batches ON batch = batches.id JOIN setups ON setup = setups.id"
    last_row = query_database(harness.records_directory, f"{query} ORDER BY fruit.id")[-1]
    assert last_row == ("lot 5", client.get_status().configuration.recipe_id)


def test_commands_do_not_wait_for_inference_and_a_pause_cancels_its_fruit(harness):
    harness.advance_time(3)
    with block_inference(harness) as entered:
        last_id = harness.line.client.get_recent_records()[-1].fruit.id
        advance_until(harness, entered.is_set)
        harness.line.start_batch("lot 1")
        harness.line.set_mode(LineMode.PAUSED)
        harness.line.set_mode(LineMode.SORTING)
        harness.advance_time(0.3)
        assert harness.line.client.get_status().batch_name == "lot 1"
    harness.advance_time(3)
    assert harness.records[last_id].decision.outcome is Outcome.FAULT
    harness.store.flush()
    query = "SELECT min(fruit.id) FROM fruit JOIN batches ON batch = batches.id WHERE name = 'lot 1'"
    assert query_database(harness.records_directory, query)[0][0] > last_id + 1
    assert harness.records[-1].decision.outcome is Outcome.SORTED
    assert not harness.find_missorted_fruit()


def test_command_that_times_out_never_runs(harness):
    with patch.object(WorkerRole.LINE, "timeout_s", 0.01), pytest.raises(InputError, match="did not run the command"):
        harness.line.client.start_batch("lot 1")
    harness.advance_time(0.2)
    assert harness.line.client.get_status().batch_name == ""


def test_command_is_refused_at_once_while_the_line_stops(harness):
    harness.line.client.stop_commands(harness.line)
    with pytest.raises(InputError, match="is stopping"):
        harness.line.client.set_mode(LineMode.PAUSED)


def test_late_test_pulse_is_not_retried_after_a_mode_change(harness):
    harness.advance_time(2)
    harness.line.set_mode(LineMode.PAUSED)
    future, board = harness.line.submit_test_pulse(7, 0.03), harness.stepped_board
    with patch.object(board, "write", (delayed := []).append):
        harness.advance_time(0.25)
    board.write(b"".join(delayed))  # The request now arrives after its start time.
    harness.line.set_mode(LineMode.CLEANING)
    harness.advance_time(1)
    assert "did not fire" in str(future.exception(0))
    assert 7 not in [channel for channel, _, _ in board.get_pulses()]


def test_valve_test_fires_once_and_only_while_paused(harness):
    harness.advance_time(2)
    with pytest.raises(InputError, match="requires mode 'paused'"):
        call_from_other_thread(harness, harness.line.client.fire_test_pulse, 7, 0.03)
    harness.line.set_mode(LineMode.PAUSED)
    call_from_other_thread(harness, harness.line.client.fire_test_pulse, 7, 0.03)
    widths_s = [off_s - on_s for channel, on_s, off_s in harness.stepped_board.get_pulses() if channel == 7]
    assert widths_s == pytest.approx([0.03], abs=0.001)


def test_hung_back_end_stops_the_line_thread_and_raises_the_worker_alarm(harness):
    harness.advance_time(3)
    with ThreadPoolExecutor(1) as executor, block_inference(harness):
        future = executor.submit(harness.advance_time, 5)
        wait_until(lambda: harness.now_s > 4.5)
        with patch.object(WorkerRole.LINE, "timeout_s", 0.5), patch.object(WorkerRole.GRADING, "timeout_s", 0.5):
            wait_until(lambda: "line thread" in harness.line.client.get_status().message)
            status = harness.line.client.get_status()
        assert not future.done() and harness.now_s < 5
    assert status.state is LineState.FAULT and "grading thread" in status.message


@pytest.mark.parametrize("mode", [LineMode.SORTING, LineMode.PAUSED])
def test_exception_in_the_records_thread_fails_the_health_check(harness, mode):
    with serve_metrics(MetricsSettings(port=0), harness.line.client) as url:
        harness.advance_time(2)
        harness.line.set_mode(mode)
        assert httpx.get(f"{url}/health", trust_env=False).status_code == 200
        with patch.object(harness.store._writer, "_commit_statements", side_effect=ZeroDivisionError):
            advance_until(harness, lambda: "worker" in get_alarm_codes(harness))
        response = httpx.get(f"{url}/health", trust_env=False)
        assert 'sorter_alarm{cause="worker"} 1.0' in httpx.get(f"{url}/metrics", trust_env=False).text
    assert response.status_code == 503
    assert "records thread failed with ZeroDivisionError" in response.json()["alarms"][0]["text"]


def test_queue_worker_refuses_tasks_beyond_its_bound():
    worker, released = QueueWorker(WorkerRole.MODEL_LOADING), threading.Event()
    futures = [worker.submit(released.wait) for _ in range(WorkerRole.MODEL_LOADING.queue_size + 1)]
    released.set()
    worker.close()
    assert [future and future.result() for future in futures] == [True] * WorkerRole.MODEL_LOADING.queue_size + [None]
