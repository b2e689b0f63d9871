"""systemd's sd_notify protocol."""

import os
import socket
from contextlib import suppress


def notify_systemd(**fields: str | int) -> None:
    """It does nothing outside a Type=notify unit. It never blocks: a busy service manager misses one message."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        lines = (f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto("\n".join(lines).encode(errors="replace"), socket.MSG_DONTWAIT, address)
