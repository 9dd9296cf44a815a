-- Table capture: starting, mending and stopping one.

-- Triggers fire in the order of their names. Coming first, this one stages a change before another
-- trigger can change the row again.
CREATE OR REPLACE FUNCTION rheo._trigger_name(_kind text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('0_rheo_%s_%s', _kind, to_hex(rheo._hash('rheo.')))
$$;

-- Gives the table whichever triggers it lacks, and has them fire for every write. Only its owner
-- can make them fire under session_replication_role = replica.
CREATE OR REPLACE FUNCTION rheo._install_triggers(_table regclass, _settings jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _id   text := rheo._capture_id(_settings);
    _each record;
BEGIN
    FOR _each IN
        SELECT * FROM (
            VALUES (_table, 'rows', 'INSERT OR UPDATE OR DELETE', 'ROW', _settings),
                   (_table, 'truncate', 'TRUNCATE', 'STATEMENT', _settings)
            UNION ALL
            SELECT leaf::regclass, 'partition', 'TRUNCATE', 'STATEMENT',
                   jsonb_build_object('partition_of', _id)
            FROM rheo._leaves(_table) leaf WHERE has_table_privilege(leaf, 'TRIGGER')
        ) wanted (relation, kind, events, level, argument)
        WHERE NOT EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = relation AND tgname = rheo._trigger_name(kind)
        )
    LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON %s FOR EACH %s EXECUTE FUNCTION rheo._capture(%L)',
            rheo._trigger_name(_each.kind), _each.events, _each.relation, _each.level, _each.argument
        );
    END LOOP;
    FOR _each IN
        SELECT t.relation::regclass, t.name
        FROM rheo._capture_triggers() t JOIN pg_class c ON c.oid = t.relation
        WHERE t.capture = _id
          AND (t.enabled IN ('D', 'R') OR t.enabled = 'O' AND pg_has_role(c.relowner, 'USAGE'))
          AND t.relation = ANY (_table::oid || ARRAY(SELECT rheo._leaves(_table)))
        ORDER BY t.is_copy
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', _each.relation, _each.name);
    END LOOP;
END $$;

