"""The line's interface to the valves, and the state and thread that both drivers share."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Protocol

from sorter.actuation.pulse_planner import Command, ManualPulse, PulsePlanner, validate_command
from sorter.actuation.serial_port import format_port_error
from sorter.alarms import Alarm, AlarmCode
from sorter.errors import InputError
from sorter.fruit import Outcome
from sorter.motion import EjectCommand
from sorter.settings.diverters import DriverSettings
from sorter.tracking.belt_estimator import BeltEstimator
from sorter.workers import LoopWorker, WorkerRole

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.01
RECONNECT_DELAY_S = 0.25
TEST_PULSE_LEAD_S = 0.2
MAX_TEST_PULSE_ATTEMPTS = 5
_LATE_REASON = "The computer is too busy. Stop other programs."


class ValveLink(Protocol):
    """A driver's I/O-free state. It reports each command's outcome exactly once, through a callback."""

    def get_alarms(self) -> list[Alarm]: ...
    def add_command(self, command: Command) -> None: ...
    def cancel_pending(self) -> None: ...
    def disconnect(self, alarm: Alarm) -> None: ...


class Driver(ABC):
    """Thread-safe. The lock is never held during I/O, so only `wait_until_ready` and `close` block."""

    _link: ValveLink

    def __init__(self, settings: DriverSettings, clock: Callable[[], float]) -> None:
        self.worker = LoopWorker(WorkerRole.DRIVER, self._run_loop)
        self.belt_estimator = BeltEstimator()
        """The driver adds the encoder's samples, and the line adds the frames."""
        self._settings, self._clock = settings, clock
        self._planner = PulsePlanner(settings, self.belt_estimator)
        self._reports: list[tuple[int, Outcome]] = []
        self._outlet_alarm: Alarm | None = None
        self._cancellation_count = 0
        self._lock = threading.RLock()
        self._ready, self._closing = threading.Event(), threading.Event()

    @property
    @abstractmethod
    def channel_count(self) -> int | None:
        """The number of valves; None until the hardware has reported it."""

    def start(self) -> None:
        self.worker.thread.start()

    def wait_until_ready(self, timeout_s: float) -> bool:
        """Until the driver is ready, every command ends as FAULT."""
        return self._ready.wait(timeout_s)

    def get_alarms(self) -> list[Alarm]:
        """Return the active alarms, at most one per code."""
        with self._lock:
            return list(filter(None, (*self._link.get_alarms(), self.belt_estimator.encoder.alarm, self._outlet_alarm)))

    def format_alarms(self) -> str:
        return " ".join(alarm.message for alarm in self.get_alarms())

    def report_frame(self) -> None:
        """Call it after each frame that was added to `belt_estimator`."""
        with self._lock:
            self._planner.report_frame(self._clock())

    def submit_command(self, command: EjectCommand) -> None:
        """`drain_reports` returns its outcome exactly once."""
        with self._lock:
            if alarm := validate_command(command, self.channel_count, self._settings):
                self._outlet_alarm = alarm
                self._finish_command(command, Outcome.FAULT)
            else:
                self._add_command(command)

    def submit_test_pulse(self, channel: int, pulse_s: float) -> Future[float]:
        """Fire once, whatever the belt does. The result is the host time at which the valve opened, or InputError."""
        pulse = ManualPulse(channel, pulse_s, self._clock() + TEST_PULSE_LEAD_S, Future(), self._cancellation_count)
        with self._lock:
            if alarm := validate_command(pulse, self.channel_count, self._settings):
                pulse.future.set_exception(InputError(alarm.description))
            else:
                self._add_command(pulse)
        return pulse.future

    def drain_reports(self) -> list[tuple[int, Outcome]]:
        """Return (fruit_id, SORTED | LATE | STOPPED | FAULT) for each command that ended since the previous call."""
        with self._lock:
            reports, self._reports = self._reports, []
        return reports

    def get_exposure_time_s(self, host_s: float) -> float:
        """Return the time of the camera trigger nearest to `host_s`, or `host_s` for a free-running camera."""
        return host_s

    def set_healthy(self, is_healthy: bool) -> None:
        """While False, only an encoder can time a command. The board's healthy output is low until it is True."""
        with self._lock:
            self._planner.is_healthy = is_healthy

    def cancel_pending(self) -> None:
        """End all pending commands as FAULT, and discard the motion history. A pulse that has started completes."""
        with self._lock:
            self._cancellation_count += 1
            self._link.cancel_pending()
            self._planner.reset()

    def close(self) -> None:
        """Switch every valve off. Unfinished commands end as FAULT."""
        self._closing.set()
        if self.worker.thread.is_alive():
            self.worker.thread.join()

    @abstractmethod
    def _run_connection(self) -> None:
        """Open the port, and serve it until the driver closes or the connection fails."""

    def _run_loop(self) -> None:
        while not self._closing.is_set():
            self.worker.report_progress()
            try:
                self._run_connection()
            except OSError as error:
                self._disconnect(format_port_error(self._settings.port, error))
            except Exception:
                log.exception("The driver failed, and reconnects.")
                self._disconnect("The driver failed. Report this with the log.")
            self._closing.wait(RECONNECT_DELAY_S)

    def _disconnect(self, message: str) -> None:
        with self._lock:
            self._ready.clear()
            self._link.disconnect(Alarm(AlarmCode.BOARD_LINK, message, remedy=""))

    def _add_command(self, command: Command) -> None:
        self._link.add_command(command)

    def _finish_command(self, command: Command, outcome: Outcome) -> None:
        if isinstance(command, EjectCommand):
            self._reports.append((command.fruit_id, outcome))
            return
        is_cancelled = command.future.cancelled() or command.cancellation_count != self._cancellation_count
        if outcome is Outcome.LATE and command.attempt < MAX_TEST_PULSE_ATTEMPTS and not is_cancelled:
            self._add_command(replace(command, start_s=self._clock() + TEST_PULSE_LEAD_S, attempt=command.attempt + 1))
        elif command.future.set_running_or_notify_cancel():
            if outcome is Outcome.SORTED:
                command.future.set_result(command.start_s)
                return
            reason = _LATE_REASON if outcome is Outcome.LATE else self.format_alarms() or "The pulse was cancelled."
            command.future.set_exception(InputError(f"Channel {command.channel} did not fire. {reason}"))
