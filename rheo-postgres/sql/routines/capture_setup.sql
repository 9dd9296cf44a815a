-- Starting and stopping a capture, and its backfill.

-- Why a table cannot be captured with these columns left out, if it cannot.
CREATE OR REPLACE FUNCTION rheo._capture_fault(_table regclass, _omit text[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN 'it is not a table'
        WHEN c.oid IN (
            'rheo.streams'::regclass, 'rheo.partitions'::regclass, 'rheo.log'::regclass,
            'rheo.ledgers'::regclass, 'rheo.pages'::regclass, 'rheo.dead'::regclass,
            'rheo.tombstones'::regclass
        ) THEN 'it is one of Rheo''s own'
        WHEN key IS NULL THEN 'its events need a key; give it a primary key that is not deferrable'
        WHEN key && _omit THEN 'a column of the primary key cannot be left out'
        ELSE (
            SELECT format('it has no column %s to leave out', to_json(name)) FROM unnest(_omit) name
            WHERE NOT EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attname = name
            )
            LIMIT 1
        )
    END
    FROM pg_class c, rheo._key_columns(c.oid) key WHERE c.oid = _table
$$;

-- Triggers fire in the order of their names. Coming first, this one stages a change before another
-- trigger can change the row again.
CREATE OR REPLACE FUNCTION rheo._trigger_name(_kind text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('0_rheo_%s_%s', _kind, to_hex(rheo._hash('rheo.')))
$$;

-- The outcome is 'added', 'gone' for the stream, or 'exists' for a table that is already captured.
CREATE OR REPLACE PROCEDURE rheo._add_capture(
    _table regclass, _id bigint, _omit text[], INOUT _outcome text DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _settings jsonb;
BEGIN
    CALL rheo._begin();
    -- The table's writers queue behind this wait, so it is short, and the client tries again.
    SET LOCAL lock_timeout = '500ms';
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', _table);

    -- Arrays are kept as text, which the trigger can read without a query.
    SELECT jsonb_build_object(
        'stream', number, 'partitions', partitions, 'max_payload', max_payload,
        'key', rheo._key_columns(_table)::text, 'omit', _omit::text,
        'keep', ARRAY(
            SELECT attname::text FROM pg_attribute
            WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped AND attname <> ALL (_omit)
        )::text,
        'headers', jsonb_build_object(
            'table', (pg_identify_object('pg_class'::regclass, _table, 0)).identity
        )
    )
    INTO _settings FROM rheo.streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;

    IF NOT FOUND THEN
        _outcome := 'gone';
    ELSIF EXISTS (SELECT FROM rheo._captures WHERE relation = _table) THEN
        _outcome := 'exists';
    ELSE
        EXECUTE format(
            'CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s '
            'FOR EACH ROW EXECUTE FUNCTION rheo._capture(%L)',
            rheo._trigger_name('rows'), _table, _settings
        );
        EXECUTE format(
            'CREATE TRIGGER %I AFTER TRUNCATE ON %s EXECUTE FUNCTION rheo._capture(%L)',
            rheo._trigger_name('truncate'), _table, _settings
        );
        _outcome := 'added';
    END IF;
    CALL rheo._commit();
END $$;

CREATE OR REPLACE PROCEDURE rheo._remove_capture(_table regclass) LANGUAGE plpgsql AS $$
BEGIN
    CALL rheo._begin();
    SET LOCAL lock_timeout = '500ms';
    EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', rheo._trigger_name('rows'), _table);
    EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', rheo._trigger_name('truncate'), _table);
    CALL rheo._commit();
END $$;

-- Stages the next rows after the key _after, and answers with the key that it got to: null at the
-- end of the table. With no count, the next row is still locked and nothing was done.
--
-- Each row is locked while it is staged, as if it were being changed, so it takes its place among
-- that row's changes. To wait for one row while holding others could deadlock with the
-- application, so a step that meets a lock gives up all its rows and tries fewer.
CREATE OR REPLACE PROCEDURE rheo._backfill(
    _table regclass, INOUT _after text[], INOUT _count bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _settings jsonb;
    _from     text;
    _key      record;
    _last     text[];
    _found    bigint;
    -- The application may wait for one step: some tens of milliseconds.
    _rows     integer := 512;
BEGIN
    CALL rheo._begin();
    SET LOCAL lock_timeout = '500ms';
    -- A policy that hid rows would make the backfill miss them. This makes it an error.
    SET LOCAL row_security = off;
    SELECT settings INTO _settings FROM rheo._captures WHERE relation = _table;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the capture was removed during its backfill';
    END IF;

    SELECT string_agg(format('t.%I', attname), ', ' ORDER BY n) AS columns,
           string_agg(format('t.%I DESC', attname), ', ' ORDER BY n) AS reversed,
           string_agg(format('t.%I::text', attname), ', ' ORDER BY n) AS texts,
           string_agg(format('$1[%s]::%s', n, type), ', ' ORDER BY n) AS after,
           string_agg(format('$2[%s]::%s', n, type), ', ' ORDER BY n) AS last
    INTO _key
    FROM unnest(rheo._key_columns(_table)) WITH ORDINALITY k (name, n)
    JOIN pg_attribute ON attrelid = _table AND attname = k.name,
    format_type(atttypid, atttypmod) type;
    _from := format(
        '%s %s t WHERE ($1 IS NULL OR (%s) > (%s))',
        (SELECT CASE relkind WHEN 'r' THEN 'ONLY' END FROM pg_class WHERE oid = _table),
        _table, _key.columns, _key.after
    );

    _count := 0;
    LOOP
        BEGIN
            -- The end is fixed first: a locking read follows a changed key, and would skip ahead.
            EXECUTE format(
                'SELECT ARRAY[%s], count(*) OVER () '
                'FROM (SELECT %s FROM %s ORDER BY %2$s LIMIT %4$s) t ORDER BY %5$s LIMIT 1',
                _key.texts, _key.columns, _from, _rows, _key.reversed
            ) INTO _last, _found USING _after;
            EXECUTE format(
                'SELECT count(rheo._stage_change('
                '    $3, ''insert'', NULL, rheo._version_of($3, $4, locked), true)) '
                'FROM (SELECT coalesce(t.*) AS locked FROM %s AND (%s) <= (%s) '
                'ORDER BY %2$s FOR SHARE %4$s) t',
                _from, _key.columns, _key.last, CASE WHEN _rows > 1 THEN 'NOWAIT' END
            ) INTO _count USING _after, _last, _settings, _table;
            -- Rows that come later are the trigger's, and chasing them might never end.
            _after := CASE WHEN _found = _rows THEN _last END;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF _rows = 1 THEN
                _count := NULL;
                EXIT;
            END IF;
            _rows := _rows / 8;
        END;
    END LOOP;
    CALL rheo._commit();
END $$;
