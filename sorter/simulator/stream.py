"""A simulated network camera on loopback."""

import math
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

import cv2

from sorter.frame import BgrImage

StreamFault = Literal["unplugged", "hung", "frozen", "black"]


class SimulatedStream:
    """A context manager that streams `images` in a loop, starting at `start_s`.

    The format is JPEG in IVF, the simplest container with timestamps. Set `fault` to inject a fault, None to clear it.
    """

    def __init__(self, images: Sequence[BgrImage], frames_per_s: int) -> None:
        self.fault: StreamFault | None = None
        self.connection_count = 0
        self._frames_per_s = frames_per_s
        self._size_px = images[0].shape[1::-1]
        self._jpegs = [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
        self._black_jpeg = cv2.imencode(".jpg", images[0] // 255)[1].tobytes()
        self._stop_event = threading.Event()

    def __enter__(self) -> "SimulatedStream":
        stream = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(OSError):  # The client disconnected.
                    stream._send_frames(self)

            def log_message(self, *_: Any, **__: Any) -> None:
                """Disable the access log."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/belt.ivf"
        self.start_s = time.monotonic()
        threading.Thread(target=self._server.serve_forever, args=[0.05], name="simulated camera", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._server.shutdown()
        self._server.server_close()

    def _send_frames(self, handler: BaseHTTPRequestHandler) -> None:
        handler.send_response(503 if self.fault == "unplugged" else 200)
        handler.end_headers()
        self.connection_count += self.fault != "unplugged"
        header = struct.pack("<4sHH4sHHIIQ", b"DKIF", 0, 32, b"MJPG", *self._size_px, self._frames_per_s, 1, 0)
        handler.wfile.write(header)
        index, jpeg = math.floor((time.monotonic() - self.start_s) * self._frames_per_s), self._jpegs[0]
        while not self._stop_event.wait(self.start_s + (index := index + 1) / self._frames_per_s - time.monotonic()):
            if self.fault == "unplugged":
                return
            if self.fault != "frozen":
                jpeg = self._black_jpeg if self.fault == "black" else self._jpegs[index % len(self._jpegs)]
            if self.fault != "hung":
                handler.wfile.write(struct.pack("<IQ", len(jpeg), index) + jpeg)
