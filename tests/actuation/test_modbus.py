from contextlib import closing

import pytest

from sorter.actuation.driver_factory import open_driver
from sorter.actuation.modbus_driver import CoilSchedule
from sorter.actuation.pulse_planner import PulsePlanner
from sorter.alarms import AlarmCode
from sorter.fruit import Outcome
from sorter.motion import EjectCommand
from sorter.settings.diverters import ModbusSettings
from sorter.tracking.belt_estimator import BeltEstimator
from tests.actuation.realtime_helpers import add_frame, schedule_pulse, sort_one_fruit, wait_until
from tests.actuation.relay_module import RelayModule


def open_modbus_driver(module, **settings):
    return closing(open_driver(ModbusSettings(port=module.port, max_on_ms=10_000, **settings)))


def start_long_pulse(driver, module, channel):
    assert driver.wait_until_ready(60)
    schedule_pulse(driver, channel, 0.3, pulse_s=9)
    wait_until(lambda: module.active_coils, driver)


def simulate_coil_edges(pulses, **setting_values):
    """Run (travel_mm, pulse_s) `pulses` on a belt at 1 m/s. Return the times of coil 0's edges, and the outcomes."""
    settings, outcomes = ModbusSettings(port="unused", **setting_values), {}
    planner = PulsePlanner(settings, BeltEstimator())
    coils = CoilSchedule(settings, planner, lambda command, outcome: outcomes.update({command.fruit_id: outcome}))
    for fruit_id, (travel_mm, pulse_s) in enumerate(pulses):
        coils.add_command(EjectCommand(fruit_id, 0, travel_mm, 0.02, pulse_s))
    add_frame(planner.estimator, -0.01, -10)
    now_s, level, edges_s = 0.0, False, []
    while now_s < 2:
        add_frame(planner.estimator, now_s, now_s * 1000)
        planner.report_frame(now_s)
        levels, next_s = coils.advance_to(now_s)
        edges_s += [now_s] * (levels[0] != level)
        level, now_s = levels[0], min(next_s + 1e-9, now_s + 0.01)
    return edges_s, outcomes


def test_close_pulses_stay_separate_and_overlapping_pulses_merge():
    edges_s, outcomes = simulate_coil_edges([(10, 0.1), (570, 0.1), (720, 0.1), (870, 0.1), (900, 0.1)])
    assert edges_s == pytest.approx([0.5, 0.6, 0.65, 0.75, 0.8, 0.93], abs=1e-6)
    assert outcomes == {0: Outcome.LATE, **dict.fromkeys(range(1, 5), Outcome.SORTED)}


def test_merged_pulses_are_cut_at_max_on_ms():
    edges_s, outcomes = simulate_coil_edges([(570, 0.1), (650, 0.1)], max_on_ms=150)
    assert edges_s == pytest.approx([0.5, 0.65], abs=1e-6)
    assert outcomes == {0: Outcome.SORTED, 1: Outcome.FAULT}


def test_driver_switches_only_its_coils_and_close_switches_them_off():
    with RelayModule() as module:
        module.active_coils = {3, 12, 20}
        with open_modbus_driver(module, first_coil=10, channels=5) as driver:
            assert driver.wait_until_ready(60)
            assert (module.active_coils, driver.channel_count) == ({3, 20}, 5)
            module.edges.clear()
            sort_one_fruit(driver, 4, pulse_s=0.4)
            wait_until(module.get_pulses)
            assert {coil for coil, *_ in module.get_pulses()} == {14}
            schedule_pulse(driver, 1, 0.3, pulse_s=9)
            wait_until(lambda: 11 in module.active_coils, driver)
        assert driver.drain_reports() == [(0, Outcome.FAULT)]
        wait_until(lambda: module.active_coils == {3, 20})


def test_cancel_pending_reports_fault_and_sorting_continues():
    with RelayModule() as module, open_modbus_driver(module) as driver:
        assert driver.wait_until_ready(60)
        schedule_pulse(driver, 0, 100)
        driver.cancel_pending()
        assert driver.drain_reports() == [(0, Outcome.FAULT)]
        sort_one_fruit(driver, 2, pulse_s=0.4)


def test_unresponsive_module_raises_alarm_and_sorting_resumes():
    with RelayModule() as module, open_modbus_driver(module) as driver:
        assert driver.wait_until_ready(60)
        schedule_pulse(driver, 0, 100)
        module.is_disconnected = True
        assert wait_until(driver.drain_reports, driver) == [(0, Outcome.FAULT)]
        [alarm] = driver.get_alarms()
        assert alarm.code is AlarmCode.BOARD_LINK and "Check the wiring" in alarm.message
        module.is_disconnected = False
        sort_one_fruit(driver, 2, pulse_s=0.4)


def test_close_after_lost_reply_switches_coils_off():
    with RelayModule() as module:
        with open_modbus_driver(module) as driver:
            start_long_pulse(driver, module, 1)
            module.is_dropping_replies = True
            [alarm] = wait_until(driver.get_alarms, driver)
        wait_until(lambda: not module.active_coils)
    assert "A valve may be left on" in alarm.message


def test_coils_are_refreshed_during_merged_pulses():
    with RelayModule() as module, open_modbus_driver(module) as driver:
        assert driver.wait_until_ready(60)
        for index in range(90):
            schedule_pulse(driver, 1, 0.5 + index * 0.1, pulse_s=4)
        wait_until(lambda: module.active_coils, driver)
        initial_write_count = module.write_count
        wait_until(lambda: module.write_count > initial_write_count + 2 or not module.active_coils, driver)
        assert len(driver.drain_reports()) < 45


def test_out_of_range_coils_raise_alarm():
    with RelayModule() as module, open_modbus_driver(module, first_coil=500) as driver:
        wait_until(lambda: "error response" in driver.format_alarms())
        assert not driver.wait_until_ready(0)
