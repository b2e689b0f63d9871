-- Schema version 1. Columns named *unix_s hold wall-clock time, which may step; order rows by id.

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY,
    started_unix_s REAL NOT NULL,
    alive_unix_s REAL NOT NULL,  -- the last heartbeat
    stopped INTEGER NOT NULL DEFAULT 0,  -- 1 after a clean stop
    release TEXT NOT NULL
);

-- The last batch is the open one. Fruit between named batches belong to a batch whose name is ''.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    started_unix_s REAL NOT NULL,
    ended_unix_s REAL
);
INSERT INTO batches (name, started_unix_s) VALUES ('', strftime('%s', 'now'));

-- One row per ConfigurationVersion.
CREATE TABLE setups (
    id INTEGER PRIMARY KEY,
    recipe TEXT NOT NULL,
    model TEXT NOT NULL,
    calibration TEXT NOT NULL,
    default_outlet TEXT NOT NULL,
    recipe_json TEXT NOT NULL
);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    session INTEGER,
    batch INTEGER,
    unix_s REAL NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL
);

CREATE TABLE fruit (
    session INTEGER NOT NULL,
    id INTEGER NOT NULL,
    batch INTEGER NOT NULL,
    setup INTEGER NOT NULL,
    unix_s REAL NOT NULL,
    time_s REAL, frame INTEGER, x_px REAL, y_px REAL, belt_mm REAL, lane INTEGER,
    variety TEXT, confidence REAL,
    length_mm REAL, diameter_mm REAL, area_mm2 REAL, perimeter_mm REAL, eccentricity REAL, volume_mm3 REAL,
    weight_g REAL, lab_l REAL, lab_a REAL, lab_b REAL, delta_e REAL,
    traits TEXT,   -- JSON object: the class and confidence of each trait
    rule INTEGER,  -- the first matching rule, from 1
    board TEXT,    -- the outcome that the driver reported
    outlet TEXT,
    outcome TEXT,  -- NULL while the ejection is pending
    PRIMARY KEY (session, id)
) WITHOUT ROWID;

CREATE INDEX under_way ON fruit (session) WHERE outcome IS NULL;  -- pending ejections

-- Aggregates, whose `fruit` column is a count. They keep reports fast, and remain when old fruit rows are deleted.
CREATE TABLE totals (
    batch INTEGER, setup INTEGER, outlet TEXT, variety TEXT, outcome TEXT,
    fruit INTEGER NOT NULL, weight_g REAL NOT NULL,
    PRIMARY KEY (batch, setup, outlet, variety, outcome)
) WITHOUT ROWID;

CREATE TABLE sizes (
    batch INTEGER, measure TEXT, bin INTEGER,
    fruit INTEGER NOT NULL,
    PRIMARY KEY (batch, measure, bin)
) WITHOUT ROWID;

CREATE TABLE minutes (
    batch INTEGER, unix_minute INTEGER,
    fruit INTEGER NOT NULL, weight_g REAL NOT NULL,
    PRIMARY KEY (batch, unix_minute)
) WITHOUT ROWID;
