PERFORM FROM (
    SELECT proname, pronamespace FROM pg_proc UNION ALL SELECT relname, relnamespace FROM pg_class
) taken (name, schema)
WHERE schema = rtrim('rheo.', '.')::regnamespace AND name = ANY ('{{names}}');
IF FOUND THEN
    RAISE duplicate_object USING MESSAGE =
        'the schema has a routine or a view under a name that Rheo uses; give Rheo its own schema';
END IF;
