"""200 seeded faults. None may missort a fruit, falsify or lose a record, or prevent recovery."""

import random
import resource
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

from sorter.alarms import AlarmCode
from sorter.fruit import Outcome
from sorter.runtime.frame_monitor import FRAME_TIMEOUT_S
from tests.runtime.line_harness import (
    FRAME_INTERVAL_S,
    MM_PER_COUNT,
    LineHarness,
    get_alarm_codes,
    simulate_covered_lens,
    write_line_config,
)
from tests.service.service_process import query_database

RECOVERY_TIMEOUT_S = 6
MAX_POSITION_ERROR_MM = 20  # Between a record and its ground truth. Fruit are at least 77 mm apart.


def make_image_fault(transform_image):
    return lambda harness: patch.object(harness, "transform_image", transform_image)


def freeze_camera(harness):
    last_image = harness.line.client.get_snapshot().frame.image
    return patch.object(harness, "transform_image", lambda image: last_image)


def disconnect_board(harness):
    return patch.object(harness.stepped_board, "is_connected", False)


@contextmanager
def reset_board(harness):
    with disconnect_board(harness):  # The bootloader does not answer.
        harness.board.reset()
        yield


def fail_backend(harness):
    return patch.object(harness.resources.classifier.backend, "run", side_effect=RuntimeError("lost"))


