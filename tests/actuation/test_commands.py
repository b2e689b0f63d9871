import json
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

from sorter.actuation.camera_delay import compute_camera_timing
from sorter.cli import main
from sorter.errors import InputError
from sorter.simulator.board import SimulatedBoard
from sorter.simulator.stream import SimulatedStream
from tests.actuation.emulator import FirmwareEmulator
from tests.actuation.relay_module import RelayModule

OUTLETS_YAML = "outlets:\n  large: {distance_mm: 800, channels: [3], delay_ms: 10, pulse_ms: 20}\n"


@pytest.fixture
def write_config(tmp_path):
    def write_file(text):
        (tmp_path / "line.yaml").write_text(text)
        return str(tmp_path / "line.yaml")

    return write_file


def format_board_yaml(port):
    return f"board: {{port: {port}, heartbeat_ms: 10000, encoder: quadrature}}\n"


def test_fire_pulses_channel_of_simulated_board(sorter):
    command = [sys.executable, "-m", "sorter", "board", "simulate"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as simulator_process:
        try:
            result = sorter(
                "board", "fire", 17, "--port", simulator_process.stdout.readline().strip(), "--pulse-ms", 30
            )
            assert result.stdout == "Fired channel 17 for 30 ms.\n"
            assert simulator_process.stdout.readline().startswith("channel 17: ")
        finally:
            simulator_process.kill()


def test_walk_fires_every_channel_and_names_outlets(sorter, write_config):
    with SimulatedBoard(device=FirmwareEmulator("uno")) as board:
        result = sorter(
            "board", "walk", "--config", write_config(format_board_yaml(board.port) + OUTLETS_YAML), "--pause-s", 0
        )
        assert [channel for channel, *_ in board.get_pulses()] == list(range(8))
    assert result.stdout.splitlines()[3] == "Fired channel 3 (large, lane 1) for 100 ms."


def test_fire_pulses_modbus_coil(sorter, write_config):
    with RelayModule() as module:
        sorter("board", "fire", 6, "--config", write_config(f"modbus: {{port: {module.port}}}"), "--pulse-ms", 400)
    assert [coil for coil, *_ in module.get_pulses()] == [6]


def test_encoder_prints_counts_and_alarms(sorter, write_config):
    with SimulatedBoard(encoder=lambda host_s: -2000 * host_s) as board:
        with board.lock_device() as device:
            device.set_switches(bin_full=True)
        result = sorter("board", "encoder", "--config", write_config(format_board_yaml(board.port)), "--seconds", 1.5)
    last_line = result.stdout.splitlines()[-1]
    assert int(last_line.split()[0]) < -1000
    assert last_line.endswith("A bin is full. Empty the bin.")


def test_invalid_port_settings_channel_or_stop_input_exits_with_error(sorter, write_config, tmp_path):
    assert "does not exist" in sorter("board", "fire", 0, "--port", tmp_path / "none", status=2).stderr
    assert "Check its name" in sorter("board", "fire", 0, "--port", write_config("a file"), status=2).stderr
    assert "either --config" in sorter("board", "walk", status=2).stderr
    assert "names no diverters" in sorter("board", "walk", "--config", write_config(OUTLETS_YAML), status=2).stderr
    with SimulatedBoard() as board:
        config_path = write_config(format_board_yaml(board.port))
        assert "channels 0 to 31" in sorter("board", "fire", 32, "--config", config_path, status=2).stderr
        with board.lock_device() as device:
            device.set_switches(stop=True)
        assert "stop input" in sorter("board", "fire", 0, "--config", config_path, status=2).stderr
        assert board.get_pulses() == []


@pytest.mark.parametrize(
    ("name", "answers", "status", "expected"),
    [
        # The true values are 812 mm and 18 ms, so at speed v the overshoot is -12 mm + v × 8 ms.
        ("large", "500\n-8\n2000\n4\n", 0, "distance_mm: 812.0\ndelay_ms: 18.0\n"),
        ("large", "1000\n3\n1100\n4\n", 2, "too similar"),
        ("large", "500\n0\n1500\n-30\n", 2, "out of range"),
        ("lrage", "", 2, "Did you mean 'large'?"),
    ],
)
def test_outlet_solves_distance_and_delay_or_rejects_trials(write_config, name, answers, status, expected):
    result = CliRunner().invoke(
        main, ["board", "outlet", name, "--config", write_config(format_board_yaml("x") + OUTLETS_YAML)], answers
    )
    assert result.exit_code == status
    assert expected in result.output


class LampStream(SimulatedStream):
    """Shows a lamp on channel 3, and sends each frame 300 ms after its exposure."""

    def __init__(self, board):
        lamp_on_image = np.full((120, 160, 3), 40, np.uint8)
        lamp_on_image[48:56, 72:80] = 240
        super().__init__([lamp_on_image], 50)
        self._board = board

    @property
    def fault(self):
        exposure_s = time.monotonic() - 0.3
        return None if any(on_s <= exposure_s < off_s for _, on_s, off_s in self._board.get_pulses()) else "black"

    @fault.setter
    def fault(self, _):
        pass


def test_camera_delay_measures_stream_latency(sorter, write_config):
    with SimulatedBoard() as board, LampStream(board) as stream:
        config_path = write_config(
            format_board_yaml(board.port) + f"camera: {{source: '{stream.url}', delay_ms: 200, timeout_s: 60}}"
        )
        result = sorter("board", "camera-delay", "--config", config_path, "--channel", 3, "--flashes", 6, "--json")
    timing = json.loads(result.stdout)
    assert (timing["delay_ms"], timing["frames_per_s"]) == (pytest.approx(300, abs=80), pytest.approx(50, abs=2))


def test_camera_delay_reports_camera_error_before_firing(sorter, write_config):
    with SimulatedBoard() as board, LampStream(board) as stream:
        config_path = write_config(format_board_yaml(board.port) + f"camera: {{source: '{stream.url}', width_px: 640}}")
        assert (
            "gives 160×120" in sorter("board", "camera-delay", "--config", config_path, "--channel", 3, status=2).stderr
        )
        assert board.get_pulses() == []


@pytest.mark.parametrize("seed", range(5))
def test_camera_timing_has_subframe_precision(seed):
    rng = np.random.default_rng(seed)
    exposures_s = np.delete(np.arange(0, 20, 1 / 60), rng.integers(0, 1200, 10))
    flashes_s = 0.5 + np.cumsum(rng.uniform(0.4, 0.5, 40))
    flash_ages_s = exposures_s[:, None] - flashes_s
    thumbnails = rng.integers(30, 50, (len(exposures_s), 8, 8), np.uint8)
    timestamps_s = exposures_s + 0.033 + rng.uniform(-0.002, 0.002, len(exposures_s))
    timestamps_s[[300, 700]] += 0.012  # A delay of most of a frame interval must not count as a dropped frame.
    with pytest.raises(InputError, match="saw 0 of 40"):
        compute_camera_timing(timestamps_s, thumbnails, flashes_s)
    thumbnails[((flash_ages_s >= 0) & (flash_ages_s < 0.15)).any(axis=1), 2, 5] = 200
    timing = compute_camera_timing(timestamps_s, thumbnails, flashes_s)
    assert timing.delay_ms == pytest.approx(33, abs=1.5)
    assert (timing.jitter_ms, timing.frames_per_s) == (pytest.approx(2, abs=0.2), 60)
