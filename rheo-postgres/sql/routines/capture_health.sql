-- Table capture: which captures there are, and what is wrong with them.

-- The triggers of captures, with the copies that Postgres puts on a table's partitions.
CREATE OR REPLACE FUNCTION rheo._capture_triggers() RETURNS TABLE (
    capture text, settings jsonb, relation oid, name name, is_for_rows boolean, is_copy boolean,
    enabled "char", trigger oid, version xid
) LANGUAGE sql STABLE AS $$
    SELECT coalesce(settings ->> 'partition_of', rheo._capture_id(settings)), settings, tgrelid,
           tgname, tgtype & 1 <> 0, tgparentid <> 0 OR settings ? 'partition_of', tgenabled,
           oid, version
    FROM (
        SELECT *, xmin AS version,
               convert_from(substr(tgargs, 1, length(tgargs) - 1), 'UTF8')::jsonb AS settings
        FROM pg_trigger WHERE tgfoid = 'rheo._capture()'::regprocedure
        -- Other triggers' arguments need not be JSON.
        OFFSET 0
    ) triggers
$$;

CREATE OR REPLACE FUNCTION rheo._table_name(_table oid) RETURNS text LANGUAGE sql STABLE STRICT AS $$
    SELECT (pg_identify_object('pg_class'::regclass, _table, 0)).identity
$$;

-- Unlike to_regclass, it needs no right on the table's schema.
CREATE OR REPLACE FUNCTION rheo._table_named(_name text) RETURNS oid LANGUAGE sql STABLE AS $$
    SELECT c.oid FROM parse_ident(_name) parts, pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
    WHERE n.nspname = parts[1] AND c.relname = parts[2]::name
$$;

-- The partitions that hold a table's rows. pg_partition_tree would lock each.
CREATE OR REPLACE FUNCTION rheo._leaves(_table oid) RETURNS SETOF oid LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT _table UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
    )
    SELECT oid FROM tree JOIN pg_class USING (oid) WHERE oid <> _table AND relkind = 'r'
$$;

-- Why a table cannot be captured with these columns left out, if it cannot.
CREATE OR REPLACE FUNCTION rheo._capture_fault(_table regclass, _omit text[])
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN 'it is not a table'
        WHEN c.oid = ANY (rheo._own_tables()) THEN 'it is one of Rheo''s own'
        WHEN key IS NULL THEN 'its events need a key; give it a primary key that is not deferrable'
        WHEN EXISTS (
            SELECT FROM pg_class WHERE relpersistence <> 'p'
               AND oid = ANY (c.oid || ARRAY(SELECT rheo._leaves(c.oid)))
        ) THEN 'the rows of a temporary or unlogged table can vanish with no event; make it logged'
        WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
            THEN 'writes to the tables that inherit from it would be missed; make them partitions'
        WHEN EXISTS (
            SELECT FROM rheo._capture_triggers() t
            WHERE t.is_for_rows AND CASE WHEN t.is_copy THEN t.relation = c.oid
                ELSE t.relation IN (SELECT rheo._leaves(c.oid)) END
        ) THEN 'a table and its partition cannot both be captured; remove the other capture'
        WHEN key && _omit THEN 'a column of the primary key cannot be left out'
        ELSE (
            SELECT format('it has no column %s to leave out', to_json(name)) FROM unnest(_omit) name
            WHERE NOT EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attname = name
            )
            LIMIT 1
        )
    END
    FROM pg_class c, rheo._key_columns(c.oid) key WHERE c.oid = _table
$$;

-- How changes to _table have been missed, if they have. Adding the capture again mends each of these.
CREATE OR REPLACE FUNCTION rheo._missed_changes(_id text, _table oid)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN c.id IS NULL
            THEN 'its triggers were made for another log (a dump can copy them), and append nothing'
        WHEN c.xmin = c.written_by AND c.relation <> _table
            THEN 'it is a copy of the table that was captured'
        WHEN t.own < 2 THEN 'one of its triggers has been dropped'
        WHEN t.any_off THEN 'a trigger of the capture is disabled'
        -- ALTER TABLE … DISABLE TRIGGER and ENABLE TRIGGER each write a new version of its row.
        WHEN t.trigger = c.trigger AND c.xmin = c.written_by AND NOT t.version = c.trigger_version
            THEN 'its trigger has been disabled and enabled again'
        WHEN t.trigger = c.trigger AND c.xmin = c.written_by AND NOT c.leaves <@ leaves.now
            THEN 'a partition has been detached or dropped, which makes no event'
        -- One that was made in the transaction that attached it is taken to have begun empty.
        WHEN t.trigger = c.trigger AND c.xmin = c.written_by AND EXISTS (
            SELECT FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhrelid
            JOIN pg_depend born ON born.classid = 'pg_type'::regclass AND born.objid = p.reltype
             AND born.refobjid = p.oid
            WHERE p.oid = ANY (leaves.now) AND p.oid <> ALL (c.leaves) AND NOT i.xmin = born.xmin
        ) THEN 'a table has been attached as a partition, which makes no event'
        ELSE (SELECT min(cause) FROM rheo.capture_gaps WHERE capture = _id)
    END
    FROM (SELECT ARRAY(SELECT rheo._leaves(_table)) AS now) leaves
    LEFT JOIN rheo.captures c ON c.id = _id,
    LATERAL (
        SELECT count(*) FILTER (WHERE NOT is_copy) AS own, bool_or(enabled IN ('D', 'R')) AS any_off,
               (array_agg(trigger) FILTER (WHERE is_for_rows AND NOT is_copy))[1] AS trigger,
               (array_agg(version) FILTER (WHERE is_for_rows AND NOT is_copy))[1] AS version
        FROM rheo._capture_triggers()
        WHERE capture = _id AND (relation = _table OR relation = ANY (leaves.now))
    ) t
