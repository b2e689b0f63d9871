"""Both drivers in real time on this machine: each edge's timing error, and the CPU load.

Run `python -m benchmarks.board_live` from the checkout.
"""

import random
import time
from collections import Counter
from contextlib import closing

import numpy as np

from sorter.actuation.driver_factory import open_driver
from sorter.fruit import Outcome
from sorter.settings.diverters import BoardSettings, ModbusSettings
from sorter.simulator.board import SimulatedBoard
from tests.actuation.emulator import FirmwareEmulator
from tests.actuation.realtime_helpers import schedule_pulse, send_belt_motion
from tests.actuation.relay_module import RelayModule

DURATION_S = 20


def run_trial(name, hardware, settings, channel_count, pulses_per_s, pulse_s):
    rng = random.Random(0)
    expected_pulses = []
    with closing(open_driver(settings)) as driver:
        assert driver.wait_until_ready(10)
        time.sleep(2)
        start_s = next_s = time.monotonic()
        cpu_s = time.process_time()
        while (now_s := time.monotonic()) < start_s + DURATION_S + 1:
            while next_s < min(now_s, start_s + DURATION_S):
                channel = len(expected_pulses) % channel_count
                expected_pulses.append(
                    (channel, schedule_pulse(driver, channel, next_s - now_s + 0.5, pulse_s, len(expected_pulses)))
                )
                next_s += rng.uniform(0.5, 1.5) / pulses_per_s
            send_belt_motion(driver)
            time.sleep(1 / 60)
        cpu_fraction = (time.process_time() - cpu_s) / (now_s - start_s)
    outcomes = dict(driver.drain_reports())
    fired = sorted(pulse for index, pulse in enumerate(expected_pulses) if outcomes[index] is Outcome.SORTED)
    pairs = zip(fired, sorted(hardware.get_pulses()), strict=True)
    errors_ms = 1000 * np.abs(
        [(on_s - expected_s, off_s - expected_s - pulse_s) for (_, expected_s), (_, on_s, off_s) in pairs]
    )
    median_ms, p99_ms, worst_ms = np.percentile(errors_ms, [50, 99, 100])
    print(
        f"{name}, {pulses_per_s} pulses/s: {dict(Counter(outcome.value for outcome in outcomes.values()))}; "
        f"edge error median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms, worst {worst_ms:.2f} ms; "
        f"{cpu_fraction:.0%} of a core with the simulated hardware",
        flush=True,
    )


def main():
    for name, device, pulses_per_s in (("firmware", FirmwareEmulator(), 200), ("simulated board", None, 45)):
        with SimulatedBoard(device=device) as board:
            run_trial(name, board, BoardSettings(port=board.port), 16, pulses_per_s, 0.02)
    for baud in (9600, 115_200):
        with RelayModule(baud) as module:
            run_trial(f"Modbus at {baud} baud", module, ModbusSettings(port=module.port, baud=baud), 8, 5, 0.15)


if __name__ == "__main__":
    main()
