-- Table capture: the order of one row's changes within a transaction.
--
-- A statement's triggers fire at its end. If meanwhile a trigger or a function runs a statement of
-- its own, that one's changes are staged first, even to a row that the outer statement changed
-- earlier. So from a transaction's first inner statement on, each change is noted in
-- rheo.row_changes with the row versions that it leads from and to, and a change that comes late
-- has those that overtook it staged again.
--
-- Under SERIALIZABLE an index look-up here would conflict with other transactions, and fail their
-- writes. An upsert takes no such lock, and nor does reading one's own rows by ctid.

-- The notes of the changes that overtook _change, oldest first. _last is the note before it.
CREATE OR REPLACE FUNCTION rheo._overtakers(_change rheo.row_changes, _last tid, _superseded boolean)
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    _at     tid := _last;
    _note   rheo.row_changes;
    _passed tid[];
    _later  tid[];
BEGIN
    -- A version that is still the row's own has been overtaken by nothing.
    WHILE _at IS NOT NULL AND (_superseded OR _change.new_version IS NULL) LOOP
        SELECT * INTO _note FROM rheo.row_changes WHERE ctid = _at;
        EXIT WHEN _note.new_version = _change.old_version;
        _passed := _passed || _at;
        IF _note.old_version = _change.new_version THEN
            _later := _passed;
            EXIT;
        -- A key can be inserted again only after its row has been deleted.
        ELSIF _change.new_version IS NULL AND _note.old_version IS NULL THEN
            _later := _passed;
        END IF;
        _at := _note.previous;
    END LOOP;
    RETURN ARRAY(SELECT _later[n] FROM generate_series(cardinality(_later), 1, -1) n);
END $$;

-- Notes a change that has just been staged. _superseded is false if its new version is untouched.
CREATE OR REPLACE FUNCTION rheo._keep_order(
    _staged tid, _table regclass, _old_version tid, _new_version tid, _superseded boolean
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET enable_tidscan = on SET jit = off AS $$
DECLARE
    _change   rheo.row_changes;
    _note     rheo.row_changes;
    _event    rheo.staged;
    _time     timestamptz;
    _is_first boolean;
    _previous tid;
    _later    tid[];
    _at       tid;
BEGIN
    SELECT * INTO _event FROM rheo.staged WHERE ctid = _staged;
    _time := _event.time;
    -- A table that is rewritten gets a new file, in which the old ctids mean nothing.
    _change := ROW(
        _event.xid, _event.serial, _event.stream, pg_relation_filenode(_table), true,
        _staged, _old_version, _new_version, NULL, _event.key
    );
    INSERT INTO rheo.row_changes SELECT (_change).*
    ON CONFLICT (xid, file, key) WHERE is_latest DO UPDATE SET is_latest = false
    RETURNING is_latest, ctid INTO _is_first, _previous;
    IF _is_first THEN
        RETURN;
    END IF;

    _later := rheo._overtakers(_change, _previous, _superseded);
    IF cardinality(_later) > 0 THEN
        SELECT previous INTO _previous FROM rheo.row_changes WHERE ctid = _later[1];
    END IF;
    _change.previous := _previous;
    _change.is_latest := cardinality(_later) = 0;
    INSERT INTO rheo.row_changes SELECT (_change).* RETURNING ctid INTO _previous;

    FOREACH _at IN ARRAY _later LOOP
        DELETE FROM rheo.row_changes WHERE ctid = _at RETURNING * INTO _note;
        DELETE FROM rheo.staged WHERE ctid = _note.staged RETURNING * INTO _event;
        -- Queries go by time, so that must not go backwards either.
        INSERT INTO rheo.staged (stream, partition, id, type, key, time, format, payload, headers)
        VALUES (
            _event.stream, _event.partition, _event.id, _event.type, _event.key, _time,
            _event.format, _event.payload, _event.headers
        )
        RETURNING ctid, serial INTO _note.staged, _note.serial;
        _note.previous := _previous;
        _note.is_latest := _at = _later[cardinality(_later)];
        INSERT INTO rheo.row_changes SELECT (_note).* RETURNING ctid INTO _previous;
    END LOOP;
END $$;
