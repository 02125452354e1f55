//! A person who wants one run for each day, and does what the manual says until each has ended.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use partwise_protocol::RunState;

use crate::audit::{SeenRun, has_ledger};
use crate::commands::Command;
use crate::edges::{Database, Place, Process};
use crate::faults::Fault;
use crate::nemesis::has_struck;
use crate::random::{chance, pick};
use crate::setup::{Site, Start};
use crate::trace;
use crate::verdicts::{NEEDS_A_PERSON, has_gone_back};
use crate::workloads::files_in;
use crate::world::world;

/// How often a failed run is set going again, in the storm and once more after it.
const MOST_RESUMES: u32 = 3;

#[derive(Default)]
pub struct Operator {
    /// The days whose runs are due.
    wanted: RefCell<Vec<Date>>,
    /// The days whose runs have been pruned, so that starting them again would repeat their work.
    retired: RefCell<BTreeSet<String>>,
    /// By the runs' UUIDs.
    resumes: RefCell<BTreeMap<String, u32>>,
    commands: RefCell<Vec<(Command, Rc<Process>)>>,
    pub is_calm: Cell<bool>,
}

impl Operator {
    pub fn want(&self, day: Date) {
        self.wanted.borrow_mut().push(day);
    }

    pub fn retire(&self, day: &str) {
        self.retired.borrow_mut().insert(day.into());
    }

    pub fn begin_calm(&self) {
        self.is_calm.set(true);
        self.resumes.take();
    }

    pub fn type_in(&self, command: Command) {
        let process = command.clone().start();
        self.commands.borrow_mut().push((command, process));
    }

    pub fn is_running(&self, is_wanted: impl Fn(&Command) -> bool) -> bool {
        let mut commands = self.commands.borrow_mut();
        commands.retain(|(_, process)| !process.is_dead());
        commands.iter().any(|(command, _)| is_wanted(command))
    }

    fn is_launching(&self) -> bool {
        self.is_running(|it| matches!(it, Command::Run(_) | Command::RunEach(_)))
    }

    fn is_pruning(&self) -> bool {
        self.is_running(|it| matches!(it, Command::Prune))
    }

    fn is_seen_to(&self, run: &SeenRun) -> bool {
        use Command::*;
        self.is_running(|command| match command {
            Run(day) => *day == run.day,
            RunEach(days) => days.contains(&run.day),
            Resume(id) | Rewind(id) | Replay(id) | Cancel(id) | Decide(id, ..) => *id == run.id,
            Pause(_) | Prune => false,
        })
    }

    fn days_without_a_run(&self, runs: &[SeenRun]) -> Vec<Date> {
        let has_had_one = |day: &String| {
            runs.iter().any(|run| run.day == *day) || self.retired.borrow().contains(day)
        };
        let mut days = self.wanted.borrow().clone();
        days.retain(|day| !has_had_one(&day.to_string()) && !was_missed(*day));
        days
    }

    fn start_days(&self, days: &[Date]) {
        let world = world();
        let may_start = !self.is_pruning() && !self.is_launching();
        match world.setup.start {
            Start::Schedule { .. } => world.clock.advance_to(midnight(days[days.len() - 1])),
            Start::Set if days.len() > 1 && may_start => {
                let list: Vec<String> = days.iter().map(Date::to_string).collect();
                self.type_in(Command::RunEach(list.join(",")));
            }
            _ if self.is_pruning() => {}
            _ => {
                let day = days[0].to_string();
                let starts_it = |command: &Command| match command {
                    Command::Run(days) | Command::RunEach(days) => days.contains(&day),
                    _ => false,
                };
                if !self.is_running(starts_it) {
                    self.type_in(Command::Run(day));
                }
            }
        }
    }

    /// `run` with the same key goes on with a run too.
    fn go_on(&self, run: &SeenRun) -> Command {
        let has_key = !matches!(world().setup.start, Start::Schedule { .. });
        match has_key && run.state != RunState::Paused && !self.is_pruning() && chance(0.5) {
            true => Command::Run(run.day.clone()),
            false => Command::Resume(run.id),
        }
    }

