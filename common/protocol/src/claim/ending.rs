//! The end of a claim: what it has finished completes, and the rest goes back.

use std::time::Duration;

use partwise_base::retry::Record;
use partwise_base::{Class, Code, Error, Reason, Result, failpoint};
use tokio::time::Instant;

use super::Claim;
use crate::store::{Ending, Finished};
use crate::{Keeper, PartitionState};

/// How a claim that had no error ends.
pub enum Parting {
    /// What is left may be taken again at once.
    Plain,
    /// What is left would only wait for this, so no slot takes it for a while.
    Parked(Reason),
}

impl Claim {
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
        // They are released below, and the next owner's fence finds whether they have lasted.
        self.finished
            .retain(|finished| !self.unflushed.contains(&finished.held.part));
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
            // The flush has failed. `give_up` would show the store a checkpoint that may be lost.
            Err(error) if self.unflushed.contains(&self.held.part) => {
                tracing::info!("will check the last commits again: {error}");
                self.store().release(process, &self.lease.token).await?;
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
}
