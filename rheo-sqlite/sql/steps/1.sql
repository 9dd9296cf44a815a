-- Times are microseconds since 1970. A column called `stream` holds rheo_streams.number.

-- One row. The version is not kept in `PRAGMA user_version`, which belongs to the application.
CREATE TABLE rheo_format (
    version INTEGER NOT NULL
);
INSERT INTO rheo_format VALUES (1);

-- A stream owns the partition numbers from `number` to `number + partitions - 1`. One that is
-- being deleted has no id and no name, and keeps its numbers until its last row has gone.
CREATE TABLE rheo_streams (
    number      INTEGER PRIMARY KEY,
    id          INTEGER UNIQUE,
    name        TEXT UNIQUE,
    partitions  INTEGER NOT NULL,
    max_payload INTEGER NOT NULL,
    tag         INTEGER NOT NULL,
    catalog     BLOB NOT NULL
);

CREATE TABLE rheo_partitions (
    number      INTEGER PRIMARY KEY,
    floor       INTEGER NOT NULL DEFAULT 0, -- the last sequence trimmed
    head        INTEGER NOT NULL DEFAULT 0, -- the last sequence given out, or the floor
    recorded_at INTEGER NOT NULL DEFAULT 0, -- of the last event
    bytes       INTEGER NOT NULL DEFAULT 0  -- in every payload ever appended
);

-- `place` is the partition's number times 2^44, plus the sequence. As the rowid, it keeps a
-- partition's rows together and in order, and ends every index with (partition, sequence).
CREATE TABLE rheo_records (
    place        INTEGER PRIMARY KEY,
    stream       INTEGER NOT NULL,
    bytes_before INTEGER NOT NULL,
    recorded_at  INTEGER NOT NULL,
    id           TEXT NOT NULL,
    type         TEXT NOT NULL,
    key          TEXT,
    time         INTEGER NOT NULL,
    correlation  TEXT,
    causation    TEXT,
    producer     TEXT,
    schema       TEXT,
    headers      TEXT,
    -- Text if it is JSON, a blob if it is opaque, null once erased. It comes last, so that
    -- reading another column never follows a large payload's overflow pages.
    payload      BLOB
);

-- Not unique: an id may come again in another partition, or once its first copy is trimmed.
CREATE INDEX rheo_records_by_id ON rheo_records (stream, id);
CREATE INDEX rheo_records_by_time ON rheo_records (stream, time);
CREATE INDEX rheo_records_by_type ON rheo_records (stream, type, time);
CREATE INDEX rheo_records_by_key ON rheo_records (stream, key, time)
    WHERE key IS NOT NULL;
CREATE INDEX rheo_records_by_correlation ON rheo_records (stream, correlation, time)
    WHERE correlation IS NOT NULL;
CREATE INDEX rheo_records_by_causation ON rheo_records (stream, causation, time)
    WHERE causation IS NOT NULL;

-- The payload fields that have an index, which is called rheo_records_by_field_<number>.
CREATE TABLE rheo_fields (
    number INTEGER PRIMARY KEY,
    stream INTEGER NOT NULL,
    path   TEXT NOT NULL,
    UNIQUE (stream, path)
);

-- Plain copies of what each catalogue says, for the views.
CREATE TABLE rheo_groups (
    stream INTEGER NOT NULL,
    id     INTEGER NOT NULL,
    name   TEXT NOT NULL,
    epoch  INTEGER NOT NULL,
    start  TEXT NOT NULL, -- a JSON array: the last sequence skipped in each partition
    PRIMARY KEY (stream, id)
) WITHOUT ROWID;

CREATE TABLE rheo_ledgers (
    stream    INTEGER NOT NULL,
    group_id  INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    tag       INTEGER NOT NULL,
    epoch     INTEGER NOT NULL,
    cursor    INTEGER NOT NULL,
    frontier  INTEGER NOT NULL,
    unsettled INTEGER NOT NULL,
    in_flight INTEGER NOT NULL,
    ledger    BLOB NOT NULL,
    PRIMARY KEY (stream, group_id, partition)
);

-- Each holds a whole copy of its record, which outlives a trim.
CREATE TABLE rheo_dead (
    stream      INTEGER NOT NULL,
    group_id    INTEGER NOT NULL,
    partition   INTEGER NOT NULL,
    sequence    INTEGER NOT NULL,
    death       INTEGER NOT NULL,
    attempts    INTEGER NOT NULL,
    reason      TEXT NOT NULL,
    died_at     INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    id          TEXT NOT NULL,
    type        TEXT NOT NULL,
    key         TEXT,
    time        INTEGER NOT NULL,
    correlation TEXT,
    causation   TEXT,
    producer    TEXT,
    schema      TEXT,
    headers     TEXT,
    payload     BLOB,
    PRIMARY KEY (stream, group_id, partition, sequence, death)
);

-- The keys of dead letters that have been removed. A copy that comes late is not stored again.
CREATE TABLE rheo_tombstones (
    stream    INTEGER NOT NULL,
    group_id  INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    sequence  INTEGER NOT NULL,
    death     INTEGER NOT NULL,
    PRIMARY KEY (stream, group_id, partition, sequence, death)
);

-- `count` goes up when a stream has something new to read. Other processes watch it.
CREATE TABLE rheo_signals (
    stream_id INTEGER PRIMARY KEY,
    count     INTEGER NOT NULL DEFAULT 0
);

-- These two are written in the application's transactions. They go by name, since the stream may be
-- in another database.
CREATE TABLE rheo_checkpoints (
    stream_name TEXT NOT NULL,
    name        TEXT NOT NULL,
    checkpoint  BLOB NOT NULL,
    PRIMARY KEY (stream_name, name)
);

CREATE TABLE rheo_inbox (
    stream_name TEXT NOT NULL,
    group_name  TEXT NOT NULL,
    partition   INTEGER NOT NULL,
    sequence    INTEGER NOT NULL,
    id          TEXT NOT NULL,
    noted_at    INTEGER NOT NULL,
    PRIMARY KEY (stream_name, group_name, partition, sequence, id)
) WITHOUT ROWID;
