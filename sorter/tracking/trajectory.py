"""One sensor's timed positions, and a polynomial fit that extrapolates them."""

import math
from bisect import bisect_left

import numpy as np

from sorter.frame import Array
from sorter.motion import BeltMotion

HISTORY_SIZE = 1000  # Samples. Several seconds, for frames that arrive late.
MIN_SAMPLE_COUNT = 5
# (window in seconds, degree), smoothest first. Long windows average noise and short ones follow a change of speed, so
# the fit with the least expected error is used.
CANDIDATE_FITS = ((1.0, 1), (0.4, 1), (0.5, 2), (0.25, 2), (0.12, 2), (0.06, 2))
FORECAST_HORIZON_S = 0.1  # The typical time from the newest sample to a pulse at its last rescheduling.
RESIDUAL_GROWTH_FACTOR = 20  # A systematic residual grows by about this factor over FORECAST_HORIZON_S.


class Trajectory:
    """Positions and results are in the sensor's unit: mm or counts. `min_noise` is a sample's least error."""

    def __init__(self, min_noise: float) -> None:
        self._min_noise = min_noise
        self._times_s: list[float] = []
        self._positions: list[float] = []
        self._cached_fit: BeltMotion | None = None

    def add_sample(self, host_s: float, position: float) -> None:
        if self._times_s and host_s <= self._times_s[-1]:
            return
        self._times_s.append(host_s)
        self._positions.append(position)
        self._cached_fit = None
        if len(self._times_s) > 2 * HISTORY_SIZE:
            del self._times_s[:HISTORY_SIZE], self._positions[:HISTORY_SIZE]

    def estimate_position(self, host_s: float) -> float | None:
        """Interpolate between the samples, or extrapolate after them. Return None before the first one."""
        index = bisect_left(self._times_s, host_s)
        if index == len(self._times_s):
            return motion.predict_travel_mm(host_s) if (motion := self.fit_motion()) else None
        if index == 0:
            return None
        fraction = (host_s - self._times_s[index - 1]) / (self._times_s[index] - self._times_s[index - 1])
        return self._positions[index - 1] + fraction * (self._positions[index] - self._positions[index - 1])

    def fit_motion(self) -> BeltMotion | None:
        """Return the state at the newest sample; None with fewer than MIN_SAMPLE_COUNT samples."""
        if self._cached_fit or len(self._times_s) < MIN_SAMPLE_COUNT:
            return self._cached_fit
        first_index = self._find_window_start(CANDIDATE_FITS[0][0])
        times_s = np.array(self._times_s[first_index:]) - self._times_s[-1]
        positions = np.array(self._positions[first_index:]) - self._positions[-1]
        noise = max(_estimate_noise(times_s, positions), self._min_noise)
        candidates = []
        for window_s, degree in CANDIDATE_FITS:
            start = self._find_window_start(window_s) - first_index
            coefficients, noise_error, bias = _fit_polynomial(times_s[start:], positions[start:], degree, noise)
            candidates.append((noise_error + RESIDUAL_GROWTH_FACTOR * bias, coefficients))
            if not bias:
                break
        _, coefficients = min(candidates, key=lambda candidate: candidate[0])
        offset, speed, half_acceleration = (*coefficients.tolist(), 0.0)[:3]
        position = self._positions[-1] + offset
        self._cached_fit = BeltMotion(self._times_s[-1], position, speed, acceleration_mm_s2=2 * half_acceleration)
        return self._cached_fit

    def _find_window_start(self, window_s: float) -> int:
        return min(bisect_left(self._times_s, self._times_s[-1] - window_s), len(self._times_s) - MIN_SAMPLE_COUNT)


def _fit_polynomial(times_s: Array, positions: Array, degree: int, noise: float) -> tuple[Array, float, float]:
    """Return the coefficients, the forecast's error due to `noise`, and the residual in excess of `noise`."""
    powers = np.vander(times_s, degree + 1, increasing=True)
    inverse = np.linalg.inv(powers.T @ powers)
    coefficients = inverse @ (powers.T @ positions)
    residuals = positions - powers @ coefficients
    forecast = FORECAST_HORIZON_S ** np.arange(degree + 1)
    overall_bias = math.sqrt(residuals @ residuals / len(residuals)) - 1.6 * noise
    recent_bias = abs(residuals[-3:].sum()) / 3 - 2 * noise  # A change of speed appears in the newest samples first.
    return coefficients, noise * math.sqrt(abs(forecast @ inverse @ forecast)), max(overall_bias, recent_bias, 0)


def _estimate_noise(times_s: Array, positions: Array) -> float:
    """Return the samples' standard deviation, from third differences, which cancel speed and acceleration."""
    fractions = (times_s[1:-1] - times_s[:-2]) / (times_s[2:] - times_s[:-2])
    second_differences = positions[1:-1] - positions[:-2] - fractions * (positions[2:] - positions[:-2])
    third_differences = np.sort(np.abs(second_differences[1:] - second_differences[:-1]))
    return float(third_differences[len(third_differences) // 2]) / (0.6745 * math.sqrt(5))
