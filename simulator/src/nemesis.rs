//! Decides when a fault strikes, and carries out those that are not an edge's own.
//!
//! Most of what processes do is to poll, and a fault in the thousandth poll shows little. So the
//! chance at a statement, a message or a file falls with how often the like has been seen lately.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::edges::{Kind, Place, Process};
use crate::faults::Fault;
use crate::random::{self, chance, pick};
use crate::setup::Site;
use crate::world::world;
use crate::{audit, operator, trace};

const MOST_FAULTS: u64 = 40;
/// At any await, beside the chance at the edges.
const SHARE_OF_A_TURN: f64 = 0.003;
const LONGEST_SLEEP: Duration = Duration::from_secs(8);
/// So much of a statement tells its kind.
const TELLING_BYTES: usize = 64;

/// They may strike anywhere.
const GENERAL: [Fault; 13] = [
    Fault::Kill,
    Fault::Freeze,
    Fault::Terminate,
    Fault::BrokerOutage,
    Fault::DatabaseOutage,
    Fault::StoreGoesBack,
    Fault::TargetGoesBack,
    Fault::ClockStep,
    Fault::Pause,
    Fault::Cancel,
    Fault::Resume,
    Fault::Replay,
    Fault::Prune,
];

#[derive(Default)]
pub struct Nemesis {
    has_begun: Cell<bool>,
    pub calm: CancellationToken,
    seen: RefCell<BTreeMap<u64, u32>>,
    run_ended: Notify,
    data_changed: Notify,
}

impl Nemesis {
    pub fn begin(&self) {
        self.has_begun.set(true);
    }

    fn is_raging(&self) -> bool {
        self.has_begun.get() && !self.calm.is_cancelled()
    }

