-- Table capture: triggers that stage a table's changes.
--
-- A row's lock is held until its transaction ends, so the next change to that row is staged later
-- and committed later. That is all that keeps one row's changes in order.

-- A table's primary key, with its columns in order. A deferrable one counts as none: two rows can
-- then hold one key for a while, and their changes have no order.
CREATE OR REPLACE FUNCTION rheo._key_columns(_table regclass) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(a.attname::text ORDER BY k.n)
    FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k (number, n), pg_attribute a
    WHERE c.conrelid = _table AND c.contype = 'p' AND NOT c.condeferrable
      AND a.attrelid = _table AND a.attnum = k.number
$$;

-- The settings make a key's text the same whichever session writes the row.
CREATE OR REPLACE FUNCTION rheo._version_of(_settings jsonb, _table regclass, _row anyelement)
RETURNS rheo._version LANGUAGE plpgsql
SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' AS $$
DECLARE
    _version rheo._version;
    _key     text[] := _settings ->> 'key';
    _omit    text[] := _settings ->> 'omit';
    _values  jsonb := '[]';
    _name    text;
    _value   jsonb;
BEGIN
    BEGIN
        _version.columns := to_jsonb(_row);
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        NULL;
    END;

    IF (_version.columns ?& _key) IS NOT TRUE THEN
        _key := coalesce(rheo._key_columns(_table), '{}');
    END IF;
    _version.key_columns := '{}';
    FOREACH _name IN ARRAY _key LOOP
        _value := _version.columns -> _name;
        IF _value IS NULL THEN
            EXECUTE format('SELECT to_jsonb(($1).%I)', _name) INTO _value USING _row;
        END IF;
        _values := _values || jsonb_build_array(_value);
        _version.key_columns := _version.key_columns || jsonb_build_object(_name, _value);
    END LOOP;

    _version.key := CASE cardinality(_key) WHEN 1 THEN _values ->> 0 ELSE _values::text END;
    IF _version.key = '' THEN
        _version.key := '""';
    ELSIF octet_length(_version.key) > 1024 THEN
        _version.key := 'sha256:' || encode(sha256(convert_to(_version.key, 'UTF8')), 'hex');
    END IF;

    -- A column to leave out may have been renamed, so no new name can be trusted.
    IF cardinality(_omit) > 0 THEN
        _omit := ARRAY(
            SELECT jsonb_object_keys(_version.columns - (_settings ->> 'keep')::text[] - _key)
        );
    END IF;
    _version.columns := _version.columns - _omit;
    RETURN _version;
END $$;

CREATE OR REPLACE FUNCTION rheo._stage_change(
    _settings jsonb, _type text, _old rheo._version, _new rheo._version, _backfill boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _key     text := coalesce(_new.key, _old.key);
    _headers jsonb := _settings -> 'headers';
    _payload text := format(
        '{"old":%s,"new":%s}', coalesce(_old.columns, 'null'), coalesce(_new.columns, 'null')
    );
BEGIN
    IF _backfill THEN
        _headers := _headers || '{"backfill":"true"}';
    END IF;
    IF (_old.key IS NOT NULL AND _old.columns IS NULL)
       OR (_new.key IS NOT NULL AND _new.columns IS NULL)
       OR octet_length(_payload) > (_settings ->> 'max_payload')::integer
       OR rheo._too_deep(_payload)
    THEN
        _payload := format(
            '{"old":%s,"new":%s,"oversized":true}',
            coalesce(_old.key_columns, 'null'), coalesce(_new.key_columns, 'null')
        );
    END IF;
    INSERT INTO rheo.staged (stream, partition, id, type, key, time, format, payload, headers)
    VALUES (
        (_settings ->> 'stream')::integer, rheo._hash(_key) % (_settings ->> 'partitions')::integer,
        rheo._new_id(), _type, _key, clock_timestamp(), 0, convert_to(_payload, 'UTF8'), _headers
    );
END $$;

-- Only a partition has an order, so each gets an event. With no key, it is the id that routes it.
CREATE OR REPLACE FUNCTION rheo._stage_truncate(_settings jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _count integer := _settings ->> 'partitions';
    _left  integer[] := ARRAY(SELECT generate_series(0, _count - 1));
    _id    text;
    _at    integer;
BEGIN
    WHILE cardinality(_left) > 0 LOOP
        _id := rheo._new_id();
        _at := rheo._hash(_id) % _count;
        CONTINUE WHEN _at <> ALL (_left);
        _left := array_remove(_left, _at);
        INSERT INTO rheo.staged (stream, partition, id, type, time, format, payload, headers)
        VALUES (
            (_settings ->> 'stream')::integer, _at, _id, 'truncate', clock_timestamp(), 0,
            '{"old":null,"new":null}', _settings ->> 'headers'
        );
    END LOOP;
END $$;

-- It runs as its owner, so that the table's writers need no right in this schema.
CREATE OR REPLACE FUNCTION rheo._capture() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _settings jsonb := TG_ARGV[0];
    _old      rheo._version;
    _new      rheo._version;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        PERFORM rheo._stage_truncate(_settings);
        RETURN NULL;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        _old := rheo._version_of(_settings, TG_RELID, OLD);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        _new := rheo._version_of(_settings, TG_RELID, NEW);
    END IF;
    IF _old.key <> _new.key THEN
        PERFORM rheo._stage_change(_settings, 'delete', _old, NULL, false);
        PERFORM rheo._stage_change(_settings, 'insert', NULL, _new, false);
    ELSE
        PERFORM rheo._stage_change(_settings, lower(TG_OP), _old, _new, false);
    END IF;
    RETURN NULL;
END $$;
