"""Encodes frames on worker threads: every frame for a recording, and the seconds before an alarm for its clip."""

import logging
import math
import shutil
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from sorter.alarms import Alarm, AlarmCode
from sorter.capture.recording import EncodedFrame, FrameAction, LosslessCrop, RecordingWriter, SettingsFiles
from sorter.errors import InputError
from sorter.frame import Frame, FrameCrop
from sorter.fruit import Fruit
from sorter.settings.service import RecordsSettings
from sorter.workers import QueueWorker, WorkerRole

log = logging.getLogger(__name__)

MIN_FREE_DISK_BYTES = 500_000_000  # Reserved for the database and the operating system.
_MAX_RECORDING_BACKLOG_BYTES = 128 << 20
_MAX_CLIP_BACKLOG_BYTES = 16 << 20
_MAX_RAW_FRAME_BYTES = 48 << 20  # Raw frames are retained for the lossless crops of fruit that are decided later.
_MAX_CLIP_BYTES = 48 << 20
_MIN_CLIP_INTERVAL_S = 60  # Per alarm code.
_MIN_CLIP_FRAME_INTERVAL_S = 0.03  # Encoding every frame of a fast camera would cost more CPU than sorting.
_MIN_CLIP_FRAME_COUNT = 5
_SYNC_INTERVAL_S = 1


