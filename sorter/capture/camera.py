"""A live camera. A child process reads it continuously, and is restarted on failure."""

import math
import subprocess
import sys
import threading
import time
from collections import deque
from multiprocessing.connection import Connection, Pipe

from sorter.alarms import Alarm, AlarmCode
from sorter.capture.controls import CameraError, ControlReadback
from sorter.capture.frame_transport import receive_message
from sorter.frame import Frame
from sorter.settings.camera import CameraSettings
from sorter.workers import LoopWorker, WorkerRole

_OPEN_TIMEOUT_S = 15  # FFmpeg probes a stream before it delivers the first frame.
_RETRY_INTERVAL_S = 0.1
_POLL_INTERVAL_S = 1


class Camera:
    def __init__(self, settings: CameraSettings) -> None:
        self.alarm: Alarm | None = None
        self.control_readback = ControlReadback()
        self.worker = LoopWorker(WorkerRole.CAMERA, self._supervise_reader)
        self._initial_controls: dict[str, float] = {}  # Restored on reopening: an unplugged camera loses its controls.
        self._settings = settings
        self._frames: deque[Frame] = deque(maxlen=WorkerRole.CAMERA.queue_size)
        self._frame_available = threading.Condition()
        self._closing = threading.Event()
        self._frame_count = 0
        self._last_host_s = -math.inf
        self._reader: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Camera":
        self.worker.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self.reopen()
        self.worker.thread.join()

    def reopen(self) -> None:
        if self._reader:
            self._reader.kill()

    def read_frame(self, timeout_s: float) -> Frame | None:
        """Return the oldest queued frame, or None after `timeout_s`. Dropped frames leave a gap in `Frame.index`."""
        with self._frame_available:
            return self._frames.popleft() if self._frame_available.wait_for(lambda: self._frames, timeout_s) else None

    def _supervise_reader(self) -> None:
        while not self._closing.is_set():
            connection, child_connection = Pipe()
            with connection:
                with child_connection:
                    self._reader = subprocess.Popen(
                        [sys.executable, "-m", "sorter.capture.camera_reader", str(child_connection.fileno())],
                        pass_fds=[child_connection.fileno()],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,  # OpenCV would print the source, including its password.
                        start_new_session=True,  # Only the parent handles SIGINT.
                    )
                try:
                    self._receive_frames(connection)
                except (EOFError, OSError):
                    if not self.alarm:
                        self._set_alarm("lost its reader process.", "It is being reopened.")
                finally:
                    self._reader.kill()
                    self._reader.wait()
            self._closing.wait(_RETRY_INTERVAL_S)

    def _receive_frames(self, connection: Connection) -> None:
        """Queue the reader's frames until it times out. Raise EOFError if it exits."""
        connection.send((self._settings, self._initial_controls))
        timeout_s = max(_OPEN_TIMEOUT_S, self._settings.timeout_s)
        while self._wait_for_message(connection, timeout_s):
            match receive_message(connection):
                case CameraError(args=(problem, remedy)):
                    self._set_alarm(problem, remedy)
                case ControlReadback() as readback:
                    self.control_readback, self._initial_controls = readback, self._initial_controls or readback.values
                case (host_s, image):
                    self._last_host_s = max(host_s, self._last_host_s + 1e-6)
                    self.alarm, timeout_s = None, self._settings.timeout_s
                    with self._frame_available:
                        self._frames.append(Frame(self._frame_count, self._last_host_s, image))
                        self._frame_available.notify()
                    self._frame_count += 1
        self._set_alarm(f"sent no frame for {timeout_s:g} s.", "Check the cable or the stream.")

    def _wait_for_message(self, connection: Connection, timeout_s: float) -> bool:
        """Poll in short intervals, because `timeout_s` can exceed the worker's own timeout."""
        deadline_s = time.monotonic() + timeout_s
        while not self._closing.is_set() and (remaining_s := deadline_s - time.monotonic()) > 0:
            self.worker.report_progress()
            if connection.poll(min(remaining_s, _POLL_INTERVAL_S)):
                return True
        return False

    def _set_alarm(self, problem: str, remedy: str) -> None:
        self.alarm = Alarm(AlarmCode.CAMERA, f"The camera {self._settings.redacted_source} {problem}", remedy)
