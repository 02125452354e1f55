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
use crate::{nemesis, nodes, trace, verdicts};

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

/// A run's UUID, a step and a partition.
type LedgerKey = (String, i64, i64);

#[derive(Clone)]
struct LedgerRow {
    attempt: i64,
    sequence: i64,
    /// The process that has last changed the attempt, unless that is not known.
    fenced_by: Option<String>,
}

type Ledger = BTreeMap<LedgerKey, LedgerRow>;

#[derive(Default)]
pub struct Audit {
    auditor: OnceCell<(Rc<Process>, Store)>,
    runs: RefCell<Vec<SeenRun>>,
    ledgers: [RefCell<Ledger>; 3],
    /// The day of each run that there has ever been, by its UUID.
    days: RefCell<BTreeMap<String, String>>,
    /// The UUIDs of the runs that the store may have forgotten something of.
    pub set_back: RefCell<Vec<String>>,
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

fn read_ledger(place: Place) -> Ledger {
    if !has_ledger(place) {
        return Ledger::new();
    }
    let sql = "SELECT run, step, part, attempt, seq FROM partwise_checkpoint
               WHERE run <> job_identity AND part >= 0";
    let entry = |values: &Vec<Value>| {
        let key = (
            values[0].to_string(),
            number(&values[1]),
            number(&values[2]),
        );
        let row = LedgerRow {
            attempt: number(&values[3]),
            sequence: number(&values[4]),
            fenced_by: None,
        };
        (key, row)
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

    /// Those that have had a run.
    pub fn days(&self) -> Vec<String> {
        self.days.borrow().values().cloned().collect()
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
        let status = self.status(run.id);
        trace::event(format_args!("run {} has ended as {}", run.id, run.state));
        verdicts::judge_end(run, &status);
        self.ends.borrow_mut().push((run.uuid.clone(), status));
        nemesis::after_end_of_run();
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
                nemesis::after_start_of_pruning();
            }
        }
        verdicts::check_turns(&runs);
    }

    fn look_at_data(&self, place: Place, committer: &str) {
        let earlier = self.ledgers[place as usize].take();
        let mut ledger = read_ledger(place);
        for (key, row) in &mut ledger {
            let before = earlier.get(key);
            row.fenced_by = match before {
                Some(before) if before.attempt == row.attempt => before.fenced_by.clone(),
                _ => Some(committer.into()),
            };
            if row.sequence > before.map_or(0, |before| before.sequence) {
                let (run, step, _) = key;
                trace::reached("chunks committed");
                verdicts::check_owner(committer, row.fenced_by.as_deref());
                verdicts::check_may_commit(run, Some(*step), &format!("to {place}"));
            }
        }
        let is_removed =
            |(key, row): (_, &LedgerRow)| row.sequence > 0 && !ledger.contains_key(key);
        if earlier.iter().any(is_removed) {
            nemesis::after_closing_of_ledger(place);
        }
        self.ledgers[place as usize].replace(ledger);
        verdicts::check_invariants();
    }
}

pub fn after_commit(place: Place, committer: &Process) {
    let audit = &world().audit;
    match place {
        Place::Store => audit.look_at_store(),
        _ => audit.look_at_data(place, &committer.name),
    }
}

pub fn after_publishing(run: &str, path: &Path) {
    verdicts::check_may_commit(run, None, &path.display().to_string());
    verdicts::check_invariants();
}

pub fn after_failover(place: Place) {
    let audit = &world().audit;
    if place != Place::Store {
        audit.ledgers[place as usize].replace(read_ledger(place));
        return;
    }
    audit.runs.replace(read_runs());
    let all_so_far = audit.days.borrow().keys().cloned().collect();
    audit.set_back.replace(all_so_far);
}
