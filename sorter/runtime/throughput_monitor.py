"""The current rates, the periodic throughput log, and the final summary."""

import logging
import operator
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sorter.records.outcome_tracker import FruitRecord
from sorter.records.throughput import Counters, format_counts, format_rates

log = logging.getLogger(__name__)

_RATE_WINDOW_S = 5


@dataclass(frozen=True)
class ThroughputRates:
    images_per_s: float = 0
    fruit_per_s: float = 0
    kg_per_h: float = 0


class ThroughputMonitor:
    def __init__(self, log_interval_s: float) -> None:
        self.total_counters, self._interval_counters = Counters(), Counters()
        self.rates = ThroughputRates()
        self._log_interval_s = log_interval_s
        self._start_s = self._logged_s = time.monotonic()
        self._logged_topics: set[str] = set()
        self._samples: deque[tuple[float, int, int, float]] = deque()

    def add_frame(self) -> None:
        self.total_counters.frame_count += 1
        self._interval_counters.frame_count += 1

    def add_dropped_frames(self, frame_count: int) -> None:
        self.total_counters.dropped_frame_count += frame_count
        self._interval_counters.dropped_frame_count += frame_count

    def add_latency(self, latency_s: float) -> None:
        self.total_counters.add_latency(latency_s)
        self._interval_counters.add_latency(latency_s)

    def add_record(self, record: FruitRecord) -> None:
        self.total_counters.add_record(record)
        self._interval_counters.add_record(record)

    def log_new_warnings(self, warning_by_topic: Mapping[str, str]) -> None:
        for topic in warning_by_topic.keys() - self._logged_topics:
            log.warning("Set-up: %s", warning_by_topic[topic])
        self._logged_topics = set(warning_by_topic)

    def update_rates(self, now_s: float) -> None:
        """Compute `rates` over the last _RATE_WINDOW_S, and write the throughput log if it is due."""
        totals, samples = self.total_counters, self._samples
        samples.append((now_s, totals.frame_count, totals.outlet_counts.total(), totals.weight_g))
        while len(samples) > 2 and now_s - samples[1][0] >= _RATE_WINDOW_S:
            samples.popleft()
        span_s, frame_count, fruit_count, weight_g = map(operator.sub, samples[-1], samples[0])
        if span_s > 0:
            self.rates = ThroughputRates(frame_count / span_s, fruit_count / span_s, 3.6 * weight_g / span_s)
        if (elapsed_s := time.monotonic() - self._logged_s) >= self._log_interval_s:
            summary = self._interval_counters.get_summary(elapsed_s)
            log.info("%s; outlets: %s", format_rates(summary), format_counts(summary["outlets"]))
            self._interval_counters, self._logged_s = Counters(), self._logged_s + elapsed_s

    def get_summary(self) -> dict[str, Any]:
        return self.total_counters.get_summary(time.monotonic() - self._start_s)
