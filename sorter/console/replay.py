"""`sorter replay --console`: loops footage in real time, without a driver, on a copy of the user's settings."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sorter.capture.recording import FrameAction, get_settings_path, is_recording
from sorter.console.server import serve_console
from sorter.console.settings_file import SettingsFile
from sorter.frame import Frame
from sorter.records.store import RecordStore
from sorter.runtime.controller import LineController
from sorter.runtime.replay import ReplayJob, read_source_frames
from sorter.runtime.resources import open_resources
from sorter.settings.console import ConsoleSettings
from sorter.settings.line import LineSettings

_MAX_LAG_S = 0.5
_COMMAND_POLL_INTERVAL_S = 0.1


def serve_replay(
    job: ReplayJob, port: int, on_ready: Callable[[str], None], should_stop: Callable[[], bool]
) -> dict[str, Any]:
    """`on_ready` receives the console's URL. Return the throughput summary."""
    frames = _loop_frames(job)
    frame, action = next(frames)  # Invalid footage raises InputError before the server starts.
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory) / "line.yaml"
        with (
            open_resources(settings := _copy_settings(job, config_path)) as resources,
            closing(RecordStore(config_path.parent / "records", settings.records.max_mb)) as store,
            closing(LineController(resources, store=store)) as line,
            serve_console(ConsoleSettings(port=port), line.client, config_path) as url,
        ):
            line.process_frame(frame, frame.host_s, action)
            on_ready(url)
            start_s = time.monotonic()
            frame, action = next(frames)
            while not should_stop():
                start_s = max(start_s, time.monotonic() - frame.host_s - _MAX_LAG_S)
                delay_s = start_s + frame.host_s - time.monotonic()
                time.sleep(min(max(0, delay_s), _COMMAND_POLL_INTERVAL_S))
                if delay_s > _COMMAND_POLL_INTERVAL_S:  # The console's commands must run during a gap in the footage.
                    line.process_frame(None, frame.host_s - delay_s, FrameAction.SKIP)
                else:
                    line.process_frame(frame, frame.host_s, action)
                    frame, action = next(frames)
    return line.throughput.get_summary()


def _copy_settings(job: ReplayJob, config_path: Path) -> LineSettings:
    """Copy the settings, without the hardware sections, and the files that they refer to."""
    settings = job.load_settings(get_settings_path(job.source_path) if is_recording(job.source_path) else None)
    with open_resources(settings.model_copy(update={"backend": "onnxruntime"})) as resources:
        for name, content in ({"recipe.yaml": b"rules: []\n"} | resources.settings_files).items():
            config_path.with_name(name).write_bytes(content)
    changes = {"recipe": "recipe.yaml", "backend": settings.backend, "board": None, "modbus": None, "camera": None}
    with SettingsFile(config_path).update_settings(changes) as copied_settings:
        return copied_settings


def _loop_frames(job: ReplayJob) -> Iterator[tuple[Frame, FrameAction]]:
    """Repeat the footage with increasing indices and times. Each repetition resets the tracking."""
    frame_index, host_s = 0, 0.0
    while True:
        offset_s = None
        for frame, action, _ in read_source_frames(job.source_path, job.directory_frames_per_s):
            if offset_s is None:
                offset_s, action = host_s + 0.1 - frame.host_s, FrameAction.RESET
            host_s = offset_s + frame.host_s
            yield Frame(frame_index, host_s, frame.image, frame.encoder_mm), action
            frame_index += 1