    fn novelty(&self, text: &str) -> f64 {
        let letters = text.bytes().take(TELLING_BYTES);
        let letters = letters.filter(|byte| !byte.is_ascii_digit());
        let kind = letters.fold(0u64, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        let mut seen = self.seen.borrow_mut();
        let count = seen.entry(kind).or_default();
        *count += 1;
        1.0 / f64::from(*count)
    }
}

pub fn has_struck(fault: Fault) -> bool {
    let world = world();
    let tally = world.trace.tally.borrow();
    tally.faults.contains_key(fault.word())
}

/// As long as something is held up. A sleeper does most harm if it wakes just as its successor has
/// begun, or when its whole run is over, and a span picked at random would seldom end there.
pub async fn delay() {
    let world = world();
    let nemesis = &world.nemesis;
    let waiting = async {
        match random::number(1..=4) {
            1 => {
                nemesis.run_ended.notified().await;
                sleep(random::millis(1..=500)).await;
            }
            2 => {
                sleep(world.setup.lease).await;
                for _ in 0..random::number(1..=3) {
                    nemesis.data_changed.notified().await;
                }
            }
            _ => sleep(random::millis(50..=4000)).await,
        }
    };
    let waiting = tokio::time::timeout(LONGEST_SLEEP, waiting);
    nemesis.calm.run_until_cancelled(waiting).await;
}

fn place_of(fault: Fault) -> Option<Place> {
    match fault {
        Fault::StoreGoesBack => Some(Place::Store),
        Fault::TargetGoesBack => Some(Place::Other),
        _ => None,
    }
}

/// Whether it would change anything just now.
fn is_possible(fault: Fault, process: &Process) -> bool {
    let world = world();
    match fault {
        Fault::Freeze => process.may_run(),
        Fault::Terminate => !process.stop.is_cancelled(),
        Fault::BrokerOutage => world.setup.site != Site::Laptop,
        _ if let Some(place) = place_of(fault) => world.database(place).has_standby(),
        Fault::Pause | Fault::Cancel | Fault::Resume | Fault::Replay | Fault::Prune => {
            !operator::runs_for(fault).is_empty()
        }
        _ => true,
    }
}

fn carry_out(fault: Fault, process: &Rc<Process>) {
    let world = world();
    match fault {
        Fault::Kill => process.death.cancel(),
        Fault::Terminate => process.stop.cancel(),
        Fault::Freeze => {
            process.freeze();
            let process = process.clone();
            tokio::task::spawn_local(async move {
                delay().await;
                process.thaw();
            });
        }
        Fault::BrokerOutage => world.broker.go_down(random::millis(50..=2000)),
        Fault::DatabaseOutage => {
            let place = pick(Place::ALL);
            let span = random::millis(10..=2500);
            trace::event(format_args!("{place} is down for {span:?}"));
            world.database(place).go_down(span);
        }
        Fault::ClockStep => {
            let span = random::millis(100..=3_600_000).as_millis() as i64;
            let step = SignedDuration::from_millis(span * pick(&[-1, 1]));
            trace::event(format_args!("the clock steps by {step:#}"));
            world.clock.step(step);
        }
        _ if let Some(place) = place_of(fault) => {
            world.database(place).fail_over();
            audit::after_failover(place);
        }
        _ => operator::meddle(fault),
    }
}

fn strike_with(
    process: &Rc<Process>,
    what: &dyn Fn() -> String,
    faults: &[Fault],
) -> Option<Fault> {
    let world = world();
    let mut faults = faults.to_vec();
    faults.retain(|fault| world.setup.faults.contains(fault) && is_possible(*fault, process));
    if faults.is_empty() || world.trace.tally.borrow().all_faults() >= MOST_FAULTS {
        return None;
    }
    // A rollback does harm only in a few short gaps, so it needs more tries than the others.
    let rollback = faults.iter().find(|fault| place_of(**fault).is_some());
    let fault = match rollback {
        Some(rollback) if chance(0.4) => *rollback,
        _ => pick(&faults),
    };
    // A cancel ends what could go wrong in its run, so it is made rarer than the others.
    if fault == Fault::Cancel && chance(0.6) {
        return None;
    }
    let mut tally = world.trace.tally.borrow_mut();
    *tally.faults.entry(fault.word()).or_default() += 1;
    drop(tally);
    trace::event(format_args!(
        "FAULT {fault}: {} at {}",
        process.name,
        what()
    ));
    if !GENERAL.contains(&fault) {
        return Some(fault);
    }
    carry_out(fault, process);
    // A run that hangs is the one that an operator cancels, and then the sleeper has no successor.
    if fault == Fault::Freeze && chance(0.3) {
        strike_with(process, what, &[Fault::Cancel]);
    }
    None
}

fn is_exposed(process: &Process) -> bool {
    process.kind == Kind::Partwise && !process.is_dead() && world().nemesis.is_raging()
}

/// A process is at an edge. `kind` is the same whenever it does the same, and `what` is for the
/// trace. Returns one of the edge's `own` faults, for the edge to carry out.
pub fn strike(
    process: &Rc<Process>,
    kind: &str,
    what: &dyn Fn() -> String,
    own: &[Fault],
) -> Option<Fault> {
    let world = world();
    if !is_exposed(process) {
        return None;
    }
    // A database's reads outnumber all else by far.
    let weight = match own {
        // Planning asks the catalogue dozens of things, and to stop at any of them is the same.
        _ if kind.contains("sqlite_schema") || kind.contains("pragma_") => 0.1,
        [] if kind.starts_with("BEGIN") || kind == "COMMIT" => 3.0,
        _ if own.contains(&Fault::LateCommit) => 1.5,
        [] | [Fault::LostCall, ..] => 0.8,
        _ => 5.0,
    };
    if !chance(world.setup.fault_rate * weight * world.nemesis.novelty(kind)) {
        return None;
    }
    match own {
        [_, ..] if chance(0.5) => strike_with(process, what, own),
        _ => strike_with(process, what, &[own, &GENERAL].concat()),
    }
}

/// Returns whether the history has that kind of fault, and it could strike.
pub fn strike_now(fault: Fault) -> bool {
    let world = world();
    let count = || world.trace.tally.borrow().all_faults();
    let before = count();
    strike_with(&world.scheduler.current(), &|| "rest".into(), &[fault]);
    count() > before
}

pub fn before_turn(process: &Rc<Process>) {
    if chance(world().setup.fault_rate * SHARE_OF_A_TURN) && is_exposed(process) {
        strike_with(
            process,
            &|| "an await".into(),
            &[Fault::Kill, Fault::Freeze],
        );
    }
}

/// Lets the standby catch up now and then, in a history that may fail over to it.
pub fn after_commit(place: Place) {
    let world = world();
    if place != Place::Store {
        world.nemesis.data_changed.notify_waiters();
    }
    let mut faults = world.setup.faults.iter();
    let may_fail_over = faults.any(|fault| place_of(*fault) == Some(place));
    if may_fail_over && world.nemesis.is_raging() && chance(world.setup.standby_rate) {
        trace::call(|| format!("the standby of {place} catches up"));
        world.database(place).update_standby();
    }
}

// Beyond each of these three points the manual promises nothing, so no failover goes back over one.

/// Nothing looks for a run's lost commits after its end.
pub fn after_end_of_run() {
    let world = world();
    world.database(Place::Other).drop_standby();
    // What the next run does is new again.
    world.nemesis.seen.take();
    world.nemesis.run_ended.notify_waiters();
}

/// That comes after the last such look.
pub fn after_closing_of_ledger(place: Place) {
    world().database(place).drop_standby();
}

/// It takes away the marks by which a store's going back would show.
pub fn after_start_of_pruning() {
    world().database(Place::Store).drop_standby();
}
