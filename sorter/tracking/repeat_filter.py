"""Distinguishes a frame that a recorder duplicated from a stopped belt. Both show the same image twice."""

_MAX_RUN_S = 0.25


class RepeatFilter:
    """A run of identical frames counts as repeats for as long as earlier runs lasted before the belt moved on.

    Until there has been one, that is one frame, so a real stop reaches the valves one frame late.
    """

    def __init__(self) -> None:
        self._max_run_length = 1
        self._run_length = 0
        self._run_start_s = 0.0

    def is_repeat(self, host_s: float, is_identical: bool, should_move: bool) -> bool:
        """Call it for every frame. `should_move` says that objects in view were expected to have moved visibly."""
        if not is_identical:
            if host_s - self._run_start_s < _MAX_RUN_S:
                self._max_run_length = max(self._max_run_length, self._run_length)
            self._run_length = 0
        elif self._run_length:
            self._run_length += 1
        elif should_move:
            self._run_length, self._run_start_s = 1, host_s
        return should_move and 0 < self._run_length <= self._max_run_length
