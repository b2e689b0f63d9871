"""The driver for the diverter board. It transfers bytes between the serial port and the `Link`."""

import logging
import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from sorter.actuation.driver import POLL_INTERVAL_S, Driver
from sorter.actuation.link import Link
from sorter.actuation.pulse_planner import Command
from sorter.actuation.serial_port import open_port
from sorter.settings.diverters import BoardSettings

log = logging.getLogger(__name__)

_READ_SIZE = 4096


class Port(Protocol):
    """A serial port, or a simulated one. `read` must not block."""

    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> object: ...


class BoardDriver(Driver):
    """Call `start` to run it in real time, or call `exchange_messages` about every 10 ms of `clock`."""

    _link: Link

    def __init__(self, settings: BoardSettings, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(settings, clock)
        self._link = Link(settings, self._planner, self._finish_command)
        self._port: Port | None = None
        self._wakeup_fd: int | None = None

    @property
    def channel_count(self) -> int | None:
        return identity.channels if (identity := self._link.identity) else None

    @property
    def encoder_counts(self) -> int | None:
        """The latest raw count, from an arbitrary origin."""
        return session.encoder_counts if (session := self._link.session) else None

    def get_exposure_time_s(self, host_s: float) -> float:
        with self._lock:
            return self._link.session.get_exposure_time_s(host_s) if self._link.session else host_s

    def exchange_messages(self, port: Port) -> None:
        """Process the bytes that `port` has received, and send the heartbeat and the requests that are due."""
        self._port = port
        self._receive_messages(port)
        for poll in (self._link.poll_heartbeat, self._link.poll_requests):
            with self._lock:
                data = poll(self._clock())
            if data:
                port.write(data)
        if not self._link.is_ready:
            self._ready.clear()
        elif not self._ready.is_set():
            log.info("The board on %s is ready.", self._settings.port)
            self._ready.set()

    def close(self) -> None:
        super().close()
        self._close_session()  # Without a thread, the session is still open.

    def _run_connection(self) -> None:
        with open_port(self._settings.port, self._settings.baud) as port:
            with self._lock:
                self._link.reset_connection()
                wakeup_fd = self._wakeup_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
            try:
                while not self._closing.is_set():
                    self.worker.report_progress()
                    select.select([port.fileno(), wakeup_fd], [], [], POLL_INTERVAL_S)
                    with suppress(BlockingIOError):
                        os.eventfd_read(wakeup_fd)
                    self.exchange_messages(port)
                self._close_session()
            finally:
                with self._lock:
                    self._port = self._wakeup_fd = None
                os.close(wakeup_fd)

    def _add_command(self, command: Command) -> None:
        super()._add_command(command)
        if self._wakeup_fd is not None:
            os.eventfd_write(self._wakeup_fd, 1)

    def _receive_messages(self, port: Port) -> None:
        data = port.read(_READ_SIZE)
        with self._lock:
            self._link.receive_bytes(data, self._clock())

    def _close_session(self) -> None:
        port, self._port = self._port, None
        if port:
            self._receive_messages(port)  # The last reports.
            with self._lock:
                close_frame = self._link.encode_close_frame()
                self._disconnect("The link to the board is closed.")
            port.write(close_frame)