    /// `None` leaves it failed until the calm.
    fn remedy(&self, run: &SeenRun) -> Option<Command> {
        let status = world().audit.status(run.id);
        let errors: String = status.errors().collect();
        let mut resumes = self.resumes.borrow_mut();
        let resumes = resumes.entry(run.uuid.clone()).or_default();
        *resumes += 1;
        if *resumes > MOST_RESUMES {
            if self.is_calm.get() && !has_gone_back() {
                trace::violation(format_args!("run {} keeps failing: {errors}", run.id));
            }
            return self.is_calm.get().then_some(Command::Cancel(run.id));
        }
        for (position, step) in status.steps.iter().enumerate() {
            let error = step.error.as_deref().unwrap_or_default();
            if error.contains(NEEDS_A_PERSON) {
                // It begins with the run whose files are in doubt.
                let mut words = error.split(' ').skip_while(|word| *word != "run");
                let doubtful = words.nth(1).expect("a run's number");
                let file = format!("{}/{doubtful}.csv", step.name);
                let is_there = files_in(&step.name).iter().any(|it| it.0 == file);
                return Some(Command::Decide(run.id, position, is_there));
            }
        }
        Some(match errors.contains("--rewind") {
            true => Command::Rewind(run.id),
            false => self.go_on(run),
        })
    }

    /// Returns whether the run needs nothing more for now.
    fn see_to(&self, run: &SeenRun) -> bool {
        let has_no_coordinator = world().setup.site == Site::Laptop;
        let command = match (run.state, run.has_ended) {
            (RunState::Completed | RunState::Cancelled, true) => return true,
            _ if self.is_seen_to(run) => None,
            // The tries would be used up for nothing.
            (RunState::Failed, true) if is_a_database_down() => None,
            (RunState::Failed, true) => match self.remedy(run) {
                None => return true,
                remedy => remedy,
            },
            (RunState::Paused, _) => Some(self.go_on(run)),
            (RunState::Cancelled, _) => has_no_coordinator.then_some(Command::Cancel(run.id)),
            _ => has_no_coordinator.then(|| self.go_on(run)),
        };
        command.into_iter().for_each(|it| self.type_in(it));
        false
    }

    /// Takes one look at all days. Returns whether none needs anything more for now.
    pub fn look(&self) -> bool {
        let runs = world().audit.runs();
        let missing = self.days_without_a_run(&runs);
        if !missing.is_empty() {
            self.start_days(&missing);
        }
        let busy = runs.iter().filter(|run| !self.see_to(run));
        busy.count() == 0 && missing.is_empty()
    }
}

fn is_a_database_down() -> bool {
    world().databases.iter().any(Database::is_down)
}

pub fn midnight(day: Date) -> jiff::Timestamp {
    TimeZone::UTC.to_timestamp(day.at(0, 0, 0, 0)).unwrap()
}

/// Whether the store says that a schedule has passed over the day.
fn was_missed(day: Date) -> bool {
    let firing = midnight(day).as_millisecond();
    let sql =
        format!("SELECT count(*) FROM partwise_missed WHERE {firing} BETWEEN earliest AND latest");
    world().setup.start == Start::Schedule { catch_up: false } && Place::Store.number(&sql) > 0
}

/// Such a run counts as pruned once a later one is, and its day could then be done again.
fn has_lost_an_ended_run() -> bool {
    if !has_struck(Fault::StoreGoesBack) {
        return false;
    }
    let known = Place::Store.rows("SELECT uuid FROM partwise_run");
    let closed = "SELECT run FROM partwise_checkpoint WHERE progress GLOB '*\"closed\":[0-9-]*'";
    let ledgers = [Place::App, Place::Other].into_iter();
    let ledgers = ledgers.filter(|place| has_ledger(*place));
    let mut ended = ledgers.flat_map(|place| place.rows(closed));
    ended.any(|run| !known.contains(&run))
}

/// The runs for which a command may be typed out of the blue.
pub fn runs_for(fault: Fault) -> Vec<SeenRun> {
    let world = world();
    let mut runs = world.audit.runs();
    runs.retain(|run| match fault {
        Fault::Pause => run.state == RunState::Running,
        Fault::Cancel => !matches!(run.state, RunState::Completed | RunState::Cancelled),
        Fault::Replay => run.has_ended && run.state != RunState::Cancelled,
        // A `run` that is under way might start a pruned day again, as it is meant to.
        Fault::Prune => run.has_ended && !world.operator.is_launching() && !has_lost_an_ended_run(),
        _ => true,
    });
    runs
}

pub fn meddle(fault: Fault) {
    let run = pick(&runs_for(fault)).id;
    world().operator.type_in(match fault {
        Fault::Pause => Command::Pause(run),
        Fault::Cancel => Command::Cancel(run),
        Fault::Replay => Command::Replay(run),
        Fault::Prune => Command::Prune,
        _ => Command::Resume(run),
    });
}
