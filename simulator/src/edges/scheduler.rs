//! Processes, and the order of their tasks.
//!
//! A process that is frozen or dead gets no turns. The tasks of a dead one are not dropped either,
//! since a killed process runs no destructor.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use partwise_base::tasks;
use tokio_util::sync::CancellationToken;

use crate::world::world;
use crate::{nemesis, random, trace};

/// How often a task that is ready lets the others go first.
const GIVES_WAY: f64 = 0.1;
/// Far more than a history takes. Tasks that never wait would keep the clock from moving.
const MOST_TURNS: u64 = 5_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The simulator's own tasks, and any that the product has failed to start as its process's.
    Nobody,
    /// It meets no fault, and its calls take no time.
    Auditor,
    /// It meets no fault.
    Application,
    Partwise,
}

pub struct Process {
    number: usize,
    pub name: String,
    pub kind: Kind,
    /// SIGTERM.
    pub stop: CancellationToken,
    pub death: CancellationToken,
    is_frozen: Cell<bool>,
    waiting_for_thaw: RefCell<Vec<Waker>>,
}

impl Process {
    pub fn is_dead(&self) -> bool {
        self.death.is_cancelled()
    }

    pub fn may_run(&self) -> bool {
        !self.is_frozen.get() && !self.is_dead()
    }

    pub fn freeze(&self) {
        self.is_frozen.set(true);
    }

    pub fn thaw(&self) {
        if self.is_frozen.replace(false) && !self.is_dead() {
            trace::event(format_args!("{} wakes", self.name));
        }
        // Its threads do not all get a core at once, so a chunk may be ahead of the heartbeat.
        for waker in self.waiting_for_thaw.take() {
            if random::chance(0.5) {
                waker.wake();
                continue;
            }
            tokio::task::spawn_local(async move {
                tokio::time::sleep(random::millis(10..=400)).await;
                waker.wake();
            });
        }
    }
}

#[derive(Default)]
pub struct Scheduler {
    processes: RefCell<Vec<Rc<Process>>>,
    current: Cell<usize>,
    turns: Cell<u64>,
}

impl Scheduler {
    pub fn new() -> Self {
        let scheduler = Self::default();
        scheduler.add("nobody", Kind::Nobody);
        scheduler
    }

    pub fn add(&self, name: &str, kind: Kind) -> Rc<Process> {
        let mut processes = self.processes.borrow_mut();
        let number = processes.len();
        let process = Rc::new(Process {
            number,
            name: format!("{name}#{number}"),
            kind,
            stop: CancellationToken::new(),
            death: CancellationToken::new(),
            is_frozen: false.into(),
            waiting_for_thaw: RefCell::default(),
        });
        processes.push(process.clone());
        process
    }

    pub fn current(&self) -> Rc<Process> {
        self.processes.borrow()[self.current.get()].clone()
    }

    pub fn as_process<T>(&self, process: &Process, work: impl FnOnce() -> T) -> T {
        let before = self.current.replace(process.number);
        let result = work();
        self.current.set(before);
        result
    }

    /// The process ends when its `main` does, with whatever tasks it still has.
    pub fn start(&self, process: &Process, main: impl Future<Output = ()> + 'static) {
        let exit = process.death.clone();
        let until_exit = async move {
            main.await;
            exit.cancel();
        };
        tokio::task::spawn_local(self.as_process(process, || tasks::owned(until_exit)));
    }
}

pub struct Seam;

impl tasks::Scheduler for Seam {
    fn current_process(&self) -> usize {
        world().scheduler.current.get()
    }

    fn run_turn(&self, process: usize, waker: &Waker, turn: &mut dyn FnMut()) {
        let scheduler = &world().scheduler;
        let process = scheduler.processes.borrow()[process].clone();
        scheduler.turns.update(|turns| turns + 1);
        if scheduler.turns.get() == MOST_TURNS {
            trace::violation("tasks keep running, and time does not pass");
        }
        if process.may_run() {
            nemesis::before_turn(&process);
        }
        if !process.may_run() {
            let mut waiting = process.waiting_for_thaw.borrow_mut();
            if !waiting.iter().any(|other| other.will_wake(waker)) {
                waiting.push(waker.clone());
            }
        } else if random::chance(GIVES_WAY) {
            waker.wake_by_ref();
        } else {
            scheduler.as_process(&process, turn);
        }
    }
}
