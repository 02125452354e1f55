//! What the ledger's rows mean, and how they are held against the state store.
//!
//! The two are different databases, and either may be restored from a backup or fail over to a
//! standby that is behind. The ledger commits with the rows, so where the two differ it is right.
//! What the store has lost is taken from the ledger if it can be, and otherwise the step fails.

use std::collections::{BTreeMap, BTreeSet};

use partwise_base::{Code, Error, Result, bail, error, failpoint};
use partwise_job::Step;
use partwise_sql::Database;
use partwise_sql::ledger::{self, Flush, KnownUntil, LedgerRow, TABLE};
use serde::{Deserialize, Serialize};

use crate::store::{Held, Run, Store};
use crate::{Checkpoint, Keeper, PartitionId, StepId, Token};

/// A step's own row. Planning writes it, and it stays until `prune`. Its JSON is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Mark {
    step: String,
    /// Partitions up to this one have ended for good, and their rows have been removed.
    closed: Option<PartitionId>,
}

impl Mark {
    /// A mark of format 1 holds nothing.
    fn of(row: &LedgerRow) -> Result<Self> {
        Ok(row
            .progress
            .as_deref()
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default())
    }
}

/// How much of a step's completed work a database has.
pub enum Kept {
    All,
    Some,
    /// Not even its mark.
    Nothing,
}

/// Below every partition's number.
pub(crate) const NO_PARTITION: PartitionId = PartitionId(-1);

/// `evidence` says what shows it.
pub fn store_behind(evidence: impl std::fmt::Display, step: &str) -> Error {
    error!(
        Permanent[StoreBehind],
        "the state store has gone back in time, as after a restore or a failover: {evidence}. {}",
        way_on_after_rollback(step)
    )
}

/// For a step of which the store no longer knows what it has written.
pub(crate) fn way_on_after_rollback(step: &str) -> String {
    format!(
        "Check what step {step} has written. If that is whole, go on with --skip {step}; if not, \
         undo it and start over with --fresh. But undo nothing of a step with `once`, `since` or \
         `delete`: there, --fresh takes only what is missing"
    )
}

fn unknown_work(target: &Database, step: &str) -> Error {
    let name = &target.address().name;
    store_behind(
        format!("database {name} holds work that it does not know of"),
        step,
    )
}

/// One step's rows, in its target.
pub struct StepLedger<'a> {
    pub target: &'a mut Database,
    pub run: &'a Run,
    pub step: StepId,
    pub name: &'a str,
}

