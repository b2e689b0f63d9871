"""Checks the published figures on real and rendered footage, through the command line."""

import csv
import json
import math
import subprocess
import sys
from collections import Counter

import pytest

from sorter.learning.detector.yolo import read_split
from sorter.simulator.board import SimulatedBoard


@pytest.mark.parametrize(
    ("clip", "roi", "expected_counts"),
    [
        ("footage/sweets", "0,300,1280,300", (53, 54)),
        ("footage/parts", "0,50,960,400", (4,)),
        ("footage/parts", None, (4,)),
        ("footage/eggs", "280,90,290,200", range(70, 77)),
        ("footage/pizzas", "440,50,240,120", (11, 12)),
        ("faults/chain", None, range(120, 123)),
    ],
)
def test_real_belt_count_is_in_expected_range(sorter, shared_data, clip, roi, expected_counts):
    result = sorter("replay", shared_data / f"{clip}.mp4", *(["--roi", roi] if roi else []), "--json")
    summary = json.loads(result.stdout)
    print(clip, summary["fruit"], summary["outcomes"])
    assert summary["fruit"] in expected_counts
    assert summary["outcomes"].get("merged", 0) <= 0.2 * summary["fruit"]


@pytest.fixture(scope="module")
def calibration_path(sorter, shared_data, tmp_path_factory):
    directory, output_path = shared_data / "rendered/target", tmp_path_factory.mktemp("rendered") / "camera.yaml"
    sorter("calibrate", *directory.glob("view*.jpg"), "--belt", directory / "belt.jpg", "--out", output_path)
    return output_path


@pytest.fixture
def score_clip(sorter, shared_data, calibration_path, tmp_path):
    def replay_and_score(clip):
        csv_path = tmp_path / "fruit.csv"
        sorter("replay", shared_data / f"{clip}.mp4", "--calibration", calibration_path, "--csv", csv_path)
        score_command = [sys.executable, shared_data.parent / "score.py", csv_path, shared_data / f"{clip}.truth.json"]
        score = json.loads(subprocess.check_output(score_command))
        print(clip, score, dict(Counter(row["outcome"] for row in csv.DictReader(csv_path.read_text().splitlines()))))
        return score

    return replay_and_score


@pytest.mark.parametrize(
    ("clip", "max_size_error_mm", "max_spacing_error_mm"), [("steady", 0.3, 2), ("fast", 0.3, 2), ("rough", 0.5, 4)]
)
def test_rendered_belt_errors_are_within_limits(score_clip, clip, max_size_error_mm, max_spacing_error_mm):
    score = score_clip(f"rendered/{clip}")
    assert score["missed"] == score["extra"] == 0
    assert max(score["length_p95_mm"], score["diameter_p95_mm"]) <= max_size_error_mm
    assert score["spacing_p95_mm"] <= max_spacing_error_mm
    assert score["variety_pct"] >= 95


FIELD_CLIPS = "black bulk cleats modular mono steel syrup wet"
# Known limitations, listed in the manual. These bounds prevent regressions.
KNOWN_LENGTH_LIMITS_MM = {"bulk": 0.7, "modular": 1.1, "steel": 1.0}


@pytest.mark.parametrize("clip", FIELD_CLIPS.split())
def test_field_clip_errors_are_within_limits(score_clip, clip):
    score = score_clip(f"field/{clip}")
    assert score["missed"] + score["extra"] + score["ungraded"] <= 0.02 * score["fruit"]
    assert score["length_p95_mm"] <= KNOWN_LENGTH_LIMITS_MM.get(clip, 0.6)


