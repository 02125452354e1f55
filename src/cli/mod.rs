//! The command line.

mod allocator;
mod arguments;
mod describe;
mod inbox;
mod init;
mod inspect;
mod listing;
mod marks;
mod node;
mod notify;
mod output;
mod plan;
mod progress;
mod running;
mod schedules;
mod sets;
mod status;
mod steer;
mod trial;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use arguments::{Arguments, Command, LogFormat, Settings};
use clap::{CommandFactory, Parser};
use node::Node;
use partwise_base::{Class, Result, error};
use partwise_coordinator::Rejects;
use partwise_protocol::env::System;
use partwise_protocol::store::Store;
use partwise_protocol::{PartitionState, RunState, SetId};
use partwise_worker::Options;
use running::Following;
use tracing::Level;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Completed = 0,
    Failed = 1,
    Usage = 2,
    Stopped = 3,
}

pub fn main(options: Options) -> ExitCode {
    allocator::limit_kept_memory();
    partwise_sql::install_tls();
    let (words, partition_state) = take_partition_state(std::env::args_os().collect());
    let Arguments {
        command,
        mut settings,
    } = Arguments::parse_from(words);
    settings.state.take_if(|url| url.is_empty());
    settings.broker.take_if(|url| url.is_empty());
    if matches!(command, Command::Try(_)) {
        // What a program prints is logged, and whoever tries it wants to see that.
        settings.log_level.get_or_insert(Level::INFO);
    }
    start_logs(
        &settings,
        matches!(
            command,
            Command::Worker { .. } | Command::Coordinator { .. }
        ),
    );
    let json_logs = settings.log_format == LogFormat::Json;
    // Two threads keep heartbeats going beside a large status query. Slots have their own runtimes.
    let outcome = match tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            let outcome = runtime.block_on(dispatch(command, settings, options, partition_state));
            runtime.shutdown_background();
            outcome
        }
        Err(cause) => Err(cause.into()),
    };
    let exit = outcome.unwrap_or_else(|cause| {
        if json_logs {
            tracing::error!("{cause}")
        } else {
            output::say(format!("error: {cause}"))
        }
        if cause.class == Class::Usage {
            Exit::Usage
        } else {
            Exit::Failed
        }
    });
    ExitCode::from(exit as u8)
}

/// `partitions --state failed` and `--state URL` share a name; the value tells them apart.
fn take_partition_state(mut words: Vec<OsString>) -> (Vec<OsString>, Option<PartitionState>) {
    if !words.iter().any(|word| word == "partitions") {
        return (words, None);
    }
    for &state in PartitionState::ALL {
        let apart = words
            .windows(2)
            .position(|pair| pair[0] == "--state" && pair[1] == state.word())
            .map(|at| at..at + 2);
        let joined = words
            .iter()
            .position(|word| *word == *format!("--state={state}"))
            .map(|at| at..at + 1);
        if let Some(found) = apart.or(joined) {
            words.drain(found);
            return (words, Some(state));
        }
    }
    (words, None)
}

