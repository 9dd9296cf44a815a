-- Appending. A writer numbers events while it holds their heads, so commit order is sequence order.

-- The SQL twin of Batch::plan. No two events of _events have the same partition and id, and
-- _touched lists their partitions.
--
-- _ranks gives each event's place among the batch's new events of its partition, from 1, and
-- _offsets the payload bytes of those before it. A caller that expects no duplicate gives both,
-- and the unique index checks its guess for nothing. Otherwise every id is looked up first.
-- A conditional batch guesses with _offsets alone. Given _ranks, the first release's _write checks no
-- condition, and a restore or a failover can bring that back under a running client.
--
-- If a conditional batch has an id that is stored under another key, the outcome is 'taken', and
-- key_last is that event's place in the batch, from 1.
CREATE OR REPLACE FUNCTION rheo._write(
    _stream integer, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[],
    _pins bigint[], _pinned_at timestamptz[], _key text, _expected bigint
) RETURNS rheo._written LANGUAGE plpgsql AS $$
DECLARE
    _result   rheo._written;
    _head     record;
    -- These four, like _result.heads, are indexed by partition plus one.
    _heads    bigint[] := array_fill(0, ARRAY[_touched[cardinality(_touched)] + 1]);
    _floors   bigint[] := _heads;
    _bytes    bigint[] := _heads;
    _recorded timestamptz[] := array_fill(now(), ARRAY[cardinality(_heads)]);
    _now      timestamptz;
    _guessing boolean := _ranks IS NOT NULL;
    _trimmed  tid[];
    _taken    integer;
BEGIN
    PERFORM FROM rheo.partitions WHERE stream = _stream AND partition = ANY (_touched)
    ORDER BY partition FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        _result.outcome := 'gone';
        RETURN _result;
    END IF;

    -- A statement of its own, whose snapshot is taken after the wait for the locks.
    _now := clock_timestamp();
    FOR _head IN SELECT * FROM rheo._heads WHERE stream = _stream AND partition = ANY (_touched)
    LOOP
        _heads[_head.partition + 1] := _head.sequence;
        _floors[_head.partition + 1] := _head.floor;
        _bytes[_head.partition + 1] := _head.bytes;
        _recorded[_head.partition + 1] := CASE
            WHEN _head.recorded_at BETWEEN _now AND _now + interval '1 minute' THEN _head.recorded_at
            ELSE _now
        END;
    END LOOP;
    _result.heads := _heads;

    -- A key that has moved on may have done so by this very batch, which only its ids can tell.
    IF _key IS NOT NULL AND _offsets IS NOT NULL THEN
        _result.key_last := rheo._key_last(_stream, _key, _floors[_touched[1] + 1], _expected);
        _guessing := _result.key_last IS NOT DISTINCT FROM _expected;
        FOR _n IN 1 .. cardinality(_offsets) LOOP
            _ranks[_n] := _n;
        END LOOP;
    END IF;

    LOOP
        IF NOT _guessing THEN
            SELECT array_agg(stored ORDER BY n), array_agg(rank ORDER BY n),
                   array_agg(before ORDER BY n), array_agg(ctid) FILTER (WHERE trimmed),
                   min(n) FILTER (WHERE stored IS NOT NULL AND key IS DISTINCT FROM _key)
            INTO _result.stored, _ranks, _offsets, _trimmed, _taken
            FROM (
                SELECT e.n, copy.ctid, copy.key, NOT copy.retained AS trimmed,
                       CASE WHEN copy.retained THEN copy.sequence END AS stored,
                       CASE WHEN copy.retained IS NOT TRUE THEN
                           count(*) FILTER (WHERE copy.retained IS NOT TRUE) OVER earlier
                       END AS rank,
                       sum(e.bytes) FILTER (WHERE copy.retained IS NOT TRUE) OVER earlier
                           - e.bytes AS before
                FROM (
                    SELECT generate_subscripts(_events.ids, 1) AS n, unnest(_events.ids) AS id,
                           unnest(_events.partitions) AS partition,
                           octet_length(unnest(_events.payloads)) AS bytes
                ) e
                LEFT JOIN LATERAL (
                    SELECT l.ctid, l.key, l.sequence,
                           l.sequence > _floors[e.partition + 1] AS retained
                    FROM rheo.log l
                    -- With = the planner would drop the ORDER BY, and be free to use any index.
                    WHERE l.id BETWEEN e.id AND e.id
                      AND l.stream = _stream AND l.partition = e.partition
                    ORDER BY l.id LIMIT 1
                ) copy ON true
                WINDOW earlier AS (PARTITION BY e.partition ORDER BY e.n ROWS UNBOUNDED PRECEDING)
            ) planned;

            IF _key IS NOT NULL AND _taken IS NOT NULL THEN
                _result.outcome := 'taken';
                _result.key_last := _taken;
                RETURN _result;
            ELSIF _key IS NOT NULL THEN
                _result.key_last := rheo._key_last(_stream, _key, _floors[_touched[1] + 1], _expected);
                IF _result.key_last IS DISTINCT FROM _expected
                   AND array_position(_result.stored, NULL) IS NOT NULL
                   AND (_result.key_last = ANY (_result.stored)) IS NOT TRUE
                THEN
                    _result.outcome := 'refused';
                    RETURN _result;
                END IF;
            END IF;

            IF _pins IS NOT NULL AND EXISTS (
                SELECT FROM unnest(_pins, _result.stored, _ranks, _events.partitions)
                    AS e (pin, stored, rank, partition)
                WHERE e.pin <> coalesce(e.stored, _heads[e.partition + 1] + e.rank)
            ) THEN
                _result.outcome := 'refused';
                RETURN _result;
            END IF;

            -- A trimmed row is no duplicate, but until it is deleted it holds its id.
            IF _trimmed IS NOT NULL THEN
                DELETE FROM rheo.log WHERE ctid = ANY (_trimmed);
            END IF;
        END IF;

        BEGIN
            INSERT INTO rheo.log (
                stream, partition, sequence, recorded_at, bytes_before, bytes, id, type, key, time,
                format, payload, correlation, causation, producer, schema, headers
            )
            SELECT _stream, e.partition, _heads[e.partition + 1] + e.rank,
                   coalesce(e.pinned_at, _recorded[e.partition + 1]),
                   _bytes[e.partition + 1] + e.before, octet_length(e.payload), e.id, e.type, e.key,
                   e.time, e.format, e.payload, e.correlation, e.causation, e.producer, e.schema,
                   e.headers
            FROM (
                -- In a select list the arrays are read in step. In FROM, each would be copied.
                SELECT unnest(_ranks), unnest(_offsets), unnest(_pinned_at),
                       unnest(_events.partitions), unnest(_events.ids), unnest(_events.types),
                       unnest(_events.keys), unnest(_events.times), unnest(_events.formats),
                       unnest(_events.payloads), unnest(_events.correlations),
                       unnest(_events.causations), unnest(_events.producers),
                       unnest(_events.schemas), unnest(_events.headers)
            ) e (
                rank, before, pinned_at, partition, id, type, key, time, format, payload,
                correlation, causation, producer, schema, headers
            )
            WHERE e.rank IS NOT NULL;
            _result.outcome := 'stored';
            RETURN _result;
        EXCEPTION WHEN unique_violation THEN
            IF NOT _guessing THEN
                RAISE;
            END IF;
            _guessing := false;
        END;
    END LOOP;
