//! What a claim saves for its open chunk, and the commit that makes all of it count.

use partwise_base::{Result, bail, failpoint};
use partwise_files::Progress;
use partwise_plan::{Cursor, Phase, ReceiptId};
use partwise_sql::ledger::Flush;
use partwise_sql::{Database, Edge};

use super::{Claim, no_target};
use crate::ledger::StepLedger;
use crate::receipts::{Book, Changes, Owed, Receipt};
use crate::store::NewBlob;
use crate::{Checkpoint, Keeper, Reject, Split};

/// How many differences `verify` reports beyond its `skip_limit`.
pub const MOST_DIFFERENCES: i64 = 100_000;

/// What the commit still needs of a reject. Its row, which may be large, is in the store.
pub(super) struct OpenReject {
    place: String,
    cause: String,
    digest: i64,
}

impl Claim {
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
                "{place}: {cause}. That is more bad rows than skip_limit = {limit}; fix it or \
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

    /// Whether the partition in hand can leave the flush of its last commit to those that follow it.
    /// Tiny partitions would otherwise spend most of their time waiting for the target's disk.
    pub fn can_share_a_flush(&self) -> bool {
        let can_defer = self.target.as_ref().is_some_and(Database::can_defer_flush);
        can_defer && self.held.keeper == Keeper::Ledger && !self.waiting.is_empty()
    }

    /// Ends a chunk. After any error its outcome is unknown, and only a new claim can tell.
    pub async fn commit(&mut self, cursor: Cursor, flush: Flush) -> Result<()> {
        let next = self.next_checkpoint(cursor);
        failpoint::reach("before-checkpoint")?;
        let changes = self.take_changes();
        match self.held.keeper {
            Keeper::Ledger => {
                if let Some(changes) = &changes {
                    changes.join(self.target()?).await?;
                }
                self.commit_to_ledger(&next, flush).await?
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

    async fn commit_to_ledger(&mut self, next: &Checkpoint, flush: Flush) -> Result<()> {
        let target = self.target.as_mut().ok_or_else(no_target)?;
        let name = &self.run.job.step(self.position).name;
        let mut ledger = StepLedger {
            target,
            run: &self.run,
            step: self.held.step,
            name,
        };
        ledger.commit(&self.held, next, flush).await?;
        match flush {
            Flush::Now => self.unflushed.clear(),
            Flush::Later => self.unflushed.push(self.held.part),
        }
        Ok(())
    }

    /// Comes when the claim takes no further partition, between two chunks.
    pub async fn flush(&mut self) -> Result<()> {
        if let Some(last) = self.unflushed.last() {
            let target = self.target.as_mut().ok_or_else(no_target)?;
            let rows = self.run.ledger();
            rows.flush(target, self.held.step.0, last.0).await?;
            self.unflushed.clear();
        }
        Ok(())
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
            self.commit_to_ledger(&next, Flush::Now).await?;
            self.held.checkpoint = next;
            child = Some(number);
            failpoint::reach("while-splitting")?;
        }
        let store = self.store().clone();
        store.record_split(&mut self.held, &at, child).await?;
        failpoint::reach("after-split")
    }
}
