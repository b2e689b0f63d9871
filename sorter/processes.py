"""Termination of a child process when its parent dies."""

import multiprocessing
import os
import threading
from multiprocessing.connection import Connection, wait


def exit_with_parent(parent_connection: Connection | None = None) -> None:
    """Start a thread that terminates this process when its parent exits, even if the main thread is blocked.

    A child that `multiprocessing` did not start must pass `parent_connection`, on which the parent sends nothing more.
    """
    parent = multiprocessing.parent_process()
    sentinel = parent.sentinel if parent else parent_connection
    assert sentinel is not None

    def wait_and_exit() -> None:
        wait([sentinel])
        os._exit(0)

    threading.Thread(target=wait_and_exit, name="parent watchdog", daemon=True).start()
