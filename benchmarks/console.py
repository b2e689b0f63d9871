"""The cost to the line of five open consoles, one of which is stalled.

    python benchmarks/console.py

The line sorts rendered 1280×720 frames with the database enabled, alternately with and without the consoles: first
at maximum speed, then at the camera's frame rate, counting the frames that the camera's queue would drop. The consoles
are a subprocess that polls as the Live page does. Real browsers would run on other computers.
"""

import argparse
import http.client
import json
import multiprocessing
import socket
import statistics
import tempfile
import threading
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from sorter.classification.metadata import get_shipped_model_path
from sorter.console.server import serve_console
from sorter.frame import Frame
from sorter.records.store import RecordStore
from sorter.runtime.controller import LineController
from sorter.runtime.resources import open_resources
from sorter.settings.console import ConsoleSettings
from sorter.settings.line import LineSettings
from sorter.settings.reader import read_yaml
from sorter.simulator.looped_belt import LoopedBelt
from sorter.simulator.sprites import VARIETIES
from sorter.workers import WorkerRole

POLL_INTERVALS_S = {"belt": 0.25, "counts": 1.0, "status": 1.0}
ACTIVE_CONSOLE_COUNT = 4
FRAMES_PER_S = 60
MM_PER_PX = 0.25


def run_consoles(port, polling_enabled, response_count):
    def poll_endpoint(path, interval_s, phase):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for tick in count(int(time.monotonic() / interval_s) + 1):
            time.sleep(max(0, (tick + phase) * interval_s - time.monotonic()))
            if not polling_enabled.is_set():
                connection.close()
                continue
            connection.request("GET", f"/api/{path}")
            response = connection.getresponse()
            response_count.value += response.status == 200 and len(response.read()) > 100

    for console_index in range(ACTIVE_CONSOLE_COUNT):
        for path, interval_s in POLL_INTERVALS_S.items():
            phase = console_index / ACTIVE_CONSOLE_COUNT
            threading.Thread(target=poll_endpoint, args=[path, interval_s, phase], daemon=True).start()
    while polling_enabled.wait():
        with socket.socket() as stalled_socket:  # It keeps sending requests and never reads.
            stalled_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled_socket.connect(("127.0.0.1", port))
            while polling_enabled.is_set():
                stalled_socket.sendall(b"GET /api/belt HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
                time.sleep(POLL_INTERVALS_S["belt"])


def measure_max_throughput(feed_frame, duration_s):
    """Return the frames per wall-clock second and per CPU second."""
    start_s, start_cpu_s, frame_count = time.monotonic(), time.process_time(), 0
    while time.monotonic() - start_s < duration_s:
        feed_frame()
        frame_count += 1
    return frame_count / (time.monotonic() - start_s), frame_count / (time.process_time() - start_cpu_s)


def measure_frame_drops(feed_frame, duration_s):
    """Return the number of dropped frames, and the maximum queue length."""
    start_s, index, dropped_count, max_queue_length = time.monotonic(), 0, 0, 0
    while index < duration_s * FRAMES_PER_S:
        time.sleep(max(0, start_s + index / FRAMES_PER_S - time.monotonic()))
        queue_length = int((time.monotonic() - start_s) * FRAMES_PER_S) - index + 1
        overflow_count = max(0, queue_length - WorkerRole.CAMERA.queue_size)
        feed_frame()
        index += 1 + overflow_count
        dropped_count += overflow_count
        max_queue_length = max(max_queue_length, queue_length)
    return dropped_count, max_queue_length


def run_benchmark(line, port, images, round_count, duration_s):
    indices = count()

    def feed_frame():
        index = next(indices)
        frame = Frame(index, index / FRAMES_PER_S, images[index % len(images)])
        line.process_frame(frame, frame.host_s)

    context = multiprocessing.get_context("spawn")
    polling_enabled, response_count = context.Event(), context.Value("i", 0)
    console_process = context.Process(target=run_consoles, args=[port, polling_enabled, response_count], daemon=True)
    console_process.start()
    polling_enabled.set()
    while response_count.value < 30:
        feed_frame()
    rates, drops, response_count.value = {False: [], True: []}, {}, 0
    for run_index in range(2 * round_count):
        has_consoles = run_index % 4 in (1, 2)  # ABBA order cancels linear drift.
        (polling_enabled.set if has_consoles else polling_enabled.clear)()
        rates[has_consoles].append(measure_max_throughput(feed_frame, duration_s))
    responses_per_s = response_count.value / (round_count * duration_s)
    for has_consoles in (False, True):
        (polling_enabled.set if has_consoles else polling_enabled.clear)()
        drops[has_consoles] = measure_frame_drops(feed_frame, round_count * duration_s)
    console_process.terminate()
    console_process.join()

    def compute_cost_pct(clock_index):
        pairs = zip(rates[False], rates[True], strict=True)
        costs = [1 - loaded[clock_index] / baseline[clock_index] for baseline, loaded in pairs]
        return round(100 * statistics.median(costs), 1)

    return {
        "frames_per_s_alone": round(statistics.median(rate for rate, _ in rates[False]), 1),
        "frames_per_s_watched": round(statistics.median(rate for rate, _ in rates[True]), 1),
        "throughput_cost_pct": compute_cost_pct(0),
        "cost_per_cpu_second_pct": compute_cost_pct(1),
        "answers_per_s": round(responses_per_s, 1),
        "paced_frames": int(round_count * duration_s * FRAMES_PER_S),
        **dict(zip(("dropped_alone", "most_waiting_alone"), drops[False], strict=True)),
        **dict(zip(("dropped_watched", "most_waiting_watched"), drops[True], strict=True)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=1, help="duration of each run")
    arguments = parser.parse_args()
    belt = LoopedBelt(list(VARIETIES), lane_count=3, pitch_mm=90, mm_per_px=MM_PER_PX, frame_count=72)
    images = [image[24:744].copy() for image in belt.images]
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory) / "line.yaml"
        config_path.with_name("recipe.yaml").write_text("rules: []\n")
        settings = {"mm_per_px": MM_PER_PX, "model": str(get_shipped_model_path("drawn")), "recipe": "recipe.yaml"}
        config_path.write_text(json.dumps(settings | {"belt": {"direction": "right", "lanes": 3}}))
        with (
            open_resources(read_yaml(config_path, LineSettings)) as resources,
            closing(RecordStore(Path(directory), 2000)) as store,
            closing(LineController(resources, store=store)) as line,
            serve_console(ConsoleSettings(port=0), line.client, config_path) as url,
        ):
            result = run_benchmark(line, int(url.rpartition(":")[2]), images, arguments.rounds, arguments.seconds)
            totals = line.throughput.get_summary()
    print(json.dumps(result | {"fruit_per_frame": round(totals["fruit"] / totals["frames"], 2)}, indent=2))


if __name__ == "__main__":
    main()
