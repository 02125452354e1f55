//! A checked job. Defaults are filled in, and keys that exclude each other are enums.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use partwise_base::retry::RetryPolicy;
use partwise_data::Kind;
use partwise_data::calendar::Unit;
use partwise_expr::Expression;

use crate::keys::Param;
use crate::{
    FileRead, FileSet, FileWrite, Grouping, Lag, MaxDeletes, MergeMode, Mode, Notify, OnMissing,
    Process, Span, Type, When,
};

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    pub zone: TimeZone,
    pub timeout: Option<Span>,
    pub overlap: bool,
    /// How many runs of a set are active at once.
    pub at_once: u32,
    pub stalled_after: Duration,
    pub notify: Vec<Notify>,
    pub params: IndexMap<String, Param>,
    /// URLs by name, with their `${VARIABLES}` not filled in.
    pub databases: IndexMap<String, String>,
    pub steps: Vec<Step>,
    /// The steps' positions, each after those of the steps that it waits for.
    pub order: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: String,
    /// The positions of the steps that it waits for directly.
    pub after: Vec<usize>,
    pub when: When,
    pub work: Work,
    pub chunk: Option<u64>,
    pub retry: RetryPolicy,
    pub skip_limit: u32,
    /// The file for its rejects.
    pub rejects: Option<String>,
    pub max_running: Option<u32>,
    pub rate: Option<u32>,
    pub lock_timeout: Option<Duration>,
    pub pause_while: Option<Query>,
    pub timeout: Option<Span>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Rows(Box<RowsWork>),
    Sql(SqlWork),
    Assert(Query),
    Command(Vec<String>),
    Set(SetWork),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetWork {
    pub database: String,
    /// By the names of their values.
    pub queries: IndexMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub database: String,
    pub sql: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SqlWork {
    pub database: String,
    pub statements: Vec<String>,
    /// Without it, the statements run once.
    pub partitioned: Option<PartitionedTable>,
}

/// The table whose key `:range` is a condition on.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionedTable {
    pub table: String,
    pub filter: Option<String>,
    pub partitioning: Partitioning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partitioning {
    /// Empty for the primary key, and for files.
    pub by: Vec<String>,
    pub cut: Cut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// Partitions of about equal size.
    Even {
        count: Option<u64>,
    },
    Width(u64),
    Period(Unit),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RowsWork {
    pub read: Read,
    pub partitioning: Partitioning,
    /// Those of `process`, after the `where` and the `select` of files.
    pub processes: Vec<Process>,
    pub writes: Vec<Write>,
    /// The database of all the writers, unless they write files or there are none.
    pub target: Option<String>,
    pub merge: MergeMode,
    pub since: Option<Since>,
    /// Whether each row leaves its source once it is written.
    pub is_a_move: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Since {
    pub column: String,
    pub lag: Option<Lag>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Table(TableRead),
    Query(Query),
    Files(Box<FileRead>),
    Paths(FileSet),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRead {
    pub database: String,
    pub table: String,
    pub select: Option<Vec<String>>,
    pub filter: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub target: Target,
    /// Its `if`.
    pub condition: Option<Expression>,
    /// Empty for all that fit.
    pub columns: Vec<String>,
    /// Without it, the rows themselves are written.
    pub grouping: Option<Grouping>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Table(TableWrite),
    Sql(SqlWrite),
    File(FileWrite),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SqlWrite {
    /// They run for each row.
    pub statements: Vec<String>,
    /// Whether a row for which they change nothing is rejected, rather than filtered.
    pub rejects_missing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableWrite {
    pub table: String,
    pub mode: Mode,
    pub key: Option<Vec<String>>,
    pub on_missing: OnMissing,
    /// For `replace`, `mirror` and `verify`: the rows that the step's stand for, if not all.
    pub filter: Option<String>,
    pub allow_empty: bool,
    pub max_deletes: MaxDeletes,
    pub create: bool,
}

impl Job {
    /// Whether it takes what is new with `since`, and no step would repeat a write in a second run.
    pub fn is_a_sync(&self) -> bool {
        let repeats_nothing = |step: &Step| {
            let only_asks = matches!(step.work, Work::Assert(_) | Work::Set(_));
            let only_compares = step.compares() && !step.has_side_effects();
            let has_new_files = step.file_writes().all(|it| it.path.contains("{run}"));
            only_asks || only_compares || step.outlives_its_run() && has_new_files
        };
        self.steps.iter().any(|step| step.since().is_some())
            && self.steps.iter().all(repeats_nothing)
    }

    pub fn position(&self, step: &str) -> Option<usize> {
        self.steps.iter().position(|other| other.name == step)
    }

    pub fn step_names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.name.as_str())
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// For each step, whether it follows one that passes a test, however far back.
    pub fn follows(&self, test: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut follows = vec![false; self.steps.len()];
        for &position in &self.order {
            let before = &self.steps[position].after;
            follows[position] = before
                .iter()
                .any(|&earlier| test(earlier) || follows[earlier]);
        }
        follows
    }

    /// The `set` steps that a step follows, however far back. It may use their values.
    pub fn sets_before(&self, position: usize) -> impl Iterator<Item = (usize, &SetWork)> {
        let steps = self.steps.iter().enumerate();
        steps.filter_map(move |(earlier, step)| match &step.work {
            Work::Set(set) if self.follows(|it| it == earlier)[position] => Some((earlier, set)),
            _ => None,
        })
    }

    /// How long to wait for a server that all steps need.
    pub fn longest_retry_for(&self) -> Duration {
        self.steps
            .iter()
            .map(|step| step.retry.retry_for)
            .max()
            .unwrap_or_default()
    }
}

impl Read {
    pub fn files(&self) -> Option<&FileSet> {
        match self {
            Self::Files(read) => Some(&read.files),
            Self::Paths(files) => Some(files),
            Self::Table(_) | Self::Query(_) => None,
        }
    }
}

impl Type {
    pub fn kind(self) -> Kind {
        match self {
            Self::Text => Kind::Text(None),
            Self::Integer => Kind::BIGINT,
            Self::Decimal => Kind::Decimal(None),
            Self::Float => Kind::Float64,
            Self::Boolean => Kind::Bool,
            Self::Date => Kind::Date,
            Self::Timestamp => Kind::Timestamp(6),
        }
    }
}

impl Write {
    pub fn table(&self) -> Option<&TableWrite> {
        match &self.target {
            Target::Table(table) => Some(table),
            Target::Sql(_) | Target::File(_) => None,
        }
    }
}
