-- How the slot and the publication called $1 stand, and the table $2, which was called $3.
SELECT clock_timestamp() AS now,
       (SELECT system_identifier::text FROM pg_control_system()) AS system,
       pg_is_in_recovery() AS is_standby,
       CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
           AS end,
       current_setting('synchronous_standby_names') AS synchronous_standbys,
       (SELECT json_build_object(
            'reader', active_pid, 'confirmed', confirmed_flush_lsn, 'restart', restart_lsn,
            'oldest_needed', catalog_xmin::text::bigint,
            -- Before version 17 there is no such column.
            'is_lost', wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
        ) FROM pg_replication_slots s
        -- A copy of a database has its captures, but their slots are still those of the original.
        WHERE slot_name = $1::text AND database = current_database()) AS slot,
       (SELECT json_build_object(
            'altered_by', p.xmin::text::bigint, 'comment', obj_description(p.oid, 'pg_publication'),
            'is_owned', pg_has_role(p.pubowner, 'USAGE')
        ) FROM pg_publication p WHERE p.pubname = $1::text) AS publication,
       -- Null unless every change is published. Taking the table out and putting it back changes it.
       (SELECT r.oid::bigint FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
        WHERE p.pubname = $1::text AND r.prrelid = $2::bigint::oid
          AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot) AS membership,
       (SELECT oid::regclass::text FROM pg_class WHERE oid = $2::bigint::oid) AS table_name,
       ARRAY(
           SELECT json_build_object('number', attnum, 'name', attname) FROM pg_attribute
           WHERE attrelid = $2::bigint::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
       ) AS columns,
       ARRAY(
           SELECT json_build_object(
               'number', attnum, 'id', atttypid::bigint, 'modifier', atttypmod,
               'altered_by', xmin::text::bigint
           ) FROM pg_attribute WHERE attrelid = $2::bigint::oid AND attnum > 0 AND NOT attisdropped
       ) AS types,
       ARRAY(
           SELECT xmin::text::bigint FROM pg_attribute WHERE attrelid = $2::bigint::oid
           UNION
           SELECT xmin::text::bigint FROM pg_attrdef WHERE adrelid = $2::bigint::oid
       ) AS columns_altered_by,
       -- Unlike to_regclass, this needs no right on the table's schema.
       EXISTS (
           SELECT FROM parse_ident($3::text) parts, pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
           WHERE n.nspname = parts[1] AND c.relname = parts[2] AND c.oid <> $2::bigint::oid
       ) AS is_replaced,
       (SELECT conkey FROM pg_constraint
        WHERE conrelid = $2::bigint::oid AND contype = 'p' AND NOT condeferrable) AS key
