//! Offers a step's partitions to the workers, no more at once than there are slots.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use partwise_common::broker::{Offer, Report};
use partwise_common::store::Unfinished;
use partwise_common::{Result, failpoint};

use crate::step_task::StepTask;

/// Tiny partitions go in groups that take about this long.
const GROUP_MICROS: u64 = 200_000;
const LARGEST_GROUP: usize = 256;
/// An offer that nobody takes, though a slot is idle, is taken for lost after this.
const OFFER_AGAIN: Duration = Duration::from_secs(1);
const UNANSWERED_ROUNDS: u32 = 3;
const RECLAIM_EVERY: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Dispatcher {
    /// By first partition: each offer that is out, and since when a slot has been idle beside it.
    out: HashMap<i64, (Vec<i64>, Instant)>,
    group: usize,
    reclaimed: Option<Instant>,
    broker_down: Option<Instant>,
    /// Rounds of offers that idle workers have let lapse, with no word from any.
    unanswered: u32,
}

impl Dispatcher {
    /// Returns whether the report is news worth waking up for.
    pub fn hear(&mut self, report: &Report) -> bool {
        self.out.remove(&report.first);
        self.unanswered = 0;
        if report.completed > 0 {
            let each = (report.micros / u64::from(report.completed)).max(1);
            self.group = ((GROUP_MICROS / each) as usize)
                .min(report.completed as usize * 8)
                .min(LARGEST_GROUP);
        }
        report.micros > 0
    }

    pub async fn dispatch(&mut self, task: &StepTask) -> Result<Unfinished> {
        let coordinator = &task.coordinator;
        let step = &task.step;
        let store = coordinator.store();
        let heartbeat = &coordinator.heartbeat;
        if heartbeat.trusts_leases()
            && self
                .reclaimed
                .is_none_or(|time| time.elapsed() >= RECLAIM_EVERY)
        {
            store.bury_dead().await?;
            if let count @ 1.. = store.reclaim(step.id).await? {
                tracing::warn!(
                    run = task.run.id,
                    step = step.name,
                    "took back {count} partitions from a process that died or stopped answering"
                );
            }
            self.reclaimed = Some(Instant::now());
        }
        let (slots, idle) = store
            .slots((!coordinator.transport.is_shared()).then_some(&heartbeat.process.id))
            .await?;
        let group = if step.max_running.is_some() {
            1
        } else {
            self.group.max(1)
        };
        let already = self
            .out
            .values()
            .map(|(parts, _)| parts.len())
            .sum::<usize>();
        let mut left = store
            .unfinished(step.id, already + slots * group * 2 + 1)
            .await?;

        let ready: HashSet<i64> = left.ready.iter().map(|(part, _)| *part).collect();
        let mut lapsed = false;
        self.out.retain(|first, (_, since)| {
            if idle == 0 {
                *since = Instant::now();
            }
            let untaken = ready.contains(first);
            let overdue = since.elapsed() >= OFFER_AGAIN;
            lapsed |= untaken && overdue;
            untaken && !overdue
        });
        self.unanswered = if left.running > 0 {
            0
        } else {
            self.unanswered + u32::from(lapsed)
        };
        if lapsed && self.unanswered == UNANSWERED_ROUNDS {
            store
                .set_waiting(
                    step.id,
                    Some(
                        "a worker: those that are idle take no offer; is their --broker the same?",
                    ),
                )
                .await?;
        }
        let room = step.max_running.map_or(slots, |most| {
            slots.min((most - left.running).max(0) as usize)
        });
        let offers = if step.resting || left.failure.is_some() {
            Vec::new()
        } else {
            self.next_offers(step.id, &left.ready, room, group, slots)
        };
        if !offers.is_empty() {
            left.failure = self.publish(task, offers).await?;
        }
        let hungry = if left.any_pending || left.running == 0 {
            0
        } else {
            idle.min(room) as i64
        };
        if hungry != step.hungry {
            store.set_hungry(step.id, hungry).await?;
        }
        Ok(left)
    }

    fn next_offers(
        &self,
        step: i64,
        ready: &[(i64, bool)],
        room: usize,
        group: usize,
        slots: usize,
    ) -> Vec<Offer> {
        let out: HashSet<&i64> = self.out.values().flat_map(|(parts, _)| parts).collect();
        let free: Vec<_> = ready
            .iter()
            .filter(|(part, _)| *part > 0 && !out.contains(part))
            .collect();
        // Groups shrink towards the end, so that the slots finish together.
        let group = group.min(free.len().div_ceil(slots.max(1) * 2)).max(1);
        // One that has failed goes alone, or it could take its neighbours down with it.
        let groups = free
            .chunk_by(|a, b| !a.1 && !b.1)
            .flat_map(|alike| alike.chunks(group));
        let offer = |parts: &[&(i64, bool)]| Offer {
            step,
            parts: parts.iter().map(|(part, _)| *part).collect(),
        };
        groups
            .take(room.saturating_sub(self.out.len()))
            .map(offer)
            .collect()
    }

    /// Returns the step's failure, if the broker has been down for longer than it waits.
    async fn publish(&mut self, task: &StepTask, offers: Vec<Offer>) -> Result<Option<String>> {
        let store = task.coordinator.store();
        let step = task.step.id;
        failpoint::reach("before-offer")?;
        let Err(cause) = task.coordinator.transport.offer(&offers).await else {
            failpoint::reach("after-offer")?;
            self.out.extend(
                offers
                    .into_iter()
                    .map(|offer| (offer.parts[0], (offer.parts, Instant::now()))),
            );
            if self.broker_down.take().is_some() {
                store.set_waiting(step, None).await?;
            }
            return Ok(None);
        };
        store
            .set_waiting(step, Some(&format!("an outage to end: {cause}")))
            .await?;
        let patience = task.run.file.job.steps[task.position].retry_for();
        let lasted = self.broker_down.get_or_insert_with(Instant::now).elapsed();
        Ok((lasted >= patience).then(|| cause.waited_out(patience).message))
    }
}
