"""The console's HTTP errors. Their messages are in static/translations."""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path

from sorter.errors import InputError

STATIC_DIRECTORY = Path(str(files("sorter.console") / "static"))


class ApiError(InputError):
    """The browser translates `message_key`; `str` returns the English message."""

    def __init__(self, message_key: str, status_code: int = 400) -> None:
        super().__init__(message_key, status_code)  # Pickling recreates the exception from `args`.
        self.message_key, self.status_code = message_key, status_code

    def __str__(self) -> str:
        return _load_english_messages()[self.message_key]


def serialize_error(error: InputError) -> dict[str, str | None]:
    message = str(error).encode(errors="replace").decode()  # It may quote input that is invalid Unicode.
    return {"error": message, "word": error.message_key if isinstance(error, ApiError) else None}


@cache
def _load_english_messages() -> dict[str, str]:
    return json.loads((STATIC_DIRECTORY / "translations" / "en.json").read_bytes())
