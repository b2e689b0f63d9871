"""Queries for batch reports. The results are JSON-serializable."""

import math
import sqlite3
from itertools import pairwise
from typing import Any

from sorter.errors import InputError
from sorter.measures import BLEMISH_MEASURES, HISTOGRAM_MEASURES
from sorter.settings.reader import suggest_name

_MAX_PERIOD_COUNT = 120
_MAX_GAP_MINUTES = 60  # A longer gap, from a stop or a clock step, is omitted from the throughput chart.
_MAX_EVENT_COUNT = 200
_MAX_BIN_COUNT = 200
_MAX_SUGGESTION_COUNT = 10
_BLEMISH_BIN_EDGES = (0, 1, 2, 5, 10, 20, 50, math.inf)  # In mm² or percent.

_SELECT_BATCHES = """SELECT id, name, started_unix_s, ended_unix_s,
    ifnull(sum(fruit), 0) AS fruit, round(ifnull(sum(weight_g), 0) / 1000, 3) AS weight_kg
    FROM batches LEFT JOIN totals ON batch = id"""
_SUM_COLUMNS = "sum(fruit) AS fruit, round(sum(weight_g) / 1000, 3) AS weight_kg"

ReportData = dict[str, Any]


def query_batches(database: sqlite3.Connection) -> list[ReportData]:
    return _query_rows(database, f"{_SELECT_BATCHES} GROUP BY id ORDER BY id")


def find_batch_id(database: sqlite3.Connection, requested: str | None) -> int:
    """Return the latest batch whose name or #NUMBER is `requested`, or for None, the latest that has fruit."""
    for batch in reversed(batches := query_batches(database)):
        if batch["fruit"] if requested is None else requested in (batch["name"], f"#{batch['id']}"):
            return int(batch["id"])
    if requested is None:
        raise InputError("The records hold no fruit yet. Run the line first.")
    recent_names = [batch["name"] or f"#{batch['id']}" for batch in batches[-_MAX_SUGGESTION_COUNT:]]
    raise InputError(f"--batch {requested}: no such batch. {suggest_name(requested, recent_names)} --list shows all.")


def query_batch_totals(database: sqlite3.Connection, batch_id: int) -> ReportData:
    def sum_by(columns: str, condition: str = "1") -> list[ReportData]:
        query = f"SELECT {columns}, {_SUM_COLUMNS} FROM totals WHERE batch = ? AND {condition} GROUP BY {columns}"
        return _query_rows(database, query, batch_id)

    return _query_rows(database, f"{_SELECT_BATCHES} WHERE id = ?", batch_id)[0] | {
        "outlets": sum_by("outlet"),
        "varieties": sum_by("variety"),
        "outlet_varieties": sum_by("outlet, variety"),
        "rejections": sorted(sum_by("outcome", "outcome != 'sorted'"), key=lambda row: -row["fruit"]),
    }


def query_current_batch_totals(database: sqlite3.Connection) -> ReportData:
    return query_batch_totals(database, database.execute("SELECT max(id) FROM batches").fetchone()[0])


def build_batch_report(database: sqlite3.Connection, batch_id: int) -> ReportData:
    setups_query = f"""SELECT recipe, model, calibration, {_SUM_COLUMNS} FROM totals JOIN setups ON setup = id
        WHERE batch = ? GROUP BY recipe, model, calibration ORDER BY min(id)"""
    events_query = "SELECT unix_s, kind, text FROM events WHERE batch = ? ORDER BY id DESC LIMIT ?"
    blemishes = {name: bins for name in BLEMISH_MEASURES if (bins := _query_blemish_bins(database, batch_id, name))}
    batch = _query_rows(database, "SELECT * FROM batches WHERE id = ?", batch_id)[0]
    optional_fields = {"declared_variety": batch.get("declared_variety"), "blemishes": blemishes}
    return query_batch_totals(database, batch_id) | {
        **{key: value for key, value in optional_fields.items() if value},
        "sizes": {name: _query_histogram(database, batch_id, name) for name in HISTOGRAM_MEASURES},
        "throughput": _query_throughput(database, batch_id),
        "setups": _query_rows(database, setups_query, batch_id),
        "events": _query_rows(database, events_query, batch_id, _MAX_EVENT_COUNT)[::-1],
    }


def _query_histogram(database: sqlite3.Connection, batch_id: int, measure: str) -> list[ReportData]:
    """Return contiguous bins one unit wide. The last bin includes all larger values, such as those of merged fruit."""
    query = "SELECT bin, fruit FROM sizes WHERE batch = ? AND measure = ?"
    counts = dict(database.execute(query, [batch_id, measure]))
    if not counts:
        return []
    last_bin = min(max(counts), min(counts) + _MAX_BIN_COUNT)
    counts[last_bin] = sum(count for start, count in counts.items() if start >= last_bin)
    return [{"from": start, "fruit": counts.get(start, 0)} for start in range(min(counts), last_bin + 1)]


def _query_blemish_bins(database: sqlite3.Connection, batch_id: int, measure: str) -> list[ReportData]:
    """Return the fruit count from each of _BLEMISH_BIN_EDGES to the next, or no bins if no fruit has `measure`."""
    query = """SELECT ?3 AS "from", ifnull(sum(fruit), 0) AS fruit FROM sizes
        WHERE batch = ?1 AND measure = ?2 AND bin >= ?3 AND bin < ?4"""
    bins = [_query_rows(database, query, batch_id, measure, *edges)[0] for edges in pairwise(_BLEMISH_BIN_EDGES)]
    return bins if any(row["fruit"] for row in bins) else []


def _query_throughput(database: sqlite3.Connection, batch_id: int) -> list[ReportData]:
    """Return the totals in periods of equal length. Idle periods have zeros."""
    minutes = [row[0] for row in database.execute("SELECT unix_minute FROM minutes WHERE batch = ?", [batch_id])]
    if not minutes:
        return []
    gaps = (later - earlier for earlier, later in pairwise(minutes))
    period_minutes = math.ceil((1 + sum(gap if gap <= _MAX_GAP_MINUTES else 1 for gap in gaps)) / _MAX_PERIOD_COUNT)
    query = f"""SELECT unix_minute / ?1 * ?1 * 60 AS unix_s, {_SUM_COLUMNS}
        FROM minutes WHERE batch = ?2 GROUP BY 1 ORDER BY 1"""
    periods: list[ReportData] = []
    for period in _query_rows(database, query, period_minutes, batch_id):
        previous_s = periods[-1]["unix_s"] if periods else -math.inf
        if period["unix_s"] - previous_s <= 60 * _MAX_GAP_MINUTES:
            idle_times_s = range(int(previous_s) + 60 * period_minutes, period["unix_s"], 60 * period_minutes)
            periods += [{"unix_s": unix_s, "fruit": 0, "weight_kg": 0.0} for unix_s in idle_times_s]
        periods.append(period)
    return [period | {"minutes": period_minutes} for period in periods]


def _query_rows(database: sqlite3.Connection, query: str, *values: object) -> list[ReportData]:
    return [dict(row) for row in database.execute(query, values)]
