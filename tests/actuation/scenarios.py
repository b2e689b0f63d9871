"""Complete runs of a LinkHarness. The tests assert their limits, and benchmarks/board.py prints their figures."""

from collections import defaultdict

import numpy as np

from sorter.actuation import wire
from sorter.simulator.board_model import INITIAL_COUNTS
from tests.actuation.link_harness import MM_PER_COUNT, LinkHarness, SpeedProfile, UsbConfig

BELT_START_S = 0.5  # The belt starts after the board counts, so that each count's true time is known.
# Up to 2 m/s, down to a stop of 2 s, and a restart, at up to 1 m/s².
RAMP_SPEED_POINTS = ((0, 1000), (4, 1000), (5, 2000), (6, 2000), (8, 0), (10, 0), (11.5, 1500), (13, 1500), (14, 600))


def run_full_rate(device, encoder, usb_config, duration_s, has_stalls=False, clock_error=0.005):
    """200 pulses/s over 16 channels at 2 m/s. With `has_stalls`, the host stalls for 200 ms in every second."""
    profile = SpeedProfile((BELT_START_S - 0.1, 0), (BELT_START_S + 0.1, 2000))
    with LinkHarness(device, profile, usb_config, clock_error, encoder=encoder) as harness:
        harness.run_for(1)
        for _ in range(duration_s):
            harness.feed_fruit(0.8 if has_stalls else 1, 8 if has_stalls else 10, 16)
            harness.stall_host(0.2 if has_stalls else 0)
        harness.run_for(1)
    return harness


def compute_edge_errors_s(harness):
    """Compare each edge with the last request sent for it, on the board's clock."""
    requests = {(request.slot, request.generation): request for request in harness.get_pulse_requests()}
    clock_rate = harness.board_clock_rate
    counts_per_s = harness.speed_profile.get_speed_mm_s(harness.now_s) / MM_PER_COUNT / clock_rate
    expected_s, actual_s = defaultdict(list), defaultdict(list)
    for request in requests.values():
        if request.base == wire.TimeBase.TICKS:
            ticks = wire.compute_wrapped_difference(request.at, harness.device.ticks)
            on_s = harness.now_s * clock_rate + ticks / wire.TICKS_PER_S
        else:
            counts = wire.compute_wrapped_difference(request.at, INITIAL_COUNTS)
            on_s = BELT_START_S * clock_rate + counts / counts_per_s
        expected_s[request.channel] += [on_s, on_s + request.width_ticks / wire.TICKS_PER_S]
    for edge in harness.device.edges:
        actual_s[edge.output].append(edge.board_s)
    return np.concatenate([np.abs(np.sort(times_s) - actual_s[channel]) for channel, times_s in expected_s.items()])


def run_speed_ramps(device, encoder, seed=0, speed_points=RAMP_SPEED_POINTS, noise_mm=0.1):
    """Fruit about 80 mm apart. `noise_mm` is the standard deviation of the measured travel."""
    usb_config = UsbConfig(latency_timer_s=0.016)
    with LinkHarness(device, SpeedProfile(*speed_points), usb_config, seed=seed, encoder=encoder) as harness:
        harness.noise_mm = noise_mm
        harness.run_for(1)
        harness.feed_fruit(13, 80, 8)
        harness.run_for(2)
    return harness


def run_lossy_link(device, pulse_count):
    """In each direction, 1% of frames are corrupted, 1% lost and 1% duplicated. 500 pulses/s shorten the run."""
    usb_config = UsbConfig(latency_timer_s=0.016, frame_error_rate=0.01)
    with LinkHarness(device, SpeedProfile((0, 2000)), usb_config) as harness:
        while len(harness.commands) < pulse_count:
            harness.feed_fruit(1, 4, 32, distance_mm=400, pulse_s=0.01)
        harness.run_for(1)
    return harness
