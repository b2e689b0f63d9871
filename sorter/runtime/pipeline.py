"""The one pipeline. `run`, `replay` and `demo` differ only in the frames and the driver that they give it.

Vision runs in the line thread. Grading runs in order in a worker, which submits each command to the driver at once.
The clock is read only to report latency, so the same frames always give the same decisions.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial

import cv2

from sorter.actuation.driver import Driver
from sorter.alarms import Alarm, AlarmCode
from sorter.decision.ejection_planner import Decision, EjectionPlanner
from sorter.detection.ellipse import Ellipse
from sorter.frame import Frame, FrameCrop
from sorter.fruit import FruitAttributes, Outcome
from sorter.measurement.vision_pipeline import FrameResult, VisionPipeline
from sorter.motion import BeltMotion
from sorter.records.outcome_tracker import FruitRecord
from sorter.runtime.resources import LineResources
from sorter.runtime.throughput_monitor import ThroughputMonitor
from sorter.tracking.belt_estimator import BeltEstimator
from sorter.workers import QueueWorker, WorkerRole

log = logging.getLogger(__name__)

_GradingResult = tuple[list[FruitRecord], float]
"""A frame's records, and its latency in seconds."""


class SortingPipeline:
    """Only the line thread calls it."""

    def __init__(self, resources: LineResources, driver: Driver | None, throughput: ThroughputMonitor) -> None:
        cv2.setNumThreads(1)  # The images are small: waking a thread pool costs more than it saves.
        self.resources = resources
        self.motion: BeltMotion | None = None
        self.worker = QueueWorker(WorkerRole.GRADING)
        self._driver, self._throughput = driver, throughput
        self._estimator = driver.belt_estimator if driver else BeltEstimator()
        self._initial_classifier = resources.classifier  # Whoever opened it closes it.
        self._vision: VisionPipeline | None = None
        self._planner = EjectionPlanner(resources.recipe, resources.settings.outlets)
        self._pending: deque[tuple[int, Future[_GradingResult | None]]] = deque()
        self._poll_count = self._cancellation_count = 0
        self._model_alarm: Alarm | None = None

    @property
    def warnings(self) -> dict[str, str]:
        return self._vision.warnings if self._vision else {}

    @property
    def last_fruit_id(self) -> int:
        return self._vision.last_fruit_id if self._vision else 0

    @property
    def alarms(self) -> Iterator[Alarm | None]:
        yield from (self._model_alarm, self._estimator.direction_alarm)

    def apply_driver_timing(self, frame: Frame) -> Frame:
        """Return `frame` with the time of the board's camera trigger, and the encoder's travel at that time."""
        if not self._driver:
            return frame
        host_s = self._driver.get_exposure_time_s(frame.host_s)
        encoder_mm = self._estimator.get_encoder_travel_mm(host_s) if frame.encoder_mm is None else frame.encoder_mm
        return Frame(frame.index, host_s, frame.image, encoder_mm)

    def process_frame(self, frame: Frame, latency_origin_s: float) -> Sequence[FrameCrop]:
        """Return the crops of earlier frames that were measured as extra views.

        `latency_origin_s` is the `time.monotonic` from which this frame's latency is measured.
        """
        self._vision = self._vision or self._create_vision(self.resources, frame)
        if result := self._vision.process_frame(frame):
            self.motion = result.motion
            if self._driver:
                self._driver.report_frame()
            if result.fruit:
                task = partial(self._grade_fruit, result, self.resources, self._cancellation_count, latency_origin_s)
                future = self.worker.submit(task, blocking=True)
                assert future
                self._pending.append((self._poll_count, future))
            self._vision.measure_approaching()
        self._throughput.log_new_warnings(self.warnings)
        return result.view_crops if result else ()

    def collect_records(self, max_lag: int = WorkerRole.GRADING.queue_size) -> Iterator[FruitRecord]:
        """Yield the new decisions. It waits for grading submitted `max_lag` calls ago, so a hung back end stops the
        line thread, and with it the watchdog's heartbeat.
        """
        self._poll_count += 1
        while self._pending and (self._pending[0][1].done() or self._poll_count - self._pending[0][0] >= max_lag):
            if not (result := self._pending.popleft()[1].result()):
                raise RuntimeError(self.worker.failure)
            self._throughput.add_latency(result[1])
            yield from result[0]

    def get_ellipses(self) -> list[tuple[int | None, Ellipse]]:
        return self._vision.get_ellipses() if self._vision else []

    def set_healthy(self, is_healthy: bool) -> None:
        if self._driver:
            self._driver.set_healthy(is_healthy and not self._model_alarm)

    def cancel_pending(self) -> None:
        """Cancel the driver's commands, and those of the fruit that are still being graded."""
        self._cancellation_count += 1
        if self._driver:
            self._driver.cancel_pending()

    def reset(self) -> None:
        if self._vision:
            self._vision.reset()

    def set_resources(self, resources: LineResources) -> None:
        if resources.classifier is not self.resources.classifier:
            self._close_classifier()
        self.resources, self._model_alarm = resources, None

    def update_geometry(self, resources: LineResources, frame: Frame) -> None:
        """Restart vision with other optics or another region. After an InputError nothing has changed."""
        self._vision, self.resources = self._create_vision(resources, frame), resources

    def close(self) -> None:
        self._close_classifier()
        self.worker.close()

    def _create_vision(self, resources: LineResources, frame: Frame) -> VisionPipeline:
        belt = resources.settings.belt
        return VisionPipeline(resources.detector, frame, resources.optics, belt, self.last_fruit_id, self._estimator)

    def _close_classifier(self) -> None:
        """It is queued behind the grading that still uses it."""
        if self.resources.classifier is not self._initial_classifier:
            self.worker.submit(self.resources.classifier.backend.close, blocking=True)

    def _grade_fruit(
        self, result: FrameResult, resources: LineResources, cancellation_count: int, latency_origin_s: float
    ) -> _GradingResult:
        self._planner.recipe = resources.recipe
        records = []
        for fruit, attributes in zip(result.fruit, self._compute_attributes(result, resources), strict=True):
            decision = self._planner.decide_outlet(fruit, attributes, result.motion) if attributes else None
            if not decision or (decision.command and cancellation_count != self._cancellation_count):
                decision = Decision(resources.recipe.default_outlet, Outcome.FAULT)
            if decision.command and self._driver:
                self._driver.submit_command(decision.command)
            records.append(FruitRecord(fruit, attributes, decision, resources.configuration))
        return records, time.monotonic() - latency_origin_s

    def _compute_attributes(self, result: FrameResult, resources: LineResources) -> Sequence[FruitAttributes | None]:
        try:
            attributes = resources.compute_attributes(
                [(fruit.measurement, *fruit.extra_views) for fruit in result.fruit]
            )
        except Exception as error:  # The back ends' errors have no common base class.
            if not self._model_alarm:
                log.exception("The back end failed.")
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            self._model_alarm = Alarm(AlarmCode.MODEL, f"The model fails ({reason}).")
            return [None] * len(result.fruit)
        self._model_alarm = None
        return attributes
