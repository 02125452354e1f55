//! The steps that a history's job is made of, each with a plain model of what it must write.
//!
//! A job has the parameter `day`. A step either tags its rows with that, so that each run's work can
//! be told from the others', or it takes each row once over all runs.

mod comparisons;
mod exports;
mod inbox;
mod moves;
mod rows;
mod since;
mod totals;

use std::fmt::Debug;
use std::path::Path;

use partwise_protocol::{Counts, StepId};

use crate::edges::Place;
use crate::random::{chance, number, pick};
use crate::world::world;

/// What is wrong, if anything.
pub type Finding = Result<(), String>;

/// A step, at the moment when its run ends.
pub struct StepEnd<'a> {
    pub day: &'a str,
    pub id: StepId,
    pub is_completed: bool,
    /// As `status` gives them, unless the manual allows them to be behind.
    pub counts: Option<Counts>,
}

pub trait Workload {
    /// Its step's name, with which its tables and folders begin too.
    fn name(&self) -> &'static str;
    /// The rest of its step, as TOML.
    fn keys(&self) -> String;
    /// Makes its tables.
    fn prepare(&self);
    /// What the application adds to its database before each day.
    fn daily_write(&self) -> Option<String> {
        None
    }
    /// Comes after that, just before a day's run is due.
    fn begin_day(&self, _day: &str) {}
    /// One transaction's statements.
    fn application_write(&self) -> Option<(Place, String)> {
        None
    }

    /// What must hold after every commit.
    fn check_always(&self) -> Finding;
    fn check_end(&self, end: &StepEnd<'_>) -> Finding;
    /// After a last run that met no fault. `written` is the sum of all runs' counts, if it is sure.
    fn check_last(&self, _written: Option<i64>) -> Finding {
        Ok(())
    }

    /// False where the manual allows a repeat after the store has gone back.
    fn may_lose_store(&self) -> bool {
        true
    }
    /// Whether it writes only to [`Place::Other`], and can be rewound.
    fn may_lose_target(&self) -> bool {
        false
    }
    fn wants_splits(&self) -> bool {
        false
    }

    fn one_line(&self) -> String {
        let keys = self.keys();
        keys.lines().map(str::trim).collect::<Vec<_>>().join("; ")
    }
}

pub const ALL: [fn() -> Box<dyn Workload>; 19] = [
    || Box::new(rows::Inserts::new("copy")),
    || Box::new(rows::Inserts::new("split")),
    || Box::new(rows::Backfill::new()),
    || Box::new(totals::Totals::new("totals")),
    || Box::new(totals::Totals::new("parallel_merge")),
    || Box::new(totals::RowsAndTotals::new()),
    || Box::new(exports::Export::new("export")),
    || Box::new(exports::Export::new("export_by_value")),
    || Box::new(comparisons::Replace::new()),
    || Box::new(comparisons::Mirror::new("mirror")),
    || Box::new(comparisons::Mirror::new("verify")),
    || Box::new(moves::Move::new("move", Output::Table(Place::Other))),
    || Box::new(moves::Move::new("move_within", Output::Table(Place::App))),
    || Box::new(moves::Move::new("move_to_file", Output::Files)),
    || Box::new(since::Since::new("since", Output::Table(target()))),
    || Box::new(since::Since::new("since_totals", Output::Totals(target()))),
    || Box::new(since::Since::new("since_to_file", Output::Files)),
    || Box::new(inbox::Inbox::new("once", Output::Table(target()))),
    || Box::new(inbox::Inbox::new("once_totals", Output::Totals(target()))),
];

pub fn workload_names() -> [&'static str; ALL.len()] {
    ALL.map(|make| make().name())
}

pub fn choose() -> Vec<Box<dyn Workload>> {
    let mut workloads = vec![pick(&ALL)()];
    let second = pick(&ALL)();
    if chance(0.25) && second.name() != workloads[0].name() {
        workloads.push(second);
    }
    workloads
}

/// Makes `source`, which nobody changes, and the workloads' own tables.
pub fn prepare(workloads: &[Box<dyn Workload>]) {
    let mut id = 0;
    let mut rows = Vec::new();
    let least = if workloads.iter().any(|it| it.wants_splits()) {
        24
    } else {
        1
    };
    for _ in 0..number(least..=least + 16) {
        id += pick(&[1, 1, 1, 2, 30]);
        rows.push(format!("({id}, {})", number(0..=3)));
    }
    // The other database has it too, so that a check there can compare with it.
    for place in [Place::App, Place::Other] {
        place.run(&format!(
            "CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER NOT NULL);
             INSERT INTO source VALUES {};
             CREATE TABLE days (day TEXT);
             INSERT INTO days VALUES ('{}')",
            rows.join(", "),
            crate::history::DAYS
                .map(|day| day.to_string())
                .join("'), ('")
        ));
    }
    workloads.iter().for_each(|workload| workload.prepare());
}

/// Where a step that takes each row once puts it. Its rows have an `id`, and an `n` of 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Table(Place),
    /// How often each id has come, so that a repeat shows.
    Totals(Place),
    /// One for each run.
    Files,
}

