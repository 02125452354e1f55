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
    FileRead, FileSet, FileWrite, Grouping, MergeMode, Mode, OnMissing, Once, Process, Span, Type,
    When,
};

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    pub zone: TimeZone,
    pub timeout: Option<Span>,
    pub overlap: bool,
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
    /// Statements to run for each row.
    pub sql: String,
    /// Whether a row for which they change nothing is rejected, rather than filtered.
    pub rejects_missing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableWrite {
    pub table: String,
    pub mode: Mode,
    pub key: Option<Vec<String>>,
    pub on_missing: OnMissing,
    /// For `replace`: the rows to delete, if not all.
    pub filter: Option<String>,
    pub allow_empty: bool,
}

impl Job {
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

impl Step {
    pub fn rows(&self) -> Option<&RowsWork> {
        match &self.work {
            Work::Rows(rows) => Some(rows),
            _ => None,
        }
    }

    pub fn file_read(&self) -> Option<&FileRead> {
        match &self.rows()?.read {
            Read::Files(read) => Some(read),
            _ => None,
        }
    }

    /// Whether it takes each file only once, by `once` or by moving it away.
    pub fn has_an_inbox(&self) -> bool {
        self.file_read().is_some_and(|read| read.is_an_inbox())
    }

    pub fn once(&self) -> Option<Once> {
        self.file_read()?.once
    }

    /// The database that it reads on a connection of its own.
    pub fn source(&self) -> Option<&str> {
        match &self.work {
            Work::Assert(query) => Some(&query.database),
            Work::Set(set) => Some(&set.database),
            Work::Rows(rows) => match &rows.read {
                Read::Table(table) => Some(&table.database),
                Read::Query(query) => Some(&query.database),
                Read::Files(_) | Read::Paths(_) => None,
            },
            Work::Sql(_) | Work::Command(_) => None,
        }
    }

    /// The database that it writes to, which holds its ledger.
    pub fn target(&self) -> Option<&str> {
        match &self.work {
            Work::Rows(rows) => rows.target.as_deref(),
            Work::Sql(sql) => Some(&sql.database),
            Work::Assert(_) | Work::Command(_) | Work::Set(_) => None,
        }
    }

    pub fn databases(&self) -> impl Iterator<Item = &str> {
        let own = self.source().into_iter().chain(self.target());
        own.chain(self.lookup_databases())
    }

    /// One for each `lookup`, in their order.
    pub fn lookup_databases(&self) -> impl Iterator<Item = &str> {
        self.processes().iter().filter_map(|process| match process {
            Process::Lookup(lookup) => Some(lookup.database.as_str()),
            _ => None,
        })
    }

    pub fn partitioning(&self) -> Option<&Partitioning> {
        match &self.work {
            Work::Rows(rows) => Some(&rows.partitioning),
            Work::Sql(sql) => sql.partitioned.as_ref().map(|table| &table.partitioning),
            Work::Assert(_) | Work::Command(_) | Work::Set(_) => None,
        }
    }

    pub fn processes(&self) -> &[Process] {
        self.rows().map_or(&[], |rows| &rows.processes)
    }

    pub fn writes(&self) -> &[Write] {
        self.rows().map_or(&[], |rows| &rows.writes)
    }

    pub fn aggregates(&self) -> bool {
        self.writes().iter().any(|write| write.grouping.is_some())
    }

    /// Whether it has a writer of the rows themselves.
    pub fn writes_rows(&self) -> bool {
        self.writes().iter().any(|write| write.grouping.is_none())
    }

    /// Whether all its writers are aggregates, so that its scan writes nothing.
    pub fn only_aggregates(&self) -> bool {
        self.aggregates() && !self.writes_rows()
    }

    /// Whether each chunk of its scan commits rows to the target.
    pub fn scans_to_target(&self) -> bool {
        self.target().is_some() && !self.only_aggregates()
    }

    /// Whether a chunk that commits is final, and no later phase has to make it count.
    pub fn loads_by_chunks(&self) -> bool {
        self.scans_to_target() || !self.scans_to_blobs()
    }

    /// Whether it takes checksums of its files' records, by which it can go on in a mended file.
    pub fn seals_files(&self) -> bool {
        let may_get_corrections = self.once().is_some() && self.skip_limit > 0;
        !self.only_aggregates() || self.has_side_effects() || may_get_corrections
    }

    /// Whether a processor may do something outside Partwise, which no rollback undoes.
    pub fn has_side_effects(&self) -> bool {
        !self.processes().iter().all(Process::is_pure)
    }

    /// Whether anything happens to a row between its source and its writers.
    pub fn transforms_rows(&self) -> bool {
        let computes = |write: &Write| {
            write.condition.is_some() || write.grouping.as_ref().is_some_and(Grouping::computes)
        };
        !self.processes().is_empty() || self.writes().iter().any(computes)
    }

    /// Whether a program must get the rows that share a partition key together.
    pub fn keeps_ties_together(&self) -> bool {
        let mut processes = self.processes().iter();
        processes.any(|process| matches!(process, Process::BatchProgram(_)))
    }

    pub fn file_writes(&self) -> impl Iterator<Item = &FileWrite> {
        let writes = self.writes().iter();
        writes.filter_map(|write| match &write.target {
            Target::File(file) => Some(file),
            _ => None,
        })
    }

    pub fn writes_files(&self) -> bool {
        self.file_writes().next().is_some()
    }

    /// Whether two rows may change the same row of a table, so that the later one wins.
    pub fn depends_on_order(&self) -> bool {
        let mut of_rows = self.writes().iter().filter(|it| it.grouping.is_none());
        of_rows.any(|write| match &write.target {
            Target::Table(table) => table.mode != Mode::Insert,
            Target::Sql(_) => true,
            Target::File(_) => false,
        })
    }

    pub fn downloads(&self) -> bool {
        let mut processes = self.processes().iter();
        processes.any(|process| matches!(process, Process::Download(_)))
    }

    /// Whether its scan leaves blobs in the store, for a later phase to write.
    pub fn scans_to_blobs(&self) -> bool {
        self.aggregates() || self.writes_files()
    }

    pub fn runs_programs(&self) -> bool {
        let is_program = |process: &Process| process.command().is_some();
        matches!(self.work, Work::Command(_)) || self.processes().iter().any(is_program)
    }

    /// Whether a processor may use or add any column, so that the plan cannot know them.
    pub fn has_free_columns(&self) -> bool {
        self.processes().iter().any(Process::is_users_code)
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
