-- Inboxes, files for each value, scratch folders, whole rejects and progress by bytes.

-- The folder or bucket that has the run's blobs, and a blob's name there. Its `block` is then empty.
ALTER TABLE partwise_run ADD COLUMN scratch TEXT;
ALTER TABLE partwise_partial ADD COLUMN location TEXT;

-- How many stored bytes of files a partition has, and about how many of them it has read.
ALTER TABLE partwise_partition ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_partition ADD COLUMN bytes_read BIGINT NOT NULL DEFAULT 0;

-- Tells the slices of one file apart. 0 for the first, and for a whole file.
ALTER TABLE partwise_seal ADD COLUMN first_line BIGINT NOT NULL DEFAULT 0;

-- JSON: the record as its file has it, or null where `cells` is all that there is.
ALTER TABLE partwise_reject ADD COLUMN whole TEXT;

-- A step's files that are to be moved, or that have changed since it was planned.
CREATE TABLE partwise_file (
    step BIGINT NOT NULL REFERENCES partwise_step ON DELETE CASCADE,
    name TEXT NOT NULL,
    file TEXT NOT NULL,
    PRIMARY KEY (step, name)
);

-- The receipts of `once`, for steps that have no target database. They belong to no run.
CREATE TABLE partwise_receipt (
    inbox       TEXT NOT NULL,
    name_key    BIGINT NOT NULL,
    number      BIGINT NOT NULL,
    content_key BIGINT NOT NULL,
    version     BIGINT NOT NULL,
    state       TEXT NOT NULL,
    receipt     TEXT NOT NULL,
    PRIMARY KEY (inbox, name_key, number)
);

-- The files that a writer has published, or was about to. `writer` is a digest of the job, the
-- step and the pattern of its names. They belong to no run, and `plan_id` only says who wrote them.
CREATE TABLE partwise_published (
    writer  TEXT NOT NULL,
    name    TEXT NOT NULL,
    bytes   BIGINT NOT NULL,
    plan_id TEXT NOT NULL,
    PRIMARY KEY (writer, name, bytes, plan_id)
);
CREATE INDEX partwise_runs_by_job ON partwise_run (job);

-- Compiling a step anew notes which of its files have been mended.
UPDATE partwise_step SET catalogue = NULL;
