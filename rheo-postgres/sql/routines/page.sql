-- The pages of ledgers. A key is _generations[n] with _ids[n].

-- False if the stream has been deleted.
CREATE OR REPLACE PROCEDURE rheo._put_pages(
    _id bigint, _group bigint, _partition smallint, _generations bigint[], _ids bigint[],
    _pages bytea[], INOUT _stored boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id AND name IS NOT NULL;
    _stored := FOUND;
    INSERT INTO rheo.pages (stream, group_id, partition, generation, id, page)
    SELECT _stream, _group, _partition, p.* FROM unnest(_generations, _ids, _pages) p WHERE _stored
    ON CONFLICT DO NOTHING;
    CALL rheo._commit();
END $$;

CREATE OR REPLACE FUNCTION rheo._load_pages(
    _id bigint, _group bigint, _partition smallint, _generations bigint[], _ids bigint[]
) RETURNS SETOF rheo.pages LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    _stream integer := (SELECT number FROM rheo.streams WHERE id = _id AND name IS NOT NULL);
BEGIN
    FOR n IN 1..cardinality(_ids) LOOP
        RETURN QUERY SELECT * FROM rheo.pages
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND generation = _generations[n] AND id = _ids[n];
    END LOOP;
END $$;

CREATE OR REPLACE PROCEDURE rheo._delete_pages(
    _id bigint, _group bigint, _partition smallint, _generations bigint[], _ids bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    _stream integer;
BEGIN
    CALL rheo._begin();
    SELECT number INTO _stream FROM rheo.streams WHERE id = _id;
    FOR n IN 1..cardinality(_ids) LOOP
        DELETE FROM rheo.pages
        WHERE stream = _stream AND group_id = _group AND partition = _partition
          AND generation = _generations[n] AND id = _ids[n];
    END LOOP;
    CALL rheo._commit();
END $$;
