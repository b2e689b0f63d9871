"""Detection of invalid live images. The tracker would interpret a frozen or covered image as a stopped belt."""

import math
from enum import Enum
from functools import partial

import cv2
import numpy as np

from sorter.alarms import Alarm, AlarmCode
from sorter.frame import Array, BgrImage, Frame, downsample_window
from sorter.settings.belt import Region

_BLACK_LEVEL = 12
_BELT_COLOR_TOLERANCE = 0.3  # As a fraction of the belt's brightness.
_MIN_VISIBLE_BELT_FRACTION = 0.15
_MOTION_THRESHOLD = 60  # Summed over the channels.
_RELEARN_AFTER_S = 1.0  # A lens cover is static, so an unfamiliar image with continuous motion shows the belt.
_ADAPTATION_TIME_S = 5.0
_MAX_DRIFT_FRACTION = 0.2
_CHANNEL_SUM_WEIGHTS = np.ones(3, np.float32)
_sample_grid = partial(cv2.resize, dsize=(32, 24), interpolation=cv2.INTER_NEAREST)


class ImageFault(Enum):
    FROZEN = "The camera repeats one image, and is being reopened.", "If this persists, unplug it and plug it in."
    BLACK = "The image is black.", "Check the lamps, the lens cap and camera.exposure_ms."
    COVERED = (
        "The camera no longer sees the belt.",
        "Clear the lens and check the lamps; after a belt change, use cleaning mode.",
    )
    RESIZED = "The camera's image size has changed.", "Set camera.width_px and camera.height_px."

    def __init__(self, description: str, remedy: str) -> None:
        self.alarm = Alarm(AlarmCode.IMAGE, description, remedy)


class ImageValidator:
    """Uses frame timestamps only, never a clock."""

    def __init__(self, region: Region | None) -> None:
        x, y, width, height = region or (0, 0, None, None)
        self._window = (slice(y, height and y + height), slice(x, width and x + width))
        self._previous_frame: Frame | None = None
        self._previous_samples: Array | None = None
        self.reset()

    def reset(self) -> None:
        self._belt_color: Array | None = None
        self._initial_belt_color: Array | None = None
        self._mismatch_start_s = math.inf

    def detect_fault(self, frame: Frame) -> ImageFault | None:
        previous = self._previous_frame
        if previous and previous.image.shape != frame.image.shape:
            return ImageFault.RESIZED
        if any((span.start or 0) >= size for span, size in zip(self._window, frame.image.shape, strict=False)):
            return None  # The vision pipeline reports a region outside the image.
        samples = downsample_window(frame.image, self._window, _sample_grid).reshape(-1, 3).astype(np.float32)
        previous_samples = samples if self._previous_samples is None else self._previous_samples
        change = np.abs(samples - previous_samples) @ _CHANNEL_SUM_WEIGHTS
        self._previous_frame, self._previous_samples = frame, samples
        if np.count_nonzero(samples > _BLACK_LEVEL) < 3 and not _has_bright_pixels(frame.bgr_image[self._window]):
            return ImageFault.BLACK
        if previous and not change.any() and np.array_equal(previous.bgr_image, frame.bgr_image):
            return ImageFault.FROZEN
        elapsed_s = frame.host_s - previous.host_s if previous else 0
        return self._check_belt_color(samples, bool((change > _MOTION_THRESHOLD).any()), frame.host_s, elapsed_s)

    @property
    def drift_alarm(self) -> Alarm | None:
        """Illumination is compensated, but the noise or clipping that accompanies a large drift is not."""
        initial_color = self._initial_belt_color
        if self._belt_color is None or initial_color is None:
            return None
        if abs((self._belt_color - initial_color) / (initial_color + 2 * _BLACK_LEVEL)).max() < _MAX_DRIFT_FRACTION:
            return None
        description = f"The belt's brightness or colour has drifted by over {_MAX_DRIFT_FRACTION:.0%}."
        return Alarm(AlarmCode.ILLUMINATION, description)

    def _check_belt_color(self, samples: Array, has_motion: bool, host_s: float, elapsed_s: float) -> ImageFault | None:
        color = self._belt_color
        if color is None:
            if has_motion:  # A static image may show a lens cover.
                self._belt_color = self._initial_belt_color = np.median(samples, axis=0)
            return None
        tolerance = _BELT_COLOR_TOLERANCE * color.sum() + 3 * _BLACK_LEVEL
        is_belt = np.abs(samples - color) @ _CHANNEL_SUM_WEIGHTS < tolerance
        belt_count = np.count_nonzero(is_belt)
        if belt_count >= _MIN_VISIBLE_BELT_FRACTION * len(is_belt):
            self._belt_color = color + (is_belt @ samples / belt_count - color) * min(1, elapsed_s / _ADAPTATION_TIME_S)
            self._mismatch_start_s = math.inf
            return None
        self._mismatch_start_s = min(self._mismatch_start_s, host_s) if has_motion else math.inf
        if host_s - self._mismatch_start_s > _RELEARN_AFTER_S:
            self._belt_color = np.median(samples, axis=0)
        return ImageFault.COVERED


def _has_bright_pixels(region: BgrImage) -> bool:
    """Use a finer grid, because a single fruit on a black belt can lie between the samples."""
    return bool((region[::4, ::4] > 3 * _BLACK_LEVEL).any())
