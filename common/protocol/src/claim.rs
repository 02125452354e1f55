//! The protocol that every owner of a partition follows, in a worker or in a merge:
//! evict, fence, confirm; then chunks, each one transaction with its checkpoint.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::database::{Database, ledger};
use crate::events::Listeners;
use crate::heartbeat::Lease;
use crate::job::Step;
use crate::progress::{Checkpoint, Counts, Position, Reject, Scope};
use crate::store::{Claim, Ending, Held, Run, Store};
use crate::{Class, Error, Result, bail, failpoint};

const OUTAGE_REST: Duration = Duration::from_millis(500);

pub struct Tenure {
    pub ticket: Lease,
    pub run: Arc<Run>,
    pub position: usize,
    listeners: Listeners,
    /// The database that holds the ledger. Without one, checkpoints are kept in the store.
    pub target: Option<Database>,
    /// The partition in hand.
    pub held: Held,
    /// Its counts with the open chunk's.
    pub counts: Counts,
    waiting: VecDeque<Held>,
    began: Instant,
    finished: Vec<(Held, Instant, Instant)>,
    rejects: Vec<(String, String)>,
}

/// Shuts earlier owners out of partitions, and reads the checkpoints that they really reached.
/// Partitions that a later attempt has taken meanwhile are dropped.
pub async fn take_over(target: &mut Database, run: &Run, parts: &mut Vec<Held>) -> Result<()> {
    let Some(step) = parts.first().map(|held| held.step) else {
        return Ok(());
    };
    for token in stale_tokens(&*parts) {
        target.evict(&token).await?;
    }
    let attempts: Vec<_> = parts.iter().map(|held| (held.part, held.attempt)).collect();
    let mut checkpoints = ledger::fence(target, run, step, &attempts).await?;
    parts.retain(|held| checkpoints.contains_key(&held.part));
    for held in parts {
        let checkpoint = checkpoints.remove(&held.part).unwrap_or_default();
        if checkpoint.sequence < held.checkpoint.sequence {
            bail!(
                Permanent,
                "{} in database {} is behind the state store. Was the database restored or replaced? \
                 Check what it holds, then start over with --fresh",
                ledger::TABLE,
                target.address().name
            );
        }
        held.checkpoint = checkpoint;
    }
    Ok(())
}

pub fn stale_tokens<'a>(
    parts: impl IntoIterator<Item = &'a Held>,
) -> std::collections::BTreeSet<String> {
    parts
        .into_iter()
        .flat_map(|held| held.stale.clone())
        .collect()
}

impl Tenure {
    /// The claim must hold a partition.
    pub fn new(
        ticket: Lease,
        claim: Claim,
        run: Arc<Run>,
        position: usize,
        listeners: Listeners,
    ) -> Self {
        let held = claim.parts[0].clone();
        let waiting = claim.parts.into();
        let began = Instant::now();
        Self {
            ticket,
            run,
            position,
            listeners,
            target: None,
            held,
            counts: Counts::default(),
            waiting,
            began,
            finished: vec![],
            rejects: vec![],
        }
    }

    pub fn store(&self) -> &Store {
        &self.ticket.heartbeat.store
    }

