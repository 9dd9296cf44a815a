-- Table capture: a row as a key and as JSON. No value may fail the application's write.

-- A table's primary key, with its columns in order. A deferrable one counts as none: two rows can
-- then hold one key for a while, and their changes have no order.
CREATE OR REPLACE FUNCTION rheo._key_columns(_table regclass) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(a.attname::text ORDER BY k.n)
    FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k (number, n), pg_attribute a
    WHERE c.conrelid = _table AND c.contype = 'p' AND NOT c.condeferrable
      AND a.attrelid = _table AND a.attnum = k.number
$$;

-- One column as JSON, or as text if its type has no JSON form for this value. The answer is null
-- for JSON that jsonb cannot hold, unless it is a key's, which cannot be done without.
CREATE OR REPLACE FUNCTION rheo._column_value(_row anyelement, _name text, _is_key boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _value jsonb;
BEGIN
    BEGIN
        EXECUTE format('SELECT to_jsonb(($1).%I)', _name) INTO _value USING _row;
        RETURN coalesce(_value, 'null');
    EXCEPTION WHEN OTHERS THEN
        -- A \u0000, half a surrogate pair, a number of a million digits, or too much.
        IF NOT _is_key AND (SQLSTATE IN ('22P05', '22P02', '22003') OR SQLSTATE LIKE '54%') THEN
            RETURN NULL;
        END IF;
    END;
    EXECUTE format('SELECT to_jsonb(concat(($1).%I))', _name) INTO _value USING _row;
    RETURN _value;
END $$;

-- A row's columns one by one, for when the row as a whole has no JSON form. A null _keep is all.
CREATE OR REPLACE FUNCTION rheo._columns_apart(_table regclass, _row anyelement, _keep text[])
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN every(value IS NOT NULL) THEN jsonb_object_agg(attname, value) END
        FROM (
            SELECT attname, rheo._column_value(_row, attname, false) AS value FROM pg_attribute
            WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped
              AND (_keep IS NULL OR attname = ANY (_keep))
            OFFSET 0
        ) apart
    );
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

-- A trigger gets null for a virtual generated column, so it is worked out here. Postgres allows
-- only its own functions in one. A column whose expression fails has no value, and is left out.
CREATE OR REPLACE FUNCTION rheo._with_virtual_columns(_columns jsonb, _table regclass, _row anyelement)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _column record;
    _value  jsonb;
BEGIN
    FOR _column IN
        SELECT attname, pg_get_expr(adbin, adrelid) AS value, format_type(atttypid, atttypmod) AS type
        FROM pg_attribute JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attrelid = _table AND attgenerated = 'v' AND _columns ? attname
    LOOP
        BEGIN
            EXECUTE format(
                'SELECT to_jsonb((%s)::%s) FROM (SELECT ($1).*, $2 AS tableoid) t',
                _column.value, _column.type
            ) INTO _value USING _row, _table::oid;
            _columns := _columns || jsonb_build_object(_column.attname, _value);
        EXCEPTION WHEN OTHERS THEN
            _columns := _columns - _column.attname;
        END;
    END LOOP;
    RETURN _columns;
END $$;

-- The settings make a key's text the same whichever session writes the row.
CREATE OR REPLACE FUNCTION rheo._version_of(_settings jsonb, _table regclass, _row anyelement)
RETURNS rheo._version LANGUAGE plpgsql
SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _version rheo._version;
    _key     text[] := _settings ->> 'key';
    -- Null unless some column is left out. A secret may move to a new column, so none is trusted.
    _keep    text[] := CASE WHEN _settings ->> 'omit' <> '{}' THEN _settings ->> 'keep' END;
    _values  jsonb := '[]';
    _name    text;
    _value   jsonb;
BEGIN
    BEGIN
        _version.columns := to_jsonb(_row);
    EXCEPTION WHEN OTHERS THEN
        _version.columns := rheo._columns_apart(_table, _row, _keep);
    END;
    IF current_setting('server_version_num')::integer >= 180000
       AND _version.columns @? 'strict $.* ? (@ == null)'
    THEN
        _version.columns := rheo._with_virtual_columns(_version.columns, _table, _row);
    END IF;

    IF (_version.columns ?& _key) IS NOT TRUE THEN
        _key := coalesce(rheo._key_columns(_table), '{}');
    END IF;
    _version.key_columns := '{}';
    FOREACH _name IN ARRAY _key LOOP
        _value := coalesce(_version.columns -> _name, rheo._column_value(_row, _name, true));
        _values := _values || jsonb_build_array(_value);
        _version.key_columns := _version.key_columns || jsonb_build_object(_name, _value);
    END LOOP;

    _version.key := CASE cardinality(_key)
        WHEN 1 THEN coalesce(_values ->> 0, 'null') ELSE _values::text
    END;
    IF _version.key = '' THEN
        _version.key := '""';
    ELSIF octet_length(_version.key) > 1024 THEN
        _version.key := 'sha256:' || encode(sha256(convert_to(_version.key, 'UTF8')), 'hex');
    END IF;

    IF _keep IS NOT NULL THEN
        _version.columns := _version.columns
            - ARRAY(SELECT jsonb_object_keys(_version.columns - _keep - _key));
    END IF;
    RETURN _version;
END $$;

-- A change's payload: the whole rows, or else their keys, or else only the mark that they are cut.
CREATE OR REPLACE FUNCTION rheo._change_payload(_old rheo._version, _new rheo._version, _limit integer)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _cut CONSTANT text := '{"old":%s,"new":%s,"oversized":true}';
    _payload text;
BEGIN
    IF (_old.key IS NULL OR _old.columns IS NOT NULL) AND (_new.key IS NULL OR _new.columns IS NOT NULL)
    THEN
        BEGIN
            _payload := format(
                '{"old":%s,"new":%s}', coalesce(_old.columns, 'null'), coalesce(_new.columns, 'null')
            );
            IF octet_length(_payload) <= _limit AND NOT rheo._too_deep(_payload) THEN
                RETURN _payload;
            END IF;
        EXCEPTION WHEN program_limit_exceeded THEN
            NULL;
        END;
    END IF;
    _payload := format(_cut, coalesce(_old.key_columns, 'null'), coalesce(_new.key_columns, 'null'));
    IF octet_length(_payload) <= _limit AND NOT rheo._too_deep(_payload) THEN
        RETURN _payload;
    END IF;
    RETURN format(
        _cut, CASE WHEN _old.key IS NULL THEN 'null' ELSE '{}' END,
        CASE WHEN _new.key IS NULL THEN 'null' ELSE '{}' END
    );
END $$;
