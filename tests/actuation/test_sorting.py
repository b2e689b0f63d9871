"""BoardDriver against the compiled firmware, through a pseudo-terminal, in simulated time."""

import numpy as np
import pytest

from sorter.actuation import wire
from sorter.alarms import AlarmCode
from sorter.fruit import Outcome
from sorter.simulator.board_model import HEALTHY_OUTPUT, TRIGGER_OUTPUT, BoardModel
from tests.actuation import scenarios
from tests.actuation.emulator import FirmwareEmulator
from tests.actuation.link_harness import HOST_START_S, MM_PER_COUNT, LinkHarness, SpeedProfile, UsbConfig

with_and_without_encoder = pytest.mark.parametrize("encoder", ["none", "quadrature"])
CONSTANT_SPEED = SpeedProfile((0, 1000))


def assert_sorting_resumes(harness):
    harness.run_for(2.5)
    assert harness.driver.get_alarms() == []
    harness.device.edges.clear()
    harness.commands, harness.outcomes = {}, {}
    harness.feed_fruit(0.5, 50, 8)
    harness.run_for(1)
    assert set(harness.count_outcomes()) == {Outcome.SORTED}
    assert harness.compute_position_errors_mm().max() <= 1


@with_and_without_encoder
@pytest.mark.parametrize(
    ("usb_config", "has_stalls", "clock_error"),
    [
        (UsbConfig(), False, 0.005),
        (UsbConfig(latency_timer_s=0.016), True, -0.005),
        (UsbConfig(reply_delay_s=0.016), True, 0.005),
    ],
    ids=["plain", "adapter timer and stalls", "slow replies and stalls"],
)
def test_200_pulses_per_second_meet_edge_and_position_limits(encoder, usb_config, has_stalls, clock_error):
    harness = scenarios.run_full_rate(FirmwareEmulator(), encoder, usb_config, 5, has_stalls, clock_error)
    assert set(harness.count_outcomes()) == {Outcome.SORTED}
    assert len(harness.commands) > 950
    assert scenarios.compute_edge_errors_s(harness).max() <= 50e-6
    assert np.percentile(harness.compute_position_errors_mm(), 99) <= 1
    requests = harness.get_pulse_requests()
    assert {request.base for request in requests} == {
        wire.TimeBase.TICKS if encoder == "none" else wire.TimeBase.COUNTS
    }
    # The counter of the requests' time base has wrapped during the run.
    assert requests[0].at > 2**31 > requests[-1].at


@pytest.mark.parametrize(("encoder", "limit_mm"), [("none", 7.5), ("single", 2.5), ("quadrature", 2)])
@pytest.mark.parametrize("seed", range(2))
def test_speed_ramps_and_stop_meet_position_limit(encoder, limit_mm, seed):
    harness = scenarios.run_speed_ramps(FirmwareEmulator(), encoder, seed)
    assert harness.compute_position_errors_mm().max() <= limit_mm
    stop_position_mm = harness.speed_profile.get_travel_mm(9)
    assert harness.count_outcomes()[Outcome.SORTED] > 140
    # Only a fruit that stops directly at its diverter may be unsorted; those that stop before it are sorted.
    unsorted = [
        command for command in harness.commands.values() if harness.outcomes[command.fruit_id] is not Outcome.SORTED
    ]
    assert all(abs(command.travel_mm - stop_position_mm) < 10 for command in unsorted)


def test_pulses_over_lossy_link_fire_once_each():
    """benchmarks/board.py runs ten times as many."""
    harness = scenarios.run_lossy_link(FirmwareEmulator(), 10_000)
    outcomes = harness.count_outcomes()
    assert outcomes.keys() <= {Outcome.SORTED, Outcome.LATE}
    assert outcomes[Outcome.SORTED] >= 0.999 * len(harness.commands) >= 9_990
    assert harness.compute_position_errors_mm().max() <= 1.5


@pytest.mark.parametrize("device", [BoardModel, lambda: FirmwareEmulator("uno-active-low")], ids=["model", "uno"])
def test_commands_beyond_slot_count_are_queued_on_host(device):
    with LinkHarness(device(), CONSTANT_SPEED) as harness:
        harness.feed_fruit(2, 3, 8, pulse_s=0.005)  # Over 160 are within the horizon at once.
        harness.run_for(1)
    assert set(harness.count_outcomes()) == {Outcome.SORTED}
    assert harness.compute_position_errors_mm().max() <= 1


