//! The protocol that every owner of a partition follows, in every phase:
//! evict, fence and confirm; then chunks, each one transaction with its checkpoint.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use partwise_base::retry::Record;
use partwise_base::{Class, Code, Error, Notice, Reason, Result, bail, error, failpoint};
use partwise_files::Progress;
use partwise_job::Step;
use partwise_plan::{Cursor, Phase, ReceiptId};
use partwise_sql::{Database, Edge};
use tokio::time::Instant;

use crate::events::Listeners;
use crate::heartbeat::Lease;
use crate::ledger::{NO_PARTITION, Session, StepLedger};
use crate::receipts::{Book, Changes, Inbox, OpenReceipts, Owed, Receipt};
use crate::stopwatch::Stopwatch;
use crate::store::{Ending, Finished, Held, NewBlob, Run, Store};
use crate::{Checkpoint, Counts, Keeper, PartitionState, Reject, Split};

/// How many differences `verify` reports beyond its `skip_limit`.
pub const MOST_DIFFERENCES: i64 = 100_000;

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
    /// How many partitions the store granted.
    granted: usize,
    has_ended_cleanly: bool,
}

/// What the commit still needs of a reject. Its row, which may be large, is in the store.
struct OpenReject {
    place: String,
    cause: String,
    digest: i64,
}

/// How a claim that had no error ends.
pub enum Parting {
    /// What is left may be taken again at once.
    Plain,
    /// What is left would only wait for this, so no slot takes it for a while.
    Parked(Reason),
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

    fn skip_limit(&self) -> i64 {
        let limit = self.step().skip_limit.into();
        match self.held.phase {
            // A replay's rows were allowed for when they were first set aside.
            _ if self.held.scope.is_replay() => i64::MAX,
            // These rows are in their files, and are only reported.
            Phase::Delete => i64::MAX,
            // `verify` fails only at its end, so that its report is whole.
            Phase::Scan if self.step().verifies() => limit + MOST_DIFFERENCES,
            Phase::Publish if self.step().verifies() => i64::MAX,
            _ => limit,
        }
    }

    /// How many more rejects this partition could have, were it the only one.
    pub fn spare_rejects(&self) -> usize {
        (self.skip_limit() - self.counts.rejected).max(0) as usize
    }

    /// They count once the open chunk commits.
    pub async fn save_rejects(&mut self, rejects: Vec<Reject>) -> Result<()> {
        if rejects.is_empty() {
            return Ok(());
        }
        let limit = self.skip_limit();
        let room = self
            .store()
            .save_rejects(&self.held, &rejects, limit)
            .await?;
        if let Some(Reject { place, cause, .. }) = rejects.get(room) {
            let place = if place.is_empty() { "a row" } else { place };
            bail!(
                Permanent[SkipLimit],
                "{place}: {cause}. That is more bad rows than skip_limit = {limit}; mend it or \
                 raise the limit, and run again"
            );
        }
        self.counts.rejected += rejects.len() as i64;
        for reject in rejects {
            self.open_rejects.push(OpenReject {
                digest: reject.digest(),
                place: reject.place,
                cause: reject.cause,
            });
        }
        failpoint::reach("after-rejects")
    }

    /// It counts once the open chunk commits.
    pub async fn save_blob(&mut self, blob: &NewBlob) -> Result<()> {
        let checksum = self.store().save_blob(&self.held, blob).await?;
        self.open_blobs.push(checksum);
        failpoint::reach("after-blob")
    }

    /// Reads receipts as they are now. A change to one commits only if it is still so.
    pub async fn read_receipts(&mut self, ids: &[ReceiptId]) -> Result<Vec<Receipt>> {
        let store = self.store().clone();
        let book = Book::of(self.target.as_mut(), &store);
        self.receipts.read(book, ids).await
    }

    /// For one of those that were read last. It counts once the open chunk commits.
    pub fn change_receipt(
        &mut self,
        id: ReceiptId,
        progress: Option<Progress>,
        owed: Option<Owed>,
    ) {
        self.receipts.change(id, |receipt| {
            receipt.progress = progress;
            receipt.owed = owed;
            receipt.run = self.run.id;
            receipt.plan.clone_from(&self.plan_id);
        });
    }

