//! The protocol that every owner of a partition follows, in every phase:
//! evict, fence and confirm; then chunks, each one transaction with its checkpoint.

mod chunks;
mod ending;

use std::collections::VecDeque;
use std::sync::Arc;

use partwise_base::{Code, Error, Notice, Result, error, failpoint};
use partwise_job::Step;
use partwise_plan::{Cursor, Phase};
use partwise_sql::Database;
use tokio::time::Instant;

pub use self::chunks::MOST_DIFFERENCES;
use self::chunks::OpenReject;
pub use self::ending::Parting;
use crate::events::Listeners;
use crate::heartbeat::Lease;
use crate::ledger::{NO_PARTITION, Session, StepLedger};
use crate::receipts::{Changes, Inbox, OpenReceipts};
use crate::stopwatch::Stopwatch;
use crate::store::{Finished, Held, Run, Store};
use crate::{Counts, Keeper, PartitionId};

/// Partitions of one step that a slot has taken together. One of them is in hand at a time.
pub struct Claim {
    lease: Lease,
    run: Arc<Run>,
    position: usize,
    plan_id: String,
    listeners: Listeners,
    /// The database that the step writes to.
    pub target: Option<Database>,
    held: Held,
    /// The counts of the partition in hand, with those of its open chunk.
    pub counts: Counts,
    /// What the open chunk has saved to the store: its blobs' checksums, and its rejects.
    open_blobs: Vec<i64>,
    open_rejects: Vec<OpenReject>,
    /// With `once`: the receipts that it has read, and what its open chunk changes in them.
    receipts: OpenReceipts,
    /// With `since` or `delete`: what the open chunk changes in the step's notes.
    notes: Option<Changes>,
    /// How far into its files the partition has come, for the progress bar only.
    pub bytes_read: u64,
    pub stopwatch: Stopwatch,
    began: Instant,
    waiting: VecDeque<Held>,
    finished: Vec<Finished>,
    /// Those whose last commit the target may still lose. The store must not hear of them yet,
    /// nor of `held.checkpoint` while `held` is one of them.
    unflushed: Vec<PartitionId>,
    /// How many partitions the store granted.
    granted: usize,
    has_ended_cleanly: bool,
}

