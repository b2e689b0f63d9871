"""Settings for the live camera."""

import re
from typing import Literal

from pydantic import Field, model_validator

from sorter.settings.reader import Integer, StrictModel, make_validation_error

PYLON_TRANSPORT_LAYERS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
CONTROL_NAMES = ("exposure_ms", "gain", "white_balance_k")


class CameraSettings(StrictModel):
    source: str = Field(min_length=1)
    """An index, a device such as /dev/v4l/by-id/…, pylon:usb/SERIAL, a GStreamer pipeline, or a stream's URL."""
    width_px: Integer | None = Field(default=None, ge=16, le=16_384)
    height_px: Integer | None = Field(default=None, ge=16, le=16_384)
    frames_per_s: float | None = Field(default=None, gt=0, le=2000)
    fourcc: str | None = Field(default=None, min_length=4, max_length=4)
    exposure_ms: float | None = Field(default=None, gt=0, le=1000)
    gain: float | None = Field(default=None, ge=0, le=100_000)  # In the camera's own unit.
    white_balance_k: float | None = Field(default=None, ge=1000, le=20_000)
    delay_ms: float = Field(default=0, ge=0, le=2000)
    """From the middle of the exposure to the frame's timestamp."""
    timeout_s: float = Field(default=2, ge=0.1, le=60)
    """After this long without a new frame, the reader is killed and the camera is reopened."""

    @model_validator(mode="after")
    def _check_source(self) -> "CameraSettings":
        transport_layer = self.source.removeprefix("pylon:").partition("/")[0]
        if self.source_type == "pylon" and transport_layer not in PYLON_TRANSPORT_LAYERS:
            message = "should be pylon:usb or pylon:gige, followed by /SERIAL if there are several cameras."
            raise make_validation_error(message, "source")
        supported_controls = {"v4l2": CONTROL_NAMES, "pylon": ("exposure_ms", "gain")}.get(self.source_type, ())
        for name in CONTROL_NAMES:
            if getattr(self, name) is not None and name not in supported_controls:
                message = "cannot be set on this type of source. Set it in the camera, and remove the line."
                raise make_validation_error(message, name)
        return self

    @property
    def source_type(self) -> Literal["v4l2", "pylon", "gstreamer", "stream"]:
        if self.source.isdecimal() or self.source.startswith("/dev/"):
            return "v4l2"
        return "pylon" if self.source.startswith("pylon:") else "gstreamer" if " ! " in self.source else "stream"

    @property
    def redacted_source(self) -> str:
        """The source, without the user name and password that a URL may contain."""
        return re.sub(r"(?<=://)[^/\s]*@|(?<=user-pw=)\S+|(?<=\?)\S+", "", self.source)
