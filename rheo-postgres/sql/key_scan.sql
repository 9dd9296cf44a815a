-- The latest row of each of the next keys, for rheo._select. A key with no such row gives a row of
-- nulls but for the key. $2[1] is the lowest key, $3[1] the most keys, $3[2] the most bytes, and
-- $4[1] the time.
WITH RECURSIVE keys (key, start, n) AS (
    SELECT NULL::text COLLATE "C", $2[1] COLLATE "C", 0
    UNION ALL
    SELECT chosen.key, chosen.key || chr(1), n + 1
    FROM keys,
    LATERAL (SELECT key FROM rheo.log WHERE key >= start ORDER BY key LIMIT 1) next,
    LATERAL (
        SELECT coalesce(
            (SELECT key FROM rheo.log WHERE key = next.key AND stream = $1
             ORDER BY time, sequence LIMIT 1),
            -- The index has the keys of all streams together. To read past another stream's is far
            -- quicker than to seek each one.
            (SELECT coalesce(min(key) FILTER (WHERE stream = $1), max(key))
             FROM (SELECT key, stream FROM rheo.log WHERE key >= start ORDER BY key LIMIT 128) ahead)
        ) AS key
        -- Without this, each use of the key above would look for it again.
        OFFSET 0
    ) chosen
    WHERE n < $3[1]
)
SELECT {columns} FROM (
    SELECT *, sum(octet_length(payload)) OVER (
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS before
    FROM keys LEFT JOIN LATERAL (
        SELECT * FROM rheo.log WHERE key = keys.key AND stream = $1 AND time < $4[1]
        ORDER BY time DESC, sequence DESC LIMIT 1
    ) latest USING (key)
    WHERE n > 0
) sized
WHERE coalesce(before, 0) < $3[2]
