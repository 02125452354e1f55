//! Divides a step's time among its activities, and finds its recent rate.
//!
//! Two things are known. The workers' timesheets say what the slots have done, summed over all
//! slots. And about once a second the run's driver looks at the step, and sees whether any slot has
//! it, and if none, why. The time between two looks goes to the slots' activities, in the proportions
//! of what the sheets have gained meanwhile. What they cannot cover goes to what the driver saw.
//!
//! The driver saves the clock after each look. `status` takes one more look, and saves nothing.

use std::time::Duration;

use partwise_base::Wait;
use serde::{Deserialize, Serialize};

use crate::stopwatch::{Activity, Times};

/// The driver looks at least this often.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A look that is later than this shows that nobody was driving. All in seconds.
const LATE: f64 = 2.0;
/// The recent rate is that of so much time, or more where rows come in few large chunks.
const WINDOW: f64 = 15.0;
const FEWEST_SAMPLES: usize = 3;
const SHORTEST_MEASURE: f64 = 0.5;

/// What a step is doing at a look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doing {
    /// Slots work on it, or it keeps to its rate.
    Moving,
    /// Slots have it, and all of them wait. Their sheets say for what.
    Blocked,
    /// No slot has it.
    Waiting(Wait),
    /// The coordinator plans or closes it, or it is not running.
    Nothing,
}

pub struct Look<'a> {
    /// The step's time so far.
    pub at: f64,
    pub doing: Doing,
    /// The sum of its timesheets, and the step's time when the latest was saved.
    pub in_slots: &'a Times,
    pub in_slots_until: f64,
    pub rows: f64,
    /// Changes whenever the rate so far says nothing of what is to come.
    pub conditions: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    moving: f64,
    rows: f64,
}

/// Its JSON is a stored format. All times are in seconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    /// The step's time at the last look, and how soon the next was meant to come.
    at: f64,
    pause: Option<f64>,
    spent: Times,
    /// Time in slots that no sheet has told of yet.
    untold: f64,
    /// The sum of the sheets at the last look.
    in_slots: Times,
    /// The word of the wait at the last look, if no slot had the step.
    wait: Option<String>,
    /// The time in which rows could move. Rates are measured in this, so a wait leaves them alone.
    moving: f64,
    conditions: String,
    /// Oldest first, each with more rows than the one before.
    samples: Vec<Sample>,
    rows: f64,
    /// The furthest that the step has come in this revision of its run.
    highest_figure: i64,
    revision: i64,
}

impl Clock {
    /// A step's figure falls when work is lost, which must not hide the progress of other steps.
    pub fn note_figure(&mut self, revision: i64, figure: i64) {
        if revision != self.revision || figure > self.highest_figure {
            self.highest_figure = figure;
            self.revision = revision;
        }
    }

    pub fn highest_figure(&self) -> i64 {
        self.highest_figure
    }

    pub fn look(&mut self, look: Look<'_>) {
        let span = (look.at - self.at).max(0.0);
        let is_late = span > self.pause.unwrap_or(LONGEST_PAUSE.as_secs_f64()) + LATE;
        if self.at == 0.0 {
            self.conditions.clone_from(&look.conditions);
            self.samples = vec![Sample {
                moving: 0.0,
                rows: 0.0,
            }];
        }
        self.untold += span;
        // Workers go on without a driver, but only to the end of the partitions that they have.
        let idle = match is_late {
            true => (look.at - look.in_slots_until).clamp(0.0, span),
            false => 0.0,
        };
        let gained = look
            .in_slots
            .map(|activity, seconds| seconds - self.in_slots.of(activity));
        let told = gained.at_most(self.untold - idle);
        self.spent.add_all(&told);
        self.untold -= told.total();
        self.in_slots.clone_from(look.in_slots);

        let last_wait = self.wait.as_deref().and_then(|it| Wait::from_word(it).ok());
        let rest = match look.doing {
            _ if is_late => Some(Activity::Waiting(Wait::Coordinator)),
            Doing::Waiting(wait) => Some(Activity::Waiting(wait)),
            Doing::Nothing => Some(last_wait.map_or(Activity::Other, Activity::Waiting)),
            Doing::Moving | Doing::Blocked => None,
        };
        if let Some(activity) = rest {
            self.spent.add(activity, std::mem::take(&mut self.untold));
        }
        self.wait = match look.doing {
            Doing::Waiting(wait) => Some(wait.word().into()),
            _ => None,
        };
        self.moving += match look.doing {
            _ if is_late => told.total(),
            Doing::Moving | Doing::Waiting(Wait::Limit) => span,
            Doing::Blocked | Doing::Waiting(_) | Doing::Nothing => told.working(),
        };
        self.at = look.at;
        self.sample(look.rows, look.conditions);
    }