$$;

-- What a capture with these current settings cannot see of _table as it now is, with the remedy.
CREATE OR REPLACE FUNCTION rheo._unseen(_settings jsonb, _table oid)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(rheo._capture_fault(_table, '{}'), CASE
        WHEN first_key <> key AND first_key <@ columns OR EXISTS (
            SELECT FROM rheo.captures c JOIN pg_constraint p ON p.conrelid = c.relation
            WHERE c.relation = _table AND c.xmin = c.written_by AND p.contype = 'p' AND p.conkey <> c.key
        ) THEN
            'its primary key has changed; remove the capture, and add it again with a backfill'
        WHEN omit <> '{}' AND cardinality(unknown) > 0 THEN format(
            'it leaves columns out, so it does not capture new columns such as %s; remove the '
            'capture, and add it again with a backfill', to_json(unknown[1])
        )
        WHEN EXISTS (
            SELECT FROM rheo._capture_triggers() t JOIN pg_subscription_rel ON srrelid = t.relation
            WHERE t.enabled = 'O' AND t.relation = ANY (_table || ARRAY(SELECT rheo._leaves(_table)))
        ) AND NOT rheo._is_replica() THEN
            'its triggers do not fire for the subscription that feeds it; add the capture again '
            'as the table''s owner, with a backfill'
    END)
    FROM rheo._key_columns(_table) key, CAST(_settings ->> 'key' AS text[]) first_key,
         CAST(_settings ->> 'omit' AS text[]) omit,
    LATERAL (
        SELECT array_agg(attname::text) AS columns, array_agg(attname::text ORDER BY attnum) FILTER (
            WHERE attname <> ALL ((_settings ->> 'keep')::text[] || omit || key)
        ) AS unknown
        FROM pg_attribute WHERE attrelid = _table AND attnum > 0 AND NOT attisdropped
    ) found
$$;

-- Every capture. `relation` is the table that has its triggers, and `named` the one that now has
-- the name that it was added under. `to_add` names the table to add again, if that mends `fault`.
-- `is_complete` is false if adding it again would do it any good.
CREATE OR REPLACE FUNCTION rheo._list_captures() RETURNS TABLE (
    id text, relation oid, named oid, table_name text, stream text, omitted text[],
    fault text, to_add text, is_recorded boolean, is_complete boolean
) LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _capture record;
    _name    text;
BEGIN
    FOR _capture IN
        SELECT coalesce(c.id, t.capture) AS id, t.relation,
               coalesce(c.settings, t.settings) AS settings, s.name AS stream,
               -- A dump changes the row, and pg_upgrade the trigger.
               c.xmin = c.written_by AND EXISTS (
                   SELECT FROM pg_trigger WHERE oid = c.trigger AND tgrelid = t.relation
               ) AS is_original
        FROM rheo.captures c JOIN rheo.streams s ON s.number = c.stream
        FULL JOIN (
            SELECT DISTINCT x.capture, x.settings, x.relation FROM rheo._capture_triggers() x
            WHERE NOT x.is_copy
        ) t ON t.capture = c.id
    LOOP
        id := _capture.id;
        relation := _capture.relation;
        is_recorded := _capture.stream IS NOT NULL;
        _name := _capture.settings #>> '{headers,table}';
        named := rheo._table_named(_name);
        table_name := coalesce(rheo._table_name(relation), _name);
        stream := coalesce(_capture.stream, _capture.settings ->> 'stream_name', '');
        omitted := _capture.settings ->> 'omit';

        IF relation IS NULL THEN
            fault := CASE WHEN named IS NULL
                THEN 'the table is gone; remove the capture'
                ELSE 'its triggers are gone, as when a table is replaced'
            END;
            to_add := rheo._table_name(named);
        ELSIF named <> relation AND NOT EXISTS (
            SELECT FROM rheo._capture_triggers() t WHERE t.relation = named
        ) THEN
            fault := format('it was renamed, and the table that is now %s is not captured', _name);
            to_add := _name;
        ELSE
            fault := rheo._missed_changes(id, relation);
            to_add := CASE WHEN fault IS NOT NULL THEN table_name END;
            IF fault IS NULL THEN
                fault := rheo._unseen(rheo._current_settings(_capture.settings, relation), relation);
            END IF;
            IF fault IS NULL AND NOT _capture.is_original AND EXISTS (SELECT FROM rheo._leaves(relation))
            THEN
                fault := 'since a restore or an upgrade, the loss of a partition would go unnoticed; '
                         'add the capture again';
            END IF;
        END IF;

        is_complete := to_add IS NULL AND _capture.is_original IS TRUE AND NOT EXISTS (
            SELECT FROM rheo._leaves(relation) leaf WHERE leaf NOT IN (
                SELECT t.relation FROM rheo._capture_triggers() t WHERE NOT t.is_for_rows
            ) AND has_table_privilege(leaf, 'TRIGGER')
            UNION ALL
            SELECT FROM rheo._capture_triggers() t JOIN pg_class c ON c.oid = t.relation
            WHERE c.oid = _capture.relation AND t.enabled = 'O' AND pg_has_role(c.relowner, 'USAGE')
        );
        RETURN NEXT;
    END LOOP;
END $$;