@contextmanager
def fill_disk(harness):
    """With RLIMIT_FSIZE at 0, the kernel refuses every write to a file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    harness.store.flush()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
        harness.store.add_event("test", "something to write")
        harness.store.flush()
        harness.advance_time(0.15)
        assert "records" in get_alarm_codes(harness)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    harness.store.flush()


@contextmanager
def step_wall_clock(harness):
    harness.wall_clock_offset_s = 0 if harness.wall_clock_offset_s else -3e7
    yield


def stall_host(harness):
    return patch.object(harness, "is_host_stalled", True)


# Name: (context manager that injects it, key of the alarm that it must raise within 1.3 s)
FAULTS = {
    "camera loss": (make_image_fault(lambda image: None), "camera"),
    "camera freeze": (freeze_camera, "picture"),
    "black": (make_image_fault(np.zeros_like), "picture"),
    "covered": (make_image_fault(simulate_covered_lens), "picture"),
    "serial loss": (disconnect_board, "board"),
    "board reset": (reset_board, "board"),
    "back-end error": (fail_backend, "model"),
    "full disk": (fill_disk, None),
    "clock step": (step_wall_clock, None),
    "overload": (stall_host, None),
}


def has_sorted_since(harness, start_s):
    records = harness.line.client.get_recent_records()
    return any(record.driver_outcome is Outcome.SORTED and record.fruit.crossed_host_s > start_s for record in records)


def has_fault_or_database_alarm(harness):
    return any(alarm.is_fault or alarm.code is AlarmCode.DATABASE for alarm in harness.line.client.get_status().alarms)


def inject_faults(harness, rng, round_count):
    """Return (longest recovery time by fault name, (start_s, end_s) of each serial link outage).

    Recovery lasts from the end of a fault to the confirmed pulse for a fruit that crossed after it.
    """
    recovery_times_s, link_outages = {}, []
    harness.advance_time(4)
    for name in (name for _ in range(round_count) for name in rng.sample(list(FAULTS), len(FAULTS))):
        inject_fault, alarm_key = FAULTS[name]
        start_s, duration_s = harness.now_s, rng.choice([rng.uniform(0.05, 0.6), rng.uniform(0.6, 1.8)])
        with inject_fault(harness):
            harness.advance_time(duration_s / 2)
            if alarm_key in ("camera", "picture") and duration_s > 2 * FRAME_TIMEOUT_S and rng.random() < 0.5:
                # The belt changes between 480 and 720 mm/s while there are no valid images.
                harness.images_per_frame = 5 - harness.images_per_frame
            harness.advance_time(duration_s / 2)
            if alarm_key and duration_s > 1.3:
                assert alarm_key in get_alarm_codes(harness), name
        end_s = harness.now_s
        if alarm_key == "board":
            link_outages.append((start_s, end_s))
        while not has_sorted_since(harness, end_s):
            harness.advance_time(FRAME_INTERVAL_S)
            assert harness.now_s - end_s < RECOVERY_TIMEOUT_S, name
        recovery_times_s[name] = max(recovery_times_s.get(name, 0), round(harness.now_s - end_s, 2))
        while has_fault_or_database_alarm(harness):
            harness.advance_time(FRAME_INTERVAL_S)
            assert harness.now_s - end_s < RECOVERY_TIMEOUT_S, name
        harness.advance_time(rng.uniform(0, 0.3))
    return recovery_times_s, link_outages


def find_misrecorded_fruit(harness):
    """Return (record, ground truth, actual outlet) for each record whose outlet is not where the fruit landed."""
    unrecorded = {fruit.belt_mm: (fruit, destination) for fruit, destination in harness.get_destinations()}
    mismatches = []
    for record in harness.records:
        travel_mm = harness.get_travel_mm(record.fruit.crossed_host_s)
        belt_mm = min(unrecorded, key=lambda candidate_mm: abs(candidate_mm - travel_mm))
        assert belt_mm == pytest.approx(travel_mm, abs=MAX_POSITION_ERROR_MM), record.fruit.id
        fruit, destination = unrecorded.pop(belt_mm)
        if record.decision.outlet != (destination or harness.resources.recipe.default_outlet):
            mismatches.append((record, fruit, destination))
    # Fruit that passed without a valid image have no record, and must reach the belt end.
    assert not any(destination for _, destination in unrecorded.values())
    return mismatches


def is_pulse_during_outage(harness, fruit, outlet_name, link_outages):
    """Whether the pulse that diverted `fruit` overlaps a link outage, so that its report could not arrive."""
    outlet = harness.settings.outlets[outlet_name]
    _, on_s, off_s = min(
        (pulse for pulse in harness.stepped_board.get_pulses() if pulse[0] in outlet.channels),
        key=lambda pulse: abs(harness.get_travel_mm(pulse[1]) - outlet.distance_mm - fruit.belt_mm),
    )
    report_latency_s = 0.002
    return any(start_s <= off_s + report_latency_s and on_s <= end_s for start_s, end_s in link_outages)


@pytest.mark.parametrize(("seed", "encoder"), [(1, "none"), (2, "quadrature")])
def test_line_recovers_from_100_faults_with_correct_outlets_and_records(tmp_path, belt, seed, encoder):
    with LineHarness(write_line_config(tmp_path, board={"port": "simulated", "encoder": encoder}), belt) as harness:
        recovery_times_s, link_outages = inject_faults(harness, random.Random(seed), round_count=10)
    link_outages.append((harness.now_s, np.inf))  # Closing the line also ends the link.
    end_s = harness.now_s + 0.01  # The board receives Close and ends its pulses.
    harness.board.run_until(end_s, harness.get_travel_mm(end_s) / MM_PER_COUNT)
    outcomes = Counter(record.decision.outcome.value for record in harness.records)
    diverted_count = sum(destination is not None for _, destination in harness.get_destinations())
    mismatches = find_misrecorded_fruit(harness)
    print(f"\nencoder {encoder}: {dict(outcomes)}; {diverted_count} diverted, {len(mismatches)} without a report")
    print("longest recovery times in seconds:", recovery_times_s)

    assert not harness.find_missorted_fruit()
    for record, fruit, destination in mismatches:
        assert record.decision.outcome is record.driver_outcome is Outcome.FAULT
        assert is_pulse_during_outage(harness, fruit, destination, link_outages)
    assert diverted_count - len(mismatches) == outcomes["sorted"] > 300
    assert max(recovery_times_s.values()) <= 3

    last_fruit_id = harness.line.client.get_recent_records()[-1].fruit.id
    assert [record.fruit.id for record in harness.records] == list(range(1, last_fruit_id + 1))
    totals = harness.line.client.get_status().totals
    assert totals["outcomes"] == outcomes
    assert totals["dropped_frames"] > 0
    directory = harness.records_directory
    assert dict(query_database(directory, "SELECT outcome, count(*) FROM fruit GROUP BY 1")) == outcomes
    assert dict(query_database(directory, "SELECT outcome, sum(fruit) FROM totals GROUP BY 1")) == outcomes
    assert query_database(directory, "SELECT count(*) FROM events WHERE kind = 'clock'") == [(10,)]
