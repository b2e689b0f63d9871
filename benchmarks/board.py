"""The diverter board's figures: the compiled Mega firmware in simavr, driven by BoardDriver.

Time is simulated, so the figures do not depend on the machine. Run `python -m benchmarks.board` from the checkout.
"""

from collections import Counter
from itertools import product

import numpy as np

from sorter.simulator.board_model import extract_pulses
from tests.actuation import scenarios
from tests.actuation.emulator import FirmwareEmulator
from tests.actuation.link_harness import UsbConfig
from tests.actuation.protocol_harness import ProtocolHarness

ENCODERS = ("none", "quadrature")
LINK_CONFIGS = {
    "plain link": (UsbConfig(), False),
    "16 ms adapter timer, 200 ms stalls": (UsbConfig(latency_timer_s=0.016), True),
    "every reply 16 ms late, 200 ms stalls": (UsbConfig(reply_delay_s=0.016), True),
}
BELT_PROFILES = {
    "ramps and a stop": (scenarios.RAMP_SPEED_POINTS, 0.1),
    "a stop and a restart at 5 m/s²": (((0, 1500), (6, 1500), (6.3, 0), (7, 0), (7.3, 1500)), 0.1),
    "steady at 2 m/s, 2 mm of jitter": (((0, 2000),), 2),
    "ramps and a stop, 2 mm of jitter": (scenarios.RAMP_SPEED_POINTS, 2),
}


def format_summary(*harnesses):
    errors_mm = np.concatenate([harness.compute_position_errors_mm() for harness in harnesses])
    outcomes = Counter(outcome.value for harness in harnesses for outcome in harness.outcomes.values())
    error_text = f"error p99 {np.percentile(errors_mm, 99):.2f} mm, worst {errors_mm.max():.2f} mm"
    return f"{sum(len(harness.commands) for harness in harnesses)} commands, {dict(outcomes)}; {error_text}"


def measure_burst_error_us(counts_per_s):
    """Return the largest edge error when 16 pulses share one tick or, with a moving encoder, one count."""
    board = ProtocolHarness("mega").open_session()
    board.counts_per_s, due_s = counts_per_s, board.now_s + 0.2
    for channel in range(16):
        if counts_per_s:
            board.send_counted_pulse(channel, channel, counts_per_s // 5)
        else:
            board.send_timed_pulse(channel, channel, due_s)
    board.run_for(0.3)
    return 1e6 * np.abs(np.array(extract_pulses(board.device.edges))[:, 1:] - (due_s, due_s + 0.01)).max()


def main():
    for encoder, (name, (usb_config, has_stalls)) in product(ENCODERS, LINK_CONFIGS.items()):
        harness = scenarios.run_full_rate(FirmwareEmulator(), encoder, usb_config, 30, has_stalls)
        worst_us = scenarios.compute_edge_errors_s(harness).max() * 1e6
        print(f"200 pulses/s, encoder {encoder}, {name}: {format_summary(harness)}; worst edge {worst_us:.0f} µs")
    for (name, (speed_points, noise_mm)), encoder in product(BELT_PROFILES.items(), ENCODERS):
        harnesses = [
            scenarios.run_speed_ramps(FirmwareEmulator(), encoder, seed, speed_points, noise_mm) for seed in range(8)
        ]
        print(f"{name}, encoder {encoder}: {format_summary(*harnesses)}")
    for counts_per_s in (0, 10_000, 40_000):
        print(f"16 pulses at once, {counts_per_s} counts/s: worst edge {measure_burst_error_us(counts_per_s):.0f} µs")
    print(f"lossy link: {format_summary(scenarios.run_lossy_link(FirmwareEmulator(), 100_000))}")


if __name__ == "__main__":
    main()
