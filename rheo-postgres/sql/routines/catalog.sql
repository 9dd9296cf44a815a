-- Streams and their catalogues.

-- Answers with the stream of that name, whoever made it. With no answer, it has just been deleted.
CREATE OR REPLACE PROCEDURE rheo._create_stream(
    _name text, _floors bigint[], _groups text,
    INOUT _id bigint, INOUT _partitions integer, INOUT _max_payload integer,
    INOUT _tag bigint, INOUT _catalog bytea
) LANGUAGE plpgsql AS $$
BEGIN
    CALL rheo._begin();
    WITH created AS (
        INSERT INTO rheo.streams (id, name, partitions, max_payload, tag, catalog, groups)
        SELECT _id, _name, _partitions, _max_payload, _tag, _catalog, _groups::jsonb
        -- A conflict would use up a number.
        WHERE NOT EXISTS (SELECT FROM rheo.streams WHERE name = _name)
        ON CONFLICT DO NOTHING
        RETURNING number
    )
    INSERT INTO rheo.partitions (stream, partition, floor)
    SELECT number, n - 1, coalesce(_floors[n], 0) FROM created, generate_series(1, _partitions) n;

    SELECT id, partitions, max_payload, tag, catalog
    INTO _id, _partitions, _max_payload, _tag, _catalog
    FROM rheo.streams WHERE name = _name;
    CALL rheo._commit();
END $$;

-- Answers with the value that beat this one, if it was not applied; with no value, the stream has
-- been deleted.
CREATE OR REPLACE PROCEDURE rheo._swap_catalog(
    _id bigint, _expected bigint, _floors bigint[], _groups text,
    INOUT _tag bigint, INOUT _catalog bytea, INOUT _applied boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    UPDATE rheo.streams SET tag = _tag, catalog = _catalog, groups = _groups::jsonb
    WHERE id = _id AND tag = _expected AND name IS NOT NULL
    RETURNING number INTO _stream;
    _applied := FOUND;
    _catalog := NULL;

    IF NOT _applied THEN
        SELECT tag, catalog INTO _tag, _catalog
        FROM rheo.streams WHERE id = _id AND name IS NOT NULL;
    ELSIF EXISTS (
        SELECT FROM rheo.partitions WHERE stream = _stream AND floor <> _floors[partition + 1]
    ) THEN
        PERFORM rheo._lock_heads(_stream);
        UPDATE rheo.partitions p
        SET floor = _floors[p.partition + 1],
            (recorded_at, bytes) = (
                SELECT coalesce(max(last.recorded_at), p.recorded_at),
                       coalesce(max(last.bytes_before + last.bytes), p.bytes)
                FROM (
                    SELECT l.recorded_at, l.bytes_before, l.bytes FROM rheo.log l
                    WHERE l.stream = p.stream AND l.partition = p.partition
                      AND l.sequence > p.floor AND l.sequence <= _floors[p.partition + 1]
                    ORDER BY l.sequence DESC LIMIT 1
                ) last
            )
        WHERE p.stream = _stream AND p.floor <> _floors[p.partition + 1];
    END IF;
    CALL rheo._commit();
END $$;

-- Takes the name and the heads away, after which nothing more is appended. A stream that a table
-- still feeds stays, and the answer names the table.
CREATE OR REPLACE PROCEDURE rheo._delete_stream(_id bigint, INOUT _captured text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id FOR UPDATE;
    SELECT min(t.relation::regclass::text) INTO _captured
    FROM rheo.captures c JOIN rheo._capture_triggers() t ON t.capture = c.id
    WHERE c.stream = _stream AND NOT t.is_copy;
    IF _captured IS NULL THEN
        PERFORM rheo._forget_captures(ARRAY(SELECT id FROM rheo.captures WHERE stream = _stream));
        UPDATE rheo.streams SET name = NULL WHERE id = _id;
        PERFORM rheo._lock_heads(_stream);
        DELETE FROM rheo.partitions WHERE stream = _stream;
    END IF;
    CALL rheo._commit();
END $$;

-- Deletes up to _limit rows of a deleted stream, and its own row after the last. The position is
-- where the step before got to in the log.
CREATE OR REPLACE PROCEDURE rheo._purge_stream(
    _stream integer, _limit integer,
    INOUT _partition smallint, INOUT _sequence bigint, INOUT _done boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _last record;
BEGIN
    CALL rheo._begin();
    _done := false;
    -- Two purges take turns, so that neither takes the other's rows for the end.
    PERFORM FROM rheo.streams WHERE number = _stream AND name IS NULL FOR UPDATE;
    <<step>>
    BEGIN
        _done := NOT FOUND;
        EXIT step WHEN _done;

        WITH gone AS (
            DELETE FROM rheo.log WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM rheo.log
                WHERE stream = _stream AND (partition, sequence) > (_partition, _sequence)
                ORDER BY partition, sequence LIMIT _limit
            ))
            RETURNING partition, sequence
        )
        SELECT * INTO _last FROM gone ORDER BY partition DESC, sequence DESC LIMIT 1;
        IF FOUND THEN
            _partition := _last.partition;
            _sequence := _last.sequence;
            EXIT step;
        END IF;

        DELETE FROM rheo.dead
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM rheo.dead WHERE stream = _stream LIMIT _limit));
        EXIT step WHEN FOUND;

        DELETE FROM rheo.tombstones WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM rheo.tombstones WHERE stream = _stream LIMIT _limit
        ));
        EXIT step WHEN FOUND;

        -- Pages are large, so fewer go at a time.
        DELETE FROM rheo.pages WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM rheo.pages WHERE stream = _stream LIMIT _limit / 100 + 1
        ));
        EXIT step WHEN FOUND;

        -- A transaction that outlived an earlier purge may have left staged rows too.
        DELETE FROM rheo.staged WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM rheo.staged
            WHERE stream = _stream OR stream NOT IN (SELECT number FROM rheo.streams)
            LIMIT _limit
        ));
        EXIT step WHEN FOUND;

        DELETE FROM rheo.ledgers WHERE stream = _stream;
        DELETE FROM rheo.row_changes WHERE stream = _stream;
        DELETE FROM rheo.horizons WHERE stream = _stream;
        DELETE FROM rheo.streams WHERE number = _stream;
        _done := true;
    END;
    CALL rheo._commit();
END $$;
