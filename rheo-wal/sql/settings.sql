-- Every session on the source starts with these. The first six make a value's text the same as in
-- trigger capture, whatever the role or the database has set.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SET IntervalStyle = 'postgres';
SET extra_float_digits = 1;
SET bytea_output = 'hex';
SET search_path = pg_catalog, pg_temp;
-- The server must read that text back as the same value.
SET array_nulls = on;
SET xmloption = content;
-- A backfill must lock the newest version of each row.
SET default_transaction_isolation = 'read committed';
-- A policy that hid rows would make a backfill miss them. This makes it an error.
SET row_security = off;
-- A reader that freezes must not hold on to rows, or to its slot.
SET idle_in_transaction_session_timeout = '10s';
SELECT set_config('wal_sender_timeout', '60s', false) WHERE current_setting('wal_sender_timeout') = '0';
-- Rheo times its own calls, and each would only be tried again.
SET statement_timeout = 0;
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name IN ('idle_session_timeout', 'transaction_timeout');
SET jit = off;
