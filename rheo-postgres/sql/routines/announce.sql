-- Telling consumers of an append, in the same call.

-- What follows an append that has committed and had no duplicate, in a transaction of its own. That
-- transaction writes nothing, so it holds the server's lock on notifications only for a moment.
--
-- _counts[n] events went into the partition _touched[n], after _heads. With an _origin, it hints at
-- them on _channel. With _wants_times, it says when each partition's were recorded.
CREATE OR REPLACE FUNCTION rheo._announce(
    _id bigint, _touched smallint[], _counts integer[], _heads bigint[],
    _channel text, _origin text, _wants_times boolean, OUT _notified boolean, OUT _times timestamptz[]
) LANGUAGE plpgsql AS $$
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
        _times := ARRAY(SELECT recorded_at FROM rheo._marks(_id, _touched, _firsts));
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

CREATE OR REPLACE PROCEDURE rheo._append_and_announce(
    _events rheo._batch, _id bigint, _touched smallint[], _ranks integer[], _offsets bigint[],
    _pins bigint[], _pinned_at timestamptz[], _key text, _expected bigint,
    _counts integer[], _channel text, _origin text, _wants_times boolean,
    INOUT _outcome text DEFAULT NULL, INOUT _heads bigint[] DEFAULT NULL,
    INOUT _stored bigint[] DEFAULT NULL, INOUT _key_last bigint DEFAULT NULL,
    INOUT _notified boolean DEFAULT false, INOUT _times timestamptz[] DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _announced record;
BEGIN
    CALL rheo._append(
        _events, _id, _touched, _ranks, _offsets, _pins, _pinned_at, _key, _expected,
        _outcome, _heads, _stored, _key_last
    );
    IF _outcome = 'stored' AND (cardinality(array_remove(_stored, NULL)) > 0) IS NOT TRUE THEN
        _announced := rheo._announce(_id, _touched, _counts, _heads, _channel, _origin, _wants_times);
        _notified := _announced._notified;
        _times := _announced._times;
    END IF;
END $$;
