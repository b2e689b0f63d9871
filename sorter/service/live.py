"""Assembles a line on a live camera, to sort or to record."""

import faulthandler
import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from sorter.actuation.driver_factory import open_driver
from sorter.decision.recipe import Recipe
from sorter.errors import InputError
from sorter.records.csv_writer import get_belt_columns, open_csv_for_append
from sorter.records.frame_recorder import FrameRecorder
from sorter.records.store import RecordStore
from sorter.runtime.client import LineClient
from sorter.runtime.controller import LineController
from sorter.runtime.resources import open_resources
from sorter.service.camera_loop import CameraLoop, SignalQueue
from sorter.service.csv_appender import CsvAppender
from sorter.service.instance_lock import acquire_instance_lock
from sorter.settings.console import ConsoleSettings
from sorter.settings.line import LineSettings, LiveSettings
from sorter.settings.reader import read_yaml
from sorter.workers import QueueWorker, WorkerRole, find_worker_alarm

log = logging.getLogger(__name__)


def run_line(
    config_path: Path,
    signals: SignalQueue,
    serve_console: Callable[[ConsoleSettings, LineClient, Path], AbstractContextManager[object]],
    csv_path: Path | None = None,
    recording_directory: Path | None = None,
    batch_name: str | None = None,
    batch_variety: str | None = None,
) -> dict[str, Any]:
    """Sort until `signals` holds SIGTERM or SIGINT."""
    faulthandler.enable()  # The watchdog's SIGABRT then logs each thread's stack.
    settings = read_yaml(config_path, LiveSettings)
    assert settings.driver_settings
    directory = settings.get_records_directory(config_path)
    with ExitStack() as stack:
        stack.enter_context(acquire_instance_lock(directory))
        resources = stack.enter_context(open_resources(settings))
        variety = resources.resolve_batch_variety(batch_variety)
        start_s, csv_worker, csv_appender = time.monotonic(), QueueWorker(WorkerRole.CSV), None
        if csv_path:
            columns = get_belt_columns(settings.traits)
            csv_writer = stack.enter_context(open_csv_for_append(csv_path, columns))
            csv_appender = CsvAppender(csv_path, csv_writer, stack.enter_context(closing(csv_worker)), start_s)
        on_record = csv_appender.add_record if csv_appender else lambda record: None
        recorder = FrameRecorder(settings.records, directory / "alarms", recording_directory)
        stack.callback(recorder.close)
        store = stack.enter_context(closing(RecordStore(directory, settings.records.max_mb)))
        line = LineController(resources, open_driver(settings.driver_settings), on_record, store, recorder, start_s)
        stack.callback(line.close)
        line.client.supervise(csv_worker)
        name = store.batch_name if batch_name is None else batch_name.strip()
        if name != store.batch_name or (batch_variety is not None and variety != store.batch_variety):
            line.start_batch(name, variety)
        if settings.metrics:
            from sorter.service.metrics import serve_metrics  # The web framework is slow to import.

            stack.enter_context(serve_metrics(settings.metrics, line.client))
        if settings.mqtt:
            from sorter.service.mqtt import publish_status

            stack.enter_context(publish_status(settings.mqtt, line.client, store.path))
        if settings.console:
            stack.enter_context(serve_console(settings.console, line.client, config_path))
        source, port = settings.camera.redacted_source, settings.driver_settings.port
        log.info("Sorting from %s to %s; records in %s", source, port, directory)
        CameraLoop(line, config_path, signals, csv_appender).run()
    return line.throughput.get_summary()


def record_line(config_path: Path, signals: SignalQueue, directory: Path, duration_s: float) -> dict[str, Any]:
    """Record without firing. A board is still opened, since it may trigger the camera and count the encoder."""
    settings = read_yaml(config_path, LineSettings)
    if not settings.camera:
        raise InputError(f"{config_path}: camera: is missing. Add it, with its source.")
    with (
        acquire_instance_lock(settings.get_records_directory(config_path)),
        open_resources(settings) as resources,
        closing(FrameRecorder(settings.records, None, directory)) as recorder,
    ):
        driver = open_driver(settings.board) if settings.board else None
        line = LineController(replace(resources, recipe=Recipe()), driver, recorder=recorder, start_s=time.monotonic())
        with closing(line):
            log.info("Recording %s to %s", settings.camera.redacted_source, directory)
            CameraLoop(line, config_path, signals).run(duration_s)
    if alarm := recorder.alarm or find_worker_alarm(recorder.workers):
        raise InputError(alarm.message)
    if not line.throughput.total_counters.frame_count:
        raise InputError(f"{directory}: holds no frames. Check the camera with `sorter doctor`.")
    return line.throughput.get_summary()
