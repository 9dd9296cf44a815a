-- Reading. These functions pin their plans as _begin does, and for the same reason.

-- Guards a read by a client that has known the primary: a standby may not have replayed its writes.
CREATE OR REPLACE FUNCTION rheo._on_primary() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby, and may be behind';
    END IF;
    RETURN true;
END $$;

-- A stream's changing state, read in one statement. No tag means that the stream is gone.
-- _ledgers_of is 'none', 'all' or 'group'. _primary insists on the primary, and says if this is it.
--
-- _moved is the answer of _move_staged, if it was asked. After 'some' nothing was read, and the call
-- must be made again with the _through of the answer: the last staged row that the first call saw.
-- Past that row the answer is 'enough', so that fast writers cannot keep a reader moving for ever.
CREATE OR REPLACE PROCEDURE rheo._snapshot(
    _id bigint, _ledgers_of text, _group bigint, _known bigint[],
    INOUT _primary boolean, INOUT _through bigint,
    INOUT _moved text DEFAULT NULL, INOUT _tag bigint DEFAULT NULL,
    INOUT _catalog bytea DEFAULT NULL, INOUT _now timestamptz DEFAULT NULL,
    INOUT _heads bigint[] DEFAULT NULL, INOUT _staged bigint DEFAULT NULL,
    INOUT _groups bigint[] DEFAULT NULL, INOUT _partitions smallint[] DEFAULT NULL,
    INOUT _tags bigint[] DEFAULT NULL, INOUT _ledgers bytea[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    _primary := CASE WHEN _primary THEN rheo._on_primary() ELSE NOT pg_is_in_recovery() END;
    CALL rheo._begin();
    IF current_setting('transaction_read_only') = 'off'
       AND has_table_privilege('rheo.staged'::regclass, 'DELETE')
    THEN
        SELECT number, rheo._move_staged(number) INTO _stream, _moved
        FROM rheo.streams WHERE id = _id;
        IF _moved = 'some' THEN
            _through := coalesce(_through, (
                SELECT serial FROM rheo.staged WHERE stream = _stream ORDER BY serial DESC LIMIT 1
            ));
            PERFORM FROM rheo.staged WHERE stream = _stream AND serial <= _through
            ORDER BY serial DESC LIMIT 1;
            _moved := CASE WHEN FOUND THEN 'some' ELSE 'enough' END;
        END IF;
        IF _moved <> 'none' THEN
            CALL rheo._commit();
            IF _moved = 'some' THEN
                RETURN;
            END IF;
            CALL rheo._begin();
        END IF;
    END IF;

    SELECT s.tag, CASE WHEN s.tag = ANY (_known) THEN '' ELSE s.catalog END, clock_timestamp(),
           ARRAY(SELECT sequence FROM rheo._heads WHERE stream = s.number ORDER BY partition),
           CASE WHEN _moved IN ('none', 'all')
               THEN 0 ELSE (SELECT count(*) FROM rheo.staged WHERE stream = s.number)
           END,
           chosen.*
    INTO _tag, _catalog, _now, _heads, _staged, _groups, _partitions, _tags, _ledgers
    FROM rheo.streams s,
    LATERAL (
        SELECT array_agg(group_id), array_agg(partition), array_agg(tag),
               array_agg(CASE WHEN tag = ANY (_known) THEN '' ELSE ledger END)
        FROM (
            SELECT group_id, partition, tag, ledger FROM rheo.ledgers
            WHERE _ledgers_of = 'all' AND stream = s.number
            UNION ALL
            SELECT live.* FROM generate_series(0, s.partitions - 1) n,
            LATERAL (
                SELECT group_id, partition, tag, ledger FROM rheo.ledgers
                WHERE stream = s.number AND group_id = _group AND partition = n::smallint
                ORDER BY era DESC LIMIT 1
            ) live
            WHERE _ledgers_of = 'group'
        ) wanted
    ) chosen
    WHERE s.id = _id AND s.name IS NOT NULL;
END $$;

-- Which of many partitions are not as consumers last saw them. Each has one element in every array.
-- The answer has the _places of those for which _snapshot would show a change, or move staged events.
CREATE OR REPLACE FUNCTION rheo._changed(
    _places integer[], _ids bigint[], _catalogs bigint[], _groups bigint[], _partitions smallint[],
    _heads bigint[], _ledgers bigint[], OUT _now timestamptz, OUT _changed integer[]
) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
BEGIN
    _now := clock_timestamp();
    _changed := ARRAY(
        SELECT seen.place
        FROM unnest(_places, _ids, _catalogs, _groups, _partitions, _heads, _ledgers)
            AS seen (place, id, catalog, group_id, partition, head, ledger)
        WHERE (
            SELECT s.tag = seen.catalog
               AND seen.head = (
                   SELECT sequence FROM rheo._heads h
                   WHERE h.stream = s.number AND h.partition = seen.partition
               )
               AND seen.ledger IS NOT DISTINCT FROM (
                   SELECT tag FROM rheo.ledgers l
                   WHERE l.stream = s.number AND l.group_id = seen.group_id
                     AND l.partition = seen.partition
                   ORDER BY era DESC LIMIT 1
               )
               AND CASE
                   WHEN seen.partition > 0 THEN true
                   -- Most streams have never used the outbox, and are spared the call.
                   WHEN (SELECT true FROM rheo.horizons WHERE stream = s.number LIMIT 1)
                       THEN cardinality(rheo._unmoved(s.number, 1)) = 0
                   ELSE (SELECT true FROM rheo.staged WHERE stream = s.number LIMIT 1) IS NULL
               END
            FROM rheo.streams s WHERE s.id = seen.id AND s.name IS NOT NULL
        ) IS NOT TRUE
    );
END $$;

-- A stream's number, and the sequence at which a scan of the ranges _firsts[n] to _lasts[n] reaches
-- _max_bytes or ends.
CREATE OR REPLACE FUNCTION rheo._extent(
    _id bigint, _partition smallint, _firsts bigint[], _lasts bigint[], _max_bytes bigint,
    OUT _stream integer, OUT _last bigint
) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    _bytes bigint;
    _row   record;
BEGIN
    _last := _lasts[cardinality(_lasts)];
    -- The two ends bound the size of all between them, which nearly always settles it.
    SELECT s.number, (
        SELECT bytes_before FROM rheo.log
        WHERE stream = s.number AND partition = _partition AND sequence BETWEEN _firsts[1] AND _last
        ORDER BY sequence DESC LIMIT 1
    ) - (
        SELECT bytes_before FROM rheo.log
        WHERE stream = s.number AND partition = _partition AND sequence BETWEEN _firsts[1] AND _last
        ORDER BY sequence LIMIT 1
    )
    INTO _stream, _bytes FROM rheo.streams s WHERE s.id = _id AND s.name IS NOT NULL;

    -- A few retries lie far before the fresh events that they are read with.
    IF _bytes >= _max_bytes AND cardinality(_firsts) > 1 THEN
        SELECT sum((
            SELECT bytes_before + octet_length(payload) FROM rheo.log
            WHERE stream = _stream AND partition = _partition AND sequence BETWEEN r.low AND r.high
            ORDER BY sequence DESC LIMIT 1
        ) - (
            SELECT bytes_before FROM rheo.log
            WHERE stream = _stream AND partition = _partition AND sequence BETWEEN r.low AND r.high
            ORDER BY sequence LIMIT 1
        ))
        INTO _bytes FROM unnest(_firsts, _lasts) r (low, high);
    END IF;

    IF _bytes >= _max_bytes THEN
        _bytes := 0;
        FOR _row IN
            SELECT l.* FROM unnest(_firsts, _lasts) r (low, high),
            LATERAL (
                SELECT sequence, octet_length(payload) AS bytes FROM rheo.log
                WHERE stream = _stream AND partition = _partition
                  AND sequence BETWEEN r.low AND r.high
                ORDER BY sequence
            ) l
        LOOP
            _last := _row.sequence;
            _bytes := _bytes + _row.bytes;
            EXIT WHEN _bytes >= _max_bytes;
        END LOOP;
    END IF;
END $$;

-- The rows of that scan. This is inlined, so its caller must pin the plan. Processes of the first
-- release also call it.
CREATE OR REPLACE FUNCTION rheo._stream_rows(
    _id bigint, _partition smallint, _firsts bigint[], _lasts bigint[], _max_bytes bigint
) RETURNS SETOF rheo.log LANGUAGE sql STABLE AS $$
    SELECT l.*
    FROM rheo._extent(_id, _partition, _firsts, _lasts, _max_bytes) e,
         unnest(_firsts, _lasts) r (low, high),
    LATERAL (
        SELECT * FROM rheo.log
        WHERE stream = e._stream AND partition = _partition
          AND sequence BETWEEN r.low AND least(r.high, e._last)
        -- A limit that the planner cannot know makes it favour the index, which needs no sort.
        ORDER BY sequence LIMIT r.high
    ) l
$$;

-- The same rows from a table of any size.
CREATE OR REPLACE FUNCTION rheo._scan(
    _id bigint, _partition smallint, _firsts bigint[], _lasts bigint[], _max_bytes bigint
) RETURNS SETOF rheo.log LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off
-- The answer is gathered before it is sent, and should not go through a file.
SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT * FROM rheo._stream_rows(_id, _partition, _firsts, _lasts, _max_bytes);
END $$;

CREATE OR REPLACE FUNCTION rheo._marks(_id bigint, _partitions smallint[], _sequences bigint[])
RETURNS SETOF rheo.log LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET jit = off AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    RETURN QUERY
    SELECT l.* FROM unnest(_partitions, _sequences) p (partition, sequence),
    LATERAL (
        SELECT * FROM rheo.log
        WHERE stream = _stream AND partition = p.partition
          AND sequence BETWEEN p.sequence AND p.sequence
        ORDER BY sequence LIMIT 1
    ) l;
END $$;

-- Runs a query that the client has put together, with the caller's own rights. It is planned for
-- these values and for today's table, and with _sort false it must take its order from an index.
-- $1 is the stream's number, and $2 to $5 hold the values.
CREATE OR REPLACE FUNCTION rheo._select(
    _id bigint, _query text, _sort boolean,
    _texts text[], _integers bigint[], _times timestamptz[], _floats float8[]
) RETURNS SETOF rheo.log LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET enable_incremental_sort = off SET jit = off
SET plan_cache_mode = force_custom_plan SET work_mem = '32MB' AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    PERFORM set_config('enable_sort', _sort::text, true);
    RETURN QUERY EXECUTE _query USING _stream, _texts, _integers, _times, _floats;
END $$;

-- A key's first events in order of time. Unlike a query of _select, this is planned only once.
CREATE OR REPLACE FUNCTION rheo._key_rows(_id bigint, _key text, _limit bigint)
RETURNS SETOF rheo.log LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM rheo.log
    WHERE key = _key AND stream = (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL)
    ORDER BY time, sequence LIMIT _limit;
END $$;
