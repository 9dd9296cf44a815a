-- The dropped columns of the table $1, and whether each was dropped by the transaction $2 or by one
-- that began to write after it.
SELECT attnum AS number, age(xmin) BETWEEN 0 AND age($2::text::xid) AS is_recent
FROM pg_attribute WHERE attrelid = $1::bigint::oid AND attisdropped
ORDER BY attnum
