//! Offers a step's partitions to the workers, no more at once than there are slots.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use partwise_base::{Error, Reason, Result, Wait, failpoint};
use partwise_protocol::PartitionId;
use partwise_protocol::store::{Ready, Slots, Unfinished};
use partwise_protocol::transport::{Offer, Report};
use tokio::time::Instant;

use crate::step_task::StepTask;

/// Tiny partitions go in groups that take about this long.
const GROUP_MICROS: u64 = 200_000;
const LARGEST_GROUP: usize = 1024;
/// An offer that nobody takes, though a slot is idle, is taken for lost after this.
const OFFER_AGAIN: Duration = Duration::from_secs(1);
const UNANSWERED_ROUNDS: u32 = 3;
const RECLAIM_EVERY: Duration = Duration::from_millis(400);
/// An idle slot takes an offer well within this. After it, the step asks other work for a slot.
const ASK_FOR_A_SLOT_AFTER: Duration = Duration::from_millis(200);

struct OpenOffer {
    parts: Vec<PartitionId>,
    /// Since when a slot has been idle beside it.
    ignored_since: Instant,
}

#[derive(Default)]
pub struct Dispatcher {
    /// By their first partition.
    offers: BTreeMap<PartitionId, OpenOffer>,
    group: usize,
    reclaimed: Option<Instant>,
    broker_down_since: Option<Instant>,
    /// Since when the step could have used another slot.
    wanting_since: Option<Instant>,
    /// Rounds of offers that idle workers have let lapse, with no word from any.
    unanswered: u32,
}

impl Dispatcher {
    pub fn hear(&mut self, report: &Report) {
        self.offers.remove(&report.first);
        self.unanswered = 0;
        if report.completed > 0 {
            let micros_each = (report.micros / u64::from(report.completed)).max(1);
            let fitting = (GROUP_MICROS / micros_each) as usize;
            self.group = fitting
                .min(report.completed as usize * 8)
                .min(LARGEST_GROUP);
        }
    }

    /// Returns what is left of the step's phase.
    pub async fn dispatch(&mut self, task: &StepTask) -> Result<Unfinished> {
        let step = &task.row;
        self.reclaim(task).await?;
        let slots = task.coordinator.slots().await?;
        let group = if step.max_running.is_some() {
            1
        } else {
            self.group.max(1)
        };
        let offered: usize = self.offers.values().map(|offer| offer.parts.len()).sum();
        let most_ready = offered + slots.total * group * 2 + 1;
        let mut left = task.store().unfinished(step.id, most_ready).await?;
        self.forget_old_offers(task, &left, slots).await?;

        let mut room = slots.total;
        if let Some(most) = step.max_running {
            room = room.min((most - left.running).max(0) as usize);
        }
        if step.is_resting || left.failure.is_some() {
            room = 0;
        }
        let groups = self.next_groups(&left.ready, group, slots);
        let groups = groups
            .into_iter()
            .take(room.saturating_sub(self.offers.len()));
        let offers: Vec<Offer> = groups
            .map(|parts| Offer {
                step: step.id,
                parts,
            })
            .collect();
        if !offers.is_empty() {
            left.failure = self.publish(task, offers).await?;
        }
        self.show_demand(task, &left, slots.idle.min(room), room)
            .await?;
        Ok(left)
    }

    async fn reclaim(&mut self, task: &StepTask) -> Result<()> {
        let is_due = self
            .reclaimed
            .is_none_or(|time| time.elapsed() >= RECLAIM_EVERY);
        if !is_due || !task.coordinator.heartbeat.trusts_leases() {
            return Ok(());
        }
        task.store().bury_dead().await?;
        let judge = task.coordinator.id();
        let count = task.store().reclaim(task.row.id, judge).await?;
        if count > 0 {
            tracing::warn!(
                run = task.run.id.0,
                step = task.row.name,
                "took back {count} partitions from a process that died or stopped answering"
            );
        }
        self.reclaimed = Some(Instant::now());
        Ok(())
    }

