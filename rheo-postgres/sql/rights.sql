-- Rights. The routines that run as their owner are closed to all until they are granted; every
-- other routine can do no more than its caller's rights on the tables allow.
REVOKE ALL ON FUNCTION
    rheo._move_and_write, rheo._stage, rheo._check_and_stage, rheo._check_key, rheo._capture,
    rheo._touch, rheo._check_and_write
FROM PUBLIC;

-- What a step adds gets the grants of an older object that grant_access treats alike. So a role
-- keeps its level of access, and regains nothing that was revoked by hand.
DECLARE
    _grant text;
BEGIN
    FOR _grant IN
        SELECT format(
            'GRANT %s ON %s TO %s %s', privilege_type, object,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
            CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
        )
        FROM (VALUES
            (2, 'FUNCTION rheo._check_key, rheo._touch',
                (SELECT proacl FROM pg_proc WHERE oid = 'rheo._stage'::regproc)),
            (2, 'FUNCTION rheo._check_and_write',
                (SELECT proacl FROM pg_proc WHERE oid = 'rheo._move_and_write'::regproc)),
            (2, 'TABLE rheo.captures, rheo.capture_gaps',
                (SELECT relacl FROM pg_class WHERE oid = 'rheo.streams'::regclass)),
            (2, 'TABLE rheo.row_changes',
                (SELECT relacl FROM pg_class WHERE oid = 'rheo.staged'::regclass)),
            (2, 'TABLE rheo.pages', (SELECT relacl FROM pg_class WHERE oid = 'rheo.ledgers'::regclass))
        ) added (step, object, grants), aclexplode(grants)
        WHERE step > _step
    LOOP
        EXECUTE _grant;
    END LOOP;
    PERFORM rheo._grant_routines(grantee::regrole::text)
    FROM pg_class, aclexplode(relacl)
    WHERE oid = 'rheo.streams'::regclass AND privilege_type = 'SELECT' AND grantee NOT IN (0, relowner);
END;
