import json

import pytest


def test_bench_reports_rates_consistent_with_its_timings(sorter):
    process = sorter("bench", "--size", 640, 480, "--view-mm", 350, "--fps", 10, "--seconds", 0.2, "--json")
    result = json.loads(process.stdout)
    assert result["fruit_per_s"] / result["images_per_s"] == pytest.approx(3 * 30 / 65, rel=0.1)
    assert result["held_speed_mm_s"] == pytest.approx(result["held_frames_per_s"] * 50, abs=3)
