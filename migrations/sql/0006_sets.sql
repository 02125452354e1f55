-- Sets of runs, and the count of deleted rows.

-- The runs that one `each` or `--each` has made. `filled` says that all of them have been.
CREATE TABLE partwise_set (
    id         {id},
    job        TEXT NOT NULL,
    identity   TEXT NOT NULL,
    generation BIGINT NOT NULL,
    -- Its parameters, for `status`.
    title      TEXT NOT NULL,
    at_once    BIGINT NOT NULL,
    solitary   BIGINT NOT NULL,
    -- Whether it does again what runs outside it have completed.
    repeats    BIGINT NOT NULL,
    filled     BIGINT NOT NULL DEFAULT 0,
    created    BIGINT NOT NULL,
    UNIQUE (identity, generation)
);

-- A run may be in several sets, as a day is in two ranges that overlap.
CREATE TABLE partwise_member (
    parent   BIGINT NOT NULL REFERENCES partwise_set ON DELETE CASCADE,
    identity TEXT NOT NULL,
    run      BIGINT NOT NULL REFERENCES partwise_run ON DELETE CASCADE,
    PRIMARY KEY (parent, identity)
);
CREATE INDEX partwise_members_by_run ON partwise_member (run);

-- The set whose `at_once` admits the run, or 0. Such a run is never `solitary` by itself.
ALTER TABLE partwise_run ADD COLUMN parent BIGINT NOT NULL DEFAULT 0;
CREATE INDEX partwise_open_members ON partwise_run (parent, id) WHERE ended IS NULL;
CREATE INDEX partwise_open_runs_by_set ON partwise_run (job, parent) WHERE ended IS NULL;
CREATE INDEX partwise_admitted_members ON partwise_run (parent) WHERE admitted = 1;

ALTER TABLE partwise_partition ADD COLUMN deleted BIGINT NOT NULL DEFAULT 0;
