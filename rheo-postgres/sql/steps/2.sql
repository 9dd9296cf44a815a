-- The part of a ledger that is not needed soon. A page never changes.
CREATE TABLE rheo.pages (
    group_id   bigint NOT NULL,
    generation bigint NOT NULL,
    id         bigint NOT NULL,
    stream     integer NOT NULL,
    partition  smallint NOT NULL,
    page       bytea NOT NULL,
    PRIMARY KEY (stream, group_id, partition, generation, id)
);

-- Pages are compact already, and mostly hashes, so compressing them would only cost time.
ALTER TABLE rheo.pages ALTER page SET STORAGE EXTERNAL;

-- The tables that feed this log through triggers. A row outlives its triggers, to tell of their end.
CREATE TABLE rheo.captures (
    -- A hash of the settings, which are the triggers' argument.
    id              text COLLATE "C" PRIMARY KEY,
    stream          integer NOT NULL,
    settings        jsonb NOT NULL,
    -- The numbers below are Postgres's own, which a dump does not keep. They hold only while this
    -- is still the row's xmin.
    written_by      xid NOT NULL,
    relation        oid NOT NULL,
    -- Columns by number, so that they are followed through a rename.
    key             smallint[],
    kept            smallint[] NOT NULL,
    omitted         smallint[] NOT NULL,
    leaves          oid[] NOT NULL,
    -- The row trigger, and the xmin of its row in pg_trigger.
    trigger         oid,
    trigger_version xid
);

-- Changes that a capture is known to have missed, until a backfill makes up for them.
CREATE TABLE rheo.capture_gaps (
    id      text COLLATE "C" PRIMARY KEY DEFAULT gen_random_uuid(),
    capture text COLLATE "C" NOT NULL,
    cause   text NOT NULL
);

-- What capture_order.sql knows of an open transaction's changes. A row goes when its event is moved.
CREATE UNLOGGED TABLE rheo.row_changes (
    xid         bigint NOT NULL,
    serial      bigint NOT NULL,
    stream      integer NOT NULL,
    -- The captured table's file, in which the two versions are.
    file        oid NOT NULL,
    is_latest   boolean NOT NULL,
    staged      tid NOT NULL,
    old_version tid,
    new_version tid,
    -- The key's change before this one.
    previous    tid,
    key         text COLLATE "C" NOT NULL
);

-- With the transaction in its key, no insert waits for another's.
CREATE UNIQUE INDEX row_changes_latest ON rheo.row_changes (xid, file, key) WHERE is_latest;
CREATE INDEX row_changes_serial ON rheo.row_changes (stream, serial);

-- Its place is taken by _delete_inbox.
DROP FUNCTION IF EXISTS rheo._prune_inbox;
