"""Helpers for a driver that runs in real time. None asserts on a duration, so CPU load only slows them."""

import time

from sorter.fruit import Outcome
from sorter.motion import EjectCommand
from sorter.tracking.belt_estimator import MotionStep

SPEED_MM_S = 1000
TIMEOUT_S = 60


def add_frame(estimator, host_s, travel_mm, is_measured=True):
    """Add a frame that shows the belt at `travel_mm`, as the tracker does."""
    if estimator.heading is None:
        estimator.set_geometry("right", chord_mm=10)
    estimator.add_step(host_s, MotionStep(travel_mm - estimator.motion.travel_mm, is_measured, is_measured))


def wait_until(condition, driver=None):
    """Return the first true result of `condition`. Meanwhile `driver` receives a constant belt speed."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while True:
        if driver:
            send_belt_motion(driver)
        if result := condition():
            return result
        assert time.monotonic() < deadline_s, f"timed out after {TIMEOUT_S} s"
        time.sleep(0.01)


def send_belt_motion(driver):
    now_s = time.monotonic()
    add_frame(driver.belt_estimator, now_s, now_s * SPEED_MM_S)
    driver.report_frame()


def schedule_pulse(driver, channel, lead_s, pulse_s=0.05, fruit_id=0):
    """Return the host time at which the valve should open."""
    send_belt_motion(driver)
    on_s = time.monotonic() + lead_s
    driver.submit_command(EjectCommand(fruit_id, channel, (on_s + 0.01 + pulse_s / 2) * SPEED_MM_S, 0.01, pulse_s))
    return on_s


def sort_one_fruit(driver, channel, pulse_s=0.05):
    """Submit commands until one is reported as SORTED."""

    def try_sorting():
        schedule_pulse(driver, channel, 0.3, pulse_s)
        return wait_until(driver.drain_reports, driver) == [(0, Outcome.SORTED)]

    wait_until(try_sorting)
