"""Guided calibration from the frames of a running line."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from sorter.calibration.session import CalibrationResult, calibrate_from_views
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection
from sorter.calibration.view_diversity import find_uncovered_regions
from sorter.calibration.view_sampling import RECOMMENDED_VIEW_COUNT, find_stationary_view, select_views
from sorter.calibration.view_selection import ViewSelection
from sorter.console.api_error import ApiError, serialize_error
from sorter.console.settings_file import SettingsFile
from sorter.console.worker_process import WorkerProcess
from sorter.errors import InputError
from sorter.frame import Frame
from sorter.runtime.client import LineClient
from sorter.runtime.status import LineState

_BELT_VIEW_TIMEOUT_S, _HANDHELD_VIEWS_TIMEOUT_S = 15, 300
_SOURCE_NAME = "The camera"  # For error messages.


class CalibrationSession:
    """`progress["step"]` is `idle`, `belt`, `hand`, `solving`, and finally `done` or `failed`."""

    def __init__(self, line: LineClient, settings_file: SettingsFile, worker_process: WorkerProcess) -> None:
        self.progress: dict[str, Any] = {"step": "idle"}
        self._line, self._settings_file, self._worker_process = line, settings_file, worker_process
        self._result: CalibrationResult | None = None
        self._finish_event, self._cancel_event = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    def start_capture(self, target: CalibrationTarget) -> None:
        self.cancel()
        self._finish_event.clear()
        self._cancel_event.clear()
        self.progress = {"step": "belt"}
        self._thread = threading.Thread(target=self._run_calibration, args=[target], name="calibration", daemon=True)
        self._thread.start()

    def finish_capture(self) -> None:
        """Solve with the views captured so far."""
        self._finish_event.set()

    def cancel(self) -> None:
        self._cancel_event.set()
        if self._thread:
            self._thread.join()
        self.progress, self._result = {"step": "idle"}, None

    def apply_result(self) -> None:
        """Save the result in a new file, so that the previous calibration can be restored."""
        if not self._result:
            raise ApiError("refused.gone", 404)
        path = self._settings_file.path.with_name(time.strftime("calibration-%Y%m%d-%H%M%S.yaml"))
        self._result.save(path)
        with self._settings_file.update_settings({"calibration": path.name, "mm_per_px": None}) as settings:
            self._line.update_geometry(settings)
        self.cancel()

    def _run_calibration(self, target: CalibrationTarget) -> None:
        try:
            selection = ViewSelection(target)
            belt_view = find_stationary_view(target, self._poll_frames(_BELT_VIEW_TIMEOUT_S), _SOURCE_NAME)
            selection.add_view(belt_view, on_belt=True)
            self._set_views(selection.views)
            frames = self._poll_frames(_HANDHELD_VIEWS_TIMEOUT_S)
            views = select_views(target, frames, _SOURCE_NAME, stop_when_sufficient=True, on_progress=self._set_views)
            for view in views:
                selection.add_view(view)
            self.progress = {"step": "solving"}
            self._result = result = self._worker_process.run_job(calibrate_from_views, selection)
        except InputError as error:
            self.progress = {"step": "failed", **serialize_error(error)}
            return
        fit_metrics = result.calibration.fit.model_dump(include={"views", "rms_px", "held_out_mm"})
        height_mm = result.calibration.require_belt(_SOURCE_NAME).camera_height_mm
        self.progress = {"step": "done", **fit_metrics, "height_mm": height_mm, "warnings": result.warnings}

    def _set_views(self, views: list[TargetDetection]) -> None:
        uncovered = find_uncovered_regions(views)
        self.progress = {"step": "hand", "views": len(views), "wanted": RECOMMENDED_VIEW_COUNT, "bare": uncovered}

    def _poll_frames(self, timeout_s: float) -> Iterator[Frame]:
        deadline_s, previous_frame = time.monotonic() + timeout_s, None
        while time.monotonic() < deadline_s and not self._finish_event.is_set():
            if self._cancel_event.wait(0.05) or self._line.get_status().state is not LineState.PAUSED:
                raise ApiError("refused.sorting")
            if (snapshot := self._line.get_snapshot()) and snapshot.frame is not previous_frame:
                yield (previous_frame := snapshot.frame)
