SELECT ARRAY(
    SELECT replace(replace(name[1], '''''', ''''), backslash, chr(92))
    FROM regexp_matches(pg_get_expr(i.indexprs, i.indrelid), '''((?:[^'']|'''')*)''::text', 'g') name
)
FROM rheo.streams s,
     repeat(chr(92), 2 - current_setting('standard_conforming_strings')::boolean::integer) backslash,
     pg_index i JOIN pg_class c ON c.oid = i.indexrelid
WHERE s.id = $1 AND i.indrelid = 'rheo.log'::regclass AND i.indisvalid
  AND starts_with(c.relname, format('log_field_%s_', s.number))
