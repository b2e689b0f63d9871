"""Detects a sudden increase in the fraction of fruit that meet a condition."""

from collections import deque

RECENT_WINDOW_SIZE = 100
_BASELINE_WINDOW_SIZE = 1000


class RateIncreaseDetector:
    """Compares the last RECENT_WINDOW_SIZE samples with the baseline before them."""

    def __init__(self, threshold_pct: float) -> None:
        self.has_increased = False
        self._threshold = threshold_pct / 100
        self._recent: deque[bool] = deque(maxlen=RECENT_WINDOW_SIZE)
        self._baseline: deque[bool] = deque(maxlen=_BASELINE_WINDOW_SIZE)

    def add_sample(self, meets_condition: bool) -> None:
        if len(self._recent) == RECENT_WINDOW_SIZE and not self.has_increased:  # An increase must not become baseline.
            self._baseline.append(self._recent[0])
        self._recent.append(meets_condition)
        if len(self._baseline) >= RECENT_WINDOW_SIZE:
            increase = self._recent.count(True) / RECENT_WINDOW_SIZE - self._baseline.count(True) / len(self._baseline)
            self.has_increased = increase > self._threshold / (2 if self.has_increased else 1)
