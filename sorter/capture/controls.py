"""Locking a camera's exposure, gain and white balance, and reading them back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

AUTO_CONTROLS_OFF = {"auto_exposure": 0.0, "auto_gain": 0.0, "auto_white_balance": 0.0, "auto_focus": 0.0}


class CameraError(Exception):
    """`args` is (problem, remedy). The problem completes the sentence "The camera SOURCE ..."."""


@dataclass(frozen=True)
class CameraControl:
    read: Callable[[], float | None]  # Returns None if the camera has no such control.
    write: Callable[[float], object]


@dataclass(frozen=True)
class ControlReadback:
    values: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def apply_controls(controls: Mapping[str, CameraControl], requested: Mapping[str, float]) -> ControlReadback:
    """Write the `requested` values in the order of `controls`, in which the automatic modes must come first."""
    for name, control in controls.items():
        if name in requested and control.read() is not None:
            control.write(requested[name])
    readback = ControlReadback()
    for name, control in controls.items():
        if (value := control.read()) is not None:
            readback.values[name] = value
            # The tolerance allows for the camera's step size.
            if not math.isclose(value, requested.get(name, value), rel_tol=0.05, abs_tol=0.01):
                readback.errors.append(f"{name} reads {value:g}, not {requested[name]:g}")
        elif requested.get(name):
            readback.errors.append(f"it has no control for {name}")
    return readback
