-- `version` is the format, which says which releases may use the file. `step` counts migrations.
ALTER TABLE rheo_format ADD COLUMN step INTEGER NOT NULL DEFAULT 1;

-- The part of a ledger that is not needed soon. A page never changes.
CREATE TABLE rheo_pages (
    stream     INTEGER NOT NULL,
    group_id   INTEGER NOT NULL,
    partition  INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    id         INTEGER NOT NULL,
    page       BLOB NOT NULL,
    PRIMARY KEY (stream, group_id, partition, generation, id)
);
