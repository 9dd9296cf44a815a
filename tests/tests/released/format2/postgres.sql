--
-- PostgreSQL database dump
--


-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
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

CREATE PROCEDURE rheo._add_capture(IN _table regclass, IN _id bigint, IN _omit text[], INOUT _outcome text DEFAULT NULL::text)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _settings jsonb;
    _existing jsonb;
    _missed   boolean;
    _ended    text[];
BEGIN
    CALL "rheo"._begin();
    -- The table's writers queue behind this wait, so it is short, and the client tries again.
    SET LOCAL lock_timeout = '500ms';
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', _table);

    -- Arrays are kept as text, which the trigger can read without a query.
    SELECT jsonb_build_object(
        'stream', number, 'stream_name', name, 'partitions', partitions, 'max_payload', max_payload,
        'key', "rheo"._key_columns(_table)::text, 'omit', _omit::text,
        'keep', ARRAY(
            SELECT attname::text FROM pg_attribute
            WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped AND attname <> ALL (_omit)
        )::text,
        'headers', jsonb_build_object('table', "rheo"._table_name(_table)),
        'unique', gen_random_uuid()
    )
    INTO _settings FROM "rheo".streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    IF NOT FOUND THEN
        _outcome := 'gone';
        RETURN;
    END IF;

    SELECT bool_or(to_add = "rheo"._table_name(_table)),
           array_agg(id) FILTER (WHERE relation IS NULL AND named = _table)
    INTO _missed, _ended FROM "rheo"._list_captures();
    -- A copy of a table that is still captured becomes a capture of its own.
    SELECT c.settings INTO _existing
    FROM "rheo"._capture_triggers() t JOIN "rheo".captures c ON c.id = t.capture
    WHERE t.relation = _table AND NOT t.is_copy AND (c.relation = _table OR NOT EXISTS (
        SELECT FROM "rheo"._capture_triggers() other
        WHERE other.capture = c.id AND other.relation <> _table AND NOT other.is_copy
    ));
    _outcome := CASE WHEN FOUND THEN 'exists' ELSE 'added' END;
    IF NOT FOUND THEN
        PERFORM "rheo"._drop_triggers(_table), "rheo"._forget_captures(_ended);
        -- A table that has given up its name to this one would go on feeding the stream under it.
        -- Only its owner may drop its triggers, but those of a forgotten capture stage nothing.
        PERFORM CASE WHEN pg_has_role(relowner, 'USAGE') THEN "rheo"._drop_triggers(relation) END,
                "rheo"._forget_captures(ARRAY[id])
        FROM "rheo"._list_captures() JOIN pg_class ON oid = relation
        WHERE named = _table AND relation <> _table AND stream = _settings ->> 'stream_name';
    END IF;

    _settings := coalesce(_existing, _settings);
    PERFORM "rheo"._install_triggers(_table, _settings);
    PERFORM "rheo"._record_capture(_table, _settings);
    IF _missed THEN
        DELETE FROM "rheo".capture_gaps WHERE capture = "rheo"._capture_id(_settings);
        INSERT INTO "rheo".capture_gaps (capture, cause)
        VALUES ("rheo"._capture_id(_settings), 'it has missed changes, and has had no backfill since');
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _announce(bigint, smallint[], integer[], bigint[], text, text, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._announce(_id bigint, _touched smallint[], _counts integer[], _heads bigint[], _channel text, _origin text, _wants_times boolean, OUT _notified boolean, OUT _times timestamp with time zone[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    _       text;
    _firsts bigint[];
    _lasts  text[];
BEGIN
    FOR _n IN 1 .. cardinality(_touched) LOOP
        _firsts[_n] := _heads[_touched[_n] + 1] + 1;
        _lasts[_n] := _touched[_n] || ':' || (_firsts[_n] + _counts[_n] - 1);
    END LOOP;
    IF _wants_times THEN
        _times := ARRAY(SELECT recorded_at FROM "rheo"._marks(_id, _touched, _firsts));
    END IF;
    IF _origin IS NOT NULL THEN
        -- A lock timeout would tell the client that its append had not happened.
        _ := set_config('lock_timeout', '0', true) || set_config('synchronous_commit', 'off', true)
          || pg_notify(_channel, _origin || '/' || array_to_string(_lasts, ',') || ' ' || _id)::text;
    END IF;
    _notified := _origin IS NOT NULL;
EXCEPTION WHEN OTHERS THEN
    -- So would any other error. The client can do without both.
    _notified := false;
END $$;


--
-- Name: _append(rheo._batch, bigint, smallint[], integer[], bigint[], bigint[], timestamp with time zone[], text, bigint, text, bigint[], bigint[], bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._append(IN _events rheo._batch, IN _id bigint, IN _touched smallint[], IN _ranks integer[], IN _offsets bigint[], IN _pins bigint[], IN _pinned_at timestamp with time zone[], IN _key text, IN _expected bigint, INOUT _outcome text DEFAULT NULL::text, INOUT _heads bigint[] DEFAULT NULL::bigint[], INOUT _stored bigint[] DEFAULT NULL::bigint[], INOUT _key_last bigint DEFAULT NULL::bigint)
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
-- Name: _append_and_announce(rheo._batch, bigint, smallint[], integer[], bigint[], bigint[], timestamp with time zone[], text, bigint, integer[], text, text, boolean, text, bigint[], bigint[], bigint, boolean, timestamp with time zone[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._append_and_announce(IN _events rheo._batch, IN _id bigint, IN _touched smallint[], IN _ranks integer[], IN _offsets bigint[], IN _pins bigint[], IN _pinned_at timestamp with time zone[], IN _key text, IN _expected bigint, IN _counts integer[], IN _channel text, IN _origin text, IN _wants_times boolean, INOUT _outcome text DEFAULT NULL::text, INOUT _heads bigint[] DEFAULT NULL::bigint[], INOUT _stored bigint[] DEFAULT NULL::bigint[], INOUT _key_last bigint DEFAULT NULL::bigint, INOUT _notified boolean DEFAULT false, INOUT _times timestamp with time zone[] DEFAULT NULL::timestamp with time zone[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    _announced record;
BEGIN
    CALL "rheo"._append(
        _events, _id, _touched, _ranks, _offsets, _pins, _pinned_at, _key, _expected,
        _outcome, _heads, _stored, _key_last
    );
    IF _outcome = 'stored' AND (cardinality(array_remove(_stored, NULL)) > 0) IS NOT TRUE THEN
        _announced := "rheo"._announce(_id, _touched, _counts, _heads, _channel, _origin, _wants_times);
        _notified := _announced._notified;
        _times := _announced._times;
    END IF;
END $$;


--
-- Name: _append_shared(rheo._batch, bigint, smallint[], integer[], bigint[], integer[], integer[], bigint[], text, bigint[], bigint[], bigint[], integer[], boolean[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._append_shared(IN _events rheo._batch, IN _id bigint, IN _touched smallint[], IN _ranks integer[], IN _offsets bigint[], IN _firsts integer[], IN _lasts integer[], IN _expected bigint[], INOUT _outcome text DEFAULT NULL::text, INOUT _heads bigint[] DEFAULT NULL::bigint[], INOUT _stored bigint[] DEFAULT NULL::bigint[], INOUT _key_lasts bigint[] DEFAULT NULL::bigint[], INOUT _taken integer[] DEFAULT NULL::integer[], INOUT _refused boolean[] DEFAULT NULL::boolean[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "rheo"._begin();
    SELECT * INTO _outcome, _heads, _stored, _key_lasts, _taken, _refused
    FROM "rheo"._check_and_write(
        _id, _events, _touched, _ranks, _offsets, _firsts, _lasts, _expected
    );
    CALL "rheo"._commit();
END $$;


--
-- Name: _backfill(regclass, text[], bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._backfill(IN _table regclass, INOUT _after text[], INOUT _count bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $_$
DECLARE
    _settings jsonb;
    _from     text;
    _key      record;
    _last     text[];
    _found    bigint;
    -- The application may wait for one step: about a tenth of a second.
    _rows     integer := "rheo"._fit_timeout(512);
BEGIN
    CALL "rheo"._begin();
    PERFORM set_config('lock_timeout', "rheo"._fit_timeout(500) || 'ms', true);
    -- A policy that hid rows would make the backfill miss them. This makes it an error.
    SET LOCAL row_security = off;
    -- A key must come back from text as the same value.
    SET LOCAL extra_float_digits = 1;
    SET LOCAL DateStyle = 'ISO';
    SELECT "rheo"._current_settings(settings, _table) INTO _settings FROM "rheo"._capture_triggers()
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
    FROM unnest("rheo"._key_columns(_table)) WITH ORDINALITY k (name, n)
    JOIN pg_attribute ON attrelid = _table AND attname = k.name,
    "rheo"._base_type(atttypid, atttypmod) type;
    _from := format(
        '%s %s t WHERE %s',
        (SELECT CASE relkind WHEN 'r' THEN 'ONLY' END FROM pg_class WHERE oid = _table), _table,
        CASE WHEN _after IS NULL THEN 'true'
             ELSE "rheo"._compare_key(_key.compared, '>', _after, _key.types) END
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
                'SELECT count("rheo"._stage_change('
                '    $1, ''insert'', NULL, "rheo"._version_of($1, $2, locked), true)) '
                'FROM (SELECT coalesce(t.*) AS locked FROM %s AND %s ORDER BY %s FOR SHARE %s) t',
                _from, "rheo"._compare_key(_key.compared, '<=', _last, _key.types), _key.columns,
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
    CALL "rheo"._commit();
END $_$;


--
-- Name: _base_type(oid, integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._base_type(_type oid, _modifier integer) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN (
        SELECT CASE typtype
            WHEN 'd' THEN "rheo"._base_type(typbasetype, typtypmod) ELSE format_type(_type, _modifier)
        END
        FROM pg_type WHERE oid = _type
    );
END $$;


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
    _staged   tid;
    _callers  text;
    _in_order boolean := current_setting('rheo_capture.nested', true) IS DISTINCT FROM 'on';
BEGIN
    -- A replica of the log gets these events from its publisher.
    IF current_setting('session_replication_role') = 'replica' AND "rheo"._is_replica() THEN
        RETURN NULL;
    ELSIF _settings ? 'partition_of' THEN
        PERFORM "rheo"._note_truncate(_settings ->> 'partition_of', TG_RELID, false);
        RETURN NULL;
    END IF;

    _settings := "rheo"._current_settings(_settings, TG_RELID);
    IF _settings IS NULL THEN
        -- A snapshot that does not see this trigger, or that table, cannot see its row either.
        IF EXISTS (
            SELECT FROM pg_trigger t, pg_class c
            WHERE t.tgrelid = TG_RELID AND t.tgname = TG_NAME AND c.oid = '"rheo".captures'::regclass
              AND t.tgargs = convert_to(TG_ARGV[0], 'UTF8') || decode('00', 'hex')
        ) THEN
            RETURN NULL;
        END IF;
        _settings := TG_ARGV[0];
    END IF;

    IF TG_OP = 'TRUNCATE' THEN
        PERFORM "rheo"._stage_truncate(_settings), "rheo"._note_truncate(NULL, TG_RELID, true);
        RETURN NULL;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        _old := "rheo"._version_of(_settings, TG_RELID, OLD);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        _new := "rheo"._version_of(_settings, TG_RELID, NEW);
    END IF;

    -- The call stack has more than this function's own line only under an inner statement.
    GET DIAGNOSTICS _callers = PG_CONTEXT;
    IF _in_order AND strpos(_callers, chr(10)) > 0 THEN
        PERFORM set_config('rheo_capture.nested', 'on', true);
        _in_order := false;
    END IF;

    IF TG_OP = 'DELETE' OR _old.key <> _new.key THEN
        _staged := "rheo"._stage_row(_settings, 'delete', _old, NULL);
        IF NOT _in_order THEN
            PERFORM "rheo"._keep_order(_staged, TG_RELID, OLD.ctid, NULL, false);
        END IF;
    END IF;
    IF _old.key = _new.key THEN
        _staged := "rheo"._stage_row(_settings, 'update', _old, _new);
        IF NOT _in_order THEN
            PERFORM "rheo"._keep_order(_staged, TG_RELID, OLD.ctid, NEW.ctid, NEW.xmax <> 0);
        END IF;
    ELSIF TG_OP <> 'DELETE' THEN
        _staged := "rheo"._stage_row(_settings, 'insert', NULL, _new);
        IF NOT _in_order THEN
            PERFORM "rheo"._keep_order(_staged, TG_RELID, NULL, NEW.ctid, NEW.xmax <> 0);
        END IF;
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
        WHEN c.oid = ANY ("rheo"._own_tables()) THEN 'it is one of Rheo''s own'
        WHEN key IS NULL THEN 'its events need a key; give it a primary key that is not deferrable'
        WHEN EXISTS (
            SELECT FROM pg_class WHERE relpersistence <> 'p'
               AND oid = ANY (c.oid || ARRAY(SELECT "rheo"._leaves(c.oid)))
        ) THEN 'the rows of a temporary or unlogged table can vanish with no event; make it logged'
        WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
            THEN 'writes to the tables that inherit from it would be missed; make them partitions'
        WHEN EXISTS (
            SELECT FROM "rheo"._capture_triggers() t
            WHERE t.is_for_rows AND CASE WHEN t.is_copy THEN t.relation = c.oid
                ELSE t.relation IN (SELECT "rheo"._leaves(c.oid)) END
        ) THEN 'a table and its partition cannot both be captured; remove the other capture'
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
-- Name: _capture_id(jsonb); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._capture_id(_settings jsonb) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT encode(sha256(convert_to(_settings::text, 'UTF8')), 'hex')
$$;


--
-- Name: _capture_triggers(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._capture_triggers() RETURNS TABLE(capture text, settings jsonb, relation oid, name name, is_for_rows boolean, is_copy boolean, enabled "char", trigger oid, version xid)
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce(settings ->> 'partition_of', "rheo"._capture_id(settings)), settings, tgrelid,
           tgname, tgtype & 1 <> 0, tgparentid <> 0 OR settings ? 'partition_of', tgenabled,
           oid, version
    FROM (
        SELECT *, xmin AS version,
               convert_from(substr(tgargs, 1, length(tgargs) - 1), 'UTF8')::jsonb AS settings
        FROM pg_trigger WHERE tgfoid = '"rheo"._capture()'::regprocedure
        -- Other triggers' arguments need not be JSON.
        OFFSET 0
    ) triggers
$$;


--
-- Name: _change_payload(rheo._version, rheo._version, integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._change_payload(_old rheo._version, _new rheo._version, _limit integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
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
            IF octet_length(_payload) <= _limit AND NOT "rheo"._too_deep(_payload) THEN
                RETURN _payload;
            END IF;
        EXCEPTION WHEN program_limit_exceeded THEN
            NULL;
        END;
    END IF;
    _payload := format(_cut, coalesce(_old.key_columns, 'null'), coalesce(_new.key_columns, 'null'));
    IF octet_length(_payload) <= _limit AND NOT "rheo"._too_deep(_payload) THEN
        RETURN _payload;
    END IF;
    RETURN format(
        _cut, CASE WHEN _old.key IS NULL THEN 'null' ELSE '{}' END,
        CASE WHEN _new.key IS NULL THEN 'null' ELSE '{}' END
    );
END $$;


--
-- Name: _changed(integer[], bigint[], bigint[], bigint[], smallint[], bigint[], bigint[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._changed(_places integer[], _ids bigint[], _catalogs bigint[], _groups bigint[], _partitions smallint[], _heads bigint[], _ledgers bigint[], OUT _now timestamp with time zone, OUT _changed integer[]) RETURNS record
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    _now := clock_timestamp();
    _changed := ARRAY(
        SELECT seen.place
        FROM unnest(_places, _ids, _catalogs, _groups, _partitions, _heads, _ledgers)
            AS seen (place, id, catalog, group_id, partition, head, ledger)
        WHERE (
            SELECT s.tag = seen.catalog
               AND seen.head = (
                   SELECT sequence FROM "rheo"._heads h
                   WHERE h.stream = s.number AND h.partition = seen.partition
               )
               AND seen.ledger IS NOT DISTINCT FROM (
                   SELECT tag FROM "rheo".ledgers l
                   WHERE l.stream = s.number AND l.group_id = seen.group_id
                     AND l.partition = seen.partition
                   ORDER BY era DESC LIMIT 1
               )
               AND CASE
                   WHEN seen.partition > 0 THEN true
                   -- Most streams have never used the outbox, and are spared the call.
                   WHEN (SELECT true FROM "rheo".horizons WHERE stream = s.number LIMIT 1)
                       THEN cardinality("rheo"._unmoved(s.number, 1)) = 0
                   ELSE (SELECT true FROM "rheo".staged WHERE stream = s.number LIMIT 1) IS NULL
               END
            FROM "rheo".streams s WHERE s.id = seen.id AND s.name IS NOT NULL
        ) IS NOT TRUE
    );
END $$;


--
-- Name: _check_and_schedule(text, text, text, bytea, timestamp with time zone, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._check_and_schedule(_name text, _type text, _json text, _bytes bytea, _due timestamp with time zone, _key text, _id text, _time timestamp with time zone, _headers jsonb, _correlation text, _causation text, _producer text, _schema text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    _schedule CONSTANT text := _name || '.rheo-scheduled';
    _head     jsonb;
BEGIN
    _id := coalesce(_id, "rheo"._new_id());
    PERFORM "rheo"._check_event(
        _name, _type, _json, _bytes, _key, _id, coalesce(_time, _due), _headers, _correlation,
        _causation, _producer, _schema
    );
    IF _due IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'due is NULL; give a time, or use append';
    ELSIF NOT EXISTS (SELECT FROM "rheo".streams WHERE name = _schedule) THEN
        RAISE undefined_object USING MESSAGE = format(
            'stream %s is not ready for scheduled events; run `rheo stream create '
            '--scheduled-events` on it once', to_json(_name)
        );
    END IF;
    _head := jsonb_strip_nulls(jsonb_build_object(
        'id', _id, 'type', _type, 'json', _json IS NOT NULL, 'key', _key,
        'time_micros', (extract(epoch FROM _time) * 1000000)::bigint, 'correlation', _correlation,
        'causation', _causation, 'producer', _producer, 'schema', _schema, 'headers', _headers
    ));
    PERFORM "rheo"._check_and_stage(
        _schedule, 'waiting.new', NULL,
        convert_to(_head::text || chr(10), 'UTF8') || coalesce(_bytes, convert_to(_json, 'UTF8')),
        _key, left(encode(sha256(convert_to(_id, 'UTF8')), 'hex'), 32),
        greatest(_due, '1970-01-01 00:00:00.000001Z'), NULL, _id, NULL, NULL, 'rheo-scheduled/1'
    );
    RETURN _id;
END $$;


--
-- Name: _check_and_stage(text, text, text, bytea, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._check_and_stage(_name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamp with time zone, _headers jsonb, _correlation text, _causation text, _producer text, _schema text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    _stream record;
BEGIN
    PERFORM "rheo"._refuse_replica();
    SELECT number, partitions INTO _stream FROM "rheo".streams WHERE name = _name;
    _id := coalesce(_id, "rheo"._new_id());
    _time := coalesce(_time, clock_timestamp());
    PERFORM "rheo"._check_event(
        _name, _type, _json, _bytes, _key, _id, _time, _headers, _correlation, _causation,
        _producer, _schema
    );

    INSERT INTO "rheo".staged (
        stream, partition, id, type, key, time, format, payload, correlation, causation, producer,
        schema, headers
    ) VALUES (
        _stream.number, "rheo"._hash(coalesce(_key, _id)) % _stream.partitions, _id, _type, _key,
        _time, (_json IS NULL)::integer, coalesce(_bytes, convert_to(_json, 'UTF8')), _correlation,
        _causation, _producer, _schema, nullif(_headers, '{}')::text
    );
    RETURN _id;
END $$;


--
-- Name: _check_and_write(bigint, rheo._batch, smallint[], integer[], bigint[], integer[], integer[], bigint[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._check_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _firsts integer[], _lasts integer[], _expected bigint[], OUT _outcome text, OUT _heads bigint[], OUT _stored bigint[], OUT _key_lasts bigint[], OUT _taken integer[], OUT _refused boolean[]) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    _stream    integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
    -- Indexed by partition.
    _floors    bigint[];
    _partition smallint;
    _floor     bigint;
    _key       text;
    _key_last  bigint;
    _copies    bigint[];
    _foreign   integer;
    _dropped   integer[] := '{}';
    _result    "rheo"._written;
BEGIN
    IF _stream IS NULL THEN
        _outcome := 'gone';
        RETURN;
    ELSIF EXISTS (
        SELECT FROM unnest(_firsts, _lasts) c (first, last), generate_series(c.first, c.last) n,
                    hashint8extended(_events.partitions[n], _id) all_ids
        WHERE NOT (
            pg_try_advisory_xact_lock_shared(hashtextextended(_events.keys[n], _id))
            AND pg_try_advisory_xact_lock_shared(all_ids)
            AND pg_try_advisory_xact_lock_shared(hashtextextended(_events.ids[n], all_ids))
        )
    ) THEN
        _outcome := 'locked';
        RETURN;
    END IF;
    IF "rheo"._move_staged(_stream) = 'some' THEN
        _outcome := 'again';
        RETURN;
    END IF;

    FOR _partition, _floor IN
        SELECT partition, floor FROM "rheo".partitions
        WHERE stream = _stream AND partition = ANY (_touched)
        ORDER BY partition FOR NO KEY UPDATE
    LOOP
        _floors[_partition] := _floor;
    END LOOP;

    FOR _call IN 1..cardinality(_firsts) LOOP
        _partition := _events.partitions[_firsts[_call]];
        _floor := _floors[_partition];
        _key := _events.keys[_firsts[_call]];
        SELECT coalesce(array_agg(copy.sequence), '{}'),
               min(e.n + _firsts[_call] - 1) FILTER (WHERE copy.key IS DISTINCT FROM _key),
               "rheo"._key_last(_stream, _key, _floor, _expected[_call])
        INTO _copies, _foreign, _key_last
        FROM unnest(_events.ids[_firsts[_call]:_lasts[_call]]) WITH ORDINALITY e (id, n),
        LATERAL (
            SELECT l.key, l.sequence FROM "rheo".log l
            WHERE l.id BETWEEN e.id AND e.id AND l.stream = _stream AND l.partition = _partition
            ORDER BY l.id LIMIT 1
        ) copy
        WHERE copy.sequence > _floor;

        _key_lasts[_call] := _key_last;
        _taken[_call] := _foreign;
        _refused[_call] := _foreign IS NOT NULL OR (
            _key_last IS DISTINCT FROM _expected[_call]
            AND cardinality(_copies) <= _lasts[_call] - _firsts[_call]
            AND (_key_last = ANY (_copies)) IS NOT TRUE
        );
        IF _refused[_call] THEN
            _dropped := _dropped || ARRAY(SELECT generate_series(_firsts[_call], _lasts[_call]));
        END IF;
    END LOOP;

    IF cardinality(_dropped) > 0 THEN
        SELECT array_agg(partition), array_agg(id), array_agg(type), array_agg(key), array_agg(time),
               array_agg(format), array_agg(payload), array_agg(correlation), array_agg(causation),
               array_agg(producer), array_agg(schema), array_agg(headers)
        INTO _events
        FROM unnest(
            _events.partitions, _events.ids, _events.types, _events.keys, _events.times,
            _events.formats, _events.payloads, _events.correlations, _events.causations,
            _events.producers, _events.schemas, _events.headers
        ) WITH ORDINALITY e (
            partition, id, type, key, time, format, payload, correlation, causation, producer,
            schema, headers, n
        )
        WHERE e.n <> ALL (_dropped);
        _ranks := NULL;
        _offsets := NULL;
    END IF;

    _result := "rheo"._write(_stream, _events, _touched, _ranks, _offsets, NULL, NULL, NULL, NULL);
    _outcome := _result.outcome;
    _heads := _result.heads;
    _stored := _result.stored;
END $$;


--
-- Name: _check_event(text, text, text, bytea, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._check_event(_name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamp with time zone, _headers jsonb, _correlation text, _causation text, _producer text, _schema text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _max_payload integer := (SELECT max_payload FROM "rheo".streams WHERE name = _name);
    _payload     bytea := coalesce(_bytes, convert_to(_json, 'UTF8'));
    _fault       text;
BEGIN
    IF _max_payload IS NULL THEN
        RAISE undefined_object USING MESSAGE = format(
            'stream %s does not exist; create it with `rheo stream create`',
            coalesce(to_json(_name), 'null')
        );
    END IF;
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
            WHEN octet_length(_payload) > _max_payload THEN format(
                'the payload has %s bytes and the stream''s limit is %s; '
                'store the data elsewhere and append a reference to it',
                octet_length(_payload), _max_payload
            )
            WHEN json_typeof(_json::json) IN ('object', 'array') AND "rheo"._too_deep(_json) THEN
                'the payload nests deeper than the limit of 64 levels; '
                'flatten it, or append it as bytes'
        END
    );
    IF _fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = _fault;
    END IF;
END $$;


--
-- Name: _check_key(bigint, smallint, text, bigint, text[], boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._check_key(_id bigint, _partition smallint, _key text, _expected bigint, _ids text[], _lock boolean, OUT _taken text, OUT _is_resent boolean, OUT _is_staged boolean, OUT _last bigint, OUT _is_current boolean) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
    _own    bigint := pg_current_xact_id_if_assigned()::text::bigint;
    _floor  bigint;
BEGIN
    IF _lock THEN
        PERFORM "rheo"._lock_condition(_id, _partition, _key, _ids, false);
    END IF;
    _is_current := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    SELECT floor INTO _floor FROM "rheo".partitions WHERE stream = _stream AND partition = _partition;

    -- One statement, so that an event that is being moved is seen in one place or the other.
    WITH waiting AS (
        SELECT id, key FROM "rheo".staged
        WHERE partition = _partition AND ctid = ANY (ARRAY(
            SELECT unnest("rheo"._unmoved(_stream, NULL))
            UNION ALL
            (SELECT ctid FROM "rheo".staged WHERE stream = _stream AND xid BETWEEN _own AND _own
             ORDER BY xid)
        ))
    ), copies AS (
        SELECT id, key FROM waiting WHERE id = ANY (_ids)
        UNION ALL
        SELECT copy.id, copy.key FROM unnest(_ids) e (id),
        LATERAL (
            SELECT l.id, l.key, l.sequence FROM "rheo".log l
            WHERE l.id BETWEEN e.id AND e.id AND l.stream = _stream AND l.partition = _partition
            ORDER BY l.id LIMIT 1
        ) copy
        WHERE copy.sequence > _floor
    )
    SELECT min(id) FILTER (WHERE key IS DISTINCT FROM _key), count(DISTINCT id) = cardinality(_ids),
           EXISTS (SELECT FROM waiting WHERE key = _key),
           "rheo"._key_last(_stream, _key, _floor, _expected)
    INTO _taken, _is_resent, _is_staged, _last FROM copies;
END $$;


--
-- Name: _close_gaps(text[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._close_gaps(IN _gaps text[])
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "rheo"._begin();
    DELETE FROM "rheo".capture_gaps WHERE id = ANY (_gaps);
    CALL "rheo"._commit();
END $$;


--
-- Name: _column_names(oid, smallint[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._column_names(_table oid, _numbers smallint[]) RETURNS text[]
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN ARRAY(
        SELECT (pg_identify_object_as_address('pg_class'::regclass, _table, number)).object_names[3]
        FROM unnest(_numbers) number
    );
END $$;


--
-- Name: _column_value(anyelement, text, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._column_value(_row anyelement, _name text, _is_key boolean) RETURNS jsonb
    LANGUAGE plpgsql
    AS $_$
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
END $_$;


--
-- Name: _columns_apart(regclass, anyelement, text[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._columns_apart(_table regclass, _row anyelement, _keep text[]) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN every(value IS NOT NULL) THEN jsonb_object_agg(attname, value) END
        FROM (
            SELECT attname, "rheo"._column_value(_row, attname, false) AS value FROM pg_attribute
            WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped
              AND (_keep IS NULL OR attname = ANY (_keep))
            OFFSET 0
        ) apart
    );
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;


--
-- Name: _commit(); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._commit()
    LANGUAGE plpgsql
    AS $$
DECLARE
    _timeout interval := current_setting('statement_timeout');
    _        text;
BEGIN
    _ := "rheo"._refuse_replica();
    COMMIT;
    -- A statement timeout ends the wait for a synchronous standby with only a warning.
    IF _timeout > '0' AND clock_timestamp() - statement_timestamp() >= _timeout THEN
        RAISE query_canceled USING MESSAGE = 'statement_timeout passed during the commit';
    END IF;
END $$;


--
-- Name: _compare_key(text, text, text[], text[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._compare_key(_columns text, _operator text, _values text[], _types text[]) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT format('(%s) %s (%s)', _columns, _operator, string_agg(
        format('%L::%s', _values[n], _types[n]), ', ' ORDER BY n
    ))
    FROM generate_subscripts(_types, 1) n
$$;


--
-- Name: _copy_dead(rheo._batch, bigint, bigint, bigint[], timestamp with time zone[], bigint[], bigint[], text[], timestamp with time zone[], bigint[], boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._copy_dead(IN _events rheo._batch, IN _id bigint, IN _group bigint, IN _sequences bigint[], IN _recorded timestamp with time zone[], IN _deaths bigint[], IN _attempts bigint[], IN _reasons text[], IN _died timestamp with time zone[], IN _sources bigint[], INOUT _stored boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    PERFORM pg_advisory_xact_lock_shared(_group);
    _stored := NOT EXISTS (
        SELECT FROM unnest(_events.partitions, _sequences, _sources) letter (partition, sequence, source)
        WHERE letter.source <> -2 AND letter.sequence <= (
            SELECT floor FROM "rheo".partitions WHERE stream = _stream AND partition = letter.partition
        ) AND NOT EXISTS (
            SELECT FROM "rheo".dead d
            WHERE d.stream = _stream AND d.group_id = _group AND d.partition = letter.partition
              AND d.sequence = letter.sequence AND d.death = letter.source
            OFFSET 0
        )
    );
    IF _stored THEN
        CALL "rheo"._put_dead(
            _events, _id, _group, _sequences, _recorded, _deaths, _attempts, _reasons, _died
        );
    END IF;
END $$;


--
-- Name: _create_stream(text, bigint[], text, bigint, integer, integer, bigint, bytea); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._create_stream(IN _name text, IN _floors bigint[], IN _groups text, INOUT _id bigint, INOUT _partitions integer, INOUT _max_payload integer, INOUT _tag bigint, INOUT _catalog bytea)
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
-- Name: _current_settings(jsonb, regclass); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._current_settings(_settings jsonb, _table regclass) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    _capture record;
    _omit    text[] := _settings ->> 'omit';
    _keep    text[] := _settings ->> 'keep';
BEGIN
    SELECT relation, kept, omitted, xmin = written_by AS is_original INTO _capture
    FROM "rheo".captures WHERE id = "rheo"._capture_id(_settings);
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF cardinality(_omit) = 0 OR NOT _capture.is_original THEN
        RETURN _settings;
    ELSIF _capture.relation <> _table THEN
        IF _capture.relation NOT IN (SELECT pg_partition_ancestors(_table)) THEN
            RETURN _settings;
        END IF;
    END IF;
    _omit := _omit || "rheo"._column_names(_capture.relation, _capture.omitted);
    _keep := _keep || "rheo"._column_names(_capture.relation, _capture.kept);
    _keep := ARRAY(SELECT name FROM unnest(_keep) name WHERE name <> ALL (_omit));
    RETURN _settings || jsonb_build_object('keep', _keep::text, 'omit', _omit::text);
END $$;


--
-- Name: _delete_events(bigint, smallint, bigint, bigint, bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_events(IN _id bigint, IN _partition smallint, IN _through bigint, IN _limit bigint, INOUT _count bigint DEFAULT NULL::bigint)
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

CREATE PROCEDURE rheo._delete_group(IN _id bigint, IN _group bigint, IN _limit integer, INOUT _done boolean DEFAULT NULL::boolean)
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
    DELETE FROM "rheo".pages WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "rheo".pages WHERE stream = _stream AND group_id = _group
        LIMIT _limit / 100 + 1
    ));
    _done := _done AND NOT FOUND;
    CALL "rheo"._commit();
END $$;


--
-- Name: _delete_inbox(text, text, integer, bigint, bigint, bigint[], double precision, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._delete_inbox(_stream text, _group text, _partition integer, _first bigint, _last bigint, _but bigint[], _keep_seconds double precision, _limit bigint) RETURNS bigint
    LANGUAGE sql
    AS $$
    WITH removed AS (
        DELETE FROM "rheo".inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".inbox
            WHERE stream_name = _stream AND group_name = _group AND partition = _partition
              AND sequence BETWEEN _first AND _last AND sequence <> ALL (_but)
              AND extract(epoch FROM now() - noted_at) >= _keep_seconds
            LIMIT _limit
        )) RETURNING 1
    )
    SELECT count(*) FROM removed;
$$;


--
-- Name: _delete_pages(bigint, bigint, smallint, bigint[], bigint[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_pages(IN _id bigint, IN _group bigint, IN _partition smallint, IN _generations bigint[], IN _ids bigint[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id;
    FOR n IN 1..cardinality(_ids) LOOP
        DELETE FROM "rheo".pages
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND generation = _generations[n] AND id = _ids[n];
    END LOOP;
    CALL "rheo"._commit();
END $$;


--
-- Name: _delete_stream(bigint, text); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_stream(IN _id bigint, INOUT _captured text DEFAULT NULL::text)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id FOR UPDATE;
    SELECT min(t.relation::regclass::text) INTO _captured
    FROM "rheo".captures c JOIN "rheo"._capture_triggers() t ON t.capture = c.id
    WHERE c.stream = _stream AND NOT t.is_copy;
    IF _captured IS NULL THEN
        PERFORM "rheo"._forget_captures(ARRAY(SELECT id FROM "rheo".captures WHERE stream = _stream));
        UPDATE "rheo".streams SET name = NULL WHERE id = _id;
        PERFORM "rheo"._lock_heads(_stream);
        DELETE FROM "rheo".partitions WHERE stream = _stream;
    END IF;
    CALL "rheo"._commit();
END $$;


--
-- Name: _delete_tombstones(bigint, bigint, smallint, bigint, bigint, integer, bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._delete_tombstones(IN _id bigint, IN _group bigint, IN _partition smallint, IN _first bigint, IN _last bigint, IN _limit integer, INOUT _count bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id AND name IS NOT NULL FOR KEY SHARE;
    -- A copy that saw the floor before it rose must still meet its tombstone.
    PERFORM pg_advisory_xact_lock(_group);
    DELETE FROM "rheo".tombstones WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "rheo".tombstones
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND sequence BETWEEN _first AND _last
        ORDER BY sequence LIMIT _limit
    ));
    GET DIAGNOSTICS _count = ROW_COUNT;
    CALL "rheo"._commit();
END $$;


--
-- Name: _drop_triggers(regclass); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._drop_triggers(_table regclass) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _each record;
BEGIN
    FOR _each IN
        SELECT relation::regclass, name FROM "rheo"._capture_triggers()
        WHERE CASE WHEN NOT is_copy THEN relation = _table ELSE NOT is_for_rows AND (
            relation IN (SELECT "rheo"._leaves(_table))
            OR pg_partition_root(relation) IS NULL
               AND capture IN (SELECT capture FROM "rheo"._capture_triggers() WHERE relation = _table)
        ) END
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', _each.name, _each.relation);
    END LOOP;
END $$;


--
-- Name: _erase(bigint, text, integer, timestamp with time zone, bigint); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._erase(IN _id bigint, IN _key text, IN _limit integer, INOUT _from timestamp with time zone, INOUT _count bigint DEFAULT NULL::bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id;
    -- No staged row can now slip into the log between the two updates.
    PERFORM "rheo"._lock_heads(_stream);
    UPDATE "rheo".staged SET format = 2, payload = '', headers = NULL
    WHERE stream = _stream AND key = _key AND (format <> 2 OR headers IS NOT NULL);

    WITH erased AS (
        UPDATE "rheo".log SET format = 2, payload = '', headers = NULL WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".log
            WHERE key = _key AND stream = _stream AND time >= coalesce(_from, '-infinity')
              AND (format <> 2 OR headers IS NOT NULL)
            ORDER BY time, sequence LIMIT _limit
        ))
        RETURNING time
    )
    SELECT count(*), max(time) INTO _count, _from FROM erased;
    CALL "rheo"._commit();

    IF _count < _limit THEN
        CALL "rheo"._begin();
        UPDATE "rheo".dead SET format = 2, payload = '', headers = NULL, reason = ''
        WHERE stream = _stream AND key = _key
          AND (format <> 2 OR headers IS NOT NULL OR reason <> '');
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

    -- A few retries lie far before the fresh events that they are read with.
    IF _bytes >= _max_bytes AND cardinality(_firsts) > 1 THEN
        SELECT sum((
            SELECT bytes_before + octet_length(payload) FROM "rheo".log
            WHERE stream = _stream AND partition = _partition AND sequence BETWEEN r.low AND r.high
            ORDER BY sequence DESC LIMIT 1
        ) - (
            SELECT bytes_before FROM "rheo".log
            WHERE stream = _stream AND partition = _partition AND sequence BETWEEN r.low AND r.high
            ORDER BY sequence LIMIT 1
        ))
        INTO _bytes FROM unnest(_firsts, _lasts) r (low, high);
    END IF;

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
-- Name: _fit_timeout(integer); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._fit_timeout(_amount integer) RETURNS integer
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE WHEN seconds > 0 THEN ceil(_amount * least(seconds / 2, 1)) ELSE _amount END::integer
    FROM date_part('epoch', current_setting('statement_timeout')::interval) seconds
$$;


--
-- Name: _forget_captures(text[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._forget_captures(_ids text[]) RETURNS void
    LANGUAGE sql
    AS $$
    DELETE FROM "rheo".captures WHERE id = ANY (_ids);
    DELETE FROM "rheo".capture_gaps WHERE capture = ANY (_ids);
$$;


--
-- Name: _grant_routines(text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._grant_routines(_grantee text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', (
        SELECT string_agg(p.oid::regprocedure::text, ', ')
        FROM pg_proc p JOIN pg_class c ON c.relnamespace = p.pronamespace
        WHERE c.oid = '"rheo".log'::regclass AND NOT p.prosecdef AND p.proname <> 'grant_access'
          AND p.proname = ANY ('{_hash,_jsonb,_text_place,_field,_field_index,_begin,_is_replica,_refuse_replica,_fit_timeout,_commit,_lock_heads,_touch,_try_write,_create_stream,_swap_catalog,_delete_stream,_purge_stream,_write,_key_last,_lock,_lock_condition,_move_and_write,_append,_check_and_write,_append_shared,_stage,_horizon,_unmoved,_move_staged,_check_key,_on_primary,_snapshot,_changed,_extent,_stream_rows,_scan,_marks,_select,_key_rows,_announce,_append_and_announce,_swap_ledger,_delete_group,_put_pages,_load_pages,_delete_pages,_put_dead,_copy_dead,_list_dead,_remove_dead,_delete_tombstones,_delete_events,_erase,_lock_checkpoint,_delete_inbox,_new_id,_too_deep,_text_fault,_headers_fault,_check_event,_check_and_stage,_check_and_schedule,append,schedule,_own_tables,_grant_routines,grant_access,_key_columns,_column_value,_columns_apart,_with_virtual_columns,_version_of,_change_payload,_overtakers,_keep_order,_capture_id,_column_names,_current_settings,_stage_row,_stage_change,_stage_truncate,_note_truncate,_capture,_capture_triggers,_table_name,_table_named,_leaves,_capture_fault,_missed_changes,_unseen,_list_captures,_trigger_name,_install_triggers,_drop_triggers,_record_capture,_forget_captures,_add_capture,_remove_capture,_remove_ended_capture,_base_type,_compare_key,_backfill,_close_gaps,_heads,_captures,_field_indexes,events,_groups,lag,dead_letters}')
    ), _grantee);
END $$;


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
-- Name: _install_triggers(regclass, jsonb); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._install_triggers(_table regclass, _settings jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _id   text := "rheo"._capture_id(_settings);
    _each record;
BEGIN
    FOR _each IN
        SELECT * FROM (
            VALUES (_table, 'rows', 'INSERT OR UPDATE OR DELETE', 'ROW', _settings),
                   (_table, 'truncate', 'TRUNCATE', 'STATEMENT', _settings)
            UNION ALL
            SELECT leaf::regclass, 'partition', 'TRUNCATE', 'STATEMENT',
                   jsonb_build_object('partition_of', _id)
            FROM "rheo"._leaves(_table) leaf WHERE has_table_privilege(leaf, 'TRIGGER')
        ) wanted (relation, kind, events, level, argument)
        WHERE NOT EXISTS (
            SELECT FROM pg_trigger WHERE tgrelid = relation AND tgname = "rheo"._trigger_name(kind)
        )
    LOOP
        EXECUTE format(
            'CREATE TRIGGER %I AFTER %s ON %s FOR EACH %s EXECUTE FUNCTION "rheo"._capture(%L)',
            "rheo"._trigger_name(_each.kind), _each.events, _each.relation, _each.level, _each.argument
        );
    END LOOP;
    FOR _each IN
        SELECT t.relation::regclass, t.name
        FROM "rheo"._capture_triggers() t JOIN pg_class c ON c.oid = t.relation
        WHERE t.capture = _id
          AND (t.enabled IN ('D', 'R') OR t.enabled = 'O' AND pg_has_role(c.relowner, 'USAGE'))
          AND t.relation = ANY (_table::oid || ARRAY(SELECT "rheo"._leaves(_table)))
        ORDER BY t.is_copy
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', _each.relation, _each.name);
    END LOOP;
END $$;


--
-- Name: _is_replica(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._is_replica() RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_subscription_rel
        WHERE srrelid IN ('"rheo".streams'::regclass, '"rheo".log'::regclass, '"rheo".staged'::regclass)
    );
END $$;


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
-- Name: _keep_order(tid, regclass, tid, tid, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._keep_order(_staged tid, _table regclass, _old_version tid, _new_version tid, _superseded boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_tidscan TO 'on'
    SET jit TO 'off'
    AS $$
DECLARE
    _change   "rheo".row_changes;
    _note     "rheo".row_changes;
    _event    "rheo".staged;
    _time     timestamptz;
    _is_first boolean;
    _previous tid;
    _later    tid[];
    _at       tid;
BEGIN
    SELECT * INTO _event FROM "rheo".staged WHERE ctid = _staged;
    _time := _event.time;
    -- A table that is rewritten gets a new file, in which the old ctids mean nothing.
    _change := ROW(
        _event.xid, _event.serial, _event.stream, pg_relation_filenode(_table), true,
        _staged, _old_version, _new_version, NULL, _event.key
    );
    INSERT INTO "rheo".row_changes SELECT (_change).*
    ON CONFLICT (xid, file, key) WHERE is_latest DO UPDATE SET is_latest = false
    RETURNING is_latest, ctid INTO _is_first, _previous;
    IF _is_first THEN
        RETURN;
    END IF;

    _later := "rheo"._overtakers(_change, _previous, _superseded);
    IF cardinality(_later) > 0 THEN
        SELECT previous INTO _previous FROM "rheo".row_changes WHERE ctid = _later[1];
    END IF;
    _change.previous := _previous;
    _change.is_latest := cardinality(_later) = 0;
    INSERT INTO "rheo".row_changes SELECT (_change).* RETURNING ctid INTO _previous;

    FOREACH _at IN ARRAY _later LOOP
        DELETE FROM "rheo".row_changes WHERE ctid = _at RETURNING * INTO _note;
        DELETE FROM "rheo".staged WHERE ctid = _note.staged RETURNING * INTO _event;
        -- Queries go by time, so that must not go backwards either.
        INSERT INTO "rheo".staged (stream, partition, id, type, key, time, format, payload, headers)
        VALUES (
            _event.stream, _event.partition, _event.id, _event.type, _event.key, _time,
            _event.format, _event.payload, _event.headers
        )
        RETURNING ctid, serial INTO _note.staged, _note.serial;
        _note.previous := _previous;
        _note.is_latest := _at = _later[cardinality(_later)];
        INSERT INTO "rheo".row_changes SELECT (_note).* RETURNING ctid INTO _previous;
    END LOOP;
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
ALTER TABLE ONLY rheo.log ALTER COLUMN payload SET COMPRESSION lz4;


--
-- Name: _key_rows(bigint, text, bigint); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._key_rows(_id bigint, _key text, _limit bigint) RETURNS SETOF rheo.log
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM "rheo".log
    WHERE key = _key AND stream = (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL)
    ORDER BY time, sequence LIMIT _limit;
END $$;


--
-- Name: _leaves(oid); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._leaves(_table oid) RETURNS SETOF oid
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT _table UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
    )
    SELECT oid FROM tree JOIN pg_class USING (oid) WHERE oid <> _table AND relkind = 'r'
$$;


--
-- Name: _list_captures(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._list_captures() RETURNS TABLE(id text, relation oid, named oid, table_name text, stream text, omitted text[], fault text, to_add text, is_recorded boolean, is_complete boolean)
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
DECLARE
    _capture record;
    _name    text;
BEGIN
    FOR _capture IN
        SELECT coalesce(c.id, t.capture) AS id, t.relation,
               coalesce(c.settings, t.settings) AS settings, s.name AS stream,
               -- A dump changes the row, and pg_upgrade the trigger.
               c.xmin = c.written_by AND EXISTS (
                   SELECT FROM pg_trigger WHERE oid = c.trigger AND tgrelid = t.relation
               ) AS is_original
        FROM "rheo".captures c JOIN "rheo".streams s ON s.number = c.stream
        FULL JOIN (
            SELECT DISTINCT x.capture, x.settings, x.relation FROM "rheo"._capture_triggers() x
            WHERE NOT x.is_copy
        ) t ON t.capture = c.id
    LOOP
        id := _capture.id;
        relation := _capture.relation;
        is_recorded := _capture.stream IS NOT NULL;
        _name := _capture.settings #>> '{headers,table}';
        named := "rheo"._table_named(_name);
        table_name := coalesce("rheo"._table_name(relation), _name);
        stream := coalesce(_capture.stream, _capture.settings ->> 'stream_name', '');
        omitted := _capture.settings ->> 'omit';

        IF relation IS NULL THEN
            fault := CASE WHEN named IS NULL
                THEN 'the table is gone; remove the capture'
                ELSE 'its triggers are gone, as when a table is replaced'
            END;
            to_add := "rheo"._table_name(named);
        ELSIF named <> relation AND NOT EXISTS (
            SELECT FROM "rheo"._capture_triggers() t WHERE t.relation = named
        ) THEN
            fault := format('it was renamed, and the table that is now %s is not captured', _name);
            to_add := _name;
        ELSE
            fault := "rheo"._missed_changes(id, relation);
            to_add := CASE WHEN fault IS NOT NULL THEN table_name END;
            IF fault IS NULL THEN
                fault := "rheo"._unseen("rheo"._current_settings(_capture.settings, relation), relation);
            END IF;
            IF fault IS NULL AND NOT _capture.is_original AND EXISTS (SELECT FROM "rheo"._leaves(relation))
            THEN
                fault := 'since a restore or an upgrade, the loss of a partition would go unnoticed; '
                         'add the capture again';
            END IF;
        END IF;

        is_complete := to_add IS NULL AND _capture.is_original IS TRUE AND NOT EXISTS (
            SELECT FROM "rheo"._leaves(relation) leaf WHERE leaf NOT IN (
                SELECT t.relation FROM "rheo"._capture_triggers() t WHERE NOT t.is_for_rows
            ) AND has_table_privilege(leaf, 'TRIGGER')
            UNION ALL
            SELECT FROM "rheo"._capture_triggers() t JOIN pg_class c ON c.oid = t.relation
            WHERE c.oid = _capture.relation AND t.enabled = 'O' AND pg_has_role(c.relowner, 'USAGE')
        );
        RETURN NEXT;
    END LOOP;
END $$;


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
-- Name: pages; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.pages (
    group_id bigint NOT NULL,
    generation bigint NOT NULL,
    id bigint NOT NULL,
    stream integer NOT NULL,
    partition smallint NOT NULL,
    page bytea NOT NULL
);
ALTER TABLE ONLY rheo.pages ALTER COLUMN page SET STORAGE EXTERNAL;


--
-- Name: _load_pages(bigint, bigint, smallint, bigint[], bigint[]); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._load_pages(_id bigint, _group bigint, _partition smallint, _generations bigint[], _ids bigint[]) RETURNS SETOF rheo.pages
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    _stream integer := (SELECT number FROM "rheo".streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    FOR n IN 1..cardinality(_ids) LOOP
        RETURN QUERY SELECT * FROM "rheo".pages
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND generation = _generations[n] AND id = _ids[n];
    END LOOP;
END $$;


--
-- Name: _lock(bigint, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._lock(_hash bigint, _shared boolean) RETURNS text
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN _shared THEN pg_advisory_xact_lock_shared(_hash)
                ELSE pg_advisory_xact_lock(_hash) END::text
$$;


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
    PERFORM "rheo"._refuse_replica();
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
-- Name: _lock_condition(bigint, smallint, text, text[], boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._lock_condition(_id bigint, _partition smallint, _key text, _ids text[], _shared boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _max_ids integer := 32;
    _all_ids bigint := hashint8extended(_partition, _id);
    _        text;
BEGIN
    _ := "rheo"._lock(hashtextextended(_key, _id), _shared);
    _ := "rheo"._lock(_all_ids, cardinality(_ids) <= _max_ids);
    IF cardinality(_ids) = 1 THEN
        _ := "rheo"._lock(hashtextextended(_ids[1], _all_ids), _shared);
    ELSIF cardinality(_ids) <= _max_ids THEN
        PERFORM "rheo"._lock(hash, _shared)
        FROM (SELECT hashtextextended(id, _all_ids) FROM unnest(_ids) id ORDER BY 1) ordered (hash);
    END IF;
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
-- Name: _missed_changes(text, oid); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._missed_changes(_id text, _table oid) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE
        WHEN c.id IS NULL
            THEN 'its triggers were made for another log (a dump can copy them), and append nothing'
        WHEN c.xmin = c.written_by AND c.relation <> _table
            THEN 'it is a copy of the table that was captured'
        WHEN t.own < 2 THEN 'one of its triggers has been dropped'
        WHEN t.any_off THEN 'a trigger of the capture is disabled'
        -- ALTER TABLE … DISABLE TRIGGER and ENABLE TRIGGER each write a new version of its row.
        WHEN t.trigger = c.trigger AND c.xmin = c.written_by AND NOT t.version = c.trigger_version
            THEN 'its trigger has been disabled and enabled again'
        WHEN t.trigger = c.trigger AND c.xmin = c.written_by AND NOT c.leaves <@ leaves.now
            THEN 'a partition has been detached or dropped, which makes no event'
        -- One that was made in the transaction that attached it is taken to have begun empty.
        WHEN t.trigger = c.trigger AND c.xmin = c.written_by AND EXISTS (
            SELECT FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhrelid
            JOIN pg_depend born ON born.classid = 'pg_type'::regclass AND born.objid = p.reltype
             AND born.refobjid = p.oid
            WHERE p.oid = ANY (leaves.now) AND p.oid <> ALL (c.leaves) AND NOT i.xmin = born.xmin
        ) THEN 'a table has been attached as a partition, which makes no event'
        ELSE (SELECT min(cause) FROM "rheo".capture_gaps WHERE capture = _id)
    END
    FROM (SELECT ARRAY(SELECT "rheo"._leaves(_table)) AS now) leaves
    LEFT JOIN "rheo".captures c ON c.id = _id,
    LATERAL (
        SELECT count(*) FILTER (WHERE NOT is_copy) AS own, bool_or(enabled IN ('D', 'R')) AS any_off,
               (array_agg(trigger) FILTER (WHERE is_for_rows AND NOT is_copy))[1] AS trigger,
               (array_agg(version) FILTER (WHERE is_for_rows AND NOT is_copy))[1] AS version
        FROM "rheo"._capture_triggers()
        WHERE capture = _id AND (relation = _table OR relation = ANY (leaves.now))
    ) t
$$;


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
    _       text;
BEGIN
    -- Waits for an open transaction that has a condition on the key or an id, before taking any head.
    IF _key IS NOT NULL THEN
        _ := "rheo"._lock_condition(_id, _touched[1], _key, _events.ids, true);
    END IF;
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
    _max_rows  integer := 10000;
    _max_bytes integer := 16 << 20;
    _rows      tid[];
    _next_xid  bigint;
    _running   bigint[];
    _all       boolean;
    _first     bigint;
    _events    "rheo"._batch;
    _touched   smallint[];
BEGIN
    IF cardinality("rheo"._unmoved(_stream, 1)) = 0 THEN
        RETURN 'none';
    ELSIF "rheo"._is_replica() THEN
        RETURN NULL;
    ELSIF NOT "rheo"._lock_heads(_stream) THEN
        RETURN 'none';
    END IF;
    _max_rows := "rheo"._fit_timeout(_max_rows);
    _max_bytes := "rheo"._fit_timeout(_max_bytes);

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

    SELECT array_agg(ctid), _all AND count(*) = cardinality(_rows), min(serial)
    INTO _rows, _all, _first
    FROM (
        SELECT ctid, serial, sum(octet_length(payload) + coalesce(octet_length(headers), 0)) OVER (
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
    IF EXISTS (SELECT FROM "rheo".row_changes WHERE stream = _stream AND serial >= _first) THEN
        DELETE FROM "rheo".row_changes WHERE stream = _stream
           AND serial = ANY (ARRAY(SELECT serial FROM "rheo".staged WHERE ctid = ANY (_rows)));
    END IF;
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
-- Name: _note_truncate(text, regclass, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._note_truncate(_capture text, _table regclass, _whole boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- Every TRUNCATE gives the partitions new files, so this names one statement.
    _mark text := format(' %s:%s ', _table::oid, pg_relation_filenode(_table));
BEGIN
    IF _whole THEN
        PERFORM set_config('rheo_capture.truncated', string_agg(
            format(' %s:%s ', relid::oid, pg_relation_filenode(relid)), ''
        ), true)
        FROM pg_partition_tree(_table);
    ELSIF pg_partition_root(_table) IS NOT NULL
        AND strpos(concat(current_setting('rheo_capture.truncated', true)), _mark) = 0
    THEN
        INSERT INTO "rheo".capture_gaps (capture, cause)
        VALUES (_capture, format('its partition %s was truncated, which makes no event', _table));
    END IF;
END $$;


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
-- Name: row_changes; Type: TABLE; Schema: rheo; Owner: -
--

CREATE UNLOGGED TABLE rheo.row_changes (
    xid bigint NOT NULL,
    serial bigint NOT NULL,
    stream integer NOT NULL,
    file oid NOT NULL,
    is_latest boolean NOT NULL,
    staged tid NOT NULL,
    old_version tid,
    new_version tid,
    previous tid,
    key text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: _overtakers(rheo.row_changes, tid, boolean); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._overtakers(_change rheo.row_changes, _last tid, _superseded boolean) RETURNS tid[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    _at     tid := _last;
    _note   "rheo".row_changes;
    _passed tid[];
    _later  tid[];
BEGIN
    -- A version that is still the row's own has been overtaken by nothing.
    WHILE _at IS NOT NULL AND (_superseded OR _change.new_version IS NULL) LOOP
        SELECT * INTO _note FROM "rheo".row_changes WHERE ctid = _at;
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


--
-- Name: _own_tables(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._own_tables() RETURNS regclass[]
    LANGUAGE sql STABLE
    AS $$
    SELECT ARRAY[
        '"rheo".streams', '"rheo".partitions', '"rheo".log', '"rheo".staged', '"rheo".horizons',
        '"rheo".ledgers', '"rheo".pages', '"rheo".dead', '"rheo".tombstones', '"rheo".checkpoints',
        '"rheo".inbox', '"rheo".captures', '"rheo".capture_gaps', '"rheo".row_changes'
    ]::regclass[]
$$;


--
-- Name: _purge_stream(integer, integer, smallint, bigint, boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._purge_stream(IN _stream integer, IN _limit integer, INOUT _partition smallint, INOUT _sequence bigint, INOUT _done boolean DEFAULT NULL::boolean)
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

        -- Pages are large, so fewer go at a time.
        DELETE FROM "rheo".pages WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "rheo".pages WHERE stream = _stream LIMIT _limit / 100 + 1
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
        DELETE FROM "rheo".row_changes WHERE stream = _stream;
        DELETE FROM "rheo".horizons WHERE stream = _stream;
        DELETE FROM "rheo".streams WHERE number = _stream;
        _done := true;
    END;
    CALL "rheo"._commit();
END $$;


--
-- Name: _put_dead(rheo._batch, bigint, bigint, bigint[], timestamp with time zone[], bigint[], bigint[], text[], timestamp with time zone[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._put_dead(IN _events rheo._batch, IN _id bigint, IN _group bigint, IN _sequences bigint[], IN _recorded timestamp with time zone[], IN _deaths bigint[], IN _attempts bigint[], IN _reasons text[], IN _died timestamp with time zone[])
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
-- Name: _put_pages(bigint, bigint, smallint, bigint[], bigint[], bytea[], boolean); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._put_pages(IN _id bigint, IN _group bigint, IN _partition smallint, IN _generations bigint[], IN _ids bigint[], IN _pages bytea[], INOUT _stored boolean DEFAULT NULL::boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _stream integer;
BEGIN
    CALL "rheo"._begin();
    SELECT number INTO _stream FROM "rheo".streams WHERE id = _id AND name IS NOT NULL;
    _stored := FOUND;
    INSERT INTO "rheo".pages (stream, group_id, partition, generation, id, page)
    SELECT _stream, _group, _partition, p.* FROM unnest(_generations, _ids, _pages) p WHERE _stored
    ON CONFLICT DO NOTHING;
    CALL "rheo"._commit();
END $$;


--
-- Name: _record_capture(regclass, jsonb); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._record_capture(_table regclass, _settings jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _id      text := "rheo"._capture_id(_settings);
    _current jsonb := coalesce("rheo"._current_settings(_settings, _table), _settings);
    _keep    text[] := _current ->> 'keep';
    _omit    text[] := _current ->> 'omit';
    -- The key stays the one that the stream's events have had.
    _key     smallint[] := coalesce(
        (SELECT key FROM "rheo".captures WHERE id = _id AND relation = _table AND xmin = written_by),
        (SELECT conkey FROM pg_constraint WHERE conrelid = _table AND contype = 'p')
    );
BEGIN
    DELETE FROM "rheo".captures WHERE id = _id;
    INSERT INTO "rheo".captures (
        id, stream, settings, written_by, relation, key, kept, omitted, leaves,
        trigger, trigger_version
    )
    SELECT _id, (_settings ->> 'stream')::integer, _settings, pg_current_xact_id()::xid, _table, _key,
           coalesce(array_agg(attnum) FILTER (WHERE attname = ANY (_keep)), '{}'),
           coalesce(array_agg(attnum) FILTER (WHERE attname = ANY (_omit)), '{}'),
           ARRAY(SELECT "rheo"._leaves(_table)), (array_agg(t.oid))[1], (array_agg(t.xmin))[1]
    FROM pg_attribute
    LEFT JOIN pg_trigger t ON t.tgrelid = _table AND t.tgname = "rheo"._trigger_name('rows')
    WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped;
END $$;


--
-- Name: _refuse_replica(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._refuse_replica() RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF "rheo"._is_replica() AND current_setting('session_replication_role') <> 'replica' THEN
        RAISE read_only_sql_transaction USING MESSAGE =
            'this log is a logical replica, and takes no writes until its subscription is dropped';
    END IF;
END $$;


--
-- Name: _remove_capture(regclass); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._remove_capture(IN _table regclass)
    LANGUAGE plpgsql
    AS $$
DECLARE
    _ids text[];
BEGIN
    CALL "rheo"._begin();
    SET LOCAL lock_timeout = '500ms';
    _ids := ARRAY(SELECT capture FROM "rheo"._capture_triggers() WHERE relation = _table);
    PERFORM "rheo"._drop_triggers(_table);
    PERFORM "rheo"._forget_captures(ARRAY(
        SELECT unnest(_ids) EXCEPT SELECT capture FROM "rheo"._capture_triggers() WHERE NOT is_copy
    ));
    CALL "rheo"._commit();
END $$;


--
-- Name: _remove_dead(bigint, bigint, smallint[], bigint[], bigint[]); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._remove_dead(IN _id bigint, IN _group bigint, IN _partitions smallint[], IN _sequences bigint[], IN _deaths bigint[])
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
-- Name: _remove_ended_capture(text); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._remove_ended_capture(IN _id text)
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "rheo"._begin();
    PERFORM "rheo"._forget_captures(ARRAY[_id]);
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

CREATE PROCEDURE rheo._snapshot(IN _id bigint, IN _ledgers_of text, IN _group bigint, IN _known bigint[], INOUT _primary boolean, INOUT _through bigint, INOUT _moved text DEFAULT NULL::text, INOUT _tag bigint DEFAULT NULL::bigint, INOUT _catalog bytea DEFAULT NULL::bytea, INOUT _now timestamp with time zone DEFAULT NULL::timestamp with time zone, INOUT _heads bigint[] DEFAULT NULL::bigint[], INOUT _staged bigint DEFAULT NULL::bigint, INOUT _groups bigint[] DEFAULT NULL::bigint[], INOUT _partitions smallint[] DEFAULT NULL::smallint[], INOUT _tags bigint[] DEFAULT NULL::bigint[], INOUT _ledgers bytea[] DEFAULT NULL::bytea[])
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
    PERFORM "rheo"._refuse_replica();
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
BEGIN
    IF _backfill THEN
        _settings := jsonb_set(_settings, '{headers,backfill}', '"true"');
    END IF;
    PERFORM "rheo"._stage_row(_settings, _type, _old, _new);
END $$;


--
-- Name: _stage_row(jsonb, text, rheo._version, rheo._version); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._stage_row(_settings jsonb, _type text, _old rheo._version, _new rheo._version) RETURNS tid
    LANGUAGE plpgsql
    AS $$
DECLARE
    _key    text := coalesce(_new.key, _old.key);
    _staged tid;
BEGIN
    INSERT INTO "rheo".staged (stream, partition, id, type, key, time, format, payload, headers)
    VALUES (
        (_settings ->> 'stream')::integer, "rheo"._hash(_key) % (_settings ->> 'partitions')::integer,
        "rheo"._new_id(), _type, _key, clock_timestamp(), 0,
        convert_to("rheo"._change_payload(_old, _new, (_settings ->> 'max_payload')::integer), 'UTF8'),
        _settings -> 'headers'
    )
    RETURNING ctid INTO _staged;
    RETURN _staged;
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

CREATE PROCEDURE rheo._swap_catalog(IN _id bigint, IN _expected bigint, IN _floors bigint[], IN _groups text, INOUT _tag bigint, INOUT _catalog bytea, INOUT _applied boolean DEFAULT NULL::boolean)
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

CREATE PROCEDURE rheo._swap_ledger(IN _id bigint, IN _group bigint, IN _partition smallint, IN _expected bigint, IN _epoch bigint, IN _cursor bigint, IN _frontier bigint, IN _unsettled bigint, IN _in_flight bigint, INOUT _tag bigint, INOUT _ledger bytea, INOUT _applied boolean DEFAULT NULL::boolean)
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
-- Name: _table_name(oid); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._table_name(_table oid) RETURNS text
    LANGUAGE sql STABLE STRICT
    AS $$
    SELECT (pg_identify_object('pg_class'::regclass, _table, 0)).identity
$$;


--
-- Name: _table_named(text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._table_named(_name text) RETURNS oid
    LANGUAGE sql STABLE
    AS $$
    SELECT c.oid FROM parse_ident(_name) parts, pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
    WHERE n.nspname = parts[1] AND c.relname = parts[2]::name
$$;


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
-- Name: _touch(); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._touch() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    PERFORM FROM "rheo".formats FOR KEY SHARE;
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
-- Name: _try_write(); Type: PROCEDURE; Schema: rheo; Owner: -
--

CREATE PROCEDURE rheo._try_write()
    LANGUAGE plpgsql
    AS $$
BEGIN
    CALL "rheo"._begin();
    PERFORM "rheo"._touch();
    CALL "rheo"._commit();
END $$;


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
-- Name: _unseen(jsonb, oid); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._unseen(_settings jsonb, _table oid) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce("rheo"._capture_fault(_table, '{}'), CASE
        WHEN first_key <> key AND first_key <@ columns OR EXISTS (
            SELECT FROM "rheo".captures c JOIN pg_constraint p ON p.conrelid = c.relation
            WHERE c.relation = _table AND c.xmin = c.written_by AND p.contype = 'p' AND p.conkey <> c.key
        ) THEN
            'its primary key has changed; remove the capture, and add it again with a backfill'
        WHEN omit <> '{}' AND cardinality(unknown) > 0 THEN format(
            'it leaves columns out, so it does not capture new columns such as %s; remove the '
            'capture, and add it again with a backfill', to_json(unknown[1])
        )
        WHEN EXISTS (
            SELECT FROM "rheo"._capture_triggers() t JOIN pg_subscription_rel ON srrelid = t.relation
            WHERE t.enabled = 'O' AND t.relation = ANY (_table || ARRAY(SELECT "rheo"._leaves(_table)))
        ) AND NOT "rheo"._is_replica() THEN
            'its triggers do not fire for the subscription that feeds it; add the capture again '
            'as the table''s owner, with a backfill'
    END)
    FROM "rheo"._key_columns(_table) key, CAST(_settings ->> 'key' AS text[]) first_key,
         CAST(_settings ->> 'omit' AS text[]) omit,
    LATERAL (
        SELECT array_agg(attname::text) AS columns, array_agg(attname::text ORDER BY attnum) FILTER (
            WHERE attname <> ALL ((_settings ->> 'keep')::text[] || omit || key)
        ) AS unknown
        FROM pg_attribute WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped
    ) found
$$;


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
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    _version "rheo"._version;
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
        _version.columns := "rheo"._columns_apart(_table, _row, _keep);
    END;
    IF current_setting('server_version_num')::integer >= 180000
       AND _version.columns @? 'strict $.* ? (@ == null)'
    THEN
        _version.columns := "rheo"._with_virtual_columns(_version.columns, _table, _row);
    END IF;

    IF (_version.columns ?& _key) IS NOT TRUE THEN
        _key := coalesce("rheo"._key_columns(_table), '{}');
    END IF;
    _version.key_columns := '{}';
    FOREACH _name IN ARRAY _key LOOP
        _value := coalesce(_version.columns -> _name, "rheo"._column_value(_row, _name, true));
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
END $_$;


--
-- Name: _with_virtual_columns(jsonb, regclass, anyelement); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo._with_virtual_columns(_columns jsonb, _table regclass, _row anyelement) RETURNS jsonb
    LANGUAGE plpgsql
    AS $_$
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
    _taken    integer;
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
        _recorded[_head.partition + 1] := CASE
            WHEN _head.recorded_at BETWEEN _now AND _now + interval '1 minute' THEN _head.recorded_at
            ELSE _now
        END;
    END LOOP;
    _result.heads := _heads;

    -- A key that has moved on may have done so by this very batch, which only its ids can tell.
    IF _key IS NOT NULL AND _offsets IS NOT NULL THEN
        _result.key_last := "rheo"._key_last(_stream, _key, _floors[_touched[1] + 1], _expected);
        _guessing := _result.key_last IS NOT DISTINCT FROM _expected;
        FOR _n IN 1 .. cardinality(_offsets) LOOP
            _ranks[_n] := _n;
        END LOOP;
    END IF;

    LOOP
        IF NOT _guessing THEN
            SELECT array_agg(stored ORDER BY n), array_agg(rank ORDER BY n),
                   array_agg(before ORDER BY n), array_agg(ctid) FILTER (WHERE trimmed),
                   min(n) FILTER (WHERE stored IS NOT NULL AND key IS DISTINCT FROM _key)
            INTO _result.stored, _ranks, _offsets, _trimmed, _taken
            FROM (
                SELECT e.n, copy.ctid, copy.key, NOT copy.retained AS trimmed,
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
                    SELECT l.ctid, l.key, l.sequence,
                           l.sequence > _floors[e.partition + 1] AS retained
                    FROM "rheo".log l
                    -- With = the planner would drop the ORDER BY, and be free to use any index.
                    WHERE l.id BETWEEN e.id AND e.id
                      AND l.stream = _stream AND l.partition = e.partition
                    ORDER BY l.id LIMIT 1
                ) copy ON true
                WINDOW earlier AS (PARTITION BY e.partition ORDER BY e.n ROWS UNBOUNDED PRECEDING)
            ) planned;

            IF _key IS NOT NULL AND _taken IS NOT NULL THEN
                _result.outcome := 'taken';
                _result.key_last := _taken;
                RETURN _result;
            ELSIF _key IS NOT NULL THEN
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
    _tables CONSTANT text := array_to_string("rheo"._own_tables(), ', ');
    _views CONSTANT text := '"rheo".events, "rheo".lag, "rheo".dead_letters, "rheo"._heads, '
        '"rheo"._field_indexes, "rheo"._captures';
BEGIN
    IF (access IN ('append', 'read', 'all')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('access must be ''append'', ''read'' or ''all'', not %L', access);
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', rtrim('"rheo".', '.'), role);
    EXECUTE format('GRANT SELECT ON "rheo".streams, "rheo".captures, "rheo".capture_gaps TO %I', role);
    PERFORM "rheo"._grant_routines(quote_ident(role));
    IF access IN ('append', 'all') THEN
        EXECUTE format(
            'GRANT EXECUTE ON FUNCTION "rheo"._move_and_write, "rheo"._stage, "rheo"._check_and_stage, '
            '"rheo"._check_key, "rheo"._touch, "rheo"._check_and_write TO %I', role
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
-- Name: schedule(text, text, bytea, timestamp with time zone, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.schedule(stream text, type text, payload bytea, due timestamp with time zone, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_schedule($1, $2, NULL, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
            $_$;


--
-- Name: schedule(text, text, json, timestamp with time zone, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.schedule(stream text, type text, payload json, due timestamp with time zone, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_schedule($1, $2, $3::text, NULL, $4, $5, $6, $7, $8, $9, $10, $11, $12)
            $_$;


--
-- Name: schedule(text, text, jsonb, timestamp with time zone, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.schedule(stream text, type text, payload jsonb, due timestamp with time zone, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_schedule($1, $2, $3::text, NULL, $4, $5, $6, $7, $8, $9, $10, $11, $12)
            $_$;


--
-- Name: schedule(text, text, text, timestamp with time zone, text, text, timestamp with time zone, jsonb, text, text, text, text); Type: FUNCTION; Schema: rheo; Owner: -
--

CREATE FUNCTION rheo.schedule(stream text, type text, payload text, due timestamp with time zone, key text DEFAULT NULL::text, id text DEFAULT NULL::text, "time" timestamp with time zone DEFAULT NULL::timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, correlation text DEFAULT NULL::text, causation text DEFAULT NULL::text, producer text DEFAULT NULL::text, schema text DEFAULT NULL::text) RETURNS text
    LANGUAGE sql
    AS $_$
                SELECT "rheo"._check_and_schedule($1, $2, $3::text, NULL, $4, $5, $6, $7, $8, $9, $10, $11, $12)
            $_$;


--
-- Name: _captures; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo._captures AS
 SELECT relation,
    trigger,
    ((settings ->> 'stream'::text))::integer AS stream,
    settings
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
-- Name: capture_gaps; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.capture_gaps (
    id text DEFAULT gen_random_uuid() NOT NULL COLLATE pg_catalog."C",
    capture text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL
);


--
-- Name: captures; Type: TABLE; Schema: rheo; Owner: -
--

CREATE TABLE rheo.captures (
    id text NOT NULL COLLATE pg_catalog."C",
    stream integer NOT NULL,
    settings jsonb NOT NULL,
    written_by xid NOT NULL,
    relation oid NOT NULL,
    key smallint[],
    kept smallint[] NOT NULL,
    omitted smallint[] NOT NULL,
    leaves oid[] NOT NULL,
    trigger oid,
    trigger_version xid
);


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
ALTER TABLE ONLY rheo.staged ALTER COLUMN payload SET COMPRESSION lz4;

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
-- Name: level; Type: VIEW; Schema: rheo; Owner: -
--

CREATE VIEW rheo.level AS
 SELECT 2 AS step,
    1 AS format;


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
-- Data for Name: capture_gaps; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.capture_gaps (id, capture, cause) FROM stdin;
\.


--
-- Data for Name: captures; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.captures (id, stream, settings, written_by, relation, key, kept, omitted, leaves, trigger, trigger_version) FROM stdin;
\.


--
-- Data for Name: checkpoints; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.checkpoints (stream_name, name, checkpoint) FROM stdin;
orders	seen	\\x02e361cdf6bf7c383bb4186aa0c63c2810000201050701070b02010c9138c26caa5a13350112f6391dd50697e15900010c7b227465737473223a5b5d7d02010400010600a26d4539
\.


--
-- Data for Name: dead; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.dead (group_id, sequence, death, attempts, died_at, "time", recorded_at, stream, partition, format, reason, id, type, payload, key, correlation, causation, producer, schema, headers) FROM stdin;
1838768646494343134	1	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896656+00	2027-01-01 04:12:07.91087+00	1	0	0	no	0	e	\\x30	0	\N	\N	\N	\N	\N
1838768646494343134	2	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896693+00	2027-01-01 04:12:07.91087+00	1	0	0	no	1	e	\\x31	1	\N	\N	\N	\N	\N
1838768646494343134	3	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896695+00	2027-01-01 04:12:07.91087+00	1	0	0	no	2	e	\\x32	2	\N	\N	\N	\N	\N
1838768646494343134	4	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896698+00	2027-01-01 04:12:07.91087+00	1	0	0	no	3	e	\\x33	3	\N	\N	\N	\N	\N
1838768646494343134	5	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.8967+00	2027-01-01 04:12:07.91087+00	1	0	0	no	4	e	\\x34	4	\N	\N	\N	\N	\N
1838768646494343134	6	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896703+00	2027-01-01 04:12:07.91087+00	1	0	0	no	5	e	\\x35	5	\N	\N	\N	\N	\N
1838768646494343134	7	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896705+00	2027-01-01 04:12:07.91087+00	1	0	0	no	6	e	\\x36	6	\N	\N	\N	\N	\N
1838768646494343134	8	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896707+00	2027-01-01 04:12:07.91087+00	1	0	0	no	7	e	\\x37	7	\N	\N	\N	\N	\N
1838768646494343134	9	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896709+00	2027-01-01 04:12:07.91087+00	1	0	0	no	8	e	\\x38	8	\N	\N	\N	\N	\N
1838768646494343134	10	5865023846462499591	1	2027-01-01 04:12:08.154696+00	2027-01-01 04:12:07.896711+00	2027-01-01 04:12:07.91087+00	1	0	0	no	9	e	\\x39	9	\N	\N	\N	\N	\N
7185743304338808366	7	5732525305370890997	1	2027-01-01 04:12:14.42664+00	2023-11-14 22:13:20.000012+00	2027-01-01 04:12:14.357805+00	5	1	0	poison	11	placed	\\x7b226e223a31312c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
\.


--
-- Data for Name: formats; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.formats (version, applied_at) FROM stdin;
1	2027-01-01 04:12:07.68052+00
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
4854504164025278793	0	51	8592896076579165436	1	202	0	180	0	1	0	\\x02013401ca0101c9010b78f13d98dcba270001ce498988d696ec2906776f726b65723433aec7a7ffcafeb106aed5f59bcbfeb106010000000000000001006979ecc586ffe82302008080c094cbfeb1063c007800003c01b40101010033c18d9080ceae420000010000000000000031577f75
7185743304338808366	0	5	5350876744487436116	1	13	12	0	0	5	0	\\x020106010d010c9138c26caa5a1335000154c7c95e8cfe380b08766d3a32383835380605e4c2a085cbfeb106e4f6a998cbfeb106010000000000000000000000000000000000f5f7c2f4
4108377963285680142	0	0	956023605452172800	2	5	4	0	0	5	0	\\x0202010005000001cb05f0c11853662e086f70657261746f720100c8e9db84cbfeb106c8f7a9a1cbfeb106000000000000000000000000000000000000f9c410fa
1838768646494343134	0	60	7820542444200091586	1	202	10	180	0	1	0	\\x02013d00ca0101c9010b78f13d98dcba2700024b822ba12a575d2506776f726b65723c3c9cd6b184cbfeb1069ce4ffa0cbfeb10600696e306540ea7e49086f70657261746f72010af89bcdfecafeb106f8a99b9bcbfeb10600000000000a00000100ac495f8cbd32f35003018080b084cbfeb1060d80808092cbfeb106b40100000a000001b501010b002f9554df9cc1fa2b0000020000000000000061762e68
4108377963285680142	0	0	4220455130331097880	2	7	6	0	0	5	1	\\x020201000700000187e42659b7a6a25d086f70657261746f72010098eddb84cbfeb10698fba9a1cbfeb106000000000000000000000000000000000000cd63ef27
7185743304338808366	0	11	383777792280432709	1	19	7	8	4	5	1	\\x02010c01130112f6391dd50697e1590002b04987cc6de31206086f70657261746f72020ad8aea485cbfeb106d8e2ad98cbfeb1060054c7c95e8cfe380b08766d3a32383835380a0bb0d0a585cbfeb106b084af98cbfeb10601050848afaec56b7e5f01019ab115fdc952502f039ab115fdc952502f039ab115fdc952502f039ab115fdc952502f0148afaec56b7e5f010b0603000113f1070f00000101056c61746572040054c7c95e8cfe380b02a098c984cbfeb106000000000109000054c7c95e8cfe380b06a4dd9e85cbfeb10600000000010c000054c7c95e8cfe380b07dcba9f85cbfeb10600000000020f000300018080c09bcbfeb1060100010001080000000000003800000000633eeee3
8436331699965924242	0	11	4396280987249711829	1	19	18	0	0	5	1	\\x02010c01130112f6391dd50697e159000168615fda78b2ab0708766d3a32383835380c0bca949185cbfeb106caa2dfa1cbfeb106010000000000000000000000000000000000c086e44a
8436331699965924242	0	10	6685563201911417771	1	13	12	0	0	5	0	\\x02010b010d010c9138c26caa5a1335000168615fda78b2ab0708766d3a32383835380b0a869b9985cbfeb10686a9e7a1cbfeb1060100000000000000000000000000000000005194b16a
6606416471023362480	0	1	7350986926917010224	1	19	18	0	0	5	1	\\x02010202130112f6391dd50697e1590001788aad6fc27f674908766d3a32383835380201cad1fa84cbfeb106cadfc8a1cbfeb1060100000000000000000000000000000000007572a022
6606416471023362480	0	1	7651427108094048244	1	13	12	0	0	5	0	\\x020102020d010c9138c26caa5a13350001788aad6fc27f674908766d3a3238383538020180868685cbfeb1068094d4a1cbfeb106010000000000000000000000000000000000762037f0
6611768206242481577	0	1	8460475278237286881	1	2	0	1	0	7	0	\\x02010200020101d870bc907518475c0001651e13113371f03308766d3a32383835380201b8858f85cbfeb106b8dfd38ecbfeb1060100000000000001018080c098cbfeb10600000001010000000000000000000000fd5eb984
\.


--
-- Data for Name: log; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.log (sequence, "time", recorded_at, bytes_before, bytes, stream, partition, format, id, type, payload, key, correlation, causation, producer, schema, headers) FROM stdin;
1	2027-01-01 04:12:07.896656+00	2027-01-01 04:12:07.91087+00	0	1	1	0	0	0	e	\\x30	0	\N	\N	\N	\N	\N
2	2027-01-01 04:12:07.896693+00	2027-01-01 04:12:07.91087+00	1	1	1	0	0	1	e	\\x31	1	\N	\N	\N	\N	\N
3	2027-01-01 04:12:07.896695+00	2027-01-01 04:12:07.91087+00	2	1	1	0	0	2	e	\\x32	2	\N	\N	\N	\N	\N
4	2027-01-01 04:12:07.896698+00	2027-01-01 04:12:07.91087+00	3	1	1	0	0	3	e	\\x33	3	\N	\N	\N	\N	\N
5	2027-01-01 04:12:07.8967+00	2027-01-01 04:12:07.91087+00	4	1	1	0	0	4	e	\\x34	4	\N	\N	\N	\N	\N
6	2027-01-01 04:12:07.896703+00	2027-01-01 04:12:07.91087+00	5	1	1	0	0	5	e	\\x35	5	\N	\N	\N	\N	\N
7	2027-01-01 04:12:07.896705+00	2027-01-01 04:12:07.91087+00	6	1	1	0	0	6	e	\\x36	6	\N	\N	\N	\N	\N
8	2027-01-01 04:12:07.896707+00	2027-01-01 04:12:07.91087+00	7	1	1	0	0	7	e	\\x37	7	\N	\N	\N	\N	\N
9	2027-01-01 04:12:07.896709+00	2027-01-01 04:12:07.91087+00	8	1	1	0	0	8	e	\\x38	8	\N	\N	\N	\N	\N
10	2027-01-01 04:12:07.896711+00	2027-01-01 04:12:07.91087+00	9	1	1	0	0	9	e	\\x39	9	\N	\N	\N	\N	\N
11	2027-01-01 04:12:07.896713+00	2027-01-01 04:12:07.91087+00	10	2	1	0	0	10	e	\\x3130	10	\N	\N	\N	\N	\N
12	2027-01-01 04:12:07.896715+00	2027-01-01 04:12:07.91087+00	12	2	1	0	0	11	e	\\x3131	11	\N	\N	\N	\N	\N
13	2027-01-01 04:12:07.896716+00	2027-01-01 04:12:07.91087+00	14	2	1	0	0	12	e	\\x3132	12	\N	\N	\N	\N	\N
14	2027-01-01 04:12:07.896718+00	2027-01-01 04:12:07.91087+00	16	2	1	0	0	13	e	\\x3133	13	\N	\N	\N	\N	\N
15	2027-01-01 04:12:07.89672+00	2027-01-01 04:12:07.91087+00	18	2	1	0	0	14	e	\\x3134	14	\N	\N	\N	\N	\N
16	2027-01-01 04:12:07.896731+00	2027-01-01 04:12:07.91087+00	20	2	1	0	0	15	e	\\x3135	15	\N	\N	\N	\N	\N
17	2027-01-01 04:12:07.896733+00	2027-01-01 04:12:07.91087+00	22	2	1	0	0	16	e	\\x3136	16	\N	\N	\N	\N	\N
18	2027-01-01 04:12:07.896735+00	2027-01-01 04:12:07.91087+00	24	2	1	0	0	17	e	\\x3137	17	\N	\N	\N	\N	\N
19	2027-01-01 04:12:07.896737+00	2027-01-01 04:12:07.91087+00	26	2	1	0	0	18	e	\\x3138	18	\N	\N	\N	\N	\N
20	2027-01-01 04:12:07.896739+00	2027-01-01 04:12:07.91087+00	28	2	1	0	0	19	e	\\x3139	19	\N	\N	\N	\N	\N
21	2027-01-01 04:12:07.896741+00	2027-01-01 04:12:07.91087+00	30	2	1	0	0	20	e	\\x3230	20	\N	\N	\N	\N	\N
22	2027-01-01 04:12:07.896743+00	2027-01-01 04:12:07.91087+00	32	2	1	0	0	21	e	\\x3231	21	\N	\N	\N	\N	\N
23	2027-01-01 04:12:07.896745+00	2027-01-01 04:12:07.91087+00	34	2	1	0	0	22	e	\\x3232	22	\N	\N	\N	\N	\N
24	2027-01-01 04:12:07.896746+00	2027-01-01 04:12:07.91087+00	36	2	1	0	0	23	e	\\x3233	23	\N	\N	\N	\N	\N
25	2027-01-01 04:12:07.896748+00	2027-01-01 04:12:07.91087+00	38	2	1	0	0	24	e	\\x3234	24	\N	\N	\N	\N	\N
26	2027-01-01 04:12:07.89675+00	2027-01-01 04:12:07.91087+00	40	2	1	0	0	25	e	\\x3235	25	\N	\N	\N	\N	\N
27	2027-01-01 04:12:07.896752+00	2027-01-01 04:12:07.91087+00	42	2	1	0	0	26	e	\\x3236	26	\N	\N	\N	\N	\N
28	2027-01-01 04:12:07.896754+00	2027-01-01 04:12:07.91087+00	44	2	1	0	0	27	e	\\x3237	27	\N	\N	\N	\N	\N
29	2027-01-01 04:12:07.896755+00	2027-01-01 04:12:07.91087+00	46	2	1	0	0	28	e	\\x3238	28	\N	\N	\N	\N	\N
30	2027-01-01 04:12:07.896757+00	2027-01-01 04:12:07.91087+00	48	2	1	0	0	29	e	\\x3239	29	\N	\N	\N	\N	\N
31	2027-01-01 04:12:07.896759+00	2027-01-01 04:12:07.91087+00	50	2	1	0	0	30	e	\\x3330	30	\N	\N	\N	\N	\N
32	2027-01-01 04:12:07.89677+00	2027-01-01 04:12:07.91087+00	52	2	1	0	0	31	e	\\x3331	31	\N	\N	\N	\N	\N
33	2027-01-01 04:12:07.896772+00	2027-01-01 04:12:07.91087+00	54	2	1	0	0	32	e	\\x3332	32	\N	\N	\N	\N	\N
34	2027-01-01 04:12:07.896774+00	2027-01-01 04:12:07.91087+00	56	2	1	0	0	33	e	\\x3333	33	\N	\N	\N	\N	\N
35	2027-01-01 04:12:07.896776+00	2027-01-01 04:12:07.91087+00	58	2	1	0	0	34	e	\\x3334	34	\N	\N	\N	\N	\N
36	2027-01-01 04:12:07.896778+00	2027-01-01 04:12:07.91087+00	60	2	1	0	0	35	e	\\x3335	35	\N	\N	\N	\N	\N
37	2027-01-01 04:12:07.896779+00	2027-01-01 04:12:07.91087+00	62	2	1	0	0	36	e	\\x3336	36	\N	\N	\N	\N	\N
38	2027-01-01 04:12:07.896781+00	2027-01-01 04:12:07.91087+00	64	2	1	0	0	37	e	\\x3337	37	\N	\N	\N	\N	\N
39	2027-01-01 04:12:07.896783+00	2027-01-01 04:12:07.91087+00	66	2	1	0	0	38	e	\\x3338	38	\N	\N	\N	\N	\N
40	2027-01-01 04:12:07.896785+00	2027-01-01 04:12:07.91087+00	68	2	1	0	0	39	e	\\x3339	39	\N	\N	\N	\N	\N
41	2027-01-01 04:12:07.896786+00	2027-01-01 04:12:07.91087+00	70	2	1	0	0	40	e	\\x3430	40	\N	\N	\N	\N	\N
42	2027-01-01 04:12:07.896788+00	2027-01-01 04:12:07.91087+00	72	2	1	0	0	41	e	\\x3431	41	\N	\N	\N	\N	\N
43	2027-01-01 04:12:07.89679+00	2027-01-01 04:12:07.91087+00	74	2	1	0	0	42	e	\\x3432	42	\N	\N	\N	\N	\N
44	2027-01-01 04:12:07.896792+00	2027-01-01 04:12:07.91087+00	76	2	1	0	0	43	e	\\x3433	43	\N	\N	\N	\N	\N
45	2027-01-01 04:12:07.896793+00	2027-01-01 04:12:07.91087+00	78	2	1	0	0	44	e	\\x3434	44	\N	\N	\N	\N	\N
46	2027-01-01 04:12:07.896795+00	2027-01-01 04:12:07.91087+00	80	2	1	0	0	45	e	\\x3435	45	\N	\N	\N	\N	\N
47	2027-01-01 04:12:07.896797+00	2027-01-01 04:12:07.91087+00	82	2	1	0	0	46	e	\\x3436	46	\N	\N	\N	\N	\N
48	2027-01-01 04:12:07.896808+00	2027-01-01 04:12:07.91087+00	84	2	1	0	0	47	e	\\x3437	47	\N	\N	\N	\N	\N
49	2027-01-01 04:12:07.896815+00	2027-01-01 04:12:07.91087+00	86	2	1	0	0	48	e	\\x3438	48	\N	\N	\N	\N	\N
50	2027-01-01 04:12:07.896816+00	2027-01-01 04:12:07.91087+00	88	2	1	0	0	49	e	\\x3439	49	\N	\N	\N	\N	\N
51	2027-01-01 04:12:07.896818+00	2027-01-01 04:12:07.91087+00	90	2	1	0	0	50	e	\\x3530	50	\N	\N	\N	\N	\N
52	2027-01-01 04:12:07.89682+00	2027-01-01 04:12:07.91087+00	92	2	1	0	0	51	e	\\x3531	51	\N	\N	\N	\N	\N
53	2027-01-01 04:12:07.896822+00	2027-01-01 04:12:07.91087+00	94	2	1	0	0	52	e	\\x3532	52	\N	\N	\N	\N	\N
54	2027-01-01 04:12:07.896824+00	2027-01-01 04:12:07.91087+00	96	2	1	0	0	53	e	\\x3533	53	\N	\N	\N	\N	\N
55	2027-01-01 04:12:07.896826+00	2027-01-01 04:12:07.91087+00	98	2	1	0	0	54	e	\\x3534	54	\N	\N	\N	\N	\N
56	2027-01-01 04:12:07.896827+00	2027-01-01 04:12:07.91087+00	100	2	1	0	0	55	e	\\x3535	55	\N	\N	\N	\N	\N
57	2027-01-01 04:12:07.896829+00	2027-01-01 04:12:07.91087+00	102	2	1	0	0	56	e	\\x3536	56	\N	\N	\N	\N	\N
58	2027-01-01 04:12:07.896831+00	2027-01-01 04:12:07.91087+00	104	2	1	0	0	57	e	\\x3537	57	\N	\N	\N	\N	\N
59	2027-01-01 04:12:07.896833+00	2027-01-01 04:12:07.91087+00	106	2	1	0	0	58	e	\\x3538	58	\N	\N	\N	\N	\N
60	2027-01-01 04:12:07.896835+00	2027-01-01 04:12:07.91087+00	108	2	1	0	0	59	e	\\x3539	59	\N	\N	\N	\N	\N
61	2027-01-01 04:12:08.217583+00	2027-01-01 04:12:08.220365+00	110	2	1	0	0	60	e	\\x3630	0	\N	\N	\N	\N	\N
62	2027-01-01 04:12:08.217622+00	2027-01-01 04:12:08.220365+00	112	2	1	0	0	61	e	\\x3631	1	\N	\N	\N	\N	\N
63	2027-01-01 04:12:08.217626+00	2027-01-01 04:12:08.220365+00	114	2	1	0	0	62	e	\\x3632	2	\N	\N	\N	\N	\N
64	2027-01-01 04:12:08.217628+00	2027-01-01 04:12:08.220365+00	116	2	1	0	0	63	e	\\x3633	3	\N	\N	\N	\N	\N
65	2027-01-01 04:12:08.217631+00	2027-01-01 04:12:08.220365+00	118	2	1	0	0	64	e	\\x3634	4	\N	\N	\N	\N	\N
66	2027-01-01 04:12:08.217635+00	2027-01-01 04:12:08.220365+00	120	2	1	0	0	65	e	\\x3635	5	\N	\N	\N	\N	\N
67	2027-01-01 04:12:08.217636+00	2027-01-01 04:12:08.220365+00	122	2	1	0	0	66	e	\\x3636	6	\N	\N	\N	\N	\N
68	2027-01-01 04:12:08.217638+00	2027-01-01 04:12:08.220365+00	124	2	1	0	0	67	e	\\x3637	7	\N	\N	\N	\N	\N
69	2027-01-01 04:12:08.21764+00	2027-01-01 04:12:08.220365+00	126	2	1	0	0	68	e	\\x3638	8	\N	\N	\N	\N	\N
70	2027-01-01 04:12:08.217643+00	2027-01-01 04:12:08.220365+00	128	2	1	0	0	69	e	\\x3639	9	\N	\N	\N	\N	\N
71	2027-01-01 04:12:08.217645+00	2027-01-01 04:12:08.220365+00	130	2	1	0	0	70	e	\\x3730	10	\N	\N	\N	\N	\N
72	2027-01-01 04:12:08.217647+00	2027-01-01 04:12:08.220365+00	132	2	1	0	0	71	e	\\x3731	11	\N	\N	\N	\N	\N
73	2027-01-01 04:12:08.217649+00	2027-01-01 04:12:08.220365+00	134	2	1	0	0	72	e	\\x3732	12	\N	\N	\N	\N	\N
74	2027-01-01 04:12:08.217651+00	2027-01-01 04:12:08.220365+00	136	2	1	0	0	73	e	\\x3733	13	\N	\N	\N	\N	\N
75	2027-01-01 04:12:08.217653+00	2027-01-01 04:12:08.220365+00	138	2	1	0	0	74	e	\\x3734	14	\N	\N	\N	\N	\N
76	2027-01-01 04:12:08.217655+00	2027-01-01 04:12:08.220365+00	140	2	1	0	0	75	e	\\x3735	15	\N	\N	\N	\N	\N
77	2027-01-01 04:12:08.217657+00	2027-01-01 04:12:08.220365+00	142	2	1	0	0	76	e	\\x3736	16	\N	\N	\N	\N	\N
78	2027-01-01 04:12:08.217716+00	2027-01-01 04:12:08.220365+00	144	2	1	0	0	77	e	\\x3737	17	\N	\N	\N	\N	\N
79	2027-01-01 04:12:08.217719+00	2027-01-01 04:12:08.220365+00	146	2	1	0	0	78	e	\\x3738	18	\N	\N	\N	\N	\N
80	2027-01-01 04:12:08.217722+00	2027-01-01 04:12:08.220365+00	148	2	1	0	0	79	e	\\x3739	19	\N	\N	\N	\N	\N
81	2027-01-01 04:12:08.217725+00	2027-01-01 04:12:08.220365+00	150	2	1	0	0	80	e	\\x3830	20	\N	\N	\N	\N	\N
82	2027-01-01 04:12:08.217727+00	2027-01-01 04:12:08.220365+00	152	2	1	0	0	81	e	\\x3831	21	\N	\N	\N	\N	\N
83	2027-01-01 04:12:08.21773+00	2027-01-01 04:12:08.220365+00	154	2	1	0	0	82	e	\\x3832	22	\N	\N	\N	\N	\N
84	2027-01-01 04:12:08.217732+00	2027-01-01 04:12:08.220365+00	156	2	1	0	0	83	e	\\x3833	23	\N	\N	\N	\N	\N
85	2027-01-01 04:12:08.217735+00	2027-01-01 04:12:08.220365+00	158	2	1	0	0	84	e	\\x3834	24	\N	\N	\N	\N	\N
86	2027-01-01 04:12:08.217737+00	2027-01-01 04:12:08.220365+00	160	2	1	0	0	85	e	\\x3835	25	\N	\N	\N	\N	\N
87	2027-01-01 04:12:08.21774+00	2027-01-01 04:12:08.220365+00	162	2	1	0	0	86	e	\\x3836	26	\N	\N	\N	\N	\N
88	2027-01-01 04:12:08.217742+00	2027-01-01 04:12:08.220365+00	164	2	1	0	0	87	e	\\x3837	27	\N	\N	\N	\N	\N
89	2027-01-01 04:12:08.217745+00	2027-01-01 04:12:08.220365+00	166	2	1	0	0	88	e	\\x3838	28	\N	\N	\N	\N	\N
90	2027-01-01 04:12:08.217747+00	2027-01-01 04:12:08.220365+00	168	2	1	0	0	89	e	\\x3839	29	\N	\N	\N	\N	\N
91	2027-01-01 04:12:08.21775+00	2027-01-01 04:12:08.220365+00	170	2	1	0	0	90	e	\\x3930	30	\N	\N	\N	\N	\N
92	2027-01-01 04:12:08.217752+00	2027-01-01 04:12:08.220365+00	172	2	1	0	0	91	e	\\x3931	31	\N	\N	\N	\N	\N
93	2027-01-01 04:12:08.217755+00	2027-01-01 04:12:08.220365+00	174	2	1	0	0	92	e	\\x3932	32	\N	\N	\N	\N	\N
94	2027-01-01 04:12:08.217768+00	2027-01-01 04:12:08.220365+00	176	2	1	0	0	93	e	\\x3933	33	\N	\N	\N	\N	\N
95	2027-01-01 04:12:08.217771+00	2027-01-01 04:12:08.220365+00	178	2	1	0	0	94	e	\\x3934	34	\N	\N	\N	\N	\N
96	2027-01-01 04:12:08.217773+00	2027-01-01 04:12:08.220365+00	180	2	1	0	0	95	e	\\x3935	35	\N	\N	\N	\N	\N
97	2027-01-01 04:12:08.217776+00	2027-01-01 04:12:08.220365+00	182	2	1	0	0	96	e	\\x3936	36	\N	\N	\N	\N	\N
98	2027-01-01 04:12:08.217778+00	2027-01-01 04:12:08.220365+00	184	2	1	0	0	97	e	\\x3937	37	\N	\N	\N	\N	\N
99	2027-01-01 04:12:08.217781+00	2027-01-01 04:12:08.220365+00	186	2	1	0	0	98	e	\\x3938	38	\N	\N	\N	\N	\N
100	2027-01-01 04:12:08.217783+00	2027-01-01 04:12:08.220365+00	188	2	1	0	0	99	e	\\x3939	39	\N	\N	\N	\N	\N
101	2027-01-01 04:12:08.217786+00	2027-01-01 04:12:08.220365+00	190	3	1	0	0	100	e	\\x313030	40	\N	\N	\N	\N	\N
102	2027-01-01 04:12:08.217788+00	2027-01-01 04:12:08.220365+00	193	3	1	0	0	101	e	\\x313031	41	\N	\N	\N	\N	\N
103	2027-01-01 04:12:08.217791+00	2027-01-01 04:12:08.220365+00	196	3	1	0	0	102	e	\\x313032	42	\N	\N	\N	\N	\N
104	2027-01-01 04:12:08.217793+00	2027-01-01 04:12:08.220365+00	199	3	1	0	0	103	e	\\x313033	43	\N	\N	\N	\N	\N
105	2027-01-01 04:12:08.217796+00	2027-01-01 04:12:08.220365+00	202	3	1	0	0	104	e	\\x313034	44	\N	\N	\N	\N	\N
106	2027-01-01 04:12:08.217798+00	2027-01-01 04:12:08.220365+00	205	3	1	0	0	105	e	\\x313035	45	\N	\N	\N	\N	\N
107	2027-01-01 04:12:08.217801+00	2027-01-01 04:12:08.220365+00	208	3	1	0	0	106	e	\\x313036	46	\N	\N	\N	\N	\N
108	2027-01-01 04:12:08.217803+00	2027-01-01 04:12:08.220365+00	211	3	1	0	0	107	e	\\x313037	47	\N	\N	\N	\N	\N
109	2027-01-01 04:12:08.217806+00	2027-01-01 04:12:08.220365+00	214	3	1	0	0	108	e	\\x313038	48	\N	\N	\N	\N	\N
110	2027-01-01 04:12:08.217818+00	2027-01-01 04:12:08.220365+00	217	3	1	0	0	109	e	\\x313039	49	\N	\N	\N	\N	\N
111	2027-01-01 04:12:08.21782+00	2027-01-01 04:12:08.220365+00	220	3	1	0	0	110	e	\\x313130	50	\N	\N	\N	\N	\N
112	2027-01-01 04:12:08.217822+00	2027-01-01 04:12:08.220365+00	223	3	1	0	0	111	e	\\x313131	51	\N	\N	\N	\N	\N
113	2027-01-01 04:12:08.217824+00	2027-01-01 04:12:08.220365+00	226	3	1	0	0	112	e	\\x313132	52	\N	\N	\N	\N	\N
114	2027-01-01 04:12:08.217826+00	2027-01-01 04:12:08.220365+00	229	3	1	0	0	113	e	\\x313133	53	\N	\N	\N	\N	\N
115	2027-01-01 04:12:08.217828+00	2027-01-01 04:12:08.220365+00	232	3	1	0	0	114	e	\\x313134	54	\N	\N	\N	\N	\N
116	2027-01-01 04:12:08.21783+00	2027-01-01 04:12:08.220365+00	235	3	1	0	0	115	e	\\x313135	55	\N	\N	\N	\N	\N
117	2027-01-01 04:12:08.217832+00	2027-01-01 04:12:08.220365+00	238	3	1	0	0	116	e	\\x313136	56	\N	\N	\N	\N	\N
118	2027-01-01 04:12:08.217833+00	2027-01-01 04:12:08.220365+00	241	3	1	0	0	117	e	\\x313137	57	\N	\N	\N	\N	\N
119	2027-01-01 04:12:08.217835+00	2027-01-01 04:12:08.220365+00	244	3	1	0	0	118	e	\\x313138	58	\N	\N	\N	\N	\N
120	2027-01-01 04:12:08.217837+00	2027-01-01 04:12:08.220365+00	247	3	1	0	0	119	e	\\x313139	59	\N	\N	\N	\N	\N
121	2027-01-01 04:12:08.217839+00	2027-01-01 04:12:08.220365+00	250	3	1	0	0	120	e	\\x313230	0	\N	\N	\N	\N	\N
122	2027-01-01 04:12:08.217841+00	2027-01-01 04:12:08.220365+00	253	3	1	0	0	121	e	\\x313231	1	\N	\N	\N	\N	\N
123	2027-01-01 04:12:08.217843+00	2027-01-01 04:12:08.220365+00	256	3	1	0	0	122	e	\\x313232	2	\N	\N	\N	\N	\N
124	2027-01-01 04:12:08.217844+00	2027-01-01 04:12:08.220365+00	259	3	1	0	0	123	e	\\x313233	3	\N	\N	\N	\N	\N
125	2027-01-01 04:12:08.217846+00	2027-01-01 04:12:08.220365+00	262	3	1	0	0	124	e	\\x313234	4	\N	\N	\N	\N	\N
126	2027-01-01 04:12:08.217858+00	2027-01-01 04:12:08.220365+00	265	3	1	0	0	125	e	\\x313235	5	\N	\N	\N	\N	\N
127	2027-01-01 04:12:08.21786+00	2027-01-01 04:12:08.220365+00	268	3	1	0	0	126	e	\\x313236	6	\N	\N	\N	\N	\N
128	2027-01-01 04:12:08.217862+00	2027-01-01 04:12:08.220365+00	271	3	1	0	0	127	e	\\x313237	7	\N	\N	\N	\N	\N
129	2027-01-01 04:12:08.217864+00	2027-01-01 04:12:08.220365+00	274	3	1	0	0	128	e	\\x313238	8	\N	\N	\N	\N	\N
130	2027-01-01 04:12:08.217866+00	2027-01-01 04:12:08.220365+00	277	3	1	0	0	129	e	\\x313239	9	\N	\N	\N	\N	\N
131	2027-01-01 04:12:08.217867+00	2027-01-01 04:12:08.220365+00	280	3	1	0	0	130	e	\\x313330	10	\N	\N	\N	\N	\N
132	2027-01-01 04:12:08.217869+00	2027-01-01 04:12:08.220365+00	283	3	1	0	0	131	e	\\x313331	11	\N	\N	\N	\N	\N
133	2027-01-01 04:12:08.217871+00	2027-01-01 04:12:08.220365+00	286	3	1	0	0	132	e	\\x313332	12	\N	\N	\N	\N	\N
134	2027-01-01 04:12:08.217873+00	2027-01-01 04:12:08.220365+00	289	3	1	0	0	133	e	\\x313333	13	\N	\N	\N	\N	\N
135	2027-01-01 04:12:08.217875+00	2027-01-01 04:12:08.220365+00	292	3	1	0	0	134	e	\\x313334	14	\N	\N	\N	\N	\N
136	2027-01-01 04:12:08.217876+00	2027-01-01 04:12:08.220365+00	295	3	1	0	0	135	e	\\x313335	15	\N	\N	\N	\N	\N
137	2027-01-01 04:12:08.217878+00	2027-01-01 04:12:08.220365+00	298	3	1	0	0	136	e	\\x313336	16	\N	\N	\N	\N	\N
138	2027-01-01 04:12:08.21788+00	2027-01-01 04:12:08.220365+00	301	3	1	0	0	137	e	\\x313337	17	\N	\N	\N	\N	\N
139	2027-01-01 04:12:08.217882+00	2027-01-01 04:12:08.220365+00	304	3	1	0	0	138	e	\\x313338	18	\N	\N	\N	\N	\N
140	2027-01-01 04:12:08.217884+00	2027-01-01 04:12:08.220365+00	307	3	1	0	0	139	e	\\x313339	19	\N	\N	\N	\N	\N
141	2027-01-01 04:12:08.217886+00	2027-01-01 04:12:08.220365+00	310	3	1	0	0	140	e	\\x313430	20	\N	\N	\N	\N	\N
142	2027-01-01 04:12:08.217897+00	2027-01-01 04:12:08.220365+00	313	3	1	0	0	141	e	\\x313431	21	\N	\N	\N	\N	\N
143	2027-01-01 04:12:08.217899+00	2027-01-01 04:12:08.220365+00	316	3	1	0	0	142	e	\\x313432	22	\N	\N	\N	\N	\N
144	2027-01-01 04:12:08.217901+00	2027-01-01 04:12:08.220365+00	319	3	1	0	0	143	e	\\x313433	23	\N	\N	\N	\N	\N
145	2027-01-01 04:12:08.217903+00	2027-01-01 04:12:08.220365+00	322	3	1	0	0	144	e	\\x313434	24	\N	\N	\N	\N	\N
146	2027-01-01 04:12:08.217905+00	2027-01-01 04:12:08.220365+00	325	3	1	0	0	145	e	\\x313435	25	\N	\N	\N	\N	\N
147	2027-01-01 04:12:08.217906+00	2027-01-01 04:12:08.220365+00	328	3	1	0	0	146	e	\\x313436	26	\N	\N	\N	\N	\N
148	2027-01-01 04:12:08.217908+00	2027-01-01 04:12:08.220365+00	331	3	1	0	0	147	e	\\x313437	27	\N	\N	\N	\N	\N
149	2027-01-01 04:12:08.21791+00	2027-01-01 04:12:08.220365+00	334	3	1	0	0	148	e	\\x313438	28	\N	\N	\N	\N	\N
150	2027-01-01 04:12:08.217912+00	2027-01-01 04:12:08.220365+00	337	3	1	0	0	149	e	\\x313439	29	\N	\N	\N	\N	\N
151	2027-01-01 04:12:08.217914+00	2027-01-01 04:12:08.220365+00	340	3	1	0	0	150	e	\\x313530	30	\N	\N	\N	\N	\N
152	2027-01-01 04:12:08.217915+00	2027-01-01 04:12:08.220365+00	343	3	1	0	0	151	e	\\x313531	31	\N	\N	\N	\N	\N
153	2027-01-01 04:12:08.217917+00	2027-01-01 04:12:08.220365+00	346	3	1	0	0	152	e	\\x313532	32	\N	\N	\N	\N	\N
154	2027-01-01 04:12:08.217919+00	2027-01-01 04:12:08.220365+00	349	3	1	0	0	153	e	\\x313533	33	\N	\N	\N	\N	\N
155	2027-01-01 04:12:08.217921+00	2027-01-01 04:12:08.220365+00	352	3	1	0	0	154	e	\\x313534	34	\N	\N	\N	\N	\N
156	2027-01-01 04:12:08.217923+00	2027-01-01 04:12:08.220365+00	355	3	1	0	0	155	e	\\x313535	35	\N	\N	\N	\N	\N
157	2027-01-01 04:12:08.217924+00	2027-01-01 04:12:08.220365+00	358	3	1	0	0	156	e	\\x313536	36	\N	\N	\N	\N	\N
158	2027-01-01 04:12:08.217936+00	2027-01-01 04:12:08.220365+00	361	3	1	0	0	157	e	\\x313537	37	\N	\N	\N	\N	\N
159	2027-01-01 04:12:08.217938+00	2027-01-01 04:12:08.220365+00	364	3	1	0	0	158	e	\\x313538	38	\N	\N	\N	\N	\N
160	2027-01-01 04:12:08.217939+00	2027-01-01 04:12:08.220365+00	367	3	1	0	0	159	e	\\x313539	39	\N	\N	\N	\N	\N
161	2027-01-01 04:12:08.217941+00	2027-01-01 04:12:08.220365+00	370	3	1	0	0	160	e	\\x313630	40	\N	\N	\N	\N	\N
162	2027-01-01 04:12:08.217943+00	2027-01-01 04:12:08.220365+00	373	3	1	0	0	161	e	\\x313631	41	\N	\N	\N	\N	\N
163	2027-01-01 04:12:08.217945+00	2027-01-01 04:12:08.220365+00	376	3	1	0	0	162	e	\\x313632	42	\N	\N	\N	\N	\N
164	2027-01-01 04:12:08.217947+00	2027-01-01 04:12:08.220365+00	379	3	1	0	0	163	e	\\x313633	43	\N	\N	\N	\N	\N
165	2027-01-01 04:12:08.217948+00	2027-01-01 04:12:08.220365+00	382	3	1	0	0	164	e	\\x313634	44	\N	\N	\N	\N	\N
166	2027-01-01 04:12:08.21795+00	2027-01-01 04:12:08.220365+00	385	3	1	0	0	165	e	\\x313635	45	\N	\N	\N	\N	\N
167	2027-01-01 04:12:08.217952+00	2027-01-01 04:12:08.220365+00	388	3	1	0	0	166	e	\\x313636	46	\N	\N	\N	\N	\N
168	2027-01-01 04:12:08.217954+00	2027-01-01 04:12:08.220365+00	391	3	1	0	0	167	e	\\x313637	47	\N	\N	\N	\N	\N
169	2027-01-01 04:12:08.217956+00	2027-01-01 04:12:08.220365+00	394	3	1	0	0	168	e	\\x313638	48	\N	\N	\N	\N	\N
170	2027-01-01 04:12:08.217957+00	2027-01-01 04:12:08.220365+00	397	3	1	0	0	169	e	\\x313639	49	\N	\N	\N	\N	\N
171	2027-01-01 04:12:08.217959+00	2027-01-01 04:12:08.220365+00	400	3	1	0	0	170	e	\\x313730	50	\N	\N	\N	\N	\N
172	2027-01-01 04:12:08.217961+00	2027-01-01 04:12:08.220365+00	403	3	1	0	0	171	e	\\x313731	51	\N	\N	\N	\N	\N
173	2027-01-01 04:12:08.217963+00	2027-01-01 04:12:08.220365+00	406	3	1	0	0	172	e	\\x313732	52	\N	\N	\N	\N	\N
174	2027-01-01 04:12:08.217974+00	2027-01-01 04:12:08.220365+00	409	3	1	0	0	173	e	\\x313733	53	\N	\N	\N	\N	\N
175	2027-01-01 04:12:08.217976+00	2027-01-01 04:12:08.220365+00	412	3	1	0	0	174	e	\\x313734	54	\N	\N	\N	\N	\N
176	2027-01-01 04:12:08.217978+00	2027-01-01 04:12:08.220365+00	415	3	1	0	0	175	e	\\x313735	55	\N	\N	\N	\N	\N
177	2027-01-01 04:12:08.21798+00	2027-01-01 04:12:08.220365+00	418	3	1	0	0	176	e	\\x313736	56	\N	\N	\N	\N	\N
178	2027-01-01 04:12:08.217981+00	2027-01-01 04:12:08.220365+00	421	3	1	0	0	177	e	\\x313737	57	\N	\N	\N	\N	\N
179	2027-01-01 04:12:08.217983+00	2027-01-01 04:12:08.220365+00	424	3	1	0	0	178	e	\\x313738	58	\N	\N	\N	\N	\N
180	2027-01-01 04:12:08.217985+00	2027-01-01 04:12:08.220365+00	427	3	1	0	0	179	e	\\x313739	59	\N	\N	\N	\N	\N
181	2027-01-01 04:12:08.217987+00	2027-01-01 04:12:08.220365+00	430	3	1	0	0	180	e	\\x313830	\N	\N	\N	\N	\N	\N
182	2027-01-01 04:12:08.297765+00	2027-01-01 04:12:08.306725+00	433	3	1	0	0	181	e	\\x313831	\N	\N	\N	\N	\N	\N
183	2027-01-01 04:12:08.409312+00	2027-01-01 04:12:08.410212+00	436	3	1	0	0	182	e	\\x313832	\N	\N	\N	\N	\N	\N
184	2027-01-01 04:12:08.438125+00	2027-01-01 04:12:08.438862+00	439	3	1	0	0	183	e	\\x313833	\N	\N	\N	\N	\N	\N
185	2027-01-01 04:12:08.472297+00	2027-01-01 04:12:08.476752+00	442	3	1	0	0	184	e	\\x313834	\N	\N	\N	\N	\N	\N
186	2027-01-01 04:12:08.493579+00	2027-01-01 04:12:08.49715+00	445	3	1	0	0	185	e	\\x313835	\N	\N	\N	\N	\N	\N
187	2027-01-01 04:12:08.517182+00	2027-01-01 04:12:08.520807+00	448	3	1	0	0	186	e	\\x313836	\N	\N	\N	\N	\N	\N
188	2027-01-01 04:12:08.540677+00	2027-01-01 04:12:08.541517+00	451	3	1	0	0	187	e	\\x313837	\N	\N	\N	\N	\N	\N
189	2027-01-01 04:12:08.56756+00	2027-01-01 04:12:08.570357+00	454	3	1	0	0	188	e	\\x313838	\N	\N	\N	\N	\N	\N
190	2027-01-01 04:12:08.600644+00	2027-01-01 04:12:08.601387+00	457	3	1	0	0	189	e	\\x313839	\N	\N	\N	\N	\N	\N
191	2027-01-01 04:12:08.619251+00	2027-01-01 04:12:08.619862+00	460	3	1	0	0	190	e	\\x313930	\N	\N	\N	\N	\N	\N
192	2027-01-01 04:12:08.654017+00	2027-01-01 04:12:08.654705+00	463	3	1	0	0	191	e	\\x313931	\N	\N	\N	\N	\N	\N
193	2027-01-01 04:12:08.688535+00	2027-01-01 04:12:08.689062+00	466	3	1	0	0	192	e	\\x313932	\N	\N	\N	\N	\N	\N
194	2027-01-01 04:12:08.714583+00	2027-01-01 04:12:08.715577+00	469	3	1	0	0	193	e	\\x313933	\N	\N	\N	\N	\N	\N
195	2027-01-01 04:12:08.744908+00	2027-01-01 04:12:08.745494+00	472	3	1	0	0	194	e	\\x313934	\N	\N	\N	\N	\N	\N
196	2027-01-01 04:12:08.76544+00	2027-01-01 04:12:08.76602+00	475	3	1	0	0	195	e	\\x313935	\N	\N	\N	\N	\N	\N
197	2027-01-01 04:12:08.788923+00	2027-01-01 04:12:08.789818+00	478	3	1	0	0	196	e	\\x313936	\N	\N	\N	\N	\N	\N
198	2027-01-01 04:12:08.806501+00	2027-01-01 04:12:08.807113+00	481	3	1	0	0	197	e	\\x313937	\N	\N	\N	\N	\N	\N
199	2027-01-01 04:12:08.832341+00	2027-01-01 04:12:08.832995+00	484	3	1	0	0	198	e	\\x313938	\N	\N	\N	\N	\N	\N
200	2027-01-01 04:12:08.852132+00	2027-01-01 04:12:08.852996+00	487	3	1	0	0	199	e	\\x313939	\N	\N	\N	\N	\N	\N
201	2027-01-01 04:12:08.881094+00	2027-01-01 04:12:08.881829+00	490	3	1	0	0	200	e	\\x323030	\N	\N	\N	\N	\N	\N
1	2027-01-01 04:12:14.273687+00	2027-01-01 04:12:14.275342+00	0	2	4	0	1	kept	blob	\\x00ff	kept	\N	\N	\N	\N	\N
2	2027-01-01 04:12:14.273701+00	2027-01-01 04:12:14.275342+00	2	2	4	0	2	erased	blob	\\x	erased	\N	\N	\N	\N	\N
5	2023-11-14 22:13:20.000011+00	2027-01-01 04:12:14.357805+00	72	19	5	0	0	10	placed	\\x7b226e223a31302c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
7	2023-11-14 22:13:20.000012+00	2027-01-01 04:12:14.357805+00	108	19	5	1	0	11	placed	\\x7b226e223a31312c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
8	2023-11-14 22:13:20.000013+00	2027-01-01 04:12:14.357805+00	127	19	5	1	0	12	placed	\\x7b226e223a31322c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
9	2023-11-14 22:13:20.000014+00	2027-01-01 04:12:14.357805+00	146	19	5	1	0	13	placed	\\x7b226e223a31332c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
6	2023-11-14 22:13:20.000015+00	2027-01-01 04:12:14.357805+00	91	19	5	0	0	14	placed	\\x7b226e223a31342c2022c3a9223a312e31307d	k4	c	d	p	\N	\N
7	2023-11-14 22:13:20.000016+00	2027-01-01 04:12:14.474576+00	110	19	5	0	0	15	placed	\\x7b226e223a31352c2022c3a9223a312e31307d	k0	\N	\N	\N	s/1	{"h":"v"}
10	2023-11-14 22:13:20.000017+00	2027-01-01 04:12:14.474576+00	165	19	5	1	0	16	placed	\\x7b226e223a31362c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
11	2023-11-14 22:13:20.000018+00	2027-01-01 04:12:14.474576+00	184	19	5	1	0	17	placed	\\x7b226e223a31372c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
12	2023-11-14 22:13:20.000019+00	2027-01-01 04:12:14.474576+00	203	19	5	1	0	18	placed	\\x7b226e223a31382c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
8	2023-11-14 22:13:20.00002+00	2027-01-01 04:12:14.474576+00	129	19	5	0	0	19	placed	\\x7b226e223a31392c2022c3a9223a312e31307d	k4	\N	\N	\N	\N	\N
9	2023-11-14 22:13:20.000021+00	2027-01-01 04:12:14.474576+00	148	19	5	0	0	20	placed	\\x7b226e223a32302c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
13	2023-11-14 22:13:20.000022+00	2027-01-01 04:12:14.474576+00	222	19	5	1	0	21	placed	\\x7b226e223a32312c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
14	2023-11-14 22:13:20.000023+00	2027-01-01 04:12:14.474576+00	241	19	5	1	0	22	placed	\\x7b226e223a32322c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
15	2023-11-14 22:13:20.000024+00	2027-01-01 04:12:14.474576+00	260	19	5	1	0	23	placed	\\x7b226e223a32332c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
10	2023-11-14 22:13:20.000025+00	2027-01-01 04:12:14.474576+00	167	19	5	0	0	24	placed	\\x7b226e223a32342c2022c3a9223a312e31307d	k4	\N	\N	\N	\N	\N
11	2023-11-14 22:13:20.000026+00	2027-01-01 04:12:14.474576+00	186	19	5	0	0	25	placed	\\x7b226e223a32352c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
16	2023-11-14 22:13:20.000027+00	2027-01-01 04:12:14.474576+00	279	19	5	1	0	26	placed	\\x7b226e223a32362c2022c3a9223a312e31307d	k1	\N	\N	\N	\N	\N
17	2023-11-14 22:13:20.000028+00	2027-01-01 04:12:14.474576+00	298	19	5	1	0	27	placed	\\x7b226e223a32372c2022c3a9223a312e31307d	k2	\N	\N	\N	\N	\N
18	2023-11-14 22:13:20.000029+00	2027-01-01 04:12:14.474576+00	317	19	5	1	0	28	placed	\\x7b226e223a32382c2022c3a9223a312e31307d	k3	\N	\N	\N	\N	\N
12	2023-11-14 22:13:20.00003+00	2027-01-01 04:12:14.474576+00	205	19	5	0	0	29	placed	\\x7b226e223a32392c2022c3a9223a312e31307d	k4	\N	\N	\N	\N	\N
1	2027-01-01 04:12:14.695557+00	2027-01-01 04:12:14.723317+00	0	24	6	0	0	01a2cf72-c3e7-74a8-8136-2b55eb0e4b8b	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k1	11	11	tally	rheo.workflow/2	\N
2	2027-01-01 04:12:14.726815+00	2027-01-01 04:12:14.741753+00	24	24	6	0	0	01a2cf72-c406-71d1-8d69-1b5629c5a06f	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k2	12	12	tally	rheo.workflow/2	\N
3	2027-01-01 04:12:14.749962+00	2027-01-01 04:12:14.760953+00	48	24	6	0	0	01a2cf72-c41d-732d-9316-a5b0934aea8a	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k4	c	14	tally	rheo.workflow/2	\N
4	2027-01-01 04:12:14.786046+00	2027-01-01 04:12:14.787864+00	72	24	6	0	0	01a2cf72-c442-76b1-b9fd-807d53f387f9	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k1	16	16	tally	rheo.workflow/2	\N
5	2027-01-01 04:12:14.790115+00	2027-01-01 04:12:14.792845+00	96	24	6	0	0	01a2cf72-c446-757d-bf54-a4c54065f8e0	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k4	19	19	tally	rheo.workflow/2	\N
6	2027-01-01 04:12:14.799336+00	2027-01-01 04:12:14.805823+00	120	24	6	0	0	01a2cf72-c44f-76de-9951-13d9c9070d41	decided	\\x7b227374617465223a312c22656d6974746564223a5b5d7d	k3	13	13	tally	rheo.workflow/2	\N
7	2027-01-01 04:12:14.810657+00	2027-01-01 04:12:14.811329+00	144	277	6	0	0	01a2cf72-c45a-760c-9e2e-558275579b1d	decided	\\x7b227374617465223a312c22656d6974746564223a5b7b22746f223a22636f756e7473222c2264656c61795f6d6963726f73223a32303030303030302c226964223a2232313761616239612d376136322d383566322d623634612d383730623332383034326436222c2274797065223a22636f756e746564222c226b6579223a226b30222c2274696d65223a22323032372d30312d30315430343a31323a31342e3830393535315a222c227061796c6f6164223a7b226a736f6e223a2231227d2c22636f7272656c6174696f6e223a223130222c22636175736174696f6e223a223130222c2270726f6475636572223a2274616c6c79222c22736368656d61223a6e756c6c2c2268656164657273223a7b7d7d5d7d	k0	10	10	tally	rheo.workflow/2	\N
8	2027-01-01 04:12:14.823001+00	2027-01-01 04:12:14.826624+00	421	24	6	0	0	01a2cf72-c466-73af-a029-c11e528cffb6	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k3	18	18	tally	rheo.workflow/2	\N
9	2027-01-01 04:12:14.83141+00	2027-01-01 04:12:14.833715+00	445	24	6	0	0	01a2cf72-c46f-72b5-80cf-76eaad8558e1	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k2	17	17	tally	rheo.workflow/2	\N
1	2027-01-01 04:12:34.820183+00	2027-01-01 04:12:14.864862+00	0	156	7	0	1	ebceae26a42b4582eb9fcf121614bdfd	waiting.new	\\x7b226964223a2232313761616239612d376136322d383566322d623634612d383730623332383034326436222c2274797065223a22636f756e746564222c226a736f6e223a747275652c22746f223a22636f756e7473222c226b6579223a226b30222c22636f7272656c6174696f6e223a223130222c22636175736174696f6e223a223130222c2270726f6475636572223a2274616c6c79227d0a31	k0	217aab9a-7a62-85f2-b64a-870b328042d6	\N	\N	rheo-scheduled/1	\N
10	2027-01-01 04:12:14.868162+00	2027-01-01 04:12:14.887039+00	469	24	6	0	0	01a2cf72-c494-774e-a810-d1ff2b7497e2	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k4	24	24	tally	rheo.workflow/2	\N
11	2027-01-01 04:12:14.89122+00	2027-01-01 04:12:14.920979+00	493	24	6	0	0	01a2cf72-c4ab-7625-8060-b245e19065d2	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k3	23	23	tally	rheo.workflow/2	\N
12	2027-01-01 04:12:14.892283+00	2027-01-01 04:12:14.920979+00	517	0	6	0	1	sent:0:7	sent	\\x	\N	\N	\N	\N	\N	\N
13	2027-01-01 04:12:14.895001+00	2027-01-01 04:12:14.920979+00	517	24	6	0	0	01a2cf72-c4ae-7082-8f46-0756281aab87	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k1	21	21	tally	rheo.workflow/2	\N
14	2027-01-01 04:12:14.898803+00	2027-01-01 04:12:14.920979+00	541	24	6	0	0	01a2cf72-c4b2-769b-9b9e-62f383ab9eef	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k2	22	22	tally	rheo.workflow/2	\N
15	2027-01-01 04:12:14.970284+00	2027-01-01 04:12:14.971147+00	565	24	6	0	0	01a2cf72-c4fa-737c-8b4d-34a1a5198883	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k2	27	27	tally	rheo.workflow/2	\N
16	2027-01-01 04:12:14.972731+00	2027-01-01 04:12:14.988196+00	589	24	6	0	0	01a2cf72-c4fc-73d6-856f-13fcffa82bd8	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k3	28	28	tally	rheo.workflow/2	\N
17	2027-01-01 04:12:14.972918+00	2027-01-01 04:12:14.988196+00	613	24	6	0	0	01a2cf72-c4fc-73d6-856f-13ffc2e0a21b	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k4	29	29	tally	rheo.workflow/2	\N
18	2027-01-01 04:12:14.976253+00	2027-01-01 04:12:14.988196+00	637	24	6	0	0	01a2cf72-c500-75c2-a696-a5697f51301a	decided	\\x7b227374617465223a322c22656d6974746564223a5b5d7d	k0	15	15	tally	rheo.workflow/2	\N
19	2027-01-01 04:12:14.989773+00	2027-01-01 04:12:15.007523+00	661	24	6	0	0	01a2cf72-c50d-778a-bc1d-a2bc72f2bdf2	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k1	26	26	tally	rheo.workflow/2	\N
20	2027-01-01 04:12:15.017914+00	2027-01-01 04:12:15.019768+00	685	24	6	0	0	01a2cf72-c529-7148-9abe-ba097e3675b0	decided	\\x7b227374617465223a332c22656d6974746564223a5b5d7d	k0	20	20	tally	rheo.workflow/2	\N
21	2027-01-01 04:12:15.048254+00	2027-01-01 04:12:15.063833+00	709	24	6	0	0	01a2cf72-c548-774d-8827-5370dadde306	decided	\\x7b227374617465223a342c22656d6974746564223a5b5d7d	k0	25	25	tally	rheo.workflow/2	\N
\.


--
-- Data for Name: pages; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.pages (group_id, generation, id, stream, partition, page) FROM stdin;
1838768646494343134	0	5863416906387055957	1	0	\\x01011938746865207365727669636520746861742068616e646c6573206576656e7420313020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420313220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420313420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420313620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420313820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420323020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420323220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420323420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420323620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420323820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420333020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420333220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420333420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420333620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420333820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420343020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420343220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420343420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420343620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420343820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420353020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420353220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420353420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420353620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420353820646964206e6f7420616e7377657220696e2074696d65328080b084cbfeb10618000100010000000000008080d00d040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000080808004610001000100010001000000000400010001000100010100000004000100010001000102000000040001000100010001030000000400010001000100010400000004000100010001000105000000040001000100010001060000000400010001000100010700000004000100010001000108000000040001000100010001090000000400010001000100010a0000000400010001000100010b0000000400010001000100010c0000000400010001000100010d0000000400010001000100010e0000000400010001000100010f0000000400010001000100011000000004000100010001000111000000040001000100010001120000000400010001000100011300000004000100010001000114000000040001000100010001150000000400010001000100011600000004000100010001000117000000040001000100010001180000b77b8c2b
1838768646494343134	0	5367153029369648322	1	0	\\x01000100556538539c0a5f51008080b084cbfeb1060c80808096cbfeb1063b323200000000000b3c010b6dca2322
4854504164025278793	0	4805004904027242803	1	0	\\x01010137746865207365727669636520746861742068616e646c6573206576656e74203020646964206e6f7420616e7377657220696e2074696d653c8080c094cbfeb1060201386fc8ff66ebec5f010001000100010000013d0001000121dfdbf4000201e1fc34ff73b2866b010001000100010000013e00010001b7efdc83000201ee165e263a5e73d4010001000100010000013f000100010dbed51a0002018bdbbe628540074e0100010001000100000140000100019b8ed26d000201c61fddd47777224b010001000100010000014100010001381bb6f30002012b947be37d122def010001000100010000014200010001ae2bb184000201b78d6e7711c0f6e7010001000100010000014300010001147ab81d0002018e8a2ce49b690279010001000100010000014400010001824abf6a0002017721d2cd3242622c010001000100010000014500010001135700fa00020100ed7cde271e58190100010001000100000146000100018567078d000201a804423615dc444a010001000100010000014700010001e1255da1000201d247cbae262bc84f01000100010001000001480001000177155ad6000201147f5ddf31d4516b010001000100010000014900010001cd44534f000201468cdc045fa3db3f010001000100010000014a000100015b745438000201691324e291a82785010001000100010000014b00010001f8e130a60002017632d79865fa29e6010001000100010000014c000100016ed137d10002011e5b7a9cd1f67eb1010001000100010000014d00010001d4803e4800020117cd04150f542345010001000100010000014e0001000142b0393f00020176d103c29f59c94e010001000100010000014f00010001d3ad86af000201d727b51cb2f10094010001000100010000015000010001459d81d8000201ead6a148f738caf50100010001000100000151000100012276708a000201a0b35f1212664b6f010001000100010000015200010001b44677fd0002010bf332ebc73e5f780100010001000100000153000100010e177e640002018add257e0da35f53010001000100010000015400010001982779130002019ce7d1e9696035c20100010001000100000155000100013bb21d8d0002012c1f77cd7368a5b7010001000100010000015600010001ad821afa0002015774ac8cb04a9c5f01000100010001000001570001000117d3136300020156414097cd71066701000100010001000001580001000181e31414000201f6391dd50697e15901000100010001000001590001000110feab840002019138c26caa5a1335010001000100010000015a0001000186ceacf3000201fb8b9d8cc5604b62010001000100010000015b0001000163476b930002017b691ba8e8331eeb010001000100010000015c00010001f5776ce4000201b079620c189c9ce2010001000100010000015d000100014f26657d00020114534a9457acf3c6010001000100010000015e00010001d916620a000201316186654901e586010001000100010000015f000100017a830694000201305b06f05a02149f010001000100010000016000010001ecb301e3000201e9c2f1d88708a57601000100010001000001610001000156e2087a000201aefdbe0137b5617a010001000100010000016200010001c0d20f0d00020126ebcbc43221a9ae01000100010001000001630001000151cfb09d000201bc6209df4389910b010001000100010000016400010001c7ffb7ea000201847fd0ded1ce9ed5010001000100010000016500010001a4d12adc0002010fccc948934f913d01000100010001000001660001000132e12dab0002018d8e560ab45c477301000100010001000001670001000188b02432000201a08004420c73cb440100010001000100000168000100011e802345000201989adbc0a345ee71010001000100010000016900010001bd1547db000201df4ae71aad861781010001000100010000016a000100012b2540ac0002013765fc96700efc25010001000100010000016b0001000191744935000201596d91e056904831010001000100010000016c0001000107444e42000201109b0f27d90b0198010001000100010000000002015f173e5fcada170e01000100010001000000000201109df10e5962651a010001000100010000000002010ac37e19f54a1b0301000100010001000000000201b027d1f2d1c0cf4101000100010001000000000201ae3e7d05d1dc582801000100010001000000000201711856b66d34ca2f01000100010001000000000201d54a397ebd0bd2020100010001000100000000020162595552efb688760100010001000100000000020172f243ce9c6437c80100010001000100000000020111c150770fef086201000100010001000000000201903e799b7e961e3e0100010001000100000052108982
4854504164025278793	0	4862285594833469049	1	0	\\x0100010033c18d9080ceae42008080c094cbfeb106018080c094cbfeb1063c6c3c003000003c016c0101c3ff6210
4854504164025278793	0	6682354949654575350	1	0	\\x0101003c8080c094cbfeb1060201386fc8ff66ebec5f0001790001000121dfdbf4000201e1fc34ff73b2866b00017a00010001b7efdc83000201ee165e263a5e73d400017b000100010dbed51a0002018bdbbe628540074e00017c000100019b8ed26d000201c61fddd47777224b00017d00010001381bb6f30002012b947be37d122def00017e00010001ae2bb184000201b78d6e7711c0f6e700017f00010001147ab81d0002018e8a2ce49b6902790001800100010001824abf6a0002017721d2cd3242622c0001810100010001135700fa00020100ed7cde271e581900018201000100018567078d000201a804423615dc444a0001830100010001e1255da1000201d247cbae262bc84f000184010001000177155ad6000201147f5ddf31d4516b0001850100010001cd44534f000201468cdc045fa3db3f00018601000100015b745438000201691324e291a827850001870100010001f8e130a60002017632d79865fa29e600018801000100016ed137d10002011e5b7a9cd1f67eb10001890100010001d4803e4800020117cd04150f54234500018a010001000142b0393f00020176d103c29f59c94e00018b0100010001d3ad86af000201d727b51cb2f1009400018c0100010001459d81d8000201ead6a148f738caf500018d01000100012276708a000201a0b35f1212664b6f00018e0100010001b44677fd0002010bf332ebc73e5f7800018f01000100010e177e640002018add257e0da35f530001900100010001982779130002019ce7d1e9696035c200019101000100013bb21d8d0002012c1f77cd7368a5b70001920100010001ad821afa0002015774ac8cb04a9c5f000193010001000117d3136300020156414097cd710667000194010001000181e31414000201f6391dd50697e159000195010001000110feab840002019138c26caa5a1335000196010001000186ceacf3000201fb8b9d8cc5604b62000197010001000163476b930002017b691ba8e8331eeb0001980100010001f5776ce4000201b079620c189c9ce200019901000100014f26657d00020114534a9457acf3c600019a0100010001d916620a000201316186654901e58600019b01000100017a830694000201305b06f05a02149f00019c0100010001ecb301e3000201e9c2f1d88708a57600019d010001000156e2087a000201aefdbe0137b5617a00019e0100010001c0d20f0d00020126ebcbc43221a9ae00019f010001000151cfb09d000201bc6209df4389910b0001a00100010001c7ffb7ea000201847fd0ded1ce9ed50001a10100010001a4d12adc0002010fccc948934f913d0001a2010001000132e12dab0002018d8e560ab45c47730001a3010001000188b02432000201a08004420c73cb440001a401000100011e802345000201989adbc0a345ee710001a50100010001bd1547db000201df4ae71aad8617810001a601000100012b2540ac0002013765fc96700efc250001a7010001000191744935000201596d91e0569048310001a8010001000107444e42000201109b0f27d90b019800016d3c0200019659f1d20002015f173e5fcada170e00016e3c0200010069f6a5000201109df10e5962651a00016f3c020001e5e031c50002010ac37e19f54a1b030001703c02000173d036b2000201b027d1f2d1c0cf410001713c020001c9813f2b000201ae3e7d05d1dc58280001723c0200015fb1385c000201711856b66d34ca2f0001733c020001fc245cc2000201d54a397ebd0bd2020001743c0200016a145bb500020162595552efb688760001753c020001d045522c00020172f243ce9c6437c80001763c0200014675555b00020111c150770fef08620001773c020001d768eacb000201903e799b7e961e3e0001783c0200014158edbcee8bf862
4854504164025278793	0	2587598940235659625	1	0	\\x0100020033c18d9080ceae42008080c094cbfeb106018080c094cbfeb1063c6c3c003000003c016c010100f6f83b0d6c7ebc5c008080c094cbfeb106018080c094cbfeb1063c3c0000480000006db401016d690ea17d
1838768646494343134	0	3169058167314486575	1	0	\\x01010537746865207365727669636520746861742068616e646c6573206576656e74203020646964206e6f7420616e7377657220696e2074696d6537746865207365727669636520746861742068616e646c6573206576656e74203220646964206e6f7420616e7377657220696e2074696d6537746865207365727669636520746861742068616e646c6573206576656e74203420646964206e6f7420616e7377657220696e2074696d6537746865207365727669636520746861742068616e646c6573206576656e74203620646964206e6f7420616e7377657220696e2074696d6537746865207365727669636520746861742068616e646c6573206576656e74203820646964206e6f7420616e7377657220696e2074696d650a80808092cbfeb1060400010001000000000107ab97371dc0645100000400010001000000000107ab97371dc0645100000400010001000000000107ab97371dc0645100000400010001000000000107ab97371dc0645100000400010001000000000107ab97371dc064510080808002110001000100010001000107ab97371dc064510000040001000100010001010107ab97371dc064510000040001000100010001020107ab97371dc064510000040001000100010001030107ab97371dc064510000040001000100010001040107ab97371dc064510077a47fc0
1838768646494343134	0	3788054459192493892	1	0	\\x01000200556538539c0a5f51008080b084cbfeb1060c80808096cbfeb1063b323200000000000b3c010b002f9554df9cc1fa2b0080808092cbfeb1060280808094cbfeb106090a0a00000a0000010a00a1b55d74
1838768646494343134	0	5800390211393530067	1	0	\\x01013d38746865207365727669636520746861742068616e646c6573206576656e7420363020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420363220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420363420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420363620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420363820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420373020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420373220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420373420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420373620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420373820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420383020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420383220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420383420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420383620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420383820646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420393020646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420393220646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420393420646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420393620646964206e6f7420616e7377657220696e2074696d6538746865207365727669636520746861742068616e646c6573206576656e7420393820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031303020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031303220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031303420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031303620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031303820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031313020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031313220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031313420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031313620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031313820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031323020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031323220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031323420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031323620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031323820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031333020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031333220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031333420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031333620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031333820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031343020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031343220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031343420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031343620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031343820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031353020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031353220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031353420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031353620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031353820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031363020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031363220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031363420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031363620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031363820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031373020646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031373220646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031373420646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031373620646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031373820646964206e6f7420616e7377657220696e2074696d6539746865207365727669636520746861742068616e646c6573206576656e742031383020646964206e6f7420616e7377657220696e2074696d657980808092cbfeb1067c0001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000000040001000100000000000080808001ed010001000100010001000000000400010001000100010100000004000100010001000102000000040001000100010001030000000400010001000100010400000004000100010001000105000000040001000100010001060000000400010001000100010700000004000100010001000108000000040001000100010001090000000400010001000100010a0000000400010001000100010b0000000400010001000100010c0000000400010001000100010d0000000400010001000100010e0000000400010001000100010f000000040001000100010001100000000400010001000100011100000004000100010001000112000000040001000100010001130000000400010001000100011400000004000100010001000115000000040001000100010001160000000400010001000100011700000004000100010001000118000000040001000100010001190000000400010001000100011a0000000400010001000100011b0000000400010001000100011c0000000400010001000100011d0000000400010001000100011e0000000400010001000100011f000000040001000100010001200000000400010001000100012100000004000100010001000122000000040001000100010001230000000400010001000100012400000004000100010001000125000000040001000100010001260000000400010001000100012700000004000100010001000128000000040001000100010001290000000400010001000100012a0000000400010001000100012b0000000400010001000100012c0000000400010001000100012d0000000400010001000100012e0000000400010001000100012f000000040001000100010001300000000400010001000100013100000004000100010001000132000000040001000100010001330000000400010001000100013400000004000100010001000135000000040001000100010001360000000400010001000100013700000004000100010001000138000000040001000100010001390000000400010001000100013a0000000400010001000100013b0000000400010001000100013c00005cd8fdc3
1838768646494343134	0	5833061732060187052	1	0	\\x01000300556538539c0a5f51008080b084cbfeb1060c80808096cbfeb1063b323200000000000b3c010b002f9554df9cc1fa2b0080808092cbfeb1060280808094cbfeb106090a0a00000a0000010a0000d3a8c35c2a207f500080808092cbfeb1063e80808093cbfeb106b501797900000000003db501013dc8d91c67
\.


--
-- Data for Name: partitions; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.partitions (stream, partition, floor, recorded_at, bytes, deleted) FROM stdin;
1	0	0	1970-01-01 00:00:00+00	0	0
2	0	0	1970-01-01 00:00:00+00	0	0
3	0	0	1970-01-01 00:00:00+00	0	0
4	0	0	1970-01-01 00:00:00+00	0	0
5	0	4	2027-01-01 04:12:14.328627+00	72	4
5	1	6	2027-01-01 04:12:14.328627+00	108	6
6	0	0	1970-01-01 00:00:00+00	0	0
7	0	0	1970-01-01 00:00:00+00	0	0
\.


--
-- Data for Name: row_changes; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.row_changes (xid, serial, stream, file, is_latest, staged, old_version, new_version, previous, key) FROM stdin;
\.


--
-- Data for Name: staged; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.staged (serial, xid, "time", stream, partition, format, id, type, payload, key, correlation, causation, producer, schema, headers) FROM stdin;
1	1104	2023-11-14 22:13:20.000001+00	2	0	0	0	placed	\\x7b226e223a302c2022c3a9223a312e31307d	k0	\N	\N	\N	\N	\N
\.


--
-- Data for Name: streams; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.streams (id, number, name, partitions, max_payload, tag, catalog, groups) FROM stdin;
2314834524705340770	1	paged	1	4194304	6235537541622787500	\\x0201000000000002decf6b7e579e841903616e790100010001000a808ece1c80a4a7da0680b48913808c8d9e02000000000049a16121d1a95e43036b65790100010001010a808ece1c80a4a7da0680b48913808c8d9e0200000000000000000085a29802	[{"id": 1838768646494343134, "name": "any", "epoch": 1, "start": [0]}, {"id": 4854504164025278793, "name": "key", "epoch": 1, "start": [0]}]
5337662378077618882	2	outbox	1	4194304	6265675176574129699	\\x02010000000000000000000030876056	[]
2284297953319466207	3	counts	1	4194304	1652790487010592968	\\x02010000000000000000000030876056	[]
5056971522504931724	4	blobs	1	4194304	6217171079905323687	\\x02010000000000000000000030876056	[]
7645366046694301584	6	orders.tally.state	1	12582912	8902081483576189361	\\x02010000000001000000000095543c9d	[]
4267297810854797795	5	orders	2	4194304	3768208136132158502	\\x020204060001e8070000042e9e41ae76e3b863046275737901000204010601010a80b4891380a4a7da0680b48913808c8d9e0200000000000e90af90fde30339046c61746502000204010601000a808ece1c80a4a7da0680897a808c8d9e020203012a0c01016e010502323801000000b021a331c7b4ae5b047365656e01000204010601020a808ece1c80a4a7da0680897a808c8d9e020000010001009213d6c7fbde13750574616c6c7901000204010601010a808ece1c80a4a7da0680897a808c8d9e0200000100010000000100b88b9b92	[{"id": 7185743304338808366, "name": "busy", "epoch": 1, "start": [4, 6]}, {"id": 4108377963285680142, "name": "late", "epoch": 1, "start": [4, 6]}, {"id": 6606416471023362480, "name": "seen", "epoch": 1, "start": [4, 6]}, {"id": 8436331699965924242, "name": "tally", "epoch": 1, "start": [4, 6]}]
8679506943971531437	7	orders.rheo-scheduled	1	12582912	541482367744927798	\\x020100018080bbdd830500000001a9054e2627b8c15b0673656e646572010001000100ffffffff0f80dac40980a4a7da0680897a808ece1c01030977616974696e672e2a00000000000000007ddc476d	[{"id": 6611768206242481577, "name": "sender", "epoch": 1, "start": [0]}]
\.


--
-- Data for Name: tombstones; Type: TABLE DATA; Schema: rheo; Owner: -
--

COPY rheo.tombstones (group_id, sequence, death, stream, partition) FROM stdin;
7185743304338808366	10	1006142979779298152	5	1
\.


--
-- Name: staged_serial_seq; Type: SEQUENCE SET; Schema: rheo; Owner: -
--

SELECT pg_catalog.setval('rheo.staged_serial_seq', 1, true);


--
-- Name: streams_number_seq; Type: SEQUENCE SET; Schema: rheo; Owner: -
--

SELECT pg_catalog.setval('rheo.streams_number_seq', 7, true);


--
-- Name: capture_gaps capture_gaps_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.capture_gaps
    ADD CONSTRAINT capture_gaps_pkey PRIMARY KEY (id);


--
-- Name: captures captures_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.captures
    ADD CONSTRAINT captures_pkey PRIMARY KEY (id);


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
-- Name: pages pages_pkey; Type: CONSTRAINT; Schema: rheo; Owner: -
--

ALTER TABLE ONLY rheo.pages
    ADD CONSTRAINT pages_pkey PRIMARY KEY (stream, group_id, partition, generation, id);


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
-- Name: log_field_5_51e8f92f46e3a74b8ebd6ce9; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX log_field_5_51e8f92f46e3a74b8ebd6ce9 ON rheo.log USING btree (rheo._field(format, payload, ARRAY['n'::text])) WHERE ((stream + 0) = 5);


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
-- Name: row_changes_latest; Type: INDEX; Schema: rheo; Owner: -
--

CREATE UNIQUE INDEX row_changes_latest ON rheo.row_changes USING btree (xid, file, key) WHERE is_latest;


--
-- Name: row_changes_serial; Type: INDEX; Schema: rheo; Owner: -
--

CREATE INDEX row_changes_serial ON rheo.row_changes USING btree (stream, serial);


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
-- Name: FUNCTION _check_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _firsts integer[], _lasts integer[], _expected bigint[], OUT _outcome text, OUT _heads bigint[], OUT _stored bigint[], OUT _key_lasts bigint[], OUT _taken integer[], OUT _refused boolean[]); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._check_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _firsts integer[], _lasts integer[], _expected bigint[], OUT _outcome text, OUT _heads bigint[], OUT _stored bigint[], OUT _key_lasts bigint[], OUT _taken integer[], OUT _refused boolean[]) FROM PUBLIC;


--
-- Name: FUNCTION _check_key(_id bigint, _partition smallint, _key text, _expected bigint, _ids text[], _lock boolean, OUT _taken text, OUT _is_resent boolean, OUT _is_staged boolean, OUT _last bigint, OUT _is_current boolean); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._check_key(_id bigint, _partition smallint, _key text, _expected bigint, _ids text[], _lock boolean, OUT _taken text, OUT _is_resent boolean, OUT _is_staged boolean, OUT _last bigint, OUT _is_current boolean) FROM PUBLIC;


--
-- Name: FUNCTION _move_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._move_and_write(_id bigint, _events rheo._batch, _touched smallint[], _ranks integer[], _offsets bigint[], _pins bigint[], _pinned_at timestamp with time zone[], _key text, _expected bigint) FROM PUBLIC;


--
-- Name: FUNCTION _stage(_events rheo._batch, _id bigint); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._stage(_events rheo._batch, _id bigint) FROM PUBLIC;


--
-- Name: FUNCTION _touch(); Type: ACL; Schema: rheo; Owner: -
--

REVOKE ALL ON FUNCTION rheo._touch() FROM PUBLIC;


--
-- Name: TABLE formats; Type: ACL; Schema: rheo; Owner: -
--

GRANT SELECT ON TABLE rheo.formats TO PUBLIC;


--
-- Name: TABLE level; Type: ACL; Schema: rheo; Owner: -
--

GRANT SELECT ON TABLE rheo.level TO PUBLIC;


--
-- PostgreSQL database dump complete
--


