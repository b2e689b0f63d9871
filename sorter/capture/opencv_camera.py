"""V4L2 devices and GStreamer pipelines."""

from pathlib import Path

import cv2

from sorter.capture.controls import CameraControl, CameraError
from sorter.frame import BgrImage
from sorter.settings.camera import CameraSettings

_V4L2_MANUAL, _V4L2_AUTOMATIC = 1, 3
_V4L2_EXPOSURE_UNIT_MS = 0.1


class OpenCvCamera:
    def __init__(self, settings: CameraSettings) -> None:
        self._camera = camera = _open_capture(settings)
        if not camera.isOpened():
            raise CameraError("cannot be opened.", "Check the cable, camera.source, and that no other program uses it.")
        self.controls = make_v4l2_controls(camera) if settings.source_type == "v4l2" else {}

    def read_image(self) -> tuple[BgrImage, float]:
        image = self._camera.read()[1]
        if image is None:
            raise CameraError("stopped sending.", "Check the cable or the stream.")
        timestamp_s = self._camera.get(cv2.CAP_PROP_POS_MSEC) / 1000
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image, timestamp_s


def make_v4l2_controls(camera: cv2.VideoCapture) -> dict[str, CameraControl]:
    """OpenCV 4 and 5 pass V4L2's raw values through. An unsupported control reads -1."""

    def make_control(property_id: int, unit: float = 1) -> CameraControl:
        return CameraControl(
            lambda: None if (value := camera.get(property_id)) < 0 else value * unit,
            lambda value: camera.set(property_id, round(value / unit)),
        )

    exposure_mode = make_control(cv2.CAP_PROP_AUTO_EXPOSURE)
    return {
        "auto_exposure": CameraControl(
            lambda: None if (value := exposure_mode.read()) is None else float(value != _V4L2_MANUAL),
            lambda enabled: exposure_mode.write(_V4L2_AUTOMATIC if enabled else _V4L2_MANUAL),
        ),
        "auto_white_balance": make_control(cv2.CAP_PROP_AUTO_WB),
        "auto_focus": make_control(cv2.CAP_PROP_AUTOFOCUS),
        "exposure_ms": make_control(cv2.CAP_PROP_EXPOSURE, _V4L2_EXPOSURE_UNIT_MS),
        "gain": make_control(cv2.CAP_PROP_GAIN),
        "white_balance_k": make_control(cv2.CAP_PROP_WB_TEMPERATURE),
        "focus": make_control(cv2.CAP_PROP_FOCUS),
    }


def _open_capture(settings: CameraSettings) -> cv2.VideoCapture:
    source = settings.source
    if settings.source_type == "gstreamer":
        return cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
    device = Path(f"/dev/video{source}" if source.isdecimal() else source)
    camera = cv2.VideoCapture(str(device.resolve()), cv2.CAP_V4L2)  # A by-id link's target can change.
    if settings.fourcc:  # First, because the format determines the available sizes and rates.
        camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.fourcc))
    for property_id, value in (
        (cv2.CAP_PROP_FRAME_WIDTH, settings.width_px),
        (cv2.CAP_PROP_FRAME_HEIGHT, settings.height_px),
        (cv2.CAP_PROP_FPS, settings.frames_per_s),
    ):
        if value:
            camera.set(property_id, value)
    return camera
