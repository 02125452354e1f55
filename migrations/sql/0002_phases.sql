-- Phases, fair slots, error codes, and what lets a merge prove its input.

DROP VIEW partwise_demand;

-- The newest `created` among the runs that have been pruned. A ledger may still hold their marks.
ALTER TABLE partwise_store ADD COLUMN pruned BIGINT NOT NULL DEFAULT 0;

-- Whether the ledgers hold nothing of the run but its steps' marks.
ALTER TABLE partwise_run ADD COLUMN cleared BIGINT NOT NULL DEFAULT 0;
UPDATE partwise_run SET cleared = 1
WHERE ended IS NOT NULL AND state <> 'failed' AND skip = '[]' AND NOT EXISTS (
    SELECT 1 FROM partwise_step s
    WHERE s.run = partwise_run.id AND s.warnings LIKE '%partwise_checkpoint%');

-- Whether `prune` has begun on it. Its ledger rows may be gone, so it never runs again.
ALTER TABLE partwise_run ADD COLUMN pruning BIGINT NOT NULL DEFAULT 0;

-- Every claim of format 1 names this column, so a process that was not upgraded gets no work.
ALTER TABLE partwise_step RENAME COLUMN hungry TO idle_slots;
ALTER TABLE partwise_step ADD COLUMN phase TEXT NOT NULL DEFAULT 'scan';
-- The id in `layout`, for statements that must meet the plan which their caller saw.
ALTER TABLE partwise_step ADD COLUMN plan_id TEXT;
-- The databases' answers that the plan is compiled from. No task is claimed while it is NULL.
ALTER TABLE partwise_step ADD COLUMN catalogue TEXT;
ALTER TABLE partwise_step ADD COLUMN error_code TEXT;
-- A warning that holds until the step is resumed: its ledger could not be fenced.
ALTER TABLE partwise_step ADD COLUMN unfenced TEXT;
-- Whether it asks other work to give up a slot, and when it last got one.
ALTER TABLE partwise_step ADD COLUMN wants_slot BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_step ADD COLUMN served BIGINT NOT NULL DEFAULT 0;
-- When `rate_clock` last moved. A time in the future shows that the store's clock stepped back.
ALTER TABLE partwise_step ADD COLUMN rate_booked BIGINT NOT NULL DEFAULT 0;
-- After a deadlock its chunks write one at a time, for a span that doubles with each.
ALTER TABLE partwise_step ADD COLUMN serial_span BIGINT NOT NULL DEFAULT 15000;
ALTER TABLE partwise_step ADD COLUMN serial_until BIGINT NOT NULL DEFAULT 0;
CREATE INDEX partwise_steps_that_want_a_slot ON partwise_step (run) WHERE wants_slot = 1;

UPDATE partwise_step SET plan_id = '' WHERE layout IS NOT NULL;
UPDATE partwise_step SET error_code = 'waited_out' WHERE error LIKE '%Gave up after retry_for%';
UPDATE partwise_step SET unfenced = warnings, warnings = ''
WHERE warnings LIKE '%could not be fenced%';
UPDATE partwise_step SET phase = 'publish'
WHERE EXISTS (SELECT 1 FROM partwise_partition p WHERE p.step = partwise_step.id AND p.part = 0);

ALTER TABLE partwise_partition ADD COLUMN phase TEXT NOT NULL DEFAULT 'scan';
ALTER TABLE partwise_partition ADD COLUMN error_code TEXT;
-- How many of its attempts ended with a hand-back between two chunks.
ALTER TABLE partwise_partition ADD COLUMN yields BIGINT NOT NULL DEFAULT 0;
-- How many times `scope` has been cut, and how many blobs the checkpoint counts.
ALTER TABLE partwise_partition ADD COLUMN splits BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_partition ADD COLUMN blobs BIGINT NOT NULL DEFAULT 0;

UPDATE partwise_partition SET phase = 'publish' WHERE part = 0;
UPDATE partwise_partition SET blobs = (
    SELECT count(*) FROM partwise_partial b
    WHERE b.step = partwise_partition.step AND b.part = partwise_partition.part
      AND b.seq <= partwise_partition.seq)
WHERE step IN (SELECT step FROM partwise_partial);

-- Blobs of format 1 have neither. `samples` is a JSON array of keys.
ALTER TABLE partwise_partial ADD COLUMN checksum BIGINT;
ALTER TABLE partwise_partial ADD COLUMN group_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_partial ADD COLUMN samples TEXT NOT NULL DEFAULT '[]';

-- The seal of a file that may have rejects. The newest whose chunk has committed counts.
CREATE TABLE partwise_seal (
    id   {id},
    step BIGINT NOT NULL REFERENCES partwise_step ON DELETE CASCADE,
    part BIGINT NOT NULL,
    seq  BIGINT NOT NULL,
    file TEXT NOT NULL,
    seal BIGINT NOT NULL
);
CREATE INDEX partwise_seals_by_partition ON partwise_seal (step, part, seq);

-- A checksum of the row's place, and the sum of those that a checkpoint counts. 0 in format 1.
ALTER TABLE partwise_partition ADD COLUMN reject_digests BIGINT NOT NULL DEFAULT 0;
ALTER TABLE partwise_reject ADD COLUMN digest BIGINT NOT NULL DEFAULT 0;
CREATE INDEX partwise_rejects_in_order ON partwise_reject (step, id);

-- For autoscalers: the partitions that are running, or that a free slot could take now.
CREATE VIEW partwise_demand AS
SELECT CAST(coalesce(sum(CASE WHEN running >= most THEN running
                              WHEN running + ready > most THEN most
                              ELSE running + ready END), 0) AS BIGINT) AS partitions
FROM (
    SELECT coalesce(r.max_running, s.max_running) AS most,
           (SELECT count(*) FROM partwise_partition p
            WHERE p.step = s.id AND p.state = 'running') AS running,
           (SELECT count(*) FROM partwise_partition p
            WHERE p.step = s.id AND p.state = 'pending') AS ready
    FROM partwise_run r JOIN partwise_step s ON s.run = r.id
    WHERE r.ended IS NULL AND r.state = 'running' AND s.state = 'running'
) AS steps;
