//! `[[notify]]`: who is told of what, and in which words.

use std::time::Duration;

use indexmap::IndexMap;
use partwise_base::words;
use serde_json::Value;

use crate::Job;

pub(crate) const USUAL_STALLED_AFTER: Duration = Duration::from_secs(15 * 60);

/// What a notification's templates may name, beside the job's parameters.
pub(crate) const FACTS: [&str; 11] = [
    "event", "job", "run", "params", "state", "step", "error", "advice", "read", "written",
    "rejected",
];

words! {
    /// What somebody can be told of.
    pub enum Occasion {
        Failed = "failed",
        Stalled = "stalled",
        Completed = "completed",
        /// A run has ended with rows set aside.
        Rejected = "rejected",
        /// A schedule's firing has started no run.
        Missed = "missed",
    }
}

#[derive(Clone, Debug)]
pub struct Notify {
    pub on: Vec<Occasion>,
    pub url: String,
    pub json: Option<Value>,
    pub headers: IndexMap<String, String>,
    pub stalled_after: Duration,
}

impl Job {
    /// Those who want to be told of an occasion, each with its place among all.
    pub fn to_notify(&self, occasion: Occasion) -> impl Iterator<Item = (usize, &Notify)> {
        let all = self.notify.iter().enumerate();
        all.filter(move |(_, notify)| notify.on.contains(&occasion))
    }

    /// The shortest time without progress that anybody takes for a stall.
    pub fn first_stalled_after(&self) -> Duration {
        let wanted = self.to_notify(Occasion::Stalled);
        let first = wanted.map(|(_, notify)| notify.stalled_after).min();
        first.unwrap_or(self.stalled_after)
    }
}

/// Every text in a JSON value, with the JSON pointer that leads to it.
pub fn texts_in(value: &mut Value) -> Vec<(String, &mut String)> {
    fn collect<'a>(value: &'a mut Value, at: String, found: &mut Vec<(String, &'a mut String)>) {
        match value {
            Value::String(text) => found.push((at, text)),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    collect(item, format!("{at}/{index}"), found);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    collect(field, format!("{at}/{name}"), found);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    let mut found = Vec::new();
    collect(value, String::new(), &mut found);
    found
}
