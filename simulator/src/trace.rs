//! What has happened in a history: lines for people, and counts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{Debug, Display, Write};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::world::{try_world, world};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// Faults, commands, the ends of runs, and what the processes log.
    Events,
    /// Every statement, message and change to a file too.
    Calls,
}

/// How often each thing has happened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub faults: BTreeMap<&'static str, u64>,
    /// What shows that the histories get where they are meant to.
    pub reached: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.faults, &other.faults),
            (&mut self.reached, &other.reached),
        ] {
            for (name, count) in theirs {
                *ours.entry(name).or_default() += count;
            }
        }
    }

    pub fn all_faults(&self) -> u64 {
        self.faults.values().sum()
    }
}

pub struct Trace {
    detail: Detail,
    pub lines: RefCell<Vec<String>>,
    pub tally: RefCell<Tally>,
    /// The first one ends the history.
    pub violation: RefCell<Option<String>>,
}

impl Trace {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            lines: RefCell::default(),
            tally: RefCell::default(),
            violation: RefCell::default(),
        }
    }
}

pub fn event(text: impl Display) {
    let world = world();
    if world.trace.violation.borrow().is_some() {
        return;
    }
    let seconds = world.clock.elapsed().as_secs_f64();
    let line = format!("{seconds:8.3}  {text}");
    // The folder's name is the one thing that differs between two runs of a seed.
    let line = line.replace(&*world.folder.to_string_lossy(), ".");
    world.trace.lines.borrow_mut().push(line);
}

pub fn call(text: impl FnOnce() -> String) {
    if world().trace.detail == Detail::Calls {
        event(format_args!("    {}", text()));
    }
}

pub fn reached(name: &'static str) {
    let world = world();
    let mut tally = world.trace.tally.borrow_mut();
    *tally.reached.entry(name).or_default() += 1;
}

pub fn violation(text: impl Display) {
    event(format_args!("VIOLATION: {text}"));
    let world = world();
    let mut first = world.trace.violation.borrow_mut();
    first.get_or_insert_with(|| text.to_string());
    world.has_failed.cancel();
}

/// Takes what the processes log into the trace.
pub struct Logs;

impl<S: Subscriber> Layer<S> for Logs {
    fn on_event(&self, log: &Event<'_>, _: Context<'_, S>) {
        let Some(world) = try_world().filter(|_| *log.metadata().level() <= Level::INFO) else {
            return;
        };
        let mut text = String::new();
        log.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let process = world.scheduler.current();
        if !process.is_dead() {
            event(format_args!("{}: {text}", process.name));
            crate::verdicts::check_blame(&text);
        }
    }
}
