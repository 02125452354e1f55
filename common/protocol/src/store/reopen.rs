//! Setting a run going again: after a failure, a pause or a crash, or to replay its rejects.

use std::collections::BTreeMap;

use partwise_base::{Error, Result, bail};
use partwise_job::{JobFile, Step, When, Work};
use partwise_plan::{Phase, Scope};

use super::link::{Link, args};
use super::partitions::{highest_part, insert_partitions, possible_commits, update};
use super::processes::alive;
use super::runs::{restart_the_time, save_steps};
use super::steps::lock_step;
use super::{PossibleCommits, RunRow, Store};
use crate::states::Transition;
use crate::{PartitionId, RunId, StepId};

pub struct Reopening<'a> {
    pub file: &'a JobFile,
    pub skip: &'a [String],
    /// Steps to plan anew, each with what showed that this repeats nothing.
    pub discard: &'a [(StepId, PossibleCommits)],
    pub replays: &'a [Replay],
    pub rewinds: &'a [Rewind],
    /// Those of the discarded steps whose work is to be done again.
    pub redone: &'a [String],
}

/// New partitions for a completed step, which read its rejects again.
pub struct Replay {
    pub step: StepId,
    pub scopes: Vec<Scope>,
    /// The id of the last reject that they cover.
    pub through: i64,
}

/// Partitions whose ledger has lost commits, and that go on from what it still has.
pub struct Rewind {
    pub step: StepId,
    /// Theirs, or the earliest of theirs. No later phase has anything left in the ledger.
    pub phase: Phase,
    /// Each with the number of its splits that the ledger still knows.
    pub parts: Vec<(PartitionId, i64)>,
}

/// The next owner's fence reads the true checkpoint, and drops the rejects and blobs beyond it. A
/// split that the ledger has lost stays made, since the cursor that is left lies before it.
async fn rewind(link: &mut Link, rewind: &Rewind) -> Result<()> {
    let step = rewind.step;
    let sql = "UPDATE partwise_step SET state = 'pending', phase = $2 WHERE id = $1";
    link.must_change(sql, args![step, rewind.phase.word()])
        .await?;
    for later in Phase::ALL.iter().filter(|phase| **phase > rewind.phase) {
        for table in ["partwise_reject", "partwise_partition"] {
            let sql = format!(
                "DELETE FROM {table} WHERE step = $1 AND part IN (
                     SELECT part FROM partwise_partition WHERE step = $1 AND phase = $2)"
            );
            link.execute(&sql, args![step, later.word()]).await?;
        }
    }
    let sql = "UPDATE partwise_step SET rejects = (
                   SELECT count(*) FROM partwise_reject WHERE step = $1) WHERE id = $1";
    link.execute(sql, args![step]).await?;
    for &(part, splits) in &rewind.parts {
        let sql = update(
            Transition::Rewind,
            "ended = NULL",
            "step = $1 AND part = $2",
        );
        link.execute(&sql, args![step, part]).await?;
        let sql = "UPDATE partwise_partition SET seq = 0, tried_from = 0, position = NULL,
                       splits = $3, rows_read = 0, filtered = 0, rejected = 0, written = 0,
                       aggregated = 0, deleted = 0, blobs = 0, reject_digests = 0
                   WHERE step = $1 AND part = $2";
        link.execute(sql, args![step, part, splits]).await?;
    }
    Ok(())
}

async fn discard(link: &mut Link, step: StepId, seen: PossibleCommits) -> Result<()> {
    // A worker may have claimed since then, under the revision that ends here.
    lock_step(link, step).await?;
    if possible_commits(link, step).await? != seen {
        return Err(Error::superseded());
    }
    delete_step(link, step).await
}

async fn delete_step(link: &mut Link, step: StepId) -> Result<()> {
    // Or the time that the step has worked would pass for time that the run has waited.
    let sql = "UPDATE partwise_run SET elapsed = elapsed - (
                   SELECT CASE WHEN s.elapsed < partwise_run.elapsed THEN s.elapsed
                               ELSE partwise_run.elapsed END
                   FROM partwise_step s WHERE s.id = $1)
               WHERE id = (SELECT run FROM partwise_step WHERE id = $1)";
    link.execute(sql, args![step]).await?;
    link.execute("DELETE FROM partwise_step WHERE id = $1", args![step])
        .await
        .map(drop)
}

/// A command with `when = "failure"` is an alarm, and must sound again if the retry fails too. A step
/// that writes to a database is not repeated, whatever its `when`.
async fn reset_alarms(
    link: &mut Link,
    run: RunId,
    file: &JobFile,
    discarded: &[(StepId, PossibleCommits)],
) -> Result<()> {
    let sql = "SELECT id FROM partwise_step WHERE run = $1 AND name = $2 AND state = 'completed'
               AND EXISTS (SELECT 1 FROM partwise_step s WHERE s.run = $1 AND s.state = 'failed')";
    let is_an_alarm =
        |step: &&Step| step.when == When::Failure && matches!(step.work, Work::Command(_));
    for step in file.job.steps.iter().filter(is_an_alarm) {
        for row in link.rows(sql, args![run, &step.name]).await? {
            let alarm = StepId(row.int("id")?);
            if discarded.iter().all(|(other, _)| *other != alarm) {
                delete_step(link, alarm).await?;
            }
        }
    }
    Ok(())
}

