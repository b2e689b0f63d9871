"""The driver's thread and port, in real time."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sorter.actuation.driver_factory import open_driver
from sorter.alarms import AlarmCode
from sorter.fruit import Outcome
from sorter.settings.diverters import BoardSettings
from sorter.simulator.board import SimulatedBoard
from sorter.simulator.board_model import HEALTHY_OUTPUT, BoardModel
from tests.actuation.emulator import HARDWARE_DIRECTORY, FirmwareEmulator, get_active_outputs
from tests.actuation.realtime_helpers import schedule_pulse, sort_one_fruit, wait_until

HOST_SCRIPT = """
import sys
from sorter.actuation.driver_factory import open_driver
from sorter.settings.diverters import BoardSettings
from tests.actuation.realtime_helpers import sort_one_fruit
driver = open_driver(BoardSettings(port=sys.argv[1], max_on_ms=10_000))
driver.set_healthy(True)
while True:
    sort_one_fruit(driver, 5, pulse_s=9)
"""


def open_board_driver(port):
    return closing(open_driver(BoardSettings(port=str(port), heartbeat_ms=10_000, max_on_ms=10_000, max_unseen_s=60)))


def read_active_outputs(board):
    with board.lock_device() as device:
        return get_active_outputs(device)


@pytest.mark.parametrize("device", [BoardModel, FirmwareEmulator])
def test_driver_sorts_and_close_switches_valves_off(device):
    with SimulatedBoard(device=device()) as board, open_board_driver(board.port) as driver:
        assert driver.wait_until_ready(60)
        assert (driver.channel_count, driver.get_alarms()) == (32, [])
        assert driver.belt_estimator.get_encoder_travel_mm(0) is None
        assert driver.get_exposure_time_s(1.5) == 1.5
        sort_one_fruit(driver, 31)
        [(channel, on_s, off_s)] = board.get_pulses()
        assert (channel, off_s - on_s) == (31, pytest.approx(0.05, abs=0.001))
        assert read_active_outputs(board) == set()  # set_healthy has not been called yet.
        driver.set_healthy(True)
        schedule_pulse(driver, 2, 1, pulse_s=9.5)
        wait_until(lambda: read_active_outputs(board) == {2, HEALTHY_OUTPUT}, driver)
        driver.close()
        assert driver.drain_reports() == [(0, Outcome.FAULT)]
        wait_until(lambda: not read_active_outputs(board))
        _, on_s, off_s = board.get_pulses()[-1]
        assert off_s - on_s < 9


@pytest.mark.parametrize("device", [BoardModel, FirmwareEmulator])
def test_cancel_pending_drops_waiting_command_and_completes_active_pulse(device):
    with SimulatedBoard(device=device()) as board, open_board_driver(board.port) as driver:
        assert driver.wait_until_ready(60)
        schedule_pulse(driver, 2, 1, pulse_s=4)
        wait_until(lambda: read_active_outputs(board) == {2}, driver)
        schedule_pulse(driver, 3, 3, fruit_id=1)
        driver.cancel_pending()
        assert wait_until(driver.drain_reports, driver) == [(1, Outcome.FAULT)]
        assert wait_until(driver.drain_reports, driver) == [(0, Outcome.SORTED)]
        sort_one_fruit(driver, 4)
        assert [channel for channel, *_ in board.get_pulses()] == [2, 4]


@pytest.mark.parametrize("device", [BoardModel, FirmwareEmulator])
def test_pulse_of_max_on_ms_is_not_cut_by_fast_clock(device):
    with (
        SimulatedBoard(device=device(), clock_error=0.005) as board,
        closing(open_driver(BoardSettings(port=board.port, heartbeat_ms=10_000, max_on_ms=300))) as driver,
    ):
        assert driver.wait_until_ready(60)
        sort_one_fruit(driver, 1, pulse_s=0.3)
        assert len(board.get_pulses()) == 1


def test_driver_waits_for_missing_port_and_reconnects_after_unplug(tmp_path):
    port_path = tmp_path / "usb-Arduino_Mega"
    with open_board_driver(port_path) as driver:
        wait_until(lambda: "does not exist" in driver.format_alarms())
        assert [alarm.code for alarm in driver.get_alarms()] == [AlarmCode.BOARD_LINK]
        assert driver.channel_count is None and not driver.wait_until_ready(0)
        schedule_pulse(driver, 0, 1)
        assert driver.drain_reports() == [(0, Outcome.FAULT)]
        for _ in range(2):
            with SimulatedBoard(device=FirmwareEmulator()) as board:
                port_path.symlink_to(board.port)
                sort_one_fruit(driver, 1)
                assert [channel for channel, *_ in board.get_pulses()] == [1]
                schedule_pulse(driver, 0, 100, fruit_id=7)
                port_path.unlink()
            assert wait_until(driver.drain_reports, driver) == [(7, Outcome.FAULT)]


def test_busy_port_is_reported_and_not_disturbed(sorter):
    with SimulatedBoard() as board, open_board_driver(board.port) as driver:
        assert driver.wait_until_ready(60)
        schedule_pulse(driver, 0, 1000)
        with ThreadPoolExecutor() as pool:
            second_process = pool.submit(sorter, "board", "fire", 0, "--port", board.port, status=2)
            wait_until(second_process.done, driver)
        assert "in use by another program" in second_process.result().stderr
        assert driver.drain_reports() == [] and board.get_pulses() == []


def test_sigkill_of_host_switches_valves_off():
    with SimulatedBoard(device=FirmwareEmulator()) as board:
        with subprocess.Popen([sys.executable, "-c", HOST_SCRIPT, board.port], cwd=HARDWARE_DIRECTORY.parent) as host:
            try:
                wait_until(lambda: read_active_outputs(board) == {5, HEALTHY_OUTPUT})
            finally:
                host.kill()
        wait_until(lambda: not read_active_outputs(board))
        _, on_s, off_s = board.get_pulses()[-1]
        assert off_s - on_s < 8
        with open_board_driver(board.port) as driver:
            sort_one_fruit(driver, 6)
        assert board.get_pulses()[-1][0] == 6
