-- The version of each column of the table $1, the dropped ones too. The position is read after the
-- snapshot is taken, so it is past each commit that the snapshot sees, even one that is not flushed.
SELECT attnum AS number, xmin::text::bigint AS altered_by, pg_current_wal_insert_lsn() AS since
FROM pg_attribute WHERE attrelid = $1::bigint::oid AND attnum > 0
ORDER BY attnum
