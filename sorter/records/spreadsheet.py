"""The text of a table, in any of the encodings that spreadsheets write."""

from pathlib import Path

import charset_normalizer

from sorter.errors import InputError

_MAX_BYTES = 256 * 2**20


def read_spreadsheet_text(path: Path, max_bytes: int = _MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the name.") from error
    if len(content) > max_bytes:
        raise InputError(f"{path}: is over {max_bytes >> 20} MiB. Check the name, or use a smaller batch.")
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path}: is not a text table. Save it as plain text in UTF-8.")
    return str(text)