async fn note_redone(link: &mut Link, run: RunId, steps: &[String]) -> Result<()> {
    let sql = "SELECT redone, {now} AS time FROM partwise_run WHERE id = $1";
    let row = link.row(sql, args![run]).await?;
    let mut redone: BTreeMap<String, i64> = row.json("redone")?;
    for step in steps {
        redone.insert(step.clone(), row.int("time")?);
    }
    let redone = serde_json::to_string(&redone)?;
    let sql = "UPDATE partwise_run SET redone = $2 WHERE id = $1";
    link.execute(sql, args![run, &redone]).await.map(drop)
}

async fn add_replay(link: &mut Link, replay: &Replay) -> Result<()> {
    let sql = "UPDATE partwise_step SET state = 'pending' WHERE id = $1 AND state = 'completed'";
    link.must_change(sql, args![replay.step]).await?;
    let first = highest_part(link, replay.step).await?.next();
    insert_partitions(link, replay.step, Phase::Scan, first, &replay.scopes).await?;
    let sql = "UPDATE partwise_reject SET replayed_by = $2
               WHERE step = $1 AND id <= $3 AND origin <> '[]'";
    link.execute(sql, args![replay.step, first, replay.through])
        .await
        .map(drop)
}

async fn reopen_steps(link: &mut Link, run: RunId) -> Result<()> {
    // The time for which nothing drove the run is not the step's.
    let driven_until =
        "coalesce((SELECT seen FROM partwise_process q WHERE q.id = r.owner), r.touched)";
    // Without a catalogue the step is compiled anew, and so sees tables that have been corrected.
    let sql = format!(
        "UPDATE partwise_step SET state = 'pending', catalogue = NULL, error = NULL,
             error_code = NULL, unfenced = NULL, waiting = NULL, outage_since = NULL,
             not_before = 0, wants_slot = 0, started = NULL,
             elapsed = elapsed + coalesce((
                 SELECT {driven_until} - partwise_step.started FROM partwise_run r
                 WHERE r.id = $1 AND {driven_until} > partwise_step.started), 0)
         WHERE run = $1 AND state <> 'completed'"
    );
    link.execute(&sql, args![run]).await.map(drop)
}

/// Gives every partition its attempts back, except those that a live process still works on.
async fn reopen_partitions(link: &mut Link, run: RunId) -> Result<()> {
    let of_run = "step IN (SELECT id FROM partwise_step WHERE run = $1 AND state = 'pending')";
    let abandoned = format!("{of_run} AND NOT {}", alive("owner"));
    for sql in [
        update(
            Transition::Release,
            "ahead = 0, stale = stale || ' ' || token",
            &abandoned,
        ),
        update(Transition::Reopen, "ahead = 0", of_run),
        format!(
            "UPDATE partwise_partition SET failures = 0, not_before = 0
             WHERE {of_run} AND state = 'pending' AND attempt > 0"
        ),
    ] {
        link.execute(&sql, args![run]).await?;
    }
    Ok(())
}

impl Store {
    /// One transaction, which holds only if the run is still as it was seen. Whatever has completed
    /// stays so, but for alarms and the steps that are replayed or rewound.
    pub async fn reopen(&self, seen: &RunRow, with: Reopening<'_>) -> Result<()> {
        let definition = with.file.to_stored()?;
        let skip = serde_json::to_string(with.skip)?;
        let is_solitary = !with.file.job.overlap;
        let mut link = self.begin().await?;
        // A run of a set is not `solitary`, and so has to be admitted anew.
        let sql = format!(
            "UPDATE partwise_run SET state = 'running', ended = NULL, {}, cleared = 0,
                 revision = revision + 1, definition = $4, skip = $5, stalled_after = $7,
                 solitary = CASE parent WHEN 0 THEN $6 ELSE 0 END, admitted = admitted * solitary
             WHERE id = $1 AND revision = $2 AND state = $3 RETURNING pruning",
            restart_the_time()
        );
        let values = args![
            seen.id,
            seen.revision,
            seen.state.word(),
            &definition,
            &skip,
            is_solitary,
            with.file.job.first_stalled_after()
        ];
        if link.row(&sql, values).await?.flag("pruning")? {
            bail!(
                Usage,
                "`partwise prune` has begun to remove run {}, so it cannot go on; start a new run \
                 with `run --again`",
                seen.id
            );
        }
        // First, since the step that has failed may be among those that are discarded.
        reset_alarms(&mut link, seen.id, with.file, with.discard).await?;
        for &(step, commits) in with.discard {
            discard(&mut link, step, commits).await?;
        }
        if !with.redone.is_empty() {
            note_redone(&mut link, seen.id, with.redone).await?;
        }
        for replay in with.replays {
            add_replay(&mut link, replay).await?;
        }
        for one in with.rewinds {
            rewind(&mut link, one).await?;
        }
        save_steps(&mut link, seen.id, with.file).await?;
        reopen_steps(&mut link, seen.id).await?;
        reopen_partitions(&mut link, seen.id).await?;
        link.commit().await
    }
}
