-- The views, as they are today. They run with their owner's rights, so each can be granted on its
-- own. Those whose names do not start with an underscore are documented.
--
-- After a change here, raise VIEWS_CHANGED in schema.rs.

-- The end of each partition: its last row, or else its floor.
CREATE OR REPLACE VIEW rheo._heads AS
SELECT p.stream, p.partition, p.floor,
       coalesce(last.sequence, p.floor) AS sequence,
       coalesce(last.recorded_at, p.recorded_at) AS recorded_at,
       coalesce(last.bytes_before + last.bytes, p.bytes) AS bytes
FROM rheo.partitions p
LEFT JOIN LATERAL (
    SELECT l.sequence, l.recorded_at, l.bytes_before, l.bytes
    FROM rheo.log l
    WHERE l.stream = p.stream AND l.partition = p.partition AND l.sequence > p.floor
    ORDER BY l.sequence DESC
    LIMIT 1
) last ON true;

-- How processes of the first release list captures. Today's call _list_captures.
CREATE OR REPLACE VIEW rheo._captures AS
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

-- The indexes on payload fields. One whose build was cut short is not valid.
CREATE OR REPLACE VIEW rheo._field_indexes AS
SELECT c.relname::text AS name, split_part(c.relname, '_', 3) AS stream, i.indisvalid AS valid
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid = 'rheo.log'::regclass AND starts_with(c.relname, 'log_field_');

CREATE OR REPLACE VIEW rheo.events AS
SELECT s.name AS stream, e.partition::integer, e.sequence, e.id, e.type, e.key, e.time,
       e.recorded_at, (ARRAY['json', 'bytes', 'erased'])[e.format + 1] AS format,
       CASE e.format WHEN 0 THEN rheo._jsonb(e.payload) END AS payload, e.payload AS payload_bytes,
       e.correlation, e.causation, e.producer, e.schema, e.headers::jsonb
FROM rheo.streams s
JOIN (
    SELECT stream, partition, sequence, id, type, key, time, recorded_at, format, payload,
           correlation, causation, producer, schema, headers
    FROM rheo.log
    UNION ALL
    SELECT stream, partition, NULL, id, type, key, time, NULL, format, payload,
           correlation, causation, producer, schema, headers
    FROM rheo.staged
) e ON e.stream = s.number
JOIN rheo.partitions p ON p.stream = e.stream AND p.partition = e.partition
WHERE e.sequence IS NULL OR e.sequence > p.floor;

CREATE OR REPLACE VIEW rheo._groups AS
SELECT s.number AS stream, s.name AS stream_name, g.*
FROM rheo.streams s, jsonb_to_recordset(s.groups) g (id bigint, name text, epoch bigint, start bigint[])
WHERE s.name IS NOT NULL;

CREATE OR REPLACE VIEW rheo.lag AS
SELECT g.stream_name AS stream, g.name AS group_name, (sums.lag + outbox.staged)::bigint AS lag,
       sums.in_flight::bigint, outbox.staged,
       (SELECT count(*) FROM rheo.dead d WHERE d.stream = g.stream AND d.group_id = g.id) AS dead
FROM rheo._groups g,
LATERAL (SELECT count(*) AS staged FROM rheo.staged WHERE stream = g.stream) outbox,
LATERAL (
    SELECT sum(
               greatest(h.sequence - greatest(coalesce(l.cursor - 1, g.start[h.partition + 1]), h.floor), 0)
               + coalesce(l.unsettled, 0)
           ) AS lag,
           sum(coalesce(l.in_flight, 0)) AS in_flight
    FROM rheo._heads h
    LEFT JOIN LATERAL (
        SELECT * FROM rheo.ledgers
        WHERE stream = h.stream AND group_id = g.id AND partition = h.partition
        ORDER BY era DESC LIMIT 1
    ) l ON l.epoch >= g.epoch
    WHERE h.stream = g.stream
) sums;

CREATE OR REPLACE VIEW rheo.dead_letters AS
SELECT g.stream_name AS stream, g.name AS group_name, d.attempts, d.reason, d.died_at,
       d.partition::integer, d.sequence, d.id, d.type, d.key, d.time, d.recorded_at,
       (ARRAY['json', 'bytes', 'erased'])[d.format + 1] AS format,
       CASE d.format WHEN 0 THEN rheo._jsonb(d.payload) END AS payload, d.payload AS payload_bytes,
       d.correlation, d.causation, d.producer, d.schema, d.headers::jsonb
FROM rheo._groups g JOIN rheo.dead d ON d.stream = g.stream AND d.group_id = g.id;