@pytest.mark.realtime
def test_real_footage_fires_the_simulated_board(sorter, shared_data, tmp_path):
    (tmp_path / "recipe.yaml").write_text("min_confidence: 0\nsort_unknown: yes\nrules: [{outlet: taken}]")
    with SimulatedBoard() as board:
        (tmp_path / "line.yaml").write_text(
            "mm_per_px: 0.6\nrecipe: recipe.yaml\nbelt: {roi: [0, 50, 960, 400]}\n"
            f"board: {{port: {board.port}}}\n"
            "outlets: {taken: {distance_mm: 30, channels: [0], delay_ms: 10, pulse_ms: 100}}"
        )
        arguments = ("--config", tmp_path / "line.yaml", "--realtime", "--json")
        summary = json.loads(sorter("replay", shared_data / "footage" / "parts.mp4", *arguments).stdout)
        print(summary)
        assert len(board.get_pulses()) == summary["outcomes"]["sorted"] == 4


def measure_photos(sorter, *arguments):
    return list(csv.DictReader(sorter("measure", *arguments).stdout.splitlines()))


def get_column(rows, name):
    return [float(row[name]) for row in rows]


def test_pistachio_recall_and_precision_reach_90_percent(sorter, shared_data):
    """A row is a true positive if its centre lies in a labelled box that no other row has matched."""
    rows = measure_photos(sorter, shared_data / "pistachios/images/val", "--mm-per-px", 0.35)
    images, true_positive_count = read_split(shared_data / "pistachios", "val"), 0
    for image in images:
        boxes = image.get_boxes_px(1070, 600).tolist()
        for x, y in ((float(row["x_px"]), float(row["y_px"])) for row in rows if row["file"] == str(image.path)):
            if containing := [box for box in boxes if box[0] <= x <= box[2] and box[1] <= y <= box[3]]:
                boxes.remove(
                    min(containing, key=lambda box: math.hypot(box[0] + box[2] - 2 * x, box[1] + box[3] - 2 * y))
                )
                true_positive_count += 1
    recall, precision = (
        true_positive_count / sum(len(image.shapes) for image in images),
        true_positive_count / len(rows),
    )
    print(f"pistachios: recall {recall:.3f}, precision {precision:.3f}")
    assert min(recall, precision) >= 0.9


def test_lemon_photos_yield_one_object_each(sorter, shared_data):
    photos = list((shared_data / "lemons/val").glob("*/*"))
    counts = Counter(row["file"] for row in measure_photos(sorter, shared_data / "lemons/val", "--mm-per-px", 0.35))
    fruit_counts, empty_counts = (
        [counts[str(path)] for path in photos if (path.parent.name == "empty") == is_empty]
        for is_empty in (False, True)
    )
    print(f"lemons: one object in {fruit_counts.count(1)} of {len(fruit_counts)} photos")
    print(f"lemons: {sum(empty_counts)} objects in {len(empty_counts)} empty photos")
    assert fruit_counts.count(1) >= 0.99 * len(fruit_counts)
    assert sum(empty_counts) <= 1


def test_dates_beside_large_label_have_expected_length(sorter, shared_data):
    rows = measure_photos(sorter, shared_data / "faults/dates-and-label.png", "--mm-per-px", 0.25)
    assert [length for length in get_column(rows, "length_mm") if length < 100] == pytest.approx([35.3] * 6, abs=0.3)


def test_scanned_shapes_have_their_printed_sizes(sorter, shared_data):
    rows = measure_photos(sorter, shared_data / "faults/objects_300dpi.jpg", "--mm-per-px", 0.084667)
    assert get_column(rows, "diameter_mm") == pytest.approx([100, 50, 20, 30], abs=0.3)
    assert get_column(rows, "area_mm2") == pytest.approx([10_000, 2500, 800, 707], rel=0.01)


def test_flax_seeds_count_with_a_small_min_diameter(sorter, shared_data, tmp_path):
    (tmp_path / "line.yaml").write_text("mm_per_px: 0.33\nbelt: {min_diameter_mm: 1}")
    rows = measure_photos(sorter, shared_data / "faults/flax.png", "--config", tmp_path / "line.yaml")
    print("flax:", len(rows))
    assert len(rows) == pytest.approx(250, rel=0.1)


def test_shadow_at_photo_edge_is_not_detected(sorter, shared_data):
    assert len(measure_photos(sorter, shared_data / "faults/shadow-edge.jpg", "--mm-per-px", 0.09)) == 1
