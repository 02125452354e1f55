//! What some work is waiting for.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::{environment, lock, words};

words! {
    /// The kind of a wait. It chooses the advice, and time spent waiting is added up by it.
    pub enum Wait {
        /// Other runs of the job or of the set come first.
        Turn = "turn",
        /// No process drives the run, or that process cannot reach the store.
        Coordinator = "coordinator",
        /// No worker is connected, or the one that has the work is silent.
        Worker = "worker",
        /// Workers are connected, and lack something that the step needs.
        FitWorker = "fit_worker",
        /// Offers do not reach the workers.
        Broker = "broker",
        Slot = "slot",
        /// `rate` or `max_running`.
        Limit = "limit",
        PauseWhile = "pause_while",
        Lock = "lock",
        Outage = "outage",
        /// The pause before another try.
        Retry = "retry",
        /// Rows or files that may still be on their way.
        Source = "source",
        /// A program or a statement that is probably at work, so its time counts as work.
        Answer = "answer",
        Other = "other",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub wait: Wait,
    /// It completes the sentence "waiting for …".
    pub text: String,
}

impl Reason {
    pub fn new(wait: Wait, text: impl Into<String>) -> Self {
        Self {
            wait,
            text: environment::scrub(text.into()),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Work sets it, and the heartbeat or the coordinator copies it to the store for `status` to show.
#[derive(Clone, Default)]
pub struct Notice(Arc<Mutex<Option<Reason>>>);

impl Notice {
    pub fn set(&self, wait: Wait, text: impl Into<String>) {
        *lock(&self.0) = Some(Reason::new(wait, text));
    }

    /// Returns what it said.
    pub fn clear(&self) -> Option<Reason> {
        lock(&self.0).take()
    }

    pub fn get(&self) -> Option<Reason> {
        lock(&self.0).clone()
    }
}
