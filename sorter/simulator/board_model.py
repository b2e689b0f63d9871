"""A model of the diverter board in simulated time. The protocol tests run against it and against the firmware."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sorter.actuation import wire
from sorter.actuation.wire import TICKS_PER_S, PulseState

CHANNEL_COUNT = 32
SLOT_COUNT = 128
HEALTHY_OUTPUT, TRIGGER_OUTPUT, STROBE_OUTPUT = 32, 33, 34  # Numbered after the valve channels.
INITIAL_TICKS = -4 * TICKS_PER_S  # As in the firmware, both counters start shortly before wraparound.
INITIAL_COUNTS = -20_000
MAX_COUNTER_DELTA = 1 << 30
IDENTITY_INTERVAL_S = 0.1
STATUS_INTERVAL_S = 0.01


class OutputEdge(NamedTuple):
    output: int
    is_on: bool
    board_s: float


class BoardDevice(Protocol):
    """What SimulatedBoard needs of BoardModel, or of the firmware emulator in the tests."""

    edges: list[OutputEdge]

    def write(self, data: bytes) -> None:
        """Start transmitting `data` to the board."""

    def run_until(self, until_s: float, encoder_counts: float) -> bytes:
        """Run until `until_s` while the encoder moves linearly to `encoder_counts`. Return the board's output."""


@dataclass
class _Slot:
    generation: int = 0
    revision: int = 0
    state: PulseState | None = None
    channel: int = 0
    width_s: float = 0.0
    edge_s: float = math.inf
    edge_counts: float = math.inf
    is_truncated: bool = False


class _SerialChannel:
    """One direction of the serial line."""

    def __init__(self, baud: int) -> None:
        self._byte_duration_s = wire.BITS_PER_BYTE / baud
        self._idle_at_s = 0.0
        self.in_transit: deque[tuple[float, bytes]] = deque()

    def send(self, data: bytes, now_s: float) -> None:
        self._idle_at_s = max(self._idle_at_s, now_s) + len(data) * self._byte_duration_s
        self.in_transit.append((self._idle_at_s, data))

    @property
    def next_arrival_s(self) -> float:
        return self.in_transit[0][0] if self.in_transit else math.inf


