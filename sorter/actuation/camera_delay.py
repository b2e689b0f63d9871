"""Measures the delay from exposure to timestamp, by flashing a lamp on a valve channel at the camera."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from sorter.actuation.driver import Driver
from sorter.capture.camera import Camera
from sorter.errors import InputError
from sorter.frame import Array

FLASH_DURATION_S = 0.15
THUMBNAIL_SIZE_PX = (160, 120)
MIN_CONTRAST = 20  # Grey levels.
MAX_DELAY_S = 1.0
WARMUP_S = 0.5  # The first frames come in a burst, with irregular timestamps.


@dataclass(frozen=True)
class CameraTiming:
    delay_ms: float
    jitter_ms: float
    """The 99th percentile of the timestamps' deviation from a constant frame interval."""
    frames_per_s: float


def measure_camera_timing(driver: Driver, camera: Camera, channel: int, flash_count: int) -> CameraTiming:
    timestamps_s: list[float] = []
    thumbnails: list[Array] = []

    def capture_frames(duration_s: float) -> None:
        end_s = time.monotonic() + duration_s
        while frame := camera.read_frame(max(end_s - time.monotonic(), 0)):
            timestamps_s.append(frame.host_s)
            thumbnails.append(cv2.resize(frame.bgr_image, THUMBNAIL_SIZE_PX, interpolation=cv2.INTER_AREA).max(axis=2))
            if time.monotonic() > end_s + FLASH_DURATION_S:  # Frames arrive faster than they are resized.
                break
        if camera.alarm:
            raise InputError(camera.alarm.message)

    while not timestamps_s:
        capture_frames(FLASH_DURATION_S)
    capture_frames(WARMUP_S)
    timestamps_s.clear()
    thumbnails.clear()
    flashes_s = []
    for _ in range(flash_count):
        capture_frames(random.uniform(0, 0.1))  # Randomizes the flash's phase within the frame interval.
        flash = driver.submit_test_pulse(channel, FLASH_DURATION_S)
        while not flash.done():
            capture_frames(0.01)
        flashes_s.append(flash.result())
    capture_frames(MAX_DELAY_S)
    return compute_camera_timing(np.array(timestamps_s), np.array(thumbnails), flashes_s)


def compute_camera_timing(timestamps_s: Array, thumbnails: Array, flashes_s: Sequence[float]) -> CameraTiming:
    """`thumbnails` are the frames in grayscale, and `flashes_s` the host times at which the lamp was switched on."""
    edge_indices = _find_rising_edges(thumbnails)
    if len(edge_indices) != len(flashes_s):
        raise InputError(
            f"The camera saw {len(edge_indices)} of {len(flashes_s)} flashes. "
            "Stop the belt, put the channel's lamp in view, and check --channel."
        )
    # Each flash brackets the delay between its last dark frame and its first lit one.
    delay_s = np.median([timestamps_s[edge_indices - 1] - flashes_s, timestamps_s[edge_indices] - flashes_s])
    intervals_s = np.diff(timestamps_s)
    drop_counts = np.append(0, np.cumsum(np.rint(intervals_s / np.median(intervals_s)) - 1))
    # A gap that shorter intervals compensate for afterwards is a delay, not a dropped frame.
    frame_indices = np.arange(len(timestamps_s)) + np.minimum.accumulate(drop_counts[::-1])[::-1]
    elapsed_s = timestamps_s - timestamps_s[0]
    period_s, intercept_s = map(float, np.polyfit(frame_indices, elapsed_s, 1))
    jitter_s = float(np.percentile(np.abs(elapsed_s - intercept_s - frame_indices * period_s), 99))
    return CameraTiming(round(float(delay_s) * 1000, 1), round(jitter_s * 1000, 1), round(1 / period_s, 1))


def _find_rising_edges(thumbnails: Array) -> Array:
    """Return the indices of the frames in which the pixel with the largest variance changes from dark to bright."""
    if len(thumbnails) < 2:
        return np.empty(0, int)
    pixels = thumbnails.reshape(len(thumbnails), -1)
    lamp_levels = pixels[:, pixels.var(axis=0, dtype=np.float32).argmax()]
    dark_level, bright_level = np.percentile(lamp_levels, [5, 95])
    is_lit = (lamp_levels > (dark_level + bright_level) / 2) & (bright_level - dark_level >= MIN_CONTRAST)
    return np.flatnonzero(is_lit[1:] & ~is_lit[:-1]) + 1
