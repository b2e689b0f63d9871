"""The running line's modes, alarms and recordings, in simulated time."""

import json
from contextlib import closing
from unittest.mock import patch

import cv2
import pytest

from sorter.fruit import Outcome
from sorter.records.comparison import BaselineComparison
from sorter.records.csv_writer import BELT_COLUMNS, create_csv, make_belt_row
from sorter.records.frame_recorder import FrameRecorder
from sorter.runtime.rate_increase import RateIncreaseDetector
from sorter.runtime.resources import replace_recipe_and_model
from sorter.runtime.status import LineMode, LineState
from sorter.settings.service import RecordsSettings
from sorter.simulator.board_model import extract_pulses
from sorter.simulator.looped_belt import LoopedBelt
from tests.runtime.line_harness import (
    LENGTH_RECIPE_YAML,
    VARIETIES,
    LineHarness,
    get_alarm_codes,
    simulate_covered_lens,
    write_line_config,
)
from tests.service.service_process import read_csv_rows


@pytest.mark.parametrize("encoder", ["none", "quadrature"])
@pytest.mark.parametrize("mode", [LineMode.CLEANING, LineMode.PAUSED])
def test_cleaning_and_pause_disable_the_valves_and_accept_a_changed_belt(tmp_path, belt, encoder, mode):
    with LineHarness(write_line_config(tmp_path, board={"port": "simulated", "encoder": encoder}), belt) as harness:
        harness.advance_time(6)
        session = harness.line.driver._link.session
        harness.line.set_mode(mode)
        harness.advance_time(0.05)
        pulse_count, fruit_count = (
            len(extract_pulses(harness.board.edges)),
            harness.line.client.get_recent_records()[-1].fruit.id,
        )
        assert len(harness.records) == fruit_count
        harness.advance_time(2)
        harness.transform_image = simulate_covered_lens
        harness.advance_time(2)
        assert (harness.line.client.get_status().state.value, get_alarm_codes(harness)) == (mode.value, set())
        assert (len(extract_pulses(harness.board.edges)), len(harness.records)) == (pulse_count, fruit_count)

        harness.transform_image = lambda image: cv2.multiply(image, (0.45, 0.6, 0.6, 0))
        harness.line.set_mode(LineMode.SORTING)
        harness.advance_time(6)
        assert (harness.line.client.get_status().state, get_alarm_codes(harness)) == (LineState.SORTING, set())
        assert len(extract_pulses(harness.board.edges)) > pulse_count + 15
        assert harness.line.driver._link.session is session  # Opening the port again would restart an Arduino.
        assert not harness.find_missorted_fruit()


def test_belt_color_change_while_sorting_raises_an_alarm_and_is_then_accepted(tmp_path, belt):
    with LineHarness(write_line_config(tmp_path), belt) as harness:
        harness.advance_time(4)
        harness.transform_image = lambda image: image // 2
        harness.advance_time(0.8)
        assert get_alarm_codes(harness) == {"picture"}
        harness.advance_time(5)
        assert get_alarm_codes(harness) == {"light"}
        assert harness.records[-1].decision.outcome is Outcome.SORTED
        assert not harness.find_missorted_fruit()


def test_rate_detector_reports_only_a_sudden_increase():
    steady, sudden, alarm_indices = RateIncreaseDetector(25), RateIncreaseDetector(25), []
    for index in range(5000):
        steady.add_sample(index % 10 < 6)
        assert not steady.has_increased
        sudden.add_sample(index % 10 < (5 if 1000 <= index < 4000 else 1))
        alarm_indices += [index] if sudden.has_increased else []
    assert (
        1050 < alarm_indices[0] < 1100
        and 4000 < alarm_indices[-1] < 4100
        and len(alarm_indices) == alarm_indices[-1] - alarm_indices[0] + 1
    )


@pytest.fixture(scope="module")
def wide_belt():
    return LoopedBelt(VARIETIES, lane_count=3, pitch_mm=75, mm_per_px=0.8, frame_count=120, seed=1)


