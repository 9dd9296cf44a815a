-- What a capture needs of the server and of the role.
SELECT current_setting('server_version_num')::integer AS version,
       (SELECT system_identifier::text FROM pg_control_system()) AS system,
       current_setting('wal_level') AS wal_level,
       pg_is_in_recovery() AS is_standby,
       current_setting('max_replication_slots')::integer AS slots,
       (SELECT count(*) FROM pg_replication_slots) AS used_slots,
       current_setting('max_wal_senders')::integer AS senders,
       (SELECT count(*) FROM pg_stat_replication) AS used_senders,
       current_setting('synchronous_standby_names') AS synchronous_standbys,
       current_setting('max_slot_wal_keep_size', true) IS NOT DISTINCT FROM '-1' AS keeps_any_amount,
       quote_ident(current_user) AS role,
       quote_ident(current_database()) AS database,
       -- Amazon's servers give the right through a role.
       rolsuper OR rolreplication OR EXISTS (
           SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')
       ) AS may_replicate,
       has_database_privilege(current_database(), 'CREATE') AS may_publish
FROM pg_roles WHERE rolname = current_user
