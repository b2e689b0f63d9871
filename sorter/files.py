"""Atomic file replacement: an exception or a power failure leaves the previous content intact."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sorter.errors import InputError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` unless the block raises."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is not a regular file. Give the name of a file to write.")
    target = path.resolve()  # Replace a symlink's target, not the symlink.
    # Encoders select the format by the suffix.
    temporary_path = target.with_name(f".{target.stem}.{os.getpid()}{target.suffix}")
    try:
        temporary_path.touch()
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose a writable directory.") from error
    try:
        yield temporary_path
        _sync_to_disk(temporary_path)
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
        _sync_to_disk(target.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
