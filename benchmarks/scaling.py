"""Replay cost against image size, fruit density and clip length: python -m benchmarks.scaling"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2

from benchmarks.speed import PEERS_SCRIPT
from benchmarks.timing import SORTER_COMMAND, time_interleaved
from sorter.simulator.looped_belt import LoopedBelt
from sorter.simulator.sprites import VARIETIES

FIELD_OF_VIEW_MM = 400
CASES = {  # The arguments of write_clip.
    "720p": ((1280, 720), 240, 4),
    "1080p": ((1920, 1080), 240, 4),
    "5 megapixels": ((2592, 1944), 240, 4),
    "720p, nearly empty": ((1280, 720), 600, 4, 1),
    "720p, full": ((1280, 720), 66, 4),
    "720p, 10 times as long": ((1280, 720), 240, 40),
}


def write_clip(path, size_px, pitch_mm, loop_count, lane_count=3):
    belt = LoopedBelt(
        list(VARIETIES), lane_count, pitch_mm, FIELD_OF_VIEW_MM / size_px[0], frame_count=90, size_px=size_px
    )
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 60, size_px)
    for image in belt.images * loop_count:
        writer.write(image)
    writer.release()


def main():
    print(f"{'':<28}{'frames':>8}{'fruit':>7}{'wall s':>8}{'CPU s':>7}{'÷ decoding':>12}{'MB':>6}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        clip = Path(temporary_directory, "clip.mp4")
        for name, case in CASES.items():
            with ProcessPoolExecutor(
                1
            ) as executor:  # A child's peak RSS includes its parent's, so this one stays small.
                executor.submit(write_clip, clip, *case).result()
            replay = (*SORTER_COMMAND, "replay", clip, "--mm-per-px", FIELD_OF_VIEW_MM / case[0][0], "--json")
            decode = (sys.executable, PEERS_SCRIPT, "decode", clip)
            runs = time_interleaved({"replay": replay, "decode": decode}, round_count=1)
            run, ratio = runs["replay"], runs["replay"].wall_s / runs["decode"].wall_s
            counts = f"{run.parsed_stdout['frames']:>8}{run.parsed_stdout['fruit']:>7}"
            print(
                f"{name:<28}{counts}{run.wall_s:>8.2f}{run.cpu_s:>7.2f}{ratio:>12.2f}{run.peak_rss_mb:>6.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