impl Claim {
    /// `parts` is not empty. `position` is the step's place in the job.
    pub fn new(
        lease: Lease,
        parts: Vec<Held>,
        run: Arc<Run>,
        position: usize,
        plan_id: String,
        listeners: Listeners,
    ) -> Self {
        Self {
            receipts: OpenReceipts::new(Inbox::of(run.job.job(), run.job.step(position))),
            notes: None,
            bytes_read: 0,
            stopwatch: Stopwatch::start(),
            lease,
            run,
            position,
            plan_id,
            listeners,
            target: None,
            held: parts[0].clone(),
            counts: Counts::default(),
            open_blobs: Vec::new(),
            open_rejects: Vec::new(),
            began: Instant::now(),
            granted: parts.len(),
            has_ended_cleanly: false,
            waiting: parts.into(),
            finished: Vec::new(),
            unflushed: Vec::new(),
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn notice(&self) -> &Notice {
        &self.lease.notice
    }

    pub fn store(&self) -> &Store {
        &self.lease.heartbeat.store
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    pub fn plan_id(&self) -> &str {
        &self.plan_id
    }

    pub fn step(&self) -> &Step {
        self.run.job.step(self.position)
    }

    /// The partition in hand, as of its last commit.
    pub fn held(&self) -> &Held {
        &self.held
    }

    pub fn target(&mut self) -> Result<&mut Database> {
        self.target.as_mut().ok_or_else(no_target)
    }

    fn ledger(&mut self) -> Result<StepLedger<'_>> {
        let target = self.target.as_mut().ok_or_else(no_target)?;
        let name = &self.run.job.step(self.position).name;
        Ok(StepLedger {
            target,
            run: &self.run,
            step: self.held.step,
            name,
        })
    }

    /// Makes this claim the only one that can commit, and finds out where the last one stopped.
    pub async fn take_over(&mut self, source: Option<&mut Database>) -> Result<()> {
        let mut parts = Vec::from(std::mem::take(&mut self.waiting));
        let sessions = [
            (Session::Source, source),
            (Session::Target, self.target.as_mut()),
        ];
        for (session, database) in sessions {
            let Some(database) = database else { continue };
            // The label comes first: this very session may have served an earlier claim.
            database.label(&session.label(&self.lease.token)).await?;
            session.evict_earlier(database, &parts).await?;
        }
        if self.step().ledger().is_some() {
            failpoint::reach("before-fence")?;
            let plan_id = self.plan_id.clone();
            if self.held.keeper == Keeper::Ledger {
                parts = self.ledger()?.fence(&plan_id, parts).await?;
            }
            failpoint::reach("after-fence")?;
            // After the fence, never before. A worker that slept past its successor's whole run has
            // just made its ledger row anew, and would start again from nothing.
            let confirmed = self
                .store()
                .confirm(self.held.step, &self.lease.token)
                .await?;
            parts.retain(|held| confirmed.contains(&held.part));
            self.ledger()?.check_open(&plan_id, &parts).await?;
            if !parts.is_empty() {
                self.check_scan_is_kept().await?;
            }
            if parts.iter().any(|held| held.last_error.is_some()) {
                self.target()?.expect_a_lock();
            }
        }
        for held in &mut parts {
            if held.attempt > 1 || held.checkpoint.sequence > 0 {
                self.store().adopt(held).await?;
            }
        }
        self.waiting = parts.into();
        failpoint::reach("after-confirm")
    }

    /// Totals must not commit to a database that has lost their rows in a failover.
    async fn check_scan_is_kept(&mut self) -> Result<()> {
        if self.held.phase == Phase::Scan || !self.step().scans_to_target() {
            return Ok(());
        }
        let by_phase = self
            .store()
            .completed_by_phase(self.held.step, NO_PARTITION)
            .await?;
        let scanned = by_phase.iter().find(|(phase, _)| *phase == Phase::Scan);
        let scanned = scanned.map_or(0, |(_, count)| *count);
        self.ledger()?.check_all_done(scanned).await
    }

    /// Call it after reading from the store what a chunk will build on. A store that has gone back
    /// lacks rows without saying so, but then it lacks this claim too, which was made after them.
    pub async fn check_still_held(&self) -> Result<()> {
        let token = &self.lease.token;
        let confirmed = self.store().confirm(self.held.step, token).await?;
        match confirmed.contains(&self.held.part) {
            true => Ok(()),
            false => Err(Error::superseded()),
        }
    }

    /// Takes the next partition in hand, if there is one.
    pub fn next_partition(&mut self) -> Result<Option<&Held>> {
        let Some(held) = self.waiting.pop_front() else {
            return Ok(None);
        };
        self.counts = held.checkpoint.counts;
        self.bytes_read = 0;
        self.began = Instant::now();
        self.held = held;
        // An owner that died could not count its own failure against the limit.
        let is_done = self.held.checkpoint.cursor == Cursor::Done;
        if self.held.failures >= self.step().retry.attempts && !is_done {
            let cause = self.held.last_error.as_deref().unwrap_or("it was cut off");
            let failure = error!(
                Permanent,
                "gave up after {} attempts without progress: {cause}", self.held.failures
            );
            let has_died = self.held.last_error_code == Some(Code::ProcessDied);
            return Err(failure.with_code(if has_died {
                Code::ProcessDied
            } else {
                Code::Other
            }));
        }
        Ok(Some(&self.held))
    }

    pub fn phase(&self) -> Phase {
        self.held.phase
    }
}

fn no_target() -> Error {
    error!(Permanent, "the step has no target database")
}
