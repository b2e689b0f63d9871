"""Times the other commands on a small and a large input: python -m benchmarks.commands DATA"""

import sys
import tempfile
from pathlib import Path

import cv2

from benchmarks.timing import SORTER_COMMAND, time_command


def main(data_directory):
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        sample_photos, large_photos = temporary_directory / "few", temporary_directory / "large"
        time_command(*SORTER_COMMAND, "draw", sample_photos, "--count", 20)
        large_photos.mkdir()
        for path in (data_directory / "rendered/target").glob("view*.jpg"):
            cv2.imwrite(str(large_photos / path.name), cv2.resize(cv2.imread(str(path)), None, fx=3, fy=3))
        target = ("--target", "chessboard:10x7:25")
        calibration_output, model_output = (
            ("--out", temporary_directory / "camera.yaml"),
            ("--out", temporary_directory / "model.onnx"),
        )
        cases = {
            "calibrate, 13 photos of 0.3 megapixels": (
                "calibrate",
                data_directory / "targets/chessboard",
                *target,
                *calibration_output,
            ),
            "calibrate, 12 photos of 8 megapixels": ("calibrate", large_photos, *calibration_output),
            "teach, 100 photos": ("teach", sample_photos, *model_output),
            "teach, 918 photos": ("teach", data_directory / "dates9/train", "--mm-per-px", 0.146, *model_output),
            "train, 100 photos": ("train", sample_photos, *model_output),
            "train, 918 photos": ("train", data_directory / "dates9/train", "--mm-per-px", 0.146, *model_output),
            "evaluate, 263 photos": ("evaluate", data_directory / "dates9/val", "--mm-per-px", 0.146),
            "evaluate, 918 photos": ("evaluate", data_directory / "dates9/train", "--mm-per-px", 0.146),
            "measure, 1 photo": ("measure", next(sample_photos.glob("*/*")), "--mm-per-px", 0.25),
            "demo, 1 s of fruit": ("demo", "--seconds", 1, "--video", temporary_directory / "demo.mp4"),
            "demo, 8 s of fruit": ("demo", "--video", temporary_directory / "demo.mp4"),
        }
        for case, arguments in cases.items():
            run = time_command(*SORTER_COMMAND, *arguments)
            print(f"{case:<42}{run.wall_s:>6.1f} s{run.peak_rss_mb:>6.0f} MB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
