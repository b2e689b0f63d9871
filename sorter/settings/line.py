"""The settings file of one line."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from sorter.errors import InputError
from sorter.measures import MEASURES
from sorter.settings.belt import BeltSettings
from sorter.settings.camera import CameraSettings
from sorter.settings.console import ConsoleSettings
from sorter.settings.diverters import BoardSettings, ModbusSettings, OutletSettings
from sorter.settings.reader import RelativePath, StrictModel, make_validation_error, suggest_name
from sorter.settings.service import MetricsSettings, MqttSettings, RecordsSettings, RejectSettings

_RESERVED_COLUMNS = {"id", "file", "frame", "lane", "variety", "outlet", "outcome"}
_RESERVED_COLUMNS |= {measure.name for measure in MEASURES}


class LineSettings(StrictModel):
    camera: CameraSettings | None = None
    belt: BeltSettings = BeltSettings()
    calibration: RelativePath | None = None
    mm_per_px: float | None = Field(default=None, ge=0.001, le=100)
    detector: RelativePath | None = None  # From `sorter adapt-detector`. Default: the shipped detector.
    model: RelativePath | None = None
    traits: dict[str, RelativePath] = Field(default_factory=dict, max_length=8)
    """Additional models, keyed by the trait's name in recipes and tables."""
    backend: Literal["auto", "tensorrt", "onnxruntime"] = "auto"
    weights: RelativePath | None = None
    recipe: RelativePath | None = None
    outlets: dict[str, OutletSettings] = Field(default_factory=dict)
    board: BoardSettings | None = None
    modbus: ModbusSettings | None = None
    log_interval_s: float = Field(default=10, ge=0.1, le=86_400)
    records: RecordsSettings = RecordsSettings()
    rejects: RejectSettings = RejectSettings()
    metrics: MetricsSettings | None = None
    mqtt: MqttSettings | None = None
    console: ConsoleSettings | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> "LineSettings":
        for first, second in (("calibration", "mm_per_px"), ("board", "modbus")):
            if getattr(self, first) and getattr(self, second):
                raise make_validation_error(f"cannot be given together with {first}. Keep one of them.", second)
        for index, name in enumerate(self.rejects.outlets):
            if name not in self.outlets:
                message = f"there is no outlet '{name}'. {suggest_name(name, self.outlets)}"
                raise make_validation_error(message, "rejects", "outlets", index)
        for trait in self.traits:
            if not re.fullmatch(r"[^\W\d_]{1,40}", trait) or trait.casefold() in _RESERVED_COLUMNS:
                message = "must be one word that is not already a column's name. Rename it."
                raise make_validation_error(message, "traits", trait)
        outlet_by_channel: dict[int, str] = {}
        for name, outlet in self.outlets.items():
            if not name.strip():
                raise make_validation_error("contains an outlet without a name. Name it.", "outlets")
            if len(outlet.channels) != self.belt.lanes:
                message = f"needs one channel for each of the {self.belt.lanes} lanes in belt.lanes."
                raise make_validation_error(message, "outlets", name, "channels")
            for channel in outlet.channels:
                if channel in outlet_by_channel:
                    message = f"channel {channel} is taken by '{outlet_by_channel[channel]}'. Use each channel once."
                    raise make_validation_error(message, "outlets", name, "channels")
                outlet_by_channel[channel] = name
            if (driver := self.driver_settings) and outlet.pulse_ms > driver.max_on_ms:
                message = f"is longer than max_on_ms ({driver.max_on_ms:g}). Shorten it, or raise max_on_ms."
                raise make_validation_error(message, "outlets", name, "pulse_ms")
        return self

    @property
    def driver_settings(self) -> BoardSettings | ModbusSettings | None:
        return self.board or self.modbus

    def check_channel_count(self, channel_count: int | None) -> None:
        for name, outlet in self.outlets.items():
            if channel_count is not None and max(outlet.channels) >= channel_count:
                raise InputError(f"outlets.{name}.channels: the board has only channels 0 to {channel_count - 1}.")

    def get_records_directory(self, config_path: Path) -> Path:
        return self.records.folder or config_path.with_suffix(".records")


class LiveSettings(LineSettings):
    """The settings with the keys that `sorter run` requires and a replay does not."""

    camera: CameraSettings
    recipe: RelativePath

    @model_validator(mode="after")
    def _check_required_keys(self) -> "LiveSettings":
        if not self.driver_settings:
            raise make_validation_error("is missing. Add it, or modbus, with the serial port.", "board")
        if not (self.calibration or self.mm_per_px):
            message = "is missing. Add the file from `sorter calibrate`, or mm_per_px."
            raise make_validation_error(message, "calibration")
        if not self.belt.direction:  # Without it, valves would fire on a belt that starts in reverse.
            message = "is missing. Add the direction in which fruit move: right, left, down or up."
            raise make_validation_error(message, "belt", "direction")
        return self
