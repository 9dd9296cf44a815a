-- A table with every built-in type that a column can have, an array of each, and types of its own.
-- Each sample is a row in which only that type's column and its array are not null.
CREATE TYPE mood AS ENUM ('sad', 'so "so"');
CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
CREATE DOMAIN small_positive AS positive CHECK (VALUE < 10);
CREATE DOMAIN moments AS timestamptz[];
CREATE TYPE pair AS (n numeric, "the note" text);
CREATE TYPE nest AS (pair pair, moods mood[], at timestamptz, doc json);
CREATE TYPE celsius AS ENUM ('cold');
CREATE FUNCTION celsius_json(celsius) RETURNS json LANGUAGE sql AS $$ SELECT '{"degrees": -3}'::json $$;
CREATE CAST (celsius AS json) WITH FUNCTION celsius_json(celsius);

CREATE TABLE samples (type regtype, texts text[]);
INSERT INTO samples VALUES
    ('boolean', '{t,f}'), ('smallint', '{-32768}'), ('integer', '{0}'),
    ('bigint', '{9223372036854775807}'), ('numeric', '{1.10,-0.000,1e40,NaN,-Infinity}'),
    ('real', '{1.5,1234567.8,1e-5,3.4e38,-0,NaN}'),
    ('double precision', '{0.1,1e15,1234567890123456.5,1e100,-1.5e-10,5e-324,Infinity}'),
    ('money', '{-12.34}'), ('oid', '{4294967295}'), ('xid', '{7}'), ('xid8', '{7}'), ('cid', '{7}'),
    ('tid', '{"(1,2)"}'), ('pg_lsn', '{1/A}'), ('pg_snapshot', '{10:20:12}'),
    ('txid_snapshot', '{10:20:12}'),
    ('text', ARRAY['', 'NULL', E'"\\/\b\f\n\r\t\x01\x7f', 'é😀', '{a,b}']), ('varchar', '{" a "}'),
    ('bpchar', '{"a  "}'), ('"char"', '{x}'), ('name', '{Name}'), ('refcursor', '{c}'),
    ('bytea', ARRAY['\x00ff', '']), ('"bit"', '{101}'), ('varbit', '{101}'),
    ('uuid', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'), ('xml', '{<a>b</a>,no document}'),
    ('date', '{2026-03-02,0044-03-15 BC,infinity}'), ('time', '{13:04:05.25,24:00}'),
    ('timetz', '{13:04+05:30}'), ('interval', '{1 year 2 days -03:04:05.6}'),
    ('timestamp', '{2026-03-02 13:04:05.000123,0044-03-15 1:02 BC,12345-01-01,-infinity}'),
    ('timestamptz', '{2026-03-02 13:04:05.5+05:30,0044-03-15 1:02+00 BC,infinity}'),
    ('inet', '{10.0.0.1,::1/64}'), ('cidr', '{10.0.0.0/8}'), ('macaddr', '{08:00:2b:01:02:03}'),
    ('macaddr8', '{08:00:2b:01:02:03:04:05}'),
    ('point', '{"(0.1,1e30)"}'), ('line', '{"{1,2,3}"}'), ('lseg', '{"((0,0),(1,1))"}'),
    ('box', '{"((0,0),(1,1))"}'), ('path', '{"[(0,0),(1,1)]"}'), ('polygon', '{"((0,0),(1,1),(2,0))"}'),
    ('circle', '{"<(0,0),2>"}'), ('tsvector', '{a:1 b}'), ('tsquery', '{a & !b}'),
    ('json', ARRAY['{"bb": 1e2, "a":  [1.50], "a": null}', 'null', '"x"', '"\u0000"']),
    ('jsonb', ARRAY['{"bb": 1e2, "a": [1.50, "\n"]}', 'null', repeat('[', 63) || repeat(']', 63)]),
    ('jsonpath', '{$.a[*]}'), ('int2vector', '{1 2}'), ('oidvector', '{1 2}'),
    ('aclitem', '{=r/postgres}'),
    ('int4range', '{"[1,5)",empty}'), ('int8range', '{"(,5]"}'), ('numrange', '{"[1.0,2]"}'),
    ('daterange', '{"[2026-01-01,)"}'), ('tsrange', '{"[2026-01-01,)"}'),
    ('tstzrange', '{"[2026-01-01 0:00+02,)"}'), ('int4multirange', '{"{[1,2),[5,6)}"}'),
    ('int8multirange', '{"{}"}'), ('nummultirange', '{"{[1,2)}"}'),
    ('datemultirange', '{"{[2026-01-01,)}"}'), ('tsmultirange', '{"{[2026-01-01,)}"}'),
    ('tstzmultirange', '{"{[2026-01-01 0:00+02,)}"}'),
    ('regclass', '{samples}'), ('regcollation', ARRAY['"C"']), ('regconfig', '{simple}'),
    ('regdictionary', '{simple}'), ('regnamespace', '{public}'), ('regoper', '{||/}'),
    ('regoperator', '{"+(integer,integer)"}'), ('regproc', '{now}'), ('regprocedure', '{now()}'),
    ('regrole', '{postgres}'), ('regtype', '{mood}'),
    ('mood', ARRAY['so "so"']), ('small_positive', '{3}'), ('celsius', '{cold}'),
    ('moments', ARRAY['{{2026-01-01 0:00+02,NULL},{infinity,NULL}}', '[3:3]={epoch}', '{}']),
    ('pair', ARRAY['(1.10,"a ""b""")', '(,)']),
    ('nest', ARRAY['("(1,x)","{sad}",2026-01-01 0:00+02,"{""b"":1, ""a"":2}")']);

CREATE TABLE everything (id serial PRIMARY KEY, "Odd ""name""" text);
ALTER TABLE everything REPLICA IDENTITY FULL;
DO $$
DECLARE
    _type text;
BEGIN
    FOR _type IN SELECT format_type(type, -1) FROM samples LOOP
        EXECUTE format('ALTER TABLE everything ADD %I %s, ADD %I %2$s[]', _type, _type, _type || 's');
    END LOOP;
END $$;

CREATE PROCEDURE insert_samples() LANGUAGE plpgsql SET xmloption = content AS $$
DECLARE
    _each record;
BEGIN
    FOR _each IN SELECT format_type(type, -1) AS type, unnest(texts) AS text FROM samples LOOP
        EXECUTE format(
            'INSERT INTO everything (%I, %I) VALUES (%L::%s, array_fill(%3$L::%4$s, ''{2}''))',
            _each.type, _each.type || 's', _each.text, _each.type
        );
    END LOOP;
END $$;
