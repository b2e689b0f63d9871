"""The real BoardDriver and a board, connected by a pseudo-terminal and stepped together in simulated time."""

import os
import random
import select
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from sorter.actuation import wire
from sorter.actuation.board_driver import BoardDriver
from sorter.actuation.serial_port import open_port
from sorter.fruit import Outcome
from sorter.motion import EjectCommand
from sorter.settings.diverters import BoardSettings
from sorter.simulator.board_model import extract_pulses
from tests.actuation.emulator import get_active_outputs
from tests.actuation.realtime_helpers import add_frame

TIME_STEP_S = 0.005
HOST_START_S = 1000.0  # The host's clock at the board's power-on.
MM_PER_COUNT = 0.2
FRAME_INTERVAL_S = 1 / 60
VISION_LATENCY_S = 0.03  # From a frame's exposure to its arrival in the belt estimator.


class SpeedProfile:
    """A belt speed that is interpolated linearly between (time_s, speed_mm_s) points, and then constant."""

    def __init__(self, *points):
        self._times_s = np.arange(0, 900, 0.001)
        self._speeds_mm_s = np.interp(self._times_s, *zip(*points, strict=True))
        self._travel_mm = np.append(0, np.cumsum(self._speeds_mm_s[1:] + self._speeds_mm_s[:-1])) * 0.0005

    def get_speed_mm_s(self, time_s):
        return float(self._speeds_mm_s[int(time_s * 1000)])

    def get_travel_mm(self, time_s):
        index = int(time_s * 1000)
        return float(self._travel_mm[index] + self._speeds_mm_s[index] * (time_s - self._times_s[index]))


@dataclass
class UsbConfig:
    """The delays of a USB adapter, and the errors of a noisy cable."""

    latency_timer_s: float = 0.0  # Replies are forwarded at this interval, as by an FTDI chip.
    reply_delay_s: float = 0.0
    max_request_delay_s: float = 0.001  # A request waits up to this long for the next USB frame.
    frame_error_rate: float = 0.0  # The probability of each of corruption, loss and duplication, per frame.


