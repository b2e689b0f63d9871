"""The line on recorded footage, at full speed or in real time."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain, count, islice, pairwise, takewhile
from pathlib import Path
from statistics import median
from typing import Any

from sorter.actuation.driver_factory import open_driver
from sorter.capture.photos import read_directory_frames
from sorter.capture.recording import (
    FrameAction,
    get_settings_path,
    is_recording,
    read_batch_variety,
    read_recorded_frames,
)
from sorter.capture.video import read_video_frames
from sorter.classification.metadata import get_shipped_model_path
from sorter.errors import InputError
from sorter.frame import Frame
from sorter.records.annotated_video import annotate_image, open_video_writer
from sorter.records.csv_writer import CsvRow, create_csv, get_belt_columns, make_belt_row
from sorter.records.outcome_tracker import FruitRecord
from sorter.runtime.controller import LineController
from sorter.runtime.prefetch import prefetch
from sorter.runtime.resources import open_resources, replace_recipe_and_model
from sorter.settings.line import LineSettings

_CHUNK_SIZE = 4  # Frames per transfer from the decoding thread, since each transfer costs the consumer a wait.
_DRIVER_TIMEOUT_S = 10

_SourceFrame = tuple[Frame, FrameAction, int]
"""A frame, its recorded action, and the version of the recording's settings that applies to it."""


@dataclass(frozen=True)
class ReplayJob:
    source_path: Path
    load_settings: Callable[[Path | None], LineSettings]
    """Its argument is the path of a recording's own settings, or None."""
    directory_frames_per_s: float = 30
    csv_path: Path | None = None
    video_path: Path | None = None
    is_realtime: bool = False
    is_actuation_enabled: bool = False
    """Drive the diverters that the settings name. It requires `is_realtime`."""
    on_record: Callable[[FruitRecord], None] | None = None


def run_replay(job: ReplayJob, on_row: Callable[[CsvRow], None] | None = None) -> dict[str, Any]:
    with ExitStack() as stack:
        source_frames = read_source_frames(job.source_path, job.directory_frames_per_s)
        frames = stack.enter_context(closing(_decode_in_background(source_frames)))
        settings = job.load_settings(get_settings_path(job.source_path) if is_recording(job.source_path) else None)
        resources = stack.enter_context(open_resources(settings))
        columns = get_belt_columns(settings.traits)
        csv_writer = job.csv_path and stack.enter_context(create_csv(job.csv_path, columns))
        first_chunk = list(islice(frames, _CHUNK_SIZE))
        intervals_s = [later[0].host_s - earlier[0].host_s for earlier, later in pairwise(first_chunk)] or [1.0]
        first_frame, frames_per_s = first_chunk[0][0], round(1 / median(intervals_s), 2)
        video = None
        if job.video_path:
            video = stack.enter_context(open_video_writer(job.video_path, frames_per_s, first_frame.bgr_image))

        def write_record(record: FruitRecord) -> None:
            row = make_belt_row(record, clock_offset_s)
            for write_row in filter(None, (csv_writer.write_row if csv_writer else None, on_row)):
                write_row(row)
            if job.on_record:
                job.on_record(record)

        driver_settings = settings.driver_settings if job.is_actuation_enabled else None
        driver = open_driver(driver_settings) if driver_settings else None
        with closing(LineController(resources, driver, write_record)) as line:
            if driver and not driver.wait_until_ready(_DRIVER_TIMEOUT_S):
                raise InputError(f"--realtime: {driver.format_alarms()}")
            line.set_batch_variety(read_batch_variety(job.source_path))
            clock_offset_s, active_version = time.monotonic() - first_frame.host_s if job.is_realtime else 0, 1
            for frame, action, version in chain(first_chunk, frames):
                if version != active_version:
                    active_version, settings = version, job.load_settings(get_settings_path(job.source_path, version))
                    line.set_batch_variety(read_batch_variety(job.source_path, version))
                    model_path = settings.model or get_shipped_model_path()
                    line.set_resources(replace_recipe_and_model(line.resources, settings.recipe, model_path))
                if job.is_realtime:
                    frame = replace(frame, host_s=clock_offset_s + frame.host_s)
                    time.sleep(max(0, frame.host_s - time.monotonic()))
                # Frames that fire valves are validated like a camera's.
                line.process_frame(frame, time.monotonic() if driver else frame.host_s, None if driver else action)
                if video:
                    line.wait_for_grading()
                    snapshot = line.client.get_snapshot()
                    assert snapshot
                    video.write(annotate_image(frame.bgr_image, snapshot.outlines, snapshot.records))
        return line.throughput.get_summary()


def read_source_frames(path: Path, directory_frames_per_s: float = 30) -> Iterator[_SourceFrame]:
    if is_recording(path):
        return read_recorded_frames(path)
    frames = read_directory_frames(path, directory_frames_per_s) if path.is_dir() else read_video_frames(path)
    return ((frame, FrameAction.PROCESS, 1) for frame in frames)


def _decode_in_background(frames: Iterator[_SourceFrame]) -> Generator[_SourceFrame, None, None]:
    with ThreadPoolExecutor(1, "decoding") as executor:
        chunks = prefetch(executor, lambda _: list(islice(frames, _CHUNK_SIZE)), count(), depth=2)
        yield from chain.from_iterable(takewhile(bool, chunks))
