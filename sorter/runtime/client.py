"""The line's interface for every thread but its own: snapshots to read, and commands to queue."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sorter.alarms import AlarmCode
from sorter.errors import InputError
from sorter.records.outcome_tracker import FruitRecord
from sorter.records.store import RecordStore
from sorter.runtime.resources import LineResources, replace_geometry, replace_recipe_and_model
from sorter.runtime.status import LineMode, LineState, LineStatus, LiveSnapshot
from sorter.settings.line import LineSettings
from sorter.workers import Worker, WorkerRole, find_worker_alarm

if TYPE_CHECKING:
    from sorter.runtime.controller import LineController

type Command[Result] = Callable[["LineController"], Result]


class LineClient:
    """A command blocks its caller until the line thread has run it, between two frames."""

    # Only the line thread assigns these, and it never modifies a value that it has published.
    resources: LineResources
    published_status: LineStatus
    published_snapshot: LiveSnapshot | None = None

    def __init__(self, store: RecordStore | None) -> None:
        self.store = store
        self.line_worker = Worker(WorkerRole.LINE)
        self.workers = [self.line_worker]
        self._commands: queue.Queue[tuple[Command[Any], Future[Any]]] = queue.Queue(WorkerRole.LINE.queue_size)
        self._loading_lock = threading.Lock()  # The line thread never takes it.
        self._is_stopping = False

    def supervise(self, *workers: Worker) -> None:
        self.workers += workers

    def get_status(self) -> LineStatus:
        """Workers are checked here as well, because a hung line thread publishes nothing."""
        status = self.published_status
        if not (worker_alarm := find_worker_alarm(self.workers)):
            return status
        alarms = (*(alarm for alarm in status.alarms if alarm.code is not AlarmCode.WORKER), worker_alarm)
        state = LineState.FAULT if status.state is LineState.SORTING else status.state
        return replace(status, state=state, alarms=alarms)

    def get_snapshot(self) -> LiveSnapshot | None:
        return self.published_snapshot

    def get_recent_records(self) -> list[FruitRecord]:
        """The last few hundred fruit, oldest first."""
        return list(snapshot.records.values()) if (snapshot := self.published_snapshot) else []

    def start_batch(self, name: str, variety: str | None = None) -> None:
        wait([self._execute(lambda line: line.start_batch(name, variety))], WorkerRole.GRADING.timeout_s)

    def set_mode(self, mode: LineMode) -> None:
        self._execute(lambda line: line.set_mode(mode))

    def load_recipe_and_model(
        self, recipe: Path | None = None, model: Path | None = None, reopen: bool = False
    ) -> None:
        """Load in the calling thread, then swap. After an InputError the line keeps its current resources."""
        with self._loading_lock:
            resources = replace_recipe_and_model(self.resources, recipe, model, reopen)
            try:
                self._execute(lambda line: line.set_resources(resources))
            finally:
                if resources.classifier is not self.resources.classifier:  # The command was refused.
                    resources.classifier.backend.close()

    def update_geometry(self, settings: LineSettings) -> None:
        with self._loading_lock:
            resources = replace_geometry(self.resources, settings)
            self._execute(lambda line: line.update_geometry(resources))

    def fire_test_pulse(self, channel: int, pulse_s: float) -> None:
        """Return once the driver has confirmed the pulse."""
        _wait_for_result(self._execute(lambda line: line.submit_test_pulse(channel, pulse_s)), pulse_s)

    def run_queued_commands(self, line: "LineController") -> None:
        """Only the line thread calls this."""
        for _ in range(self._commands.qsize()):
            command, future = self._commands.get_nowait()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(command(line))
                except Exception as error:
                    future.set_exception(error)

    def stop_commands(self, line: "LineController") -> None:
        """The line thread calls this after its last frame, so that no caller waits for another."""
        self._is_stopping = True
        self.run_queued_commands(line)

    def _execute[Result](self, command: Command[Result]) -> Result:
        if self._is_stopping:
            raise InputError("The line is stopping. Repeat the command after its restart.")
        future: Future[Result] = Future()
        try:
            self._commands.put_nowait((command, future))
        except queue.Full:
            raise InputError(f"The line has {self._commands.maxsize} commands queued. Try again.") from None
        return _wait_for_result(future)


def _wait_for_result[Result](future: Future[Result], duration_s: float = 0) -> Result:
    """A command that times out is cancelled, so that it cannot take effect later."""
    timeout_s = duration_s + WorkerRole.LINE.timeout_s
    if wait([future], timeout_s).not_done and future.cancel():
        raise InputError(f"The line did not run the command within {timeout_s:g} s. Check its alarms.")
    return future.result()
