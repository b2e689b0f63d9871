"""Opening and migrating a line's SQLite database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

from sorter.errors import InputError
from sorter.measures import BLEMISH_MEASURES, HISTOGRAM_MEASURES, MEASURES

DATABASE_FILENAME = "records.sqlite"
_APPLICATION_ID = 0x534F5254  # "SORT"
_MAX_WAL_BYTES = 8 << 20

# MIGRATIONS[n] is the SQL script from schema version n to n + 1. Append to it; never edit a released script.
# Readers do not migrate, so their queries must work on every version.
MIGRATIONS = [
    (files("sorter.records") / "schema.sql").read_text(encoding="utf-8"),
    "ALTER TABLE batches ADD COLUMN declared_variety TEXT",
]

_BINNED_MEASURES = HISTOGRAM_MEASURES | BLEMISH_MEASURES
_HISTOGRAM_VALUES = " UNION ALL ".join(f"SELECT '{name}' AS measure, new.{name} AS size" for name in _BINNED_MEASURES)
# Adds a fruit to the aggregate tables when it gets its outcome. It depends on MEASURES, so it is not a migration.
_REPLACE_TRIGGER = f"""DROP TRIGGER IF EXISTS settled;
CREATE TRIGGER settled AFTER UPDATE OF outcome ON fruit WHEN old.outcome IS NULL
BEGIN
    INSERT INTO totals
    VALUES (new.batch, new.setup, new.outlet, ifnull(new.variety, ''), new.outcome, 1, ifnull(new.weight_g, 0))
    ON CONFLICT (batch, setup, outlet, variety, outcome)
    DO UPDATE SET fruit = fruit + 1, weight_g = weight_g + excluded.weight_g;
    INSERT INTO minutes VALUES (new.batch, CAST(new.unix_s / 60 AS INTEGER), 1, ifnull(new.weight_g, 0))
    ON CONFLICT (batch, unix_minute) DO UPDATE SET fruit = fruit + 1, weight_g = weight_g + excluded.weight_g;
    INSERT INTO sizes SELECT new.batch, measure, CAST(size AS INTEGER), 1 FROM ({_HISTOGRAM_VALUES})
    WHERE size IS NOT NULL ON CONFLICT (batch, measure, bin) DO UPDATE SET fruit = fruit + 1;
END"""


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Create or migrate the file, in one transaction. Raises InputError, OSError or sqlite3.Error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=1, autocommit=True)  # Otherwise `executescript` commits first.
    try:
        database.execute("BEGIN IMMEDIATE")
        is_empty = not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        for script in MIGRATIONS[0 if is_empty else _read_schema_version(database, path) :]:
            database.executescript(script)
        columns = {name for (name,) in database.execute("SELECT name FROM pragma_table_info('fruit')")}
        for name in (measure.name for measure in MEASURES if measure.name not in columns):
            database.execute(f"ALTER TABLE fruit ADD COLUMN {name} REAL")
        database.executescript(f"""{_REPLACE_TRIGGER};
            PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {_MAX_WAL_BYTES}""")
    except BaseException:
        database.close()  # Rolls back.
        raise
    database.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
    return database


@contextmanager
def open_for_reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a read-only snapshot, which does not block the writer. `path` is the file or its directory."""
    try:
        path = path / DATABASE_FILENAME if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{path}: does not exist. `sorter run` writes it; check the name.")
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN")
            _read_schema_version(database, path)
            yield database
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"{path}: cannot be read ({error}). Name a {DATABASE_FILENAME}, as its owner.") from error


def _read_schema_version(database: sqlite3.Connection, path: Path) -> int:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path}: is not a sorter's records database. Check the name.")
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise InputError(f"{path}: records format {version} is newer than format {len(MIGRATIONS)}. Upgrade sorter.")
    return version
