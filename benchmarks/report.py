"""Write a million fruit through RecordStore, and time `sorter report` on them: python -m benchmarks.report"""

import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from sorter.fruit import Outcome
from sorter.records.store import RecordStore
from tests.records.factories import make_record, store_record
from tests.service.service_process import query_database

FRUIT_COUNT = 1_000_000
FRUIT_PER_S = 45


def fill_database(directory):
    rng, fruit_id, start_s = random.Random(0), 0, time.time()
    outcomes = [Outcome.SORTED] * 30 + list(Outcome)
    with closing(RecordStore(directory, 2000, lambda: start_s + fruit_id / FRUIT_PER_S)) as store:
        store.start_batch("a million")
        for fruit_id in range(1, FRUIT_COUNT + 1):
            variety, outlet = f"variety {rng.randrange(9)}", f"outlet {rng.randrange(6)}"
            record = make_record(fruit_id, variety, outlet, rng.choice(outcomes), rng.gauss(40, 5), rng.gauss(10, 2))
            store_record(store, record)
            if fruit_id % 5000 == 0:
                store.flush()


def main():
    with tempfile.TemporaryDirectory() as directory_name:
        directory, start_s = Path(directory_name), time.process_time()
        fill_database(directory)
        [(row_count,)] = query_database(directory, "SELECT count(*) FROM fruit")
        row_bytes = (directory / "records.sqlite").stat().st_size / row_count
        row_cpu_us = (time.process_time() - start_s) / row_count * 1e6
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{row_count} rows of {row_bytes:.0f} bytes, {row_cpu_us:.0f} µs of CPU each; peak {peak_mb:.0f} MB")
        start_s = time.monotonic()
        arguments = ["report", directory, "--html", directory / "report.html", "--csv", directory / "report.csv"]
        output = subprocess.check_output([sys.executable, "-m", "sorter", *arguments], text=True)
        print(f"{output.splitlines()[0]}\nsorter report: {time.monotonic() - start_s:.2f} s")


if __name__ == "__main__":
    main()