class FrameRecorder:
    """Only `close` blocks. Frames are dropped when the encoder or the disk falls behind."""

    def __init__(self, settings: RecordsSettings, clip_directory: Path | None, recording: Path | None = None) -> None:
        self.alarm: Alarm | None = None
        self.dropped_frame_count = 0
        self._settings = settings
        self._clip_directory = clip_directory if settings.alarm_seconds else None
        self._recording = RecordingWriter(recording) if recording else None
        self._encoder, self._writer = QueueWorker(WorkerRole.FRAME_ENCODING), QueueWorker(WorkerRole.RECORDING)
        self.workers = (self._encoder, self._writer)
        self._backlog: deque[None] = deque()  # A thread-safe counter: one entry per frame in the workers' queues.
        self._raw_frames: deque[Frame] = deque()
        self._clip_frames: deque[EncodedFrame] = deque()
        self._clip_bytes = 0
        self._is_reset_pending = False  # The RESET action of a dropped frame moves to the next valid frame.
        self._last_clip_s: dict[str, float] = {}
        self._last_sync_s = self._last_frame_s = -math.inf

    def add_frame(self, frame: Frame, start_s: float, action: FrameAction, settings: SettingsFiles) -> None:
        if not (self._recording or self._clip_directory):
            return
        self._is_reset_pending |= action is FrameAction.RESET
        if not self._recording and 0 <= frame.host_s - self._last_frame_s < _MIN_CLIP_FRAME_INTERVAL_S:
            return
        self._last_frame_s, frame_bytes = frame.host_s, math.prod(frame.image.shape)
        if self._is_reset_pending and action is not FrameAction.SKIP:
            action = FrameAction.RESET
        max_backlog_bytes = _MAX_RECORDING_BACKLOG_BYTES if self._recording else _MAX_CLIP_BACKLOG_BYTES
        is_full = len(self._backlog) * frame_bytes > max_backlog_bytes
        self._backlog.append(None)
        if is_full or not self._encoder.submit(partial(self._encode_frame, frame, start_s, action, settings)):
            self._backlog.pop()
            self.dropped_frame_count += 1
            return
        self._is_reset_pending &= action is FrameAction.SKIP
        if self._recording:
            self._raw_frames.append(frame)
            if len(self._raw_frames) * frame_bytes > _MAX_RAW_FRAME_BYTES:
                self._raw_frames.popleft()

    def add_fruit(self, fruit: Fruit, start_s: float) -> None:
        def encode_crop(frame: Frame, center_px: tuple[float, float]) -> None:
            crop = LosslessCrop.from_frame(frame, start_s, replace(fruit.measurement, center_px=center_px))
            self._writer.submit(partial(self._write_image, crop), blocking=True)

        for index, center_px in fruit.observations:
            if frame := next((frame for frame in reversed(self._raw_frames) if frame.index == index), None):
                self._encoder.submit(partial(encode_crop, frame, center_px))

    def add_crops(self, crops: Sequence[FrameCrop], start_s: float) -> None:
        """Record the extra views of fruit losslessly. Their frames may be older than the retained raw frames."""

        def encode_crop(crop: FrameCrop) -> None:
            self._writer.submit(partial(self._write_image, LosslessCrop.from_crop(crop, start_s)), blocking=True)

        for crop in crops if self._recording else ():
            self._encoder.submit(partial(encode_crop, crop))

    def save_alarm_clip(self, code: str, message: str, now_s: float) -> None:
        def submit_clip() -> None:  # Runs on the encoder thread, which owns `_clip_frames`.
            self._writer.submit(partial(self._write_clip, list(self._clip_frames), code, message), blocking=True)

        if self._clip_directory and now_s - self._last_clip_s.get(code, -math.inf) > _MIN_CLIP_INTERVAL_S:
            self._last_clip_s[code] = now_s
            self._encoder.submit(submit_clip)

    def close(self) -> None:
        self._encoder.close()
        self._writer.close()
        if self._recording and self.dropped_frame_count:
            log.warning("%s: %d frames were dropped under load", self._recording.directory, self.dropped_frame_count)
        self._close_recording()

    def _encode_frame(self, frame: Frame, start_s: float, action: FrameAction, settings: SettingsFiles) -> None:
        encoded = EncodedFrame.from_frame(frame, start_s, action, settings)
        self._clip_frames.append(encoded)
        self._clip_bytes += len(encoded.jpeg)
        clip_start_s = encoded.time_s - self._settings.alarm_seconds
        while self._clip_frames and (self._clip_bytes > _MAX_CLIP_BYTES or self._clip_frames[0].time_s < clip_start_s):
            self._clip_bytes -= len(self._clip_frames.popleft().jpeg)
        if self._recording and (future := self._writer.submit(partial(self._write_image, encoded), blocking=True)):
            future.add_done_callback(lambda _: self._backlog.pop())
        else:
            self._backlog.pop()

    def _write_image(self, image: EncodedFrame | LosslessCrop) -> None:
        if not (recording := self._recording):
            return
        try:
            if isinstance(image, LosslessCrop):
                recording.write_crop(image)
                return
            recording.write_frame(image)
            if image.time_s - self._last_sync_s >= _SYNC_INTERVAL_S:
                self._last_sync_s = image.time_s
                recording.sync()
                _require_free_space(recording.directory)
        except (InputError, OSError) as error:
            self.alarm = Alarm(AlarmCode.RECORDING, f"The recording {recording.directory} has ended ({error}).")
            self._close_recording()

    def _close_recording(self) -> None:
        recording, self._recording = self._recording, None
        try:
            if recording:
                recording.close()
        except OSError as error:
            log.warning("The end of the recording is lost: %s", error)

    def _write_clip(self, frames: list[EncodedFrame], code: str, message: str) -> None:
        if not (directory := self._clip_directory) or len(frames) < _MIN_CLIP_FRAME_COUNT:
            return
        try:
            directory.mkdir(parents=True, exist_ok=True)
            clip_paths = sorted(directory.glob("[0-9]" * 6 + "-*"))  # Numbered, because the wall clock may step.
            number = int(clip_paths[-1].name[:6]) + 1 if clip_paths else 1
            for expired_path in clip_paths[: max(0, len(clip_paths) + 1 - self._settings.alarm_clips)]:
                shutil.rmtree(expired_path)
            _require_free_space(directory)
            clip_path = directory / f"{number:06}-{time.strftime('%Y%m%d-%H%M%S')}-{code}"
            with closing(RecordingWriter(clip_path, message)) as clip:
                for frame in frames:
                    clip.write_frame(frame)
            log.info("Saved the alarm clip %s", clip_path)
        except (InputError, OSError) as error:
            log.warning("The alarm clip could not be saved: %s", error)


def _require_free_space(directory: Path) -> None:
    if shutil.disk_usage(directory).free < MIN_FREE_DISK_BYTES:
        raise OSError(f"under {MIN_FREE_DISK_BYTES / 1e6:.0f} MB of the disk are free")
