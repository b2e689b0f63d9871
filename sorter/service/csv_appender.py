"""Appends each fruit to the `run --csv` file from a worker, so that the disk never delays the line."""

from functools import partial
from pathlib import Path

from sorter.alarms import Alarm, AlarmCode
from sorter.records.csv_writer import CsvRow, CsvWriter, make_belt_row
from sorter.records.outcome_tracker import FruitRecord
from sorter.workers import QueueWorker


class CsvAppender:
    def __init__(self, path: Path, writer: CsvWriter, worker: QueueWorker, start_s: float) -> None:
        self.alarm: Alarm | None = None
        self._path, self._writer, self._worker, self._start_s = path, writer, worker, start_s

    def add_record(self, record: FruitRecord) -> None:
        self._worker.submit(partial(self._write_row, make_belt_row(record, self._start_s)))

    def _write_row(self, row: CsvRow) -> None:
        try:
            self._writer.write_row(row)
            self.alarm = None
        except OSError as error:
            self.alarm = Alarm(AlarmCode.CSV, f"{self._path} cannot be written ({error.strerror}). Sorting goes on.")
