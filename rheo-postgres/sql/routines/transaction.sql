-- Each write is one CALL of a procedure that begins and commits for itself. So it takes one round
-- trip, leaves nothing on the session, and holds no lock while the client has the next move.
--
-- On the everyday path, a function is called by assigning to `_`, since PERFORM starts an executor.

CREATE OR REPLACE PROCEDURE rheo._begin() LANGUAGE plpgsql AS $$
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

-- Whether a subscription copies this log from another server. Any write here could collide with
-- one of the publisher's, and stop the subscription for all its tables.
CREATE OR REPLACE FUNCTION rheo._is_replica() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_subscription_rel
        WHERE srrelid IN ('rheo.streams'::regclass, 'rheo.log'::regclass, 'rheo.staged'::regclass)
    );
END $$;

-- The subscription's own worker is let through, since an error would stop it.
CREATE OR REPLACE FUNCTION rheo._refuse_replica() RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF rheo._is_replica() AND current_setting('session_replication_role') <> 'replica' THEN
        RAISE read_only_sql_transaction USING MESSAGE =
            'this log is a logical replica, and takes no writes until its subscription is dropped';
    END IF;
END $$;

-- An amount of work that takes a fifth of a second or so, cut down to fit a statement_timeout.
CREATE OR REPLACE FUNCTION rheo._fit_timeout(_amount integer) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN seconds > 0 THEN ceil(_amount * least(seconds / 2, 1)) ELSE _amount END::integer
    FROM date_part('epoch', current_setting('statement_timeout')::interval) seconds
$$;

CREATE OR REPLACE PROCEDURE rheo._commit() LANGUAGE plpgsql AS $$
DECLARE
    _timeout interval := current_setting('statement_timeout');
    _        text;
BEGIN
    _ := rheo._refuse_replica();
    COMMIT;
    -- A statement timeout ends the wait for a synchronous standby with only a warning.
    IF _timeout > '0' AND clock_timestamp() - statement_timestamp() >= _timeout THEN
        RAISE query_canceled USING MESSAGE = 'statement_timeout passed during the commit';
    END IF;
END $$;

-- Takes every head of a stream, in the order that all writers keep. False if it has been deleted.
CREATE OR REPLACE FUNCTION rheo._lock_heads(_stream integer) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM rheo.partitions WHERE stream = _stream ORDER BY partition FOR NO KEY UPDATE;
    RETURN FOUND;
END $$;

-- A write that changes nothing, but is logged and waits for a standby as any other does. It runs
-- as its owner, so that a role that may only append can make it.
CREATE OR REPLACE FUNCTION rheo._touch() RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM rheo.formats FOR KEY SHARE;
END $$;

CREATE OR REPLACE PROCEDURE rheo._try_write() LANGUAGE plpgsql AS $$
BEGIN
    CALL rheo._begin();
    PERFORM rheo._touch();
    CALL rheo._commit();
END $$;
