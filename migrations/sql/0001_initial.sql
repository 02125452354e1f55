-- Times are milliseconds from 1970 on the store's clock. Flags are 0 or 1.

-- A process's row is its lease on every run and partition that names it as owner.
CREATE TABLE partwise_process (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL,
    role        TEXT NOT NULL,
    version     TEXT NOT NULL,
    slots       BIGINT NOT NULL,
    trouble     TEXT,
    started     BIGINT NOT NULL,
    seen        BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
);

CREATE TABLE partwise_run (
    id          {id},
    uuid        TEXT NOT NULL,
    job         TEXT NOT NULL,
    identity    TEXT NOT NULL,
    generation  BIGINT NOT NULL,
    run_key     TEXT,
    params      TEXT NOT NULL,
    definition  TEXT NOT NULL,
    revision    BIGINT NOT NULL DEFAULT 1,
    skip        TEXT NOT NULL,
    state       TEXT NOT NULL DEFAULT 'running',
    solitary    BIGINT NOT NULL,
    admitted    BIGINT NOT NULL DEFAULT 0,
    rate        BIGINT,
    max_running BIGINT,
    owner       TEXT,
    created     BIGINT NOT NULL,
    started     BIGINT,
    touched     BIGINT NOT NULL,
    -- NULL until nothing of the run can commit any more.
    ended       BIGINT,
    UNIQUE (identity, generation)
);
CREATE UNIQUE INDEX partwise_one_active_run ON partwise_run (job) WHERE solitary = 1 AND admitted = 1;
CREATE INDEX partwise_open_runs ON partwise_run (job, id) WHERE ended IS NULL;

CREATE TABLE partwise_step (
    id           {id},
    run          BIGINT NOT NULL REFERENCES partwise_run ON DELETE CASCADE,
    name         TEXT NOT NULL,
    place        BIGINT NOT NULL,
    state        TEXT NOT NULL DEFAULT 'pending',
    layout       TEXT,
    rate         BIGINT,
    max_running  BIGINT,
    -- Microseconds: when the rows reserved so far will have been paid for.
    rate_clock   BIGINT NOT NULL DEFAULT 0,
    rejects      BIGINT NOT NULL DEFAULT 0,
    -- Idle slots that a split would feed.
    hungry       BIGINT NOT NULL DEFAULT 0,
    not_before   BIGINT NOT NULL DEFAULT 0,
    outage_since BIGINT,
    waiting      TEXT,
    error        TEXT,
    warnings     TEXT NOT NULL DEFAULT '',
    started      BIGINT,
    elapsed      BIGINT NOT NULL DEFAULT 0,
    UNIQUE (run, name)
);

-- Partition 0 is the merge.
CREATE TABLE partwise_partition (
    step       BIGINT NOT NULL REFERENCES partwise_step ON DELETE CASCADE,
    part       BIGINT NOT NULL,
    scope      TEXT NOT NULL,
    replay     BIGINT NOT NULL DEFAULT 0,
    state      TEXT NOT NULL DEFAULT 'pending',
    attempt    BIGINT NOT NULL DEFAULT 0,
    failures   BIGINT NOT NULL DEFAULT 0,
    tried_from BIGINT NOT NULL DEFAULT 0,
    not_before BIGINT NOT NULL DEFAULT 0,
    owner      TEXT,
    worker     TEXT,
    token      TEXT,
    -- Tokens of earlier claims whose database sessions may still be open.
    stale      TEXT NOT NULL DEFAULT '',
    seq        BIGINT NOT NULL DEFAULT 0,
    position   TEXT,
    rows_read  BIGINT NOT NULL DEFAULT 0,
    filtered   BIGINT NOT NULL DEFAULT 0,
    rejected   BIGINT NOT NULL DEFAULT 0,
    written    BIGINT NOT NULL DEFAULT 0,
    aggregated BIGINT NOT NULL DEFAULT 0,
    -- Rows read since the checkpoint, for the progress bar only.
    ahead      BIGINT NOT NULL DEFAULT 0,
    waiting    TEXT,
    error      TEXT,
    started    BIGINT,
    ended      BIGINT,
    PRIMARY KEY (step, part)
);
CREATE INDEX partwise_partitions_by_state ON partwise_partition (step, state, part);
CREATE INDEX partwise_partitions_by_owner ON partwise_partition (owner) WHERE state = 'running';

CREATE TABLE partwise_reject (
    id          {id},
    step        BIGINT NOT NULL REFERENCES partwise_step ON DELETE CASCADE,
    part        BIGINT NOT NULL,
    seq         BIGINT NOT NULL,
    place       TEXT NOT NULL,
    cause       TEXT NOT NULL,
    origin      TEXT NOT NULL,
    cells       TEXT NOT NULL,
    replayed_by BIGINT
);
CREATE INDEX partwise_rejects_by_partition ON partwise_reject (step, part, seq);

CREATE TABLE partwise_partial (
    id     {id},
    step   BIGINT NOT NULL REFERENCES partwise_step ON DELETE CASCADE,
    part   BIGINT NOT NULL,
    seq    BIGINT NOT NULL,
    spill  BIGINT NOT NULL,
    stream BIGINT NOT NULL,
    block  {bytes} NOT NULL
);
CREATE INDEX partwise_partials_by_partition ON partwise_partial (step, part, seq);

CREATE TABLE partwise_schedule (
    id         {id},
    job        TEXT NOT NULL,
    cron       TEXT NOT NULL,
    params     TEXT NOT NULL,
    definition TEXT NOT NULL,
    catch_up   BIGINT NOT NULL,
    due        BIGINT NOT NULL,
    error      TEXT,
    UNIQUE (job, cron, params)
);

-- For autoscalers: the partitions that are running, or that a free slot could take now.
CREATE VIEW partwise_demand AS
SELECT CAST(coalesce(sum(CASE WHEN running >= most THEN running
                              WHEN running + ready > most THEN most
                              ELSE running + ready END), 0) AS BIGINT) AS partitions
FROM (
    SELECT coalesce(r.max_running, s.max_running) AS most,
           (SELECT count(*) FROM partwise_partition p
            WHERE p.step = s.id AND p.state = 'running' AND p.part > 0) AS running,
           (SELECT count(*) FROM partwise_partition p
            WHERE p.step = s.id AND p.state = 'pending' AND p.part > 0) AS ready
    FROM partwise_run r JOIN partwise_step s ON s.run = r.id
    WHERE r.ended IS NULL AND r.state = 'running' AND s.state = 'running'
) AS steps;
