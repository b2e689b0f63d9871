"""Permission checks, and protection against cross-site request forgery and DNS rebinding."""

import socket
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sorter.console.access import AccessControl, Permission
from sorter.console.api_error import ApiError, serialize_error
from sorter.settings.reader import MAX_FILE_BYTES

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def get_cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between ports, and each line has a port of its own."""
    return f"sorter-{request.scope['server'][1]}"


class SecurityMiddleware:
    """The required permission depends only on the HTTP method, so every new route is protected."""

    def __init__(self, app: ASGIApp, access: AccessControl, host_names: Iterable[str]) -> None:
        hostname = socket.gethostname()
        self._app, self._access = app, access
        self._allowed_hosts = {name.casefold() for name in ("localhost", hostname, f"{hostname}.local", *host_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        error = self._check_request(HTTPConnection(scope))
        handler = JSONResponse(serialize_error(error), error.status_code) if error else self._app
        await handler(scope, receive, send_with_headers)

    def _check_request(self, request: HTTPConnection) -> ApiError | None:
        headers, path = request.headers, request.scope["path"]
        host, is_write = headers.get("host", ""), request.scope["method"] not in ("GET", "HEAD")
        if not self._is_allowed_host(host):
            return ApiError("refused.host", 421)
        if is_write:
            if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
                return ApiError("refused.origin", 403)
            # An HTML form cannot send this type, and a cross-origin script would need a CORS preflight, which fails.
            if headers.get("content-type", "").partition(";")[0].strip() != "application/json":
                return ApiError("refused.type", 415)
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_FILE_BYTES:
                return ApiError("refused.size", 413)
        if path == "/api/session" or not path.startswith("/api/"):
            return None
        permission = self._access.get_permission(request.cookies.get(get_cookie_name(request)))
        if permission is Permission.NONE:
            return ApiError("refused.look", 401)
        return ApiError("refused.change", 403) if is_write and permission < Permission.EDIT else None

    def _is_allowed_host(self, host: str) -> bool:
        """Any IP address is allowed, because DNS rebinding requires a host name."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._allowed_hosts or bool(ip_address(name))
        except ValueError:
            return False
