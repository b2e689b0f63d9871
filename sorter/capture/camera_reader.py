"""The child process that reads a live camera. A separate process can be killed if a read blocks indefinitely."""

import os
import signal
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Protocol

from sorter.capture.controls import AUTO_CONTROLS_OFF, CameraControl, CameraError, apply_controls
from sorter.capture.frame_transport import send_message
from sorter.capture.opencv_camera import OpenCvCamera
from sorter.capture.stream_camera import StreamCamera
from sorter.capture.stream_clock import StreamClock
from sorter.frame import FrameImage
from sorter.processes import exit_with_parent
from sorter.settings.camera import CONTROL_NAMES, CameraSettings

_RETRY_INTERVAL_S = 0.25


class _Device(Protocol):
    controls: dict[str, CameraControl]

    def read_image(self) -> tuple[FrameImage, float]:
        """Return (image, timestamp_s). The timestamp is 0 if the device provides none."""


def read_camera(settings: CameraSettings, initial_controls: Mapping[str, float], connection: Connection) -> None:
    """Send a CameraError for each failed attempt to open, a ControlReadback, then (host_s, image) for each frame."""
    while True:
        try:
            device = _open_device(settings)
            break
        except CameraError as error:
            send_message(connection, error)
            time.sleep(_RETRY_INTERVAL_S)
    configured = {name: value for name in CONTROL_NAMES if (value := getattr(settings, name)) is not None}
    send_message(connection, apply_controls(device.controls, {**initial_controls, **AUTO_CONTROLS_OFF, **configured}))
    clock = StreamClock()
    while True:
        image, timestamp_s = device.read_image()
        host_s = clock.estimate_host_time_s(timestamp_s, time.monotonic()) - settings.delay_ms / 1000
        height, width = image.shape[:2]
        if (settings.width_px or width, settings.height_px or height) != (width, height):
            raise CameraError(f"gives {width}×{height}.", "Set camera.width_px and camera.height_px to a valid mode.")
        send_message(connection, (host_s, image))


def _open_device(settings: CameraSettings) -> _Device:
    if settings.source_type == "stream":
        return StreamCamera(settings)
    if settings.source_type != "pylon":
        return OpenCvCamera(settings)
    try:
        from sorter.capture.pylon_camera import PylonCamera
    except ImportError as error:
        raise CameraError("needs pypylon.", "Install the basler extra.") from error
    return PylonCamera(settings)


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Exit without a traceback if the parent has exited.
    with Connection(int(sys.argv[1])) as parent:
        try:
            # The settings are not passed on the command line, which is world-readable: a URL may contain a password.
            camera_settings, control_values = parent.recv()
            exit_with_parent(parent)  # An orphan would keep the device open.
            read_camera(camera_settings, control_values, parent)
        except CameraError as error:
            send_message(parent, error)
        except Exception as error:  # A camera library's exception. This process's stderr is discarded.
            reason = str(error).strip().partition("\n")[0]
            send_message(parent, CameraError(f"failed ({reason}).", "Check the cable, and that nothing else uses it."))
        os._exit(0)  # Releasing a disconnected camera can hang.
