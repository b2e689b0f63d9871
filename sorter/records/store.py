"""Converts a running line's records and events to SQL statements."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from sorter.alarms import Alarm
from sorter.errors import InputError
from sorter.records.csv_writer import BELT_COLUMNS, make_belt_row
from sorter.records.database import DATABASE_FILENAME, open_for_reading
from sorter.records.database_writer import DatabaseWriter, SqlStatement
from sorter.records.outcome_tracker import ConfigurationVersion, FruitRecord
from sorter.workers import WorkerRole

log = logging.getLogger(__name__)

_IDLE_HEARTBEAT_INTERVAL_S = 10
_MIN_CLOCK_STEP_S = 2

_COLUMNS = [column for column in BELT_COLUMNS if column not in ("outlet", "outcome")]
# Subqueries supply the current ids, so that a statement can be retried after any failure.
_SESSION, _BATCH, _SETUP = (f"(SELECT ifnull(max(id), 0) FROM {table})" for table in ("sessions", "batches", "setups"))
_INSERT_FRUIT = f"""INSERT OR IGNORE INTO fruit (session, batch, setup, unix_s, rule, {", ".join(_COLUMNS)}, traits)
    VALUES ({_SESSION}, {_BATCH}, {_SETUP}, ?, ?, {"?, " * len(_COLUMNS)}?)"""
_UPDATE_OUTCOME = f"UPDATE fruit SET outlet = ?, outcome = ?, board = ? WHERE session = {_SESSION} AND id = ?"
_INSERT_SESSION = "INSERT INTO sessions (started_unix_s, alive_unix_s, release) VALUES (?1, ?1, ?2)"
_INSERT_BATCH = "INSERT INTO batches (name, started_unix_s, declared_variety) VALUES (?, ?, ?)"
_INSERT_EVENT = f"INSERT INTO events (session, batch, unix_s, kind, text) SELECT {_SESSION}, {_BATCH}, "
_INSERT_GAP_EVENT = f"""{_INSERT_EVENT} alive_unix_s, 'gap', printf(
    'The line did not shut down cleanly, and has no records for %.1f s. %d fruit were pending, and count as faults.',
    ? - alive_unix_s, (SELECT count(*) FROM fruit WHERE outcome IS NULL)
) FROM sessions WHERE id = {_SESSION} AND NOT stopped"""
_MARK_PENDING_AS_FAULT = """UPDATE fruit SET outcome = 'fault', board = 'unknown',
    outlet = ifnull((SELECT default_outlet FROM setups WHERE id = setup), '') WHERE outcome IS NULL"""
_DELETE_EMPTY_BATCH = f"""DELETE FROM batches WHERE id = {_BATCH} AND name = ''
    AND NOT EXISTS (SELECT 1 FROM totals WHERE batch = batches.id)
    AND NOT EXISTS (SELECT 1 FROM fruit WHERE outcome IS NULL AND batch = batches.id)"""


class RecordStore:
    """Not thread-safe, except for `flush`. Only the constructor, `flush` and `close` wait for the disk."""

    def __init__(self, directory: Path, max_mb: float, wall_clock: Callable[[], float] = time.time) -> None:
        self.path = directory / DATABASE_FILENAME
        self.batch_name, self.saved_mode = "", ""  # Of the open batch, and of the last `mode` event.
        self.batch_variety: str | None = None
        with suppress(InputError), open_for_reading(self.path) as database:  # The writer raises the alarm.
            batch = dict(database.execute("SELECT * FROM batches ORDER BY id DESC").fetchone())
            self.batch_name, self.batch_variety = batch["name"], batch.get("declared_variety")  # Not in version 1.
            mode = database.execute("SELECT text FROM events WHERE kind = 'mode' ORDER BY id DESC").fetchone()
            self.saved_mode = mode[0] if mode else ""
        self._wall_clock = wall_clock
        self._wall_offset_s = wall_clock() - time.monotonic()
        self._last_heartbeat_s = time.monotonic()
        self._configuration: ConfigurationVersion | None = None
        self._lost_count = 0
        self._lost_fruit_ids: set[int] = set()
        self._writer = DatabaseWriter(self.path, max_mb * 1e6, self._get_heartbeat)
        self.worker = self._writer.worker
        self._writer.pending_statements += [
            (_INSERT_GAP_EVENT, [wall_clock()]),
            (_MARK_PENDING_AS_FAULT, []),
            (_INSERT_SESSION, [wall_clock(), version("sorter")]),
        ]

    @property
    def alarm(self) -> Alarm | None:
        return self._writer.alarm

    def add_record(self, record: FruitRecord, start_host_s: float) -> None:
        """Call this at the decision. `update_outcome` may follow seconds later, after the ejection."""
        if len(self._writer.pending_statements) >= WorkerRole.DATABASE.queue_size:
            self._lost_count += 1
            self._lost_fruit_ids.add(record.fruit.id)
            return
        self._report_lost_fruit()
        if (config := record.configuration) is not self._configuration:
            self._configuration = config
            names = (config.recipe_id, config.model_id, config.calibration_id, config.recipe.default_outlet)
            recipe_json = config.recipe.model_dump_json(exclude_defaults=True)
            self._enqueue_sql("INSERT INTO setups VALUES (NULL, ?, ?, ?, ?, ?)", *names, recipe_json)
        row = make_belt_row(record, start_host_s)
        traits = {column: value for column, value in row.items() if column not in BELT_COLUMNS}
        values = (record.rule_number, *map(row.get, _COLUMNS), json.dumps(traits) if traits else None)
        self._enqueue_sql(_INSERT_FRUIT, self._read_wall_clock(), *values)

    def update_outcome(self, record: FruitRecord) -> None:
        if record.fruit.id in self._lost_fruit_ids:
            self._lost_fruit_ids.remove(record.fruit.id)
            return
        decision, driver_outcome = record.decision, record.driver_outcome and record.driver_outcome.value
        self._enqueue_sql(_UPDATE_OUTCOME, decision.outlet, decision.outcome.value, driver_outcome, record.fruit.id)

    def add_event(self, kind: str, text: str) -> None:
        if len(self._writer.pending_statements) < 2 * WorkerRole.DATABASE.queue_size:  # Fruit are dropped first.
            self._enqueue_sql(f"{_INSERT_EVENT} ?, ?, ?", self._read_wall_clock(), kind, text)

    def start_batch(self, name: str, variety: str | None = None) -> None:
        self.batch_name, self.batch_variety, unix_s = name, variety, self._read_wall_clock()
        self._enqueue_sql(f"UPDATE batches SET ended_unix_s = ? WHERE id = {_BATCH}", unix_s)
        self._enqueue_sql(_DELETE_EMPTY_BATCH)
        self._enqueue_sql(_INSERT_BATCH, name, unix_s, variety)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._report_lost_fruit()
        self._enqueue_sql(f"UPDATE sessions SET stopped = 1 WHERE id = {_SESSION}")
        self._writer.close()
        if self._writer.pending_statements:
            log.warning("The latest records could not be written, and are lost. The next start records the gap.")

    def _enqueue_sql(self, sql: str, *values: object) -> None:
        self._writer.pending_statements.append((sql, values))

    def _report_lost_fruit(self) -> None:
        if self._lost_count:
            self.add_event("lost", f"{self._lost_count} fruit were sorted without a record, because the disk failed.")
            self._lost_count = 0

    def _read_wall_clock(self) -> float:
        """Also add a `clock` event if the wall clock has stepped relative to the monotonic clock."""
        unix_s = self._wall_clock()
        offset_s = unix_s - time.monotonic()
        step_s, self._wall_offset_s = offset_s - self._wall_offset_s, offset_s
        if abs(step_s) > _MIN_CLOCK_STEP_S:
            self.add_event("clock", f"The computer's clock stepped by {step_s:+.0f} s.")
        return unix_s

    def _get_heartbeat(self, has_pending_statements: bool) -> list[SqlStatement]:
        is_due = time.monotonic() - self._last_heartbeat_s > _IDLE_HEARTBEAT_INTERVAL_S
        if not (has_pending_statements or self.alarm or is_due):
            return []
        self._last_heartbeat_s = time.monotonic()
        return [(f"UPDATE sessions SET alive_unix_s = ? WHERE id = {_SESSION}", [self._wall_clock()])]
