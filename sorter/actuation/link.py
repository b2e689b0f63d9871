"""The host's side of the board protocol: bytes in, bytes out. It reads no clock.

The host sends nothing until the board has. Bytes sent to a starting board can hold it in its bootloader, and a device
that is not a diverter board must not receive any.
"""

import logging

from sorter.actuation import wire
from sorter.actuation.pulse_planner import Command, OutcomeCallback, PulsePlanner
from sorter.actuation.schedule import Schedule
from sorter.actuation.session import Session
from sorter.alarms import Alarm, AlarmCode
from sorter.fruit import Outcome
from sorter.settings.diverters import BoardSettings

log = logging.getLogger(__name__)

PULSE_BANDWIDTH_FRACTION = 0.7  # Of the baud rate. The remainder keeps pings from queueing.
MAX_BURST_S = 0.012
_PULSE_BYTES = len(wire.encode_message(wire.Pulse(0, 0, 0, 0, 0, 0, 0, 0)))
_INPUT_ALARMS = {
    wire.InputFlags.STOPPED: Alarm(AlarmCode.STOP_INPUT, "The stop input has tripped."),
    wire.InputFlags.AIR_LOW: Alarm(AlarmCode.AIR_PRESSURE, "The air pressure is low."),
    wire.InputFlags.BIN_FULL: Alarm(AlarmCode.BIN_FULL, "A bin is full."),
}


class Link:
    def __init__(self, settings: BoardSettings, planner: PulsePlanner, on_outcome: OutcomeCallback) -> None:
        self.identity: wire.Identity | None = None
        self.session: Session | None = None
        self._settings, self._planner, self._on_outcome = settings, planner, on_outcome
        self._parser = wire.MessageParser()
        self._schedule: Schedule | None = None
        self._outbox: list[wire.Message] = []
        self._mismatch_count = 0
        self._request_budget = self._last_poll_s = 0.0
        self.reset_connection()

    @property
    def is_ready(self) -> bool:
        return self._schedule is not None

    def get_alarms(self) -> list[Alarm]:
        inputs = self.session.inputs if self.session else wire.InputFlags(0)
        input_alarms = [alarm for flag, alarm in _INPUT_ALARMS.items() if flag & inputs]
        return input_alarms if self.is_ready else [self._connection_alarm, *input_alarms]

    def add_command(self, command: Command) -> None:
        if self._schedule:
            self._schedule.add_command(command)
        else:
            self._on_outcome(command, Outcome.FAULT)

    def cancel_pending(self) -> None:
        if self._schedule:
            self._schedule.cancel_pending()

    def receive_bytes(self, data: bytes, now_s: float) -> None:
        for message in self._parser.feed(data):
            if isinstance(message, wire.Identity):
                self._handle_identity(message, now_s)
            elif self.session is None or message.session != self.session.identity.session:
                if isinstance(message, wire.Status):  # A stale session, of this host or of an earlier one.
                    self._outbox = [wire.Close(message.session)]
            elif isinstance(message, wire.Status | wire.Pong | wire.Exposure):
                self.session.handle_message(message, now_s)
            elif isinstance(message, wire.Report) and self._schedule:
                self._schedule.handle_report(message)

    def poll_heartbeat(self, now_s: float) -> bytes:
        """Return the handshake and heartbeat bytes. Call it about every 10 ms, after `receive_bytes`.

        Send the bytes at once: any delay after `now_s` adds to the measured clock offset.
        """
        if self.session and now_s - self.session.last_received_s > self._settings.heartbeat_ms / 1000:
            self.reset_connection()
        messages, self._outbox = self._outbox, []
        if self.session:
            messages += self.session.poll_heartbeat(now_s, self.is_ready and self._planner.is_tracking(now_s))
            if self._schedule is None and self.session.clock.is_synced:
                self._schedule = Schedule(self.session, self._planner, self._on_outcome)
        return b"".join(map(wire.encode_message, messages))

    def poll_requests(self, now_s: float) -> bytes:
        """Return pulse and cancel requests, rate-limited so that no backlog delays an urgent one."""
        if self.session is None or self._schedule is None:
            return b""
        # After a mismatch between the encoder and the images, the pending commands' positions are unreliable.
        mismatch_count = self._planner.estimator.encoder_mismatch_count
        if self.session.inputs & wire.InputFlags.STOPPED or mismatch_count != self._mismatch_count:
            self._schedule.cancel_pending()
        self._mismatch_count = mismatch_count
        requests_per_s = PULSE_BANDWIDTH_FRACTION * self._settings.baud / wire.BITS_PER_BYTE / _PULSE_BYTES
        elapsed_s, self._last_poll_s = now_s - self._last_poll_s, now_s
        self._request_budget = min(self._request_budget + elapsed_s * requests_per_s, 1 + MAX_BURST_S * requests_per_s)
        requests = self._schedule.poll_requests(now_s, int(self._request_budget))
        self._request_budget -= len(requests)
        return b"".join(map(wire.encode_message, requests))

    def encode_close_frame(self) -> bytes:
        return wire.encode_message(wire.Close(self.session.identity.session)) if self.session else b""

    def reset_connection(self) -> None:
        self.disconnect(Alarm(AlarmCode.BOARD_LINK, f"No board answers on {self._settings.port}."))

    def disconnect(self, alarm: Alarm) -> None:
        schedule, self._connection_alarm = self._schedule, alarm
        self.session = self._schedule = None
        if schedule:
            schedule.abort_all()
        self._planner.estimator.reset_encoder_counts()

    def _handle_identity(self, identity: wire.Identity, now_s: float) -> None:
        if self.session and identity == self.session.identity:
            return  # The board sent it before it received Open.
        if identity.version != wire.PROTOCOL_VERSION:
            description = f"The board uses protocol version {identity.version}, not {wire.PROTOCOL_VERSION}."
            self.disconnect(Alarm(AlarmCode.BOARD_LINK, description, "Flash this release's firmware."))
            return
        if self.identity is None or identity.boot_id != self.identity.boot_id:
            causes = ", ".join(str(cause.name) for cause in wire.ResetCause if cause & identity.reset_cause)
            details = f"{identity.channels} channels, boot {identity.boot_id}, cause: {causes or 'unknown'}"
            level = logging.WARNING if self.identity else logging.INFO
            log.log(level, "The board has started: %s.", details.lower().replace("_", " "))
        elif self.session:
            log.warning("The board received no heartbeat for %g ms and cleared its queue.", self._settings.heartbeat_ms)
        self.disconnect(Alarm(AlarmCode.BOARD_LINK, "The board's clock is being synchronized.", "Wait a second."))
        self.identity = identity
        self.session = Session(identity, self._settings, self._planner.estimator, now_s)
