//! One history, from its seed to its verdict.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::sync::Once;
use std::time::Duration;
use tempfile::TempDir;

use jiff::SignedDuration;
use jiff::civil::{Date, date};
use partwise_coordinator::schedule;
use partwise_protocol::RunState;
use tokio::time::{Instant, sleep};
use tracing_subscriber::layer::SubscriberExt;

use crate::commands::{Command, job_file};
use crate::edges::{self, Broker, Clock, Database, Handles, Place, Scheduler, Snapshot};
use crate::faults::Fault;
use crate::operator::midnight;
use crate::setup::{Setup, Site, Start};
use crate::trace::{self, Detail, Logs, Tally, Trace, violation};
use crate::world::{World, set_world, try_world, world};
use crate::{application, nemesis, nodes, random, verdicts, workloads};

pub const DAYS: [Date; 4] = [
    date(2030, 1, 2),
    date(2030, 1, 3),
    date(2030, 1, 4),
    date(2030, 1, 5),
];

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// For each day.
const LONGEST_STORM: Duration = Duration::from_secs(25);
/// With no faults, whatever has not happened within this never will.
const PATIENCE: Duration = Duration::from_secs(180);

/// A thread keeps its store open from one history to the next, with its statements prepared.
struct KeptStore {
    handles: Rc<Handles>,
    empty: OnceCell<Snapshot>,
    _folder: TempDir,
}

thread_local! {
    static STORE: KeptStore = {
        let folder = new_folder();
        KeptStore {
            handles: Handles::open(&folder.path().join("store.db")),
            empty: OnceCell::new(),
            _folder: folder,
        }
    };
}

fn new_folder() -> TempDir {
    let in_memory = tempfile::tempdir_in("/dev/shm");
    in_memory.or_else(|_| tempfile::tempdir()).unwrap()
}

pub struct History {
    pub seed: u64,
    /// The names of its job's steps.
    pub workloads: Vec<&'static str>,
    pub violation: Option<String>,
    pub trace: Vec<String>,
    pub tally: Tally,
    /// On its own clock.
    pub took: Duration,
}

impl History {
    /// For one that has failed: how it began, and its last lines.
    pub fn report(&self) -> String {
        const SHOWN: usize = 40;
        let (setup, events) = self.trace.split_at(1 + self.workloads.len());
        let left_out = events.len().saturating_sub(SHOWN);
        let seed = self.seed;
        format!(
            "{}\n          ({left_out} lines left out)\n{}\n\
             seed {seed} has failed; `scripts/simulate --seed {seed} --calls` shows all of it\n",
            setup.join("\n"),
            events[left_out..].join("\n"),
        )
    }
}

/// Returns whether it came true in time.
async fn wait_until(limit: Duration, is_true: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !is_true() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(LOOK_EVERY).await;
    }
    true
}

async fn insist(what: &str, is_true: impl Fn() -> bool) {
    if wait_until(PATIENCE, is_true).await {
        return;
    }
    let audit = &world().audit;
    let open = audit.runs().into_iter().filter(|run| !run.has_ended);
    let waits: Vec<_> = open
        .map(|run| (run.id, audit.status(run.id).waiting))
        .collect();
    violation(format_args!(
        "waited in vain for {what}; the runs say {waits:?}"
    ));
}

async fn begin_day(day: Date) {
    let world = world();
    application::write_for_the_day().await;
    trace::event(format_args!("it is time for {day}"));
    for workload in &world.workloads {
        workload.begin_day(&day.to_string());
    }
    world.operator.want(day);
}

async fn storm() {
    let world = world();
    world.nemesis.begin();
    let application = application::start();
    for (place, &day) in DAYS[..world.setup.days].iter().enumerate() {
        begin_day(day).await;
        let is_last = place + 1 == world.setup.days;
        let limit = match world.setup.start {
            _ if is_last => LONGEST_STORM,
            Start::Set => continue,
            _ if random::chance(0.5) => random::millis(10..=3000),
            _ => LONGEST_STORM,
        };
        wait_until(limit, || world.operator.look()).await;
    }
    // What comes after a run's end, such as a replay, needs time to be thought of.
    for fault in [Fault::Replay, Fault::Resume, Fault::Prune] {
        if nemesis::strike_now(fault) {
            sleep(LOOK_EVERY).await;
            wait_until(LONGEST_STORM, || world.operator.look()).await;
        }
    }
    trace::event("the faults stop");
    world.nemesis.calm.cancel();
    world.operator.begin_calm();
    application.death.cancelled().await;
}

async fn come_to_rest() {
    let operator = &world().operator;
    let is_at_rest = || operator.look() && !operator.is_running(|_| true);
    insist("all runs to end", is_at_rest).await;
}

