"""Compares a replay's results with a baseline CSV file of the same footage."""

import csv
import io
import math
from bisect import bisect
from dataclasses import dataclass
from pathlib import Path

from sorter.errors import InputError
from sorter.records.csv_writer import CsvRow
from sorter.records.spreadsheet import read_spreadsheet_text

_POSITION_COLUMNS = ("time_s", "x_px", "y_px")
_DELIVERY_COLUMNS = ("outlet", "outcome")
_RESULT_COLUMNS = ("variety", *_DELIVERY_COLUMNS)
_HARDWARE_OUTCOMES = ("fault", "stopped")  # Independent of the recipe and the model, so they are not compared.
_MAX_TIME_DIFFERENCE_S = 0.05
_PX_PER_S = 5000  # Converts image distance to a time cost, to distinguish fruit that cross side by side.


@dataclass(frozen=True)
class _FruitResult:
    time_s: float
    x_px: float
    y_px: float
    id: int
    cells: dict[str, str]

    @classmethod
    def from_row(cls, row: CsvRow) -> "_FruitResult":
        time_s, x_px, y_px = (_parse_number(row[name]) for name in _POSITION_COLUMNS)
        columns = [*(name for name in row if f"{name}_confidence" in row), *_RESULT_COLUMNS]
        cells = {name: " ".join(str(row.get(name) or "").split()).removeprefix("'") for name in columns}
        return cls(time_s, x_px, y_px, int(_parse_number(row["id"])), cells)

    def compute_match_cost(self, other: "_FruitResult") -> float:
        return abs(self.time_s - other.time_s) + math.hypot(self.x_px - other.x_px, self.y_px - other.y_px) / _PX_PER_S

    def __str__(self) -> str:
        return f"fruit {self.id} at {self.time_s:.2f} s"


class BaselineComparison:
    """Fruit are matched by time and position, because one additional fruit would shift every later id."""

    def __init__(self, baseline_path: Path) -> None:
        self._baseline = sorted(_read_baseline(baseline_path), key=lambda fruit: fruit.time_s)
        self._current: list[_FruitResult] = []

    def add_row(self, row: CsvRow) -> None:
        self._current.append(_FruitResult.from_row(row))

    def find_changes(self) -> list[str]:
        times_s, candidates = [fruit.time_s for fruit in self._baseline], []
        for new_index, fruit in enumerate(self._current):
            start, end = (bisect(times_s, fruit.time_s + sign * _MAX_TIME_DIFFERENCE_S) for sign in (-1, 1))
            candidates += [(fruit.compute_match_cost(self._baseline[i]), i, new_index) for i in range(start, end)]
        removed, added, changes = dict(enumerate(self._baseline)), dict(enumerate(self._current)), []
        for _, old_index, new_index in sorted(candidates):
            if old_index in removed and new_index in added:
                old, new = removed.pop(old_index), added.pop(new_index)
                if differences := _list_differences(old.cells, new.cells):
                    changes.append((new.time_s, f"{new}: {', '.join(differences)}"))
        changes += [(fruit.time_s, f"{fruit} of the earlier table: no longer found") for fruit in removed.values()]
        changes += [(fruit.time_s, f"{fruit}: newly found") for fruit in added.values()]
        return [description for _, description in sorted(changes)]


def _parse_number(cell: object) -> float:
    if not math.isfinite(number := float(str(cell).replace(",", "."))):
        raise ValueError
    return number


def _list_differences(old: dict[str, str], new: dict[str, str]) -> list[str]:
    ignored_columns = _DELIVERY_COLUMNS if old["outcome"] in _HARDWARE_OUTCOMES else ()
    columns = (name for name in old if name in new and name not in ignored_columns)
    return [f"{name} {old[name]} → {new[name]}" for name in columns if old[name] != new[name]]


def _read_baseline(path: Path) -> list[_FruitResult]:
    text = read_spreadsheet_text(path)
    delimiter = max(",;\t", key=text[:100].count)
    reader, results = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), []
    try:
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
        if not {"id", *_POSITION_COLUMNS, *_RESULT_COLUMNS} <= set(reader.fieldnames):
            raise InputError(f"{path}, line 1: is not the header that `--csv` writes. Use an unedited `--csv` file.")
        for row in (row for row in reader if any(row.values())):
            if None in row or None in row.values():  # Too many cells, or too few.
                raise ValueError
            results.append(_FruitResult.from_row(row))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {reader.line_num}: is not a valid `--csv` row. Remove it.") from error
    return results
