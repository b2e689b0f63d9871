"""The three commands that serve the console, as a user starts them."""

import json
import subprocess
import sys
from contextlib import contextmanager

import cv2

from sorter.classification.metadata import get_shipped_model_path
from sorter.simulator.hardware import simulate_hardware
from sorter.simulator.looped_belt import LoopedBelt
from tests.service.service_process import wait_until


@contextmanager
def start_command(*arguments):
    """Run `sorter ARGUMENTS` and yield the console's URL, which is printed to stderr if --json is passed."""
    command = [sys.executable, "-m", "sorter", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            is_json = "--json" in arguments
            yield next(line for line in (process.stderr if is_json else process.stdout) if "http://" in line).split()[
                -1
            ]
        finally:
            process.terminate()
            stdout, stderr = process.communicate(timeout=60)
        assert process.returncode == 0 and "Traceback" not in stderr, stderr
        assert not is_json or json.loads(stdout)["frames"]


def test_demo_keeps_batch_and_recipe_after_restart(tmp_path, connect_api):
    with start_command("demo", "--console", "--folder", tmp_path) as url:
        api = connect_api(url)
        api.post("batches", json={"name": "Monday", "recipe": "By length"})
        fruit_count = wait_until(lambda: api.get("batches").json()[0]["fruit"])
    with start_command("demo", "--console", "--folder", tmp_path) as url:
        status, batch = connect_api(url).get("status").json(), connect_api(url).get("batches").json()[0]
    assert (status["batch"], status["recipe_name"], batch["name"]) == ("Monday", "By length", "Monday")
    assert batch["fruit"] >= fruit_count


def test_replay_without_settings_serves_console_and_writes_no_files(tmp_path, connect_api):
    for index, image in enumerate(LoopedBelt(["Ghars"], 2, 110, 0.5, frame_count=48).images):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), image)
    original_paths = set(tmp_path.iterdir())
    with start_command("replay", tmp_path, "--console", "--model", get_shipped_model_path("drawn")) as url:
        api = connect_api(url)
        wait_until(lambda: api.get("status").json()["totals"]["frames"] > 60)
        fruit = wait_until(lambda: api.get("counts").json()["last"])[0]
        assert api.get(f"fruit/{fruit['id']}").json()["measures"]["length_mm"] is None
        assert api.post("valve-test", json={"outlet": "default", "lane": 1}).status_code == 404
        assert api.get("recipes/recipe").json()["in_force"]
    assert set(tmp_path.iterdir()) == original_paths


def test_replay_runs_commands_during_gap_between_frames(tmp_path, connect_api):
    for index, image in enumerate(LoopedBelt(["Ghars"], 2, 110, 0.5, frame_count=3).images):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), image)
    with start_command("replay", tmp_path, "--console", "--fps", 0.1) as url:
        api = connect_api(url)
        assert api.put("mode", json={"mode": "paused"}).status_code == 204
        assert api.get("status").json()["state"] == "paused"


def test_run_serves_console_and_fires_test_pulse(tmp_path, connect_api):
    with simulate_hardware(tmp_path) as hardware:
        hardware.config_path.write_text(hardware.config_path.read_text() + "console: {port: 0}\n")
        with start_command("run", "--config", hardware.config_path, "--json") as url:
            api = connect_api(url)
            wait_until(lambda: api.get("belt").json())
            api.put("mode", json={"mode": "paused"})
            pulse_count = len(hardware.board.get_pulses())
            assert api.post("valve-test", json={"outlet": "Tantboucht", "lane": 2}).status_code == 204
            assert hardware.board.get_pulses()[pulse_count:][-1][0] == 3


def test_demo_rejects_directory_that_it_did_not_create(tmp_path, sorter):
    (tmp_path / "line.yaml").write_text("mm_per_px: 1\n")
    assert "was not created by the demo" in sorter("demo", "--console", "--folder", tmp_path, status=2).stderr