-- Drops a table's triggers, and those that its partitions have or once had.
CREATE OR REPLACE FUNCTION rheo._drop_triggers(_table regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _each record;
BEGIN
    FOR _each IN
        SELECT relation::regclass, name FROM rheo._capture_triggers()
        WHERE CASE WHEN NOT is_copy THEN relation = _table ELSE NOT is_for_rows AND (
            relation IN (SELECT rheo._leaves(_table))
            OR pg_partition_root(relation) IS NULL
               AND capture IN (SELECT capture FROM rheo._capture_triggers() WHERE relation = _table)
        ) END
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', _each.name, _each.relation);
    END LOOP;
END $$;

-- Records a capture, and its table as it now stands. It must not be called in a subtransaction,
-- whose own id the row would get.
CREATE OR REPLACE FUNCTION rheo._record_capture(_table regclass, _settings jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _id      text := rheo._capture_id(_settings);
    _current jsonb := coalesce(rheo._current_settings(_settings, _table), _settings);
    _keep    text[] := _current ->> 'keep';
    _omit    text[] := _current ->> 'omit';
    -- The key stays the one that the stream's events have had.
    _key     smallint[] := coalesce(
        (SELECT key FROM rheo.captures WHERE id = _id AND relation = _table AND xmin = written_by),
        (SELECT conkey FROM pg_constraint WHERE conrelid = _table AND contype = 'p')
    );
BEGIN
    DELETE FROM rheo.captures WHERE id = _id;
    INSERT INTO rheo.captures (
        id, stream, settings, written_by, relation, key, kept, omitted, leaves,
        trigger, trigger_version
    )
    SELECT _id, (_settings ->> 'stream')::integer, _settings, pg_current_xact_id()::xid, _table, _key,
           coalesce(array_agg(attnum) FILTER (WHERE attname = ANY (_keep)), '{}'),
           coalesce(array_agg(attnum) FILTER (WHERE attname = ANY (_omit)), '{}'),
           ARRAY(SELECT rheo._leaves(_table)), (array_agg(t.oid))[1], (array_agg(t.xmin))[1]
    FROM pg_attribute
    LEFT JOIN pg_trigger t ON t.tgrelid = _table AND t.tgname = rheo._trigger_name('rows')
    WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped;
END $$;

CREATE OR REPLACE FUNCTION rheo._forget_captures(_ids text[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM rheo.captures WHERE id = ANY (_ids);
    DELETE FROM rheo.capture_gaps WHERE capture = ANY (_ids);
$$;

-- Adds a capture, or mends the one that the table has. If changes have been missed, that stays on
-- record until a backfill. The outcome is 'added', 'gone' for the stream, or 'exists' for a table
-- that is already captured, perhaps with other settings.
CREATE OR REPLACE PROCEDURE rheo._add_capture(
    _table regclass, _id bigint, _omit text[], INOUT _outcome text DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _settings jsonb;
    _existing jsonb;
    _missed   boolean;
    _ended    text[];
BEGIN
    CALL rheo._begin();
    -- The table's writers queue behind this wait, so it is short, and the client tries again.
    SET LOCAL lock_timeout = '500ms';
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', _table);

    -- Arrays are kept as text, which the trigger can read without a query.
    SELECT jsonb_build_object(
        'stream', number, 'stream_name', name, 'partitions', partitions, 'max_payload', max_payload,
        'key', rheo._key_columns(_table)::text, 'omit', _omit::text,
        'keep', ARRAY(
            SELECT attname::text FROM pg_attribute
            WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped AND attname <> ALL (_omit)
        )::text,
        'headers', jsonb_build_object('table', rheo._table_name(_table)),
        'unique', gen_random_uuid()
    )
    INTO _settings FROM rheo.streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    IF NOT FOUND THEN
        _outcome := 'gone';
        RETURN;
    END IF;

    SELECT bool_or(to_add = rheo._table_name(_table)),
           array_agg(id) FILTER (WHERE relation IS NULL AND named = _table)
    INTO _missed, _ended FROM rheo._list_captures();
    -- A copy of a table that is still captured becomes a capture of its own.
    SELECT c.settings INTO _existing
    FROM rheo._capture_triggers() t JOIN rheo.captures c ON c.id = t.capture
    WHERE t.relation = _table AND NOT t.is_copy AND (c.relation = _table OR NOT EXISTS (
        SELECT FROM rheo._capture_triggers() other
        WHERE other.capture = c.id AND other.relation <> _table AND NOT other.is_copy
    ));
    _outcome := CASE WHEN FOUND THEN 'exists' ELSE 'added' END;
    IF NOT FOUND THEN
        PERFORM rheo._drop_triggers(_table), rheo._forget_captures(_ended);
        -- A table that has given up its name to this one would go on feeding the stream under it.
        -- Only its owner may drop its triggers, but those of a forgotten capture stage nothing.
        PERFORM CASE WHEN pg_has_role(relowner, 'USAGE') THEN rheo._drop_triggers(relation) END,
                rheo._forget_captures(ARRAY[id])
        FROM rheo._list_captures() JOIN pg_class ON oid = relation
        WHERE named = _table AND relation <> _table AND stream = _settings ->> 'stream_name';
    END IF;

    _settings := coalesce(_existing, _settings);
    PERFORM rheo._install_triggers(_table, _settings);
    PERFORM rheo._record_capture(_table, _settings);
    IF _missed THEN
        DELETE FROM rheo.capture_gaps WHERE capture = rheo._capture_id(_settings);
        INSERT INTO rheo.capture_gaps (capture, cause)
        VALUES (rheo._capture_id(_settings), 'it has missed changes, and has had no backfill since');
    END IF;
    CALL rheo._commit();
END $$;

CREATE OR REPLACE PROCEDURE rheo._remove_capture(_table regclass) LANGUAGE plpgsql AS $$
DECLARE
    _ids text[];
BEGIN
    CALL rheo._begin();
    SET LOCAL lock_timeout = '500ms';
    _ids := ARRAY(SELECT capture FROM rheo._capture_triggers() WHERE relation = _table);
    PERFORM rheo._drop_triggers(_table);
    PERFORM rheo._forget_captures(ARRAY(
        SELECT unnest(_ids) EXCEPT SELECT capture FROM rheo._capture_triggers() WHERE NOT is_copy
    ));
    CALL rheo._commit();
END $$;

-- Removes a capture whose table or triggers have gone.
CREATE OR REPLACE PROCEDURE rheo._remove_ended_capture(_id text) LANGUAGE plpgsql AS $$
BEGIN
    CALL rheo._begin();
    PERFORM rheo._forget_captures(ARRAY[_id]);
    CALL rheo._commit();
END $$;
