"""Driver.submit_test_pulse and Driver.close on the board, in simulated time."""

import pytest

from sorter.errors import InputError
from sorter.fruit import Outcome
from sorter.simulator.board_model import HEALTHY_OUTPUT, BoardModel
from tests.actuation.link_harness import HOST_START_S, LinkHarness, SpeedProfile


@pytest.fixture
def harness():
    """The belt has stopped after calibrating the encoder."""
    with LinkHarness(BoardModel(), SpeedProfile((2, 1000), (2.5, 0)), encoder="quadrature") as harness:
        harness.run_for(2)
        assert harness.driver.belt_estimator.encoder.mm_per_count
        yield harness


@pytest.mark.parametrize("is_paused", [False, True])
@pytest.mark.parametrize("stall_s", [0, 0.3])
def test_pulse_fires_once_on_stopped_belt_at_returned_time(harness, is_paused, stall_s):
    if is_paused:
        harness.is_camera_offline = True
        harness.driver.set_healthy(False)
        harness.driver.cancel_pending()
    future = harness.driver.submit_test_pulse(3, 0.05)
    harness.stall_host(stall_s)
    harness.run_for(0.5)
    on_s = future.result(0) - HOST_START_S
    assert harness.get_pulses() == [pytest.approx((3, on_s, on_s + 0.05), abs=0.001)]
    assert harness.outcomes == {}


@pytest.mark.parametrize("elapsed_s", [0, 0.1], ids=["on the host", "on the board"])
def test_cancel_pending_cancels_pulse(harness, elapsed_s):
    future = harness.driver.submit_test_pulse(3, 0.05)
    harness.run_for(elapsed_s)
    harness.driver.cancel_pending()
    harness.run_for(0.5)
    with pytest.raises(InputError, match="cancelled"):
        future.result(0)
    assert harness.get_pulses() == []


def test_late_pulse_is_not_retried_after_caller_cancels_it(harness):
    future = harness.driver.submit_test_pulse(3, 0.05)
    harness.stall_host(0.3)
    assert future.cancel()
    harness.run_for(0.5)
    assert harness.get_pulses() == []


@pytest.mark.parametrize(("channel", "pulse_s", "message"), [(32, 0.05, "channels 0 to 31"), (0, 3, "max_on_ms")])
def test_invalid_pulse_raises_input_error_and_no_alarm(harness, channel, pulse_s, message):
    with pytest.raises(InputError, match=message):
        harness.driver.submit_test_pulse(channel, pulse_s).result(0)
    assert harness.get_alarm_codes() == []


def test_close_switches_outputs_off_and_fails_unfinished_commands(harness):
    future = harness.driver.submit_test_pulse(3, 1.5)
    fruit_id = harness.submit_command(0, 500)
    harness.run_for(0.3)
    assert harness.get_active_outputs() == {3, HEALTHY_OUTPUT}
    harness.driver.close()
    harness.stall_host(0.02)
    assert harness.get_active_outputs() == set()
    assert harness.driver.drain_reports() == [(fruit_id, Outcome.FAULT)]
    with pytest.raises(InputError, match="closed"):
        future.result(0)
