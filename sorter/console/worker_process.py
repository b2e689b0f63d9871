"""A subprocess for CPU-bound jobs, which would otherwise compete with the line thread for the GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from sorter.console.api_error import ApiError
from sorter.processes import exit_with_parent

NICENESS = 5


class WorkerProcess:
    """The process starts with the first job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None

    def run_job[**Params, Result](
        self, job: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs
    ) -> Result:
        with self._lock:
            pool = self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _init_child)
        try:
            return pool.submit(job, *args, **kwargs).result()
        except BrokenExecutor as error:
            self._pool = None
            raise ApiError("refused.worker", 503) from error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _init_child() -> None:
    os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    exit_with_parent()
