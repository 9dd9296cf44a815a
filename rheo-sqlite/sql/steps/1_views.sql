-- For people and for other programs: names in place of numbers, and times in RFC 3339.

CREATE VIEW rheo_events AS
SELECT
    s.name AS stream,
    p.number - s.number AS partition,
    r.place - (p.number << 44) AS sequence,
    r.id,
    r.type,
    r.key,
    strftime('%Y-%m-%dT%H:%M:%S', r.time / 1000000 - (r.time % 1000000 < 0), 'unixepoch')
        || printf('.%06dZ', (r.time % 1000000 + 1000000) % 1000000) AS time,
    r.time AS time_micros,
    strftime('%Y-%m-%dT%H:%M:%S', r.recorded_at / 1000000, 'unixepoch')
        || printf('.%06dZ', r.recorded_at % 1000000) AS recorded_at,
    CASE typeof(r.payload) WHEN 'text' THEN 'json' WHEN 'blob' THEN 'bytes' ELSE 'erased' END
        AS format,
    r.payload,
    r.correlation,
    r.causation,
    r.producer,
    r.schema,
    r.headers
FROM rheo_streams s
JOIN rheo_records r ON r.stream = s.number
JOIN rheo_partitions p ON p.number = r.place >> 44
WHERE s.name IS NOT NULL AND r.place - (p.number << 44) > p.floor;

-- A ledger that is absent, or of an earlier epoch, stands at its group's start.
CREATE VIEW rheo_partition_lag AS
SELECT
    stream,
    group_name,
    partition,
    head,
    max(coalesce(frontier, start), floor) AS frontier,
    max(head - max(coalesce(cursor - 1, start), floor), 0) + coalesce(unsettled, 0) AS lag,
    coalesce(in_flight, 0) AS in_flight,
    dead
FROM (
    SELECT
        s.name AS stream,
        g.name AS group_name,
        p.number - s.number AS partition,
        p.head,
        p.floor,
        json_extract(g.start, '$[' || (p.number - s.number) || ']') AS start,
        l.cursor,
        l.frontier,
        l.unsettled,
        l.in_flight,
        (
            SELECT count(*) FROM rheo_dead d
            WHERE d.stream = s.number AND d.group_id = g.id AND d.partition = p.number - s.number
        ) AS dead
    FROM rheo_streams s
    JOIN rheo_groups g ON g.stream = s.number
    JOIN rheo_partitions p ON p.number BETWEEN s.number AND s.number + s.partitions - 1
    LEFT JOIN rheo_ledgers l
        ON l.stream = s.number AND l.group_id = g.id AND l.partition = p.number - s.number
        AND l.epoch >= g.epoch
);

CREATE VIEW rheo_lag AS
SELECT stream, group_name, sum(lag) AS lag, sum(in_flight) AS in_flight, sum(dead) AS dead
FROM rheo_partition_lag
GROUP BY stream, group_name;

CREATE VIEW rheo_dead_letters AS
SELECT
    s.name AS stream,
    g.name AS group_name,
    d.partition,
    d.sequence,
    d.attempts,
    d.reason,
    strftime('%Y-%m-%dT%H:%M:%S', d.died_at / 1000000, 'unixepoch')
        || printf('.%06dZ', d.died_at % 1000000) AS died_at,
    d.id,
    d.type,
    d.key,
    strftime('%Y-%m-%dT%H:%M:%S', d.time / 1000000 - (d.time % 1000000 < 0), 'unixepoch')
        || printf('.%06dZ', (d.time % 1000000 + 1000000) % 1000000) AS time,
    strftime('%Y-%m-%dT%H:%M:%S', d.recorded_at / 1000000, 'unixepoch')
        || printf('.%06dZ', d.recorded_at % 1000000) AS recorded_at,
    CASE typeof(d.payload) WHEN 'text' THEN 'json' WHEN 'blob' THEN 'bytes' ELSE 'erased' END
        AS format,
    d.payload,
    d.correlation,
    d.causation,
    d.producer,
    d.schema,
    d.headers
FROM rheo_streams s
JOIN rheo_groups g ON g.stream = s.number
JOIN rheo_dead d ON d.stream = s.number AND d.group_id = g.id;
