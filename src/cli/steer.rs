//! The commands with which an operator changes what runs.

use partwise_base::{Result, bail};
use partwise_coordinator::{Pruned, Rejects};
use partwise_job::Span;
use partwise_protocol::store::Store;
use partwise_protocol::{Role, RunId, RunState};
use partwise_worker::Options;
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::arguments::Settings;
use super::node::Node;
use super::output::{print, say};

pub async fn halt(store: &Store, run: RunId, state: RunState) -> Result<()> {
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
pub async fn settle(settings: &Settings, options: Options, store: Store, run: RunId) -> Result<()> {
    let node = Node::start(
        settings,
        options,
        store,
        Role::Cancel,
        CancellationToken::new(),
    )
    .await?;
    let driven = node.coordinator.drive(run).await;
    driven.and(node.shut_down().await)
}

pub async fn cancel(settings: &Settings, options: Options, store: Store, run: RunId) -> Result<()> {
    halt(&store, run, RunState::Cancelled).await?;
    settle(settings, options, store.clone(), run).await?;
    check_still_cancelled(&store, run).await
}

/// A store that fails over meanwhile may have the run as paused or failed again.
pub async fn check_still_cancelled(store: &Store, run: RunId) -> Result<()> {
    let state = store.run_row(run).await?.state;
    if state != RunState::Cancelled {
        bail!(
            Permanent,
            "run {run} is {state}: the state store has lost that it was cancelled. Give the command \
             again"
        );
    }
    Ok(())
}

pub async fn throttle(
    store: &Store,
    run: RunId,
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

pub async fn prune(store: Store, older_than: Span, rejects: Rejects) -> Result<Exit> {
    let mut removed = 0;
    let mut exit = Exit::Completed;
    for run in store.ended_runs(older_than.0).await? {
        let job = store.run(run).await?.job;
        let may_repeat = job
            .job()
            .steps
            .iter()
            .any(|step| !step.outlives_its_run() && !step.compares() && !step.replaces_rows());
        let had_failed = may_repeat && store.run_row(run).await?.state == RunState::Failed;
        match partwise_coordinator::prune(&store, run, rejects).await {
            Ok(Pruned::KeptForRejects) => {
                say(format!(
                    "warning: run {run} stays, since no later run loads the rows that it has set \
                     aside; when they are seen to, prune with --drop-rejects"
                ));
                continue;
            }
            Ok(Pruned::Removed(None)) => {}
            Ok(Pruned::Removed(Some(cause))) => say(format!(
                "warning: one row for each step of run {run} may stay in partwise_checkpoint, where \
                 it does no harm: {cause}"
            )),
            Err(cause) => {
                say(format!(
                    "error: run {run} stays, because its ledger rows or its files could not be removed: {cause}"
                ));
                exit = Exit::Failed;
                continue;
            }
        }
        removed += 1;
        if had_failed {
            say(format!(
                "warning: run {run} had failed half way; running it again starts over, and repeats \
                 what it wrote"
            ));
        }
    }
    store.prune_notifications(older_than.0).await?;
    store.prune_missed_firings(older_than.0).await?;
    print(format!("removed {removed} runs"));
    Ok(exit)
}
