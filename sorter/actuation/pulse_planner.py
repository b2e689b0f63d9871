"""Computes when to energize a valve, from the belt estimator's forecast. It reads no clock."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from sorter.alarms import Alarm, AlarmCode
from sorter.fruit import Outcome
from sorter.motion import EjectCommand
from sorter.settings.diverters import DriverSettings
from sorter.tracking.belt_estimator import BeltEstimator

PLANNING_HORIZON_S = 0.5
"""No pulse is planned further beyond the latest motion sample. A host stall up to this long loses no pulse."""


@dataclass(frozen=True)
class ManualPulse:
    """A test pulse. It starts at a host time, whatever the belt does."""

    channel: int
    pulse_s: float
    start_s: float
    future: Future[float]
    cancellation_count: int  # The driver's, at submission. After another cancellation the pulse is not retried.
    attempt: int = 1


type Command = EjectCommand | ManualPulse
type OutcomeCallback = Callable[[Command, Outcome], None]


@dataclass(frozen=True)
class FireTime:
    host_s: float
    encoder_counts: float | None = None
    """The count at `host_s`, if the encoder is calibrated."""

    def is_on_time(self, start_s: float, pulse_s: float) -> bool:
        """Whether a pulse from `start_s` still has the fruit's centre within its middle half."""
        return start_s - self.host_s <= pulse_s / 4


class PulsePlanner:
    def __init__(self, settings: DriverSettings, estimator: BeltEstimator) -> None:
        self.estimator = estimator
        self.is_healthy: bool | None = None  # None until the line sets it.
        self._settings = settings
        self._last_frame_s = self._last_measured_s = -math.inf

    def reset(self) -> None:
        self.estimator.reset_history()
        self._last_frame_s = self._last_measured_s = -math.inf

    def report_frame(self, now_s: float) -> None:
        self._last_frame_s = now_s
        if self.estimator.motion.is_measured:
            self._last_measured_s = now_s

    def is_tracking(self, now_s: float) -> bool:
        return bool(self.is_healthy) and now_s - self._last_frame_s < 2 * PLANNING_HORIZON_S

    def plan_pulse(
        self, command: Command, now_s: float, horizon_s: float = PLANNING_HORIZON_S
    ) -> FireTime | Outcome | None:
        """Return the fire time, which may be past; the outcome if it cannot fire; or None if that is not yet known."""
        if isinstance(command, ManualPulse):
            return FireTime(command.start_s)
        is_vision_stale = self.is_healthy is False or now_s - self._last_measured_s > self._settings.max_unseen_s
        if is_vision_stale and not self.estimator.encoder.mm_per_count:
            return Outcome.FAULT
        motion, min_speed_mm_s = self.estimator.forecast_motion(), self._settings.min_speed_mm_s
        arrival_s = motion.predict_arrival_s(command.travel_mm)
        if arrival_s == math.inf or motion.predict_speed_mm_s(max(arrival_s, motion.host_s)) < min_speed_mm_s:
            return Outcome.STOPPED if motion.travel_mm >= command.travel_mm else None
        start_s = arrival_s - command.delay_s - command.pulse_s / 2
        if start_s > motion.host_s + horizon_s or motion.speed_mm_s < min_speed_mm_s:
            return None
        return FireTime(start_s, self.estimator.to_encoder_counts(motion.predict_travel_mm(start_s)))


def validate_command(command: Command, channel_count: int | None, settings: DriverSettings) -> Alarm | None:
    """Return an alarm if `command.channel` or `command.pulse_s` is out of range. `channel_count` may be unknown."""
    if channel_count is not None and not 0 <= command.channel < channel_count:
        description = f"The valves have channels 0 to {channel_count - 1}, not {command.channel}."
    elif command.pulse_s > settings.max_on_ms / 1000:
        description = f"pulse_ms={command.pulse_s * 1000:g} exceeds max_on_ms={settings.max_on_ms:g}."
    else:
        return None
    return Alarm(AlarmCode.INVALID_OUTLET, description)
