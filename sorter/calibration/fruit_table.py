"""Parses CSV tables of fruit sizes and weights, with any common delimiter, unit and header wording."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sorter.errors import InputError
from sorter.records.spreadsheet import read_spreadsheet_text

_MAX_HEADER_SEARCH_ROWS = 30

_MM_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000, "in": 25.4, "inch": 25.4, "inches": 25.4}
_UNIT_FACTORS: dict[str, dict[str, float]] = {
    "length": _MM_PER_UNIT,
    "diameter": _MM_PER_UNIT,
    "volume": {"mm3": 1, "cm3": 1000, "ml": 1000},
    "weight": {"g": 1, "gram": 1, "grams": 1, "mg": 0.001, "kg": 1000, "oz": 28.3495, "lb": 453.592},
}
# Header keywords per column, in order of priority: `weighed_g` takes precedence over the sorter's own `weight_g`.
_COLUMN_KEYWORDS = {
    "length": ("length",),
    "diameter": ("diameter", "width"),
    "volume": ("volume",),
    "weight": ("weighed", "weight", "mass"),
    "variety": ("variety", "cultivar", "class"),
    "confidence": ("confidence",),
}
_EXCLUDED_KEYWORDS = {"pit", "seed", "stone"}
_SUMMARY_ROW_PATTERN = re.compile(r"(grand |sub)?totals?\b|sum\b|average\b|mean\b|# [a-z]", re.IGNORECASE)
_QUANTITY_PATTERN = re.compile(r"\+?(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*([a-z]+3?)?")


@dataclass(frozen=True)
class FruitRow:
    line_number: int
    variety: str
    """Empty if the table has no variety column."""
    volume_mm3: float | None
    weight_g: float | None


@dataclass(frozen=True)
class FruitTable:
    path: Path
    rows: list[FruitRow]
    has_variety_column: bool
    is_sorter_output: bool


def read_fruit_table(path: Path, requires_weight: bool) -> FruitTable:
    """Without a volume column, the volume is that of an ellipsoid with the fruit's length and diameter."""
    text = read_spreadsheet_text(path)
    for delimiter in ",;\t|":
        records = _read_records(path, text, delimiter)
        for line_number, header in islice(records, _MAX_HEADER_SEARCH_ROWS):
            columns = _find_columns(header)
            size_names = ("volume",) if "volume" in columns else ("length", "diameter")
            required = (*size_names, "weight") if requires_weight else size_names
            if len({columns[name][0] for name in required if name in columns}) == len(required):
                used_columns = {name: columns[name] for name in (*required, "variety") if name in columns}
                parser = _RowParser(path, line_number, header, used_columns)
                rows = [parser.parse_row(number, cells) for number, cells in records if _is_fruit_row(cells, header)]
                if not rows:
                    raise InputError(f"{path}: has no fruit below its header on line {line_number}. Add one row each.")
                return FruitTable(path, rows, "variety" in columns, "confidence" in columns)
    example = "variety,length_mm,diameter_mm" + (",weight_g" if requires_weight else "")
    raise InputError(f"{path}: has no header with the required columns. Begin it with: {example}")


class _RowParser:
    def __init__(self, path: Path, line_number: int, header: list[str], columns: dict[str, list[int]]) -> None:
        self._path, self._header = path, header
        for name, indices in columns.items():
            if len(indices) > 1:
                titles = " and ".join(f"'{header[index]}'" for index in indices[:2])
                raise InputError(f"{path}, line {line_number}: {titles} both match the {name} column. Rename one.")
        self._column_indices = {name: indices[0] for name, indices in columns.items()}

    def parse_row(self, line_number: int, cells: list[str]) -> FruitRow:
        if any(cells[len(self._header) :]):
            raise InputError(f"{self._path}, line {line_number}: has more cells than the header. Use decimal points.")
        raw_values = {name: cells[index] for name, index in self._column_indices.items() if index < len(cells)}
        variety = raw_values.pop("variety", "")
        values = {name: self._parse_quantity(line_number, name, text) for name, text in raw_values.items() if text}
        if "length" in values and "diameter" in values:
            values["volume"] = math.pi / 6 * values["length"] * values["diameter"] ** 2
        return FruitRow(line_number, variety, values.get("volume"), values.get("weight"))

    def _parse_quantity(self, line_number: int, name: str, text: str) -> float:
        """Return the value in mm, mm³ or g. The unit comes from the cell, else the header, else is the default."""
        title, units = self._header[self._column_indices[name]], _UNIT_FACTORS[name]
        match = _QUANTITY_PATTERN.fullmatch(text.casefold().replace("³", "3"))
        value = float(match[1].replace(",", ".")) if match else 0
        if not match or not 0 < value < 1e9 or (match[2] and match[2] not in units):
            raise InputError(
                f"{self._path}, line {line_number}: '{text[:40]}' under '{title}' is not a valid {name}. "
                "Give a plain number above 0, with no thousands separator."
            )
        unit = match[2] or next((word for word in reversed(_split_words(title)) if word in units), "")
        return value * units.get(unit, 1)


def _read_records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it again as CSV.") from error


def _split_words(title: str) -> list[str]:
    separated_title = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)
    return re.findall(r"[a-z]+3?", separated_title.casefold().replace("³", "3"))


def _find_columns(header: list[str]) -> dict[str, list[int]]:
    title_words = [words if _EXCLUDED_KEYWORDS.isdisjoint(words) else [] for words in map(_split_words, header)]
    columns = {}
    for name, keywords in _COLUMN_KEYWORDS.items():
        for keyword in reversed(keywords):
            if indices := [index for index, words in enumerate(title_words) if keyword in words]:
                columns[name] = indices
    return columns


def _is_fruit_row(cells: list[str], header: list[str]) -> bool:
    """Return False for a blank row, a note, a summary row or a repeated header."""
    nonempty_cells = [cell for cell in cells if cell]
    if not nonempty_cells or cells == header or _SUMMARY_ROW_PATTERN.match(nonempty_cells[0]):
        return False
    return len(nonempty_cells) > 1 or bool(_QUANTITY_PATTERN.fullmatch(nonempty_cells[0]))
