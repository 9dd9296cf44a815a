-- Appending many calls in one commit, where some have conditions.

-- Refuses the calls whose conditions fail, as Batch::plan does, and writes the rest. A conditional
-- call has the events from its place in _firsts to that in _lasts, and no other event has its key
-- or its ids. The other arguments are as for _write.
--
-- It takes the locks of _lock_condition, but waits for none: the outcome is then 'locked'. To wait
-- for one key while it held others could deadlock with a caller's transaction.
CREATE OR REPLACE FUNCTION rheo._check_and_write(
    _id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[],
    _firsts integer[], _lasts integer[], _expected bigint[],
    -- As in _written, except that _stored leaves out the events of refused calls.
    OUT _outcome text, OUT _heads bigint[], OUT _stored bigint[],
    -- For each call: its key's last sequence, the place of an event whose id another key has, and
    -- whether it was refused.
    OUT _key_lasts bigint[], OUT _taken integer[], OUT _refused boolean[]
) LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _stream    integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
    -- Indexed by partition.
    _floors    bigint[];
    _partition smallint;
    _floor     bigint;
    _key       text;
    _key_last  bigint;
    _copies    bigint[];
    _foreign   integer;
    _dropped   integer[] := '{}';
    _result    rheo._written;
BEGIN
    IF _stream IS NULL THEN
        _outcome := 'gone';
        RETURN;
    ELSIF EXISTS (
        SELECT FROM unnest(_firsts, _lasts) c (first, last), generate_series(c.first, c.last) n,
                    hashint8extended(_events.partitions[n], _id) all_ids
        WHERE NOT (
            pg_try_advisory_xact_lock_shared(hashtextextended(_events.keys[n], _id))
            AND pg_try_advisory_xact_lock_shared(all_ids)
            AND pg_try_advisory_xact_lock_shared(hashtextextended(_events.ids[n], all_ids))
        )
    ) THEN
        _outcome := 'locked';
        RETURN;
    END IF;
    IF rheo._move_staged(_stream) = 'some' THEN
        _outcome := 'again';
        RETURN;
    END IF;

    FOR _partition, _floor IN
        SELECT partition, floor FROM rheo.partitions
        WHERE stream = _stream AND partition = ANY (_touched)
        ORDER BY partition FOR NO KEY UPDATE
    LOOP
        _floors[_partition] := _floor;
    END LOOP;

    FOR _call IN 1..cardinality(_firsts) LOOP
        _partition := _events.partitions[_firsts[_call]];
        _floor := _floors[_partition];
        _key := _events.keys[_firsts[_call]];
        SELECT coalesce(array_agg(copy.sequence), '{}'),
               min(e.n + _firsts[_call] - 1) FILTER (WHERE copy.key IS DISTINCT FROM _key),
               rheo._key_last(_stream, _key, _floor, _expected[_call])
        INTO _copies, _foreign, _key_last
        FROM unnest(_events.ids[_firsts[_call]:_lasts[_call]]) WITH ORDINALITY e (id, n),
        LATERAL (
            SELECT l.key, l.sequence FROM rheo.log l
            WHERE l.id BETWEEN e.id AND e.id AND l.stream = _stream AND l.partition = _partition
            ORDER BY l.id LIMIT 1
        ) copy
        WHERE copy.sequence > _floor;

        _key_lasts[_call] := _key_last;
        _taken[_call] := _foreign;
        _refused[_call] := _foreign IS NOT NULL OR (
            _key_last IS DISTINCT FROM _expected[_call]
            AND cardinality(_copies) <= _lasts[_call] - _firsts[_call]
            AND (_key_last = ANY (_copies)) IS NOT TRUE
        );
        IF _refused[_call] THEN
            _dropped := _dropped || ARRAY(SELECT generate_series(_firsts[_call], _lasts[_call]));
        END IF;
    END LOOP;

    IF cardinality(_dropped) > 0 THEN
        SELECT array_agg(partition), array_agg(id), array_agg(type), array_agg(key), array_agg(time),
               array_agg(format), array_agg(payload), array_agg(correlation), array_agg(causation),
               array_agg(producer), array_agg(schema), array_agg(headers)
        INTO _events
        FROM unnest(
            _events.partitions, _events.ids, _events.types, _events.keys, _events.times,
            _events.formats, _events.payloads, _events.correlations, _events.causations,
            _events.producers, _events.schemas, _events.headers
        ) WITH ORDINALITY e (
            partition, id, type, key, time, format, payload, correlation, causation, producer,
            schema, headers, n
        )
        WHERE e.n <> ALL (_dropped);
        _ranks := NULL;
        _offsets := NULL;
    END IF;

    _result := rheo._write(_stream, _events, _touched, _ranks, _offsets, NULL, NULL, NULL, NULL);
    _outcome := _result.outcome;
    _heads := _result.heads;
    _stored := _result.stored;
END $$;

CREATE OR REPLACE PROCEDURE rheo._append_shared(
    _events rheo._batch, _id bigint, _touched smallint[], _ranks integer[], _offsets bigint[],
    _firsts integer[], _lasts integer[], _expected bigint[],
    INOUT _outcome text DEFAULT NULL, INOUT _heads bigint[] DEFAULT NULL,
    INOUT _stored bigint[] DEFAULT NULL, INOUT _key_lasts bigint[] DEFAULT NULL,
    INOUT _taken integer[] DEFAULT NULL, INOUT _refused boolean[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    CALL rheo._begin();
    SELECT * INTO _outcome, _heads, _stored, _key_lasts, _taken, _refused
    FROM rheo._check_and_write(
        _id, _events, _touched, _ranks, _offsets, _firsts, _lasts, _expected
    );
    CALL rheo._commit();
END $$;
