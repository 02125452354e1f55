//! `run`, `resume` and `rejects --replay`: the commands that follow a run to its end.

use std::path::PathBuf;

use partwise_common::job::{JobFile, Params, Process, Template, suggest};
use partwise_common::store::Store;
use partwise_common::{Context, Result, bail, environment};
use partwise_coordinator::launch::{self, Launch, Request};
use partwise_worker::Options;

use super::arguments::{Format, RunArguments, Settings};
use super::node::{Node, open_store, stop_on_signal};
use super::output::{self, say};
use super::{Exit, existing_store, progress, steer};

pub fn check_databases(file: &JobFile) -> Result<()> {
    let job = &file.job;
    for name in job
        .steps
        .iter()
        .flat_map(|step| job.source(step).into_iter().chain(job.target(step)))
    {
        let url = environment::expand(&job.databases[name]).at(|| format!("database {name}"))?;
        partwise_common::database::dialect_of(name, &url, 0)?;
    }
    Ok(())
}

/// Finds, before any work, what this process would lack for the job.
fn check_here(file: &JobFile, settings: &Settings, options: &Options) -> Result<()> {
    check_databases(file)?;
    for (index, step) in file.job.steps.iter().enumerate() {
        for process in step.process.iter().filter(|_| settings.broker.is_none()) {
            process
                .templates()
                .into_iter()
                .try_for_each(|text| Template::parse(text).with_environment().map(drop))
                .at(|| file.place(index))?;
            if let Process::Rust(name) = process
                && !options.processors.contains_key(name)
            {
                let advice = suggest(name, options.processors.keys().map(String::as_str));
                bail!(
                    Usage,
                    "{}: this program registers no processor `{name}`; {advice}",
                    file.place(index)
                );
            }
        }
    }
    Ok(())
}

pub async fn run(settings: &Settings, options: Options, arguments: RunArguments) -> Result<Exit> {
    let RunArguments {
        job,
        key,
        again,
        fresh,
        skip,
        detach,
        format,
    } = arguments;
    let file = JobFile::load(&job.job)?;
    let params = Params::resolve(&file.job, &job.params, jiff::Timestamp::now())?;
    if !detach {
        check_here(&file, settings, &options)?;
    }
    let patience = file
        .job
        .steps
        .iter()
        .map(|step| step.retry_for())
        .max()
        .unwrap_or_default();
    let stop = stop_on_signal()?;
    let Some(store) = open_store(settings, patience, &stop).await? else {
        return Ok(Exit::Stopped);
    };
    let request = Request {
        file: &file,
        params: &params,
        key: key.as_deref(),
        skip: &skip,
        again,
        fresh,
    };
    let launched = loop {
        match launch::launch(&store, &request).await? {
            Launch::Replacing(old) => {
                let Some(settled) = stop
                    .run_until_cancelled(steer::settle(
                        settings,
                        options.clone(),
                        store.clone(),
                        old,
                    ))
                    .await
                else {
                    return Ok(Exit::Stopped);
                };
                settled?;
                let steps = store
                    .status(old)
                    .await?
                    .steps
                    .into_iter()
                    .filter(|step| step.counts.written > 0 || step.state == "completed");
                let repeated: Vec<String> = steps
                    .map(|step| {
                        format!(
                            "{} ({} rows written)",
                            step.name,
                            output::number(step.counts.written)
                        )
                    })
                    .collect();
                say(format!(
                    "cancelled run {old}; starting over repeats {}",
                    if repeated.is_empty() {
                        "nothing".into()
                    } else {
                        repeated.join(", ")
                    }
                ));
            }
            launched => break launched,
        }
    };
    if let Launch::New(_) = launched {
        for failed in store.failed_runs(&file.name()).await? {
            say(format!(
                "warning: run {failed} of this job failed and is unfinished; `partwise resume {failed}` goes on with it"
            ));
        }
    }
    see_through(settings, options, store, launched, detach, format, stop).await
}

