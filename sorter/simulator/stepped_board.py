"""The real board driver and the board model in simulated time, with results that do not depend on the machine."""

import math
from collections.abc import Callable

from sorter.actuation.board_driver import BoardDriver
from sorter.actuation.driver import POLL_INTERVAL_S
from sorter.settings.diverters import BoardSettings
from sorter.simulator.board_model import BoardModel, extract_pulses


class SteppedBoard:
    """Acts as the clock and the serial port of `driver`. `encoder` maps simulated time to encoder counts."""

    def __init__(self, settings: BoardSettings, encoder: Callable[[float], float] = lambda time_s: 0.0) -> None:
        self.now_s, self.is_connected = 0.0, True
        self.device, self.driver = BoardModel(settings.baud), BoardDriver(settings, lambda: self.now_s)
        self._encoder, self._output = encoder, b""

    def advance_to(self, until_s: float) -> None:
        for steps_left in range(math.ceil((until_s - self.now_s) / POLL_INTERVAL_S - 1e-6), 0, -1):
            self.now_s += (until_s - self.now_s) / steps_left
            output = self.device.run_until(self.now_s, self._encoder(self.now_s))
            self._output += output if self.is_connected else b""
            self.driver.exchange_messages(self)

    def get_pulses(self) -> list[tuple[int, float, float]]:
        return extract_pulses(self.device.edges)

    def read(self, size: int) -> bytes:
        data, self._output = self._output[:size], self._output[size:]
        return data

    def write(self, data: bytes) -> None:
        if self.is_connected:
            self.device.write(data)