class LinkHarness:
    """Times in its interface are true seconds since power-on."""

    def __init__(self, device, speed_profile, usb_config=None, clock_error=0.005, seed=0, **settings):
        self.device, self.speed_profile, self.usb_config = device, speed_profile, usb_config or UsbConfig()
        self.now_s = 0.0
        self.commands, self.outcomes = {}, {}
        self.is_stalled = self.is_camera_offline = False
        self.is_motion_measured = True
        self.noise_mm = 0.0
        self.encoder_travel_ratio = 1.0  # The encoder wheel's travel ÷ the belt's.
        self.rng = random.Random(seed)
        self.board_clock_rate = 1 + clock_error
        self._counts = self._counted_mm = self._frame_s = 0.0
        self._replies, self._sent_chunks = deque(), []
        self._partial_frames, self._delayed_frames = defaultdict(bytes), defaultdict(list)
        self._master_fd, self._slave_fd = os.openpty()
        self.settings = BoardSettings(port=os.ttyname(self._slave_fd), **settings)
        self._port = open_port(self.settings.port, self.settings.baud)
        self._driver_port = SimpleNamespace(read=self._read_replies, write=self._write_requests)
        self._requests = b""
        self.start_host()

    def __enter__(self):
        self.run_for(1.0)
        assert self.driver.wait_until_ready(0)
        return self

    def __exit__(self, *_):
        self._port.close()
        os.close(self._master_fd)
        os.close(self._slave_fd)

    @property
    def travel_mm(self):
        return self.speed_profile.get_travel_mm(self.now_s)

    def start_host(self):
        self.driver = BoardDriver(self.settings, lambda: HOST_START_S + self.now_s)
        self.driver.set_healthy(True)

    def submit_command(self, channel, distance_mm, delay_s=0.01, pulse_s=0.02):
        command = EjectCommand(len(self.commands), channel, self.travel_mm + distance_mm, delay_s, pulse_s)
        self.commands[command.fruit_id] = command
        self.driver.submit_command(command)
        return command.fruit_id

    def feed_fruit(self, duration_s, pitch_mm, channel_count, distance_mm=800, **command_fields):
        """Run while submitting a command about every `pitch_mm`, for each channel in turn."""
        end_s, next_mm = self.now_s + duration_s, self.travel_mm
        while self.now_s < end_s:
            while (overshoot_mm := self.travel_mm - next_mm) >= 0:
                self.submit_command(len(self.commands) % channel_count, distance_mm - overshoot_mm, **command_fields)
                next_mm += pitch_mm * self.rng.uniform(0.5, 1.5)
            self.run_for(TIME_STEP_S)

    def run_for(self, duration_s):
        for _ in range(round(duration_s / TIME_STEP_S)):
            start_s = self.now_s
            if not self.is_stalled:
                self._step_host()
            requests, self._requests = self._requests, b""
            if requests:
                self._run_board(start_s + self.rng.uniform(0, self.usb_config.max_request_delay_s))
                self.device.write(self._inject_errors(requests, "to_board"))
            self._run_board(start_s + TIME_STEP_S)

    def stall_host(self, duration_s):
        self.is_stalled = True
        self.run_for(duration_s)
        self.is_stalled = False

    def get_pulses(self):
        rate = self.board_clock_rate
        return [(channel, on_s / rate, off_s / rate) for channel, on_s, off_s in extract_pulses(self.device.edges)]

    def get_pulse_requests(self):
        messages = wire.MessageParser().feed(b"".join(self._sent_chunks))
        return [message for message in messages if isinstance(message, wire.Pulse)]

    def get_active_outputs(self):
        return get_active_outputs(self.device)

    def get_alarm_codes(self):
        return [alarm.code for alarm in self.driver.get_alarms()]

    def count_outcomes(self):
        assert self.outcomes.keys() == self.commands.keys()
        return Counter(self.outcomes.values())

    def compute_position_errors_mm(self):
        """Return each push's distance from its fruit's centre. Pulses and SORTED commands must match one to one."""
        midpoints_s, commands = defaultdict(list), defaultdict(list)
        for channel, on_s, off_s in self.get_pulses():
            midpoints_s[channel].append((on_s + off_s) / 2)
        for command in sorted(self.commands.values(), key=lambda command: command.travel_mm):
            if self.outcomes.get(command.fruit_id) is Outcome.SORTED:
                commands[command.channel].append(command)
        errors_mm = [
            self.speed_profile.get_travel_mm(midpoint_s + command.delay_s) - command.travel_mm
            for channel in {*midpoints_s, *commands}
            for midpoint_s, command in zip(midpoints_s[channel], commands[channel], strict=True)
        ]
        return np.abs(errors_mm)

    def _step_host(self):
        while self._frame_s + VISION_LATENCY_S <= self.now_s:
            travel_mm = self.speed_profile.get_travel_mm(self._frame_s) + self.rng.gauss(0, self.noise_mm)
            if not self.is_camera_offline:
                add_frame(self.driver.belt_estimator, HOST_START_S + self._frame_s, travel_mm, self.is_motion_measured)
                self.driver.report_frame()
            self._frame_s += FRAME_INTERVAL_S
        self.driver.exchange_messages(self._driver_port)
        for fruit_id, outcome in self.driver.drain_reports():
            assert fruit_id not in self.outcomes, "reported twice"
            self.outcomes[fruit_id] = outcome

    def _read_replies(self, _size):
        replies = b""
        while self._replies and self._replies[0][0] <= self.now_s:
            replies += self._replies.popleft()[1]
        return _transfer_bytes(replies, lambda data: os.write(self._master_fd, data), self._port.fileno())

    def _write_requests(self, data):
        self._sent_chunks.append(data)
        self._requests += _transfer_bytes(data, self._port.write, self._master_fd)

    def _run_board(self, until_s):
        self.now_s = until_s
        self._counts += (self.travel_mm - self._counted_mm) * self.encoder_travel_ratio / MM_PER_COUNT
        self._counted_mm = self.travel_mm
        counts = self._counts if self.settings.encoder != "none" else 0.0
        replies = self._inject_errors(self.device.run_until(until_s * self.board_clock_rate, counts), "to_host")
        timer_s = -until_s % self.usb_config.latency_timer_s if self.usb_config.latency_timer_s else 0
        self._replies.append((until_s + timer_s + self.usb_config.reply_delay_s, replies))

    def _inject_errors(self, data, direction):
        if not self.usb_config.frame_error_rate:
            return data
        *frames, self._partial_frames[direction] = (self._partial_frames[direction] + data).split(b"\0")
        delayed = self._delayed_frames[direction]
        output = [delayed.pop(0)] if delayed and self.rng.random() < 0.05 else []
        for frame in (bytearray(b"\0" + frame + b"\0") for frame in frames if frame):
            error_selector = self.rng.random() / self.usb_config.frame_error_rate
            if error_selector < 1:
                for _ in range(self.rng.randint(1, 4)):
                    frame[self.rng.randrange(len(frame))] ^= self.rng.randrange(1, 256)
            elif error_selector < 2:
                continue
            elif error_selector < 3:  # The duplicate arrives at once, or much later.
                (output if self.rng.random() < 0.5 else delayed).append(frame)
            output.append(frame)
        return b"".join(output)


def _transfer_bytes(data, write, read_fd):
    """Send `data` through the pseudo-terminal. Waiting for every byte keeps the run deterministic under CPU load."""
    received = b""
    while len(received) < len(data):
        expected_size = len(received) + write(data[len(received) : len(received) + 2048])
        while len(received) < expected_size:
            assert select.select([read_fd], [], [], 60)[0]
            received += os.read(read_fd, 4096)
    return received
