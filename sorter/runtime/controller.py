"""The state of a running line. One thread owns it; all others go through `LineController.client`."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace

from sorter.actuation.driver import Driver
from sorter.alarms import Alarm
from sorter.capture.recording import FrameAction
from sorter.decision.weight import find_class_name
from sorter.errors import InputError
from sorter.frame import Frame, FrameCrop
from sorter.fruit import Outcome
from sorter.records.frame_recorder import FrameRecorder
from sorter.records.outcome_tracker import FruitRecord
from sorter.records.store import RecordStore
from sorter.runtime.client import LineClient
from sorter.runtime.frame_monitor import FrameMonitor
from sorter.runtime.health_monitor import HealthMonitor
from sorter.runtime.pipeline import SortingPipeline
from sorter.runtime.record_dispatcher import RecordDispatcher
from sorter.runtime.resources import LineResources
from sorter.runtime.status import LineMode, LineState, LineStatus, LiveSnapshot
from sorter.runtime.throughput_monitor import ThroughputMonitor
from sorter.workers import find_worker_alarm

log = logging.getLogger(__name__)

_HEALTH_CHECK_INTERVAL_S = 0.1
_MAX_BATCH_NAME_LENGTH = 80


def validate_batch_name(raw_name: str) -> str:
    if len(name := raw_name.strip()) > _MAX_BATCH_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A batch's name must be one line of up to {_MAX_BATCH_NAME_LENGTH} characters. Shorten it.")
    return name


class LineController:
    """It closes `driver`, but not `store` or `recorder`. Without a driver, every command counts as fired.

    `on_record` receives each fruit's final record, in crossing order. Record times are relative to `start_s`.
    """

    def __init__(
        self,
        resources: LineResources,
        driver: Driver | None = None,
        on_record: Callable[[FruitRecord], None] = lambda record: None,
        store: RecordStore | None = None,
        recorder: FrameRecorder | None = None,
        start_s: float = 0,
    ) -> None:
        self.driver, self.client = driver, LineClient(store)
        self.throughput = ThroughputMonitor(resources.settings.log_interval_s)
        self.frame_monitor = FrameMonitor(resources.settings.belt.roi, self.throughput, start_s)
        self.service_alarms: Sequence[Alarm | None] = ()
        """Set by the caller, for conditions outside the controller."""
        self._store, self._recorder, self._start_s = store, recorder, start_s
        self._pipeline = SortingPipeline(resources, driver, self.throughput)
        self._dispatcher = RecordDispatcher(resources.settings.rejects, self.throughput, store, on_record, start_s)
        self._health = HealthMonitor(store, recorder, start_s)
        self._mode = LineMode((store and store.saved_mode) or "sorting")  # A restart must not end a cleaning.
        self._batch_name = store.batch_name if store else ""
        self._batch_starts: deque[tuple[int, str, str | None, Future[None]]] = deque()
        """The previous batch's last fruit id, the name, the variety and the result of each pending start."""
        self._last_record_id = 0
        self._frame: Frame | None = None
        self._is_reset_pending = False
        self._checked_s = -math.inf
        if store:
            self.set_batch_variety(store.batch_variety)
        self.client.supervise(*(stage.worker for stage in (self._pipeline, driver, store) if stage))
        self.client.supervise(*(recorder.workers if recorder else ()))
        self._publish_status()

    @property
    def resources(self) -> LineResources:
        return self._pipeline.resources

    def process_frame(
        self, frame: Frame | None, now_s: float, action: FrameAction | None = None, camera_alarm: Alarm | None = None
    ) -> None:
        """Run the queued commands, then process `frame`. Call it with None after each 0.1 s without a frame.

        `action` is that of a recorded frame. A live frame has none, and is validated to find it.
        """
        entry_s = time.monotonic()
        self.client.line_worker.report_progress()
        self.client.run_queued_commands(self)
        snapshot = self.client.published_snapshot
        action = self.frame_monitor.check_frame(frame, now_s, action, has_tracks=bool(snapshot and snapshot.ellipses))
        is_sorting = self._mode is LineMode.SORTING
        self._pipeline.set_healthy(is_sorting and self.frame_monitor.is_belt_position_known(now_s))
        if frame:
            frame = self._pipeline.apply_driver_timing(frame)
            self._sort_frame(frame, action if is_sorting else FrameAction.SKIP, entry_s - (now_s - frame.host_s))
        self._dispatch_records(self._pipeline.collect_records())
        if now_s - self._checked_s >= _HEALTH_CHECK_INTERVAL_S:
            self._checked_s = now_s
            self.throughput.update_rates(now_s)
            self._health.update_alarms(self._collect_alarms(now_s, camera_alarm), now_s)
            self._publish_status()

    def wait_for_grading(self) -> None:
        """Wait until every fruit seen so far is decided, and publish the result."""
        self._dispatch_records(self._pipeline.collect_records(max_lag=0))
        self._publish_status()

    def close(self) -> None:
        """Give every fruit an outcome. Commands that are still pending end as faults."""
        try:
            self.wait_for_grading()
        finally:
            if self.driver:
                self.driver.close()
            self._pipeline.close()
            self.wait_for_grading()
        self.client.line_worker.report_idle()

    # The commands. None waits for grading, the disk or the driver.

    def start_batch(self, name: str, variety: str | None = None) -> Future[None]:
        """A batch stays open through restarts until the next one starts. An empty `name` only ends it.

        Fruit that are being graded belong to the previous batch, so the result is set once those are recorded.
        """
        self._batch_name, variety = validate_batch_name(name), self.resources.resolve_batch_variety(variety)
        self.set_batch_variety(variety)
        self._batch_starts.append((self._pipeline.last_fruit_id, self._batch_name, variety, future := Future[None]()))
        self._start_due_batches()
        self._publish_status()
        return future

    def set_batch_variety(self, variety: str | None) -> None:
        """A stored variety that the model no longer knows must not stop the line, so it is only logged."""
        if variety and not find_class_name(variety, self.resources.classifier.classes):
            log.warning("The model knows no '%s', which the batch declares. It fixes only the density.", variety)
        if variety != self.resources.batch_variety:
            self._pipeline.resources = replace(self.resources, batch_variety=variety)

    def set_mode(self, mode: LineMode) -> None:
        """While paused or cleaning, the valves are off and frames are skipped."""
        if mode is self._mode:
            return
        self._pipeline.cancel_pending()
        self._mode, self._is_reset_pending = mode, True
        self.frame_monitor.reset(self.resources.settings.belt.roi)
        log.info("The line is %s.", mode.value)
        self._record_change("mode", mode.value)

    def set_resources(self, resources: LineResources) -> None:
        """Switch to another recipe or model."""
        self._pipeline.set_resources(self._keep_batch_variety(resources))
        self._dispatcher.reset_rate_detectors()
        configuration = resources.configuration
        log.info("Now sorting by %s and %s", configuration.recipe_id, configuration.model_id)
        self._record_change("setup", f"{configuration.recipe_id}, {configuration.model_id}")

    def update_geometry(self, resources: LineResources) -> None:
        """Switch to another region or calibration. This drops the tracks, so the line must be paused."""
        if self._mode is not LineMode.PAUSED or not self._frame:
            raise InputError("The line must be paused, and have an image. Pause it, and check the camera.")
        self._pipeline.update_geometry(self._keep_batch_variety(resources), self._frame)
        self.frame_monitor.reset(roi := resources.settings.belt.roi)
        self._record_change("setup", f"region {roi or 'whole'}, {resources.configuration.calibration_id}")

    def submit_test_pulse(self, channel: int, pulse_s: float) -> Future[float]:
        if not self.driver:
            raise InputError("A valve test requires `board` or `modbus` in the settings.")
        if self._mode is not LineMode.PAUSED:
            raise InputError(f"A valve test requires mode 'paused'; the mode is '{self._mode.value}'.")
        return self.driver.submit_test_pulse(channel, pulse_s)

    def _keep_batch_variety(self, resources: LineResources) -> LineResources:
        """A batch may have started while another thread loaded `resources`."""
        variety = self.resources.batch_variety
        return resources if resources.batch_variety == variety else replace(resources, batch_variety=variety)

    def _sort_frame(self, frame: Frame, action: FrameAction, latency_origin_s: float) -> None:
        self._frame = frame
        view_crops: Sequence[FrameCrop] = ()
        if action is not FrameAction.SKIP:
            if self._is_reset_pending or action is FrameAction.RESET:
                action, self._is_reset_pending = FrameAction.RESET, False
                self._pipeline.reset()
            view_crops = self._pipeline.process_frame(frame, latency_origin_s)
        self.throughput.add_frame()
        if self._recorder:
            self._recorder.add_frame(frame, self._start_s, action, self.resources.settings_files)
            self._recorder.add_crops(view_crops, self._start_s)

    def _start_due_batches(self) -> None:
        while self._batch_starts and self._batch_starts[0][0] <= self._last_record_id:
            _, name, variety, future = self._batch_starts.popleft()
            self._dispatcher.reset_rate_detectors()
            if self._store:
                self._store.start_batch(name, variety)
            future.set_result(None)

    def _dispatch_records(self, records: Iterable[FruitRecord]) -> None:
        for record in records:
            if self._recorder:
                self._recorder.add_fruit(record.fruit, self._start_s)
            is_assumed_fired = record.decision.command and not self.driver
            self._dispatcher.dispatch_records([record], [(record.fruit.id, Outcome.SORTED)] if is_assumed_fired else [])
            self._last_record_id = record.fruit.id
            self._start_due_batches()
        if self.driver:
            self._dispatcher.dispatch_records([], self.driver.drain_reports())
        if self._frame:
            ellipses = self._pipeline.get_ellipses() if self._mode is LineMode.SORTING else []
            self.client.published_snapshot = LiveSnapshot(self._frame, ellipses, self._dispatcher.recent_records.copy())

    def _collect_alarms(self, now_s: float, camera_alarm: Alarm | None) -> Iterator[Alarm | None]:
        yield from self.frame_monitor.find_alarms(now_s, camera_alarm, self._mode is LineMode.SORTING)
        yield from (*self._pipeline.alarms, self._dispatcher.alarm, *self.service_alarms)
        yield from (writer.alarm for writer in (self._store, self._recorder) if writer)
        yield find_worker_alarm(self.client.workers)
        if self.driver:
            self.resources.settings.check_channel_count(self.driver.channel_count)
            yield from self._health.get_driver_alarms(self.driver, now_s)

    def _record_change(self, kind: str, description: str) -> None:
        if self._store:
            self._store.add_event(kind, description)
        self._publish_status()

    def _publish_status(self) -> None:
        is_ready = bool(self._frame) and (not self.driver or self.driver.wait_until_ready(0))
        state, motion = self._health.update_state(self._mode, is_ready), self._pipeline.motion
        self.client.resources = self.resources
        self.client.published_status = LineStatus(
            state,
            self._health.active_alarms,
            self._batch_name,
            self.resources.configuration,
            self.throughput.rates,
            motion.speed_mm_s if motion and state is LineState.SORTING else None,
            self.throughput.get_summary(),
        )