class BoardModel:
    def __init__(self, baud: int = 250_000) -> None:
        self.edges: list[OutputEdge] = []
        self._rx, self._tx = _SerialChannel(baud), _SerialChannel(baud)
        self._now_s = self._encoder_position = 0.0
        self._on_since_s: dict[int, float] = {}
        self._switches = wire.InputFlags(0)
        self._is_stopped = self._is_resume_pressed = False
        self._boot_id = 0
        self._reboot(wire.ResetCause.POWER_ON)

    def write(self, data: bytes) -> None:
        *frames, remainder = data.split(b"\0")
        for chunk in [frame + b"\0" for frame in frames] + [remainder]:
            self._rx.send(chunk, self._now_s)

    def run_until(self, until_s: float, encoder_counts: float) -> bytes:
        if until_s <= self._now_s:
            return b""
        counts_per_s = (encoder_counts - self._encoder_position) / (until_s - self._now_s)
        encoder_kind = self._config.encoder if self._config else 0
        count_rate = (0.0, abs(counts_per_s) / 4, counts_per_s)[encoder_kind]  # None, single channel, quadrature.
        while True:
            edge_times = ((self._compute_edge_time_s(index, count_rate), index) for index in self._active_slots)
            edge_s, slot_index = min(edge_times, default=(math.inf, 0))
            timer_s = min(self._next_status_s, self._heartbeat_deadline_s, self._next_trigger_s)
            next_event_s = min(edge_s, self._rx.next_arrival_s, timer_s, until_s)
            self._counts += count_rate * (next_event_s - self._now_s)
            self._now_s = next_event_s
            if next_event_s == edge_s:
                self._execute_edge(slot_index)
            elif next_event_s == self._rx.next_arrival_s:
                for message in self._parser.feed(self._rx.in_transit.popleft()[1]):
                    self._handle_message(message)
            elif next_event_s == self._heartbeat_deadline_s:
                self._close_session()
            elif next_event_s == self._next_status_s:
                self._send_status()
            elif next_event_s == self._next_trigger_s:
                self._toggle_trigger()
            else:
                break
        self._encoder_position = encoder_counts
        sent = b""
        while self._tx.next_arrival_s <= until_s:
            sent += self._tx.in_transit.popleft()[1]
        return sent

    def set_switches(
        self, *, stop: bool = False, resume: bool = False, air_low: bool = False, bin_full: bool = False
    ) -> None:
        self._switches = wire.InputFlags(wire.InputFlags.AIR_LOW * air_low | wire.InputFlags.BIN_FULL * bin_full)
        self._is_stopped = stop or (self._is_stopped and not (resume and not self._is_resume_pressed))
        self._is_resume_pressed = resume
        if stop:
            for index in sorted(self._active_slots):
                self._finish_pulse(index, PulseState.DROPPED)
            for output in set(self._on_since_s) - {TRIGGER_OUTPUT, STROBE_OUTPUT}:
                self._set_output(output, False)

    def reset(self) -> None:
        """Assert the reset pin."""
        self._tx.in_transit.clear()
        self._reboot(wire.ResetCause.RESET_PIN)

    def _reboot(self, cause: wire.ResetCause) -> None:
        self._boot_id += 1
        self._boot_s, self._reset_cause = self._now_s, cause
        self._counts = INITIAL_COUNTS + self._encoder_position % 1
        self._session_id = (self._boot_id << 8) - 1
        self._parser = wire.MessageParser()
        self._close_session()

    def _close_session(self) -> None:
        self._config: wire.Open | None = None
        self._session_id = wire.wrap_counter(self._session_id + 1, 16)
        self._slots = [_Slot() for _ in range(SLOT_COUNT)]
        self._active_slots: set[int] = set()
        self._next_status_s = self._now_s
        self._heartbeat_deadline_s = self._next_trigger_s = math.inf
        for output in list(self._on_since_s):
            self._set_output(output, False)

    def _handle_message(self, message: wire.Message) -> None:
        if message.session != self._session_id:
            return
        if self._config is None:
            if isinstance(message, wire.Open) and _is_valid_config(message):
                self._config = message
                self._next_status_s = self._now_s
                self._heartbeat_deadline_s = self._now_s + message.heartbeat_ms / 1000
                if message.trigger_period_ticks:
                    self._next_trigger_s = self._now_s + message.trigger_period_ticks / TICKS_PER_S
        elif isinstance(message, wire.Ping):
            self._heartbeat_deadline_s = self._now_s + self._config.heartbeat_ms / 1000
            self._set_output(HEALTHY_OUTPUT, bool(message.healthy) and not self._is_stopped)
            self._send_message(wire.Pong(self._session_id, message.number, self.ticks))
        elif isinstance(message, wire.Pulse | wire.Cancel):
            self._handle_request(message, self._config)
        elif isinstance(message, wire.Close):
            self._close_session()

    def _handle_request(self, request: wire.Pulse | wire.Cancel, config: wire.Open) -> None:
        index = request.slot
        slot = self._slots[index] if index < SLOT_COUNT else None
        generation_delta = wire.compute_wrapped_difference(request.generation, slot.generation, 16) if slot else 1
        if slot and (generation_delta < 0 or (generation_delta == 0 and slot.state is None)):
            return
        if not slot or (generation_delta and index in self._active_slots):
            self._send_message(wire.Report(self._session_id, index, request.generation, 0, PulseState.FULL))
            return
        if generation_delta:
            slot = self._slots[index] = _Slot(request.generation, state=PulseState.QUEUED)
        if slot.state != PulseState.QUEUED:
            self._send_report(index)
        elif isinstance(request, wire.Cancel):
            self._finish_pulse(index, PulseState.CANCELLED)
        elif generation_delta or wire.compute_wrapped_difference(request.revision, slot.revision, 8) > 0:
            self._queue_pulse(request, config)
        else:
            self._send_report(index)

    def _queue_pulse(self, pulse: wire.Pulse, config: wire.Open) -> None:
        slot = self._slots[pulse.slot]
        slot.revision, slot.channel, slot.width_s = pulse.revision, pulse.channel, pulse.width_ticks / TICKS_PER_S
        uses_counts = pulse.base == wire.TimeBase.COUNTS
        remaining = wire.compute_wrapped_difference(pulse.at, math.floor(self._counts) if uses_counts else self.ticks)
        in_range = 0 < pulse.width_ticks < MAX_COUNTER_DELTA and remaining < MAX_COUNTER_DELTA
        if pulse.channel >= CHANNEL_COUNT or pulse.base > bool(config.encoder) or not in_range:
            self._finish_pulse(pulse.slot, PulseState.INVALID)
        elif self._is_stopped:
            self._finish_pulse(pulse.slot, PulseState.DROPPED)
        elif remaining <= 0:
            self._finish_pulse(pulse.slot, PulseState.LATE)
        else:
            slot.edge_counts = math.floor(self._counts) + remaining if uses_counts else math.inf
            slot.edge_s = math.inf if uses_counts else self._now_s + remaining / TICKS_PER_S
            self._active_slots.add(pulse.slot)
            self._send_report(pulse.slot)

    def _compute_edge_time_s(self, index: int, counts_per_s: float) -> float:
        slot = self._slots[index]
        if slot.edge_s < math.inf or counts_per_s <= 0:
            return slot.edge_s
        return self._now_s + max(slot.edge_counts - self._counts, 0) / counts_per_s

    def _execute_edge(self, index: int) -> None:
        assert self._config
        slot = self._slots[index]
        if slot.state == PulseState.QUEUED:
            self._set_output(slot.channel, True)
            limit_s = self._on_since_s[slot.channel] + self._config.max_on_ticks / TICKS_PER_S
            slot.state, slot.is_truncated = PulseState.ON, self._now_s + slot.width_s > limit_s
            slot.edge_s = min(self._now_s + slot.width_s, limit_s)
        else:
            self._finish_pulse(index, PulseState.CUT if slot.is_truncated else PulseState.FIRED)
            on_channels = {self._slots[i].channel for i in self._active_slots if self._slots[i].state == PulseState.ON}
            self._set_output(slot.channel, slot.channel in on_channels)

    def _toggle_trigger(self) -> None:
        assert self._config
        is_rising = TRIGGER_OUTPUT not in self._on_since_s
        if is_rising:
            self._send_message(wire.Exposure(self._session_id, self.ticks, self._wrapped_counts))
        high_ticks, period_ticks = self._config.strobe_ticks, self._config.trigger_period_ticks
        self._next_trigger_s += (high_ticks if is_rising else period_ticks - high_ticks) / TICKS_PER_S
        self._set_output(TRIGGER_OUTPUT, is_rising)
        self._set_output(STROBE_OUTPUT, is_rising)

    def _send_status(self) -> None:
        if self._config:
            inputs = self._switches | wire.InputFlags.STOPPED * self._is_stopped
            self._send_message(wire.Status(self._session_id, self.ticks, self._wrapped_counts, inputs))
        else:
            capabilities = (wire.PROTOCOL_VERSION, CHANNEL_COUNT, SLOT_COUNT)
            self._send_message(wire.Identity(self._session_id, *capabilities, self._reset_cause, self._boot_id, 0))
        self._next_status_s = self._now_s + (STATUS_INTERVAL_S if self._config else IDENTITY_INTERVAL_S)

    def _finish_pulse(self, index: int, state: PulseState) -> None:
        self._slots[index].state = state
        self._active_slots.discard(index)
        self._send_report(index)

    def _send_report(self, index: int) -> None:
        slot = self._slots[index]
        assert slot.state
        self._send_message(wire.Report(self._session_id, index, slot.generation, slot.revision, slot.state))

    def _send_message(self, message: wire.Message) -> None:
        self._tx.send(wire.encode_message(message), self._now_s)

    def _set_output(self, output: int, is_on: bool) -> None:
        if is_on != (output in self._on_since_s):
            self.edges.append(OutputEdge(output, is_on, self._now_s))
            if is_on:
                self._on_since_s[output] = self._now_s
            else:
                del self._on_since_s[output]

    @property
    def _wrapped_counts(self) -> int:
        return wire.wrap_counter(math.floor(self._counts))

    @property
    def ticks(self) -> int:
        return wire.wrap_counter(INITIAL_TICKS + round((self._now_s - self._boot_s) * TICKS_PER_S))


def _is_valid_config(config: wire.Open) -> bool:
    is_strobe_valid = 100 <= config.strobe_ticks <= config.trigger_period_ticks - 2000 < MAX_COUNTER_DELTA
    in_range = config.encoder <= wire.EncoderKind.QUADRATURE and config.max_on_ticks < MAX_COUNTER_DELTA
    return in_range and (is_strobe_valid or not config.trigger_period_ticks)


def extract_pulses(edges: list[OutputEdge]) -> list[tuple[int, float, float]]:
    """Return (channel, on_s, off_s) of each finished valve pulse, ordered by end time."""
    on_s: dict[int, float] = {}
    pulses = []
    for output, is_on, board_s in edges:
        if is_on:
            on_s[output] = board_s
        elif output < CHANNEL_COUNT:
            pulses.append((output, on_s[output], board_s))
    return pulses
