-- Sets up Rheo's schema, or brings it up to date. It is safe to run again, and from many sessions.
DO $migrate$
DECLARE
    -- How many steps the schema has had.
    _step         integer := 0;
    _role         text := current_setting('role');
    _lock_timeout text := current_setting('lock_timeout');
BEGIN

PERFORM pg_advisory_xact_lock(hashtextextended('rheo.formats', 0));

-- IF NOT EXISTS would ask for the right to create even what is there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = btrim('rheo.', '".')) THEN
    EXECUTE 'CREATE SCHEMA ' || rtrim('rheo.', '.');
END IF;
IF to_regclass('rheo.formats') IS NULL THEN
    -- The highest version here says which releases may use the schema.
    CREATE TABLE rheo.formats (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    );
    GRANT SELECT ON rheo.formats TO PUBLIC;
ELSIF to_regclass('rheo.level') IS NULL THEN
    -- The first release had no such view.
    _step := 1;
ELSE
    SELECT step INTO _step FROM rheo.level;
END IF;
IF _step >= {top} THEN
    RETURN;
END IF;

-- Whoever upgrades, what is added belongs to the role that owns the rest.
PERFORM set_config('role', pg_get_userbyid(relowner), true)
FROM pg_class WHERE oid = 'rheo.formats'::regclass AND pg_get_userbyid(relowner) <> current_user;
-- Running processes queue behind a wait for a lock, so it is short, and the client tries again.
SET LOCAL lock_timeout = '500ms';

-- A view, so that a dump of the schema alone has it, and a logical replica has its own.
CREATE OR REPLACE VIEW rheo.level AS SELECT {top} AS step, {format} AS format;
GRANT SELECT ON rheo.level TO PUBLIC;

{changes}
PERFORM set_config('role', _role, true), set_config('lock_timeout', _lock_timeout, true);

END $migrate$;
