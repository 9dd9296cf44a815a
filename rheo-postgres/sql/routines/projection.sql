-- Checkpoints and the inbox.

-- Locks a checkpoint until the transaction ends, and returns it.
CREATE OR REPLACE FUNCTION rheo._lock_checkpoint(_stream text, _name text, _idle_ms integer) RETURNS bytea
LANGUAGE plpgsql AS $$
DECLARE
    _ text;
    _checkpoint bytea;
    _lock_timeout text := current_setting('lock_timeout');
BEGIN
    PERFORM rheo._refuse_replica();
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        _ := set_config('synchronous_commit', 'on', true);
    END IF;
    -- A frozen client would keep the lock for ever.
    _ := set_config('idle_in_transaction_session_timeout', _idle_ms::text, true)
      || set_config('lock_timeout', '5s', true);
    INSERT INTO rheo.checkpoints (stream_name, name) VALUES (_stream, _name) ON CONFLICT DO NOTHING;
    SELECT checkpoint INTO _checkpoint FROM rheo.checkpoints
    WHERE stream_name = _stream AND name = _name FOR NO KEY UPDATE;
    _ := set_config('lock_timeout', _lock_timeout, true);
    RETURN _checkpoint;
END $$;

-- Removes up to _limit of one partition's inbox rows, and returns how many.
CREATE OR REPLACE FUNCTION rheo._delete_inbox(
    _stream text, _group text, _partition integer, _first bigint, _last bigint, _but bigint[],
    _keep_seconds float8, _limit bigint
) RETURNS bigint LANGUAGE sql AS $$
    WITH removed AS (
        DELETE FROM rheo.inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM rheo.inbox
            WHERE stream_name = _stream AND group_name = _group AND partition = _partition
              AND sequence BETWEEN _first AND _last AND sequence <> ALL (_but)
              AND extract(epoch FROM now() - noted_at) >= _keep_seconds
            LIMIT _limit
        )) RETURNING 1
    )
    SELECT count(*) FROM removed;
$$;
