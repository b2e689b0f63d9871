"""The recording format: a directory with a line's frames, their timestamps, and the active settings.

    recording.yaml   the format version
    frames.mjpeg     concatenated JPEG images, which ffplay and VLC can play
    frames.csv       one row per image
    windows.pngs     a lossless crop of each measured fruit: even the best JPEG quality changes over 1% of the grades
    windows.csv      one row per crop
    settings-1/      line.yaml and the files that it names; each change of recipe or model adds a directory
    settings-1/batch-variety.txt   the batch's declared variety, if any; a change also adds a directory

The files are append-only, so a power failure can only truncate them.
"""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import cv2
import numpy as np

from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.frame import BgrImage, Frame, FrameCrop
from sorter.fruit import FruitMeasurement
from sorter.settings.reader import read_yaml
from sorter.settings.versioned_model import FORMAT_VERSION, VersionedModel

log = logging.getLogger(__name__)

BATCH_VARIETY_FILE = "batch-variety.txt"
_METADATA_FILE, _FRAMES_FILE, _FRAME_INDEX_FILE = "recording.yaml", "frames.mjpeg", "frames.csv"
_FRAME_INDEX_HEADER = b"time_s,encoder_mm,bytes,use,settings\n"
_CROPS_FILE, _CROP_INDEX_FILE = "windows.pngs", "windows.csv"
_CROP_INDEX_HEADER = b"time_s,x_px,y_px,bytes\n"
_CROP_MARGIN_FRACTION = 0.25  # Of the fruit's length: the context that the segmenter reads.
_MIN_CROP_MARGIN_PX = 16
_MAX_IMAGE_BYTES = 1 << 28
_JPEG_PARAMETERS = (cv2.IMWRITE_JPEG_QUALITY, 95)

SettingsFiles = Mapping[str, bytes]


class FrameAction(Enum):
    """The action taken on a frame, which a replay repeats."""

    PROCESS = "see"
    RESET = "afresh"  # Discard all tracks, then process the frame.
    SKIP = "skip"


@dataclass(frozen=True)
class EncodedFrame:
    time_s: float
    encoder_mm: float | None
    jpeg: bytes
    action: FrameAction
    settings_files: SettingsFiles

    @classmethod
    def from_frame(cls, frame: Frame, start_s: float, action: FrameAction, settings: SettingsFiles) -> "EncodedFrame":
        jpeg = cv2.imencode(".jpg", frame.image[:, :], _JPEG_PARAMETERS)[1].tobytes()
        return cls(frame.host_s - start_s, frame.encoder_mm, jpeg, action, settings)


@dataclass(frozen=True)
class LosslessCrop:
    """The pixels around one fruit in the frame at `time_s`."""

    time_s: float
    x_px: int
    y_px: int
    png: bytes

    @classmethod
    def from_frame(cls, frame: Frame, start_s: float, measurement: FruitMeasurement) -> "LosslessCrop":
        height, width = measurement.patch.shape[:2]
        margin_px = max(_MIN_CROP_MARGIN_PX, round(_CROP_MARGIN_FRACTION * max(height, width)))
        (x, y), radius_x, radius_y = map(round, measurement.center_px), width // 2 + margin_px, height // 2 + margin_px
        left, top = max(0, x - radius_x), max(0, y - radius_y)
        image = frame.image[top : y + radius_y, left : x + radius_x]
        return cls.from_crop(FrameCrop(frame.host_s, left, top, image), start_s)

    @classmethod
    def from_crop(cls, crop: FrameCrop, start_s: float) -> "LosslessCrop":
        return cls(crop.host_s - start_s, crop.x_px, crop.y_px, cv2.imencode(".png", crop.image)[1].tobytes())


class _RecordingMetadata(VersionedModel):
    note: str = ""