def test_increased_unsure_and_reject_rates_raise_alarms(tmp_path, wide_belt):
    config_path = write_line_config(tmp_path, lanes=3, mm_per_px=0.8)
    (tmp_path / "recipe.yaml").write_text(LENGTH_RECIPE_YAML.replace("min_confidence: 0", "min_confidence: 0.3"))
    with LineHarness(config_path, wide_belt) as harness:
        harness.images_per_frame, backend = 3, harness.resources.classifier.backend
        harness.advance_time(11)
        assert not get_alarm_codes(harness)
        run_with_low_confidence = lambda inputs, run=backend.run: {name: 0.2 * out for name, out in run(inputs).items()}  # noqa: E731
        with patch.object(backend, "run", run_with_low_confidence):
            harness.advance_time(2)
        assert get_alarm_codes(harness) == {"unsure"}
        harness.advance_time(5)
        assert not get_alarm_codes(harness)
        # The shift puts the fruit across the lane edges.
        harness.transform_image = lambda image: cv2.copyMakeBorder(image[40:], 0, 40, 0, 0, cv2.BORDER_WRAP)
        harness.advance_time(3)
        assert "rejects" in get_alarm_codes(harness)


def test_recording_replays_deterministically_and_matches_the_live_run(tmp_path, wide_belt, sorter):
    recording, live_csv = tmp_path / "recording", tmp_path / "live.csv"
    config_path = write_line_config(
        tmp_path, lanes=3, mm_per_px=0.8, board={"port": "simulated", "encoder": "quadrature"}
    )
    (other_recipe := tmp_path / "other.yaml").write_text(LENGTH_RECIPE_YAML.replace("37", "47"))
    recorder = FrameRecorder(RecordsSettings(alarm_seconds=2, alarm_clips=1), tmp_path / "alarms", recording)
    with closing(recorder), LineHarness(config_path, wide_belt, recorder) as harness:
        harness.advance_time(6)
        harness.line.set_resources(replace_recipe_and_model(harness.line.resources, other_recipe, None))
        for transform_image in (lambda image: None, simulate_covered_lens):
            harness.advance_time(3)
            with patch.object(harness, "transform_image", transform_image):
                harness.advance_time(1)
        harness.advance_time(3)
    with create_csv(live_csv, BELT_COLUMNS) as writer:
        for record in harness.records:
            writer.write_row(make_belt_row(record, 0))
    assert read_csv_rows(recording / "frames.csv")[-1]["encoder_mm"]
    for path in (config_path, other_recipe, tmp_path / "recipe.yaml"):
        path.unlink()

    sorter("replay", recording, "--csv", first_csv := tmp_path / "first.csv")
    sorter("replay", recording, "--csv", second_csv := tmp_path / "second.csv", "--expect", first_csv)
    assert first_csv.read_bytes() == second_csv.read_bytes()
    rows = read_csv_rows(first_csv)
    assert len(rows) == len(harness.records) > 250
    comparison = BaselineComparison(live_csv)
    for row in rows:
        comparison.add_row(row)
    # A replay has no board that could report a command as late.
    changes = [change for change in comparison.find_changes() if "late →" not in change or "variety" in change]
    print(f"{len(changes)} of {len(rows)} fruit graded otherwise than live: {changes}")
    assert len(changes) <= 0.01 * len(rows)

    other_recipe.write_text("rules: [{outlet: Tantboucht}]\nmin_confidence: 0")
    stdout = sorter("replay", recording, "--recipe", other_recipe, "--expect", first_csv, status=1).stdout
    assert stdout.count("outlet Degla Baida → Tantboucht") == sum(row["outlet"] == "Degla Baida" for row in rows) > 20

    [clip] = (tmp_path / "alarms").iterdir()
    assert clip.name.startswith("000002-") and clip.name.endswith("-picture")
    assert 40 <= json.loads(sorter("replay", clip, "--json").stdout)["frames"] <= 41
