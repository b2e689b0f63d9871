"""One CSV row per fruit."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.fruit import FruitAttributes
from sorter.measures import MEASURES, compute_measures
from sorter.records.csv_migration import migrate_csv
from sorter.records.outcome_tracker import FruitRecord

CsvRow = Mapping[str, str | int | float | None]

# Measures that release 0.1.0 lacked are the last columns, so that all of its columns keep their positions.
_MEASURE_NAMES = tuple(measure.name for measure in MEASURES)
_FIRST_APPENDED_INDEX = _MEASURE_NAMES.index("delta_e") + 1
_ATTRIBUTE_COLUMNS = ("variety", *_MEASURE_NAMES[:_FIRST_APPENDED_INDEX])
_APPENDED_COLUMNS = _MEASURE_NAMES[_FIRST_APPENDED_INDEX:]

_DECIMALS = {"time_s": 4, "weight_kg": 3} | {measure.name: measure.decimals for measure in MEASURES}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def make_attributes_row(attributes: FruitAttributes) -> CsvRow:
    x_px, y_px = attributes.measurement.center_px
    row: dict[str, str | float | None] = {"x_px": x_px, "y_px": y_px, "variety": attributes.prediction.variety}
    for trait, prediction in attributes.traits.items():
        row |= zip(get_trait_columns([trait]), (prediction.variety, prediction.confidence), strict=True)
    return row | compute_measures(attributes)


def get_trait_columns(traits: Iterable[str]) -> tuple[str, ...]:
    return tuple(column for trait in traits for column in (trait, f"{trait}_confidence"))


def get_belt_columns(traits: Iterable[str] = ()) -> tuple[str, ...]:
    position_columns = ("id", "time_s", "frame", "x_px", "y_px", "belt_mm", "lane")
    return *position_columns, *_ATTRIBUTE_COLUMNS, "outlet", "outcome", *get_trait_columns(traits), *_APPENDED_COLUMNS


def get_photo_columns(traits: Iterable[str] = (), score_columns: Sequence[str] = ()) -> tuple[str, ...]:
    optional_columns = (*get_trait_columns(traits), *score_columns)
    return "id", "file", "x_px", "y_px", *_ATTRIBUTE_COLUMNS, *optional_columns, "outcome", *_APPENDED_COLUMNS


BELT_COLUMNS = get_belt_columns()


def make_belt_row(record: FruitRecord, start_host_s: float) -> CsvRow:
    fruit = record.fruit
    x_px, y_px = fruit.measurement.center_px
    return {
        "id": fruit.id,
        "time_s": fruit.crossed_host_s - start_host_s,
        "frame": fruit.frame_index,
        "belt_mm": fruit.odometer_mm if fruit.measurement.size else None,
        "lane": fruit.lane,
        **(make_attributes_row(record.attributes) if record.attributes else {"x_px": x_px, "y_px": y_px}),
        "outlet": record.decision.outlet,
        "outcome": record.decision.outcome.value,
    }


class CsvWriter:
    def __init__(self, file: TextIO, columns: Sequence[str], header: bool = True, line_ending: str = "\n") -> None:
        self._writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator=line_ending)
        if header:
            self._writer.writeheader()

    def write_row(self, row: CsvRow) -> None:
        self._writer.writerow({column: _format_cell(column, value) for column, value in row.items()})


@contextmanager
def create_csv(path: Path, columns: Sequence[str]) -> Iterator[CsvWriter]:
    """An existing file is replaced only if the block exits without an exception."""
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        yield CsvWriter(file, columns)


@contextmanager
def open_csv_for_append(path: Path, columns: Sequence[str]) -> Iterator[CsvWriter]:
    """Create or migrate the file of a live line. Each row is flushed as it is written."""
    try:
        file_columns, line_ending, prefix = migrate_csv(path, columns)
        file = path.open("a", encoding="utf-8", errors="replace", newline="", buffering=1)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose a writable directory.") from error
    try:
        with suppress(OSError):  # On a full disk the text stays buffered, and `write_row` raises the error.
            file.write(prefix)
        yield CsvWriter(file, file_columns, header=False, line_ending=line_ending)
    finally:
        with suppress(OSError):
            file.close()


def _format_cell(column: str, value: str | int | float | None) -> str | int | None:
    if isinstance(value, float):
        return f"{value:.{_DECIMALS.get(column, 2)}f}"
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"  # Otherwise a spreadsheet would evaluate it.
    return value
