import json
import re
import time
from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from sorter.settings.diverters import OutletSettings
from sorter.simulator.demo import DemoConfig, run_demo
from sorter.simulator.diverters import PARTIAL_HIT, compute_destinations
from sorter.simulator.layout import GroundTruthFruit
from sorter.simulator.sprites import generate_date_sprites


def test_demo_sorts_fruit_into_the_correct_outlets(sorter, tmp_path):
    result = json.loads(sorter("demo", "--seconds", 5, "--seed", 3, "--video", tmp_path / "v.mp4", "--json").stdout)
    assert result["landed_pct"] >= 99
    assert result["fruit"] == result["laid"] == pytest.approx(5 * 45, abs=10)
    assert cv2.VideoCapture(str(tmp_path / "v.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == result["frames"]


def test_slow_computer_changes_only_the_reported_speed(monkeypatch):
    config = DemoConfig(seconds=1)
    expected = run_demo(config)
    clock_jumps_s = count(step=0.1)  # Each reading of the clock adds 0.1 s.
    slow_time = SimpleNamespace(monotonic=lambda: time.monotonic() + next(clock_jumps_s))
    monkeypatch.setattr("sorter.simulator.demo.time", slow_time)
    result = run_demo(config)
    assert result["images_per_s"] <= 10
    assert (result["simulated_time"], result["keeps_up"]) == (True, False)
    for key in ("frames", "outlets", "outcomes", "landings"):
        assert result[key] == expected[key]


def test_text_output_states_simulated_time_and_speed(sorter):
    output = sorter("demo", "--seconds", 1, "--no-video").stdout
    assert "in simulated time" in output
    images_per_s = float(re.search(r"processed ([\d.]+) images/s, rendering excluded", output)[1])
    assert ("keeps up with" if images_per_s >= 30 else "is too slow for") in output


def test_realtime_demo_is_paced_by_the_camera(sorter):
    """Landings depend on this computer's speed, so they are not checked."""
    result = json.loads(sorter("demo", "--realtime", "--seconds", 1, "--no-video", "--json").stdout)
    assert not result["simulated_time"]
    assert result["seconds"] >= (result["frames"] - 1) / 30
    assert result["fruit"] == result["laid"]


def test_distance_error_makes_fruit_miss_their_outlets(sorter):
    result = json.loads(sorter("demo", "--seconds", 1, "--distance-error-mm", 40, "--no-video", "--json").stdout)
    assert result["outcomes"]["sorted"] > 30
    assert result["landed_pct"] < 10


def test_demo_sorts_photographed_fruit(sorter, shared_data):
    photos = shared_data / "dates9" / "val"
    process = sorter("demo", "--photos", photos, "--seconds", 2, "--fruit-per-s", 10, "--no-video", "--json")
    assert json.loads(process.stdout)["landed_pct"] >= 75


@pytest.mark.parametrize(
    ("pulses", "expected"),
    [
        ([(4, 0.48, 0.50)], ["good", None]),
        ([(4, 0.505, 0.525)], [PARTIAL_HIT, None]),
        ([(4, 0.40, 0.42)], [None, None]),
        ([(5, 0.48, 0.50)], [None, None]),
        ([(9, 0.48, 0.50)], [None, None]),  # No valve is on that channel.
        ([(4, 0.48, 0.60)], ["good", "good"]),
        ([(4, 0.48, 0.50), (4, 0.58, 0.60)], ["good", None]),  # The valve has not recovered.
    ],
)
def test_pulse_diverts_only_fruit_in_the_jet(pulses, expected):
    sprite = next(generate_date_sprites(np.random.default_rng(0)))
    layout = [GroundTruthFruit(sprite, belt_mm, 0, 1, 1 + 0j) for belt_mm in (0, 100)]
    outlet = OutletSettings(distance_mm=500, channels=(4, 5), delay_ms=10, pulse_ms=20, recovery_ms=100)
    assert compute_destinations(layout, {"good": outlet}, pulses, lambda time_s: 1000 * time_s) == expected
