-- Table capture: triggers that stage a table's changes.
--
-- A row's lock is held until its transaction ends, so the next change to that row is staged later
-- and committed later. That is all that keeps one row's changes in order.

-- A capture's settings are its trigger's one argument. They then go wherever the table goes, and a
-- transaction whose snapshot is older than the capture still finds them.
CREATE VIEW rheo._captures AS
SELECT relation, trigger, (settings ->> 'stream')::integer AS stream, settings
FROM (
    SELECT t.tgrelid::regclass AS relation, t.tgname AS trigger,
           convert_from(substr(t.tgargs, 1, length(t.tgargs) - 1), 'UTF8')::jsonb AS settings
    FROM pg_trigger t JOIN pg_proc f ON f.oid = t.tgfoid
    WHERE f.proname = '_capture'
      AND f.pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'rheo.log'::regclass)
      -- The trigger for TRUNCATE, which unlike the other is not copied to a table's partitions.
      AND t.tgtype & 32 <> 0
    -- Other triggers' arguments need not be JSON.
    OFFSET 0
) triggers;
