"""Password authentication, sessions and permissions."""

import math
import secrets
import time
from collections import deque
from enum import IntEnum
from pathlib import Path

from sorter.console.api_error import ApiError
from sorter.errors import InputError
from sorter.settings.console import ConsoleSettings

_MIN_PASSWORD_LENGTH = 8
_EDIT_PERMISSION_TIMEOUT_S = 12 * 3600
_MAX_SESSIONS = 256
_MAX_FAILED_ATTEMPTS, _RATE_LIMIT_WINDOW_S = 5, 60


class Permission(IntEnum):
    NONE = 0
    VIEW = 1
    EDIT = 2


class AccessControl:
    """Not thread-safe: only the server's event loop may use it. Sessions are kept in memory."""

    def __init__(self, settings: ConsoleSettings) -> None:
        paths = {Permission.EDIT: settings.password_file, Permission.VIEW: settings.view_password_file}
        self._passwords = {permission: _read_password(path) for permission, path in paths.items() if path}
        if len(set(self._passwords.values())) < len(self._passwords):
            raise InputError(f"{settings.view_password_file}: holds the password that allows changes. Choose another.")
        self.anonymous_permission = Permission.VIEW if self._passwords else Permission.EDIT
        if settings.allows_remote_access or Permission.VIEW in self._passwords:
            self.anonymous_permission = Permission.NONE
        self._sessions: dict[str, tuple[Permission, float]] = {}
        self._failed_attempts: deque[tuple[str, float]] = deque(maxlen=1000)

    def get_permission(self, token: str | None) -> Permission:
        permission, signed_in_s = self._sessions.get(token or "", (self.anonymous_permission, math.inf))
        # An expired session can still view the line, but the next shift must sign in again to edit.
        is_expired = time.monotonic() - signed_in_s > _EDIT_PERMISSION_TIMEOUT_S
        return min(permission, Permission.VIEW) if is_expired else permission

    def sign_in(self, password: str, client_host: str) -> str:
        """Return the token of a new session."""
        now_s = time.monotonic()
        recent_hosts = [host for host, time_s in self._failed_attempts if now_s - time_s < _RATE_LIMIT_WINDOW_S]
        if recent_hosts.count(client_host) >= _MAX_FAILED_ATTEMPTS:
            raise ApiError("refused.tries", 429)
        for permission, expected_password in self._passwords.items():
            if secrets.compare_digest(password.strip().encode(errors="replace"), expected_password):
                if len(self._sessions) >= _MAX_SESSIONS:
                    del self._sessions[next(iter(self._sessions))]
                self._sessions[token := secrets.token_urlsafe()] = (permission, now_s)
                return token
        self._failed_attempts.append((client_host, now_s))
        raise ApiError("refused.password", 401)

    def sign_out(self, token: str | None) -> None:
        self._sessions.pop(token or "", None)


def _read_password(path: Path) -> bytes:
    try:
        password = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from error
    except UnicodeError as error:
        raise InputError(f"{path}: is not text in UTF-8. Save it as UTF-8.") from error
    if len(password) < _MIN_PASSWORD_LENGTH or not password.isprintable():
        raise InputError(f"{path}: the password must be one line of at least {_MIN_PASSWORD_LENGTH} characters.")
    return password.encode()
