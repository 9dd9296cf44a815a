--
-- PostgreSQL database dump
--


-- Dumped from database version 13.23
-- Dumped by pg_dump version 13.23

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: rheo; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA rheo;


--
-- Name: _batch; Type: TYPE; Schema: rheo; Owner: -
--

CREATE TYPE rheo._batch AS (
	partitions smallint[],
	ids text[],
	types text[],
	keys text[],
	times timestamp with time zone[],
	formats smallint[],
	payloads bytea[],
	correlations text[],
	causations text[],
	producers text[],
	schemas text[],
	headers text[]
);


--
-- Name: _version; Type: TYPE; Schema: rheo; Owner: -
--

CREATE TYPE rheo._version AS (
	key text,
	key_columns jsonb,
	columns jsonb
);


--
-- Name: _written; Type: TYPE; Schema: rheo; Owner: -
--

CREATE TYPE rheo._written AS (
	outcome text,
	heads bigint[],
	stored bigint[],
	key_last bigint
);


--
-- Name: _add_capture(regclass, bigint, text[], text); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._add_capture(_table regclass, _id bigint, _omit text[], INOUT _outcome text DEFAULT NULL::text)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _settings jsonb;
BEGIN
    CALL "rheo"._begin();
    -- The table's writers queue behind this wait, so it is short, and the client tries again.
    SET LOCAL lock_timeout = '500ms';
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', _table);

    -- Arrays are kept as text, which the trigger can read without a query.
    SELECT jsonb_build_object(
        'stream', number, 'partitions', partitions, 'max_payload', max_payload,
        'key', "rheo"._key_columns(_table)::text, 'omit', _omit::text,
        'keep', ARRAY(
            SELECT attname::text FROM pg_attribute
            WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped AND attname <> ALL (_omit)
        )::text,
        'headers', jsonb_build_object(
            'table', (pg_identify_object('pg_class'::regclass, _table, 0)).identity
        )
    )
    INTO _settings FROM "rheo".streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;

    IF NOT FOUND THEN
        _outcome := 'gone';
    ELSIF EXISTS (SELECT FROM "rheo"._captures WHERE relation = _table) THEN
        _outcome := 'exists';
    ELSE
        EXECUTE format(
            'CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s '
            'FOR EACH ROW EXECUTE FUNCTION "rheo"._capture(%L)',
            "rheo"._trigger_name('rows'), _table, _settings
        );
        EXECUTE format(
            'CREATE TRIGGER %I AFTER TRUNCATE ON %s EXECUTE FUNCTION "rheo"._capture(%L)',
            "rheo"._trigger_name('truncate'), _table, _settings
        );
        _outcome := 'added';
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _append(rheo._batch, bigint, smallint[], integer[], bigint[], bigint[], timestamp with time zone[], text, bigint, text, bigint[], bigint[], bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._append(_events rheo._batch, _id bigint, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint, INOUT _outcome text DEFAULT NULL::text, INOUT _heads bigint[] DEFAULT NULL::bigint[], INOUT _stored bigint[] DEFAULT NULL::bigint[], INOUT _key_last bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _result "rheo"._written;
BEGIN
    CALL "rheo"._begin();
    _result := "rheo"._move_and_write(
        _id, _events, _touched, _ranks, _offsets, _pins, _pinned_at, _key, _expected
    );
    _outcome := _result.outcome;
    _heads := _result.heads;
    _stored := _result.stored;
    _key_last := _result.key_last;
    CALL "rheo"._commit();
END $$;


--
-- Name: _backfill(regclass, text[], bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._backfill(_table regclass, INOUT _after text[], INOUT _count bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $_$
DECLARE
    _settings jsonb;
    _from     text;
    _key      record;
    _last     text[];
    _found    bigint;
    -- The application may wait for one step: some tens of milliseconds.
    _rows     integer := 512;
BEGIN
    CALL "rheo"._begin();
    SET LOCAL lock_timeout = '500ms';
    -- A policy that hid rows would make the backfill miss them. This makes it an error.
    SET LOCAL row_security = off;
    SELECT settings INTO _settings FROM "rheo"._captures WHERE relation = _table;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the capture was removed during its backfill';
    END IF;

    SELECT string_agg(format('t.%I', attname), ', ' ORDER BY n) AS columns,
           string_agg(format('t.%I DESC', attname), ', ' ORDER BY n) AS reversed,
           string_agg(format('t.%I::text', attname), ', ' ORDER BY n) AS texts,
           string_agg(format('$1[%s]::%s', n, type), ', ' ORDER BY n) AS after,
           string_agg(format('$2[%s]::%s', n, type), ', ' ORDER BY n) AS last
    INTO _key
    FROM unnest("rheo"._key_columns(_table)) WITH ORDINALITY k (name, n)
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
                'SELECT count("rheo"._stage_change('
                '    $3, ''insert'', NULL, "rheo"._version_of($3, $4, locked), true)) '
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
    CALL "rheo"._commit();
END $_$;


--
-- Name: _begin(); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._begin()
    LANGUAGE plpgsql
    AS $$
DECLARE
    _ text;
BEGIN
    -- Each statement must see what the last holder of a lock committed. The CALL has already taken
    -- a snapshot, so only a new transaction can have another level.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        _ := set_config('synchronous_commit', 'on', true);
    END IF;
    -- A plan made while a table was small is kept when it grows. With these, the only cheap plan
    -- is the index that gives a statement's ORDER BY, whatever the statistics say.
    _ := set_config('plan_cache_mode', 'force_generic_plan', true)
      || set_config('enable_seqscan', 'off', true)
      || set_config('enable_bitmapscan', 'off', true)
      || set_config('enable_sort', 'off', true)
      || set_config('enable_incremental_sort', 'off', true)
      || set_config('jit', 'off', true)
      -- Half the client's default timeout, so that it hears "did not happen" and not nothing.
      || set_config('lock_timeout', '5s', true);
END $$;


--
-- Name: _capture(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._capture() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    _settings jsonb := TG_ARGV[0];
    _old      "rheo"._version;
    _new      "rheo"._version;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        PERFORM "rheo"._stage_truncate(_settings);
        RETURN NULL;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        _old := "rheo"._version_of(_settings, TG_RELID, OLD);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        _new := "rheo"._version_of(_settings, TG_RELID, NEW);
    END IF;
    IF _old.key <> _new.key THEN
        PERFORM "rheo"._stage_change(_settings, 'delete', _old, NULL, false);
        PERFORM "rheo"._stage_change(_settings, 'insert', NULL, _new, false);
    ELSE
        PERFORM "rheo"._stage_change(_settings, lower(TG_OP), _old, _new, false);
    END IF;
    RETURN NULL;
END $$;


--
-- Name: _capture_fault(regclass, text[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._capture_fault(_table regclass, _omit text[]) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN 'it is not a table'
        WHEN c.oid IN (
            '"rheo".streams'::regclass, '"rheo".partitions'::regclass, '"rheo".log'::regclass,
            '"rheo".ledgers'::regclass, '"rheo".dead'::regclass, '"rheo".tombstones'::regclass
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
    FROM pg_class c, "rheo"._key_columns(c.oid) key WHERE c.oid = _table
$$;


--
-- Name: _check_and_stage(text, text, text, bytea, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._check_and_stage(_name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamp with time zone, _headers jsonb, _correlation text, _causation text, _producer text, _schema text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    _stream  record;
    _payload bytea := coalesce(_bytes, convert_to(_json, 'UTF8'));
    _fault   text;
BEGIN
    SELECT number, partitions, max_payload INTO _stream FROM "rheo".streams WHERE name = _name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format(
            'stream %s does not exist; create it with `rheo stream create`',
            coalesce(to_json(_name), 'null')
        );
    END IF;

    _id := coalesce(_id, "rheo"._new_id());
    _time := coalesce(_time, clock_timestamp());
    _fault := coalesce(
        "rheo"._text_fault('the id', _id, 512),
        "rheo"._text_fault('the type', coalesce(_type, ''), 512),
        "rheo"._text_fault('the key', _key, 1024),
        "rheo"._text_fault('the correlation', _correlation, 512),
        "rheo"._text_fault('the causation', _causation, 512),
        "rheo"._text_fault('the producer', _producer, 512),
        "rheo"._text_fault('the schema', _schema, 512),
        "rheo"._headers_fault(_headers),
        CASE
            WHEN _time < '0001-01-01 00:00Z' THEN format('the time %s is before the year 1', _time)
            -- The last second that a Rust timestamp can hold in every time zone.
            WHEN _time > '9999-12-30 22:00Z' THEN format('the time %s is after 9999-12-30', _time)
            WHEN _payload IS NULL THEN 'the payload is SQL NULL; for JSON null, pass ''null'''
            WHEN octet_length(_payload) > _stream.max_payload THEN format(
                'the payload has %s bytes and the stream''s limit is %s; '
                'store the data elsewhere and append a reference to it',
                octet_length(_payload), _stream.max_payload
            )
            WHEN json_typeof(_json::json) IN ('object', 'array') AND "rheo"._too_deep(_json) THEN
                'the payload nests deeper than the limit of 64 levels; '
                'flatten it, or append it as bytes'
        END
    );
    IF _fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = _fault;
    END IF;

    INSERT INTO "rheo".staged (
        stream, partition, id, type, key, time, format, payload, correlation, causation, producer,
        schema, headers
    ) VALUES (
        _stream.number, "rheo"._hash(coalesce(_key, _id)) % _stream.partitions, _id, _type, _key,
        _time, (_json IS NULL)::integer, _payload, _correlation, _causation, _producer, _schema,
        nullif(_headers, '{}')::text
    );
    RETURN _id;
END $$;


--
-- Name: _commit(); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._commit()
    LANGUAGE plpgsql
    AS $$
DECLARE
    _timeout interval := current_setting('statement_timeout');
BEGIN
    COMMIT;
    -- A statement timeout ends the wait for a synchronous standby with only a warning.
    IF _timeout > '0' AND clock_timestamp() - statement_timestamp() >= _timeout THEN
        RAISE query_canceled USING MESSAGE = 'statement_timeout passed during the commit';
    END IF;
END $$;


--
-- Name: _create_stream(text, bigint[], text, bigint, integer, integer, bigint, bytea); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._create_stream(_name text, _floors bigint[], _groups text, INOUT _id bigint, INOUT _partitions integer, INOUT _max_payload integer, INOUT _tag bigint, INOUT _catalog bytea)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "rheo"._begin();
    WITH created AS (
        INSERT INTO "rheo".streams (id, name, partitions, max_payload, tag, catalog, groups)
        SELECT _id, _name, _partitions, _max_payload, _tag, _catalog, _groups::jsonb
        -- A conflict would use up a number.
        WHERE NOT EXISTS (SELECT FROM "rheo".streams WHERE name = _name)
        ON CONFLICT DO NOTHING
        RETURNING number
    )
    INSERT INTO "rheo".partitions (stream, partition, floor)
    SELECT number, n - 1, coalesce(_floors[n], 0) FROM created, generate_series(1, _partitions) n;

    SELECT id, partitions, max_payload, tag, catalog
    INTO _id, _partitions, _max_payload, _tag, _catalog
    FROM "rheo".streams WHERE name = _name;
    CALL "rheo"._commit();
END $$;


--
-- Name: _delete_events(bigint, smallint, bigint, bigint, bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_events(_id bigint, _partition smallint, _through bigint, _limit bigint, INOUT _count bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream  integer;
    _deleted bigint;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id;
    SELECT deleted INTO _deleted FROM "rheo".partitions
    WHERE stream = _stream AND partition = _partition AND deleted < _through FOR NO KEY UPDATE;

    WITH gone AS (
        DELETE FROM "rheo".log WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".log
            WHERE stream = _stream AND partition = _partition
              AND sequence > _deleted AND sequence <= _through
            ORDER BY sequence LIMIT _limit
        ))
        RETURNING sequence
    )
    SELECT count(*), max(sequence) INTO _count, _deleted FROM gone;

    IF _count > 0 THEN
        UPDATE "rheo".partitions SET deleted = _deleted
        WHERE stream = _stream AND partition = _partition;
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _delete_group(bigint, bigint, integer, boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_group(_id bigint, _group bigint, _limit integer, INOUT _done boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id;
    DELETE FROM "rheo".ledgers WHERE stream = _stream AND group_id = _group;
    DELETE FROM "rheo".dead WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "rheo".dead WHERE stream = _stream AND group_id = _group LIMIT _limit
    ));
    _done := NOT FOUND;
    DELETE FROM "rheo".tombstones WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "rheo".tombstones WHERE stream = _stream AND group_id = _group LIMIT _limit
    ));
    _done := _done AND NOT FOUND;
    CALL "rheo"._commit();
END $$;


--
-- Name: _delete_stream(bigint, text); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_stream(_id bigint, INOUT _captured text DEFAULT NULL::text)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id FOR UPDATE;
    SELECT min(relation::text) INTO _captured FROM "rheo"._captures WHERE stream = _stream;
    IF _captured IS NULL THEN
        UPDATE "rheo".streams SET name = NULL WHERE id = _id;
        PERFORM "rheo"._lock_heads(_stream);
        DELETE FROM "rheo".partitions WHERE stream = _stream;
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _erase(bigint, text, integer, timestamp with time zone, bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._erase(_id bigint, _key text, _limit integer, INOUT _from timestamp with time zone, INOUT _count bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id;
    -- No staged row can now slip into the log between the two updates.
    PERFORM "rheo"._lock_heads(_stream);
    UPDATE "rheo".staged SET format = 2, payload = ''
    WHERE stream = _stream AND key = _key AND format <> 2;

    WITH erased AS (
        UPDATE "rheo".log SET format = 2, payload = '' WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".log
            WHERE key = _key AND stream = _stream AND time >= coalesce(_from, '-infinity')
              AND format <> 2
            ORDER BY time, sequence LIMIT _limit
        ))
        RETURNING time
    )
    SELECT count(*), max(time) INTO _count, _from FROM erased;
    CALL "rheo"._commit();

    IF _count < _limit THEN
        CALL "rheo"._begin();
        UPDATE "rheo".dead SET format = 2, payload = ''
        WHERE stream = _stream AND key = _key AND format <> 2;
        CALL "rheo"._commit();
    END IF;
END $$;


--
-- Name: _extent(bigint, smallint, bigint[], bigint[], bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._extent(_id bigint, _partition smallint, _firsts bigint[], _lasts bigint[], _max_bytes bigint, OUT _stream integer, OUT _last bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    _bytes bigint;
    _row   record;
BEGIN
    _last := _lasts[cardinality(_lasts)];
    -- The two ends bound the size of all between them, which nearly always settles it.
    SELECT s.number, (
        SELECT bytes_before FROM "rheo".log
        WHERE stream = s.number AND partition = _partition AND sequence BETWEEN _firsts[1] AND _last
        ORDER BY sequence DESC LIMIT 1
    ) - (
        SELECT bytes_before FROM "rheo".log
        WHERE stream = s.number AND partition = _partition AND sequence BETWEEN _firsts[1] AND _last
        ORDER BY sequence LIMIT 1
    )
    INTO _stream, _bytes FROM "rheo".streams s WHERE s.id = _id AND s.name IS NOT NULL;

    IF _bytes >= _max_bytes THEN
        _bytes := 0;
        FOR _row IN
            SELECT l.* FROM unnest(_firsts, _lasts) r (low, high),
            LATERAL (
                SELECT sequence, octet_length(payload) AS bytes FROM "rheo".log
                WHERE stream = _stream AND partition = _partition
                  AND sequence BETWEEN r.low AND r.high
                ORDER BY sequence
            ) l
        LOOP
            _last := _row.sequence;
            _bytes := _bytes + _row.bytes;
            EXIT WHEN _bytes >= _max_bytes;
        END LOOP;
    END IF;
END $$;


--
-- Name: _field(smallint, bytea, text[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._field(_format smallint, _payload bytea, _path text[]) RETURNS double precision
    LANGUAGE plpgsql IMMUTABLE STRICT COST 1000
    AS $$
DECLARE
    _value jsonb;
BEGIN
    IF _format <> 0 THEN
        RETURN NULL;
    END IF;
    _value := "rheo"._jsonb(_payload);
    IF _value IS NULL THEN
        RETURN 'NaN';
    END IF;
    _value := _value #> _path;
    RETURN CASE
        WHEN _value IS NULL THEN NULL
        WHEN jsonb_typeof(_value) = 'string' THEN "rheo"._text_place(_value #>> '{}')
        WHEN jsonb_typeof(_value) <> 'number' THEN 'Infinity'::float8
        -- The cast fails on what is too small for a double, as on what is too large.
        WHEN abs(_value::numeric) < 1e-305 THEN 0
        ELSE least(greatest(_value::numeric, -1e301), 1e301)::float8
    END;
END $$;


--
-- Name: _field_index(integer, text[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._field_index(_stream integer, _path text[]) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT format('log_field_%s_%s', _stream,
                  left(encode(sha256(convert_to(_path::text, 'UTF8')), 'hex'), 24))
$$;


--
-- Name: _hash(text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._hash(_text text) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
    SELECT ('x' || encode(substr(sha256(convert_to(_text, 'UTF8')), 1, 4), 'hex'))::bit(32)::bigint
$$;


--
-- Name: _headers_fault(jsonb); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._headers_fault(_headers jsonb) RETURNS text
    LANGUAGE plpgsql STABLE STRICT
    AS $$
BEGIN
    IF jsonb_typeof(_headers) <> 'object' THEN
        RETURN 'the headers must be a JSON object of strings';
    END IF;
    RETURN (
        SELECT coalesce(
            min(format('the header %s must be a string', to_json(key)))
                FILTER (WHERE jsonb_typeof(_headers -> key) <> 'string'),
            min("rheo"._text_fault('a header''s name', key, 512)),
            CASE
                WHEN count(*) > 64 THEN format('the event has %s headers; the limit is 64', count(*))
                WHEN sum(octet_length(key || value)) > 16384 THEN format(
                    'the headers have %s bytes; the limit is 16384', sum(octet_length(key || value))
                )
            END
        )
        FROM jsonb_each_text(_headers)
    );
END $$;


--
-- Name: _horizon(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._horizon(OUT next_xid bigint, OUT running_xids bigint[]) RETURNS SETOF record
    LANGUAGE sql STABLE ROWS 1
    AS $$
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
           ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint)
$$;


--
-- Name: _jsonb(bytea); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._jsonb(_payload bytea) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE STRICT
    AS $$
BEGIN
    RETURN convert_from(_payload, 'UTF8')::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END $$;


--
-- Name: _key_columns(regclass); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._key_columns(_table regclass) RETURNS text[]
    LANGUAGE sql STABLE
    AS $$
    SELECT array_agg(a.attname::text ORDER BY k.n)
    FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k (number, n), pg_attribute a
    WHERE c.conrelid = _table AND c.contype = 'p' AND NOT c.condeferrable
      AND a.attrelid = _table AND a.attnum = k.number
$$;


--
-- Name: _key_last(integer, text, bigint, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._key_last(_stream integer, _key text, _floor bigint, _expected bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    _above bigint;
    _last  bigint;
BEGIN
    FOREACH _above IN ARRAY ARRAY[greatest(_floor, _expected - 1), _floor] LOOP
        SELECT max(sequence) INTO _last FROM (
            SELECT sequence FROM "rheo".log
            WHERE key = _key AND stream = _stream AND sequence > _above
            ORDER BY time, sequence
        ) of_key;
        EXIT WHEN _last IS NOT NULL OR _above = _floor;
    END LOOP;
    RETURN _last;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: dead; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.dead (
    group_id bigint NOT NULL,
    sequence bigint NOT NULL,
    death bigint NOT NULL,
    attempts bigint NOT NULL,
    died_at timestamp with time zone NOT NULL,
    "time" timestamp with time zone NOT NULL,
    recorded_at timestamp with time zone NOT NULL,
    stream integer NOT NULL,
    partition smallint NOT NULL,
    format smallint NOT NULL,
    reason text NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    payload bytea NOT NULL,
    key text COLLATE pg_catalog."C",
    correlation text COLLATE pg_catalog."C",
    causation text COLLATE pg_catalog."C",
    producer text COLLATE pg_catalog."C",
    schema text COLLATE pg_catalog."C",
    headers text COLLATE pg_catalog."C"
);


--
-- Name: _list_dead(bigint, bigint, smallint, bigint, bigint, bigint, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._list_dead(_id bigint, _group bigint, _partition smallint, _sequence bigint, _death bigint, _limit bigint, _max_bytes bigint) RETURNS SETOF rheo.dead
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
    _row    "rheo".dead;
    _bytes  bigint := 0;
BEGIN
    FOR _row IN
        SELECT * FROM "rheo".dead
        WHERE stream = _stream AND group_id = _group
          AND (partition, sequence, death) > (_partition, _sequence, _death)
        ORDER BY partition, sequence, death LIMIT _limit
    LOOP
        RETURN NEXT _row;
        _bytes := _bytes + octet_length(_row.payload);
        EXIT WHEN _bytes >= _max_bytes;
    END LOOP;
END $$;


--
-- Name: _lock_checkpoint(text, text, integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._lock_checkpoint(_stream text, _name text, _idle_ms integer) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE
    _ text;
    _checkpoint bytea;
    _lock_timeout text := current_setting('lock_timeout');
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        _ := set_config('synchronous_commit', 'on', true);
    END IF;
    -- A frozen client would keep the lock for ever.
    _ := set_config('idle_in_transaction_session_timeout', _idle_ms::text, true)
      || set_config('lock_timeout', '5s', true);
    INSERT INTO "rheo".checkpoints (stream_name, name) VALUES (_stream, _name) ON CONFLICT DO NOTHING;
    SELECT checkpoint INTO _checkpoint FROM "rheo".checkpoints
    WHERE stream_name = _stream AND name = _name FOR NO KEY UPDATE;
    _ := set_config('lock_timeout', _lock_timeout, true);
    RETURN _checkpoint;
END $$;


--
-- Name: _lock_heads(integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._lock_heads(_stream integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM "rheo".partitions WHERE stream = _stream ORDER BY partition FOR NO KEY UPDATE;
    RETURN FOUND;
END $$;


--
-- Name: log; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.log (
    sequence bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    recorded_at timestamp with time zone NOT NULL,
    bytes_before bigint NOT NULL,
    bytes integer NOT NULL,
    stream integer NOT NULL,
    partition smallint NOT NULL,
    format smallint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    payload bytea NOT NULL,
    key text COLLATE pg_catalog."C",
    correlation text COLLATE pg_catalog."C",
    causation text COLLATE pg_catalog."C",
    producer text COLLATE pg_catalog."C",
    schema text COLLATE pg_catalog."C",
    headers text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_analyze_scale_factor='0.05');


--
-- Name: _marks(bigint, smallint[], bigint[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._marks(_id bigint, _partitions smallint[], _sequences bigint[]) RETURNS SETOF rheo.log
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    RETURN QUERY
    SELECT l.* FROM unnest(_partitions, _sequences) p (partition, sequence),
    LATERAL (
        SELECT * FROM "rheo".log
        WHERE stream = _stream AND partition = p.partition
          AND sequence BETWEEN p.sequence AND p.sequence
        ORDER BY sequence LIMIT 1
    ) l;
END $$;


--
-- Name: _move_and_write(bigint, rheo._batch, smallint[], integer[], bigint[], bigint[], timestamp with time zone[], text, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._move_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint) RETURNS rheo._written
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
    _result "rheo"._written;
BEGIN
    IF _stream IS NULL THEN
        _result.outcome := 'gone';
    ELSIF "rheo"._move_staged(_stream) = 'some' THEN
        _result.outcome := 'again';
    ELSIF cardinality(_touched) = 0 THEN
        _result.outcome := 'stored';
    ELSE
        _result := "rheo"._write(
            _stream, _events, _touched, _ranks, _offsets, _pins, _pinned_at, _key, _expected
        );
    END IF;
    RETURN _result;
END $$;


--
-- Name: _move_staged(integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._move_staged(_stream integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- About a fifth of a second's work, for which other writers wait.
    _max_rows  CONSTANT integer := 10000;
    _max_bytes CONSTANT integer := 16 << 20;
    _rows      tid[];
    _next_xid  bigint;
    _running   bigint[];
    _all       boolean;
    _events    "rheo"._batch;
    _touched   smallint[];
BEGIN
    IF cardinality("rheo"._unmoved(_stream, 1)) = 0 THEN
        RETURN 'none';
    ELSIF NOT "rheo"._lock_heads(_stream) THEN
        RETURN 'none';
    END IF;

    -- One statement, so that the rows are exactly those that the new horizon can see.
    SELECT "rheo"._unmoved(_stream, _max_rows + 1), next_xid, running_xids
    INTO _rows, _next_xid, _running FROM "rheo"._horizon();
    _all := cardinality(_rows) <= _max_rows;
    IF cardinality(_rows) = 0 THEN
        RETURN 'all';
    ELSIF NOT _all THEN
        _rows := ARRAY(
            SELECT ctid FROM "rheo".staged WHERE stream = _stream ORDER BY serial LIMIT _max_rows
        );
    END IF;

    SELECT array_agg(ctid), _all AND count(*) = cardinality(_rows) INTO _rows, _all
    FROM (
        SELECT ctid, sum(octet_length(payload) + coalesce(octet_length(headers), 0)) OVER (
            ORDER BY serial ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS before
        FROM "rheo".staged WHERE ctid = ANY (_rows)
    ) sized
    WHERE coalesce(before, 0) < _max_bytes;

    SELECT array_agg(partition), array_agg(id), array_agg(type), array_agg(key), array_agg(time),
           array_agg(format), array_agg(payload), array_agg(correlation), array_agg(causation),
           array_agg(producer), array_agg(schema), array_agg(headers)
    INTO _events
    FROM (
        SELECT * FROM (
            SELECT DISTINCT ON (id, partition) * FROM "rheo".staged WHERE ctid = ANY (_rows)
            ORDER BY id, partition, serial
        ) firsts
        ORDER BY serial
    ) ordered;
    DELETE FROM "rheo".staged WHERE ctid = ANY (_rows);

    _touched := ARRAY(SELECT DISTINCT unnest(_events.partitions) ORDER BY 1);
    PERFORM "rheo"._write(_stream, _events, _touched, NULL, NULL, NULL, NULL, NULL, NULL);
    IF NOT _all THEN
        RETURN 'some';
    END IF;

    -- Replaced, not updated: the newest is then first in the index, however many a snapshot keeps.
    DELETE FROM "rheo".horizons WHERE ctid = (
        SELECT ctid FROM "rheo".horizons WHERE stream = _stream
        ORDER BY server_started DESC, next_xid DESC LIMIT 1
    );
    INSERT INTO "rheo".horizons VALUES (_stream, pg_postmaster_start_time(), _next_xid, _running);
    RETURN 'all';
END $$;


--
-- Name: _new_id(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._new_id() RETURNS text
    LANGUAGE sql
    AS $$
    SELECT (
        lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
        || '7' || substr(gen_random_uuid()::text, 16)
    )::uuid::text
$$;


--
-- Name: _on_primary(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._on_primary() RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this server is a standby, and may be behind';
    END IF;
    RETURN true;
END $$;


--
-- Name: _prune_inbox(text, text, integer, bigint, double precision, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._prune_inbox(_stream text, _group text, _partition integer, _frontier bigint, _keep_seconds double precision, _limit bigint) RETURNS bigint
    LANGUAGE sql
    AS $$
    WITH removed AS (
        DELETE FROM "rheo".inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".inbox
            WHERE stream_name = _stream AND group_name = _group AND partition = _partition
              AND sequence <= _frontier AND extract(epoch FROM now() - noted_at) >= _keep_seconds
            LIMIT _limit
        )) RETURNING 1
    )
    SELECT count(*) FROM removed;
$$;


--
-- Name: _purge_stream(integer, integer, smallint, bigint, boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._purge_stream(_stream integer, _limit integer, INOUT _partition smallint, INOUT _sequence bigint, INOUT _done boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _last record;
BEGIN
    CALL "rheo"._begin();
    _done := false;
    -- Two purges take turns, so that neither takes the other's rows for the end.
    PERFORM FROM "rheo".streams WHERE number = _stream AND name IS NULL FOR UPDATE;
    <<step>>
    BEGIN
        _done := NOT FOUND;
        EXIT step WHEN _done;

        WITH gone AS (
            DELETE FROM "rheo".log WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM "rheo".log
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

        DELETE FROM "rheo".dead
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM "rheo".dead WHERE stream = _stream LIMIT _limit));
        EXIT step WHEN FOUND;

        DELETE FROM "rheo".tombstones WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".tombstones WHERE stream = _stream LIMIT _limit
        ));
        EXIT step WHEN FOUND;

        -- A transaction that outlived an earlier purge may have left staged rows too.
        DELETE FROM "rheo".staged WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".staged
            WHERE stream = _stream OR stream NOT IN (SELECT number FROM "rheo".streams)
            LIMIT _limit
        ));
        EXIT step WHEN FOUND;

        DELETE FROM "rheo".ledgers WHERE stream = _stream;
        DELETE FROM "rheo".horizons WHERE stream = _stream;
        DELETE FROM "rheo".streams WHERE number = _stream;
        _done := true;
    END;
    CALL "rheo"._commit();
END $$;


--
-- Name: _put_dead(rheo._batch, bigint, bigint, bigint[], timestamp with time zone[], bigint[], bigint[], text[], timestamp with time zone[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._put_dead(_events rheo._batch, _id bigint, _group bigint, _sequences bigint[], _recorded timestamp with time zone[], _deaths bigint[], _attempts bigint[], _reasons text[], _died timestamp with time zone[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    -- The lock keeps rows from arriving after a purge has passed.
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    IF FOUND THEN
        PERFORM pg_advisory_xact_lock_shared(_group);
        INSERT INTO "rheo".dead (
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
            SELECT FROM "rheo".tombstones t
            WHERE t.stream = _stream AND t.group_id = _group AND t.partition = letter.partition
              AND t.sequence = letter.sequence AND t.death = letter.death
            -- Keeps it a probe for each letter. A join could read all the group's tombstones.
            OFFSET 0
        )
        ON CONFLICT DO NOTHING;
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _remove_capture(regclass); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._remove_capture(_table regclass)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "rheo"._begin();
    SET LOCAL lock_timeout = '500ms';
    EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', "rheo"._trigger_name('rows'), _table);
    EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', "rheo"._trigger_name('truncate'), _table);
    CALL "rheo"._commit();
END $$;


--
-- Name: _remove_dead(bigint, bigint, smallint[], bigint[], bigint[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._remove_dead(_id bigint, _group bigint, _partitions smallint[], _sequences bigint[], _deaths bigint[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    IF FOUND THEN
        PERFORM pg_advisory_xact_lock(_group);
        FOR _n IN 1..cardinality(_deaths) LOOP
            DELETE FROM "rheo".dead
            WHERE stream = _stream AND group_id = _group AND partition = _partitions[_n]
              AND sequence = _sequences[_n] AND death = _deaths[_n];
        END LOOP;
        INSERT INTO "rheo".tombstones (stream, group_id, partition, sequence, death)
        SELECT _stream, _group, unnest(_partitions), unnest(_sequences), unnest(_deaths)
        ON CONFLICT DO NOTHING;
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _scan(bigint, smallint, bigint[], bigint[], bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._scan(_id bigint, _partition smallint, _firsts bigint[], _lasts bigint[], _max_bytes bigint) RETURNS SETOF rheo.log
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET work_mem TO '32MB'
    AS $$
BEGIN
    RETURN QUERY SELECT * FROM "rheo"._stream_rows(_id, _partition, _firsts, _lasts, _max_bytes);
END $$;


--
-- Name: _select(bigint, text, boolean, text[], bigint[], timestamp with time zone[], double precision[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._select(_id bigint, _query text, _sort boolean, _texts text[], _integers bigint[], _times timestamp with time zone[], _floats double precision[]) RETURNS SETOF rheo.log
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET work_mem TO '32MB'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    PERFORM set_config('enable_sort', _sort::text, true);
    RETURN QUERY EXECUTE _query USING _stream, _texts, _integers, _times, _floats;
END $$;


--
-- Name: _snapshot(bigint, text, bigint, bigint[], boolean, bigint, text, bigint, bytea, timestamp with time zone, bigint[], bigint, bigint[], smallint[], bigint[], bytea[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._snapshot(_id bigint, _ledgers_of text, _group bigint, _known bigint[], INOUT _primary boolean, INOUT _through bigint, INOUT _moved text DEFAULT NULL::text, INOUT _tag bigint DEFAULT NULL::bigint, INOUT _catalog bytea DEFAULT NULL::bytea, INOUT _now timestamp with time zone DEFAULT NULL::timestamp with time zone, INOUT _heads bigint[] DEFAULT NULL::bigint[], INOUT _staged bigint DEFAULT NULL::bigint, INOUT _groups bigint[] DEFAULT NULL::bigint[], INOUT _partitions smallint[] DEFAULT NULL::smallint[], INOUT _tags bigint[] DEFAULT NULL::bigint[], INOUT _ledgers bytea[] DEFAULT NULL::bytea[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    _primary := CASE WHEN _primary THEN "rheo"._on_primary() ELSE NOT pg_is_in_recovery() END;
    CALL "rheo"._begin();
    IF current_setting('transaction_read_only') = 'off'
       AND has_table_privilege('"rheo".staged'::regclass, 'DELETE')
    THEN
        SELECT number, "rheo"._move_staged(number) INTO _stream, _moved
        FROM "rheo".streams WHERE id = _id;
        IF _moved = 'some' THEN
            _through := coalesce(_through, (
                SELECT serial FROM "rheo".staged WHERE stream = _stream ORDER BY serial DESC LIMIT 1
            ));
            PERFORM FROM "rheo".staged WHERE stream = _stream AND serial <= _through
            ORDER BY serial DESC LIMIT 1;
            _moved := CASE WHEN FOUND THEN 'some' ELSE 'enough' END;
        END IF;
        IF _moved <> 'none' THEN
            CALL "rheo"._commit();
            IF _moved = 'some' THEN
                RETURN;
            END IF;
            CALL "rheo"._begin();
        END IF;
    END IF;

    SELECT s.tag, CASE WHEN s.tag = ANY (_known) THEN '' ELSE s.catalog END, clock_timestamp(),
           ARRAY(SELECT sequence FROM "rheo"._heads WHERE stream = s.number ORDER BY partition),
           CASE WHEN _moved IN ('none', 'all')
               THEN 0 ELSE (SELECT count(*) FROM "rheo".staged WHERE stream = s.number)
           END,
           chosen.*
    INTO _tag, _catalog, _now, _heads, _staged, _groups, _partitions, _tags, _ledgers
    FROM "rheo".streams s,
    LATERAL (
        SELECT array_agg(group_id), array_agg(partition), array_agg(tag),
               array_agg(CASE WHEN tag = ANY (_known) THEN '' ELSE ledger END)
        FROM (
            SELECT group_id, partition, tag, ledger FROM "rheo".ledgers
            WHERE _ledgers_of = 'all' AND stream = s.number
            UNION ALL
            SELECT live.* FROM generate_series(0, s.partitions - 1) n,
            LATERAL (
                SELECT group_id, partition, tag, ledger FROM "rheo".ledgers
                WHERE stream = s.number AND group_id = _group AND partition = n::smallint
                ORDER BY era DESC LIMIT 1
            ) live
            WHERE _ledgers_of = 'group'
        ) wanted
    ) chosen
    WHERE s.id = _id AND s.name IS NOT NULL;
END $$;


--
-- Name: _stage(rheo._batch, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._stage(_events rheo._batch, _id bigint) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    -- An error would abort the caller's transaction.
    IF _stream IS NULL THEN
        RETURN NULL;
    END IF;
    INSERT INTO "rheo".staged (
        stream, partition, id, type, key, time, format, payload, correlation, causation, producer,
        schema, headers
    )
    SELECT _stream, unnest(_events.partitions), unnest(_events.ids), unnest(_events.types),
           unnest(_events.keys), unnest(_events.times), unnest(_events.formats),
           unnest(_events.payloads), unnest(_events.correlations), unnest(_events.causations),
           unnest(_events.producers), unnest(_events.schemas), unnest(_events.headers);
    RETURN pg_current_xact_id()::text::bigint;
END $$;


--
-- Name: _stage_change(jsonb, text, rheo._version, rheo._version, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._stage_change(_settings jsonb, _type text, _old rheo._version, _new rheo._version, _backfill boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
       OR "rheo"._too_deep(_payload)
    THEN
        _payload := format(
            '{"old":%s,"new":%s,"oversized":true}',
            coalesce(_old.key_columns, 'null'), coalesce(_new.key_columns, 'null')
        );
    END IF;
    INSERT INTO "rheo".staged (stream, partition, id, type, key, time, format, payload, headers)
    VALUES (
        (_settings ->> 'stream')::integer, "rheo"._hash(_key) % (_settings ->> 'partitions')::integer,
        "rheo"._new_id(), _type, _key, clock_timestamp(), 0, convert_to(_payload, 'UTF8'), _headers
    );
END $$;


--
-- Name: _stage_truncate(jsonb); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._stage_truncate(_settings jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _count integer := _settings ->> 'partitions';
    _left  integer[] := ARRAY(SELECT generate_series(0, _count - 1));
    _id    text;
    _at    integer;
BEGIN
    WHILE cardinality(_left) > 0 LOOP
        _id := "rheo"._new_id();
        _at := "rheo"._hash(_id) % _count;
        CONTINUE WHEN _at <> ALL (_left);
        _left := array_remove(_left, _at);
        INSERT INTO "rheo".staged (stream, partition, id, type, time, format, payload, headers)
        VALUES (
            (_settings ->> 'stream')::integer, _at, _id, 'truncate', clock_timestamp(), 0,
            '{"old":null,"new":null}', _settings ->> 'headers'
        );
    END LOOP;
END $$;


--
-- Name: _stream_rows(bigint, smallint, bigint[], bigint[], bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._stream_rows(_id bigint, _partition smallint, _firsts bigint[], _lasts bigint[], _max_bytes bigint) RETURNS SETOF rheo.log
    LANGUAGE sql STABLE
    AS $$
    SELECT l.*
    FROM "rheo"._extent(_id, _partition, _firsts, _lasts, _max_bytes) e,
         unnest(_firsts, _lasts) r (low, high),
    LATERAL (
        SELECT * FROM "rheo".log
        WHERE stream = e._stream AND partition = _partition
          AND sequence BETWEEN r.low AND least(r.high, e._last)
        -- A limit that the planner cannot know makes it favour the index, which needs no sort.
        ORDER BY sequence LIMIT r.high
    ) l
$$;


--
-- Name: _swap_catalog(bigint, bigint, bigint[], text, bigint, bytea, boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._swap_catalog(_id bigint, _expected bigint, _floors bigint[], _groups text, INOUT _tag bigint, INOUT _catalog bytea, INOUT _applied boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    UPDATE "rheo".streams SET tag = _tag, catalog = _catalog, groups = _groups::jsonb
    WHERE id = _id AND tag = _expected AND name IS NOT NULL
    RETURNING number INTO _stream;
    _applied := FOUND;
    _catalog := NULL;

    IF NOT _applied THEN
        SELECT tag, catalog INTO _tag, _catalog
        FROM "rheo".streams WHERE id = _id AND name IS NOT NULL;
    ELSIF EXISTS (
        SELECT FROM "rheo".partitions WHERE stream = _stream AND floor <> _floors[partition + 1]
    ) THEN
        PERFORM "rheo"._lock_heads(_stream);
        UPDATE "rheo".partitions p
        SET floor = _floors[p.partition + 1],
            (recorded_at, bytes) = (
                SELECT coalesce(max(last.recorded_at), p.recorded_at),
                       coalesce(max(last.bytes_before + last.bytes), p.bytes)
                FROM (
                    SELECT l.recorded_at, l.bytes_before, l.bytes FROM "rheo".log l
                    WHERE l.stream = p.stream AND l.partition = p.partition
                      AND l.sequence > p.floor AND l.sequence <= _floors[p.partition + 1]
                    ORDER BY l.sequence DESC LIMIT 1
                ) last
            )
        WHERE p.stream = _stream AND p.floor <> _floors[p.partition + 1];
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _swap_ledger(bigint, bigint, smallint, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bytea, boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._swap_ledger(_id bigint, _group bigint, _partition smallint, _expected bigint, _epoch bigint, _cursor bigint, _frontier bigint, _unsettled bigint, _in_flight bigint, INOUT _tag bigint, INOUT _ledger bytea, INOUT _applied boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id AND name IS NOT NULL;
    IF _expected IS NOT NULL THEN
        UPDATE "rheo".ledgers
        SET tag = _tag, ledger = _ledger, epoch = _epoch, cursor = _cursor, frontier = _frontier,
            unsettled = _unsettled, in_flight = _in_flight, swaps = swaps + 1, era = swaps / 64
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND tag = _expected
          AND era = (
              SELECT era FROM "rheo".ledgers
              WHERE stream = _stream AND group_id = _group AND partition = _partition
              ORDER BY era DESC LIMIT 1
          );
    ELSE
        -- The key includes the era, so it is the head's lock that keeps out a second creator.
        PERFORM FROM "rheo".partitions WHERE stream = _stream AND partition = _partition
        FOR NO KEY UPDATE;
        IF FOUND THEN
            INSERT INTO "rheo".ledgers (
                stream, group_id, partition, tag, ledger, epoch, cursor, frontier, unsettled,
                in_flight
            )
            SELECT _stream, _group, _partition, _tag, _ledger, _epoch, _cursor, _frontier,
                   _unsettled, _in_flight
            WHERE NOT EXISTS (
                SELECT FROM "rheo".ledgers
                WHERE stream = _stream AND group_id = _group AND partition = _partition
            );
        END IF;
    END IF;
    _applied := FOUND;
    _ledger := NULL;

    IF NOT _applied THEN
        SELECT tag, ledger INTO _tag, _ledger FROM "rheo".ledgers
        WHERE stream = _stream AND group_id = _group AND partition = _partition
        ORDER BY era DESC LIMIT 1;
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _text_fault(text, text, integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._text_fault(_what text, _text text, _limit integer) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE
        WHEN _text = '' THEN _what || ' is empty'
        WHEN octet_length(_text) > _limit
            THEN format('%s has %s bytes; the limit is %s', _what, octet_length(_text), _limit)
    END
$$;


--
-- Name: _text_place(text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._text_place(_text text) RETURNS double precision
    LANGUAGE sql STABLE
    AS $$
    SELECT 1e303::float8 + 1e293::float8 * "rheo"._hash(_text)
$$;


--
-- Name: _too_deep(text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._too_deep(_json text) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    _left text COLLATE "C" := _json;
BEGIN
    IF octet_length(_left) - octet_length(replace(replace(_left, '{', ''), '[', '')) <= 64 THEN
        RETURN false;
    END IF;
    _left := replace(replace(_left, E'\\\\', ''), E'\\"', '');
    _left := translate(regexp_replace(_left, '"[^"]*"|[^][{}"]+', '', 'g'), '{}', '[]');
    -- Only brackets are left, and each pass takes the innermost away.
    FOR _level IN 1..64 LOOP
        _left := replace(_left, '[]', '');
    END LOOP;
    RETURN _left <> '';
END $$;


--
-- Name: _trigger_name(text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._trigger_name(_kind text) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT format('0_rheo_%s_%s', _kind, to_hex("rheo"._hash('"rheo".')))
$$;


--
-- Name: _unmoved(integer, integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._unmoved(_stream integer, _limit integer) RETURNS tid[]
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    _seen "rheo".horizons;
BEGIN
    -- A standby has no unlogged tables. A write must get past here, to be refused as read-only.
    IF NOT pg_is_in_recovery() THEN
        SELECT * INTO _seen FROM "rheo".horizons
        WHERE stream = _stream AND server_started = pg_postmaster_start_time()
        ORDER BY next_xid DESC LIMIT 1;
    END IF;
    IF NOT FOUND THEN
        RETURN ARRAY(SELECT ctid FROM "rheo".staged WHERE stream = _stream LIMIT _limit);
    END IF;

    RETURN ARRAY(
        SELECT s.ctid
        FROM "rheo"._horizon() now,
        LATERAL (
            SELECT xid - 1, xid + 1 FROM unnest(_seen.running_xids) xid
            WHERE xid <> ALL (now.running_xids)
            UNION ALL
            -- The gaps between those still running, which a snapshot lists in order.
            SELECT lag(xid, 1, _seen.next_xid - 1) OVER (), xid
            FROM unnest(now.running_xids || now.next_xid) xid
            WHERE xid >= _seen.next_xid
        ) ended (after, before),
        LATERAL (
            SELECT ctid FROM "rheo".staged
            WHERE stream = _stream AND xid > ended.after AND xid < ended.before
            ORDER BY xid
        ) s
        LIMIT _limit
    );
END $$;


--
-- Name: _version_of(jsonb, regclass, anyelement); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._version_of(_settings jsonb, _table regclass, _row anyelement) RETURNS rheo._version
    LANGUAGE plpgsql
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    AS $_$
DECLARE
    _version "rheo"._version;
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
        _key := coalesce("rheo"._key_columns(_table), '{}');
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
END $_$;


--
-- Name: _write(integer, rheo._batch, smallint[], integer[], bigint[], bigint[], timestamp with time zone[], text, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._write(_stream integer, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint) RETURNS rheo._written
    LANGUAGE plpgsql
    AS $$
DECLARE
    _result   "rheo"._written;
    _head     record;
    -- These four, like _result.heads, are indexed by partition plus one.
    _heads    bigint[] := array_fill(0, ARRAY[_touched[cardinality(_touched)] + 1]);
    _floors   bigint[] := _heads;
    _bytes    bigint[] := _heads;
    _recorded timestamptz[] := array_fill(now(), ARRAY[cardinality(_heads)]);
    _now      timestamptz;
    _guessing boolean := _ranks IS NOT NULL;
    _trimmed  tid[];
BEGIN
    PERFORM FROM "rheo".partitions WHERE stream = _stream AND partition = ANY (_touched)
    ORDER BY partition FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        _result.outcome := 'gone';
        RETURN _result;
    END IF;

    -- A statement of its own, whose snapshot is taken after the wait for the locks.
    _now := clock_timestamp();
    FOR _head IN SELECT * FROM "rheo"._heads WHERE stream = _stream AND partition = ANY (_touched)
    LOOP
        _heads[_head.partition + 1] := _head.sequence;
        _floors[_head.partition + 1] := _head.floor;
        _bytes[_head.partition + 1] := _head.bytes;
        _recorded[_head.partition + 1] := greatest(_now, _head.recorded_at);
    END LOOP;
    _result.heads := _heads;

    LOOP
        IF NOT _guessing THEN
            SELECT array_agg(stored ORDER BY n), array_agg(rank ORDER BY n),
                   array_agg(before ORDER BY n), array_agg(ctid) FILTER (WHERE trimmed)
            INTO _result.stored, _ranks, _offsets, _trimmed
            FROM (
                SELECT e.n, copy.ctid, NOT copy.retained AS trimmed,
                       CASE WHEN copy.retained THEN copy.sequence END AS stored,
                       CASE WHEN copy.retained IS NOT TRUE THEN
                           count(*) FILTER (WHERE copy.retained IS NOT TRUE) OVER earlier
                       END AS rank,
                       sum(e.bytes) FILTER (WHERE copy.retained IS NOT TRUE) OVER earlier
                           - e.bytes AS before
                FROM (
                    SELECT generate_subscripts(_events.ids, 1) AS n, unnest(_events.ids) AS id,
                           unnest(_events.partitions) AS partition,
                           octet_length(unnest(_events.payloads)) AS bytes
                ) e
                LEFT JOIN LATERAL (
                    SELECT l.ctid, l.sequence, l.sequence > _floors[e.partition + 1] AS retained
                    FROM "rheo".log l
                    -- With = the planner would drop the ORDER BY, and be free to use any index.
                    WHERE l.id BETWEEN e.id AND e.id
                      AND l.stream = _stream AND l.partition = e.partition
                    ORDER BY l.id LIMIT 1
                ) copy ON true
                WINDOW earlier AS (PARTITION BY e.partition ORDER BY e.n ROWS UNBOUNDED PRECEDING)
            ) planned;

            IF _key IS NOT NULL THEN
                _result.key_last := "rheo"._key_last(_stream, _key, _floors[_touched[1] + 1], _expected);
                IF _result.key_last IS DISTINCT FROM _expected
                   AND array_position(_result.stored, NULL) IS NOT NULL
                   AND (_result.key_last = ANY (_result.stored)) IS NOT TRUE
                THEN
                    _result.outcome := 'refused';
                    RETURN _result;
                END IF;
            END IF;

            IF _pins IS NOT NULL AND EXISTS (
                SELECT FROM unnest(_pins, _result.stored, _ranks, _events.partitions)
                    AS e (pin, stored, rank, partition)
                WHERE e.pin <> coalesce(e.stored, _heads[e.partition + 1] + e.rank)
            ) THEN
                _result.outcome := 'refused';
                RETURN _result;
            END IF;

            -- A trimmed row is no duplicate, but until it is deleted it holds its id.
            IF _trimmed IS NOT NULL THEN
                DELETE FROM "rheo".log WHERE ctid = ANY (_trimmed);
            END IF;
        END IF;

        BEGIN
            INSERT INTO "rheo".log (
                stream, partition, sequence, recorded_at, bytes_before, bytes, id, type, key, time,
                format, payload, correlation, causation, producer, schema, headers
            )
            SELECT _stream, e.partition, _heads[e.partition + 1] + e.rank,
                   coalesce(e.pinned_at, _recorded[e.partition + 1]),
                   _bytes[e.partition + 1] + e.before, octet_length(e.payload), e.id, e.type, e.key,
                   e.time, e.format, e.payload, e.correlation, e.causation, e.producer, e.schema,
                   e.headers
            FROM (
                -- In a select list the arrays are read in step. In FROM, each would be copied.
                SELECT unnest(_ranks), unnest(_offsets), unnest(_pinned_at),
                       unnest(_events.partitions), unnest(_events.ids), unnest(_events.types),
                       unnest(_events.keys), unnest(_events.times), unnest(_events.formats),
                       unnest(_events.payloads), unnest(_events.correlations),
                       unnest(_events.causations), unnest(_events.producers),
                       unnest(_events.schemas), unnest(_events.headers)
            ) e (
                rank, before, pinned_at, partition, id, type, key, time, format, payload,
                correlation, causation, producer, schema, headers
            )
            WHERE e.rank IS NOT NULL;
            _result.outcome := 'stored';
            RETURN _result;
        EXCEPTION WHEN unique_violation THEN
            IF NOT _guessing THEN
                RAISE;
            END IF;
            _guessing := false;
        END;
    END LOOP;
END $$;


--
-- Name: append(text, text, bytea, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.append(stream text, type text, payload bytea, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_stage($1, $2, NULL, $3, $4, $5, $6, $7, $8, $9, $10, $11)
            $_$;


--
-- Name: append(text, text, json, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.append(stream text, type text, payload json, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_stage($1, $2, $3::text, NULL, $4, $5, $6, $7, $8, $9, $10, $11)
            $_$;


--
-- Name: append(text, text, jsonb, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.append(stream text, type text, payload jsonb, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_stage($1, $2, $3::text, NULL, $4, $5, $6, $7, $8, $9, $10, $11)
            $_$;


--
-- Name: append(text, text, text, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.append(stream text, type text, payload text, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_stage($1, $2, $3::text, NULL, $4, $5, $6, $7, $8, $9, $10, $11)
            $_$;


--
-- Name: grant_access(name, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.grant_access(role name, access text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _tables CONSTANT text := '"rheo".streams, "rheo".partitions, "rheo".log, "rheo".staged, '
        '"rheo".horizons, "rheo".ledgers, "rheo".dead, "rheo".tombstones, "rheo".checkpoints, "rheo".inbox';
    _views CONSTANT text := '"rheo".events, "rheo".lag, "rheo".dead_letters, "rheo"._heads, '
        '"rheo"._field_indexes, "rheo"._captures';
BEGIN
    IF (access IN ('append', 'read', 'all')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('access must be ''append'', ''read'' or ''all'', not %L', access);
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', rtrim('"rheo".', '.'), role);
    EXECUTE format('GRANT SELECT ON "rheo".streams TO %I', role);
    IF access IN ('append', 'all') THEN
        EXECUTE format(
            'GRANT EXECUTE ON FUNCTION "rheo"._move_and_write, "rheo"._stage, "rheo"._check_and_stage '
            'TO %I', role
        );
    END IF;
    IF access IN ('read', 'all') THEN
        EXECUTE format('GRANT SELECT ON %s, %s TO %I', _tables, _views, role);
    END IF;
    IF access = 'all' THEN
        EXECUTE format('GRANT INSERT, UPDATE, DELETE ON %s TO %I', _tables, role);
        EXECUTE format('GRANT EXECUTE ON FUNCTION "rheo"._capture TO %I', role);
    END IF;
END $$;


--
-- Name: _captures; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo._captures AS
 SELECT triggers.relation,
    triggers.trigger,
    ((triggers.settings ->> 'stream'::text))::integer AS stream,
    triggers.settings
   FROM ( SELECT (t.tgrelid)::regclass AS relation,
            t.tgname AS trigger,
            (convert_from(substr(t.tgargs, 1, (length(t.tgargs) - 1)), 'UTF8'::name))::jsonb AS settings
           FROM (pg_trigger t
             JOIN pg_proc f ON ((f.oid = t.tgfoid)))
          WHERE ((f.proname = '_capture'::name) AND (f.pronamespace = ( SELECT pg_class.relnamespace
                   FROM pg_class
                  WHERE (pg_class.oid = ('rheo.log'::regclass)::oid))) AND (((t.tgtype)::integer & 32) <> 0))
         OFFSET 0) triggers;


--
-- Name: _field_indexes; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo._field_indexes AS
 SELECT (c.relname)::text AS name,
    split_part((c.relname)::text, '_'::text, 3) AS stream,
    i.indisvalid AS valid
   FROM (pg_index i
     JOIN pg_class c ON ((c.oid = i.indexrelid)))
  WHERE ((i.indrelid = ('rheo.log'::regclass)::oid) AND starts_with((c.relname)::text, 'log_field_'::text));


--
-- Name: streams; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.streams (
    id bigint NOT NULL,
    number integer NOT NULL,
    name text COLLATE pg_catalog."C",
    partitions integer NOT NULL,
    max_payload integer NOT NULL,
    tag bigint NOT NULL,
    catalog bytea NOT NULL,
    groups jsonb NOT NULL
);


--
-- Name: _groups; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo._groups AS
 SELECT s.number AS stream,
    s.name AS stream_name,
    g.id,
    g.name,
    g.epoch,
    g.start
   FROM rheo.streams s,
    LATERAL jsonb_to_recordset(s.groups) g(id bigint, name text, epoch bigint, start bigint[])
  WHERE (s.name IS NOT NULL);


--
-- Name: partitions; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.partitions (
    stream integer NOT NULL,
    partition smallint NOT NULL,
    floor bigint NOT NULL,
    recorded_at timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    deleted bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='50');


--
-- Name: _heads; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo._heads AS
 SELECT p.stream,
    p.partition,
    p.floor,
    COALESCE(last.sequence, p.floor) AS sequence,
    COALESCE(last.recorded_at, p.recorded_at) AS recorded_at,
    COALESCE((last.bytes_before + last.bytes), p.bytes) AS bytes
   FROM (rheo.partitions p
     LEFT JOIN LATERAL ( SELECT l.sequence,
            l.recorded_at,
            l.bytes_before,
            l.bytes
           FROM rheo.log l
          WHERE ((l.stream = p.stream) AND (l.partition = p.partition) AND (l.sequence > p.floor))
          ORDER BY l.sequence DESC
         LIMIT 1) last ON (true));


--
-- Name: checkpoints; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.checkpoints (
    stream_name text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    checkpoint bytea
);


--
-- Name: dead_letters; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo.dead_letters AS
 SELECT g.stream_name AS stream,
    g.name AS group_name,
    d.attempts,
    d.reason,
    d.died_at,
    (d.partition)::integer AS partition,
    d.sequence,
    d.id,
    d.type,
    d.key,
    d."time",
    d.recorded_at,
    (ARRAY['json'::text, 'bytes'::text, 'erased'::text])[(d.format + 1)] AS format,
        CASE d.format
            WHEN 0 THEN rheo._jsonb(d.payload)
            ELSE NULL::jsonb
        END AS payload,
    d.payload AS payload_bytes,
    d.correlation,
    d.causation,
    d.producer,
    d.schema,
    (d.headers)::jsonb AS headers
   FROM (rheo._groups g
     JOIN rheo.dead d ON (((d.stream = g.stream) AND (d.group_id = g.id))));


--
-- Name: staged; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.staged (
    serial bigint NOT NULL,
    xid bigint DEFAULT ((pg_current_xact_id())::text)::bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    stream integer NOT NULL,
    partition smallint NOT NULL,
    format smallint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    payload bytea NOT NULL,
    key text COLLATE pg_catalog."C",
    correlation text COLLATE pg_catalog."C",
    causation text COLLATE pg_catalog."C",
    producer text COLLATE pg_catalog."C",
    schema text COLLATE pg_catalog."C",
    headers text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');

ALTER TABLE ONLY rheo.staged REPLICA IDENTITY FULL;


--
-- Name: events; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo.events AS
 SELECT s.name AS stream,
    (e.partition)::integer AS partition,
    e.sequence,
    e.id,
    e.type,
    e.key,
    e."time",
    e.recorded_at,
    (ARRAY['json'::text, 'bytes'::text, 'erased'::text])[(e.format + 1)] AS format,
        CASE e.format
            WHEN 0 THEN rheo._jsonb(e.payload)
            ELSE NULL::jsonb
        END AS payload,
    e.payload AS payload_bytes,
    e.correlation,
    e.causation,
    e.producer,
    e.schema,
    (e.headers)::jsonb AS headers
   FROM ((rheo.streams s
     JOIN ( SELECT log.stream,
            log.partition,
            log.sequence,
            log.id,
            log.type,
            log.key,
            log."time",
            log.recorded_at,
            log.format,
            log.payload,
            log.correlation,
            log.causation,
            log.producer,
            log.schema,
            log.headers
           FROM rheo.log
        UNION ALL
         SELECT staged.stream,
            staged.partition,
            NULL::bigint,
            staged.id,
            staged.type,
            staged.key,
            staged."time",
            NULL::timestamp with time zone,
            staged.format,
            staged.payload,
            staged.correlation,
            staged.causation,
            staged.producer,
            staged.schema,
            staged.headers
           FROM rheo.staged) e ON ((e.stream = s.number)))
     JOIN rheo.partitions p ON (((p.stream = e.stream) AND (p.partition = e.partition))))
  WHERE ((e.sequence IS NULL) OR (e.sequence > p.floor));


--
-- Name: formats; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.formats (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: horizons; Type: TABLE; Schema: rheo; Owner: -
--

CREATE UNLOGGED TABLE rheo.horizons (
    stream integer NOT NULL,
    server_started timestamp with time zone NOT NULL,
    next_xid bigint NOT NULL,
    running_xids bigint[] NOT NULL
);


--
-- Name: inbox; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.inbox (
    stream_name text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    partition integer NOT NULL,
    sequence bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    noted_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: ledgers; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.ledgers (
    group_id bigint NOT NULL,
    era bigint DEFAULT 0 NOT NULL,
    swaps bigint DEFAULT 0 NOT NULL,
    tag bigint NOT NULL,
    epoch bigint NOT NULL,
    cursor bigint NOT NULL,
    frontier bigint NOT NULL,
    unsettled bigint NOT NULL,
    in_flight bigint NOT NULL,
    stream integer NOT NULL,
    partition smallint NOT NULL,
    ledger bytea NOT NULL
)
WITH (fillfactor='20', toast_tuple_target='8160', vacuum_truncate='false');


--
-- Name: lag; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo.lag AS
 SELECT g.stream_name AS stream,
    g.name AS group_name,
    ((sums.lag + (outbox.staged)::numeric))::bigint AS lag,
    (sums.in_flight)::bigint AS in_flight,
    outbox.staged,
    ( SELECT count(*) AS count
           FROM rheo.dead d
          WHERE ((d.stream = g.stream) AND (d.group_id = g.id))) AS dead
   FROM rheo._groups g,
    LATERAL ( SELECT count(*) AS staged
           FROM rheo.staged
          WHERE (staged.stream = g.stream)) outbox,
    LATERAL ( SELECT sum((GREATEST((h.sequence - GREATEST(COALESCE((l.cursor - 1), g.start[(h.partition + 1)]), h.floor)), (0)::bigint) + COALESCE(l.unsettled, (0)::bigint))) AS lag,
            sum(COALESCE(l.in_flight, (0)::bigint)) AS in_flight
           FROM (rheo._heads h
             LEFT JOIN LATERAL ( SELECT ledgers.group_id,
                    ledgers.era,
                    ledgers.swaps,
                    ledgers.tag,
                    ledgers.epoch,
                    ledgers.cursor,
                    ledgers.frontier,
                    ledgers.unsettled,
                    ledgers.in_flight,
                    ledgers.stream,
                    ledgers.partition,
                    ledgers.ledger
                   FROM rheo.ledgers
                  WHERE ((ledgers.stream = h.stream) AND (ledgers.group_id = g.id) AND (ledgers.partition = h.partition))
                  ORDER BY ledgers.era DESC
                 LIMIT 1) l ON ((l.epoch >= g.epoch)))
          WHERE (h.stream = g.stream)) sums;


--
-- Name: staged_serial_seq; Type: SEQUENCE; Schema: rheo; Owner: -
--

ALTER TABLE rheo.staged ALTER COLUMN serial ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME rheo.staged_serial_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: streams_number_seq; Type: SEQUENCE; Schema: rheo; Owner: -
--

ALTER TABLE rheo.streams ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME rheo.streams_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: tombstones; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.tombstones (
    group_id bigint NOT NULL,
    sequence bigint NOT NULL,
    death bigint NOT NULL,
    stream integer NOT NULL,
    partition smallint NOT NULL
);


--
-- Data for Name: checkpoints; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.checkpoints (stream_name, name, checkpoint) FROM stdin;
orders	seen	\\x01ca4217e95f30cc47bd22b659bdb31528000201050701070b02010c9138c26caa5a13350112f6391dd50697e15999804d5d
\.


--
-- Data for Name: dead; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.dead (group_id, sequence, death, attempts, died_at, "time", recorded_at, stream, partition, format, reason, id, type, payload, key, correlation, causation, producer, schema, headers) FROM stdin;
4207483327294219652	7	6910788497779776338	1	2026-12-25 19:33:28.007233+00	2023-11-14 22:13:20.000012+00	2026-12-25 19:33:27.958562+00	4	1	0	poison	11	placed	\\x7b226e223a31312c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
\.


--
-- Data for Name: formats; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.formats (version, applied_at) FROM stdin;
1	2026-12-25 19:33:27.580046+00
\.


--
-- Data for Name: horizons; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.horizons (stream, server_started, next_xid, running_xids) FROM stdin;
\.


--
-- Data for Name: inbox; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.inbox (stream_name, group_name, partition, sequence, id, noted_at) FROM stdin;
\.


--
-- Data for Name: ledgers; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.ledgers (group_id, era, swaps, tag, epoch, cursor, frontier, unsettled, in_flight, stream, partition, ledger) FROM stdin;
5099309675017529974	0	0	2325621055838626432	2	5	4	0	0	4	0	\\x010201000500000197e9815dee627e0f086f70657261746f720100a8e2b5dfccdeb106a8f083fcccdeb10600000000000000003c17d3fc
5099309675017529974	0	0	8803360620480919283	2	7	6	0	0	4	1	\\x0102010007000001765e0864ee96a21f086f70657261746f720100e4f7b5dfccdeb106e48584fcccdeb1060000000000000000c317e031
4207483327294219652	0	5	84728795233945472	1	13	12	0	0	4	0	\\x010106010d010c9138c26caa5a133500014914296cc1da500307766d3a3537393906059482e8dfccdeb10694b6f1f2ccdeb106010000000000000018c8f4d9
7382432963192834135	0	1	5244436843211996905	1	13	12	0	0	4	0	\\x010102020d010c9138c26caa5a1335000151155438d3b88f0407766d3a353739390201b29ac5dfccdeb106b2a893fcccdeb106010000000000000063cecee9
4207483327294219652	0	10	4977770703324758190	1	19	7	8	4	4	1	\\x01010b01130112f6391dd50697e15900024914296cc1da500307766d3a353739390a0ac0b1f0dfccdeb106c0e5f9f2ccdeb106014f609547add2e914086f70657261746f7202098283f0dfccdeb10682b7f9f2ccdeb10600050848afaec56b7e5f01099ab115fdc952502f0c9ab115fdc952502f0f9ab115fdc952502f129ab115fdc952502f0148afaec56b7e5f010b11030000000101056c6174657204004914296cc1da50030482a3aedfccdeb10600000000010900004914296cc1da500305d6a5e6dfccdeb10600000000010c00004914296cc1da50030688e2e6dfccdeb10600000000020f00030001808080f3ccdeb106010001000108001cf6bf8d
7382432963192834135	0	1	9081974406438215110	1	19	18	0	0	4	1	\\x01010202130112f6391dd50697e159000151155438d3b88f0407766d3a35373939020196d0c9dfccdeb10696de97fcccdeb106010000000000000052c9ce7e
6781045187850982068	0	10	8621365268162006545	1	13	12	0	0	4	0	\\x01010b010d010c9138c26caa5a13350001d92c1affb156cb3b07766d3a353739390b0afafde4dfccdeb106fa8bb3fcccdeb10601000000000000000133eb61
6781045187850982068	0	15	7931126770398845155	1	19	18	0	0	4	1	\\x01011001130112f6391dd50697e1590001d92c1affb156cb3b07766d3a35373939100ffed1e5dfccdeb106fedfb3fcccdeb10601000000000000007583add0
914731861595936221	0	1	2952952168462198587	1	2	0	1	0	6	0	\\x0101020002010182452ba426aeceeb0001cdef46bacecca04c07766d3a353739390201c8ced0dfccdeb106c8dc9efcccdeb106010000000000000101808080f3ccdeb106000000010100c32a6743
\.


--
-- Data for Name: log; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.log (sequence, "time", recorded_at, bytes_before, bytes, stream, partition, format, id, type, payload, key, correlation, causation, producer, schema, headers) FROM stdin;
1	2026-12-25 19:33:27.854241+00	2026-12-25 19:33:27.859+00	0	2	3	0	1	kept	blob	\\x00ff	kept	\N	\N	\N	\N	\N
2	2026-12-25 19:33:27.854273+00	2026-12-25 19:33:27.859+00	2	2	3	0	2	erased	blob	\\x	erased	\N	\N	\N	\N	\N
5	2023-11-14 22:13:20.000011+00	2026-12-25 19:33:27.958562+00	72	19	4	0	0	10	placed	\\x7b226e223a31302c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
7	2023-11-14 22:13:20.000012+00	2026-12-25 19:33:27.958562+00	108	19	4	1	0	11	placed	\\x7b226e223a31312c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
8	2023-11-14 22:13:20.000013+00	2026-12-25 19:33:27.958562+00	127	19	4	1	0	12	placed	\\x7b226e223a31322c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
9	2023-11-14 22:13:20.000014+00	2026-12-25 19:33:27.958562+00	146	19	4	1	0	13	placed	\\x7b226e223a31332c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
6	2023-11-14 22:13:20.000015+00	2026-12-25 19:33:27.958562+00	91	19	4	0	0	14	placed	\\x7b226e223a31342c2022c3a9223a312e31307d	k4	c	d	p	\N	\N
7	2023-11-14 22:13:20.000016+00	2026-12-25 19:33:28.048106+00	110	19	4	0	0	15	placed	\\x7b226e223a31352c2022c3a9223a312e31307d	k0	\N	\N	\N	s/1	{"h":"v"}
10	2023-11-14 22:13:20.000017+00	2026-12-25 19:33:28.048106+00	165	19	4	1	0	16	placed	\\x7b226e223a31362c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
11	2023-11-14 22:13:20.000018+00	2026-12-25 19:33:28.048106+00	184	19	4	1	0	17	placed	\\x7b226e223a31372c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
12	2023-11-14 22:13:20.000019+00	2026-12-25 19:33:28.048106+00	203	19	4	1	0	18	placed	\\x7b226e223a31382c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
8	2023-11-14 22:13:20.00002+00	2026-12-25 19:33:28.048106+00	129	19	4	0	0	19	placed	\\x7b226e223a31392c2022c3a9223a312e31307d	k4	\N	\N	\N	\N	\N
9	2023-11-14 22:13:20.000021+00	2026-12-25 19:33:28.048106+00	148	19	4	0	0	20	placed	\\x7b226e223a32302c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
13	2023-11-14 22:13:20.000022+00	2026-12-25 19:33:28.048106+00	222	19	4	1	0	21	placed	\\x7b226e223a32312c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
14	2023-11-14 22:13:20.000023+00	2026-12-25 19:33:28.048106+00	241	19	4	1	0	22	placed	\\x7b226e223a32322c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
15	2023-11-14 22:13:20.000024+00	2026-12-25 19:33:28.048106+00	260	19	4	1	0	23	placed	\\x7b226e223a32332c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
10	2023-11-14 22:13:20.000025+00	2026-12-25 19:33:28.048106+00	167	19	4	0	0	24	placed	\\x7b226e223a32342c2022c3a9223a312e31307d	k4	\N	\N	\N	\N	\N
11	2023-11-14 22:13:20.000026+00	2026-12-25 19:33:28.048106+00	186	19	4	0	0	25	placed	\\x7b226e223a32352c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
16	2023-11-14 22:13:20.000027+00	2026-12-25 19:33:28.048106+00	279	19	4	1	0	26	placed	\\x7b226e223a32362c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
17	2023-11-14 22:13:20.000028+00	2026-12-25 19:33:28.048106+00	298	19	4	1	0	27	placed	\\x7b226e223a32372c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
18	2023-11-14 22:13:20.000029+00	2026-12-25 19:33:28.048106+00	317	19	4	1	0	28	placed	\\x7b226e223a32382c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
12	2023-11-14 22:13:20.00003+00	2026-12-25 19:33:28.048106+00	205	19	4	0	0	29	placed	\\x7b226e223a32392c2022c3a9223a312e31307d	k4	\N	\N	\N	\N	\N
1	2026-12-25 19:33:28.230672+00	2026-12-25 19:33:28.242801+00	0	277	5	0	0	217aab9a-7a62-85f2-b64a-870b328042d6	decided	\\x7b227374617465223a312c22656d6974746564223a5b7b22746f223a22636f756e7473222c2264656c61795f6d6963726f73223a32303030303030302c226964223a2232313761616239612d376136322d383566322d623634612d383730623332383034326436222c2274797065223a22636f756e746564222c226b6579223a226b30222c2274696d65223a22323032362d31322d32355431393a33333a32382e3233303437315a222c227061796c6f6164223a7b226a736f6e223a2231227d2c22636f7272656c6174696f6e223a223130222c22636175736174696f6e223a223130222c2270726f6475636572223a2274616c6c79222c22736368656d61223a6e756c6c2c2268656164657273223a7b7d7d5d7d	k0	10	10	tally	rheo.workflow/1	\N
2	2026-12-25 19:33:28.254911+00	2026-12-25 19:33:28.257725+00	277	24	5	0	0	e05b56ab-ec01-875b-8609-855cf32a1e49	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k4	c	14	tally	rheo.workflow/1	\N
1	2026-12-25 19:33:28.257468+00	2026-12-25 19:33:28.266016+00	0	253	6	0	0	217aab9a-7a62-85f2-b64a-870b328042d6	timer	\\x7b22746f223a22636f756e7473222c2264656c61795f6d6963726f73223a32303030303030302c226964223a2232313761616239612d376136322d383566322d623634612d383730623332383034326436222c2274797065223a22636f756e746564222c226b6579223a226b30222c2274696d65223a22323032362d31322d32355431393a33333a32382e3233303437315a222c227061796c6f6164223a7b226a736f6e223a2231227d2c22636f7272656c6174696f6e223a223130222c22636175736174696f6e223a223130222c2270726f6475636572223a2274616c6c79222c22736368656d61223a6e756c6c2c2268656164657273223a7b7d7d	k0	\N	\N	\N	rheo.workflow/1	\N
3	2026-12-25 19:33:28.260535+00	2026-12-25 19:33:28.27688+00	301	24	5	0	0	2f7c056a-3d8d-8e99-a94f-a86608ba945d	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k1	11	11	tally	rheo.workflow/1	\N
4	2026-12-25 19:33:28.266752+00	2026-12-25 19:33:28.297283+00	325	24	5	0	0	2acd756c-084a-886e-a309-6cf5567b6651	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k2	12	12	tally	rheo.workflow/1	\N
5	2026-12-25 19:33:28.269754+00	2026-12-25 19:33:28.324647+00	349	24	5	0	0	f8600df0-69c8-875b-b601-5c20cd5df0da	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k3	13	13	tally	rheo.workflow/1	\N
6	2026-12-25 19:33:28.280554+00	2026-12-25 19:33:28.35485+00	373	24	5	0	0	1aa8e305-ba54-84af-86df-1bd829364689	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k4	19	19	tally	rheo.workflow/1	\N
7	2026-12-25 19:33:28.28811+00	2026-12-25 19:33:28.379353+00	397	24	5	0	0	24d2f691-a4e5-86ed-811d-c6050391028a	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k0	15	15	tally	rheo.workflow/1	\N
8	2026-12-25 19:33:28.312191+00	2026-12-25 19:33:28.385034+00	421	24	5	0	0	29c7c626-11d7-8775-8f70-927f54ed92b5	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k1	16	16	tally	rheo.workflow/1	\N
9	2026-12-25 19:33:28.328379+00	2026-12-25 19:33:28.396061+00	445	24	5	0	0	9aac3609-f526-8ed7-92cd-0e079a310151	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k2	17	17	tally	rheo.workflow/1	\N
10	2026-12-25 19:33:28.362736+00	2026-12-25 19:33:28.399198+00	469	24	5	0	0	854f3c3b-16e5-89a3-bf39-d1c5087a4493	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k3	18	18	tally	rheo.workflow/1	\N
11	2026-12-25 19:33:28.389584+00	2026-12-25 19:33:28.406969+00	493	24	5	0	0	7e40c66d-13ea-8380-9e63-fc62aa9c9550	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k4	24	24	tally	rheo.workflow/1	\N
12	2026-12-25 19:33:28.402634+00	2026-12-25 19:33:28.420981+00	517	24	5	0	0	db33bb43-5ca5-88b4-b43f-25d6ee809a8d	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k0	20	20	tally	rheo.workflow/1	\N
13	2026-12-25 19:33:28.414207+00	2026-12-25 19:33:28.42927+00	541	24	5	0	0	8625961f-c4d3-84e3-ad14-553e2335aea1	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k2	22	22	tally	rheo.workflow/1	\N
14	2026-12-25 19:33:28.423208+00	2026-12-25 19:33:28.435415+00	565	24	5	0	0	48bf54ad-c1e4-858a-998b-1965650ec409	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k1	21	21	tally	rheo.workflow/1	\N
15	2026-12-25 19:33:28.4315+00	2026-12-25 19:33:28.443167+00	589	24	5	0	0	e98aa68a-bd1c-8b53-8c31-fc32a9f1ba2a	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k3	23	23	tally	rheo.workflow/1	\N
16	2026-12-25 19:33:28.450535+00	2026-12-25 19:33:28.453847+00	613	24	5	0	0	943f5d82-8308-8668-be29-ac90edfe448f	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k4	29	29	tally	rheo.workflow/1	\N
17	2026-12-25 19:33:28.459778+00	2026-12-25 19:33:28.467424+00	637	24	5	0	0	fdb8c5c6-3098-86e9-8235-5d8d50ca854f	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k0	25	25	tally	rheo.workflow/1	\N
18	2026-12-25 19:33:28.462274+00	2026-12-25 19:33:28.470806+00	661	24	5	0	0	c9184246-078d-85cb-8b49-fb94eb6447db	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k2	27	27	tally	rheo.workflow/1	\N
19	2026-12-25 19:33:28.465181+00	2026-12-25 19:33:28.474176+00	685	24	5	0	0	a7afdfb7-82c3-8750-ad2c-bca7032dc9bf	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k1	26	26	tally	rheo.workflow/1	\N
20	2026-12-25 19:33:28.469067+00	2026-12-25 19:33:28.478971+00	709	24	5	0	0	274c247c-541f-8ec9-9fd1-bea8ace3ebdb	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k3	28	28	tally	rheo.workflow/1	\N
\.


--
-- Data for Name: partitions; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.partitions (stream, partition, floor, recorded_at, bytes, deleted) FROM stdin;
1	0	0	1970-01-01 00:00:00+00	0	0
2	0	0	1970-01-01 00:00:00+00	0	0
3	0	0	1970-01-01 00:00:00+00	0	0
4	0	4	2026-12-25 19:33:27.899177+00	72	4
4	1	6	2026-12-25 19:33:27.899177+00	108	6
5	0	0	1970-01-01 00:00:00+00	0	0
6	0	0	1970-01-01 00:00:00+00	0	0
\.


--
-- Data for Name: staged; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.staged (serial, xid, "time", stream, partition, format, id, type, payload, key, correlation, causation, producer, schema, headers) FROM stdin;
1	655	2023-11-14 22:13:20.000001+00	1	0	0	0	placed	\\x7b226e223a302c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
\.


--
-- Data for Name: streams; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.streams (id, number, name, partitions, max_payload, tag, catalog, groups) FROM stdin;
6351515747731061155	1	outbox	1	4194304	6952833007196008179	\\x0101000000000000007300d83d	[]
5541065861714646140	2	counts	1	4194304	3033055904511072251	\\x0101000000000000007300d83d	[]
861424499975920507	3	blobs	1	4194304	2574530320369119477	\\x0101000000000000007300d83d	[]
5173563260432499402	4	orders	2	4194304	2885305658465999265	\\x010204060001e8070000048425c041cbfb633a046275737901000204010601010a80b4891380a4a7da0680b48913808c8d9e02000076ea21d32163c446046c61746502000204010601000a808ece1c80a4a7da0680897a808c8d9e020203012a0c01016e01050232380157483e8daaab7366047365656e01000204010601020a808ece1c80a4a7da0680897a808c8d9e020000b4d2babbab1c1b5e0574616c6c7901000204010601010a808ece1c80a4a7da0680897a808c8d9e02000000a6323dd2	[{"id": 4207483327294219652, "name": "busy", "epoch": 1, "start": [4, 6]}, {"id": 5099309675017529974, "name": "late", "epoch": 1, "start": [4, 6]}, {"id": 7382432963192834135, "name": "seen", "epoch": 1, "start": [4, 6]}, {"id": 6781045187850982068, "name": "tally", "epoch": 1, "start": [4, 6]}]
5869389207519240887	5	orders.tally.state	1	12582912	8428316211472468130	\\x010100000000010000446a1a3c	[]
5205956468495859129	6	orders.tally.timers	1	12582912	2451400187501898681	\\x0101000000000001dd55281bc8c7b10c0674696d6572730100010001000a808ece1c80a4a7da0680897a808c8d9e020000005d1adef7	[{"id": 914731861595936221, "name": "timers", "epoch": 1, "start": [0]}]
\.


--
-- Data for Name: tombstones; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.tombstones (group_id, sequence, death, stream, partition) FROM stdin;
4207483327294219652	10	3332867631929870956	4	1
\.


--
-- Name: staged_serial_seq; Type: SEQUENCE SET; Schema: rheo; Owner: -
--

SELECT pg_catalog.setval('rheo.staged_serial_seq', 1, true);


--
-- Name: streams_number_seq; Type: SEQUENCE SET; Schema: rheo; Owner: -
--

SELECT pg_catalog.setval('rheo.streams_number_seq', 6, true);


--
-- Name: checkpoints checkpoints_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (stream_name, name);


--
-- Name: dead dead_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.dead
    ADD CONSTRAINT dead_pkey PRIMARY KEY (stream, group_id, partition, sequence, death);


--
-- Name: formats formats_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.formats
    ADD CONSTRAINT formats_pkey PRIMARY KEY (version);


--
-- Name: inbox inbox_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (stream_name, group_name, partition, sequence, id);


--
-- Name: ledgers ledgers_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.ledgers
    ADD CONSTRAINT ledgers_pkey PRIMARY KEY (stream, group_id, partition, era);


--
-- Name: log log_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (stream, partition, sequence);


--
-- Name: partitions partitions_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.partitions
    ADD CONSTRAINT partitions_pkey PRIMARY KEY (stream, partition);


--
-- Name: streams streams_name_key; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.streams
    ADD CONSTRAINT streams_name_key UNIQUE (name);


--
-- Name: streams streams_number_key; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.streams
    ADD CONSTRAINT streams_number_key UNIQUE (number);


--
-- Name: streams streams_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (id);


--
-- Name: tombstones tombstones_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.tombstones
    ADD CONSTRAINT tombstones_pkey PRIMARY KEY (stream, group_id, partition, sequence, death);


--
-- Name: horizons_latest; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX horizons_latest ON rheo.horizons USING btree (stream, server_started, next_xid);


--
-- Name: log_causation; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_causation ON rheo.log USING btree (causation, stream, "time", partition, sequence) WHERE (causation IS NOT NULL);


--
-- Name: log_correlation; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_correlation ON rheo.log USING btree (correlation, stream, "time", partition, sequence) WHERE (correlation IS NOT NULL);


--
-- Name: log_field_4_51e8f92f46e3a74b8ebd6ce9; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_field_4_51e8f92f46e3a74b8ebd6ce9 ON rheo.log USING btree (rheo._field(format, payload, ARRAY['n'::text])) WHERE ((stream + 0) = 4);


--
-- Name: log_id; Type: INDEX; Schema: rheo; Owner: -
--

CREATE UNIQUE INDEX log_id ON rheo.log USING btree (id, stream, partition);


--
-- Name: log_key; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_key ON rheo.log USING btree (key, stream, "time", sequence) WHERE (key IS NOT NULL);


--
-- Name: log_time; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_time ON rheo.log USING btree (stream, "time", partition, sequence);


--
-- Name: log_type; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_type ON rheo.log USING btree (type, stream, "time", partition, sequence);


--
-- Name: staged_serial; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX staged_serial ON rheo.staged USING btree (stream, serial);


--
-- Name: staged_xid; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX staged_xid ON rheo.staged USING btree (stream, xid);


--
-- Name: FUNCTION _capture(); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._capture() FROM PUBLIC;


--
-- Name: FUNCTION _check_and_stage(_name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamp with time zone, _headers jsonb, _correlation text, _causation text, _producer text, _schema text); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._check_and_stage(_name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamp with time zone, _headers jsonb, _correlation text, _causation text, _producer text, _schema text) FROM PUBLIC;


--
-- Name: FUNCTION _move_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._move_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint) FROM PUBLIC;


--
-- Name: FUNCTION _stage(_events rheo._batch, _id bigint); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._stage(_events rheo._batch, _id bigint) FROM PUBLIC;


--
-- Name: TABLE formats; Type: ACL; Schema: rheo; Owner: -
--

GRANT SELECT ON TABLE rheo.formats TO PUBLIC;


--
-- PostgreSQL database dump complete
--