    pub fn step(&self) -> &Step {
        &self.run.file.job.steps[self.position]
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Held> {
        self.waiting.iter()
    }

    pub fn target(&mut self) -> Result<&mut Database> {
        self.target
            .as_mut()
            .ok_or_else(|| crate::error!(Permanent, "the step has no target database"))
    }

    pub async fn fence(&mut self) -> Result<()> {
        let mut parts = Vec::from(std::mem::take(&mut self.waiting));
        if let Some(target) = &mut self.target {
            target.label(&self.ticket.token).await?;
            failpoint::reach("before-fence")?;
            take_over(target, &self.run, &mut parts).await?;
            failpoint::reach("after-fence")?;
            // After the fence, never before: a worker that slept past the ledger's clean-up has just
            // made its row anew, and would start again from nothing.
            let confirmed = self
                .ticket
                .heartbeat
                .store
                .confirm(self.held.step, &self.ticket.token)
                .await?;
            parts.retain(|held| confirmed.contains(&held.part));
            // A replay may come after the ledger's clean-up.
            if parts
                .iter()
                .any(|held| !matches!(held.scope, Scope::Replay(_)))
            {
                ledger::check_mark(target, &self.run, self.held.step).await?;
            }
            if parts.iter().any(|held| held.last_error.is_some()) {
                target.expect_a_lock();
            }
        }
        for held in parts.iter_mut().filter(|held| held.attempt > 1) {
            if held.checkpoint.sequence > held.tried_from {
                held.failures = 0;
                held.tried_from = held.checkpoint.sequence;
            }
            self.store().adopt(held).await?;
        }
        self.waiting = parts.into();
        failpoint::reach("after-confirm")
    }

    /// Takes the next partition in hand. False when there is none.
    pub fn advance(&mut self) -> Result<bool> {
        let Some(held) = self.waiting.pop_front() else {
            return Ok(false);
        };
        self.counts = held.checkpoint.counts;
        self.began = Instant::now();
        self.held = held;
        if self.held.failures >= self.step().attempts() && !self.is_done() {
            let cause = self.held.last_error.as_deref().unwrap_or("it was cut off");
            bail!(
                Permanent,
                "gave up after {} attempts without progress: {cause}",
                self.held.failures
            );
        }
        Ok(true)
    }

    pub fn is_done(&self) -> bool {
        self.held.checkpoint.position == Position::Done
    }

    /// How many more rejects this partition could have, were it the only one.
    pub fn spare(&self) -> usize {
        (self.skip_limit() - self.counts.rejected).max(0) as usize
    }

    /// A replay's rows were allowed for when they were first set aside.
    fn skip_limit(&self) -> i64 {
        if matches!(self.held.scope, Scope::Replay(_)) {
            i64::MAX
        } else {
            self.step().skip_limit.into()
        }
    }

    pub async fn reject(&mut self, rejects: Vec<Reject>) -> Result<()> {
        if rejects.is_empty() {
            return Ok(());
        }
        if let Some(room) = self
            .store()
            .save_rejects(&self.held, &rejects, self.skip_limit())
            .await?
        {
            let Reject { place, cause, .. } = &rejects[room.min(rejects.len() - 1)];
            let place = if place.is_empty() { "a row" } else { place };
            let limit = self.skip_limit();
            bail!(
                Permanent,
                "{place}: {cause}. That is more bad rows than skip_limit = {limit}; mend it or raise the limit, and run again"
            );
        }
        self.counts.rejected += rejects.len() as i64;
        self.rejects.extend(
            rejects
                .into_iter()
                .map(|reject| (reject.place, reject.cause)),
        );
        failpoint::reach("after-rejects")
    }

    /// Ends a chunk. After any error its outcome is unknown, and only a new claim can tell.
    pub async fn commit(&mut self, position: Position) -> Result<()> {
        let next = Checkpoint {
            sequence: self.held.checkpoint.sequence + 1,
            position,
            counts: self.counts,
        };
        failpoint::reach("before-checkpoint")?;
        match &mut self.target {
            Some(target) => {
                ledger::commit(
                    target,
                    &self.run,
                    self.held.step,
                    (self.held.part, self.held.attempt),
                    &next,
                )
                .await?
            }
            None => self.store().checkpoint(&self.held, &next).await?,
        }
        failpoint::reach("after-commit")?;
        self.held.checkpoint = next;
        self.held.failures = 0;
        for (place, cause) in std::mem::take(&mut self.rejects) {
            self.listeners
                .reject(self.run.id, &self.step().name, &place, &cause)
                .await;
        }
        Ok(())
    }

    /// The partition in hand is done. The store hears of it when the tenure ends.
    pub fn finish(&mut self) {
        self.finished
            .push((self.held.clone(), self.began, Instant::now()));
    }

    /// Records how the work ended and hands back the rest. Returns how many partitions completed.
    pub async fn end(&mut self, outcome: Result<()>) -> Result<usize> {
        let ago = |time: &Instant| time.elapsed().as_millis() as u64;
        let finished: Vec<_> = self
            .finished
            .iter()
            .map(|(held, began, ended)| (held.clone(), ago(began), ago(ended)))
            .collect();
        if outcome.is_err() {
            // Closing the session rolls its chunk back.
            self.target = None;
        }
        failpoint::reach("before-complete")?;
        self.store().complete(&finished).await?;
        failpoint::reach("after-complete")?;
        for (held, ..) in &finished {
            self.listeners
                .partition(self.run.id, &self.step().name, held.part, "completed")
                .await;
        }
        match outcome {
            Err(error) if error.class != Class::Superseded => self.settle(error).await?,
            Ok(()) if self.waiting.is_empty() && self.is_done() => return Ok(finished.len()),
            _ => {}
        }
        self.store()
            .hand_back(&self.ticket.heartbeat.process.id, &self.ticket.token)
            .await?;
        Ok(finished.len())
    }

    /// The one place that decides between trying again and failing.
    async fn settle(&self, error: Error) -> Result<()> {
        let step = self.step();
        let held = &self.held;
        let mut cause = error.message.clone();
        let failures = held.failures + i64::from(error.class == Class::Transient);
        let jitter = Duration::from_millis((held.part * 37 + held.attempt * 61) as u64 % 200);
        let retry_after = match error.class {
            Class::Outage => {
                let lasted = self
                    .store()
                    .note_outage(
                        held.step,
                        &format!("an outage to end: {cause}"),
                        OUTAGE_REST,
                    )
                    .await?;
                if lasted >= step.retry_for() {
                    cause = error.waited_out(step.retry_for()).message;
                }
                (lasted < step.retry_for()).then_some(Duration::ZERO)
            }
            Class::Contention => Some(Duration::from_millis(50 << held.attempt.min(4)) + jitter),
            Class::Transient if failures < step.attempts() => {
                Some(Duration::from_millis(125 << failures.min(8)) + jitter)
            }
            _ => None,
        };
        let run = self.run.id;
        let partition = held.part;
        let attempt = held.attempt;
        let Some(after) = retry_after else {
            tracing::error!(run, step = step.name, partition, attempt, "failed: {cause}");
            self.store().give_up(held, Ending::Fail(&cause)).await?;
            self.listeners
                .partition(run, &step.name, partition, "failed")
                .await;
            return Ok(());
        };
        tracing::info!(
            run,
            step = step.name,
            partition,
            attempt,
            "will try again: {cause}"
        );
        self.store()
            .give_up(
                held,
                Ending::Retry {
                    cause: &cause,
                    failures,
                    after,
                },
            )
            .await
    }
}
