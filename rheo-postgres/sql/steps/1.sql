-- The tables. Tables, and routines whose names start with an underscore, are Rheo's own and may
-- change with the format. There are no foreign keys: each check would lock one hot row.

CREATE TABLE rheo.streams (
    id          bigint PRIMARY KEY,
    -- What the other tables call the stream, to keep their indexes small.
    number      integer GENERATED ALWAYS AS IDENTITY UNIQUE,
    -- Null once the stream is deleted, until the last of its rows has gone.
    name        text COLLATE "C" UNIQUE,
    partitions  integer NOT NULL,
    max_payload integer NOT NULL,
    tag         bigint NOT NULL,
    catalog     bytea NOT NULL,
    -- A plain copy of the catalogue's groups, for the views.
    groups      jsonb NOT NULL
);

-- Whoever holds the lock on a row here holds that partition's head. An append locks the row and
-- never updates it, so it leaves no dead version for an old snapshot to keep.
CREATE TABLE rheo.partitions (
    stream      integer NOT NULL,
    partition   smallint NOT NULL,
    floor       bigint NOT NULL,
    -- The head as it stood at the floor, which is all that an emptied partition has left.
    recorded_at timestamptz NOT NULL DEFAULT '1970-01-01 00:00Z',
    bytes       bigint NOT NULL DEFAULT 0,
    -- Rows up to here are deleted, so that a trim need not crawl over them again.
    deleted     bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (stream, partition)
) WITH (fillfactor = 50);

-- Widest columns first, so that no row has padding.
CREATE TABLE rheo.log (
    sequence     bigint NOT NULL,
    time         timestamptz NOT NULL,
    recorded_at  timestamptz NOT NULL,
    -- Payload bytes in the partition before this row, and in this row before any erasure.
    bytes_before bigint NOT NULL,
    bytes        integer NOT NULL,
    stream       integer NOT NULL,
    partition    smallint NOT NULL,
    -- 0 for JSON, 1 for bytes, 2 for erased.
    format       smallint NOT NULL,
    id           text COLLATE "C" NOT NULL,
    type         text COLLATE "C" NOT NULL,
    -- Not jsonb, which would rewrite numbers and refuse \u0000.
    payload      bytea NOT NULL,
    key          text COLLATE "C",
    correlation  text COLLATE "C",
    causation    text COLLATE "C",
    producer     text COLLATE "C",
    schema       text COLLATE "C",
    headers      text COLLATE "C",
    PRIMARY KEY (stream, partition, sequence)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_analyze_scale_factor = 0.05);

-- The text comes first, so that one comparison settles most steps of an insert's descent. A key
-- has one partition, so its index does without that column.
CREATE UNIQUE INDEX log_id ON rheo.log (id, stream, partition);
CREATE INDEX log_time ON rheo.log (stream, time, partition, sequence);
CREATE INDEX log_type ON rheo.log (type, stream, time, partition, sequence);
CREATE INDEX log_key ON rheo.log (key, stream, time, sequence) WHERE key IS NOT NULL;
CREATE INDEX log_correlation ON rheo.log (correlation, stream, time, partition, sequence)
    WHERE correlation IS NOT NULL;
CREATE INDEX log_causation ON rheo.log (causation, stream, time, partition, sequence)
    WHERE causation IS NOT NULL;

