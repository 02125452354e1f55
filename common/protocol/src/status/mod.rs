//! How a run stands, for operators. The store gathers the facts, and this says what they mean.
//! The JSON of these types is a promise to users: add fields, and never change one.

pub mod advice;
pub(crate) mod clock;

use std::time::Duration;

pub use advice::Advice;
pub use clock::LONGEST_PAUSE;
use partwise_base::{Code, Wait};
use serde::Serialize;

use crate::stopwatch::Times;
use crate::{Counts, PartitionState, RunId, RunState, SetId, StepId, StepState};

#[derive(Clone, Debug, Serialize)]
pub struct RunStatus {
    pub id: RunId,
    pub job: String,
    pub params: serde_json::Value,
    pub key: Option<String>,
    /// The set that it was last started in.
    pub set: Option<SetId>,
    pub state: RunState,
    pub created: String,
    pub ended: Option<String>,
    /// From its creation to its end, whatever lay between.
    pub seconds: f64,
    /// Neither has the time for which it was paused, or had ended and was not yet resumed.
    pub working_seconds: f64,
    pub waiting_seconds: f64,
    pub waiting: Option<String>,
    pub stalled: bool,
    /// That of its first failed step.
    pub error: Option<String>,
    /// Its steps' too.
    pub advice: Vec<Advice>,
    pub steps: Vec<StepStatus>,
    #[serde(skip)]
    pub headway: Headway,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepStatus {
    #[serde(skip)]
    pub id: StepId,
    pub name: String,
    pub state: StepState,
    pub phase: &'static str,
    pub seconds: f64,
    pub working_seconds: f64,
    pub waiting_seconds: f64,
    /// It adds up to `seconds`.
    pub time: Times,
    #[serde(flatten)]
    pub counts: Counts,
    pub partitions: Tally,
    /// From 0 to 1, as far as it can be told.
    pub progress: f64,
    pub rate: Option<f64>,
    pub seconds_left: Option<f64>,
    pub waiting: Option<String>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub advice: Vec<Advice>,
    /// The values of `set` steps that it has, its own included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<serde_json::Value>,
    #[serde(skip)]
    pub(crate) wait: Option<Wait>,
    #[serde(skip)]
    pub(crate) error_code: Option<Code>,
    /// Brought up to now, for the run's driver to save.
    #[serde(skip)]
    pub(crate) clock: clock::Clock,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub total: i64,
    pub pending: i64,
    pub running: i64,
    pub completed: i64,
    pub failed: i64,
}

/// Whether a run gets on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headway {
    pub(crate) revision: i64,
    /// Only a figure above all before it is progress, so work that is lost and done again is none.
    pub(crate) figure: i64,
    /// When the store last noted progress.
    pub(crate) noted: i64,
    /// It waits its turn behind runs that are under way. That time is no part of a later stall.
    pub(crate) is_in_a_queue: bool,
    pub without_progress: Duration,
    /// Those who want to hear of a stall this long, or a shorter one, have been told.
    pub told: Duration,
}

impl Tally {
    pub(crate) fn add(&mut self, state: PartitionState, count: i64) {
        self.total += count;
        match state {
            PartitionState::Pending => self.pending += count,
            PartitionState::Running => self.running += count,
            PartitionState::Completed => self.completed += count,
            PartitionState::Failed => self.failed += count,
        }
    }
}

impl RunStatus {
    /// One count, summed over its steps.
    pub fn total(&self, count: fn(&Counts) -> i64) -> i64 {
        self.steps.iter().map(|step| count(&step.counts)).sum()
    }

    /// Each failed step's error, with the step's name.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter_map(StepStatus::named_error)
    }

    /// For a command that ends here, and says better itself why the run is not going on.
    pub fn forget_waits(&mut self) {
        if self.state == RunState::Running {
            self.waiting = None;
            self.advice.clear();
        }
    }
}

impl StepStatus {
    pub fn named_error(&self) -> Option<String> {
        Some(named_error(&self.name, self.error.as_ref()?))
    }
}

pub(crate) fn named_error(step: &str, error: &str) -> String {
    format!("step {step}: {error}")
}

/// Each parameter's name, with its value as it would be typed.
pub fn param_texts(params: &serde_json::Value) -> impl Iterator<Item = (&str, String)> {
    let each = params.as_object().into_iter().flatten();
    each.map(|(name, value)| match value.as_str() {
        Some(text) => (name.as_str(), text.to_owned()),
        None => (name.as_str(), value.to_string()),
    })
}

/// Each as `name=value`.
pub fn assignments(params: &serde_json::Value) -> Vec<String> {
    let assignment = |(name, value)| format!("{name}={value}");
    param_texts(params).map(assignment).collect()
}

/// A run's working time, from its steps' and from how long any of them was under way. Steps that
/// ran side by side have more time between them than has passed, and are scaled down to that.
pub(crate) fn working_seconds(steps: &[StepStatus], under_way: f64) -> f64 {
    let each = || steps.iter().map(|step| step.working_seconds);
    let all_seconds: f64 = steps.iter().map(|step| step.seconds).sum();
    let share = (under_way / all_seconds).min(1.0);
    each().fold(each().sum::<f64>() * share, f64::max)
}

/// To milliseconds, as all times are shown.
pub(crate) fn rounded(seconds: f64) -> f64 {
    (seconds.max(0.0) * 1000.0).round() / 1000.0
}
