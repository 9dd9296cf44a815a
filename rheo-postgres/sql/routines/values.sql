-- Pure functions of keys and payloads.

-- The first four bytes of the SHA-256 of the text, big-endian. Modulo the count, it is a partition.
CREATE OR REPLACE FUNCTION rheo._hash(_text text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT ('x' || encode(substr(sha256(convert_to(_text, 'UTF8')), 1, 4), 'hex'))::bit(32)::bigint
$$;

-- A JSON payload as jsonb, or null if jsonb cannot hold it: it may have \u0000, half a surrogate
-- pair or a number of a million digits.
CREATE OR REPLACE FUNCTION rheo._jsonb(_payload bytea) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN convert_from(_payload, 'UTF8')::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END $$;

-- Where _field puts a text: above every number.
CREATE OR REPLACE FUNCTION rheo._text_place(_text text) RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT 1e303::float8 + 1e293::float8 * rheo._hash(_text)
$$;

-- A payload field as one number, for an index to hold and a query to narrow by. A number is itself,
-- within +-1e301; a text is hashed; any other value is infinity; a missing field is null. NaN marks
-- a payload that Postgres cannot read, which every query must return for core to judge.
CREATE OR REPLACE FUNCTION rheo._field(_format smallint, _payload bytea, _path text[])
RETURNS float8 LANGUAGE plpgsql IMMUTABLE STRICT COST 1000 AS $$
DECLARE
    _value jsonb;
BEGIN
    IF _format <> 0 THEN
        RETURN NULL;
    END IF;
    _value := rheo._jsonb(_payload);
    IF _value IS NULL THEN
        RETURN 'NaN';
    END IF;
    _value := _value #> _path;
    RETURN CASE
        WHEN _value IS NULL THEN NULL
        WHEN jsonb_typeof(_value) = 'string' THEN rheo._text_place(_value #>> '{}')
        WHEN jsonb_typeof(_value) <> 'number' THEN 'Infinity'::float8
        -- The cast fails on what is too small for a double, as on what is too large.
        WHEN abs(_value::numeric) < 1e-305 THEN 0
        ELSE least(greatest(_value::numeric, -1e301), 1e301)::float8
    END;
END $$;

-- The name of the index on one stream's field.
CREATE OR REPLACE FUNCTION rheo._field_index(_stream integer, _path text[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('log_field_%s_%s', _stream,
                  left(encode(sha256(convert_to(_path::text, 'UTF8')), 'hex'), 24))
$$;
