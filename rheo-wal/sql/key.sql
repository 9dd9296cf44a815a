-- The columns of the primary key of the table $1, in order, and how its index compares them.
WITH RECURSIVE key AS (
    SELECT n, attname, attcollation, atttypid AS type, atttypmod AS modifier, indclass[n - 1] AS class
    FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, n), pg_attribute
    WHERE indrelid = $1::bigint::oid AND indisprimary AND n <= indnkeyatts
      AND attrelid = indrelid AND attnum = number
    UNION ALL
    -- A value of the type beneath a domain need pass no check.
    SELECT n, attname, attcollation, typbasetype, typtypmod, class
    FROM key JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT quote_ident(attname) AS quoted, format_type(type, modifier) AS type_name,
       attcollation::bigint AS collation,
       (SELECT opcnamespace::regnamespace::text FROM pg_opclass WHERE oid = class) AS operators
FROM key JOIN pg_type ON oid = type WHERE typtype <> 'd'
ORDER BY n
