//! The commands and their flags.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use partwise_job::Span;
use partwise_protocol::RunId;

const EXAMPLES: &str = "\
Examples:
  partwise init                         write an example job here
  partwise plan job.toml                check it against its databases, writing nothing
  partwise try job.toml                 see what it would make of its first rows
  partwise run job.toml -p day=today    run it; after a crash or a failure, the same again goes on
  partwise status 7 --watch             follow run 7, and see what it waits for

Exit status: 0 completed, 1 failed, 2 bad usage or job file, 3 paused, cancelled or interrupted.";

/// A partitioned batch engine: a short TOML file, and no crash loses or repeats a row
#[derive(Parser)]
#[command(name = "partwise", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// The state store, postgres:// or sqlite:// [default: SQLite, in .partwise/]
    #[arg(
        long,
        global = true,
        env = "PARTWISE_STATE",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub state: Option<String>,
    /// RabbitMQ, amqp:// or amqps:// [default: none; run and coordinator bring their own workers]
    #[arg(
        long,
        global = true,
        env = "PARTWISE_BROKER",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub broker: Option<String>,
    /// How long a silent process keeps its work
    #[arg(long, global = true, env = "PARTWISE_LEASE", default_value = "30s")]
    #[arg(value_name = "SPAN", value_parser = lease)]
    pub lease: Span,
    /// Partitions that this process runs at once [default: from its CPUs]
    #[arg(long, global = true, env = "PARTWISE_SLOTS", value_name = "N")]
    #[arg( value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub slots: Option<u16>,
    /// This process's budget for aggregates and lookups, such as 512MB [default: from its memory limit]
    #[arg(long, global = true, env = "PARTWISE_MEMORY", value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
    /// A folder or s3://bucket/folder for the partials of new runs [default: the state store]
    #[arg(long, global = true, env = "PARTWISE_SCRATCH", value_name = "URL")]
    pub scratch: Option<String>,
    /// How logs are written to standard error
    #[arg(
        long,
        global = true,
        env = "PARTWISE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub log_format: LogFormat,
    /// error, warn, info or debug [default: info for worker, coordinator and try, else warn]
    #[arg(long, global = true, env = "PARTWISE_LOG_LEVEL", value_name = "LEVEL")]
    pub log_level: Option<tracing::Level>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct JobArguments {
    /// The job file
    pub job: PathBuf,
    /// A parameter's value; may be repeated
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    pub params: Vec<(String, String)>,
}