class RecordingWriter:
    """The constructor raises InputError if `directory` is unusable. Later failures raise OSError."""

    def __init__(self, directory: Path, note: str = "") -> None:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(f"{directory}: exists already. Give a new directory for the recording.")
        try:
            directory.mkdir(parents=True, exist_ok=True)
            names = (_FRAMES_FILE, _FRAME_INDEX_FILE, _CROPS_FILE, _CROP_INDEX_FILE)
            self._files = [(directory / name).open("wb") for name in names]
        except OSError as error:
            raise InputError(f"{directory}: cannot be written ({error.strerror}). Choose another directory.") from error
        self.directory = directory
        self._frames, self._frame_index, self._crops, self._crop_index = self._files
        self._frame_index.write(_FRAME_INDEX_HEADER)
        self._crop_index.write(_CROP_INDEX_HEADER)
        self._settings: SettingsFiles | None = None
        self._settings_number = 0
        _RecordingMetadata(format=FORMAT_VERSION, note=note).save(directory / _METADATA_FILE)

    def write_frame(self, frame: EncodedFrame) -> None:
        if frame.settings_files is not self._settings:
            self._settings, self._settings_number = frame.settings_files, self._settings_number + 1
            directory = get_settings_path(self.directory, self._settings_number).parent
            directory.mkdir()
            for name, content in frame.settings_files.items():
                with write_atomically(directory / name) as temporary_path:
                    temporary_path.write_bytes(content)
        encoder = "" if frame.encoder_mm is None else f"{frame.encoder_mm:.4f}"
        self._frames.write(frame.jpeg)
        row = f"{frame.time_s:.7f},{encoder},{len(frame.jpeg)},{frame.action.value},{self._settings_number}\n"
        self._frame_index.write(row.encode())

    def write_crop(self, crop: LosslessCrop) -> None:
        self._crops.write(crop.png)
        self._crop_index.write(f"{crop.time_s:.7f},{crop.x_px},{crop.y_px},{len(crop.png)}\n".encode())

    def sync(self) -> None:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        with self._frames, self._frame_index, self._crops, self._crop_index:
            self.sync()


def is_recording(path: Path) -> bool:
    return (path / _METADATA_FILE).is_file()


def get_settings_path(directory: Path, number: int = 1) -> Path:
    return directory / f"settings-{number}" / "line.yaml"


def read_batch_variety(directory: Path, number: int = 1) -> str | None:
    path = get_settings_path(directory, number).with_name(BATCH_VARIETY_FILE)
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def read_recorded_frames(directory: Path) -> Iterator[tuple[Frame, FrameAction, int]]:
    """Yield (frame, action, settings number), up to the first incomplete frame."""
    read_yaml(directory / _METADATA_FILE, _RecordingMetadata)
    index = 0
    try:
        with (directory / _FRAMES_FILE).open("rb") as frames, (directory / _FRAME_INDEX_FILE).open("rb") as rows:
            rows.readline()
            crops = _CropReader(directory)
            for row in rows:
                time_s, encoder_mm, size, action, number = row.decode().split(",")
                jpeg = frames.read(min(int(size), _MAX_IMAGE_BYTES))
                is_complete = row.endswith(b"\n") and jpeg.endswith(b"\xff\xd9") and math.isfinite(float(time_s))
                if not is_complete or (image := _decode_image(jpeg)) is None:
                    raise ValueError
                crops.paste_crops(time_s, image)
                frame = Frame(index, float(time_s), image, float(encoder_mm) if encoder_mm else None)
                yield frame, FrameAction(action), int(number)
                index += 1
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Copy the whole directory.") from error
    except ValueError:
        log.warning("%s: cut short: only %d frames are complete", directory, index)
    if index == 0:
        raise InputError(f"{directory}: holds no frames. Record again, with the camera working.")


def _decode_image(content: bytes) -> BgrImage | None:
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)


class _CropReader:
    """Missing or truncated crops are skipped."""

    def __init__(self, directory: Path) -> None:
        self._path, offset = directory / _CROPS_FILE, 0
        self._crops_by_time: dict[str, list[tuple[int, int, int, int]]] = {}
        with suppress(OSError, ValueError):
            for row in (directory / _CROP_INDEX_FILE).read_bytes().splitlines()[1:]:
                time_s, x_px, y_px, size = row.decode().split(",")
                self._crops_by_time.setdefault(time_s, []).append((int(x_px), int(y_px), offset, int(size)))
                offset += int(size)

    def paste_crops(self, time_s: str, image: BgrImage) -> None:
        for x, y, offset, size in self._crops_by_time.pop(time_s, ()):
            with suppress(OSError, ValueError), self._path.open("rb") as file:
                file.seek(offset)
                png = file.read(min(size, _MAX_IMAGE_BYTES))
                if png.endswith(b"IEND\xaeB`\x82") and (crop := _decode_image(png)) is not None:
                    image[y : y + crop.shape[0], x : x + crop.shape[1]] = crop
