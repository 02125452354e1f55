//! Looks at the databases after each commit, so that no wrong state passes unseen.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use futures::FutureExt;
use partwise_data::Value;
use partwise_protocol::status::RunStatus;
use partwise_protocol::store::Store;
use partwise_protocol::{RunId, RunState};

use crate::edges::{Kind, Place, Process};
use crate::faults::Fault;
use crate::nemesis::has_struck;
use crate::world::world;
use crate::{nodes, trace, verdicts};

/// A run, as the store's last commit has left it.
#[derive(Clone, Debug)]
pub struct SeenRun {
    pub id: RunId,
    pub uuid: String,
    pub day: String,
    pub state: RunState,
    pub has_ended: bool,
    pub is_being_pruned: bool,
    /// Whether it has been admitted, and is running.
    pub is_active: bool,
    /// Zero for none.
    pub set: i64,
}

/// By run, step and partition.
type Sequences = BTreeMap<(String, i64, i64), i64>;

#[derive(Default)]
pub struct Audit {
    auditor: OnceCell<(Rc<Process>, Store)>,
    runs: RefCell<Vec<SeenRun>>,
    sequences: [RefCell<Sequences>; 3],
    /// The day of each run that there has ever been, by its UUID.
    days: RefCell<BTreeMap<String, String>>,
    /// Every time that a run has ended, with its UUID.
    pub ends: RefCell<Vec<(String, RunStatus)>>,
}

fn number(value: &Value) -> i64 {
    value.cell().as_integer().unwrap_or_default() as i64
}

fn read_runs() -> Vec<SeenRun> {
    let rows = Place::Store.values(
        "SELECT id, uuid, date('2000-01-01', (params ->> '$.day.date') || ' days'),
                state, ended IS NOT NULL, pruning,
                admitted = 1 AND state = 'running', parent
         FROM partwise_run ORDER BY id",
    );
    let run = |row: &Vec<Value>| SeenRun {
        id: RunId(number(&row[0])),
        uuid: row[1].to_string(),
        day: row[2].to_string(),
        state: RunState::from_word(&row[3].to_string()).unwrap(),
        has_ended: number(&row[4]) == 1,
        is_being_pruned: number(&row[5]) == 1,
        is_active: number(&row[6]) == 1,
        set: number(&row[7]),
    };
    rows.iter().map(run).collect()
}

pub fn has_ledger(place: Place) -> bool {
    place.number("SELECT count(*) FROM sqlite_schema WHERE name = 'partwise_checkpoint'") > 0
}

fn read_sequences(place: Place) -> Sequences {
    if !has_ledger(place) {
        return Sequences::new();
    }
    let sql = "SELECT run, step, part, seq FROM partwise_checkpoint
               WHERE run <> job_identity AND seq > 0";
    let entry = |row: &Vec<Value>| {
        let partition = (row[0].to_string(), number(&row[1]), number(&row[2]));
        (partition, number(&row[3]))
    };
    place.values(sql).iter().map(entry).collect()
}

impl Audit {
    /// Makes the store's tables too.
    pub async fn begin(&self) {
        let scheduler = &world().scheduler;
        let auditor = scheduler.add("auditor", Kind::Auditor);
        let opening =
            scheduler.as_process(
                &auditor,
                || partwise_base::tasks::owned(nodes::open_store()),
            );
        let _ = self.auditor.set((auditor, opening.await.unwrap()));
    }

    pub fn runs(&self) -> Vec<SeenRun> {
        self.runs.borrow().clone()
    }

    /// Uses the store as the product does, with no fault and no delay.
    pub fn ask<T>(&self, question: impl AsyncFnOnce(&Store) -> partwise_base::Result<T>) -> T {
        let (auditor, store) = self.auditor.get().expect("the audit has begun");
        let asking = || tokio::task::unconstrained(question(store)).now_or_never();
        let answer = world().scheduler.as_process(auditor, asking);
        answer.expect("the auditor's calls never wait").unwrap()
    }

    pub fn status(&self, run: RunId) -> RunStatus {
        self.ask(async |store| store.status(run).await)
    }

    fn note_new_run(&self, run: &SeenRun) {
        let mut days = self.days.borrow_mut();
        if days.values().any(|day| *day == run.day) && !has_struck(Fault::StoreGoesBack) {
            trace::violation(format_args!("{} has got a second run", run.day));
        }
        days.insert(run.uuid.clone(), run.day.clone());
    }

    fn note_end(&self, run: &SeenRun) {
        let world = world();
        let status = self.status(run.id);
        trace::event(format_args!("run {} has ended as {}", run.id, run.state));
        verdicts::judge_end(run, &status);
        self.ends.borrow_mut().push((run.uuid.clone(), status));
        // After its end, nothing would look for a run's lost commits.
        world.database(Place::Other).drop_standby();
        world.nemesis.note_end_of_run();
    }

    fn look_at_store(&self) {
        let world = world();
        let runs = read_runs();
        let earlier = self.runs.replace(runs.clone());
        for run in &runs {
            let before = earlier.iter().find(|it| it.uuid == run.uuid);
            if before.is_none() {
                self.note_new_run(run);
            }
            if run.has_ended && before.is_none_or(|it| !it.has_ended) {
                self.note_end(run);
            }
            if run.is_being_pruned && before.is_none_or(|it| !it.is_being_pruned) {
                world.operator.retire(&run.day);
                // Pruning takes away the marks by which a store's going back would show.
                world.database(Place::Store).drop_standby();
            }
        }
        verdicts::check_turns(&runs);
    }

    fn look_at_data(&self, place: Place) {
        let world = world();
        let sequences = read_sequences(place);
        let earlier = self.sequences[place as usize].replace(sequences.clone());
        for (partition, sequence) in &sequences {
            if earlier.get(partition) < Some(sequence) {
                let (run, step, _) = partition;
                trace::reached("chunks committed");
                verdicts::check_may_commit(run, Some(*step), &format!("to {place}"));
            }
        }
        // The ledger is being closed, which follows the last look for lost commits.
        if earlier.keys().any(|it| !sequences.contains_key(it)) {
            world.database(place).drop_standby();
        }
        verdicts::check_invariants();
    }
}

pub fn after_commit(place: Place) {
    let audit = &world().audit;
    match place {
        Place::Store => audit.look_at_store(),
        _ => audit.look_at_data(place),
    }
}

pub fn after_publishing(run: &str, path: &Path) {
    verdicts::check_may_commit(run, None, &path.display().to_string());
    verdicts::check_invariants();
}

pub fn after_failover(place: Place) {
    let audit = &world().audit;
    match place {
        Place::Store => drop(audit.runs.replace(read_runs())),
        _ => drop(audit.sequences[place as usize].replace(read_sequences(place))),
    }
}