#[derive(Args)]
pub struct EachArguments {
    /// A run for each value: a list as in a,b or a range as in 2026-01-01..2026-03-31; may be repeated
    #[arg(long, value_name = "NAME=VALUES", value_parser = assignment)]
    pub each: Vec<(String, String)>,
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub job: JobArguments,
    #[command(flatten)]
    pub each: EachArguments,
    /// The run's identity, in place of its parameters
    #[arg(long, value_name = "TEXT")]
    pub key: Option<String>,
    /// Run an identity that has completed once more
    #[arg(long)]
    pub again: bool,
    /// Cancel the unfinished run of this identity and start over, repeating its work
    #[arg(long)]
    pub fresh: bool,
    /// Do a step of this identity's last run again from its start, with the steps that follow it
    #[arg(long, value_name = "STEP", conflicts_with_all = ["again", "fresh"])]
    pub redo: Option<String>,
    /// Leave a step out; `resume` does it later. May be repeated
    #[arg(long, value_name = "STEP")]
    pub skip: Vec<String>,
    /// Only submit the run, for a coordinator to drive
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct StatusArguments {
    pub run: Option<RunId>,
    /// The runs of one `each` or --each
    #[arg(long, value_name = "SET", conflicts_with = "run")]
    pub set: Option<i64>,
    /// Only the runs of this job, by its name or its file
    #[arg(long, value_name = "JOB", conflicts_with_all = ["run", "set"])]
    pub job: Option<String>,
    /// So many of the newest runs. Older ones that are running, paused or failed are shown too
    #[arg(long, default_value = "20", value_name = "N", conflicts_with_all = ["run", "set"])]
    pub limit: u32,
    /// Keep showing it, until the run ends
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct TryArguments {
    #[command(flatten)]
    pub job: JobArguments,
    /// Only this step [default: every step that has `read`]
    #[arg(long)]
    pub step: Option<String>,
    /// How many rows to read
    #[arg(long, default_value = "20", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub rows: u32,
    /// Let `http`, `download` and `delete_file` do their work on those rows
    #[arg(long)]
    pub call: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct MarksArguments {
    #[command(flatten)]
    pub job: JobArguments,
    /// Have the next run take the rows above this value; with none, all rows
    #[arg(long, value_name = "STEP=VALUE", value_parser = assignment, group = "change")]
    pub set: Option<(String, String)>,
    /// Say that the files which a stopped run was publishing have all been delivered
    #[arg(long, value_name = "STEP", group = "change")]
    pub published: Option<String>,
    /// Say that none of them has, so that the next run writes their rows
    #[arg(long, value_name = "STEP", group = "change")]
    pub unpublished: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a runnable example job here
    Init {
        /// Which example [default: access-log]
        example: Option<String>,
        /// Name the examples
        #[arg(long, conflicts_with = "example")]
        list: bool,
    },
    /// Check a job against its databases and files, and show its partitions. Writes nothing
    Plan {
        #[command(flatten)]
        job: JobArguments,
        #[command(flatten)]
        each: EachArguments,
        /// Check the job file alone, with no database, variable or parameter
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show the first rows as each writer would get them, and the rejects. Writes nothing
    Try(TryArguments),
    /// Run a job to its end, or go on with its unfinished run
    Run(RunArguments),
    /// Show open and recent runs, or one run by step, with what it waits for and what to do
    Status(StatusArguments),
    /// List a run's partitions. Here --state also takes pending, running, completed or failed
    Partitions {
        run: RunId,
        /// Only those of this step
        #[arg(long)]
        step: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a run at its next chunk, until `resume`
    Pause { run: RunId },
    /// Go on with a paused or failed run, or do the steps that --skip left out
    Resume {
        run: RunId,
        /// A corrected job file, in place of the stored one
        #[arg(long, value_name = "FILE")]
        job: Option<PathBuf>,
        /// After a database has lost commits, as in a failover: do the lost work again
        #[arg(long, conflicts_with = "job")]
        rewind: bool,
        /// Leave a step out, for a later `resume`
        #[arg(long, value_name = "STEP", conflicts_with = "rewind")]
        skip: Vec<String>,
        /// Cancel the run and start it over as a new one, repeating its work
        #[arg(long, conflicts_with_all = ["job", "rewind", "skip"])]
        fresh: bool,
        /// Leave the run for a coordinator to drive
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        format: Format,
    },
    /// End a run for good at its next chunk. What it has committed stays
    Cancel {
        #[arg(required_unless_present = "set")]
        run: Option<RunId>,
        /// All the runs of a set that have not completed
        #[arg(long, value_name = "SET", conflicts_with = "run")]
        set: Option<i64>,
    },
    /// Change the limits of a run under way; 0 gives the job's own back
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Throttle {
        run: RunId,
        /// Rows per second in each step, over all workers
        #[arg(long, group = "limit", value_name = "N")]
        rate: Option<u32>,
        /// Partitions at once in each step, over all workers
        #[arg(long, group = "limit", value_name = "N")]
        max_running: Option<u32>,
    },
    /// List the rows that a run set aside
    Rejects {
        run: RunId,
        /// Read and try those rows again
        #[arg(long)]
        replay: bool,
        /// Print each one's step, place, cause and whole row, as CSV in the order of the source
        #[arg(long, conflicts_with_all = ["replay", "json"])]
        csv: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List the files that a job has loaded with `once`
    Inbox {
        #[command(flatten)]
        job: JobArguments,
        /// Only those of this step
        #[arg(long)]
        step: Option<String>,
        /// Let the next run load this file again, although its rows may be written
        #[arg(long, value_name = "NAME", conflicts_with = "json")]
        forget: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show how far each step with `since` has come, or move its mark
    Marks(MarksArguments),
    /// Take partitions from the broker
    Worker {
        /// Run the programs of `exec` and `command`
        #[arg(long, env = "PARTWISE_ALLOW_EXEC")]
        allow_exec: bool,
        /// Serve /healthz, /readyz and /metrics here
        #[arg(long, value_name = "ADDR", value_parser = address)]
        listen: Option<SocketAddr>,
    },
    /// Drive submitted runs and schedules, and serve the status page
    Coordinator {
        /// Serve the status page, health and metrics here [default: 127.0.0.1:8080, if it is free]
        #[arg(long, value_name = "ADDR", value_parser = address)]
        listen: Option<SocketAddr>,
    },
    /// Show who is connected, and what each runs
    Workers {
        #[command(flatten)]
        format: Format,
    },
    /// Start a job by the clock; a coordinator does the starting
    #[command(subcommand)]
    Schedule(ScheduleCommand),
    /// Remove ended runs, with all that they have left behind
    Prune {
        #[arg(long, value_name = "SPAN")]
        older_than: Span,
        /// Also remove runs that are kept because a step with `once` or `since` has set rows aside
        #[arg(long)]
        drop_rejects: bool,
    },
    /// Print the job file's JSON Schema, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum ScheduleCommand {
    /// Add a schedule, or update one to the job file as it is now
    Add {
        #[command(flatten)]
        job: JobArguments,
        /// In the job's time zone, such as "30 2 * * *"
        cron: String,
        /// After downtime, run every missed firing and not only the latest
        #[arg(long)]
        catch_up: bool,
    },
    /// List the schedules
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Remove a schedule by its number, or all those of a job by its name
    Remove { schedule: String },
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.trim().into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

fn lease(text: &str) -> Result<Span, String> {
    Some(text.parse::<Span>()?)
        .filter(|span| span.0.as_millis() >= 500)
        .ok_or("a lease is at least 500ms".into())
}

fn memory(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text)
        .ok()
        .filter(|&bytes| bytes >= 1_000_000)
        .ok_or("write a size of at least 1MB, such as 512MB or 2GiB")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text)
        .ok()
        .and_then(|mut found| found.next());
    found.ok_or("write an address and a port, such as 127.0.0.1:8080")
}