    /// Forgets the offers that have been taken, and those that seem lost.
    async fn forget_old_offers(
        &mut self,
        task: &StepTask,
        left: &Unfinished,
        slots: Slots,
    ) -> Result<()> {
        let ready: BTreeSet<PartitionId> = left.ready.iter().map(|ready| ready.part).collect();
        self.offers.retain(|first, _| ready.contains(first));
        if slots.idle == 0 {
            for offer in self.offers.values_mut() {
                offer.ignored_since = Instant::now();
            }
        }
        let untaken = self.offers.len();
        self.offers
            .retain(|_, offer| offer.ignored_since.elapsed() < OFFER_AGAIN);
        if left.running > 0 {
            self.unanswered = 0;
        } else if self.offers.len() < untaken {
            self.unanswered += 1;
            if self.unanswered == UNANSWERED_ROUNDS {
                let text =
                    "a worker: those that are idle take no offer; is their --broker the same?";
                let reason = Reason::new(Wait::Broker, text);
                task.store().set_waiting(task.row.id, Some(&reason)).await?;
            }
        }
        Ok(())
    }

    fn next_groups(&self, ready: &[Ready], group: usize, slots: Slots) -> Vec<Vec<PartitionId>> {
        let offered: BTreeSet<_> = self
            .offers
            .values()
            .flat_map(|offer| &offer.parts)
            .collect();
        let free: Vec<&Ready> = ready
            .iter()
            .filter(|it| !offered.contains(&it.part))
            .collect();
        // Groups shrink towards the end, so that the slots finish together. But not to
        // nothing, since each claim has its own cost.
        let share = free.len().div_ceil(slots.total.max(1) * 2);
        let group = share.clamp(group.div_ceil(8), group);
        // One that has failed goes alone, or it could take its neighbours down with it.
        free.chunk_by(|a, b| !a.has_failed_before && !b.has_failed_before)
            .flat_map(|alike| alike.chunks(group))
            .map(|some| some.iter().map(|ready| ready.part).collect())
            .collect()
    }

    /// Returns the step's failure, if the broker has been down for longer than it waits.
    async fn publish(&mut self, task: &StepTask, offers: Vec<Offer>) -> Result<Option<Error>> {
        failpoint::reach("before-offer")?;
        if let Err(cause) = task.coordinator.transport.offer(&offers).await {
            let reason = Reason::new(Wait::Outage, format!("an outage to end: {cause}"));
            task.store().set_waiting(task.row.id, Some(&reason)).await?;
            let policy = task.step().retry;
            let lasted = self
                .broker_down_since
                .get_or_insert_with(Instant::now)
                .elapsed();
            return Ok((lasted >= policy.retry_for).then(|| policy.waited_out(&cause)));
        }
        failpoint::reach("after-offer")?;
        for Offer { parts, .. } in offers {
            self.offers.insert(
                parts[0],
                OpenOffer {
                    parts,
                    ignored_since: Instant::now(),
                },
            );
        }
        if self.broker_down_since.take().is_some() {
            task.store().set_waiting(task.row.id, None).await?;
        }
        Ok(None)
    }

    /// Tells the step's own slots whether to split, and other steps' slots whether to give way.
    async fn show_demand(
        &mut self,
        task: &StepTask,
        left: &Unfinished,
        idle: usize,
        room: usize,
    ) -> Result<()> {
        let step = &task.row;
        let needs_a_split = !left.any_pending && left.running > 0;
        let idle_slots = if needs_a_split { idle as i64 } else { 0 };

        let would_only_wait = step.is_at_its_rate && left.running > 0;
        let mut wants_slot = false;
        if left.ready.is_empty() || room == 0 || would_only_wait {
            self.wanting_since = None;
        } else {
            let since = self.wanting_since.get_or_insert_with(Instant::now);
            wants_slot = since.elapsed() >= ASK_FOR_A_SLOT_AFTER;
        }
        if idle_slots != step.idle_slots || wants_slot != step.wants_slot {
            task.store()
                .set_demand(step.id, idle_slots, wants_slot)
                .await?;
        }
        Ok(())
    }
}
