-- Ledgers.

-- Answers with the value that beat this one, if it was not applied and there is one.
CREATE OR REPLACE PROCEDURE rheo._swap_ledger(
    _id bigint, _group bigint, _partition smallint, _expected bigint,
    _epoch bigint, _cursor bigint, _frontier bigint, _unsettled bigint, _in_flight bigint,
    INOUT _tag bigint, INOUT _ledger bytea, INOUT _applied boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id AND name IS NOT NULL;
    IF _expected IS NOT NULL THEN
        UPDATE rheo.ledgers
        SET tag = _tag, ledger = _ledger, epoch = _epoch, cursor = _cursor, frontier = _frontier,
            unsettled = _unsettled, in_flight = _in_flight, swaps = swaps + 1, era = swaps / 64
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND tag = _expected
          AND era = (
              SELECT era FROM rheo.ledgers
              WHERE stream = _stream AND group_id = _group AND partition = _partition
              ORDER BY era DESC LIMIT 1
          );
    ELSE
        -- The key includes the era, so it is the head's lock that keeps out a second creator.
        PERFORM FROM rheo.partitions WHERE stream = _stream AND partition = _partition
        FOR NO KEY UPDATE;
        IF FOUND THEN
            INSERT INTO rheo.ledgers (
                stream, group_id, partition, tag, ledger, epoch, cursor, frontier, unsettled,
                in_flight
            )
            SELECT _stream, _group, _partition, _tag, _ledger, _epoch, _cursor, _frontier,
                   _unsettled, _in_flight
            WHERE NOT EXISTS (
                SELECT FROM rheo.ledgers
                WHERE stream = _stream AND group_id = _group AND partition = _partition
            );
        END IF;
    END IF;
    _applied := FOUND;
    _ledger := NULL;

    IF NOT _applied THEN
        SELECT tag, ledger INTO _tag, _ledger FROM rheo.ledgers
        WHERE stream = _stream AND group_id = _group AND partition = _partition
        ORDER BY era DESC LIMIT 1;
    END IF;
    CALL rheo._commit();
END $$;

-- Removes a group's ledgers, and some of its pages, its dead letters and its tombstones: up to
-- _limit of each, or a hundredth as many pages, which are large.
CREATE OR REPLACE PROCEDURE rheo._delete_group(
    _id bigint, _group bigint, _limit integer, INOUT _done boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id;
    DELETE FROM rheo.ledgers WHERE stream = _stream AND group_id = _group;
    DELETE FROM rheo.dead WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM rheo.dead WHERE stream = _stream AND group_id = _group LIMIT _limit
    ));
    _done := NOT FOUND;
    DELETE FROM rheo.tombstones WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM rheo.tombstones WHERE stream = _stream AND group_id = _group LIMIT _limit
    ));
    _done := _done AND NOT FOUND;
    DELETE FROM rheo.pages WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM rheo.pages WHERE stream = _stream AND group_id = _group
        LIMIT _limit / 100 + 1
    ));
    _done := _done AND NOT FOUND;
    CALL rheo._commit();
END $$;
