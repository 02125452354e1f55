//! Where time goes. All of it is for operators, and none of it changes a result.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use partwise_base::{Wait, lock};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Reading,
    Processing,
    Writing,
    /// Planning, connecting, and talking to the store.
    Other,
    Waiting(Wait),
}

/// Seconds by activity. Its JSON is a stored format, and a promise to users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    pub reading: f64,
    pub processing: f64,
    pub writing: f64,
    pub other: f64,
    /// By the word of the wait.
    pub waiting: BTreeMap<String, f64>,
}

impl Times {
    pub fn add(&mut self, activity: Activity, seconds: f64) {
        if seconds <= 0.0 {
            return;
        }
        *match activity {
            Activity::Reading => &mut self.reading,
            Activity::Processing => &mut self.processing,
            Activity::Writing => &mut self.writing,
            Activity::Other => &mut self.other,
            Activity::Waiting(wait) => self.waiting.entry(wait.word().into()).or_default(),
        } += seconds;
    }

    /// The activities that have taken any time.
    pub fn parts(&self) -> Vec<(Activity, f64)> {
        let mut parts = vec![
            (Activity::Reading, self.reading),
            (Activity::Processing, self.processing),
            (Activity::Writing, self.writing),
            (Activity::Other, self.other),
        ];
        for (word, &seconds) in &self.waiting {
            let wait = Wait::from_word(word).unwrap_or(Wait::Other);
            parts.push((Activity::Waiting(wait), seconds));
        }
        parts.retain(|(_, seconds)| *seconds > 0.0);
        parts
    }

    pub fn of(&self, activity: Activity) -> f64 {
        let mut parts = self.parts().into_iter();
        parts.find(|it| it.0 == activity).map_or(0.0, |it| it.1)
    }

    pub fn add_all(&mut self, more: &Self) {
        for (activity, seconds) in more.parts() {
            self.add(activity, seconds);
        }
    }

    /// With each part changed. Those that come to nothing are left out.
    pub fn map(&self, change: impl Fn(Activity, f64) -> f64) -> Self {
        let mut changed = Self::default();
        for (activity, seconds) in self.parts() {
            changed.add(activity, change(activity, seconds));
        }
        changed
    }

    /// In the same proportions, but no more than so much in all.
    pub fn at_most(&self, total: f64) -> Self {
        let share = (total / self.total()).min(1.0);
        self.map(|_, seconds| seconds * share)
    }

    pub fn working(&self) -> f64 {
        self.reading + self.processing + self.writing + self.other
    }

    pub fn total(&self) -> f64 {
        self.working() + self.waiting.values().sum::<f64>()
    }
}

/// What the slots of one process have spent on one step. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timesheet {
    /// Summed over the slots, so it may be more than the time that has passed.
    pub times: Times,
    /// Whether they have lately spent much of their time waiting for the step's `rate`.
    pub is_limited: bool,
    /// Batches that have not committed yet. They show that a long chunk is getting on.
    pub open_batches: i64,
}

struct Lap {
    activity: Activity,
    since: Instant,
    times: Times,
    open_batches: i64,
}

/// Times one claim. Its slot says what it does, and another thread collects the times.
#[derive(Clone)]
pub struct Stopwatch(Arc<Mutex<Lap>>);

impl Lap {
    fn settle(&mut self) {
        let now = Instant::now();
        let seconds = (now - self.since).as_secs_f64();
        self.times.add(self.activity, seconds);
        self.since = now;
    }
}

impl Stopwatch {
    pub fn start() -> Self {
        Self(Arc::new(Mutex::new(Lap {
            activity: Activity::Other,
            since: Instant::now(),
            times: Times::default(),
            open_batches: 0,
        })))
    }

    /// Returns the activity before, so that the caller can go back to it.
    pub fn switch_to(&self, activity: Activity) -> Activity {
        let mut lap = lock(&self.0);
        lap.settle();
        std::mem::replace(&mut lap.activity, activity)
    }

    /// The times since they were last taken.
    pub fn take(&self) -> Times {
        let mut lap = lock(&self.0);
        lap.settle();
        std::mem::take(&mut lap.times)
    }

    pub fn note_batch(&self) {
        lock(&self.0).open_batches += 1;
    }

    pub fn note_commit(&self) {
        lock(&self.0).open_batches = 0;
    }

    pub fn open_batches(&self) -> i64 {
        lock(&self.0).open_batches
    }
}
