import random

import pytest

from sorter.actuation.clock import BoardClock


@pytest.mark.parametrize("seed", range(6))
def test_clock_tracks_offset_rate_and_drift_despite_latency(seed):
    rng = random.Random(seed)
    rate_error, offset_ticks = rng.choice([-0.005, 0.005]), rng.uniform(0, 2**33)

    def get_true_ticks(time_s):  # The rate drifts by 1 ppm/s, as at 6 °C per minute.
        return offset_ticks + 2e6 * (time_s * (1 + rate_error) + 0.5e-6 * time_s**2)

    clock = BoardClock()
    for index in range(3000):
        time_s = index * 0.02
        latency_s = rng.uniform(0, 0.001) + rng.choice([0, rng.expovariate(1 / 0.005)])
        clock.add_sample(86_400 + time_s, round(get_true_ticks(time_s + latency_s)))
        if time_s > 5:
            assert clock.to_host_s(get_true_ticks(time_s + 0.5)) == pytest.approx(86_400 + time_s + 0.5, abs=0.0002)
    assert clock.to_board_ticks(clock.to_host_s(12_345_678)) == 12_345_678
