-- Table capture: the backfill.

-- A type's name, or for a domain that of the type beneath, whose values need pass no check.
CREATE OR REPLACE FUNCTION rheo._base_type(_type oid, _modifier integer)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT CASE typtype
            WHEN 'd' THEN rheo._base_type(typbasetype, typtypmod) ELSE format_type(_type, _modifier)
        END
        FROM pg_type WHERE oid = _type
    );
END $$;

-- SQL that compares the columns of a key with these values, which are as the types print them.
CREATE OR REPLACE FUNCTION rheo._compare_key(
    _columns text, _operator text, _values text[], _types text[]
) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('(%s) %s (%s)', _columns, _operator, string_agg(
        format('%L::%s', _values[n], _types[n]), ', ' ORDER BY n
    ))
    FROM generate_subscripts(_types, 1) n
$$;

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
    -- The application may wait for one step: about a tenth of a second.
    _rows     integer := rheo._fit_timeout(512);
BEGIN
    CALL rheo._begin();
    PERFORM set_config('lock_timeout', rheo._fit_timeout(500) || 'ms', true);
    -- A policy that hid rows would make the backfill miss them. This makes it an error.
    SET LOCAL row_security = off;
    -- A key must come back from text as the same value.
    SET LOCAL extra_float_digits = 1;
    SET LOCAL DateStyle = 'ISO';
    SELECT rheo._current_settings(settings, _table) INTO _settings FROM rheo._capture_triggers()
    WHERE relation = _table AND NOT is_copy;
    IF _settings IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the capture was removed during its backfill';
    END IF;

    -- `>` must be the operator of the key's index, or it would not agree with ORDER BY.
    PERFORM set_config('search_path', concat_ws(', ', 'pg_catalog', string_agg(
        DISTINCT o.oprnamespace::regnamespace::text, ', '
    ), 'pg_temp'), true)
    FROM pg_index i JOIN pg_opclass c ON c.oid = ANY (i.indclass)
    JOIN pg_amop a ON a.amopfamily = c.opcfamily JOIN pg_operator o ON o.oid = a.amopopr
    WHERE i.indrelid = _table AND i.indisprimary;

    SELECT string_agg(format('t.%I', attname), ', ' ORDER BY n) AS columns,
           string_agg(format('t.%I DESC', attname), ', ' ORDER BY n) AS reversed,
           string_agg(format('concat(t.%I)', attname), ', ' ORDER BY n) AS texts,
           string_agg(format('t.%I::%s', attname, type), ', ' ORDER BY n) AS compared,
           array_agg(type ORDER BY n) AS types
    INTO _key
    FROM unnest(rheo._key_columns(_table)) WITH ORDINALITY k (name, n)
    JOIN pg_attribute ON attrelid = _table AND attname = k.name,
    rheo._base_type(atttypid, atttypmod) type;
    _from := format(
        '%s %s t WHERE %s',
        (SELECT CASE relkind WHEN 'r' THEN 'ONLY' END FROM pg_class WHERE oid = _table), _table,
        CASE WHEN _after IS NULL THEN 'true'
             ELSE rheo._compare_key(_key.compared, '>', _after, _key.types) END
    );

    _count := 0;
    LOOP
        BEGIN
            -- The end is fixed first: a locking read follows a changed key, and would skip ahead.
            EXECUTE format(
                'SELECT ARRAY[%s], count(*) OVER () '
                'FROM (SELECT %s FROM %s ORDER BY %2$s LIMIT %4$s) t ORDER BY %5$s LIMIT 1',
                _key.texts, _key.columns, _from, _rows, _key.reversed
            ) INTO _last, _found;
            EXECUTE format(
                'SELECT count(rheo._stage_change('
                '    $1, ''insert'', NULL, rheo._version_of($1, $2, locked), true)) '
                'FROM (SELECT coalesce(t.*) AS locked FROM %s AND %s ORDER BY %s FOR SHARE %s) t',
                _from, rheo._compare_key(_key.compared, '<=', _last, _key.types), _key.columns,
                CASE WHEN _rows > 1 THEN 'NOWAIT' END
            ) INTO _count USING _settings, _table;
            -- Rows that come later are the trigger's, and chasing them might never end.
            _after := CASE WHEN _found = _rows THEN _last END;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF _rows = 1 THEN
                _count := NULL;
                EXIT;
            END IF;
            _rows := greatest(_rows / 8, 1);
        END;
    END LOOP;
    CALL rheo._commit();
END $$;

-- A whole backfill makes up for the gaps that were known when it began.
CREATE OR REPLACE PROCEDURE rheo._close_gaps(_gaps text[]) LANGUAGE plpgsql AS $$
BEGIN
    CALL rheo._begin();
    DELETE FROM rheo.capture_gaps WHERE id = ANY (_gaps);
    CALL rheo._commit();
END $$;
