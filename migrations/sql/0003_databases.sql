-- The databases that a run has been planned against. Both digests hold no password.
CREATE TABLE partwise_database (
    run         BIGINT NOT NULL REFERENCES partwise_run ON DELETE CASCADE,
    name        TEXT NOT NULL,
    address     TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    -- What told of the server's last crash when the run first used an unlogged table there.
    crash_stamp TEXT,
    PRIMARY KEY (run, name)
);

-- A catalogue now says more of each table, so the databases are asked again.
UPDATE partwise_step SET catalogue = NULL;
