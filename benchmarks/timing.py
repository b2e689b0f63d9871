"""Measures the wall time, CPU time and peak memory of child processes."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass

SORTER_COMMAND = (sys.executable, "-m", "sorter")


@dataclass(frozen=True)
class TimedRun:
    wall_s: float
    cpu_s: float
    peak_rss_mb: float
    stdout: str

    @property
    def parsed_stdout(self):
        return json.loads(self.stdout)


def time_command(*command):
    start_s = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        stdout = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return TimedRun(time.monotonic() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, stdout)


def time_interleaved(commands, round_count):
    """Return each command's median run. The commands alternate, so that background load affects them equally."""
    rounds = [[time_command(*command) for command in commands.values()] for _ in range(round_count)]
    columns = zip(commands, zip(*rounds, strict=True), strict=True)
    return {name: sorted(column, key=lambda run: run.wall_s)[round_count // 2] for name, column in columns}