impl Output {
    fn key(self, name: &str) -> String {
        match self {
            Self::Table(place) => {
                format!("write = {{ database = '{place}', table = '{name}_out' }}")
            }
            Self::Totals(place) => format!(
                "write = {{ database = '{place}', table = '{name}_out', group_by = 'id', \
                 aggregate = {{ n = 'sum(n)' }}, mode = 'add' }}"
            ),
            Self::Files => format!("write.file = '{name}/{{run}}.csv'"),
        }
    }

    fn prepare(self, name: &str) {
        match self {
            Self::Table(place) => place.run(&format!("CREATE TABLE {name}_out (id INT, n INT)")),
            Self::Totals(place) => place.run(&format!(
                "CREATE TABLE {name}_out (id INT PRIMARY KEY, n INT)"
            )),
            Self::Files => {}
        }
    }

    /// In order, and each as often as it has been written.
    fn ids(self, name: &str) -> Vec<i64> {
        let rows = match self {
            Self::Table(place) | Self::Totals(place) => {
                place.rows(&format!("SELECT id, n FROM {name}_out"))
            }
            Self::Files => files_in(name).iter().flat_map(lines_of).collect(),
        };
        let mut ids = Vec::new();
        for row in rows {
            let [id, n] = numbers(&row)[..] else {
                panic!("{name} has the row {row}")
            };
            let times = if let Self::Totals(_) = self { n } else { 1 };
            ids.extend((0..times).map(|_| id));
        }
        ids.sort_unstable();
        ids
    }
}

fn target() -> Place {
    pick(&[Place::App, Place::Other, Place::Other])
}

/// Small chunks, so that a few rows take several commits.
fn chunking() -> String {
    format!(
        "partition.count = {}\nchunk = {}",
        number(1..=4),
        number(2..=6)
    )
}

fn source_rows() -> i64 {
    Place::App.number("SELECT count(*) FROM source")
}

fn numbers(row: &str) -> Vec<i64> {
    row.split(',').map(|cell| cell.parse().unwrap()).collect()
}

pub fn expect<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Finding {
    match found == expected {
        true => Ok(()),
        false => Err(format!("{what}: found {found:?}, expected {expected:?}")),
    }
}

/// `sql` finds the rows that are `what`.
fn expect_none(what: &str, place: Place, sql: &str) -> Finding {
    expect(what, place.rows(sql), Vec::new())
}

fn expect_no_repeat(sorted_ids: &[i64]) -> Finding {
    match sorted_ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("row {} has been taken twice", pair[0])),
        None => Ok(()),
    }
}

/// Each file at any depth below a folder of the history's, with its path from there, and its text.
pub fn files_in(folder: &str) -> Vec<(String, String)> {
    fn gather(root: &Path, folder: &Path, into: &mut Vec<(String, String)>) {
        for path in folder
            .read_dir()
            .into_iter()
            .flatten()
            .map(|it| it.unwrap().path())
        {
            if path.is_dir() {
                gather(root, &path, into);
                continue;
            }
            let name = path.strip_prefix(root).unwrap().display().to_string();
            let text = name
                .ends_with(".csv")
                .then(|| std::fs::read_to_string(&path));
            into.push((name, text.map(Result::unwrap).unwrap_or_default()));
        }
    }
    let root = &world().folder;
    let mut files = Vec::new();
    gather(root, &root.join(folder), &mut files);
    files.sort();
    files
}

/// Those below the header. A draft has none.
fn lines_of((_, text): &(String, String)) -> Vec<String> {
    text.lines().skip(1).map(String::from).collect()
}
