"""Runs the same protocol tests on each firmware build and on the simulated board."""

import pytest

from sorter.actuation import wire
from sorter.actuation.wire import TICKS_PER_S, EncoderKind, TimeBase
from sorter.simulator.board_model import HEALTHY_OUTPUT, BoardModel, extract_pulses
from tests.actuation.emulator import FirmwareEmulator, get_active_outputs

EDGE_TOLERANCE_S = 50e-6
FIRMWARE_NAMES = ["mega", "uno", "mega-active-low", "uno-active-low"]


class ProtocolHarness:
    """A minimal host that sends single messages in simulated time. Times are on the board's clock."""

    def __init__(self, name):
        self.device = BoardModel() if name == "model" else FirmwareEmulator(name)
        self.name = name
        self.now_s = self.position = self.counts_per_s = 0.0
        self.received = []
        self.is_pinging = False
        self._parser = wire.MessageParser()
        self.run_for(0.02)

    def run_for(self, duration_s):
        step_count = max(1, round(duration_s / 0.05))
        for _ in range(step_count):
            if self.is_pinging and duration_s >= 0.05:
                self.send_message(wire.Ping(self.session, 0, True))
            self.now_s += duration_s / step_count
            self.position += self.counts_per_s * duration_s / step_count
            self.received += self._parser.feed(self.device.run_until(self.now_s, self.position))

    def send_message(self, message):
        self.device.write(wire.encode_message(message))

    def get_last_message(self, message_type):
        return next(message for message in reversed(self.received) if isinstance(message, message_type))

    def open_session(self, max_on_s=1.0, encoder=EncoderKind.QUADRATURE, trigger_ticks=0, strobe_ticks=1000):
        self.identity = self.get_last_message(wire.Identity)
        self.session = self.identity.session
        self.open_message = wire.Open(
            self.session, 500, round(max_on_s * TICKS_PER_S), encoder, trigger_ticks, strobe_ticks
        )
        self.send_message(self.open_message)
        self.is_pinging = True
        self.run_for(0.03)
        status = self.get_last_message(wire.Status)
        assert status.session == self.session
        self.origin_counts = status.counts - int(self.position)
        return self

    def to_ticks(self, board_s):
        return wire.wrap_counter(self.device.ticks + round((board_s - self.now_s) * TICKS_PER_S))

    def send_timed_pulse(self, slot, channel, at_s, width_s=0.01, generation=1, revision=0):
        width_ticks = round(width_s * TICKS_PER_S)
        pulse = wire.Pulse(
            self.session, slot, generation, revision, channel, TimeBase.TICKS, self.to_ticks(at_s), width_ticks
        )
        self.send_message(pulse)
        self.run_for(0.001)
        return pulse

    def send_counted_pulse(self, slot, channel, position, width_s=0.01):
        at = wire.wrap_counter(self.origin_counts + position)
        self.send_message(
            wire.Pulse(self.session, slot, 1, 0, channel, TimeBase.COUNTS, at, round(width_s * TICKS_PER_S))
        )
        self.run_for(0.001)

    def get_slot_states(self):
        return {message.slot: message.state for message in self.received if isinstance(message, wire.Report)}

    def get_active_outputs(self):
        return get_active_outputs(self.device)

    def assert_pulses(self, *pulses, tolerance_s=EDGE_TOLERANCE_S):
        fired = sorted(extract_pulses(self.device.edges))
        assert fired == [pytest.approx(pulse, abs=tolerance_s) for pulse in sorted(pulses)]
        assert self.get_active_outputs() <= {HEALTHY_OUTPUT}
