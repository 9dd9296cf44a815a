-- Dead letters, and the tombstones of those that have been removed.
--
-- A removal takes an advisory lock on its group's id, which is random, and a write shares it.
-- Without it a write could miss a tombstone that commits while it runs.

CREATE OR REPLACE PROCEDURE rheo._put_dead(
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
        PERFORM pg_advisory_xact_lock_shared(_group);
        INSERT INTO rheo.dead (
            stream, group_id, partition, sequence, death, recorded_at, attempts, reason, died_at,
            id, type, key, time, format, payload, correlation, causation, producer, schema, headers
        )
        SELECT _stream, _group, letter.*
        FROM unnest(
            _events.partitions, _sequences, _deaths, _recorded, _attempts, _reasons, _died,
            _events.ids, _events.types, _events.keys, _events.times, _events.formats,
            _events.payloads, _events.correlations, _events.causations, _events.producers,
            _events.schemas, _events.headers
        ) AS letter (partition, sequence, death)
        WHERE NOT EXISTS (
            SELECT FROM rheo.tombstones t
            WHERE t.stream = _stream AND t.group_id = _group AND t.partition = letter.partition
              AND t.sequence = letter.sequence AND t.death = letter.death
            -- Keeps it a probe for each letter. A join could read all the group's tombstones.
            OFFSET 0
        )
        ON CONFLICT DO NOTHING;
    END IF;
    CALL rheo._commit();
END $$;

-- The same, unless one of them is trimmed and its source is gone. A source is the death of an earlier
-- dead letter, -1 for the event itself, or -2 for one that need not be there.
CREATE OR REPLACE PROCEDURE rheo._copy_dead(
    _events rheo._batch, _id bigint, _group bigint, _sequences bigint[], _recorded timestamptz[],
    _deaths bigint[], _attempts bigint[], _reasons text[], _died timestamptz[], _sources bigint[],
    INOUT _stored boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    PERFORM pg_advisory_xact_lock_shared(_group);
    _stored := NOT EXISTS (
        SELECT FROM unnest(_events.partitions, _sequences, _sources) letter (partition, sequence, source)
        WHERE letter.source <> -2 AND letter.sequence <= (
            SELECT floor FROM rheo.partitions WHERE stream = _stream AND partition = letter.partition
        ) AND NOT EXISTS (
            SELECT FROM rheo.dead d
            WHERE d.stream = _stream AND d.group_id = _group AND d.partition = letter.partition
              AND d.sequence = letter.sequence AND d.death = letter.source
            OFFSET 0
        )
    );
    IF _stored THEN
        CALL rheo._put_dead(
            _events, _id, _group, _sequences, _recorded, _deaths, _attempts, _reasons, _died
        );
    END IF;
END $$;

CREATE OR REPLACE FUNCTION rheo._list_dead(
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

CREATE OR REPLACE PROCEDURE rheo._remove_dead(
    _id bigint, _group bigint, _partitions smallint[], _sequences bigint[], _deaths bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    IF FOUND THEN
        PERFORM pg_advisory_xact_lock(_group);
        FOR _n IN 1..cardinality(_deaths) LOOP
            DELETE FROM rheo.dead
            WHERE stream = _stream AND group_id = _group AND partition = _partitions[_n]
              AND sequence = _sequences[_n] AND death = _deaths[_n];
        END LOOP;
        INSERT INTO rheo.tombstones (stream, group_id, partition, sequence, death)
        SELECT _stream, _group, unnest(_partitions), unnest(_sequences), unnest(_deaths)
        ON CONFLICT DO NOTHING;
    END IF;
    CALL rheo._commit();
END $$;

CREATE OR REPLACE PROCEDURE rheo._delete_tombstones(
    _id bigint, _group bigint, _partition smallint, _first bigint, _last bigint, _limit integer,
    INOUT _count bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    -- A copy that saw the floor before it rose must still meet its tombstone.
    PERFORM pg_advisory_xact_lock(_group);
    DELETE FROM rheo.tombstones WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM rheo.tombstones
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND sequence BETWEEN _first AND _last
        ORDER BY sequence LIMIT _limit
    ));
    GET DIAGNOSTICS _count = ROW_COUNT;
    CALL rheo._commit();
END $$;
