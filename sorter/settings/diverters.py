"""Settings for the outlets, and for the hardware that drives their valves."""

from typing import Annotated, Literal

from pydantic import Field

from sorter.settings.reader import Integer, OneOrMany, StrictModel


class OutletSettings(StrictModel):
    distance_mm: float = Field(gt=0, le=20_000)
    """From the counting line, in the middle of the region, to the middle of the diverter."""
    channels: OneOrMany[Annotated[Integer, Field(ge=0, le=255)]] = Field(min_length=1)  # One per lane.
    delay_ms: float = Field(ge=0, le=2000)
    pulse_ms: float = Field(ge=1, le=2000)
    width_mm: float = Field(default=20, ge=0, le=500)  # The length of belt that the diverter acts on.
    recovery_ms: float = Field(default=10, ge=0, le=5000)  # The minimum off time between pulses.


class DriverSettings(StrictModel):
    """The settings that the board and a Modbus module share."""

    port: str = Field(min_length=1)
    baud: Integer
    min_speed_mm_s: float = Field(default=50, gt=0, le=5000)
    max_on_ms: float = Field(default=2000, ge=1, le=10_000)  # Also limits merged pulses.
    max_unseen_s: float = Field(default=2, ge=0.1, le=60)
    """Without an encoder: how long the last speed stays valid while the images show no measurable motion."""


class BoardSettings(DriverSettings):
    baud: Integer = Field(default=250_000, ge=57_600, le=2_000_000)
    heartbeat_ms: float = Field(default=1000, ge=250, le=10_000)
    """The board switches all outputs off after this long without a message from the host."""
    encoder: Literal["none", "single", "quadrature"] = "none"
    trigger_hz: float | None = Field(default=None, ge=1, le=250)
    """The rate at which the board triggers the camera and the strobe. Omit it for a free-running camera."""
    strobe_ms: float = Field(default=0.5, ge=0.05, le=2)  # The width of the trigger and strobe pulses.


class ModbusSettings(DriverSettings):
    baud: Integer = Field(default=9600, ge=1200, le=1_000_000)
    parity: Literal["none", "even", "odd"] = "none"
    device: Integer = Field(default=1, ge=1, le=247)  # The module's bus address.
    first_coil: Integer = Field(default=0, ge=0, le=65_280)  # The zero-based coil address of channel 0.
    channels: Integer = Field(default=8, ge=1, le=256)  # The number of coils used, from `first_coil`.
