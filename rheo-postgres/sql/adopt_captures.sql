-- The first release kept a capture's settings only in its triggers. They stay in place and call
-- today's routine, so no change is missed; this records them, which that routine needs.
DECLARE
    _capture record;
BEGIN
    FOR _capture IN
        SELECT DISTINCT t.relation, t.settings FROM rheo._capture_triggers() t
        JOIN rheo.streams s ON s.number = (t.settings ->> 'stream')::integer AND s.name IS NOT NULL
         AND s.partitions = (t.settings ->> 'partitions')::integer
        WHERE NOT t.is_copy
    LOOP
        -- A table that is busy, or somebody else's, gets this when its capture is next added.
        BEGIN
            IF 2 = (
                SELECT count(*) FROM rheo._capture_triggers()
                WHERE relation = _capture.relation AND enabled IN ('O', 'A')
            ) THEN
                PERFORM rheo._install_triggers(_capture.relation, _capture.settings);
            END IF;
        EXCEPTION WHEN insufficient_privilege OR lock_not_available THEN
            NULL;
        END;
        PERFORM rheo._record_capture(_capture.relation, _capture.settings);
    END LOOP;
END;
