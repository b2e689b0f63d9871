"""Opens a serial port, and formats its errors."""

import errno
import termios
from contextlib import suppress

import serial

_ERROR_MESSAGES = {
    errno.ENOENT: "does not exist. Plug the device in, and use its name under /dev/serial/by-id/. "
    "If it disappears repeatedly, check whether brltty claims it",
    errno.EACCES: "may not be opened by this user. Add the user to the group dialout",
    errno.EAGAIN: "is in use by another program. Stop that first; it may be a running sorter",
}
_ERROR_MESSAGES[errno.EBUSY] = _ERROR_MESSAGES[errno.EAGAIN]


def open_port(name: str, baud: int) -> serial.Serial:
    """Open it with an advisory lock and non-blocking reads. Raise OSError on failure."""
    try:
        port = serial.Serial(name, baud, timeout=0, write_timeout=1, exclusive=True)
    except (ValueError, termios.error) as error:
        raise OSError(f"unsupported settings: {error}") from error
    with suppress(ValueError, NotImplementedError):  # Optional, and only some adapters support it.
        port.set_low_latency_mode(True)
    return port


def format_port_error(name: str, error: OSError) -> str:
    message = _ERROR_MESSAGES.get(error.errno or 0, f"fails ({error}). Check its name and its cable")
    return f"The serial port {name} {message}."