@with_and_without_encoder
def test_no_pulse_fires_below_min_speed_or_in_reverse(encoder):
    profile = SpeedProfile((0, 1000), (3, 1000), (4, 30), (6, 30), (7, -500), (9, -500), (10, 1000))
    with LinkHarness(FirmwareEmulator(), profile, encoder=encoder) as harness:
        harness.run_for(1.5)
        slow_fruit_id = harness.submit_command(0, profile.get_travel_mm(5) - profile.get_travel_mm(2.5))
        reversed_fruit_id = harness.submit_command(1, 1200)
        harness.run_for(9)
    assert harness.outcomes == {slow_fruit_id: Outcome.STOPPED, reversed_fruit_id: Outcome.SORTED}
    assert harness.compute_position_errors_mm().max() <= 1


def test_command_past_its_deadline_is_late():
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED) as harness:
        outcomes = {
            harness.submit_command(0, -50): Outcome.LATE,
            harness.submit_command(1, 15): Outcome.LATE,
            harness.submit_command(2, 30): Outcome.SORTED,
        }
        harness.run_for(0.5)
    assert harness.outcomes == outcomes
    assert harness.compute_position_errors_mm().max() <= 1


@pytest.mark.parametrize("vision_fault", ["camera offline", "unmeasured", "unhealthy"])
@with_and_without_encoder
def test_vision_fault_stops_pulses_unless_encoder_is_calibrated(encoder, vision_fault):
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED, encoder=encoder) as harness:
        harness.run_for(1.5)
        fruit_id = harness.submit_command(0, 3000)
        assert HEALTHY_OUTPUT in harness.get_active_outputs()
        harness.is_camera_offline = vision_fault == "camera offline"
        harness.is_motion_measured = vision_fault != "unmeasured"
        harness.driver.set_healthy(vision_fault != "unhealthy")
        harness.run_for(3.5)
    assert harness.outcomes == {fruit_id: Outcome.FAULT if encoder == "none" else Outcome.SORTED}
    assert harness.compute_position_errors_mm().max(initial=0) <= 1
    assert (HEALTHY_OUTPUT in harness.get_active_outputs()) == (vision_fault == "unmeasured")


def test_unmeasured_belt_is_extrapolated_at_last_speed():
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED) as harness:
        harness.submit_command(0, 1500)
        harness.is_motion_measured = False
        harness.run_for(2)
    assert harness.outcomes == {0: Outcome.SORTED}


def test_encoder_scale_is_calibrated_from_noisy_images():
    with LinkHarness(
        FirmwareEmulator(), CONSTANT_SPEED, UsbConfig(latency_timer_s=0.016), encoder="quadrature"
    ) as harness:
        estimator = harness.driver.belt_estimator
        assert estimator.get_encoder_travel_mm(HOST_START_S + harness.now_s) is None
        harness.noise_mm = 2  # Equivalent to 2 ms of timestamp jitter.
        harness.feed_fruit(10, 50, 8)
        harness.run_for(1)
    assert estimator.encoder.mm_per_count == pytest.approx(MM_PER_COUNT, rel=0.002)
    step_mm = estimator.get_encoder_travel_mm(HOST_START_S + harness.now_s) - estimator.get_encoder_travel_mm(
        HOST_START_S + harness.now_s - 0.5
    )
    assert step_mm == pytest.approx(500, abs=1.5)
    assert harness.driver.get_alarms() == []
    assert np.percentile(harness.compute_position_errors_mm(), 95) <= 2


@pytest.mark.parametrize(("travel_ratio", "message"), [(0, "less than one count"), (0.9, "slip"), (-1, "backwards")])
def test_encoder_fault_raises_alarm_and_images_time_pulses(travel_ratio, message):
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED, encoder="quadrature") as harness:
        harness.feed_fruit(2, 50, 8)
        harness.encoder_travel_ratio = travel_ratio
        harness.feed_fruit(3, 50, 8)
        harness.run_for(1)
        assert harness.get_alarm_codes() == [AlarmCode.ENCODER]
        assert message in harness.driver.format_alarms()
        assert 0 < harness.count_outcomes()[Outcome.FAULT] < 25
        assert list(harness.outcomes.values())[-20:] == [Outcome.SORTED] * 20
        assert harness.compute_position_errors_mm().max() <= 25  # Half a fruit, until the slip is detected.
        harness.encoder_travel_ratio = 1
        assert_sorting_resumes(harness)


@pytest.mark.parametrize(
    ("mm_per_count", "message"), [(1, None), (2, None), (6, "fit a finer one"), (-2, "Swap its A and B")]
)
def test_coarse_or_reversed_encoder_is_calibrated_or_rejected(mm_per_count, message):
    harness = LinkHarness(BoardModel(), SpeedProfile((2, 1000), (3, 300)), encoder="quadrature")
    harness.encoder_travel_ratio = MM_PER_COUNT / mm_per_count
    with harness:
        harness.run_for(2.5)
        harness.feed_fruit(3, 40, 8, distance_mm=300)
        harness.run_for(1.5)
    assert set(harness.count_outcomes()) == {Outcome.SORTED}
    if message:
        assert message in harness.driver.format_alarms()
        assert harness.compute_position_errors_mm().max() <= 1
    else:
        assert harness.driver.belt_estimator.encoder.mm_per_count == pytest.approx(mm_per_count, rel=0.005)
        assert harness.compute_position_errors_mm().max() <= mm_per_count


