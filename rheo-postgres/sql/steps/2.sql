-- The part of a ledger that is not needed soon. A page never changes.
CREATE TABLE rheo.pages (
    group_id   bigint NOT NULL,
    generation bigint NOT NULL,
    id         bigint NOT NULL,
    stream     integer NOT NULL,
    partition  smallint NOT NULL,
    page       bytea NOT NULL,
    PRIMARY KEY (stream, group_id, partition, generation, id)
);

-- Pages are compact already, and mostly hashes, so compressing them would only cost time.
ALTER TABLE rheo.pages ALTER page SET STORAGE EXTERNAL;
