"""Collects views of the target from files or from a live camera."""

import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection
from sorter.calibration.view_sampling import find_stationary_view, select_views
from sorter.calibration.view_selection import ViewSelection, detect_belt_view
from sorter.capture.camera import Camera
from sorter.capture.photos import PHOTO_SUFFIXES, list_photos, read_photo
from sorter.capture.video import read_video_frames
from sorter.errors import InputError
from sorter.frame import Frame
from sorter.settings.camera import CameraSettings

log = logging.getLogger(__name__)

_BELT_VIEW_TIMEOUT_S = 10


def add_file_views(selection: ViewSelection, paths: Iterable[Path]) -> None:
    """`paths` are photos, directories of photos, or videos."""
    for path in tqdm(dict.fromkeys(list_photos(paths)), unit="file", disable=None, leave=False):
        if path.suffix.lower() in PHOTO_SUFFIXES:
            selection.add_photo(str(path), read_photo(path))
        else:
            frames = tqdm(read_video_frames(path), unit="frame", disable=None, leave=False)
            for view in select_views(selection.target, frames, str(path)):
                selection.add_view(view)


def read_belt_view(target: CalibrationTarget, path: Path) -> TargetDetection:
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return detect_belt_view(target, str(path), read_photo(path))
    return find_stationary_view(target, read_video_frames(path), str(path))


def add_camera_views(selection: ViewSelection, settings: CameraSettings, with_belt: bool, duration_s: float) -> None:
    source = f"camera {settings.redacted_source}"
    with Camera(settings) as camera:
        if with_belt:
            view = find_stationary_view(selection.target, _read_frames(camera, _BELT_VIEW_TIMEOUT_S), source)
            selection.add_view(view, on_belt=True)
        log.info("Pick the target up. Move it slowly across the image, tilt it, and pause at each position.")
        frames = _read_frames(camera, duration_s)
        for view in select_views(selection.target, frames, source, stop_when_sufficient=True):
            selection.add_view(view)


def capture_belt_view(target: CalibrationTarget, settings: CameraSettings) -> TargetDetection:
    with Camera(settings) as camera:
        frames = _read_frames(camera, _BELT_VIEW_TIMEOUT_S)
        return find_stationary_view(target, frames, f"camera {settings.redacted_source}")


def _read_frames(camera: Camera, duration_s: float) -> Iterator[Frame]:
    """Yield frames for `duration_s` after the first. A camera fault raises InputError, since the user is waiting."""
    deadline_s = None
    while deadline_s is None or time.monotonic() < deadline_s:
        if frame := camera.read_frame(timeout_s=0.2):
            deadline_s = deadline_s or time.monotonic() + duration_s
            yield frame
        elif alarm := camera.alarm:
            raise InputError(f"{alarm.message.rstrip('.')}. Nothing was saved.")
