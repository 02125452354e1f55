//! The job file's keys, as they are written. The doc comments become its JSON Schema, and the
//! store keeps a job in this form. Other crates use the checked form, in `model.rs`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;

macro_rules! tables {
    ($($table:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "snake_case")]
        $table
    )*};
}

macro_rules! either {
    ($($expected:literal $choice:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(untagged, deny_unknown_fields, expecting = $expected)]
        $choice
    )*};
}

mod files;
mod notify;

pub use files::*;
pub use notify::*;

tables! {
    /// A Partwise job.
    #[schemars(title = "Job")]
    pub struct JobKeys {
        /// Default: the file's name.
        pub name: Option<String>,
        /// What a day is, as an IANA name. Default: UTC.
        pub timezone: Option<String>,
        /// Past this the run fails, resumably.
        pub timeout: Option<Span>,
        /// Lets several runs of this job be active at once.
        #[serde(default)]
        pub overlap: bool,
        /// How many runs of one `each` or `--each` are active at once. Default: 1.
        pub at_once: Option<u32>,
        /// A run that makes no progress for this long is stalled. Default: 15m.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub stalled_after: Option<Span>,
        #[serde(default)]
        pub params: IndexMap<String, Param>,
        /// URLs by name: postgres://, mysql:// or sqlite://.
        #[serde(default)]
        pub databases: IndexMap<String, String>,
        #[serde(default, rename = "step")]
        pub steps: Vec<StepKeys>,
        /// Who is told when a run fails, stalls or completes.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[serde(deserialize_with = "super::parse::one_or_more")]
        #[schemars(with = "OneOrMore<NotifyKeys>")]
        pub notify: Vec<NotifyKeys>,
    }

    pub struct Param {
        #[serde(default, rename = "type")]
        pub kind: Type,
        pub default: Option<Scalar>,
        /// Makes a run for each value: a list, a range such as "1..12", or { database, sql }.
        pub each: Option<Each>,
    }

    #[derive(Copy, Default)]
    pub enum Type {
        #[default]
        Text,
        Integer,
        Decimal,
        Float,
        Boolean,
        Date,
        Timestamp,
    }

    #[schemars(rename = "Step")]
    pub struct StepKeys {
        pub name: String,
        /// Steps that must end first. Default: the step above.
        pub after: Option<Names>,
        #[serde(default)]
        pub when: When,
        /// The default for everything in this step.
        pub database: Option<String>,
        pub read: Option<ReadKeys>,
        #[serde(default, deserialize_with = "super::parse::one_or_more")]
        #[schemars(with = "OneOrMore<ProcessKeys>")]
        pub process: Vec<ProcessKeys>,
        #[serde(default, deserialize_with = "super::parse::one_or_more")]
        #[schemars(with = "OneOrMore<WriteKeys>")]
        pub write: Vec<WriteKeys>,
        /// Statements that run in one transaction; with `partition`, once per chunk.
        pub sql: Option<Names>,
        /// A query whose one value must be true.
        pub assert: Option<String>,
        /// A program and its arguments.
        pub command: Option<Vec<String>>,
        /// Queries by name. Each one's value becomes a parameter of the steps that follow.
        pub set: Option<IndexMap<String, String>>,
        pub partition: Option<PartitionKeys>,
        /// How aggregates are merged and written. Default: "atomic".
        pub merge: Option<MergeMode>,
        /// Rows per transaction. Default: tuned to about half a second.
        pub chunk: Option<u64>,
        /// Tries per partition without progress. Default: 3, and 1 for a command.
        pub attempts: Option<u32>,
        /// How long an unreachable server is waited for. Default: 10m.
        pub retry_for: Option<Span>,
        /// Bad rows that the whole step may set aside.
        #[serde(default)]
        pub skip_limit: u32,
        /// A CSV file for the rows that are set aside, written when the step ends.
        pub rejects: Option<String>,
        /// Partitions running at once, over all workers.
        pub max_running: Option<u32>,
        /// Rows per second, over all workers.
        pub rate: Option<u32>,
        /// A chunk that waits this long for a lock gives way and tries later.
        pub lock_timeout: Option<Span>,
        /// While this query is true, no chunk starts.
        pub pause_while: Option<PauseWhile>,
        pub timeout: Option<Span>,
    }

    #[derive(Copy, Default)]
    pub enum When {
        #[default]
        Success,
        Always,
        Failure,
    }

    #[derive(Copy, Default)]
    pub enum MergeMode {
        /// One worker writes all the groups in one transaction.
        #[default]
        Atomic,
        /// All workers write them, by key range and chunk by chunk.
        Parallel,
    }

    #[derive(Default)]
    #[schemars(rename = "Partition")]
    pub struct PartitionKeys {
        /// The key. Default: the primary key.
        pub by: Option<Names>,
        /// The most partitions at the start.
        pub count: Option<u64>,
        /// The width of each range of an integer key.
        pub size: Option<u64>,
        pub every: Option<Every>,
        /// For a SQL step: the table that is walked.
        pub table: Option<String>,
        /// For a SQL step: narrows the rows that are walked.
        #[serde(rename = "where")]
        pub filter: Option<String>,
    }

    #[derive(Copy)]
    pub enum Every { Hour, Day, Week, Month, Year }

    #[schemars(rename = "Read")]
    pub struct ReadKeys {
        pub database: Option<String>,
        pub table: Option<String>,
        pub query: Option<String>,
        /// On a table, in the database's SQL; on files, in Partwise's.
        pub select: Option<Names>,
        /// On a table, in the database's SQL; on files, in Partwise's.
        #[serde(rename = "where")]
        pub filter: Option<String>,
        /// A time or a rising id. Each run takes only the rows beyond the last one's mark.
        pub since: Option<String>,
        /// Holds the upper bound of `since` back: by a span, or by a number of ids.
        pub lag: Option<Lag>,
        /// Moves the rows: each leaves the table once it is safe in the target.
        #[serde(default)]
        pub delete: bool,
        /// A pattern of files, in a folder or under s3://. They may be .gz, .zst or .zip.
        pub files: Option<String>,
        /// Default: by each file's extension, and else "csv".
        pub format: Option<FileFormat>,
        /// For JSON, a pointer to the array of records. For XML, the name of their element.
        pub records: Option<String>,
        /// For xlsx. Default: the first.
        pub sheet: Option<String>,
        /// For fixed width: what `at` counts. Default: "characters".
        pub widths: Option<Widths>,
        /// For fixed width: the length of every record, which then needs no line's end.
        pub length: Option<std::num::NonZeroU16>,
        /// Totals that a file states of itself, checked before any of its rows is written.
        pub trailer: Option<Trailer>,
        /// Writes each file's rows once, over all runs of the job.
        pub once: Option<Once>,
        /// A folder that each file is moved to when the step ends.
        pub move_to: Option<String>,
        /// With `once` or `move_to`: how long a file on a disk must have been still. Default: 2s.
        pub settle: Option<Span>,
        /// A pattern; each file is a row of path, bytes and modified.
        pub paths: Option<String>,
        /// Default: UTF-8.
        pub encoding: Option<String>,
        /// Default: what the header uses.
        pub delimiter: Option<char>,
        /// The decimal mark: "." or ",".
        pub decimal: Option<char>,
        pub trim: Option<bool>,
        pub header: Option<bool>,
        /// The words that mean NULL, such as "NA". Default: an empty cell.
        pub null: Option<Names>,
        /// With false, a quote is an ordinary character.
        pub quote: Option<bool>,
        /// The character that takes the meaning from the next, usually a backslash.
        pub escape: Option<char>,
        /// A pattern. A record in which it is not found is filtered.
        pub lines: Option<String>,
        #[serde(default)]
        pub allow_empty: bool,
        /// The file's columns that the step uses: their names, or a table of keys for each.
        #[serde(default, deserialize_with = "super::parse::names_or_table")]
        #[schemars(with = "NamesOrTable<FileColumn>")]
        pub columns: IndexMap<String, FileColumn>,
    }

    #[schemars(rename = "Process")]
    pub enum ProcessKeys {
        /// A condition in Partwise's SQL. A row for which it is not true is filtered.
        Where(String),
        /// Columns in Partwise's SQL: "*", a name, or an expression with AS.
        Select(Names),
        Lookup(LookupKeys),
        Http(Http),
        Download(Download),
        DeleteFile(DeleteFile),
        /// A long-lived program: a list of arguments for one that takes a line of JSON a row, or
        /// { command, batch } for one that takes batches.
        Exec(ExecKeys),
        /// A processor registered by a program built on the library.
        Rust(String),
    }

    #[schemars(rename = "Lookup")]
    pub struct LookupKeys {
        pub database: Option<String>,
        pub table: Option<String>,
        pub query: Option<String>,
        /// The row's columns, each with the table's column that must equal it. Where the two have
        /// one name, that will do.
        #[serde(deserialize_with = "super::parse::names_or_table")]
        #[schemars(with = "NamesOrTable<String>")]
        pub on: IndexMap<String, String>,
        /// The row's new columns, each with the table's column that fills it. Where the two have
        /// one name, that will do.
        #[serde(default, deserialize_with = "super::parse::names_or_table")]
        #[schemars(with = "NamesOrTable<String>")]
        pub into: IndexMap<String, String>,
        /// For a row that has no match. Default: "reject".
        #[serde(default)]
        pub on_missing: NoMatch,
    }

    #[derive(Copy, Default)]
    pub enum NoMatch {
        #[default]
        Reject,
        /// The row is filtered.
        Ignore,
        /// The row goes on, with NULL in its new columns.
        Null,
    }

    pub struct Http {
        /// Default: GET, or POST with `json`.
        pub method: Option<String>,
        pub url: String,
        /// Columns and parameters to send as a JSON object.
        pub json: Option<Names>,
        /// New columns, by JSON pointer into the reply.
        #[serde(default)]
        pub into: IndexMap<String, String>,
        #[serde(default)]
        pub headers: IndexMap<String, String>,
        pub concurrency: Option<u16>,
        pub timeout: Option<Span>,
    }

    pub struct Download {
        pub url: String,
        pub to: String,
        #[serde(default)]
        pub headers: IndexMap<String, String>,
        pub concurrency: Option<u16>,
        pub timeout: Option<Span>,
    }

    pub struct DeleteFile {
        pub path: String,
        /// Nothing outside this folder is deleted.
        pub root: String,
        #[serde(default)]
        pub prune_empty_dirs: bool,
        pub concurrency: Option<u16>,
    }

    #[schemars(rename = "Write")]
    pub struct WriteKeys {
        pub database: Option<String>,
        pub table: Option<String>,
        /// Statements to run for each row.
        pub sql: Option<Names>,
        /// A file, in key order. {column} makes one for each value, and {part} for each partition.
        pub file: Option<String>,
        /// For a file: "csv", "jsonl", "parquet" or "fixed". Default: by its extension.
        pub format: Option<FileFormat>,
        /// For fixed width: what `at` counts. Default: "characters".
        pub widths: Option<Widths>,
        /// A condition in Partwise's SQL. This writer takes only the rows for which it is true.
        #[serde(rename = "if")]
        pub condition: Option<String>,
        pub columns: Option<WriteColumns>,
        #[serde(default)]
        pub mode: Mode,
        /// What finds the row to change. Default: the primary key.
        pub key: Option<Names>,
        pub on_missing: Option<OnMissing>,
        pub group_by: Option<Names>,
        /// Figures by column, such as "sum(qty * price) FILTER (WHERE paid)".
        #[serde(default)]
        pub aggregate: IndexMap<String, String>,
        /// For `replace`, `mirror` and `verify`: the table's rows that the step's stand for.
        #[serde(rename = "where")]
        pub filter: Option<String>,
        /// For `replace`: deletes every row.
        #[serde(default)]
        pub all: bool,
        #[serde(default)]
        pub allow_empty: bool,
        /// For `mirror`: the most rows that it may delete, as a number or a share. Default: "10%".
        pub max_deletes: Option<MaxDeletesKey>,
        /// Makes the table if it is missing, from the columns of the rows.
        #[serde(default)]
        pub create: bool,
        /// For a file. Default: a comma, or a tab for .tsv.
        pub delimiter: Option<char>,
        /// For a file: keeps spreadsheets from running text as a formula. Default: true.
        pub escape_formulas: Option<bool>,
        /// For a file: what NULL is written as. Default: an empty cell.
        pub null: Option<String>,
        /// For a file: whether it begins with the columns' names. Default: true.
        pub header: Option<bool>,
        /// For CSV: the decimal mark, "." or ",".
        #[serde(skip_serializing_if = "Option::is_none")]
        pub decimal: Option<char>,
        /// For CSV and fixed width. Default: "lf".
        #[serde(skip_serializing_if = "Option::is_none")]
        pub line_end: Option<LineEnd>,
        /// For a file. Default: UTF-8.
        pub encoding: Option<String>,
    }

    #[derive(Copy, Default)]
    pub enum Mode {
        #[default]
        Insert,
        Upsert,
        Update,
        Add,
        Replace,
        /// Makes the table equal to the rows, and changes only what differs.
        Mirror,
        /// Changes nothing, and sets aside each row that differs.
        Verify,
    }

    pub enum OnMissing {
        Reject,
        Ignore,
        Table(String),
    }
}

