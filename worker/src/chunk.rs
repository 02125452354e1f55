//! The open chunk: all that a task may do with its claim. It counts and saves, and cannot commit.

use async_trait::async_trait;
use partwise_base::{Error, Result};
use partwise_files::DraftName;
use partwise_protocol::store::{BlobRef, NewBlob};
use partwise_protocol::{Claim, Reject};
use partwise_sql::Database;

use crate::sink::{Handled, Output};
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

    pub fn rows_read(&self) -> i64 {
        self.claim.counts.read
    }

    pub fn count_read(&mut self, rows: usize) {
        self.claim.counts.read += rows as i64;
    }

    pub fn count_written(&mut self, rows: u64) {
        self.claim.counts.written += rows as i64;
    }

    /// Fails if the rejects pass the step's `skip_limit`.
    pub async fn record_dropped(&mut self, dropped: Dropped) -> Result<()> {
        self.claim.counts.filtered += dropped.filtered as i64;
        self.claim.save_rejects(dropped.rejected).await
    }

    pub async fn record_handled(&mut self, handled: Handled) -> Result<()> {
        self.claim.counts.written += handled.written as i64;
        self.claim.counts.aggregated += handled.aggregated as i64;
        self.record_dropped(handled.dropped).await
    }

    /// Only a replay needs a seal, so it is kept only where there may be something to replay.
    pub async fn save_seal(&mut self, file: &str, seal: u64, rows_wait: bool) -> Result<()> {
        let may_have_rejects = self.claim.counts.rejected > 0 || rows_wait;
        if !may_have_rejects || self.claim.step().scans_to_blobs() {
            return Ok(());
        }
        self.claim
            .store()
            .save_seal(self.claim.held(), file, seal)
            .await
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
        }
    }

    /// The blobs of the step's scan. It fails unless they are all there.
    pub async fn proven_blobs(&self) -> Result<Vec<BlobRef>> {
        self.claim
            .store()
            .proven_blobs(self.claim.held().step)
            .await
    }

    pub async fn read_blob(&self, blob: &BlobRef) -> Result<Vec<u8>> {
        self.claim.store().read_blob(blob).await
    }

    /// Call just before an effect that no transaction covers, such as renaming a file.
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
