"""One session with the board, from its Identity message to a timeout or a reset. It does no I/O."""

import math

from sorter.actuation import wire
from sorter.actuation.clock import BoardClock
from sorter.settings.diverters import BoardSettings
from sorter.tracking.belt_estimator import BeltEstimator

PING_INTERVAL_S = 0.02
_PING_BYTES = len(wire.encode_message(wire.Ping(0, 0, 0)))


class Session:
    def __init__(self, identity: wire.Identity, settings: BoardSettings, belt: BeltEstimator, now_s: float) -> None:
        self.identity = identity
        self.clock = BoardClock()
        self.inputs = wire.InputFlags(0)
        self.encoder_counts: int | None = None  # Unwrapped. None until the board confirms the session.
        self.last_received_s = now_s
        self._baud, self._estimator = settings.baud, belt
        self._exposure_ticks: int | None = None
        self._ping_arrivals_s: dict[int, float] = {}
        self._ticks = self._ping_number = 0
        self._last_ping_s = -math.inf
        self._open_message = wire.Open(
            identity.session,
            round(settings.heartbeat_ms),
            round(settings.max_on_ms / 1000 * wire.TICKS_PER_S),
            wire.EncoderKind[settings.encoder.upper()],
            round(wire.TICKS_PER_S / settings.trigger_hz) if settings.trigger_hz else 0,
            round(settings.strobe_ms / 1000 * wire.TICKS_PER_S),
        )

    def poll_heartbeat(self, now_s: float, is_healthy: bool) -> list[wire.Message]:
        if now_s - self._last_ping_s < PING_INTERVAL_S:
            return []
        self._last_ping_s = now_s
        if self.encoder_counts is None:
            return [self._open_message]
        self._ping_number = wire.wrap_counter(self._ping_number + 1, 16)
        self._ping_arrivals_s[self._ping_number] = now_s + _PING_BYTES * wire.BITS_PER_BYTE / self._baud
        self._ping_arrivals_s.pop(wire.wrap_counter(self._ping_number - 256, 16), None)  # Expired.
        return [wire.Ping(self.identity.session, self._ping_number, is_healthy)]

    def handle_message(self, message: wire.Status | wire.Pong | wire.Exposure, now_s: float) -> None:
        self.last_received_s = now_s
        ticks = self._ticks = self._ticks + wire.compute_wrapped_difference(message.ticks, self._ticks)
        if isinstance(message, wire.Pong):
            if (arrival_s := self._ping_arrivals_s.pop(message.number, None)) is not None:
                self.clock.add_sample(arrival_s, ticks)
            return
        previous_counts = self.encoder_counts or 0
        self.encoder_counts = previous_counts + wire.compute_wrapped_difference(message.counts, previous_counts)
        if isinstance(message, wire.Status):
            self.inputs = wire.InputFlags(message.inputs)
        elif self._open_message.trigger_period_ticks:
            self._exposure_ticks = ticks
        if self.clock.is_synced and self._open_message.encoder:
            self._estimator.add_encoder_sample(self.clock.to_host_s(ticks), self.encoder_counts)

    def to_width_ticks(self, pulse_s: float) -> int:
        """Clamp to `max_on_ticks`, or a fast board clock would report a pulse of `max_on_ms` as CUT."""
        return min(round(pulse_s * self.clock.ticks_per_s), self._open_message.max_on_ticks)

    def get_exposure_time_s(self, host_s: float) -> float:
        """Return the time of the trigger nearest to `host_s`. Triggers are periodic, so its report is not needed."""
        if self._exposure_ticks is None or not self.clock.is_synced:
            return host_s
        period_ticks = self._open_message.trigger_period_ticks
        period_count = round((self.clock.to_board_ticks(host_s) - self._exposure_ticks) / period_ticks)
        return self.clock.to_host_s(self._exposure_ticks + period_count * period_ticks)