either! {
    "expected a string or a list of strings"
    pub enum Names { One(String), Many(Vec<String>) }

    "expected a string (put a date or a decimal in quotes), an integer or a boolean"
    pub enum Scalar { Text(String), Integer(i64), Boolean(bool) }

    "expected a query, or { database, sql }"
    pub enum PauseWhile { Query(String), In { database: Option<String>, sql: String } }

    "expected a list of arguments, or { command = [...] } with an optional number in `batch` and span in `timeout`"
    #[schemars(rename = "Exec")]
    pub enum ExecKeys {
        ByLine(Vec<String>),
        ByBatch {
            command: Vec<String>,
            /// The most rows in a batch, unless they share a partition key. Default: 1000.
            batch: Option<u32>,
            /// How long it may give no answer. Default: 60s.
            timeout: Option<Span>,
        },
    }

    "expected a list of values, a range such as \"1..12\", or { database, sql }"
    pub enum Each { List(Vec<Scalar>), Range(String), Query { database: Option<String>, sql: String } }

    "expected a span such as \"5m\", or a number of ids"
    #[derive(Copy)]
    pub enum Lag { Ids(u64), Time(Span) }

    "expected a number of rows, or a share such as \"10%\""
    #[schemars(rename = "MaxDeletes")]
    pub enum MaxDeletesKey { Rows(u64), Share(String) }

    "expected a table or a list of tables"
    pub enum OneOrMore<T> { One(T), More(Vec<T>) }

    "expected a name, a list of names, or a table"
    pub enum NamesOrTable<T> { Names(Names), Table(IndexMap<String, T>) }
}

impl Names {
    pub fn list(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

pub fn listed(names: &Option<Names>) -> &[String] {
    names.as_ref().map_or(&[], Names::list)
}