pub async fn resume(
    settings: &Settings,
    options: Options,
    run: i64,
    job: Option<PathBuf>,
    detach: bool,
    format: Format,
) -> Result<Exit> {
    let store = existing_store(settings).await?;
    let file = job.as_deref().map(JobFile::load).transpose()?;
    if !detach {
        check_here(
            file.as_ref().unwrap_or(&stored(&store, run).await?),
            settings,
            &options,
        )?;
    }
    let launched = launch::resume(&store, run, file.as_ref()).await?;
    see_through(
        settings,
        options,
        store,
        launched,
        detach,
        format,
        stop_on_signal()?,
    )
    .await
}

async fn stored(store: &Store, run: i64) -> Result<JobFile> {
    let mut file = store.run(run).await?.file;
    file.restore_secrets().map(|()| file)
}

pub async fn replay(
    settings: &Settings,
    options: Options,
    run: i64,
    format: Format,
) -> Result<Exit> {
    let store = existing_store(settings).await?;
    check_here(&stored(&store, run).await?, settings, &options)?;
    let rejected: i64 = store
        .status(run)
        .await?
        .steps
        .iter()
        .map(|step| step.counts.rejected)
        .sum();
    let rows = launch::replay(&store, run).await?;
    if rejected > rows as i64 {
        let left = output::number(rejected - rows as i64);
        say(format!(
            "warning: {left} stay set aside: their key may be shared with rows that are written, so write them another way"
        ));
    }
    say(format!(
        "rejects of run {run} to try again: {}",
        output::number(rows as i64)
    ));
    see_through(
        settings,
        options,
        store,
        Launch::New(run),
        rows == 0,
        format,
        stop_on_signal()?,
    )
    .await
}

async fn see_through(
    settings: &Settings,
    options: Options,
    store: Store,
    launched: Launch,
    detach: bool,
    format: Format,
    stop: tokio_util::sync::CancellationToken,
) -> Result<Exit> {
    let (run, goes) = match &launched {
        Launch::New(run) | Launch::Continued(run, _) => (*run, true),
        Launch::AlreadyCompleted(run) | Launch::Stopped(run) | Launch::Replacing(run) => {
            (*run, false)
        }
    };
    match launched {
        Launch::Continued(_, warnings) => {
            say(format!("going on with run {run}"));
            warnings
                .iter()
                .for_each(|warning| say(format!("warning: {warning}")));
        }
        Launch::AlreadyCompleted(_) => say(format!(
            "run {run} has already completed; `run --again` does the work once more"
        )),
        _ => {}
    }
    if goes && !detach {
        let node = Node::start(settings, options, store.clone(), "run", stop).await?;
        let driven = tokio::select! {
            driven = node.coordinator.drive(run) => driven,
            () = progress::show(&store, run, settings) => Ok(()),
            () = node.stop.cancelled() => Ok(()),
        };
        let drained = node.shut_down().await;
        driven.and(drained)?;
    }
    let mut status = store.status(run).await?;
    // After an interrupt, the advice below says it better.
    status.waiting.take_if(|_| !detach);
    output::run(&status, format);
    let (exit, advice) = match status.state.as_str() {
        _ if goes && detach => return Ok(Exit::Completed),
        "completed" => return Ok(Exit::Completed),
        "failed" => (
            Exit::Failed,
            format!(
                "error: {}\nmend the cause and run it again: it goes on where it stopped",
                status.error.unwrap_or_default()
            ),
        ),
        "paused" => (
            Exit::Stopped,
            format!("run {run} is paused; `partwise resume {run}` goes on with it"),
        ),
        "cancelled" => (
            Exit::Stopped,
            format!("run {run} is cancelled; `run --fresh` starts over"),
        ),
        _ => (
            Exit::Stopped,
            format!("interrupted; run it again, or `partwise resume {run}`, to go on"),
        ),
    };
    if settings.log_format == super::LogFormat::Text {
        say(advice);
    }
    Ok(exit)
}