@with_and_without_encoder
def test_host_death_switches_valves_off_and_new_host_sorts(encoder):
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED, encoder=encoder) as harness:
        harness.feed_fruit(2, 50, 7)
        harness.submit_command(7, 1000, pulse_s=1.9)
        harness.run_for(0.2)
        assert {7, HEALTHY_OUTPUT} <= harness.get_active_outputs()
        harness.stall_host(1.02)
        assert harness.get_active_outputs() == set()
        harness.start_host()
        assert_sorting_resumes(harness)


def test_new_host_closes_stale_session():
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED, heartbeat_ms=10_000) as harness:
        harness.submit_command(0, 400)
        harness.run_for(0.1)
        harness.start_host()
        harness.run_for(1)
        assert harness.get_pulses() == []
        assert_sorting_resumes(harness)


@with_and_without_encoder
@pytest.mark.parametrize("fault", ["reset", "simulate_hang", "long stall"])
def test_lost_session_faults_pending_commands_and_sorting_resumes(encoder, fault):
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED, encoder=encoder) as harness:
        harness.run_for(1.5)
        harness.submit_command(0, 500, pulse_s=0.9)
        harness.submit_command(1, 1500)
        harness.submit_command(2, 3000)
        harness.run_for(0.1)
        assert 0 in harness.get_active_outputs()
        if fault == "long stall":
            harness.stall_host(1.1)
        else:
            getattr(harness.device, fault)()
        harness.run_for(0.05)
        assert harness.get_active_outputs() == set()
        assert list(harness.outcomes.values())[-2:] == [Outcome.FAULT] * 2
        assert len(harness.outcomes) == 3
        harness.run_for(1)
        assert len(harness.get_pulses()) == 1
        assert_sorting_resumes(harness)


def test_each_input_raises_its_own_alarm_until_resumed():
    with LinkHarness(FirmwareEmulator(), CONSTANT_SPEED) as harness:
        harness.submit_command(0, 300)
        harness.submit_command(1, 5000)
        harness.run_for(0.1)
        harness.device.set_switches(stop=True, air_low=True, bin_full=True)
        harness.feed_fruit(0.5, 50, 8)
        harness.run_for(0.1)
        assert harness.get_alarm_codes() == [AlarmCode.STOP_INPUT, AlarmCode.AIR_PRESSURE, AlarmCode.BIN_FULL]
        assert set(harness.count_outcomes()) == {Outcome.FAULT}
        assert harness.get_pulses() == [] and harness.get_active_outputs() == set()
        harness.device.set_switches(resume=True)
        assert_sorting_resumes(harness)


@pytest.mark.parametrize(("channel", "pulse_s", "message"), [(8, 0.02, "channels 0 to 7"), (0, 0.2, "max_on_ms")])
def test_invalid_command_is_fault_and_raises_alarm(channel, pulse_s, message):
    with LinkHarness(FirmwareEmulator("uno"), CONSTANT_SPEED, max_on_ms=100) as harness:
        harness.submit_command(channel, 300, pulse_s=pulse_s)
        harness.run_for(0.6)
    assert harness.outcomes == {0: Outcome.FAULT}
    assert harness.get_pulses() == []
    assert harness.get_alarm_codes() == [AlarmCode.INVALID_OUTLET]
    assert message in harness.driver.format_alarms()


def test_triggered_frame_gets_exact_time_and_encoder_travel():
    with LinkHarness(
        FirmwareEmulator(),
        SpeedProfile((0.4, 0), (0.6, 2000)),
        UsbConfig(latency_timer_s=0.016),
        encoder="quadrature",
        trigger_hz=60,
    ) as harness:
        harness.run_for(3)
    triggers_s = [
        edge.board_s / harness.board_clock_rate
        for edge in harness.device.edges
        if edge.output == TRIGGER_OUTPUT and edge.is_on
    ][-30:]
    exposures_s = [
        harness.driver.get_exposure_time_s(HOST_START_S + time_s + harness.rng.uniform(-0.007, 0.007))
        for time_s in triggers_s
    ]
    assert np.subtract(exposures_s, HOST_START_S) == pytest.approx(triggers_s, abs=0.0003)
    errors_mm = [
        harness.driver.belt_estimator.get_encoder_travel_mm(time_s)
        - harness.speed_profile.get_travel_mm(time_s - HOST_START_S)
        for time_s in exposures_s
    ]
    assert np.ptp(errors_mm) <= 2 * MM_PER_COUNT