async fn last_day() {
    let world = world();
    let day = DAYS[world.setup.days];
    begin_day(day).await;
    // `since` leaves a row until its time has passed.
    let later = world.clock.latest() + SignedDuration::from_secs(2);
    world.clock.advance_to(later);
    let earlier_ends = world.audit.ends.borrow().len();
    come_to_rest().await;
    for (_, end) in &world.audit.ends.borrow()[earlier_ends..] {
        if let Some(error) = end
            .errors()
            .find(|it| !it.contains(verdicts::NEEDS_A_PERSON))
        {
            violation(format_args!("with no fault, a run has failed: {error}"));
        }
    }
    let runs = world.audit.runs();
    let last = runs.iter().find(|run| run.day == day.to_string());
    if last.is_none_or(|run| run.state != RunState::Completed) {
        violation("with no fault, the last day's run has not completed");
    }
    verdicts::check_in_step();

    let pending = "SELECT count(*) FROM partwise_notification WHERE state = 'pending'";
    let all_are_sent = || {
        let is_done = Place::Store.number(pending) == 0;
        // With no coordinator, the next command for the job sends what is left.
        if !is_done && world.setup.site == Site::Laptop && !world.operator.is_running(|_| true) {
            world.operator.type_in(Command::Run(day.to_string()));
        }
        is_done
    };
    insist("the notifications", all_are_sent).await;
    verdicts::check_notifications();

    come_to_rest().await;
    world.operator.type_in(Command::Prune);
    come_to_rest().await;
    verdicts::check_nothing_is_left();
}

/// The first history of a thread makes the tables, and that must not change what any draws.
async fn open_empty_store(seed: u64) {
    let world = world();
    let database = world.database(Place::Store);
    STORE.with(|store| store.empty.get().map(|empty| database.restore(empty)));
    // For the store's id.
    random::seed(0);
    world.audit.begin().await;
    STORE.with(|store| _ = store.empty.get_or_init(|| database.snapshot()));
    random::seed(!seed);
}

async fn play(seed: u64) {
    let world = world();
    let job = world.setup.job(&world.workloads);
    trace::event(format_args!("{:?}", world.setup));
    for workload in &world.workloads {
        trace::event(format_args!(
            "step {}: {}",
            workload.name(),
            workload.one_line()
        ));
    }
    std::fs::write(world.folder.join("job.toml"), job).unwrap();
    workloads::prepare(&world.workloads);
    open_empty_store(seed).await;
    if let Start::Schedule { catch_up } = world.setup.start {
        world.audit.ask(async |store| {
            schedule::add(store, job_file()?, "0 0 * * *".into(), Vec::new(), catch_up).await
        });
    }
    nodes::start_cluster();
    storm().await;
    come_to_rest().await;
    last_day().await;
}

fn new_world(folder: &Path, detail: Detail) -> World {
    let (setup, workloads) = Setup::choose();
    let open = |place: Place| match place {
        Place::Store => Database::new(STORE.with(|store| store.handles.clone())),
        _ => Database::new(Handles::open(&folder.join(place.file_name()))),
    };
    World {
        setup,
        workloads,
        folder: folder.into(),
        clock: Clock::starting_at(midnight(DAYS[0]) - SignedDuration::from_hours(12)),
        scheduler: Scheduler::new(),
        databases: [Place::Store, Place::App, Place::Other].map(open),
        broker: Broker::new(),
        disk: Default::default(),
        webhook: Default::default(),
        nemesis: Default::default(),
        operator: Default::default(),
        audit: Default::default(),
        trace: Trace::new(detail),
        has_failed: Default::default(),
    }
}

fn install() {
    edges::install();
    let logs = tracing_subscriber::registry().with(Logs);
    tracing::subscriber::set_global_default(logs).unwrap();
    // The product catches most panics, and makes errors of them.
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match try_world() {
        Some(_) => violation(panic),
        None => usual_hook(panic),
    }));
}

/// The names of the steps that a seed's job has.
pub fn workloads_of(seed: u64) -> Vec<&'static str> {
    random::seed(seed);
    workloads::choose().iter().map(|it| it.name()).collect()
}

pub fn run(seed: u64, detail: Detail) -> History {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(install);
    let folder = new_folder();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build_local(Default::default())
        .unwrap();
    let entered = runtime.enter();
    random::seed(seed);
    set_world(Some(new_world(
        &folder.path().canonicalize().unwrap(),
        detail,
    )));
    let world = world();
    let playing = world.has_failed.run_until_cancelled(play(seed));
    // The hook has noted it.
    let _ = catch_unwind(AssertUnwindSafe(|| runtime.block_on(playing)));
    let history = History {
        seed,
        workloads: world.workloads.iter().map(|it| it.name()).collect(),
        violation: world.trace.violation.take(),
        trace: world.trace.lines.take(),
        tally: world.trace.tally.take(),
        took: world.clock.elapsed(),
    };
    drop(entered);
    drop(runtime);
    set_world(None);
    history
}
