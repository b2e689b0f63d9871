"""A simulated diverter board behind a real pseudo-terminal, in real time."""

import os
import select
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sorter.simulator.board_model import BoardDevice, BoardModel, extract_pulses

POLL_INTERVAL_S = 0.004  # Affects only the reply latency. Edge times are computed exactly.


class SimulatedBoard:
    """A context manager that serves `device` on the pseudo-terminal `port`.

    `encoder` maps host time to encoder counts. `clock_error` is the fraction by which the board clock runs fast.
    """

    def __init__(
        self,
        encoder: Callable[[float], float] = lambda host_s: 0.0,
        clock_error: float = 0.002,
        device: BoardDevice | None = None,
    ) -> None:
        self._device = device or BoardModel()
        self._encoder = encoder
        self._clock_rate = 1 + clock_error
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._serve_port, name="simulated board", daemon=True)

    def __enter__(self) -> "SimulatedBoard":
        # The slave end stays open here, because reading the master end fails while no process has it open.
        self._master_fd, self._slave_fd = os.openpty()
        tty.setraw(self._slave_fd)
        os.set_blocking(self._master_fd, False)
        self.port = os.ttyname(self._slave_fd)
        self._start_s = time.monotonic()
        self._start_counts = self._encoder(self._start_s)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        os.close(self._master_fd)
        os.close(self._slave_fd)

    @contextmanager
    def lock_device(self) -> Iterator[BoardDevice]:
        """Advance the device to the current time, and yield it for exclusive access."""
        with self._lock:
            if not self._stop_event.is_set():
                self._advance_device()
            yield self._device

    def get_pulses(self) -> list[tuple[int, float, float]]:
        """Return (channel, on_host_s, off_host_s) of each finished pulse, ordered by end time."""
        with self.lock_device() as device:
            edges = device.edges.copy()
        pulses, start_s, rate = extract_pulses(edges), self._start_s, self._clock_rate
        return [(channel, start_s + on_s / rate, start_s + off_s / rate) for channel, on_s, off_s in pulses]

    def _serve_port(self) -> None:
        while not self._stop_event.is_set():
            is_readable = select.select([self._master_fd], [], [], POLL_INTERVAL_S)[0]
            received = os.read(self._master_fd, 4096) if is_readable else b""
            with self.lock_device() as device:
                if received:
                    device.write(received)

    def _advance_device(self) -> None:
        now_s = time.monotonic()
        board_s = (now_s - self._start_s) * self._clock_rate
        if sent := self._device.run_until(board_s, self._encoder(now_s) - self._start_counts):
            with suppress(BlockingIOError):  # No host is reading. A real serial line would also lose the bytes.
                os.write(self._master_fd, sent)
