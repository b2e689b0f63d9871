"""Conversion of a live camera's timestamps to host time."""

_MAX_LATENCY_S = 0.25  # A timestamp at most this long before the arrival is taken to be in host time.
_MAX_CLOCK_DRIFT = 1e-3  # The offset's growth rate, which tracks a stream with a slow clock.
_MAX_LAGGING_FRAMES = 8


class StreamClock:
    """V4L2 timestamps are already in host time. A stream uses its own clock, which has less jitter than arrival times:
    the minimum latency so far gives the offset. If timestamps stall or fall behind, the arrival time is used.
    """

    def __init__(self) -> None:
        self._last_timestamp_s = -1.0
        self._offset_s = float("inf")
        self._lag_s = 0.0
        self._lagging_frame_count = 0

    def estimate_host_time_s(self, timestamp_s: float, arrival_s: float) -> float:
        interval_s, self._last_timestamp_s = timestamp_s - self._last_timestamp_s, timestamp_s
        if interval_s < 0:  # The camera's clock was set back.
            self._offset_s = float("inf")
        if interval_s <= 0:
            return arrival_s
        if 0 <= arrival_s - timestamp_s < _MAX_LATENCY_S:
            return timestamp_s
        self._offset_s = min(self._offset_s + _MAX_CLOCK_DRIFT * interval_s, arrival_s - timestamp_s)
        lag_s = arrival_s - timestamp_s - self._offset_s
        # Frames that queued during a stall arrive in a burst, and their timestamps are valid.
        is_catching_up, self._lag_s = lag_s < self._lag_s - interval_s / 4, lag_s
        is_lagging = lag_s > _MAX_LATENCY_S and not is_catching_up
        self._lagging_frame_count = self._lagging_frame_count + 1 if is_lagging else 0
        if self._lagging_frame_count > _MAX_LAGGING_FRAMES:
            self._offset_s += lag_s
        return timestamp_s + self._offset_s
