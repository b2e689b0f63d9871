"""Basler cameras, through pypylon."""

from contextlib import suppress
from typing import Any

from pypylon import genicam, pylon

from sorter.capture.controls import CameraControl, CameraError
from sorter.frame import BgrImage
from sorter.settings.camera import PYLON_TRANSPORT_LAYERS, CameraSettings

_GRAB_TIMEOUT_MS = 3_600_000  # The parent process enforces camera.timeout_s.


class PylonCamera:
    def __init__(self, settings: CameraSettings) -> None:
        layer, _, serial = settings.source.removeprefix("pylon:").partition("/")
        # Enumerate one transport layer only: enumerating all would broadcast on the network.
        self._transport_layer = pylon.TlFactory.GetInstance().CreateTl(PYLON_TRANSPORT_LAYERS[layer])
        devices = self._transport_layer.EnumerateDevices() if self._transport_layer else ()
        matches = [device for device in devices if serial in ("", device.GetSerialNumber())]
        if len(matches) != 1:
            serials = ", ".join(device.GetSerialNumber() for device in devices) or "none"
            hint = f"Check the cable, and give pylon:{layer}/SERIAL."
            raise CameraError(f"does not match exactly one device (found: {serials}).", hint)
        self._camera = pylon.InstantCamera(self._transport_layer.CreateDevice(matches[0]))
        self._camera.Open()
        self._write_node("Width", settings.width_px)
        self._write_node("Height", settings.height_px)
        if settings.frames_per_s:
            self._write_node("AcquisitionFrameRateEnable", True)
            self._write_node("AcquisitionFrameRate", settings.frames_per_s)
            self._write_node("AcquisitionFrameRateAbs", settings.frames_per_s)  # The name on older GigE models.
        self._converter = pylon.ImageFormatConverter()
        self._converter.OutputPixelFormat = pylon.PixelType_BGR8packed
        self.controls = {
            "auto_exposure": self._make_auto_control("ExposureAuto"),
            "auto_gain": self._make_auto_control("GainAuto"),
            "auto_white_balance": self._make_auto_control("BalanceWhiteAuto"),
            "exposure_ms": self._make_control("ExposureTime", "ExposureTimeAbs", unit=0.001),
            "gain": self._make_control("Gain", "GainRaw"),
        }
        for color in ("Red", "Green", "Blue"):
            balance_control = self._make_control("BalanceRatio", "BalanceRatioAbs", color=color)
            self.controls[f"balance_{color.lower()}"] = balance_control

    def read_image(self) -> tuple[BgrImage, float]:
        """Timestamps are not used: their unit depends on the model, and the latency after exposure is constant."""
        if not self._camera.IsGrabbing():
            self._camera.StartGrabbing(pylon.GrabStrategy_OneByOne)
        while True:
            with self._camera.RetrieveResult(_GRAB_TIMEOUT_MS, pylon.TimeoutHandling_ThrowException) as result:
                if result.GrabSucceeded():  # Corrupt frames are dropped.
                    return self._converter.Convert(result).GetArray(), 0

    def _find_node(self, name: str) -> Any:
        try:
            node = self._camera.GetNodeMap().GetNode(name)
        except genicam.LogicalErrorException:
            return None
        return node if genicam.IsReadable(node) else None

    def _write_node(self, name: str, value: object) -> None:
        """A rejected value is ignored here, and reported when the control is read back."""
        if value is not None and (node := self._find_node(name)) is not None:
            with suppress(genicam.GenericException):
                node.SetValue(round(value) if isinstance(value, float) and type(node.GetValue()) is int else value)

    def _make_auto_control(self, name: str) -> CameraControl:
        return CameraControl(
            lambda: None if (node := self._find_node(name)) is None else float(node.GetValue() != "Off"),
            lambda enabled: self._write_node(name, "Continuous" if enabled else "Off"),
        )

    def _make_control(self, name: str, legacy_name: str, unit: float = 1, color: str | None = None) -> CameraControl:
        """`color` selects the channel of a white balance ratio."""
        name = legacy_name if self._find_node(name) is None else name

        def read_value() -> float | None:
            self._write_node("BalanceRatioSelector", color)
            return None if (node := self._find_node(name)) is None else node.GetValue() * unit

        def write_value(value: float) -> None:
            self._write_node("BalanceRatioSelector", color)
            self._write_node(name, value / unit)

        return CameraControl(read_value, write_value)
