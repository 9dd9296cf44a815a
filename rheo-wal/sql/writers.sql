-- The transactions that have written and are still open, oldest first. A new slot waits for them.
SELECT format('process %s (%s)', pid, concat_ws(', ', usename, nullif(application_name, ''))) AS name,
       age(backend_xid) AS age
FROM pg_stat_activity WHERE backend_xid IS NOT NULL
UNION ALL
SELECT format('the prepared transaction %L', gid), age(transaction) FROM pg_prepared_xacts
ORDER BY age DESC LIMIT 3
