"""Connects to the diverters for manual tests, and calibrates an outlet's timing."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sorter.actuation.driver import Driver
from sorter.actuation.driver_factory import open_driver
from sorter.actuation.serial_port import format_port_error, open_port
from sorter.errors import InputError
from sorter.settings.diverters import BoardSettings, ModbusSettings, OutletSettings

READY_TIMEOUT_S = 8
MIN_SPEED_RATIO = 1.3


@contextmanager
def connect_driver(settings: BoardSettings | ModbusSettings) -> Iterator[Driver]:
    """Yield a ready driver. Unlike `open_driver`, raise InputError at once if the port cannot be opened."""
    try:
        open_port(settings.port, settings.baud).close()
    except OSError as error:
        raise InputError(format_port_error(settings.port, error)) from error
    with closing(open_driver(settings)) as driver:
        if not driver.wait_until_ready(READY_TIMEOUT_S):
            raise InputError(driver.format_alarms())
        yield driver


def solve_outlet_timing(
    outlet: OutletSettings, first_trial: tuple[float, float], second_trial: tuple[float, float]
) -> tuple[float, float]:
    """Return the true (distance_mm, delay_ms). Each trial is (speed_mm_s, the fruit's overshoot in mm).

    The overshoot due to a wrong distance is constant, and that due to a wrong delay is proportional to the speed.
    """
    (slow_mm_s, slow_overshoot_mm), (fast_mm_s, fast_overshoot_mm) = sorted([first_trial, second_trial])
    if fast_mm_s < MIN_SPEED_RATIO * slow_mm_s:
        raise InputError(
            "The two speeds are too similar to separate distance from delay. Make one about twice the other."
        )
    delay_error_s = (fast_overshoot_mm - slow_overshoot_mm) / (fast_mm_s - slow_mm_s)
    distance_mm = outlet.distance_mm - slow_overshoot_mm + slow_mm_s * delay_error_s
    delay_ms = outlet.delay_ms + delay_error_s * 1000
    if distance_mm <= 0 or round(delay_ms, 1) < 0:
        raise InputError(
            f"These trials give {distance_mm:.0f} mm and {delay_ms:.1f} ms, which is out of range. "
            "Check the signs of the overshoots, and that camera.delay_ms is not too large."
        )
    return distance_mm, abs(delay_ms)