    fn sample(&mut self, rows: f64, conditions: String) {
        // Rows are lost with a worker that had summed them in its memory.
        if conditions != self.conditions || rows < self.rows {
            self.samples.clear();
            self.conditions = conditions;
        }
        self.rows = rows;
        if self.samples.last().is_none_or(|last| last.rows < rows) {
            let moving = self.moving;
            self.samples.push(Sample { moving, rows });
        }
        while self.samples.len() > FEWEST_SAMPLES && self.moving - self.samples[1].moving >= WINDOW
        {
            self.samples.remove(0);
        }
    }

    pub fn next_look_in(&mut self, pause: Duration) {
        self.pause = Some(pause.as_secs_f64());
    }

    /// They add up to the step's time.
    pub fn times(&self) -> Times {
        // A resume takes the last moments of a driver that died from the step's time.
        let mut times = self.spent.at_most(self.at);
        times.add(Activity::Other, self.at - times.total());
        times
    }

    /// Rows a second, once there is enough to tell by.
    pub fn recent_rate(&self) -> Option<f64> {
        let oldest = self.samples.first()?;
        let seconds = self.moving - oldest.moving;
        let rows = self.rows - oldest.rows;
        (seconds >= SHORTEST_MEASURE && rows > 0.0).then(|| rows / seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step, with its sheets and its driver.
    #[derive(Default)]
    struct Step {
        clock: Clock,
        at: f64,
        in_slots: Times,
        in_slots_until: f64,
        rows: f64,
    }

    impl Step {
        fn slots_spend(&mut self, slots: f64, activity: Activity, seconds: f64) {
            self.in_slots.add(activity, slots * seconds);
            self.in_slots_until = self.at + seconds;
        }

        fn look_after(&mut self, seconds: f64, doing: Doing) {
            self.at += seconds;
            self.clock.look(Look {
                at: self.at,
                doing,
                in_slots: &self.in_slots,
                in_slots_until: self.in_slots_until,
                rows: self.rows,
                conditions: String::new(),
            });
            self.clock.next_look_in(Duration::from_secs(1));
        }

        fn read(&mut self, seconds: u32, rows_a_second: f64) {
            for _ in 0..seconds {
                self.rows += rows_a_second;
                self.slots_spend(8.0, Activity::Reading, 1.0);
                self.look_after(1.0, Doing::Moving);
            }
        }
    }

    fn assert_near(found: f64, wanted: f64) {
        assert!((found - wanted).abs() < 1e-6, "{found}, not {wanted}");
    }

    #[test]
    fn one_blocked_slot_counts_for_as_long_as_it_holds_the_step_up() {
        let mut step = Step::default();
        step.read(60, 100.0);
        for _ in 0..60 {
            step.slots_spend(1.0, Activity::Waiting(Wait::Lock), 1.0);
            step.look_after(1.0, Doing::Blocked);
        }
        step.read(1, 100.0);
        let times = step.clock.times();
        assert_near(times.reading, 61.0);
        assert_near(times.waiting["lock"], 60.0);
        assert_near(step.clock.recent_rate().unwrap(), 100.0);
    }

    #[test]
    fn a_moment_of_work_after_a_long_wait_is_a_moment() {
        let mut step = Step::default();
        (0..720).for_each(|_| step.look_after(1.0, Doing::Waiting(Wait::Worker)));
        step.slots_spend(1.0, Activity::Writing, 0.2);
        step.look_after(0.9, Doing::Nothing);
        assert_near(step.clock.times().working(), 0.2);
        assert_near(step.clock.times().total(), 720.9);
    }

    #[test]
    fn without_a_driver_only_what_workers_did_is_work() {
        let mut step = Step::default();
        step.read(5, 100.0);
        step.slots_spend(8.0, Activity::Reading, 10.0);
        step.rows += 1000.0;
        step.look_after(600.0, Doing::Moving);
        let times = step.clock.times();
        assert_near(times.reading, 15.0);
        assert_near(times.waiting["coordinator"], 590.0);
        assert_near(step.clock.recent_rate().unwrap(), 100.0);
    }

    #[test]
    fn the_rate_is_recent_and_its_samples_are_few() {
        let mut step = Step::default();
        step.read(600, 10.0);
        step.read(16, 500.0);
        assert_near(step.clock.recent_rate().unwrap(), 500.0);
        assert!(step.clock.samples.len() <= 17);
        step.rows -= 3000.0;
        step.look_after(1.0, Doing::Moving);
        assert_eq!(step.clock.recent_rate(), None);
    }

    #[test]
    fn lost_work_lowers_the_figure_only_with_a_new_revision() {
        let mut clock = Clock::default();
        clock.note_figure(1, 500);
        clock.note_figure(1, 20);
        assert_eq!(clock.highest_figure(), 500);
        clock.note_figure(2, 20);
        assert_eq!(clock.highest_figure(), 20);
    }
}
