-- For each of the types $1, the type beneath its domains, and whether to_jsonb makes more of that
-- than a string. A type that has been dropped has no row.
WITH RECURSIVE beneath (id, base) AS (
    SELECT id, id::oid FROM unnest($1::bigint[]) id
    UNION ALL
    SELECT id, typbasetype FROM beneath JOIN pg_type ON oid = base WHERE typtype = 'd'
)
SELECT id, base::bigint,
       typtype = 'c' OR typsubscript = 'array_subscript_handler'::regproc OR EXISTS (
           SELECT FROM pg_cast
           WHERE castsource = base AND casttarget = 'json'::regtype AND castmethod = 'f'
       ) AS is_structured
FROM beneath JOIN pg_type ON oid = base WHERE typtype <> 'd'
