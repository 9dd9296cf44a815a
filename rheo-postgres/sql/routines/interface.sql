-- The SQL interface: appending and scheduling, for programs in other languages. The limits are those of
-- rheo_core::limits, and a test holds the two together.

-- A version 7 UUID, as Rust's events get: ids that ascend keep the id index cheap.
CREATE OR REPLACE FUNCTION rheo._new_id() RETURNS text LANGUAGE sql AS $$
    SELECT (
        lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
        || '7' || substr(gen_random_uuid()::text, 16)
    )::uuid::text
$$;

-- Whether JSON text nests deeper than 64 levels.
CREATE OR REPLACE FUNCTION rheo._too_deep(_json text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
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

-- What is wrong with a text, if anything.
CREATE OR REPLACE FUNCTION rheo._text_fault(_what text, _text text, _limit integer)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN _text = '' THEN _what || ' is empty'
        WHEN octet_length(_text) > _limit
            THEN format('%s has %s bytes; the limit is %s', _what, octet_length(_text), _limit)
    END
$$;

CREATE OR REPLACE FUNCTION rheo._headers_fault(_headers jsonb) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF jsonb_typeof(_headers) <> 'object' THEN
        RETURN 'the headers must be a JSON object of strings';
    END IF;
    RETURN (
        SELECT coalesce(
            min(format('the header %s must be a string', to_json(key)))
                FILTER (WHERE jsonb_typeof(_headers -> key) <> 'string'),
            min(rheo._text_fault('a header''s name', key, 512)),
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

-- Raises the error for a missing stream, or for an event that it would refuse.
CREATE OR REPLACE FUNCTION rheo._check_event(
    _name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamptz,
    _headers jsonb, _correlation text, _causation text, _producer text, _schema text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _max_payload integer := (SELECT max_payload FROM rheo.streams WHERE name = _name);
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
        rheo._text_fault('the id', _id, 512),
        rheo._text_fault('the type', coalesce(_type, ''), 512),
        rheo._text_fault('the key', _key, 1024),
        rheo._text_fault('the correlation', _correlation, 512),
        rheo._text_fault('the causation', _causation, 512),
        rheo._text_fault('the producer', _producer, 512),
        rheo._text_fault('the schema', _schema, 512),
        rheo._headers_fault(_headers),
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
            WHEN json_typeof(_json::json) IN ('object', 'array') AND rheo._too_deep(_json) THEN
                'the payload nests deeper than the limit of 64 levels; '
                'flatten it, or append it as bytes'
        END
    );
    IF _fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = _fault;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION rheo._check_and_stage(
    _name text, _type text, _json text, _bytes bytea, _key text, _id text, _time timestamptz,
    _headers jsonb, _correlation text, _causation text, _producer text, _schema text
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _stream record;
BEGIN
    PERFORM rheo._refuse_replica();
    SELECT number, partitions INTO _stream FROM rheo.streams WHERE name = _name;
    _id := coalesce(_id, rheo._new_id());
    _time := coalesce(_time, clock_timestamp());
    PERFORM rheo._check_event(
        _name, _type, _json, _bytes, _key, _id, _time, _headers, _correlation, _causation,
        _producer, _schema
    );

    INSERT INTO rheo.staged (
        stream, partition, id, type, key, time, format, payload, correlation, causation, producer,
        schema, headers
    ) VALUES (
        _stream.number, rheo._hash(coalesce(_key, _id)) % _stream.partitions, _id, _type, _key,
        _time, (_json IS NULL)::integer, coalesce(_bytes, convert_to(_json, 'UTF8')), _correlation,
        _causation, _producer, _schema, nullif(_headers, '{}')::text
    );
    RETURN _id;
END $$;

-- Stages the row in which an event waits: the SQL twin of rheo-core's schedule/row.rs.
CREATE OR REPLACE FUNCTION rheo._check_and_schedule(
    _name text, _type text, _json text, _bytes bytea, _due timestamptz, _key text, _id text,
    _time timestamptz, _headers jsonb, _correlation text, _causation text, _producer text,
    _schema text
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _schedule CONSTANT text := _name || '.rheo-scheduled';
    _head     jsonb;
BEGIN
    _id := coalesce(_id, rheo._new_id());
    PERFORM rheo._check_event(
        _name, _type, _json, _bytes, _key, _id, coalesce(_time, _due), _headers, _correlation,
        _causation, _producer, _schema
    );
    IF _due IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'due is NULL; give a time, or use append';
    ELSIF NOT EXISTS (SELECT FROM rheo.streams WHERE name = _schedule) THEN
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
    PERFORM rheo._check_and_stage(
        _schedule, 'waiting.new', NULL,
        convert_to(_head::text || chr(10), 'UTF8') || coalesce(_bytes, convert_to(_json, 'UTF8')),
        _key, left(encode(sha256(convert_to(_id, 'UTF8')), 'hex'), 32),
        greatest(_due, '1970-01-01 00:00:00.000001Z'), NULL, _id, NULL, NULL, 'rheo-scheduled/1'
    );
    RETURN _id;
END $$;

-- One append and one schedule for each type of payload. A quoted literal picks the one for text.
DECLARE
    _type text;
BEGIN
    FOREACH _type IN ARRAY ARRAY['text', 'json', 'jsonb', 'bytea'] LOOP
        EXECUTE format($create$
            CREATE OR REPLACE FUNCTION rheo.append(
                stream text, type text, payload %s, key text DEFAULT NULL, id text DEFAULT NULL,
                "time" timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL,
                correlation text DEFAULT NULL, causation text DEFAULT NULL,
                producer text DEFAULT NULL, schema text DEFAULT NULL
            ) RETURNS text LANGUAGE sql AS $$
                SELECT rheo._check_and_stage($1, $2, %s, $4, $5, $6, $7, $8, $9, $10, $11)
            $$;
            CREATE OR REPLACE FUNCTION rheo.schedule(
                stream text, type text, payload %1$s, due timestamptz, key text DEFAULT NULL,
                id text DEFAULT NULL, "time" timestamptz DEFAULT NULL, headers jsonb DEFAULT NULL,
                correlation text DEFAULT NULL, causation text DEFAULT NULL,
                producer text DEFAULT NULL, schema text DEFAULT NULL
            ) RETURNS text LANGUAGE sql AS $$
                SELECT rheo._check_and_schedule($1, $2, %2$s, $4, $5, $6, $7, $8, $9, $10, $11, $12)
            $$
        $create$, _type, CASE _type WHEN 'bytea' THEN 'NULL, $3' ELSE '$3::text, NULL' END);
    END LOOP;
END;
