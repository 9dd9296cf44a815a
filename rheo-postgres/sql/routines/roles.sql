-- Granting access.

-- The tables that hold the log. It names only Rheo's, since the schema may have others.
CREATE OR REPLACE FUNCTION rheo._own_tables() RETURNS regclass[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[
        'rheo.streams', 'rheo.partitions', 'rheo.log', 'rheo.staged', 'rheo.horizons',
        'rheo.ledgers', 'rheo.pages', 'rheo.dead', 'rheo.tombstones', 'rheo.checkpoints',
        'rheo.inbox', 'rheo.captures', 'rheo.capture_gaps', 'rheo.row_changes'
    ]::regclass[]
$$;

-- Grants the routines that run with their caller's own rights, for a database in which PUBLIC may
-- not execute them. _grantee is spelled as in SQL.
CREATE OR REPLACE FUNCTION rheo._grant_routines(_grantee text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', (
        SELECT string_agg(p.oid::regprocedure::text, ', ')
        FROM pg_proc p JOIN pg_class c ON c.relnamespace = p.pronamespace
        WHERE c.oid = 'rheo.log'::regclass AND NOT p.prosecdef AND p.proname <> 'grant_access'
          AND p.proname = ANY ('{{names}}')
    ), _grantee);
END $$;

-- Gives a role one level of access to every stream: 'append', 'read' or 'all'.
CREATE OR REPLACE FUNCTION rheo.grant_access(role name, access text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _tables CONSTANT text := array_to_string(rheo._own_tables(), ', ');
    _views CONSTANT text := 'rheo.events, rheo.lag, rheo.dead_letters, rheo._heads, '
        'rheo._field_indexes, rheo._captures';
BEGIN
    IF (access IN ('append', 'read', 'all')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('access must be ''append'', ''read'' or ''all'', not %L', access);
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', rtrim('rheo.', '.'), role);
    EXECUTE format('GRANT SELECT ON rheo.streams, rheo.captures, rheo.capture_gaps TO %I', role);
    PERFORM rheo._grant_routines(quote_ident(role));
    IF access IN ('append', 'all') THEN
        EXECUTE format(
            'GRANT EXECUTE ON FUNCTION rheo._move_and_write, rheo._stage, rheo._check_and_stage, '
            'rheo._check_key, rheo._touch, rheo._check_and_write TO %I', role
        );
    END IF;
    IF access IN ('read', 'all') THEN
        EXECUTE format('GRANT SELECT ON %s, %s TO %I', _tables, _views, role);
    END IF;
    IF access = 'all' THEN
        EXECUTE format('GRANT INSERT, UPDATE, DELETE ON %s TO %I', _tables, role);
        EXECUTE format('GRANT EXECUTE ON FUNCTION rheo._capture TO %I', role);
    END IF;
END $$;
