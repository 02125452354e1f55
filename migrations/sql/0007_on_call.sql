-- Working and waiting time, stalls, earlier tries, missed firings and notifications.

-- When the run was created or last resumed. For the revisions before that: how long it waited for
-- its first step, and how long it was under way.
ALTER TABLE partwise_run ADD COLUMN opened BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN queued BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN elapsed BIGINT NOT NULL DEFAULT 0;

-- A figure that rises as the run gets on, and when it last did.
ALTER TABLE partwise_run ADD COLUMN progress BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN progressed BIGINT NOT NULL DEFAULT 0;
-- How long without progress is a stall, and how long the present one was when it was last told of.
ALTER TABLE partwise_run ADD COLUMN stalled_after BIGINT NOT NULL DEFAULT 900000;
ALTER TABLE partwise_run ADD COLUMN stall_told BIGINT NOT NULL DEFAULT 0;

-- Copies of what `status` works out, so that a list of runs reads no partition.
ALTER TABLE partwise_run ADD COLUMN total_working BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN total_waiting BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN total_read BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN total_written BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_run ADD COLUMN total_rejected BIGINT NOT NULL DEFAULT 0;

-- When it last completed. A replay or a redo that fails does not undo that.
ALTER TABLE partwise_run ADD COLUMN succeeded BIGINT;

UPDATE partwise_run SET progressed = {now},
    succeeded = CASE state WHEN 'completed' THEN ended END,
    opened = CASE revision WHEN 1 THEN created ELSE coalesce(started, touched) END,
    total_working = (SELECT coalesce(sum(s.elapsed), 0) FROM partwise_step s
                     WHERE s.run = partwise_run.id),
    (total_read, total_written, total_rejected) = (
        SELECT coalesce(sum(p.rows_read * (1 - p.replay)), 0), coalesce(sum(p.written), 0),
               coalesce(sum(p.rejected - p.rows_read * p.replay), 0)
        FROM partwise_step s JOIN partwise_partition p ON p.step = s.id
        WHERE s.run = partwise_run.id);
UPDATE partwise_run SET elapsed = total_working - (coalesce(ended, touched) - opened)
WHERE revision > 1 AND total_working > coalesce(ended, touched) - opened;

DROP INDEX partwise_runs_by_job;
CREATE INDEX partwise_runs_by_job ON partwise_run (job, id);

-- The kind of what `waiting` says, while that says anything.
ALTER TABLE partwise_step ADD COLUMN wait TEXT NOT NULL DEFAULT 'other';
ALTER TABLE partwise_partition ADD COLUMN wait TEXT NOT NULL DEFAULT 'other';

-- Its latest tries that ended in an error, newest first. A line has the try's number, its end, its
-- worker and its error, parted by tabs.
ALTER TABLE partwise_partition ADD COLUMN tries TEXT NOT NULL DEFAULT '';

-- The cause without the row's own values, by which rejects are grouped. NULL before this format.
ALTER TABLE partwise_reject ADD COLUMN pattern TEXT;

-- Where the slots of one process have spent their time on a step. `sheet` is JSON, and `saved` is
-- by the step's own time: its `elapsed`, and what has passed since it `started`.
CREATE TABLE partwise_timesheet (
    step    BIGINT NOT NULL REFERENCES partwise_step ON DELETE CASCADE,
    id      TEXT NOT NULL,
    version BIGINT NOT NULL,
    saved   BIGINT NOT NULL,
    sheet   TEXT NOT NULL,
    PRIMARY KEY (step, id)
);

-- JSON: what the step's driver has made of those, and of its own looks at the step.
CREATE TABLE partwise_clock (
    step  BIGINT PRIMARY KEY REFERENCES partwise_step ON DELETE CASCADE,
    clock TEXT NOT NULL
);
INSERT INTO partwise_clock
SELECT id, '{"at":' || ((elapsed + coalesce({now} - started, 0)) / 1000.0) || '}'
FROM partwise_step WHERE elapsed > 0 OR started IS NOT NULL;

-- The latest firing that somebody has been told could not start.
ALTER TABLE partwise_schedule ADD COLUMN told BIGINT NOT NULL DEFAULT 0;
-- Since when it has had an `error`, while it has one.
ALTER TABLE partwise_schedule ADD COLUMN failing_since BIGINT NOT NULL DEFAULT 0;

-- Firings that have made no run, and never will.
CREATE TABLE partwise_missed (
    schedule BIGINT NOT NULL REFERENCES partwise_schedule ON DELETE CASCADE,
    earliest BIGINT NOT NULL,
    latest   BIGINT NOT NULL,
    firings  BIGINT NOT NULL,
    cause    TEXT NOT NULL,
    PRIMARY KEY (schedule, earliest)
);

-- Each is inserted with the change that it tells of. It outlives its run, and so has all that it
-- needs: the job, its place among that job's [[notify]], and the facts as JSON.
CREATE TABLE partwise_notification (
    id         {id},
    uuid       TEXT NOT NULL,
    job        TEXT NOT NULL,
    run        BIGINT,
    occasion   TEXT NOT NULL,
    definition TEXT NOT NULL,
    place      BIGINT NOT NULL,
    facts      TEXT NOT NULL,
    state      TEXT NOT NULL DEFAULT 'pending',
    -- The process that sends it next, for as long as that lives.
    owner      TEXT,
    tries      BIGINT NOT NULL DEFAULT 0,
    tried      BIGINT NOT NULL DEFAULT 0,
    pause      BIGINT NOT NULL DEFAULT 0,
    error      TEXT,
    created    BIGINT NOT NULL
);
CREATE INDEX partwise_pending_notifications ON partwise_notification (tries, id DESC)
    WHERE state = 'pending';
CREATE INDEX partwise_notifications_by_run ON partwise_notification (run);

-- Earlier formats' drivers could admit a run just after its end, which kept every later one waiting.
UPDATE partwise_run SET admitted = 0 WHERE ended IS NOT NULL;
