"""Adding columns to the CSV file that a live line appends to."""

import csv
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from sorter.errors import InputError
from sorter.files import write_atomically

log = logging.getLogger(__name__)

_REQUIRED_COLUMNS = {"id", "time_s", "frame", "variety", "outlet", "outcome"}  # Every release writes these.
_MAX_LINE_BYTES = 1 << 16


def migrate_csv(path: Path, columns: Sequence[str]) -> tuple[list[str], str, str]:
    """Add the missing `columns` to the file. Return its columns, its line ending, and the text to append before a row.

    If the rewrite fails, the file keeps its columns. Raises InputError if it is not a fruit table.
    """
    with path.open("a+b") as file:
        file.seek(0)
        header = file.readline(_MAX_LINE_BYTES).decode("utf-8-sig", "replace")
        if not header:
            return list(columns), "\n", ",".join(columns) + "\n"
        file_columns, *extra_rows = csv.reader(header.splitlines())  # CR-only line endings give extra rows.
        if extra_rows or _REQUIRED_COLUMNS.difference(file_columns) or len(set(file_columns)) < len(file_columns):
            raise InputError(f"{path}: is not a fruit table from `--csv`, so rows cannot be added. Name a new file.")
        if new_columns := [column for column in columns if column not in file_columns]:
            try:
                _add_columns(file, path, new_columns)
                file_columns += new_columns
            except (InputError, OSError) as error:
                log.warning("%s: rows omit %s until a restart can rewrite the file: %s", path, new_columns, error)
        line_ending = "\r\n" if header.endswith("\r\n") else "\n"
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_LINE_BYTES))
        truncated_row = file.read().rpartition(b"\n")[2]  # Left by a power cut, possibly inside a quoted cell.
        return file_columns, line_ending, '"' * (truncated_row.count(b'"') % 2) + line_ending if truncated_row else ""


def _add_columns(source: BinaryIO, path: Path, new_columns: Sequence[str]) -> None:
    """Existing bytes are copied unparsed, so that a BOM, line endings and malformed rows are preserved."""
    suffix, empty_cells, is_quoted = ",".join(["", *new_columns]).encode(), b"," * len(new_columns), False
    source.seek(0)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as target:
        for line in source:
            is_quoted ^= line.count(b'"') % 2 == 1
            row = line.rstrip(b"\r\n")
            target.write(row + suffix + line[len(row) :] if row and not is_quoted else line)
            suffix = empty_cells
