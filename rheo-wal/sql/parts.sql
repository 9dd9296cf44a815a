-- The table $1, and then all that are beneath it: its partitions, or the tables that inherit from it.
-- pg_partition_tree would lock each.
WITH RECURSIVE tree (part, joined_by) AS (
    SELECT $1::bigint::oid, NULL::xid
    UNION ALL
    SELECT inhrelid, pg_inherits.xmin FROM pg_inherits JOIN tree ON inhparent = part
)
SELECT part::bigint AS id,
       part::regclass::text AS name,
       tree.joined_by IS NOT NULL AND NOT c.relispartition AS is_heir,
       c.relpersistence = 'p' AND c.relkind <> 'f' AS is_logged,
       CASE
           WHEN c.relreplident = 'f' THEN 'full'
           WHEN c.relreplident = 'd' AND i.indisprimary OR i.indisreplident THEN 'key'
           ELSE 'other'
       END AS identity,
       (SELECT attname FROM pg_attribute WHERE attrelid = part AND attgenerated = 'v' LIMIT 1)
           AS virtual_column,
       tree.joined_by::text::bigint AS joined_by,
       -- This row is written when the table is made, and never again.
       NOT EXISTS (
           SELECT FROM pg_depend born
           WHERE born.classid = 'pg_type'::regclass AND born.objid = c.reltype
             AND born.refobjid = part AND born.xmin = tree.joined_by
       ) AS joined_late,
       CASE WHEN c.relkind <> 'p' THEN c.relfilenode::bigint END AS file,
       (SELECT k.xmin::text::bigint FROM pg_class k WHERE k.oid = i.indexrelid) AS indexed_by
FROM tree JOIN pg_class c ON c.oid = part
LEFT JOIN pg_index i ON i.indrelid = part AND i.indisprimary
ORDER BY tree.joined_by IS NOT NULL, part
