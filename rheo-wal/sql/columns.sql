-- The columns of the table $1, in order.
SELECT attnum AS number, attname AS name, quote_ident(attname) AS quoted, atttypid::bigint AS type_id,
       CASE attgenerated WHEN 's' THEN 'stored' WHEN 'v' THEN 'virtual' END AS generated
FROM pg_attribute WHERE attrelid = $1::bigint::oid AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
