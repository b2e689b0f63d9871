"""The threads of a running line: their table, and the detection of one that dies or hangs."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from enum import Enum

from sorter.alarms import Alarm, AlarmCode

log = logging.getLogger(__name__)


class WorkerRole(Enum):
    """Thread name, seconds without progress that count as a hang, queue bound, and overflow policy."""

    LINE = "line", 5, 16, "the operator's command is refused"
    CAMERA = "camera", 5, 32, "the oldest frame is dropped"
    GRADING = "grading", 5, 32, "the line thread waits"
    DRIVER = "driver", 5
    DATABASE = "records", 30, 100_000, "fruit are counted as lost"
    CSV = "csv", 30, 100_000, "rows are dropped"
    FRAME_ENCODING = "frame encoding", 30, 256, "frames are dropped"
    RECORDING = "recording", 30, 1024, "frames are dropped"
    MODEL_LOADING = "model loading", 1800, 4, "the reload is dropped"  # Building a TensorRT engine takes minutes.
    RECORD_CACHE = "record cache", 30
    CONSOLE = "console", 30
    METRICS = "metrics", 30
    MQTT = "mqtt", 30
    MQTT_NETWORK = "mqtt network", math.inf  # paho's loop reports no progress.

    def __init__(self, thread_name: str, timeout_s: float, queue_size: int = 0, overflow_policy: str = "") -> None:
        self.thread_name, self.timeout_s = thread_name, timeout_s
        self.queue_size, self.overflow_policy = queue_size, overflow_policy


class Worker:
    """The liveness of one thread. Any thread may read it."""

    def __init__(self, role: WorkerRole) -> None:
        self.role = role
        self._progress_s = math.inf  # Infinite while idle, so that an idle worker never times out.
        self._exception: Exception | None = None

    def report_progress(self) -> None:
        """The thread must call this again within `role.timeout_s`."""
        self._progress_s = time.monotonic()

    def report_idle(self) -> None:
        self._progress_s = math.inf

    @property
    def stall_duration_s(self) -> float:
        return max(0, time.monotonic() - self._progress_s)

    @property
    def failure(self) -> str | None:
        if self._exception:
            return f"The {self.role.thread_name} thread failed with {type(self._exception).__name__}."
        if self.stall_duration_s > self.role.timeout_s:
            return f"The {self.role.thread_name} thread has made no progress for {self.role.timeout_s} s."
        return None

    def _run_task[Result](self, task: Callable[[], Result]) -> Result | None:
        self.report_progress()
        try:
            return task()
        except Exception as error:
            log.exception("The %s thread failed.", self.role.thread_name)
            self._exception = error
            return None
        finally:
            self.report_idle()


class LoopWorker(Worker):
    """A daemon thread that runs `loop`, which calls `report_progress` in each iteration."""

    def __init__(self, role: WorkerRole, loop: Callable[[], object]) -> None:
        super().__init__(role)
        self.thread = threading.Thread(target=self._run_task, args=[loop], name=role.thread_name, daemon=True)


class QueueWorker(Worker):
    """A thread that runs tasks in order. An exception in a task is a failure, and that task's result is None."""

    def __init__(self, role: WorkerRole) -> None:
        super().__init__(role)
        self._executor = ThreadPoolExecutor(1, role.thread_name)
        self._free_slots = threading.Semaphore(role.queue_size)

    def submit[Result](self, task: Callable[[], Result], blocking: bool = False) -> Future[Result | None] | None:
        """Return None, and drop `task`, if the queue is full and `blocking` is False."""
        if not self._free_slots.acquire(blocking):
            return None
        future = self._executor.submit(self._run_task, task)
        future.add_done_callback(lambda _: self._free_slots.release())
        return future

    def close(self) -> None:
        self._executor.shutdown()


def find_worker_alarm(workers: Iterable[Worker]) -> Alarm | None:
    description = " ".join(filter(None, (worker.failure for worker in workers)))
    return Alarm(AlarmCode.WORKER, description) if description else None
