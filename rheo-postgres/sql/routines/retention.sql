-- Trimming and erasing. Both hold the head, as every other writer of a partition's rows does, so
-- that none of them can deadlock; both therefore go in short steps.

CREATE OR REPLACE PROCEDURE rheo._delete_events(
    _id bigint, _partition smallint, _through bigint, _limit bigint,
    INOUT _count bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream  integer;
    _deleted bigint;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id;
    SELECT deleted INTO _deleted FROM rheo.partitions
    WHERE stream = _stream AND partition = _partition AND deleted < _through FOR NO KEY UPDATE;

    WITH gone AS (
        DELETE FROM rheo.log WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM rheo.log
            WHERE stream = _stream AND partition = _partition
              AND sequence > _deleted AND sequence <= _through
            ORDER BY sequence LIMIT _limit
        ))
        RETURNING sequence
    )
    SELECT count(*), max(sequence) INTO _count, _deleted FROM gone;

    IF _count > 0 THEN
        UPDATE rheo.partitions SET deleted = _deleted
        WHERE stream = _stream AND partition = _partition;
    END IF;
    CALL rheo._commit();
END $$;

-- Erases a key: in the outbox, in up to _limit events of the log from the time _from on, and after
-- the last of those in the dead letters. The next step starts from the time in the answer.
CREATE OR REPLACE PROCEDURE rheo._erase(
    _id bigint, _key text, _limit integer, INOUT _from timestamptz, INOUT _count bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id;
    -- No staged row can now slip into the log between the two updates.
    PERFORM rheo._lock_heads(_stream);
    UPDATE rheo.staged SET format = 2, payload = '', headers = NULL
    WHERE stream = _stream AND key = _key AND (format <> 2 OR headers IS NOT NULL);

    WITH erased AS (
        UPDATE rheo.log SET format = 2, payload = '', headers = NULL WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM rheo.log
            WHERE key = _key AND stream = _stream AND time >= coalesce(_from, '-infinity')
              AND (format <> 2 OR headers IS NOT NULL)
            ORDER BY time, sequence LIMIT _limit
        ))
        RETURNING time
    )
    SELECT count(*), max(time) INTO _count, _from FROM erased;
    CALL rheo._commit();

    IF _count < _limit THEN
        CALL rheo._begin();
        UPDATE rheo.dead SET format = 2, payload = '', headers = NULL, reason = ''
        WHERE stream = _stream AND key = _key
          AND (format <> 2 OR headers IS NOT NULL OR reason <> '');
        CALL rheo._commit();
    END IF;
END $$;
