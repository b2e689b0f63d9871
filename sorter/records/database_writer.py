"""Writes to the database on a worker thread, so that disk latency never blocks the line."""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from sorter.alarms import Alarm, AlarmCode
from sorter.errors import InputError
from sorter.records.database import open_for_writing
from sorter.workers import LoopWorker, WorkerRole

COMMIT_INTERVAL_S = 0.4  # Trades flash wear against the records that a power cut loses.
_WAIT_TIMEOUT_S = 10  # A hung disk must not block a reader or the shutdown indefinitely.
_MAX_EVENT_COUNT = 100_000
_MAX_DELETES_PER_COMMIT = 80  # Keeps each commit short after `max_bytes` has been lowered.
_DELETE_OLDEST_FRUIT = """DELETE FROM fruit WHERE (session, id) IN
    (SELECT session, id FROM fruit WHERE outcome IS NOT NULL ORDER BY session, id LIMIT 250)"""
_SELECT_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""

SqlStatement = tuple[str, Sequence[object]]


class DatabaseWriter:
    """Commits `pending_statements` in order, each once. After a disk error they stay queued, and `alarm` is set."""

    def __init__(self, path: Path, max_bytes: float, get_heartbeat: Callable[[bool], list[SqlStatement]]) -> None:
        """`get_heartbeat(has_pending_statements)` returns statements to append to each commit."""
        self.alarm: Alarm | None = None
        self.pending_statements: deque[SqlStatement] = deque()
        self._path, self._max_bytes, self._get_heartbeat = path, max_bytes, get_heartbeat
        self._database: sqlite3.Connection | None = None
        self._flush_events: deque[threading.Event] = deque()
        self._wakeup_event = threading.Event()
        self._is_closing = False
        self.worker = LoopWorker(WorkerRole.DATABASE, self._run_loop)
        self.worker.thread.start()

    def flush(self) -> None:
        """Wait until a commit of the pending statements has been attempted."""
        self._flush_events.append(flush_event := threading.Event())
        self._wakeup_event.set()
        if self.worker.thread.is_alive():
            flush_event.wait(_WAIT_TIMEOUT_S)

    def close(self) -> None:
        self._is_closing = True
        self._wakeup_event.set()
        self.worker.thread.join(_WAIT_TIMEOUT_S)

    def _run_loop(self) -> None:
        is_last_iteration = False
        while not is_last_iteration:
            self.worker.report_progress()
            self._wakeup_event.wait(COMMIT_INTERVAL_S)
            self._wakeup_event.clear()
            is_last_iteration = self._is_closing
            flush_events = [self._flush_events.popleft() for _ in range(len(self._flush_events))]
            try:
                self._commit_statements()
                self.alarm = None
            except (InputError, OSError, sqlite3.Error) as error:
                self.alarm = self._make_alarm(error)
                self._disconnect()
            except Exception:  # Ends the thread, as a worker failure.
                self._disconnect()
                raise
            finally:
                for flush_event in flush_events:
                    flush_event.set()
        self._disconnect()

    def _commit_statements(self) -> None:
        pending = self.pending_statements.copy()
        statements = [*pending, *self._get_heartbeat(bool(pending))]
        if not statements:
            return
        database = self._database = self._database or open_for_writing(self._path)
        with database:
            for sql, values in statements:
                database.execute(sql, values)
            self._delete_old_rows(database)
        for _ in pending:
            self.pending_statements.popleft()

    def _delete_old_rows(self, database: sqlite3.Connection) -> None:
        """New rows reuse the freed pages, so the file stops growing at `max_bytes`."""
        database.execute("DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", [_MAX_EVENT_COUNT])
        for _ in range(_MAX_DELETES_PER_COMMIT):
            if database.execute(_SELECT_USED_BYTES).fetchone()[0] <= self._max_bytes:
                return
            database.execute(_DELETE_OLDEST_FRUIT)

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _make_alarm(self, error: Exception) -> Alarm:
        if isinstance(error, InputError):
            return Alarm(AlarmCode.DATABASE, f"Sorting goes on without records. {error}", remedy="")
        reason = error.strerror if isinstance(error, OSError) else error
        is_corrupt = type(error) is sqlite3.DatabaseError  # I/O errors and a full disk raise a subclass.
        remedy = "Move the file away; a new one is then created." if is_corrupt else None
        return Alarm(AlarmCode.DATABASE, f"{self._path} cannot be written ({reason}). Sorting goes on.", remedy)
