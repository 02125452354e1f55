//! The commands with which an operator changes what runs.

use partwise_common::job::{JobFile, Span};
use partwise_common::store::{RunState, Store};
use partwise_common::{Result, bail, work_thread};
use partwise_coordinator::schedule;
use partwise_worker::Options;
use tokio_util::sync::CancellationToken;

use super::arguments::{ScheduleCommand, Settings};
use super::node::Node;
use super::output::{print, say};
use super::{Exit, inspect};

pub async fn halt(store: &Store, run: i64, state: RunState) -> Result<()> {
    if !store.halt(run, state).await? {
        let now = store.run_row(run).await?.state;
        if now != state {
            bail!(
                Usage,
                "run {run} is {}, so it cannot be {}",
                now.word(),
                state.word()
            );
        }
    }
    print(format!("run {run} is {}", state.word()));
    Ok(())
}

/// Sees that nothing of a cancelled run can commit any more, whether or not a coordinator is up.
pub async fn settle(settings: &Settings, options: Options, store: Store, run: i64) -> Result<()> {
    let node = Node::start(settings, options, store, "cancel", CancellationToken::new()).await?;
    let driven = node.coordinator.drive(run).await;
    driven.and(node.shut_down().await)
}

pub async fn cancel(settings: &Settings, options: Options, store: Store, run: i64) -> Result<()> {
    halt(&store, run, RunState::Cancelled).await?;
    settle(settings, options, store, run).await
}

pub async fn throttle(
    store: &Store,
    run: i64,
    rate: Option<u32>,
    max_running: Option<u32>,
) -> Result<()> {
    let state = store.run_row(run).await?.state;
    if matches!(state, RunState::Completed | RunState::Cancelled) {
        bail!(
            Usage,
            "run {run} is {}, so there is nothing to throttle",
            state.word()
        );
    }
    store
        .throttle(run, rate.map(i64::from), max_running.map(i64::from))
        .await?;
    print(format!("run {run} takes the new limits at its next chunk"));
    Ok(())
}

pub async fn prune(store: Store, older_than: Span) -> Result<Exit> {
    let pruning = async move || {
        let mut removed = 0;
        let mut exit = Exit::Completed;
        for run in store.ended_runs(older_than.0).await? {
            let failed = store.run_row(run).await?.state == RunState::Failed;
            match partwise_coordinator::prune(&store, run).await {
                Ok(()) => {
                    removed += 1;
                    if failed {
                        say(format!(
                            "warning: run {run} had failed half way; running it again starts over, and repeats what it wrote"
                        ));
                    }
                }
                Err(cause) => {
                    say(format!(
                        "error: run {run} stays, because its ledger rows could not be removed: {cause}"
                    ));
                    exit = Exit::Failed;
                }
            }
        }
        print(format!("removed {removed} runs"));
        Ok(exit)
    };
    work_thread::spawn("prune", pruning).await
}

#[derive(serde::Serialize)]
struct ScheduleStatus {
    id: i64,
    job: String,
    cron: String,
    timezone: String,
    params: std::collections::BTreeMap<String, String>,
    catch_up: bool,
    next: String,
    error: Option<String>,
}

pub async fn schedule(store: &Store, command: ScheduleCommand) -> Result<()> {
    match command {
        ScheduleCommand::Add {
            job,
            cron,
            catch_up,
        } => {
            let added =
                schedule::add(store, JobFile::load(&job.job)?, cron, job.params, catch_up).await?;
            print(format!(
                "schedule {} first fires at {}, if a coordinator is up",
                added.id, added.due
            ));
        }
        ScheduleCommand::Remove { schedule } => match store.remove_schedule(&schedule).await? {
            0 => bail!(
                Usage,
                "there is no schedule {schedule}; `partwise schedule list` shows them"
            ),
            count => print(format!("schedules removed: {count}")),
        },
        ScheduleCommand::List { format } => {
            let status = |it: partwise_common::store::Schedule| ScheduleStatus {
                id: it.id,
                job: it.file.name(),
                cron: it.cron,
                timezone: it.file.job.timezone.unwrap_or("UTC".into()),
                params: it.params.into_iter().collect(),
                catch_up: it.catch_up,
                next: it.due.to_string(),
                error: it.error,
            };
            let all: Vec<_> = store
                .schedules(false)
                .await?
                .into_iter()
                .map(status)
                .collect();
            inspect::list(
                &all,
                format,
                "there are no schedules",
                &[
                    ">id",
                    "job",
                    "cron",
                    "timezone",
                    "parameters",
                    "next",
                    "error",
                ],
                |it| {
                    let params = it
                        .params
                        .iter()
                        .map(|(name, value)| format!("{name}={value}"))
                        .collect::<Vec<_>>()
                        .join(" ");
                    vec![
                        it.id.to_string(),
                        it.job.clone(),
                        it.cron.clone(),
                        it.timezone.clone(),
                        params,
                        it.next.clone(),
                        it.error.clone().unwrap_or_default(),
                    ]
                },
            );
        }
    }
    Ok(())
}