fn start_logs(settings: &Settings, serves: bool) {
    let json = settings.log_format == LogFormat::Json;
    let level = settings.log_level.unwrap_or(if serves || json {
        Level::INFO
    } else {
        Level::WARN
    });
    // Only our own: a driver's log may hold a URL or a row. The summary of a run repeats its
    // failures.
    let repeats = move |event: &tracing::Metadata<'_>| {
        !serves && !json && level == Level::WARN && *event.level() == Level::ERROR
    };
    let ours = tracing_subscriber::filter::filter_fn(move |event| {
        event.target().starts_with("partwise") && *event.level() <= level && !repeats(event)
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let registry = tracing_subscriber::registry().with(ours);
    let _ = tracing::dispatcher::set_global_default(if json {
        registry.with(lines.json().flatten_event(true)).into()
    } else {
        registry.with(lines).into()
    });
}

/// For commands that only look or steer, which should not leave an empty store behind.
async fn existing_store(settings: &Settings) -> Result<Store> {
    if settings.state.is_none() && !std::path::Path::new(Store::DEFAULT_FILE).exists() {
        return Err(error!(
            Usage,
            "no job has run in this folder; go to where one has, or give --state"
        ));
    }
    open_store(settings).await
}

async fn open_store(settings: &Settings) -> Result<Store> {
    let store = Store::open(settings.state.as_deref(), Arc::new(System)).await?;
    store.with_scratch(settings.scratch.as_deref().filter(|it| !it.is_empty()))
}

async fn dispatch(
    command: Command,
    settings: Settings,
    options: Options,
    partition_state: Option<PartitionState>,
) -> Result<Exit> {
    let store = async || existing_store(&settings).await;
    let any_store = async || open_store(&settings).await;
    match command {
        Command::Init { example, list } => init::init(example.as_deref(), list)?,
        Command::Plan {
            job,
            offline: true,
            format,
            ..
        } => plan::offline(job, format)?,
        Command::Plan {
            job, each, format, ..
        } => return plan::plan(&settings, job, each, format).await,
        Command::Try(arguments) => return trial::try_job(&settings, options, arguments).await,
        Command::Run(arguments) => return running::run(&settings, options, arguments).await,
        Command::Resume {
            run,
            job,
            rewind,
            skip,
            fresh,
            detach,
            format,
        } => {
            let from = match (fresh, rewind) {
                (true, _) => running::ResumeFrom::Start,
                (_, true) => running::ResumeFrom::Ledger,
                _ => running::ResumeFrom::Store {
                    corrected_job: job,
                    skip,
                },
            };
            let following = Following::unless(detach);
            return running::resume(&settings, options, run, from, following, format).await;
        }
        Command::Rejects {
            run,
            replay: true,
            format,
            ..
        } => {
            return running::replay(&settings, options, run, format).await;
        }
        Command::Rejects { run, csv: true, .. } => {
            inspect::rejects_as_csv(&store().await?, run).await?
        }
        Command::Inbox {
            job,
            step,
            forget,
            format,
        } => {
            let inbox = inbox::Inbox::open(any_store().await?, &job, step.as_deref())?;
            match forget {
                Some(name) => inbox.forget(&name).await?,
                None => inbox.list(format).await?,
            }
        }
        Command::Rejects { run, format, .. } => {
            inspect::rejects(&store().await?, run, format).await?
        }
        Command::Marks(arguments) => marks::marks(&any_store().await?, arguments).await?,
        Command::Status(arguments) => status::status(&settings, arguments).await?,
        Command::Partitions { run, step, format } => {
            inspect::partitions(
                &store().await?,
                run,
                step.as_deref(),
                partition_state,
                format,
            )
            .await?
        }
        Command::Workers { format } => inspect::workers(&any_store().await?, format).await?,
        Command::Pause { run } => steer::halt(&store().await?, run, RunState::Paused).await?,
        Command::Cancel { run: Some(run), .. } => {
            steer::cancel(&settings, options, store().await?, run).await?
        }
        Command::Cancel { set, .. } => {
            sets::cancel(
                &settings,
                options,
                store().await?,
                SetId(set.unwrap_or_default()),
            )
            .await?
        }
        Command::Throttle {
            run,
            rate,
            max_running,
        } => steer::throttle(&store().await?, run, rate, max_running).await?,
        Command::Prune {
            older_than,
            drop_rejects,
        } => {
            let rejects = if drop_rejects {
                Rejects::Drop
            } else {
                Rejects::KeepTheirRun
            };
            return steer::prune(any_store().await?, older_than, rejects).await;
        }
        Command::Schedule(command) => schedules::schedule(&any_store().await?, command).await?,
        Command::Worker { allow_exec, listen } => {
            Node::serve_as_worker(
                &settings,
                Options {
                    allow_exec,
                    ..options
                },
                listen,
            )
            .await?
        }
        Command::Coordinator { listen } => {
            Node::serve_as_coordinator(&settings, options, listen).await?
        }
        Command::Schema => output::json(&partwise_job::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "partwise", &mut script);
            output::print(String::from_utf8_lossy(&script));
        }
    }
    Ok(Exit::Completed)
}

fn on_terminal() -> bool {
    std::io::stderr().is_terminal()
}
