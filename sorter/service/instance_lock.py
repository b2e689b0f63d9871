"""Allows one process per records directory."""

import errno
import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sorter.errors import InputError


@contextmanager
def acquire_instance_lock(records_directory: Path) -> Iterator[None]:
    """The lock is an abstract socket, so it holds on a full, read-only or missing disk, and ends with the process."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as lock:
        try:
            lock.bind(_get_address(records_directory))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise InputError(f"{records_directory}: another sorter is running this line. Stop that process.") from error
        yield


def is_instance_locked(records_directory: Path) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_get_address(records_directory)) == 0


def _get_address(records_directory: Path) -> str:
    return f"\0sorter-{hashlib.sha256(bytes(records_directory.resolve())).hexdigest()}"