-- The outbox. With no unique index, no insert can wait for another or abort its transaction.
CREATE TABLE rheo.staged (
    -- With a cache, two sessions would number their rows out of order.
    serial      bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
    xid         bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    time        timestamptz NOT NULL,
    stream      integer NOT NULL,
    partition   smallint NOT NULL,
    format      smallint NOT NULL,
    id          text COLLATE "C" NOT NULL,
    type        text COLLATE "C" NOT NULL,
    payload     bytea NOT NULL,
    key         text COLLATE "C",
    correlation text COLLATE "C",
    causation   text COLLATE "C",
    producer    text COLLATE "C",
    schema      text COLLATE "C",
    headers     text COLLATE "C"
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

CREATE INDEX staged_xid ON rheo.staged (stream, xid);
CREATE INDEX staged_serial ON rheo.staged (stream, serial);
-- In a database that publishes all its tables, one with no identity refuses deletes.
ALTER TABLE rheo.staged REPLICA IDENTITY FULL;

-- A snapshot whose staged rows have all been moved. It is a hint, and holds only while transaction
-- ids keep their meaning: a crash or a failover empties an unlogged table, and a dump restored
-- elsewhere fails the test of server_started.
CREATE UNLOGGED TABLE rheo.horizons (
    stream         integer NOT NULL,
    server_started timestamptz NOT NULL,
    next_xid       bigint NOT NULL,
    running_xids   bigint[] NOT NULL
);

CREATE INDEX horizons_latest ON rheo.horizons (stream, server_started, next_xid);

-- One row for each group and partition. An old snapshot keeps every version of it, and a plain key
-- would lead through them all. `era` moves on once in 64 swaps: the other 63 are HOT updates, and
-- a search from the highest era meets the live version within 64 steps.
CREATE TABLE rheo.ledgers (
    group_id  bigint NOT NULL,
    era       bigint NOT NULL DEFAULT 0,
    swaps     bigint NOT NULL DEFAULT 0,
    tag       bigint NOT NULL,
    epoch     bigint NOT NULL,
    cursor    bigint NOT NULL,
    frontier  bigint NOT NULL,
    unsettled bigint NOT NULL,
    in_flight bigint NOT NULL,
    stream    integer NOT NULL,
    partition smallint NOT NULL,
    ledger    bytea NOT NULL,
    PRIMARY KEY (stream, group_id, partition, era)
) WITH (fillfactor = 20, toast_tuple_target = 8160, vacuum_truncate = false);

CREATE TABLE rheo.dead (
    group_id    bigint NOT NULL,
    sequence    bigint NOT NULL,
    death       bigint NOT NULL,
    attempts    bigint NOT NULL,
    died_at     timestamptz NOT NULL,
    time        timestamptz NOT NULL,
    recorded_at timestamptz NOT NULL,
    stream      integer NOT NULL,
    partition   smallint NOT NULL,
    format      smallint NOT NULL,
    reason      text NOT NULL,
    id          text COLLATE "C" NOT NULL,
    type        text COLLATE "C" NOT NULL,
    payload     bytea NOT NULL,
    key         text COLLATE "C",
    correlation text COLLATE "C",
    causation   text COLLATE "C",
    producer    text COLLATE "C",
    schema      text COLLATE "C",
    headers     text COLLATE "C",
    PRIMARY KEY (stream, group_id, partition, sequence, death)
);

-- The keys of dead letters that have been removed. A copy that comes late is not stored again.
CREATE TABLE rheo.tombstones (
    group_id  bigint NOT NULL,
    sequence  bigint NOT NULL,
    death     bigint NOT NULL,
    stream    integer NOT NULL,
    partition smallint NOT NULL,
    PRIMARY KEY (stream, group_id, partition, sequence, death)
);

-- Large payloads compress several times faster with lz4, which came with Postgres 14.
IF EXISTS (
    SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)
) THEN
    EXECUTE 'ALTER TABLE rheo.log ALTER payload SET COMPRESSION lz4';
    EXECUTE 'ALTER TABLE rheo.staged ALTER payload SET COMPRESSION lz4';
END IF;

-- Events as one array for each column. A null array stands for a column of nulls.
CREATE TYPE rheo._batch AS (
    partitions   smallint[],
    ids          text[],
    types        text[],
    keys         text[],
    times        timestamptz[],
    formats      smallint[],
    payloads     bytea[],
    correlations text[],
    causations   text[],
    producers    text[],
    schemas      text[],
    headers      text[]
);

-- What a write found and did. From this the client works out each event's position.
CREATE TYPE rheo._written AS (
    -- 'stored', 'refused' for a pin or a condition, or 'gone'.
    outcome  text,
    -- The last sequence of each partition before the write, at the partition's number plus one.
    heads    bigint[],
    -- For each event, the retained sequence that already had its id. Null if none had.
    stored   bigint[],
    -- The last retained sequence of the condition's key.
    key_last bigint
);

-- One version of a row. `columns` is null if jsonb cannot hold it.
CREATE TYPE rheo._version AS (key text, key_columns jsonb, columns jsonb);

-- Checkpoints and the inbox, which are written in the application's transactions. They go by name,
-- since the stream may be in another database.

CREATE TABLE rheo.checkpoints (
    stream_name text COLLATE "C" NOT NULL,
    name        text COLLATE "C" NOT NULL,
    -- Null only inside the transaction that makes the row.
    checkpoint  bytea,
    PRIMARY KEY (stream_name, name)
);

CREATE TABLE rheo.inbox (
    stream_name text COLLATE "C" NOT NULL,
    group_name  text COLLATE "C" NOT NULL,
    partition   integer NOT NULL,
    sequence    bigint NOT NULL,
    id          text COLLATE "C" NOT NULL,
    noted_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (stream_name, group_name, partition, sequence, id)
);
