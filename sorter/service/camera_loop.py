"""The line thread of a live line: it reads frames, handles signals, recovers from faults and feeds the watchdog."""

import logging
import math
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from sorter.alarms import Alarm, AlarmCode
from sorter.capture.camera import Camera
from sorter.capture.image_validator import ImageFault
from sorter.classification.metadata import get_shipped_model_path
from sorter.errors import InputError
from sorter.runtime.controller import LineController
from sorter.runtime.status import LineMode
from sorter.service.csv_appender import CsvAppender
from sorter.service.systemd_notifier import notify_systemd
from sorter.settings.line import LiveSettings
from sorter.settings.reader import read_yaml
from sorter.workers import QueueWorker, WorkerRole

log = logging.getLogger(__name__)

_READ_TIMEOUT_S = 0.1
_NOTIFY_INTERVAL_S = 0.25
_MODEL_REOPEN_INTERVAL_S = 10
_CAMERA_REOPEN_INTERVAL_TIMEOUTS = 5  # In multiples of camera.timeout_s.
_MODE_BY_SIGNAL = {signal.SIGUSR1: LineMode.CLEANING, signal.SIGUSR2: LineMode.SORTING}

SignalQueue = deque[signal.Signals]


class CameraLoop:
    def __init__(
        self, line: LineController, config_path: Path, signals: SignalQueue, csv_appender: CsvAppender | None = None
    ) -> None:
        assert line.resources.settings.camera
        self._line, self._config_path, self._signals, self._csv_appender = line, config_path, signals, csv_appender
        self._camera_settings = line.resources.settings.camera
        self._loader = QueueWorker(WorkerRole.MODEL_LOADING)
        self._reload_alarm: Alarm | None = None
        self._camera_reopened_s = self._model_reopened_s = -math.inf

    def run(self, duration_s: float = math.inf) -> None:
        """Return on a stop signal, or `duration_s` after the first frame."""
        line, end_s, notified_s = self._line, time.monotonic() + duration_s, -math.inf
        with closing(self._loader), Camera(self._camera_settings) as camera:
            line.client.supervise(self._loader, camera.worker)
            while self._handle_signals() and time.monotonic() < end_s:
                frame, now_s = camera.read_frame(_READ_TIMEOUT_S), time.monotonic()
                if frame and not line.throughput.total_counters.frame_count:
                    end_s = now_s + duration_s  # A camera can take seconds to open.
                line.process_frame(frame, now_s, camera_alarm=camera.alarm)
                if now_s - notified_s >= _NOTIFY_INTERVAL_S:
                    notified_s = now_s
                    csv_alarm = self._csv_appender.alarm if self._csv_appender else None
                    line.service_alarms = (_find_controls_alarm(camera), self._reload_alarm, csv_alarm)
                    self._recover_from_faults(camera, now_s)
                    notify_systemd(READY=1, WATCHDOG=1, STATUS=line.client.get_status().message)
            line.client.stop_commands(line)
            notify_systemd(STOPPING=1, STATUS="Stopping.")

    def _handle_signals(self) -> bool:
        """Return False if a signal requests a stop."""
        while self._signals:
            if (number := self._signals.popleft()) in _MODE_BY_SIGNAL:
                self._line.set_mode(_MODE_BY_SIGNAL[number])
            elif number == signal.SIGHUP:
                self._loader.submit(partial(self._run_load, self._reload_settings))
            else:
                return False
        return True

    def _recover_from_faults(self, camera: Camera, now_s: float) -> None:
        alarms, timeout_s = self._line.client.get_status().alarms, self._camera_settings.timeout_s
        active_codes, monitor = {alarm.code for alarm in alarms}, self._line.frame_monitor
        is_frozen = AlarmCode.IMAGE in active_codes and monitor.image_fault is ImageFault.FROZEN
        can_reopen = now_s - self._camera_reopened_s > _CAMERA_REOPEN_INTERVAL_TIMEOUTS * timeout_s
        if is_frozen and monitor.image_fault_duration_s > timeout_s and can_reopen:
            self._camera_reopened_s = now_s
            camera.reopen()
        if AlarmCode.MODEL in active_codes and now_s - self._model_reopened_s > _MODEL_REOPEN_INTERVAL_S:
            self._model_reopened_s = now_s  # Some GPU errors persist until the engine is destroyed.
            self._loader.submit(partial(self._run_load, partial(self._line.client.load_recipe_and_model, reopen=True)))

    def _reload_settings(self) -> None:
        new, old = read_yaml(self._config_path, LiveSettings), self._line.client.resources.settings
        self._line.client.load_recipe_and_model(new.recipe, new.model or get_shipped_model_path())
        if keys := [key for key, value in new if key not in ("recipe", "model") and value != getattr(old, key)]:
            raise InputError(
                f"{self._config_path}: a change of {', '.join(keys)} needs a restart. Restart the service."
            )

    def _run_load(self, load: Callable[[], None]) -> None:
        try:
            load()
            self._reload_alarm = None
        except Exception as error:  # A back end's own errors too: the line keeps its current model.
            if not isinstance(error, InputError):
                log.exception("Loading failed.")
            recipe_id = self._line.client.resources.configuration.recipe_id
            self._reload_alarm = Alarm(AlarmCode.RELOAD, f"Sorting goes on by {recipe_id}. {error}", remedy="")


def _find_controls_alarm(camera: Camera) -> Alarm | None:
    errors = "; ".join(camera.control_readback.errors)
    return Alarm(AlarmCode.CAMERA_CONTROLS, f"The camera's controls are not locked: {errors}.") if errors else None
