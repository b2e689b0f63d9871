"""Validation of user input that becomes a file name."""

import unicodedata

from sorter.console.api_error import ApiError

_MAX_NAME_LENGTH = 50  # A character takes up to 4 bytes, and a file name is limited to 255 bytes.


def validate_file_name(raw_name: str) -> str:
    """Reject an unsafe name instead of sanitizing it, so that the stored name equals the input."""
    name = unicodedata.normalize("NFC", raw_name).strip()
    is_safe = name.isprintable() and not set(name) & set("/\\") and not name.startswith((".", "__"))
    if not (is_safe and len(name) <= _MAX_NAME_LENGTH and any(character.isalnum() for character in name)):
        raise ApiError("refused.name")
    return name
