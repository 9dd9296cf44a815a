-- Granting access.

-- Gives a role one level of access to every stream: 'append', 'read' or 'all'.
CREATE OR REPLACE FUNCTION rheo.grant_access(role name, access text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _tables CONSTANT text := 'rheo.streams, rheo.partitions, rheo.log, rheo.staged, '
        'rheo.horizons, rheo.ledgers, rheo.pages, rheo.dead, rheo.tombstones, rheo.checkpoints, '
        'rheo.inbox';
    _views CONSTANT text := 'rheo.events, rheo.lag, rheo.dead_letters, rheo._heads, '
        'rheo._field_indexes, rheo._captures';
BEGIN
    IF (access IN ('append', 'read', 'all')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('access must be ''append'', ''read'' or ''all'', not %L', access);
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', rtrim('rheo.', '.'), role);
    EXECUTE format('GRANT SELECT ON rheo.streams TO %I', role);
    IF access IN ('append', 'all') THEN
        EXECUTE format(
            'GRANT EXECUTE ON FUNCTION rheo._move_and_write, rheo._stage, rheo._check_and_stage '
            'TO %I', role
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