impl StepLedger<'_> {
    async fn mark(&mut self) -> Result<Option<Mark>> {
        let row = self.run.ledger().mark(self.target, self.step.0).await?;
        row.as_ref().map(Mark::of).transpose()
    }

    /// `None` if the step has no mark. Otherwise the last partition whose row has been removed.
    pub async fn closed_through(&mut self) -> Result<Option<PartitionId>> {
        let mark = self.mark().await?;
        Ok(mark.map(|mark| mark.closed.unwrap_or(NO_PARTITION)))
    }

    /// `evidence` follows the database's name.
    fn target_behind(&self, evidence: impl std::fmt::Display) -> Error {
        error!(
            Permanent[TargetBehind],
            "database {} {evidence}. Is its URL the same for every process and try? If it has lost \
             commits, by a failover or a restore, `partwise resume {} --rewind` goes on from what \
             it still has. But do not rewind if the state store was restored from before a `prune`",
            self.target.address().name,
            self.run.id
        )
    }

    async fn count_done(&mut self) -> Result<i64> {
        let rows = self.run.ledger();
        rows.count_with(self.target, self.step.0, r#""position":"done""#)
            .await
    }

    fn mark_text(&self, closed: Option<PartitionId>) -> Result<String> {
        let step = self.name.into();
        Ok(serde_json::to_string(&Mark { step, closed })?)
    }

    async fn check_no_unknown_run(&mut self, known_until: KnownUntil) -> Result<()> {
        let rows = self.run.ledger();
        let database = self.target.address().name.clone();
        if let Some(other) = rows.unfinished_run_of_another_store(self.target).await? {
            bail!(
                Permanent,
                "database {database} holds work of an unfinished run of this job, with these \
                 parameters, from another state store; starting over would repeat it. Point \
                 --state at that store and go on there. If it is lost, undo that work, then run: \
                 DELETE FROM {TABLE} WHERE run = '{other}';"
            );
        }
        if let Some(other) = rows.unknown_run(self.target, known_until).await? {
            let evidence = format!(
                "database {database} has seen a run of this job, with these parameters, that it \
                 does not know of (in {TABLE}, run = '{other}')"
            );
            return Err(store_behind(evidence, self.name));
        }
        Ok(())
    }

    /// Before planning: refuses to begin what the ledger shows to be begun already.
    ///
    /// `steps` are the run's, as the store knows them.
    pub async fn check_not_begun(
        &mut self,
        steps: &[StepId],
        known_until: KnownUntil,
    ) -> Result<()> {
        ledger::create_if_missing(self.target).await?;
        let job = self.run.job.job();
        let step = job.position(self.name).map(|at| &job.steps[at]);
        // Receipts and notes say what any other run has done, and a mirror looks for itself.
        if step.is_none_or(|step| !step.outlives_its_run() && !step.mirrors()) {
            self.check_no_unknown_run(known_until).await?;
        }
        self.check_nothing_done().await?;

        let rows = self.run.ledger();
        // A step that is planned anew gets a new id, and leaves its old one in the ledger.
        let steps: Vec<i64> = steps.iter().map(|step| step.0).collect();
        for row in rows.other_marks(self.target, &steps).await? {
            let mark = Mark::of(&row)?;
            // In format 1, a scan that only summed had ledger rows too.
            if row.progress.is_none() || self.run.skip.contains(&mark.step) {
                continue;
            }
            let mut other = StepLedger {
                target: self.target,
                run: self.run,
                step: StepId(row.step),
                name: &mark.step,
            };
            // A mirror that starts over repeats nothing.
            if !job
                .position(&mark.step)
                .is_some_and(|at| job.steps[at].mirrors())
            {
                other.check_nothing_done().await?;
            }
            // Should the store go back to that plan, its workers will find no mark, and stop.
            if row.step < self.step.0 {
                rows.delete_step(self.target, row.step).await?;
            }
        }
        Ok(())
    }

    pub async fn check_nothing_done(&mut self) -> Result<()> {
        self.check_nothing_above(NO_PARTITION).await
    }

    /// Before new partitions are numbered: fails if any above `known` has committed something.
    pub async fn check_nothing_above(&mut self, known: PartitionId) -> Result<()> {
        let rows = self
            .run
            .ledger()
            .work_above(self.target, self.step.0, known.0)
            .await?;
        // After the rows, since the clean-up that removes them closes the mark as it does so.
        let closed = self.mark().await?.and_then(|mark| mark.closed);
        if rows > 0 || closed > Some(known) {
            return Err(unknown_work(self.target, self.name));
        }
        Ok(())
    }

    /// Before a parallel merge: an atomic one has the number below the scan's partitions.
    pub async fn check_not_published(&mut self) -> Result<()> {
        let rows = self.run.ledger();
        let all = rows
            .work_above(self.target, self.step.0, NO_PARTITION.0)
            .await?;
        let others = rows
            .work_above(self.target, self.step.0, PartitionId::PUBLISH.0)
            .await?;
        if all != others {
            return Err(unknown_work(self.target, self.name));
        }
        Ok(())
    }

    /// Before a replay: the ledger must show that the rejects have not been replayed already.
    pub async fn check_replayable(&mut self, plan_id: &str, known: PartitionId) -> Result<()> {
        self.check_nothing_above(known).await?;
        if !plan_id.is_empty() && self.mark().await?.is_none() {
            bail!(
                Permanent,
                "{TABLE} in database {} has no row of this step, so nothing shows whether its \
                 rejects have been replayed. Check the database's URL; if the run was pruned and \
                 the state store restored, load those rows with a job of their own",
                self.target.address().name
            );
        }
        Ok(())
    }

    /// Shows later processes that this is the database which the step was planned in.
    pub async fn open(&mut self) -> Result<()> {
        if self.mark().await?.is_none() {
            let mark = self.mark_text(None)?;
            let rows = self.run.ledger();
            failpoint::reach("before-ledger-opens")?;
            // A coordinator that has slept since the look must not open what has been closed.
            rows.add_mark(self.target, self.step.0, &mark).await?;
            self.target.commit().await?;
        }
        Ok(())
    }

    /// After a fence: makes sure that an empty row really means that nothing has been done.
    pub async fn check_open(&mut self, plan_id: &str, parts: &[Held]) -> Result<()> {
        match self.mark().await? {
            // Format 1 removed a completed run's marks, and its rejects may still be replayed.
            None if plan_id.is_empty() && parts.iter().all(|held| held.scope.is_replay()) => Ok(()),
            // The claim has been lost, and the run may have been pruned since.
            None if parts.is_empty() => Ok(()),
            None => Err(self
                .target_behind("is not the one that the step was planned in")
                .reworded(|cause| format!("{cause}. If a --redo was cut off, give that again"))),
            Some(mark) if parts.iter().any(|held| Some(held.part) <= mark.closed) => {
                Err(unknown_work(self.target, self.name))
            }
            Some(_) => Ok(()),
        }
    }

    /// Shuts earlier owners out of partitions, and reads the checkpoints that they really reached.
    /// Partitions that a later attempt has taken meanwhile are left out.
    pub async fn fence(&mut self, plan_id: &str, parts: Vec<Held>) -> Result<Vec<Held>> {
        let numbers: Vec<_> = parts
            .iter()
            .map(|held| (held.part.0, fence_number(held)))
            .collect();
        let rows = self.run.ledger();
        let rows = match rows.fence(self.target, self.step.0, &numbers).await {
            Err(cause) if cause.code == Code::MissingObject => {
                return Err(self.target_behind(format!("no longer has its table {TABLE}")));
            }
            rows => rows?,
        };
        let mut fenced = Vec::new();
        for mut held in parts {
            let is_ours =
                |row: &&LedgerRow| row.part == held.part.0 && row.attempt == fence_number(&held);
            let Some(row) = rows.iter().find(is_ours) else {
                continue;
            };
            let checkpoint: Checkpoint = row
                .progress
                .as_deref()
                .map(serde_json::from_str)
                .transpose()?
                .unwrap_or_default();
            let is_of_other_work =
                |(plan, scope): &(String, u32)| plan != plan_id || *scope != held.scope.digest();
            if checkpoint.plan.as_ref().is_some_and(is_of_other_work) {
                return Err(unknown_work(self.target, self.name));
            }
            if checkpoint.sequence < held.checkpoint.sequence
                || (checkpoint.splits.len() as i64) < held.splits
            {
                // A closed mark has removed the row, and is the better explanation.
                if self
                    .mark()
                    .await?
                    .is_some_and(|mark| Some(held.part) <= mark.closed)
                {
                    fenced.push(held);
                    continue;
                }
                let evidence = format!("has a {TABLE} that is behind the state store");
                return Err(self.target_behind(evidence));
            }
            held.checkpoint = checkpoint;
            fenced.push(held);
        }
        Ok(fenced)
    }

    /// Commits the open transaction and the checkpoint as one.
    pub async fn commit(&mut self, held: &Held, next: &Checkpoint, flush: Flush) -> Result<()> {
        let row = LedgerRow {
            step: self.step.0,
            part: held.part.0,
            attempt: fence_number(held),
            progress: Some(serde_json::to_string(next)?),
        };
        self.run
            .ledger()
            .commit(self.target, &row, next.sequence, flush)
            .await
    }

    /// Takes a number for a split's new partition, in the open transaction.
    pub async fn reserve_number(&mut self, highest_known: PartitionId) -> Result<PartitionId> {
        let reserved = self
            .run
            .ledger()
            .reserve_part(self.target, self.step.0, highest_known.0)
            .await;
        reserved.map(PartitionId)
    }

    /// Before a step completes: its partitions must all have ended in this one database.
    pub async fn check_all_done(&mut self, completed: i64) -> Result<()> {
        let done = self.count_done().await?;
        // The clean-up comes only after every step has ended, so the store has lost this one's end.
        let is_closed = self.mark().await?.is_some_and(|mark| mark.closed.is_some());
        if done < completed && is_closed {
            return Err(unknown_work(self.target, self.name));
        }
        if done < completed {
            let evidence = format!("holds the work of only {done} of {completed} partitions");
            return Err(self.target_behind(evidence));
        }
        Ok(())
    }

    /// Whether the partitions that the store has as completed are all still there, a replay's too.
    pub async fn what_is_kept(&mut self, store: &Store, step: &Step) -> Result<Kept> {
        match self.compare_with(store, step).await {
            // The table itself was among the lost commits. Behind a pooler, any read may show that.
            Err(cause) if cause.code == Code::MissingObject => Ok(Kept::Nothing),
            kept => kept,
        }
    }

    async fn compare_with(&mut self, store: &Store, step: &Step) -> Result<Kept> {
        loop {
            let Some(closed) = self.closed_through().await? else {
                return Ok(Kept::Nothing);
            };
            let by_phase = store.completed_by_phase(self.step, closed).await?;
            let in_ledger = |(phase, _): &&(_, i64)| Keeper::of(step, *phase) == Keeper::Ledger;
            let completed: i64 = by_phase.iter().filter(in_ledger).map(|it| it.1).sum();
            if self.count_done().await? >= completed {
                return Ok(Kept::All);
            }
            // Otherwise a clean-up has removed the rows meanwhile.
            if self.closed_through().await? == Some(closed) {
                return Ok(Kept::Some);
            }
        }
    }

    pub fn has_lost_work(&self) -> Error {
        self.target_behind(format!(
            "no longer has all that step {} has written",
            self.name
        ))
    }

    /// Those of the partitions that have committed anything.
    pub async fn checkpoints(&mut self) -> Result<BTreeMap<PartitionId, Checkpoint>> {
        let mut checkpoints = BTreeMap::new();
        for row in self
            .run
            .ledger()
            .partitions(self.target, self.step.0)
            .await?
        {
            if let Some(progress) = &row.progress {
                checkpoints.insert(PartitionId(row.part), serde_json::from_str(progress)?);
            }
        }
        Ok(checkpoints)
    }

    /// The highest partition that has a row.
    pub async fn highest_part(&mut self) -> Result<PartitionId> {
        let rows = self.run.ledger();
        let highest = rows.highest_part(self.target, self.step.0).await?;
        Ok(PartitionId(highest))
    }

    /// Begins a transaction, unless one is open, in which nobody else closes the step.
    pub async fn lock_mark(&mut self) -> Result<()> {
        let name = format!("mark of {} {}", self.run.uuid, self.step);
        self.target.lock(&name).await
    }

    /// Once the run has ended: one closed mark takes the place of the rows up to a partition.
    pub async fn close(&mut self, highest: PartitionId) -> Result<()> {
        // Or a coordinator that slept between the read and the write would lower the mark.
        self.lock_mark().await?;
        let closed = self.mark().await?.and_then(|mark| mark.closed);
        let mark = self.mark_text(closed.max(Some(highest)))?;
        let rows = self.run.ledger();
        rows.set_mark(self.target, self.step.0, &mark).await?;
        rows.delete_partitions(self.target, self.step.0, highest.0)
            .await?;
        self.target.commit().await
    }
}

/// What a claim writes to the ledger's `attempt`. A store that has gone back gives out an
/// attempt's number a second time, so bits of the token keep the two owners apart.
fn fence_number(held: &Held) -> i64 {
    held.attempt << 32 | i64::from(crc32fast::hash(held.token.0.as_bytes()))
}

/// The claims whose sessions may still be open, and hold locks.
fn stale_tokens<'a>(parts: impl IntoIterator<Item = &'a Held>) -> BTreeSet<&'a Token> {
    parts.into_iter().flat_map(|held| &held.stale).collect()
}

/// Which of a claim's two sessions a label names.
#[derive(Clone, Copy)]
pub enum Session {
    Source,
    Target,
}

impl Session {
    pub fn label(self, token: &Token) -> String {
        match self {
            Self::Source => format!("{token} read"),
            Self::Target => token.0.clone(),
        }
    }

    /// Ends these sessions of the partitions' earlier owners.
    pub async fn evict_earlier(self, database: &mut Database, parts: &[Held]) -> Result<()> {
        for token in stale_tokens(parts) {
            database.evict(&self.label(token)).await?;
        }
        Ok(())
    }
}
