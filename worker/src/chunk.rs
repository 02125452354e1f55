//! The open chunk: all that a task may do with its claim. It counts and saves, and cannot commit.

use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::{Error, Result};
use partwise_files::{DraftName, Progress};
use partwise_plan::ReceiptId;
use partwise_protocol::receipts::Owed;
use partwise_protocol::stopwatch::Activity;
use partwise_protocol::store::{BlobRef, NewBlob};
use partwise_protocol::{Claim, Counts, Reject};
use partwise_sql::{Database, Dialect};

use crate::sink::{Handled, Output};
use crate::source::EndOfFile;
use crate::transform::Attempt;

/// The rows that go no further.
#[derive(Debug, Default)]
pub struct Dropped {
    pub filtered: usize,
    pub rejected: Vec<Reject>,
}

impl Dropped {
    pub fn len(&self) -> usize {
        self.filtered + self.rejected.len()
    }
}

/// How a step's chunks write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    SideBySide,
    /// They have deadlocked lately.
    OneAtATime,
}

pub struct Chunk<'a> {
    claim: &'a mut Claim,
    writing: Writing,
}

impl<'a> Chunk<'a> {
    pub fn new(claim: &'a mut Claim, writing: Writing) -> Self {
        Self { claim, writing }
    }

    /// For a chunk that has done its writing, and holds what locks it needs.
    pub fn ending(claim: &'a mut Claim) -> Self {
        Self::new(claim, Writing::SideBySide)
    }

    pub fn write_side_by_side(&mut self) {
        self.writing = Writing::SideBySide;
    }

    /// Returns the activity before.
    pub fn spend_time_on(&self, activity: Activity) -> Activity {
        self.claim.stopwatch.switch_to(activity)
    }

    /// What the time in the step's writers counts as. Summing in memory writes nothing yet.
    pub fn activity_of_writers(&self) -> Activity {
        match self.claim.step().only_aggregates() {
            true => Activity::Processing,
            false => Activity::Writing,
        }
    }

    pub fn rows_read(&self) -> i64 {
        self.claim.counts.read
    }

    pub fn count_read(&mut self, rows: usize) {
        self.claim.counts.read += rows as i64;
    }

    pub fn count_written(&mut self, rows: u64) {
        self.claim.counts.written += rows as i64;
    }

    pub fn count_deleted(&mut self, rows: u64) {
        self.claim.counts.deleted += rows as i64;
    }

    /// For a task that corrects what an earlier chunk has counted.
    pub fn counts(&mut self) -> &mut Counts {
        &mut self.claim.counts
    }

    /// Fails if the rejects pass the step's `skip_limit`.
    pub async fn record_dropped(&mut self, dropped: Dropped) -> Result<()> {
        self.claim.stopwatch.note_batch();
        self.claim.counts.filtered += dropped.filtered as i64;
        self.claim.save_rejects(dropped.rejected).await
    }

    pub async fn record_handled(&mut self, handled: Handled) -> Result<()> {
        self.claim.counts.written += handled.written as i64;
        self.claim.counts.aggregated += handled.aggregated as i64;
        self.record_dropped(handled.dropped).await
    }

    pub fn note_bytes(&mut self, bytes: u64) {
        self.claim.bytes_read = bytes;
    }

    /// A whole file's seal is for a replay, and for `once` to know a corrected file, so it is kept
    /// only beside rejects. A slice's also shows that a corrected file still has its lines.
    pub async fn save_seal(&mut self, end: EndOfFile<'_>, rows_wait: bool) -> Result<()> {
        let may_have_rejects = self.claim.counts.rejected > 0 || rows_wait;
        let step = self.claim.step();
        let has_use = !step.scans_to_blobs() || step.once().is_some();
        if end.slice.is_whole() && !(may_have_rejects && has_use) {
            return Ok(());
        }
        let store = self.claim.store();
        store
            .save_seal(
                self.claim.held(),
                end.name,
                end.slice.first_line(),
                end.seal,
            )
            .await
    }

    pub async fn progress_of(&mut self, id: ReceiptId) -> Result<Option<Progress>> {
        let Some(receipt) = self.claim.read_receipts(&[id]).await?.pop() else {
            return Ok(None);
        };
        if receipt.owed.is_some() && receipt.plan != self.claim.plan_id() {
            return Err(receipt.is_owed_by_another());
        }
        Ok(receipt.progress)
    }

    pub fn note_progress(&mut self, id: ReceiptId, progress: Progress) {
        let owed = self.claim.step().aggregates().then_some(Owed::Totals);
        self.claim.change_receipt(id, Some(progress), owed);
    }

    /// For the tasks that have more to do with the store and the ledger than a plain chunk has.
    pub fn claim(&mut self) -> &mut Claim {
        self.claim
    }

    pub fn attempt(&self) -> Attempt<'_> {
        let drafts = DraftName {
            run: &self.claim.run().uuid,
            writer: &self.claim.held().token.0,
        };
        Attempt {
            notice: self.claim.notice(),
            drafts,
            earlier_writers: &self.claim.held().stale,
            is_replay: self.claim.held().scope.is_replay(),
        }
    }

    /// The blobs of the step's scan. It fails unless they are all there.
    pub async fn proven_blobs(&self) -> Result<Vec<BlobRef>> {
        let step = self.claim.held().step;
        let blobs = self.claim.store().proven_blobs(step).await?;
        // A store that has lost the whole step has no blobs, and no partition that counts any.
        self.claim.check_still_held().await?;
        Ok(blobs)
    }

    pub async fn read_blob(&self, blob: &BlobRef) -> Result<Vec<u8>> {
        self.claim.stopwatch.note_batch();
        let before = self.spend_time_on(Activity::Reading);
        let bytes = self.claim.store().read_blob(blob).await;
        self.spend_time_on(before);
        bytes
    }

    /// Call just before an effect that no transaction covers, such as renaming a file. Unlike
    /// [`Claim::check_still_held`], it also fails once the run is paused or the step is stopping.
    pub async fn check_still_wanted(&self) -> Result<()> {
        let gate = self
            .claim
            .store()
            .gate(self.claim.held(), self.claim.run().revision)
            .await?;
        if gate.is_open {
            Ok(())
        } else {
            Err(Error::superseded())
        }
    }
}

#[async_trait(?Send)]
impl Output for Chunk<'_> {
    async fn target(&mut self) -> Result<&mut Database> {
        if self.writing == Writing::OneAtATime {
            let name = format!(
                "serial writes of {} {}",
                self.claim.run().uuid,
                self.claim.held().step
            );
            self.claim.target()?.lock(&name).await?;
        }
        self.claim.target()
    }

    fn dialect(&mut self) -> Result<Arc<dyn Dialect>> {
        Ok(self.claim.target()?.dialect())
    }

    fn partition(&self) -> i64 {
        self.claim.held().part.0
    }

    fn spare_rejects(&self) -> usize {
        self.claim.spare_rejects()
    }

    async fn save_blob(&mut self, blob: NewBlob) -> Result<()> {
        self.claim.save_blob(&blob).await
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        self.claim
            .store()
            .warn(self.claim.held().step, warning)
            .await
    }
}
