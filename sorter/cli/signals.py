"""Signal handling for the commands that run until they are stopped."""

import signal
from collections import deque


def catch_signals(*numbers: signal.Signals) -> deque[signal.Signals]:
    """Queue SIGTERM, SIGINT and `numbers`. Call it before slow imports, so that an early signal is not lost."""
    signals: deque[signal.Signals] = deque()
    for number in (signal.SIGTERM, signal.SIGINT, *numbers):
        signal.signal(number, lambda number, _: signals.append(signal.Signals(number)))
    return signals
