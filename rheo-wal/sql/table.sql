-- What a capture needs of the table $1. Its tree is the table itself and all its partitions.
WITH RECURSIVE tree (oid) AS (
    SELECT $1::bigint::oid
    UNION ALL
    SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT c.oid::bigint AS id,
       c.oid::regclass::text AS name,
       c.relkind IN ('r', 'p') AS is_table,
       -- Every log has a function that lists its tables. This role may have no right to call it.
       EXISTS (
           SELECT FROM pg_proc
           WHERE pronamespace = c.relnamespace AND proname = '_own_tables'
             AND strpos(prosrc, format('.%s''', c.relname)) > 0
       ) AS is_rheos,
       pg_has_role(c.relowner, 'USAGE') AS is_owned,
       has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'UPDATE') AS may_lock_rows,
       row_security_active(c.oid) AS hides_rows,
       (SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint
        FROM pg_class JOIN tree USING (oid) WHERE relkind = 'r') AS rows,
       (SELECT conkey FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND NOT condeferrable)
           AS key
FROM pg_class c WHERE c.oid = $1::bigint::oid
