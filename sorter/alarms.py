"""The conditions that a line reports to its operator."""

from dataclasses import dataclass
from enum import Enum, auto


class AlarmEffect(Enum):
    FAULT = auto()  # Sets the line's state to `fault`, or to `waiting` if it has not sorted yet.
    WARNING = auto()  # Leaves the state unchanged.


_FAULT, _WARNING = AlarmEffect.FAULT, AlarmEffect.WARNING


class AlarmCode(Enum):
    """`key` is the public `cause`, and the message key of the console's translations."""

    CAMERA = "camera", _FAULT, "Check its cable and its power."
    IMAGE = "picture", _FAULT, "Clear the lens and check the lamps."
    BOARD_LINK = "board", _FAULT, "Check the cable, the firmware and the baud rate."
    STOP_INPUT = "stop", _FAULT, "Close the stop circuit, then press the resume button."
    AIR_PRESSURE = "air", _FAULT, "Check the compressor and the pressure switch."
    BIN_FULL = "bin", _FAULT, "Empty the bin."
    ENCODER = "encoder", _FAULT, "Check its wheel and its cable."
    INVALID_OUTLET = "outlet", _FAULT, "Correct the outlet's settings, and restart the service."
    BELT_DIRECTION = "direction", _FAULT, "Correct belt.direction, or reverse the belt."
    MODEL = "model", _FAULT, "If this persists, restart the computer."
    WORKER = "worker", _FAULT, "Restart the service, and report this with the log."
    CAMERA_CONTROLS = "controls", _WARNING, "Under camera, set values that it supports."
    ILLUMINATION = "light", _WARNING, "Check the lamps, and clean the lens and the belt."
    OVERLOAD = "overload", _WARNING, "Lower the frame rate, or stop other programs."
    UNCERTAIN_RATE = "unsure", _WARNING, "Check the lens and the lamps, and that the model knows this variety."
    REJECT_RATE = "rejects", _WARNING, "Inspect them, and check the feed, the lens and the recipe."
    DATABASE = "records", _WARNING, "Free disk space, or make the directory writable."
    CSV = "csv", _WARNING, "Free space on its disk."
    RECORDING = "recording", _WARNING, "Free disk space, and record again."
    RELOAD = "reload", _WARNING, "Correct the file, and reload."

    def __init__(self, key: str, effect: AlarmEffect, remedy: str) -> None:
        self.key, self.effect, self.remedy = key, effect, remedy


@dataclass(frozen=True)
class Alarm:
    code: AlarmCode
    description: str
    remedy: str | None = None
    """Replaces `code.remedy` if the source knows a more specific one. Empty if `description` includes it."""

    @property
    def message(self) -> str:
        return f"{self.description} {self.code.remedy if self.remedy is None else self.remedy}".rstrip()

    @property
    def is_fault(self) -> bool:
        return self.code.effect is AlarmEffect.FAULT
