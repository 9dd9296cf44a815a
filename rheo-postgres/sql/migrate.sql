-- Sets up Rheo's schema, or brings it up to date. It is safe to run again, and from many sessions.
DO $migrate$
BEGIN

PERFORM pg_advisory_xact_lock(hashtextextended('rheo.formats', 0));

-- IF NOT EXISTS would ask for the right to create even what is there.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = btrim('rheo.', '".')) THEN
    EXECUTE 'CREATE SCHEMA ' || rtrim('rheo.', '.');
END IF;
IF to_regclass('rheo.formats') IS NULL THEN
    CREATE TABLE rheo.formats (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    );
    GRANT SELECT ON rheo.formats TO PUBLIC;
END IF;

-- The migrations.

END $migrate$;