END $$;

-- A key's last sequence above the floor. The key's index is in time order, so all its entries are
-- passed; starting from the sequence that the writer expects saves fetching their rows.
CREATE OR REPLACE FUNCTION rheo._key_last(_stream integer, _key text, _floor bigint, _expected bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _above bigint;
    _last  bigint;
BEGIN
    FOREACH _above IN ARRAY ARRAY[greatest(_floor, _expected - 1), _floor] LOOP
        SELECT max(sequence) INTO _last FROM (
            SELECT sequence FROM rheo.log
            WHERE key = _key AND stream = _stream AND sequence > _above
            ORDER BY time, sequence
        ) of_key;
        EXIT WHEN _last IS NOT NULL OR _above = _floor;
    END LOOP;
    RETURN _last;
END $$;

CREATE OR REPLACE FUNCTION rheo._lock(_hash bigint, _shared boolean) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN _shared THEN pg_advisory_xact_lock_shared(_hash)
                ELSE pg_advisory_xact_lock(_hash) END::text
$$;

-- Takes the advisory locks of a condition: on its key, and on its ids within the partition. Rheo's
-- own appends take them _shared, since the head keeps those apart.
--
-- The server has room for few locks. So a large batch locks all of the partition's ids at once, with
-- a lock that small batches share.
CREATE OR REPLACE FUNCTION rheo._lock_condition(
    _id bigint, _partition smallint, _key text, _ids text[], _shared boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _max_ids integer := 32;
    _all_ids bigint := hashint8extended(_partition, _id);
    _        text;
BEGIN
    _ := rheo._lock(hashtextextended(_key, _id), _shared);
    _ := rheo._lock(_all_ids, cardinality(_ids) <= _max_ids);
    IF cardinality(_ids) = 1 THEN
        _ := rheo._lock(hashtextextended(_ids[1], _all_ids), _shared);
    ELSIF cardinality(_ids) <= _max_ids THEN
        PERFORM rheo._lock(hash, _shared)
        FROM (SELECT hashtextextended(id, _all_ids) FROM unnest(_ids) id ORDER BY 1) ordered (hash);
    END IF;
END $$;

-- Moves staged events in, then writes. If more are staged than one step moves, the outcome is
-- 'again'. It runs as its owner, so that a role can append without the right to read.
CREATE OR REPLACE FUNCTION rheo._move_and_write(
    _id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[],
    _pins bigint[], _pinned_at timestamptz[], _key text, _expected bigint
) RETURNS rheo._written LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
    _result rheo._written;
    _       text;
BEGIN
    -- Waits for an open transaction that has a condition on the key or an id, before taking any head.
    IF _key IS NOT NULL THEN
        _ := rheo._lock_condition(_id, _touched[1], _key, _events.ids, true);
    END IF;
    IF _stream IS NULL THEN
        _result.outcome := 'gone';
    ELSIF rheo._move_staged(_stream) = 'some' THEN
        _result.outcome := 'again';
    ELSIF cardinality(_touched) = 0 THEN
        _result.outcome := 'stored';
    ELSE
        _result := rheo._write(
            _stream, _events, _touched, _ranks, _offsets, _pins, _pinned_at, _key, _expected
        );
    END IF;
    RETURN _result;
END $$;

CREATE OR REPLACE PROCEDURE rheo._append(
    _events rheo._batch, _id bigint, _touched smallint[], _ranks integer[], _offsets bigint[],
    _pins bigint[], _pinned_at timestamptz[], _key text, _expected bigint,
    INOUT _outcome text DEFAULT NULL, INOUT _heads bigint[] DEFAULT NULL,
    INOUT _stored bigint[] DEFAULT NULL, INOUT _key_last bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _result rheo._written;
BEGIN
    CALL rheo._begin();
    _result := rheo._move_and_write(
        _id, _events, _touched, _ranks, _offsets, _pins, _pinned_at, _key, _expected
    );
    _outcome := _result.outcome;
    _heads := _result.heads;
    _stored := _result.stored;
    _key_last := _result.key_last;
    CALL rheo._commit();
END $$;
