"""Compares replay with decoding alone and with baselines, and times each stage: python -m benchmarks.speed DATA"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import click
import cv2

from benchmarks.timing import SORTER_COMMAND, time_command, time_interleaved
from sorter.capture.video import read_video_frames
from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.detection.model import load_shipped_detector
from sorter.measurement.vision_pipeline import VisionPipeline
from sorter.optics.calibration import load_optics
from sorter.settings.belt import BeltSettings
from sorter.tracking.tracker import Tracker

PEERS_SCRIPT = Path(__file__).with_name("peers.py")


def measure_stage_times(clip, calibration):
    """Return CPU seconds by stage. The stages run sequentially."""
    cpu_times_s = Counter()

    def wrap_with_timer(stage, function):
        def run_timed(*arguments):
            start_s = time.thread_time()
            result = function(*arguments)
            cpu_times_s[stage] += time.thread_time() - start_s
            return result

        return run_timed

    cv2.setNumThreads(1)
    vision, detector = None, load_shipped_detector()
    with (
        Classifier(backend="onnxruntime") as model,
        patch.object(Tracker, "_detect_objects", wrap_with_timer("detect", Tracker._detect_objects)),
        patch.object(Tracker, "process_frame", wrap_with_timer("track", Tracker.process_frame)),
    ):
        start_s = time.process_time()
        for frame in read_video_frames(clip):
            vision = vision or VisionPipeline(detector, frame, load_optics(calibration), BeltSettings())
            if result := wrap_with_timer("measure", vision.process_frame)(frame):
                wrap_with_timer("classify", model.classify_fruit)([fruit.measurement for fruit in result.fruit])
    cpu_times_s["measure"] -= cpu_times_s["track"]
    cpu_times_s["track"] -= cpu_times_s["detect"]
    return {"decode": time.process_time() - start_s - cpu_times_s.total(), **cpu_times_s}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--peer-python", default=sys.executable, help="A Python with `trackers` and `onnxruntime` installed.")
@click.option("--yolo", type=click.Path(exists=True), help="YOLO11n as ONNX, 384×640, to time as well.")
@click.option("--baseline", type=click.Path(exists=True), help="Another version's `sorter` command, to time as well.")
@click.option("--rounds", default=5, show_default=True)
def main(data, peer_python, yolo, baseline, rounds):
    rendered = data / "rendered"
    with tempfile.TemporaryDirectory() as temporary_directory:
        calibration, csv_path = Path(temporary_directory, "camera.yaml"), Path(temporary_directory, "fruit.csv")
        views = sorted(rendered.glob("target/view*.jpg"))
        time_command(*SORTER_COMMAND, "calibrate", *views, "--belt", rendered / "target/belt.jpg", "--out", calibration)
        steady, fast, datenet = rendered / "steady.mp4", rendered / "fast.mp4", get_shipped_model_path("datenet")
        replay = (*SORTER_COMMAND, "replay", "--calibration", calibration, "--csv", csv_path, "--json")
        runs = time_interleaved(
            {
                "decoding alone": (sys.executable, PEERS_SCRIPT, "decode", steady),
                "sorter replay": (*replay, steady),
                **({"baseline replay": (baseline, *replay[len(SORTER_COMMAND) :], steady)} if baseline else {}),
                "sorter replay, DateNET": (*replay, steady, "--model", datenet),
                "ByteTrack, the default model": (
                    peer_python,
                    PEERS_SCRIPT,
                    "tracker",
                    steady,
                    get_shipped_model_path(),
                ),
                "ByteTrack, DateNET": (peer_python, PEERS_SCRIPT, "tracker", steady, datenet),
                "fast": (*replay, fast),
                "measure": (*SORTER_COMMAND, "measure", data / "dates9", "--mm-per-px", 0.146, "--csv", csv_path),
                "help": (*SORTER_COMMAND, "--help"),
            },
            rounds,
        )
        if yolo:
            runs["YOLO11n, the network alone"] = time_command(peer_python, PEERS_SCRIPT, "detector", steady, yolo)
        fast_run, measure_run, help_run = (runs.pop(name) for name in ("fast", "measure", "help"))

        print(f"{'steady.mp4':<28}{'wall s':>8}{'CPU s':>8}{'÷ decoding':>12}{'÷ sorter':>10}{'MB':>6}")
        for name, run in runs.items():
            ratios = (run.wall_s / runs[base].wall_s for base in ("decoding alone", "sorter replay"))
            row_format = "{:<28}{:>8.2f}{:>8.2f}{:>12.2f}{:>10.2f}{:>6.0f}"
            counts = {key: run.parsed_stdout[key] for key in ("fruit", "images_per_s") if key in run.parsed_stdout}
            print(row_format.format(name, run.wall_s, run.cpu_s, *ratios, run.peak_rss_mb), counts or "")
        clip_s = fast_run.parsed_stdout["frames"] / cv2.VideoCapture(str(fast)).get(cv2.CAP_PROP_FPS)
        print(f"\nfast.mp4: {clip_s / fast_run.parsed_stdout['seconds']:.1f} times real time, start-up excluded")
        print(f"measure: {measure_run.stdout.strip()}; {measure_run.wall_s:.2f} s in total")
        print(f"--help: {help_run.wall_s:.2f} s\n")
        for clip in (steady, fast):
            stage_times_s = measure_stage_times(clip, calibration)
            print(clip.name, "CPU s:", ", ".join(f"{stage} {cpu_s:.2f}" for stage, cpu_s in stage_times_s.items()))


if __name__ == "__main__":
    main()
