//! The date. Spans of time pass on tokio's paused clock, which leaps ahead whenever all tasks wait.

use std::cell::Cell;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use partwise_base::{Result, tasks};
use partwise_protocol::env::{Env, LocalWork};
use tokio::time::Instant;

use crate::random;
use crate::world::world;

pub struct Clock {
    began: Instant,
    /// The date at `began`, with all steps since.
    origin: Cell<Timestamp>,
    /// The latest date that it had shown before any step back.
    latest: Cell<Timestamp>,
}

impl Clock {
    pub fn starting_at(date: Timestamp) -> Self {
        Self {
            began: Instant::now(),
            origin: date.into(),
            latest: date.into(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn now(&self) -> Timestamp {
        self.origin.get() + self.elapsed()
    }

    /// Like `now`, but it never goes back.
    pub fn latest(&self) -> Timestamp {
        self.latest.get().max(self.now())
    }

    pub fn step(&self, by: SignedDuration) {
        self.latest.set(self.latest());
        self.origin.update(|origin| origin + by);
    }

    pub fn advance_to(&self, date: Timestamp) {
        self.step(date.duration_since(self.now()).max(SignedDuration::ZERO));
    }
}

pub struct ProcessEnv;

impl Env for ProcessEnv {
    fn now(&self) -> Timestamp {
        world().clock.now()
    }

    fn random_id(&self) -> uuid::Uuid {
        random::id()
    }

    fn process_name(&self) -> String {
        world().scheduler.current().name.clone()
    }

    fn spawn(&self, _: &str, work: LocalWork) -> Result<()> {
        tokio::task::spawn_local(tasks::owned(async move { work().await }));
        Ok(())
    }
}
