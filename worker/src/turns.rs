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
const SHORTEST_TURN: Duration = Duration::from_secs(1);
const LONGEST_TURN: Duration = Duration::from_secs(60);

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
    turn: Turn,
}

/// How far a claim is through its time on the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Turn {
    /// It has done no chunk yet.
    Starting,
    Running,
    Over,
}

impl Holder {
    fn gives_way_to(&self, rival: &Rival) -> bool {
        let is_own_run = rival.run == self.run;
        match self.prospect {
            Prospect::LongWait => true,
            // Or two runs that are slow to start would hand the slot back and forth for ever.
            _ if self.turn == Turn::Starting => false,
            // One slot can keep up with the rate. Without any, the step would fall far behind it.
            Prospect::ShortWait if is_own_run || self.share.step_slots > 1 => true,
            _ if is_own_run => false,
            _ if self.share.run_slots > rival.run_slots + 1 => true,
            _ => rival.run_slots == 0 && (!rival.has_had_a_slot || self.turn == Turn::Over),
        }
    }
}

/// One claim's dealings with other work.
pub struct Turns {
    worker: Arc<Worker>,
    /// Known once the claim has done a chunk.
    turn_ends: Option<Instant>,
    keeps_slot: bool,
    next: Option<Assignment>,
}

impl Turns {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self {
            worker,
            turn_ends: None,
            keeps_slot: false,
            next: None,
        }
    }

    /// Says whether a hand-back would lose much work. Only a long wait is worth that.
    pub fn keep_slot(&mut self, keeps_slot: bool) {
        self.keeps_slot = keeps_slot;
    }

    /// The first chunk starts the turn.
    pub fn chunk_took(&mut self, time: Duration) {
        self.turn_ends
            .get_or_insert_with(|| Instant::now() + turn_after(time));
    }

    fn turn(&self) -> Turn {
        match self.turn_ends {
            None => Turn::Starting,
            Some(end) if Instant::now() < end => Turn::Running,
            Some(_) => Turn::Over,
        }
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
            turn: self.turn(),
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

/// A claim's first chunk pays for getting back to the cursor, which in a file means reading up to
/// it. A turn several times as long keeps that a small part of the work.
fn turn_after(first_chunk: Duration) -> Duration {
    (first_chunk * 3).clamp(SHORTEST_TURN, LONGEST_TURN)
}

#[cfg(test)]
mod tests {
    use partwise_protocol::StepId;

    use super::*;

    fn holder(prospect: Prospect, slots: i64, turn: Turn) -> Holder {
        let share = Share {
            step_slots: slots,
            run_slots: slots,
        };
        Holder {
            prospect,
            run: RunId(1),
            share,
            turn,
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
        assert!(holder(Prospect::Work, 3, Turn::Running).gives_way_to(&rival(2, 1)));
        assert!(!holder(Prospect::Work, 2, Turn::Over).gives_way_to(&rival(2, 1)));
        assert!(!holder(Prospect::Work, 3, Turn::Over).gives_way_to(&rival(1, 3)));
    }

    #[test]
    fn a_run_with_no_slot_gets_one_after_a_turn_and_a_new_one_at_once() {
        assert!(!holder(Prospect::Work, 1, Turn::Running).gives_way_to(&rival(2, 0)));
        assert!(holder(Prospect::Work, 1, Turn::Over).gives_way_to(&rival(2, 0)));
        let new = Rival {
            has_had_a_slot: false,
            ..rival(2, 0)
        };
        assert!(holder(Prospect::Work, 1, Turn::Running).gives_way_to(&new));
    }

    #[test]
    fn every_claim_gets_a_chunk_done_unless_it_would_wait_long() {
        assert!(!holder(Prospect::Work, 3, Turn::Starting).gives_way_to(&rival(2, 0)));
        assert!(!holder(Prospect::ShortWait, 3, Turn::Starting).gives_way_to(&rival(2, 0)));
        assert!(holder(Prospect::LongWait, 1, Turn::Starting).gives_way_to(&rival(2, 0)));
    }

    #[test]
    fn a_slow_start_earns_a_longer_turn_up_to_a_limit() {
        let turn = |seconds| turn_after(Duration::from_secs(seconds)).as_secs();
        assert_eq!([0, 5, 3600].map(turn), [1, 15, 60]);
    }

    #[test]
    fn a_slot_that_would_wait_gives_way_unless_its_rate_needs_it() {
        assert!(holder(Prospect::LongWait, 1, Turn::Running).gives_way_to(&rival(2, 5)));
        assert!(holder(Prospect::ShortWait, 2, Turn::Running).gives_way_to(&rival(2, 5)));
        assert!(!holder(Prospect::ShortWait, 1, Turn::Over).gives_way_to(&rival(2, 5)));
    }
}
