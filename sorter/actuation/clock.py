"""Converts between the board's clock and the host's.

USB adapters buffer replies for up to 16 ms but forward requests at once, so half the round trip would be wrong by
milliseconds. Only the outbound direction is used: a ping can arrive late but never early, so the true relation is the
line directly below all points (host send time, board receive time).
"""

from collections import deque
from itertools import pairwise
from statistics import fmean

from sorter.actuation.wire import TICKS_PER_S

PING_WINDOW_SIZE = 500  # Ten seconds, over which a resonator's thermal drift is negligible.
MIN_PING_COUNT = 20
REFIT_INTERVAL_PINGS = 10
MAX_RATE_ERROR = 0.01


class BoardClock:
    """All tick values are unwrapped."""

    def __init__(self) -> None:
        self._pings: deque[tuple[float, int]] = deque(maxlen=PING_WINDOW_SIZE)
        self._sample_count = 0
        self._anchor_s = 0.0
        self._anchor_ticks = 0.0
        self.ticks_per_s = float(TICKS_PER_S)

    @property
    def is_synced(self) -> bool:
        return self._sample_count >= MIN_PING_COUNT

    def add_sample(self, host_s: float, board_ticks: int) -> None:
        """`host_s` is a ping's earliest possible arrival, and `board_ticks` its timestamp on the board."""
        self._pings.append((host_s, board_ticks))
        self._sample_count += 1
        if self.is_synced and self._sample_count % REFIT_INTERVAL_PINGS == 0:
            self._fit_line()

    def to_board_ticks(self, host_s: float) -> int:
        return round(self._anchor_ticks + (host_s - self._anchor_s) * self.ticks_per_s)

    def to_host_s(self, board_ticks: float) -> float:
        return self._anchor_s + (board_ticks - self._anchor_ticks) / self.ticks_per_s

    def _fit_line(self) -> None:
        # The closest line below all points is the edge of their lower convex hull at their mean time.
        hull: list[tuple[float, int]] = []
        for ping in self._pings:
            while len(hull) > 1 and _compute_slope(hull[-2], hull[-1]) >= _compute_slope(hull[-1], ping):
                hull.pop()
            hull.append(ping)
        mean_s = fmean(host_s for host_s, _ in self._pings)
        slope = next(_compute_slope(left, right) for left, right in pairwise(hull) if right[0] >= mean_s)
        self.ticks_per_s = min(max(slope, TICKS_PER_S * (1 - MAX_RATE_ERROR)), TICKS_PER_S * (1 + MAX_RATE_ERROR))
        self._anchor_s = mean_s
        self._anchor_ticks = min(ticks - (host_s - mean_s) * self.ticks_per_s for host_s, ticks in hull)


def _compute_slope(left: tuple[float, int], right: tuple[float, int]) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])
