"""`sorter run` on a 1280×720 stream with 4 lanes of 15 fruit/s, records on: python -m benchmarks.live

The simulated camera and board run in this process, on the same cores.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from sorter.classification.metadata import get_shipped_model_path
from sorter.settings.diverters import OutletSettings
from sorter.settings.yaml_io import dump_yaml
from sorter.simulator.board import SimulatedBoard
from sorter.simulator.looped_belt import LOOP_LENGTH_MM, LoopedBelt
from sorter.simulator.stream import SimulatedStream

LANE_COUNT, SPEED_MM_S, MM_PER_PX = 4, 1440, 0.37
OUTLET = OutletSettings(distance_mm=500, channels=(0, 1, 2, 3), delay_ms=12, pulse_ms=20)


@click.command(help=__doc__)
@click.option("--fps", default=120, show_default=True)
@click.option("--seconds", default=30, show_default=True)
@click.option("--alarm-seconds", default=5, show_default=True)
def main(fps, seconds, alarm_seconds):
    frame_count = round(LOOP_LENGTH_MM / SPEED_MM_S * fps)
    belt = LoopedBelt(
        ["Ghars", "Deglet Nour"], LANE_COUNT, SPEED_MM_S / 15.5, MM_PER_PX, frame_count, size_px=(1280, 720)
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        SimulatedStream(belt.images, fps) as stream,
        SimulatedBoard() as board,
    ):
        settings = {
            "camera": {"source": stream.url},
            "belt": {"direction": "right", "lanes": LANE_COUNT, "roi": [0, 14, 1280, 692]},
            "mm_per_px": MM_PER_PX,
            "model": str(get_shipped_model_path()),
            "recipe": "recipe.yaml",
            "board": {"port": board.port},
            "outlets": {"all": OUTLET.model_dump(mode="json")},
            "records": {"alarm_seconds": alarm_seconds},
            "log_interval_s": 5,
        }
        # The default model does not know synthetic dates, so the recipe must sort unknown fruit.
        recipe = {"min_confidence": 0, "sort_unknown": True, "rules": [{"outlet": "all"}]}
        for name, values in (("line.yaml", settings), ("recipe.yaml", recipe)):
            Path(directory, name).write_text(dump_yaml(values))
        start_s = time.monotonic()
        timestamps_path, config = Path(directory, "timestamps.json"), Path(directory, "line.yaml")
        command = [
            sys.executable,
            "-m",
            "benchmarks.instrumented",
            timestamps_path,
            "run",
            "--config",
            config,
            "--json",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            time.sleep(seconds)
            peak_rss_match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            process.send_signal(signal.SIGTERM)
            summary = json.load(process.stdout)
        first_crossing_s = min(on_s for _, on_s, _ in board.get_pulses()) - OUTLET.distance_mm / SPEED_MM_S - start_s
        decoded_s, written_s = np.transpose(json.loads(timestamps_path.read_text()))
    print(json.dumps(summary, indent=2))
    print(f"The first fruit to be sorted crossed the line {first_crossing_s:.2f} s after the start.")
    print(f"Peak memory, without the camera process: {int(peak_rss_match[1]) / 1024:.0f} MB")
    latency_ms = 1000 * (written_s - decoded_s)
    p50, p99 = np.percentile(latency_ms, [50, 99])
    print(f"From the decoded frame to the bytes on the port: p50 {p50:.1f} ms, p99 {p99:.1f} ms")
    # Frame times are aligned to the fastest frame, so any additional decoding time counts in the latency above.
    print(f"Decoding takes {1000 * np.median((decoded_s - stream.start_s) % (1 / fps)):.1f} ms before that.")


if __name__ == "__main__":
    main()
