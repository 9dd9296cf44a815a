-- Table capture: the trigger that stages a table's changes.
--
-- A row's lock is held until its transaction ends, so the next transaction's change to that row is
-- staged later and committed later. Within one transaction, capture_order.sql keeps the order.
--
-- A capture's settings are its triggers' one argument, so that a transaction whose snapshot is
-- older than the capture still finds them. But a dump can take a trigger to a database where they
-- mean another stream. So a trigger stages only if rheo.captures has its settings too.

CREATE OR REPLACE FUNCTION rheo._capture_id(_settings jsonb) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(_settings::text, 'UTF8')), 'hex')
$$;

-- What these columns are called now. A query of pg_attribute would answer as of the snapshot.
CREATE OR REPLACE FUNCTION rheo._column_names(_table oid, _numbers smallint[])
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT (pg_identify_object_as_address('pg_class'::regclass, _table, number)).object_names[3]
        FROM unnest(_numbers) number
    );
END $$;

-- A trigger's settings, with the columns to keep and to omit under the names that they have now.
-- Null if they are not those of a capture of this log.
CREATE OR REPLACE FUNCTION rheo._current_settings(_settings jsonb, _table regclass)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _capture record;
    _omit    text[] := _settings ->> 'omit';
    _keep    text[] := _settings ->> 'keep';
BEGIN
    SELECT relation, kept, omitted, xmin = written_by AS is_original INTO _capture
    FROM rheo.captures WHERE id = rheo._capture_id(_settings);
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF cardinality(_omit) = 0 OR NOT _capture.is_original THEN
        RETURN _settings;
    ELSIF _capture.relation <> _table THEN
        IF _capture.relation NOT IN (SELECT pg_partition_ancestors(_table)) THEN
            RETURN _settings;
        END IF;
    END IF;
    _omit := _omit || rheo._column_names(_capture.relation, _capture.omitted);
    _keep := _keep || rheo._column_names(_capture.relation, _capture.kept);
    _keep := ARRAY(SELECT name FROM unnest(_keep) name WHERE name <> ALL (_omit));
    RETURN _settings || jsonb_build_object('keep', _keep::text, 'omit', _omit::text);
END $$;

-- Answers with the staged row.
CREATE OR REPLACE FUNCTION rheo._stage_row(
    _settings jsonb, _type text, _old rheo._version, _new rheo._version
) RETURNS tid LANGUAGE plpgsql AS $$
DECLARE
    _key    text := coalesce(_new.key, _old.key);
    _staged tid;
BEGIN
    INSERT INTO rheo.staged (stream, partition, id, type, key, time, format, payload, headers)
    VALUES (
        (_settings ->> 'stream')::integer, rheo._hash(_key) % (_settings ->> 'partitions')::integer,
        rheo._new_id(), _type, _key, clock_timestamp(), 0,
        convert_to(rheo._change_payload(_old, _new, (_settings ->> 'max_payload')::integer), 'UTF8'),
        _settings -> 'headers'
    )
    RETURNING ctid INTO _staged;
    RETURN _staged;
END $$;

-- The same, with the header that marks a backfill's rows if _backfill says so.
CREATE OR REPLACE FUNCTION rheo._stage_change(
    _settings jsonb, _type text, _old rheo._version, _new rheo._version, _backfill boolean
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _backfill THEN
        _settings := jsonb_set(_settings, '{headers,backfill}', '"true"');
    END IF;
    PERFORM rheo._stage_row(_settings, _type, _old, _new);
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

-- No event stands for one partition's TRUNCATE, so it leaves a gap. That of the whole table fires
-- the table's own trigger first, which is called with _whole.
CREATE OR REPLACE FUNCTION rheo._note_truncate(_capture text, _table regclass, _whole boolean)
RETURNS void LANGUAGE plpgsql AS $$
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
        INSERT INTO rheo.capture_gaps (capture, cause)
        VALUES (_capture, format('its partition %s was truncated, which makes no event', _table));
    END IF;
END $$;

-- It runs as its owner, so that the table's writers need no right in this schema.
CREATE OR REPLACE FUNCTION rheo._capture() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _settings jsonb := TG_ARGV[0];
    _old      rheo._version;
    _new      rheo._version;
    _staged   tid;
    _callers  text;
    _in_order boolean := current_setting('rheo_capture.nested', true) IS DISTINCT FROM 'on';
BEGIN
    -- A replica of the log gets these events from its publisher.
    IF current_setting('session_replication_role') = 'replica' AND rheo._is_replica() THEN
        RETURN NULL;
    ELSIF _settings ? 'partition_of' THEN
        PERFORM rheo._note_truncate(_settings ->> 'partition_of', TG_RELID, false);
        RETURN NULL;
    END IF;

    _settings := rheo._current_settings(_settings, TG_RELID);
    IF _settings IS NULL THEN
        -- A snapshot that does not see this trigger, or that table, cannot see its row either.
        IF EXISTS (
            SELECT FROM pg_trigger t, pg_class c
            WHERE t.tgrelid = TG_RELID AND t.tgname = TG_NAME AND c.oid = 'rheo.captures'::regclass
              AND t.tgargs = convert_to(TG_ARGV[0], 'UTF8') || decode('00', 'hex')
        ) THEN
            RETURN NULL;
        END IF;
        _settings := TG_ARGV[0];
    END IF;

    IF TG_OP = 'TRUNCATE' THEN
        PERFORM rheo._stage_truncate(_settings), rheo._note_truncate(NULL, TG_RELID, true);
        RETURN NULL;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        _old := rheo._version_of(_settings, TG_RELID, OLD);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        _new := rheo._version_of(_settings, TG_RELID, NEW);
    END IF;

    -- The call stack has more than this function's own line only under an inner statement.
    GET DIAGNOSTICS _callers = PG_CONTEXT;
    IF _in_order AND strpos(_callers, chr(10)) > 0 THEN
        PERFORM set_config('rheo_capture.nested', 'on', true);
        _in_order := false;
    END IF;

    IF TG_OP = 'DELETE' OR _old.key <> _new.key THEN
        _staged := rheo._stage_row(_settings, 'delete', _old, NULL);
        IF NOT _in_order THEN
            PERFORM rheo._keep_order(_staged, TG_RELID, OLD.ctid, NULL, false);
        END IF;
    END IF;
    IF _old.key = _new.key THEN
        _staged := rheo._stage_row(_settings, 'update', _old, _new);
        IF NOT _in_order THEN
            PERFORM rheo._keep_order(_staged, TG_RELID, OLD.ctid, NEW.ctid, NEW.xmax <> 0);
        END IF;
    ELSIF TG_OP <> 'DELETE' THEN
        _staged := rheo._stage_row(_settings, 'insert', NULL, _new);
        IF NOT _in_order THEN
            PERFORM rheo._keep_order(_staged, TG_RELID, NULL, NEW.ctid, NEW.xmax <> 0);
        END IF;
    END IF;
    RETURN NULL;
END $$;