    /// Where the step's receipts and notes are.
    pub fn book(&mut self) -> Book<'_> {
        Book::of(self.target.as_mut(), &self.lease.heartbeat.store)
    }

    /// They count once the open chunk commits, which it does only if they hold.
    pub fn change_notes(&mut self, changes: Changes) {
        match &mut self.notes {
            Some(earlier) => earlier.list.extend(changes.list),
            None => self.notes = Some(changes),
        }
    }

    /// No step has both receipts and notes.
    fn take_changes(&mut self) -> Option<Changes> {
        self.notes.take().or(self.receipts.take_changes())
    }

    /// Before files get their names: see `Store::note_publishing`. The changes to receipts or notes so
    /// far commit with it.
    pub async fn note_publishing(&mut self, files: &[(&str, String, u64)]) -> Result<()> {
        let changes = self.take_changes();
        let store = self.store();
        store
            .note_publishing(&self.held, &self.plan_id, files, changes.as_ref())
            .await
    }

    /// Whether anything has been saved that only a commit can make count.
    pub fn has_open_blobs(&self) -> bool {
        !self.open_blobs.is_empty()
    }

    fn next_checkpoint(&self, cursor: Cursor) -> Checkpoint {
        let last = &self.held.checkpoint;
        let open_digests: i64 = self.open_rejects.iter().map(|reject| reject.digest).sum();
        Checkpoint {
            sequence: last.sequence + 1,
            cursor,
            counts: self.counts,
            reject_digests: last.reject_digests + open_digests,
            blobs: last.blobs + self.open_blobs.len() as i64,
            blob_digests: last.blob_digests + self.open_blobs.iter().sum::<i64>(),
            plan: Some((self.plan_id.clone(), self.held.scope.digest())),
            splits: last.splits.clone(),
        }
    }

    /// Ends a chunk. After any error its outcome is unknown, and only a new claim can tell.
    pub async fn commit(&mut self, cursor: Cursor) -> Result<()> {
        let next = self.next_checkpoint(cursor);
        failpoint::reach("before-checkpoint")?;
        let changes = self.take_changes();
        match self.held.keeper {
            Keeper::Ledger => {
                if let Some(changes) = &changes {
                    changes.join(self.target()?).await?;
                }
                self.commit_to_ledger(&next).await?
            }
            Keeper::Store => {
                let store = self.store();
                store
                    .commit_checkpoint(&self.held, &next, changes.as_ref())
                    .await?
            }
        }
        failpoint::reach("after-commit")?;
        self.held.checkpoint = next;
        self.held.failures = 0;
        self.open_blobs.clear();
        self.stopwatch.note_commit();
        for OpenReject { place, cause, .. } in std::mem::take(&mut self.open_rejects) {
            self.listeners
                .reject(self.run.id, &self.step().name, &place, &cause)
                .await;
        }
        Ok(())
    }

    async fn commit_to_ledger(&mut self, next: &Checkpoint) -> Result<()> {
        let target = self.target.as_mut().ok_or_else(no_target)?;
        let name = &self.run.job.step(self.position).name;
        let mut ledger = StepLedger {
            target,
            run: &self.run,
            step: self.held.step,
            name,
        };
        ledger.commit(&self.held, next).await
    }

    /// Between two chunks: gives the keys after an edge to a new partition, if a slot is idle.
    pub async fn split(&mut self, at: Edge) -> Result<()> {
        failpoint::reach("before-split")?;
        let Some(highest) = self.store().take_idle_slot(self.held.step).await? else {
            return Ok(());
        };
        let mut child = None;
        if self.held.keeper == Keeper::Ledger {
            // The ledger hears first. If only the store knew of the split and then lost it, this
            // partition would do the child's rows again.
            let number = self.ledger()?.reserve_number(highest).await?;
            let mut next = self.next_checkpoint(self.held.checkpoint.cursor.clone());
            next.splits.push(Split {
                at: at.clone(),
                child: number,
            });
            self.commit_to_ledger(&next).await?;
            self.held.checkpoint = next;
            child = Some(number);
            failpoint::reach("while-splitting")?;
        }
        let store = self.store().clone();
        store.record_split(&mut self.held, &at, child).await?;
        failpoint::reach("after-split")
    }

    /// The partition in hand is done. The store hears of it when the claim ends.
    pub async fn finish_partition(&mut self) -> Result<()> {
        if self.held.keeper == Keeper::Ledger && self.held.checkpoint.blobs > 0 {
            self.store().vouch_for_blobs(&self.held).await?;
        }
        self.finished.push(Finished {
            held: self.held.clone(),
            began: self.began,
            ended: Instant::now(),
        });
        Ok(())
    }

    /// Records how the work ended, and hands back the rest. Returns how many partitions completed.
    pub async fn end(&mut self, outcome: Result<Parting>) -> Result<usize> {
        if outcome.is_err() {
            // Closing the session rolls its chunk back.
            self.target = None;
        }
        failpoint::reach("before-complete")?;
        let completed = self.store().complete(&self.finished).await?;
        failpoint::reach("after-complete")?;
        for &part in &completed {
            self.listeners
                .partition(
                    self.run.id,
                    &self.step().name,
                    part,
                    PartitionState::Completed,
                )
                .await;
        }
        let process = &self.lease.heartbeat.process.id;
        match outcome {
            Ok(parting) if completed.len() == self.finished.len() => {
                if completed.len() < self.granted {
                    self.hand_back(parting).await?;
                }
                self.has_ended_cleanly = true;
            }
            Err(error) if error.class != Class::Superseded => {
                self.retry_or_fail(error).await?;
                self.store().release(process, &self.lease.token).await?;
            }
            // The claim was superseded, or the store would not complete what it has finished.
            // Either way the next owner's fence finds the truth.
            _ => self.store().release(process, &self.lease.token).await?,
        }
        Ok(completed.len())
    }

    /// If so, no later owner will end this claim's sessions, and they can serve the next.
    pub fn has_ended_cleanly(&self) -> bool {
        self.has_ended_cleanly
    }

    /// Hands back between two chunks, when no transaction is open and the sessions can stay.
    async fn hand_back(&self, parting: Parting) -> Result<()> {
        let store = self.store();
        failpoint::reach("before-hand-back")?;
        let is_in_hand = self
            .finished
            .last()
            .is_none_or(|last| last.held.part != self.held.part);
        if is_in_hand && self.held.checkpoint.plan.is_some() {
            store.show_progress(&self.held, 0, self.bytes_read).await?;
        }
        if let Parting::Parked(reason) = parting {
            store.park(self.held.step, &reason).await?;
        }
        store
            .hand_back(&self.lease.heartbeat.process.id, &self.lease.token)
            .await?;
        failpoint::reach("after-hand-back")
    }

    async fn retry_or_fail(&self, error: Error) -> Result<()> {
        let held = &self.held;
        let mut record = Record {
            tries: held.try_number(),
            failures: held.failures,
            outage: Duration::ZERO,
        };
        match error.class {
            Class::Transient => record.failures += 1,
            Class::Outage => record.outage = self.store().note_outage(held.step, &error).await?,
            _ if error.code == Code::Deadlock => self.store().note_deadlock(held.step).await?,
            _ => {}
        }
        let run = self.run.id.0;
        let step = &self.step().name;
        let partition = held.part.0;
        let attempt = held.try_number();
        match self.step().retry.judge(&error, record) {
            Ok(pause) => {
                tracing::info!(run, step, partition, attempt, "will try again: {error}");
                // Or two chunks that were in each other's way would meet again.
                let jitter = Duration::from_millis((partition * 37 + attempt * 61) as u64 % 200);
                let ending = Ending::Retry {
                    failures: record.failures,
                    after: pause + jitter,
                };
                self.store().give_up(held, &error, ending).await
            }
            Err(failure) => {
                // First: an owner that has been superseded meets things that are no faults at all.
                self.store().give_up(held, &failure, Ending::Fail).await?;
                tracing::error!(run, step, partition, attempt, "failed: {failure}");
                self.listeners
                    .partition(self.run.id, step, held.part, PartitionState::Failed)
                    .await;
                Ok(())
            }
        }
    }

    pub fn phase(&self) -> Phase {
        self.held.phase
    }
}

fn no_target() -> Error {
    error!(Permanent, "the step has no target database")
}
