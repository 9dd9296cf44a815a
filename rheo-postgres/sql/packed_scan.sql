SELECT (
    -- The rows of _scan($1, $2, $3, $4, $5), with those from $6[n] to $7[n] packed into one value,
    -- which packed_scan.rs reads. Each value is sent as it is made. Nothing pins the plan, so the
    -- table must be known to be large. The statement starts with SELECT, for Call::on_primary.
    SELECT string_agg(
        int8send(sequence) || timestamptz_send(recorded_at) || timestamptz_send(time)
        || int8send(
               (octet_length(id)::bigint << 48) | (octet_length(type)::bigint << 32)
             | (coalesce(octet_length(key) + 1, 0)::bigint << 16) | format
           )
        || int4send(octet_length(payload)) || textsend(id || type || coalesce(key, ''))
        || CASE WHEN coalesce(correlation, causation, producer, schema, headers) IS NULL
               THEN int4send(0)
               ELSE record_send(ROW(correlation, causation, producer, schema, headers))
           END
        || payload,
        ''
    )
    FROM (
        SELECT * FROM (
            SELECT * FROM rheo.log
            WHERE stream = e._stream AND partition = $2
              AND sequence BETWEEN r.low AND least(r.high, e._last)
            -- A limit that the planner cannot know makes it favour the index, which needs no sort.
            ORDER BY sequence LIMIT r.high
        ) ordered
        -- This limit, and hiding the arrays' length, keep the estimated cost below that at which
        -- Postgres compiles a query.
        LIMIT 256
    ) piece
)
FROM rheo._extent($1, $2, $3, $4, $5) e, unnest((SELECT $6), (SELECT $7)) r (low, high)
