-- The outbox: events staged in their writers' own transactions, and their move into the log.

CREATE OR REPLACE FUNCTION rheo._stage(_events rheo._batch, _id bigint) RETURNS bigint LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    -- An error would abort the caller's transaction.
    IF _stream IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM rheo._refuse_replica();
    INSERT INTO rheo.staged (
        stream, partition, id, type, key, time, format, payload, correlation, causation, producer,
        schema, headers
    )
    SELECT _stream, unnest(_events.partitions), unnest(_events.ids), unnest(_events.types),
           unnest(_events.keys), unnest(_events.times), unnest(_events.formats),
           unnest(_events.payloads), unnest(_events.correlations), unnest(_events.causations),
           unnest(_events.producers), unnest(_events.schemas), unnest(_events.headers);
    RETURN pg_current_xact_id()::text::bigint;
END $$;

-- The transactions that the calling statement cannot see: those from next_xid on, and these.
CREATE OR REPLACE FUNCTION rheo._horizon(OUT next_xid bigint, OUT running_xids bigint[])
RETURNS SETOF record LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
           ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint)
$$;

-- Up to _limit of the staged rows that the calling statement sees, in no order.
--
-- An old snapshot keeps every row that has been moved, and an open transaction may have staged a
-- million. To crawl over neither, this looks only at transactions that have ended since the horizon.
CREATE OR REPLACE FUNCTION rheo._unmoved(_stream integer, _limit integer)
RETURNS tid[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    _seen rheo.horizons;
BEGIN
    -- A standby has no unlogged tables. A write must get past here, to be refused as read-only.
    IF NOT pg_is_in_recovery() THEN
        SELECT * INTO _seen FROM rheo.horizons
        WHERE stream = _stream AND server_started = pg_postmaster_start_time()
        ORDER BY next_xid DESC LIMIT 1;
    END IF;
    IF NOT FOUND THEN
        RETURN ARRAY(SELECT ctid FROM rheo.staged WHERE stream = _stream LIMIT _limit);
    END IF;

    RETURN ARRAY(
        SELECT s.ctid
        FROM rheo._horizon() now,
        LATERAL (
            SELECT xid - 1, xid + 1 FROM unnest(_seen.running_xids) xid
            WHERE xid <> ALL (now.running_xids)
            UNION ALL
            -- The gaps between those still running, which a snapshot lists in order.
            SELECT lag(xid, 1, _seen.next_xid - 1) OVER (), xid
            FROM unnest(now.running_xids || now.next_xid) xid
            WHERE xid >= _seen.next_xid
        ) ended (after, before),
        LATERAL (
            SELECT ctid FROM rheo.staged
            WHERE stream = _stream AND xid > ended.after AND xid < ended.before
            ORDER BY xid
        ) s
        LIMIT _limit
    );
END $$;

-- Moves one step's worth of committed staged events into the log, in staging order. Answers 'none'
-- if there were none, 'all', or 'some'. Unless 'none', it leaves every head of the stream locked.
-- A logical replica's are its publisher's to move, and the answer is then null.
CREATE OR REPLACE FUNCTION rheo._move_staged(_stream integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- About a fifth of a second's work, for which other writers wait.
    _max_rows  integer := 10000;
    _max_bytes integer := 16 << 20;
    _rows      tid[];
    _next_xid  bigint;
    _running   bigint[];
    _all       boolean;
    _first     bigint;
    _events    rheo._batch;
    _touched   smallint[];
BEGIN
    IF cardinality(rheo._unmoved(_stream, 1)) = 0 THEN
        RETURN 'none';
    ELSIF rheo._is_replica() THEN
        RETURN NULL;
    ELSIF NOT rheo._lock_heads(_stream) THEN
        RETURN 'none';
    END IF;
    _max_rows := rheo._fit_timeout(_max_rows);
    _max_bytes := rheo._fit_timeout(_max_bytes);

    -- One statement, so that the rows are exactly those that the new horizon can see.
    SELECT rheo._unmoved(_stream, _max_rows + 1), next_xid, running_xids
    INTO _rows, _next_xid, _running FROM rheo._horizon();
    _all := cardinality(_rows) <= _max_rows;
    IF cardinality(_rows) = 0 THEN
        RETURN 'all';
    ELSIF NOT _all THEN
        _rows := ARRAY(
            SELECT ctid FROM rheo.staged WHERE stream = _stream ORDER BY serial LIMIT _max_rows
        );
    END IF;

    SELECT array_agg(ctid), _all AND count(*) = cardinality(_rows), min(serial)
    INTO _rows, _all, _first
    FROM (
        SELECT ctid, serial, sum(octet_length(payload) + coalesce(octet_length(headers), 0)) OVER (
            ORDER BY serial ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS before
        FROM rheo.staged WHERE ctid = ANY (_rows)
    ) sized
    WHERE coalesce(before, 0) < _max_bytes;

    SELECT array_agg(partition), array_agg(id), array_agg(type), array_agg(key), array_agg(time),
           array_agg(format), array_agg(payload), array_agg(correlation), array_agg(causation),
           array_agg(producer), array_agg(schema), array_agg(headers)
    INTO _events
    FROM (
        SELECT * FROM (
            SELECT DISTINCT ON (id, partition) * FROM rheo.staged WHERE ctid = ANY (_rows)
            ORDER BY id, partition, serial
        ) firsts
        ORDER BY serial
    ) ordered;
    IF EXISTS (SELECT FROM rheo.row_changes WHERE stream = _stream AND serial >= _first) THEN
        DELETE FROM rheo.row_changes WHERE stream = _stream
           AND serial = ANY (ARRAY(SELECT serial FROM rheo.staged WHERE ctid = ANY (_rows)));
    END IF;
    DELETE FROM rheo.staged WHERE ctid = ANY (_rows);

    _touched := ARRAY(SELECT DISTINCT unnest(_events.partitions) ORDER BY 1);
    PERFORM rheo._write(_stream, _events, _touched, NULL, NULL, NULL, NULL, NULL, NULL);
    IF NOT _all THEN
        RETURN 'some';
    END IF;

    -- Replaced, not updated: the newest is then first in the index, however many a snapshot keeps.
    DELETE FROM rheo.horizons WHERE ctid = (
        SELECT ctid FROM rheo.horizons WHERE stream = _stream
        ORDER BY server_started DESC, next_xid DESC LIMIT 1
    );
    INSERT INTO rheo.horizons VALUES (_stream, pg_postmaster_start_time(), _next_xid, _running);
    RETURN 'all';
END $$;

-- What a condition in the caller's transaction needs to know about a key and a batch's _ids, in the
-- log and among the staged rows. With _lock, other conditions on either wait until that ends.
CREATE OR REPLACE FUNCTION rheo._check_key(
    _id bigint, _partition smallint, _key text, _expected bigint, _ids text[], _lock boolean,
    -- An id that another key has; whether all the ids are there already; whether the key has a staged
    -- event; its last sequence in the log; and whether this saw all that had committed.
    OUT _taken text, OUT _is_resent boolean, OUT _is_staged boolean, OUT _last bigint,
    OUT _is_current boolean
) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
    _own    bigint := pg_current_xact_id_if_assigned()::text::bigint;
    _floor  bigint;
BEGIN
    IF _lock THEN
        PERFORM rheo._lock_condition(_id, _partition, _key, _ids, false);
    END IF;
    _is_current := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    SELECT floor INTO _floor FROM rheo.partitions WHERE stream = _stream AND partition = _partition;

    -- One statement, so that an event that is being moved is seen in one place or the other.
    WITH waiting AS (
        SELECT id, key FROM rheo.staged
        WHERE partition = _partition AND ctid = ANY (ARRAY(
            SELECT unnest(rheo._unmoved(_stream, NULL))
            UNION ALL
            (SELECT ctid FROM rheo.staged WHERE stream = _stream AND xid BETWEEN _own AND _own
             ORDER BY xid)
        ))
    ), copies AS (
        SELECT id, key FROM waiting WHERE id = ANY (_ids)
        UNION ALL
        SELECT copy.id, copy.key FROM unnest(_ids) e (id),
        LATERAL (
            SELECT l.id, l.key, l.sequence FROM rheo.log l
            WHERE l.id BETWEEN e.id AND e.id AND l.stream = _stream AND l.partition = _partition
            ORDER BY l.id LIMIT 1
        ) copy
        WHERE copy.sequence > _floor
    )
    SELECT min(id) FILTER (WHERE key IS DISTINCT FROM _key), count(DISTINCT id) = cardinality(_ids),
           EXISTS (SELECT FROM waiting WHERE key = _key),
           rheo._key_last(_stream, _key, _floor, _expected)
    INTO _taken, _is_resent, _is_staged, _last FROM copies;
END $$;
