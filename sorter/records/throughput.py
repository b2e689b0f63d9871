"""Counts and rates over a time interval."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sorter.records.outcome_tracker import FruitRecord

_BIN_RATIO = 1.02  # Latencies are stored in a logarithmic histogram, so that memory use is bounded.


@dataclass
class Counters:
    frame_count: int = 0
    dropped_frame_count: int = 0
    weight_g: float = 0
    outlet_counts: Counter[str] = field(default_factory=Counter)
    outcome_counts: Counter[str] = field(default_factory=Counter)
    latency_bins: Counter[int] = field(default_factory=Counter)

    def add_record(self, record: FruitRecord) -> None:
        self.outlet_counts[record.decision.outlet] += 1
        self.outcome_counts[record.decision.outcome.value] += 1
        self.weight_g += (record.attributes.weight_g or 0) if record.attributes else 0

    def add_latency(self, latency_s: float) -> None:
        self.latency_bins[round(math.log(max(1000 * latency_s, 1e-3), _BIN_RATIO))] += 1

    def get_summary(self, elapsed_s: float) -> dict[str, Any]:
        """Reads copies of the counters, because another thread may be updating them."""
        outlets, outcomes, latency_bins = dict(self.outlet_counts), dict(self.outcome_counts), dict(self.latency_bins)
        fruit_count = sum(outlets.values())
        return {
            "frames": self.frame_count,
            "fruit": fruit_count,
            "seconds": round(elapsed_s, 3),
            "images_per_s": round(self.frame_count / elapsed_s, 1),
            "fruit_per_s": round(fruit_count / elapsed_s, 1),
            "latency_p50_ms": _compute_latency_quantile_ms(latency_bins, 0.5),
            "latency_p99_ms": _compute_latency_quantile_ms(latency_bins, 0.99),
            "dropped_frames": self.dropped_frame_count,
            "outlets": dict(sorted(outlets.items())),
            "outcomes": dict(Counter(outcomes).most_common()),
        }


def _compute_latency_quantile_ms(bins: dict[int, int], quantile: float) -> float | None:
    remaining_count = quantile * sum(bins.values())
    for bin_index, count in sorted(bins.items()):
        remaining_count -= count
        if remaining_count <= 0:
            return round(_BIN_RATIO**bin_index, 1)
    return None


def format_rates(summary: dict[str, Any]) -> str:
    p50, p99 = summary["latency_p50_ms"], summary["latency_p99_ms"]
    latency = "no latency yet" if p50 is None else f"latency p50 {p50} ms, p99 {p99} ms"
    return (
        f"{summary['images_per_s']} images/s, {summary['fruit_per_s']} fruit/s, {latency}, "
        f"{summary['dropped_frames']} frames dropped"
    )


def format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items()) or "none"


def format_summary(summary: dict[str, Any]) -> str:
    return (
        f"{summary['fruit']} fruit in {summary['frames']} frames, in {summary['seconds']:.1f} s\n"
        f"{format_rates(summary)}\n"
        f"Outlets: {format_counts(summary['outlets'])}\n"
        f"Outcomes: {format_counts(summary['outcomes'])}"
    )
