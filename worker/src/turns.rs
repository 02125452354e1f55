//! Fair slots: between two chunks, a slot may give its partition back and serve other work.
//!
//! It claims the other work itself, before it lets go. Were it only to become idle, the next offer
//! in the queue would be its own step's again.

use std::sync::Arc;
use std::time::Duration;

use partwise_base::Result;
use partwise_protocol::store::{Choice, Rival, Share};
use partwise_protocol::{Claim, RunId};
use tokio::time::Instant;

use crate::Worker;
use crate::intake::{Answer, Assignment};

/// With more runs than slots, each has a slot for this long at a time.
const TURN: Duration = Duration::from_secs(1);

/// What a slot would do next with its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Work,
    /// Wait a moment for its rate.
    ShortWait,
    /// Wait for `pause_while`, or long for its rate.
    LongWait,
}

struct Holder {
    prospect: Prospect,
    run: RunId,
    share: Share,
    held_for: Duration,
}

impl Holder {
    fn gives_way_to(&self, rival: &Rival) -> bool {
        let is_own_run = rival.run == self.run;
        match self.prospect {
            Prospect::LongWait => true,
            // One slot can keep up with the rate. Without any, the step would fall far behind it.
            Prospect::ShortWait if is_own_run || self.share.step_slots > 1 => true,
            _ if is_own_run => false,
            _ if self.share.run_slots > rival.run_slots + 1 => true,
            _ => rival.run_slots == 0 && (!rival.has_had_a_slot || self.held_for >= TURN),
        }
    }
}

/// One claim's dealings with other work.
pub struct Turns {
    worker: Arc<Worker>,
    began: Instant,
    keeps_slot: bool,
    next: Option<Assignment>,
}

impl Turns {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self {
            worker,
            began: Instant::now(),
            keeps_slot: false,
            next: None,
        }
    }

    /// Says whether a hand-back would lose much work. Only a long wait is worth that.
    pub fn keep_slot(&mut self, keeps_slot: bool) {
        self.keeps_slot = keeps_slot;
    }

    /// Claims other work, if any has the better right to the slot. Returns whether it has.
    pub async fn give_way(&mut self, claim: &Claim, prospect: Prospect) -> Result<bool> {
        if self.next.is_some() {
            return Ok(true);
        }
        if self.keeps_slot && prospect != Prospect::LongWait {
            return Ok(false);
        }
        let store = claim.store();
        let run = claim.run().id;
        let step = claim.held().step;
        let own_process = &self.worker.heartbeat.process.id;
        let only = (!self.worker.transport.is_shared()).then_some(own_process);
        let except = (prospect == Prospect::Work).then_some(run);
        let rivals = store.rivals(step, only, except).await?;
        if rivals.is_empty() {
            return Ok(false);
        }
        let share = store.share(run, step).await?;
        let holder = Holder {
            prospect,
            run,
            share,
            held_for: self.began.elapsed(),
        };
        for rival in rivals.iter().filter(|rival| holder.gives_way_to(rival)) {
            if let Answer::Claimed(next) = self.worker.claim(rival.step, Choice::Requested).await? {
                self.next = Some(*next);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn has_given_way(&self) -> bool {
        self.next.is_some()
    }

    pub fn into_next(self) -> Option<Assignment> {
        self.next
    }
}

#[cfg(test)]
mod tests {
    use partwise_protocol::StepId;

    use super::*;

    fn holder(prospect: Prospect, slots: i64, seconds: u64) -> Holder {
        let share = Share {
            step_slots: slots,
            run_slots: slots,
        };
        Holder {
            prospect,
            run: RunId(1),
            share,
            held_for: Duration::from_secs(seconds),
        }
    }

    fn rival(run: i64, run_slots: i64) -> Rival {
        Rival {
            run: RunId(run),
            step: StepId(9),
            run_slots,
            has_had_a_slot: true,
        }
    }

    #[test]
    fn runs_end_up_with_equal_shares_and_then_keep_them() {
        assert!(holder(Prospect::Work, 3, 0).gives_way_to(&rival(2, 1)));
        assert!(!holder(Prospect::Work, 2, 9).gives_way_to(&rival(2, 1)));
        assert!(!holder(Prospect::Work, 3, 9).gives_way_to(&rival(1, 3)));
    }

    #[test]
    fn a_run_with_no_slot_gets_one_after_a_turn_and_a_new_one_at_once() {
        assert!(!holder(Prospect::Work, 1, 0).gives_way_to(&rival(2, 0)));
        assert!(holder(Prospect::Work, 1, 1).gives_way_to(&rival(2, 0)));
        let new = Rival {
            has_had_a_slot: false,
            ..rival(2, 0)
        };
        assert!(holder(Prospect::Work, 1, 0).gives_way_to(&new));
    }

    #[test]
    fn a_slot_that_would_wait_gives_way_unless_its_rate_needs_it() {
        assert!(holder(Prospect::LongWait, 1, 0).gives_way_to(&rival(2, 5)));
        assert!(holder(Prospect::ShortWait, 2, 0).gives_way_to(&rival(2, 5)));
        assert!(!holder(Prospect::ShortWait, 1, 9).gives_way_to(&rival(2, 5)));
    }
}
