"""Checks memory use over a million fruit in simulated time: python -m benchmarks.soak

It runs vision, the model, the board driver, the records with their retention limit, and the alarm recorder.
"""

import logging
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click

from sorter.cli.interpreter import configure_interpreter
from sorter.records.frame_recorder import FrameRecorder
from sorter.settings.service import RecordsSettings
from sorter.simulator.looped_belt import LoopedBelt
from tests.runtime.line_harness import VARIETIES, LineHarness, write_line_config
from tests.service.service_process import query_database

LANE_COUNT = 4
SAMPLE_COUNT = 20
MAX_RSS_MB = 500
MAX_GROWTH_MB = 10


def get_rss_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


@click.command(help=__doc__)
@click.option("--fruit", "fruit_count", type=click.IntRange(1000), default=1_000_000, show_default=True)
def main(fruit_count):
    configure_interpreter()
    logging.basicConfig(level=logging.WARNING)
    belt = LoopedBelt(VARIETIES, LANE_COUNT, pitch_mm=60, mm_per_px=1, frame_count=120)
    start_s, rss_samples_mb = time.monotonic(), []
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(FrameRecorder(RecordsSettings(), Path(directory))) as recorder,
    ):
        config = write_line_config(Path(directory), LANE_COUNT, records={"max_mb": 20})
        with LineHarness(config, belt, recorder, on_record=lambda record: None) as harness:
            harness.images_per_frame, counters = 4, harness.line.throughput.total_counters
            for sample_number in range(1, SAMPLE_COUNT + 1):
                while counters.outlet_counts.total() < fruit_count * sample_number / SAMPLE_COUNT:
                    harness.advance_time(1)
                    harness.board.edges.clear()  # The simulator's edge log would grow without limit.
                rss_samples_mb.append(get_rss_mb())
                progress = f"{counters.outlet_counts.total():>9} fruit {time.monotonic() - start_s:>6.0f} s"
                database_mb = harness.store.path.stat().st_size / 1e6
                print(f"{progress} {rss_samples_mb[-1]:>7.1f} MB resident {database_mb:>6.1f} MB database", flush=True)
        [(stored_count,)] = query_database(harness.records_directory, "SELECT sum(fruit) FROM totals")
    growth_mb = rss_samples_mb[-1] - rss_samples_mb[1]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{dict(counters.outcome_counts)}; {stored_count} of {counters.outlet_counts.total()} stored")
    print(f"peak {peak_mb:.0f} MB; growth after the first tenth {growth_mb:+.1f} MB")
    sys.exit(stored_count != counters.outlet_counts.total() or peak_mb > MAX_RSS_MB or growth_mb > MAX_GROWTH_MB)


if __name__ == "__main__":
    main()
