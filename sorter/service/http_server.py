"""Serves an ASGI application from a supervised thread."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from sorter.errors import InputError
from sorter.runtime.client import LineClient
from sorter.workers import LoopWorker, WorkerRole

_SHUTDOWN_TIMEOUT_S = 10


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Abort the connections, since a stalled client would never read the rest of its response."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


@contextmanager
def serve_http(
    app: ASGIApp,
    role: WorkerRole,
    host: str,
    port: int,
    line: LineClient,
    certificate_file: Path | None = None,
    key_file: Path | None = None,
) -> Iterator[str]:
    """Yield the URL. Error messages name `role.thread_name` as the settings key."""

    async def report_progress() -> None:
        worker.report_progress()

    config = uvicorn.Config(
        app,
        http="httptools",
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        callback_notify=report_progress,
        timeout_notify=-(2**31),  # On every tick: uvicorn compares wall-clock times, which may step backwards.
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        ssl_certfile=certificate_file,
        ssl_keyfile=key_file and str(key_file),
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(
            f"{role.thread_name}: {certificate_file} and {key_file} cannot be used ({error}). "
            "Give a certificate and its key, in PEM, without a passphrase."
        ) from error
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"{role.thread_name}: cannot listen on {host}:{port} ({error.strerror}). "
            "Give each line a port of its own, on an address of this computer."
        ) from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each response body waits 40 ms for an ACK.
        url = f"{'https' if key_file else 'http'}://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
        server = _Server(config)
        line.supervise(worker := LoopWorker(role, lambda: server.run([listener])))
        worker.thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            worker.thread.join(_SHUTDOWN_TIMEOUT_S)
