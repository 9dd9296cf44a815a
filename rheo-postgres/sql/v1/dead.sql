-- Dead letters.

CREATE PROCEDURE rheo._put_dead(
    _events rheo._batch, _id bigint, _group bigint, _sequences bigint[], _recorded timestamptz[],
    _deaths bigint[], _attempts bigint[], _reasons text[], _died timestamptz[]
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    -- The lock keeps rows from arriving after a purge has passed.
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    IF FOUND THEN
        INSERT INTO rheo.dead (
            stream, group_id, sequence, recorded_at, death, attempts, reason, died_at, partition,
            id, type, key, time, format, payload, correlation, causation, producer, schema, headers
        )
        SELECT _stream, _group, unnest(_sequences), unnest(_recorded), unnest(_deaths),
               unnest(_attempts), unnest(_reasons), unnest(_died), unnest(_events.partitions),
               unnest(_events.ids), unnest(_events.types), unnest(_events.keys),
               unnest(_events.times), unnest(_events.formats), unnest(_events.payloads),
               unnest(_events.correlations), unnest(_events.causations), unnest(_events.producers),
               unnest(_events.schemas), unnest(_events.headers)
        ON CONFLICT DO NOTHING;
    END IF;
    CALL rheo._commit();
END $$;

CREATE FUNCTION rheo._list_dead(
    _id bigint, _group bigint, _partition smallint, _sequence bigint, _death bigint,
    _limit bigint, _max_bytes bigint
) RETURNS SETOF rheo.dead LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
    _row    rheo.dead;
    _bytes  bigint := 0;
BEGIN
    FOR _row IN
        SELECT * FROM rheo.dead
        WHERE stream = _stream AND group_id = _group
          AND (partition, sequence, death) > (_partition, _sequence, _death)
        ORDER BY partition, sequence, death LIMIT _limit
    LOOP
        RETURN NEXT _row;
        _bytes := _bytes + octet_length(_row.payload);
        EXIT WHEN _bytes >= _max_bytes;
    END LOOP;
END $$;

CREATE PROCEDURE rheo._remove_dead(
    _id bigint, _group bigint, _partitions smallint[], _sequences bigint[], _deaths bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id;
    FOR _n IN 1..cardinality(_deaths) LOOP
        DELETE FROM rheo.dead
        WHERE stream = _stream AND group_id = _group AND partition = _partitions[_n]
          AND sequence = _sequences[_n] AND death = _deaths[_n];
    END LOOP;
    CALL rheo._commit();
END $$;
