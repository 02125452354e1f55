//! What is removed when a run ends, and when it is pruned.

use std::collections::BTreeMap;

use partwise_base::{Class, Error, Notice, Result, failpoint};
use partwise_protocol::ledger::StepLedger;
use partwise_protocol::store::{Run, StepRow, Store};
use partwise_protocol::{RunId, RunState, StepState};
use partwise_sql::{Database, ledger};

use crate::step_task::StepTask;

/// The steps that have been planned, by the database that holds their ledger.
fn by_target<'a>(run: &'a Run, rows: &'a [StepRow]) -> BTreeMap<&'a str, Vec<&'a StepRow>> {
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for (step, row) in run.job.job().steps.iter().zip(rows) {
        if let Some(name) = step.target().filter(|_| row.layout.is_some()) {
            targets.entry(name).or_default().push(row);
        }
    }
    targets
}

async fn close_ledgers(task: &StepTask, rows: &[StepRow]) -> Result<()> {
    for (name, steps) in by_target(&task.run, rows) {
        let mut target = task.connect(name).await?;
        if ledger::exists(&mut target).await? {
            for row in steps {
                let highest_known = task.store().highest_part(row.id).await?;
                let mut ledger = StepLedger {
                    target: &mut target,
                    run: &task.run,
                    step: row.id,
                    name: &row.name,
                };
                let highest = ledger.highest_part().await?.max(highest_known);
                // After the number is read, never before. A coordinator that slept while the run
                // was replayed would remove the replay's checkpoints.
                task.store().touch(&task.driving).await?;
                failpoint::reach("before-ledger-closes")?;
                ledger.close(highest).await?;
                failpoint::reach("while-cleaning-up")?;
            }
        }
        target.close().await;
    }
    Ok(())
}

/// What cannot be removed does no harm, so it is only logged.
async fn discard_drafts(store: &Store, run: &Run, rows: &[StepRow]) -> Result<()> {
    for (step, row) in run.job.job().steps.iter().zip(rows) {
        // A folder of downloads may be huge, so it is searched only if a try has been cut off.
        let may_have_drafts = step.writes_files()
            || row.state != StepState::Completed
            || step.downloads() && store.was_retried(row.id).await?;
        if row.layout.is_some()
            && may_have_drafts
            && let Err(cause) = run.seen_by(row).job.discard_drafts(step, &run.uuid)
        {
            tracing::warn!(
                run = run.id.0,
                step = row.name,
                "half-written files may be left: {cause}"
            );
        }
    }
    Ok(())
}

async fn free_space(store: &Store) {
    if let Err(cause) = store.shrink().await {
        tracing::warn!("the state store keeps its size for now: {cause}");
    }
}

pub async fn end_run(task: StepTask, from: RunState, to: RunState) -> Result<()> {
    let store = task.store();
    let rows = store.steps(task.run.id).await?;
    // The driver's own rows said so, but a closed ledger cannot be opened again.
    if !rows.iter().all(|row| row.state.has_ended()) {
        return Err(Error::superseded());
    }
    let is_left_for_later = |row: &StepRow| {
        row.state == StepState::Skipped && row.layout.is_some() && task.run.skip.contains(&row.name)
    };
    // A failed run goes on from its ledger, and so does a step that was skipped after it had begun.
    let is_final = match to {
        RunState::Cancelled => true,
        RunState::Completed => !rows.iter().any(is_left_for_later),
        _ => false,
    };
    if is_final {
        failpoint::reach("before-clean-up")?;
        store.touch(&task.driving).await?;
        // Whoever cancels a run wants it over with, even if its database is down.
        let closed = match to {
            RunState::Cancelled => close_ledgers(&task, &rows).await,
            _ => {
                task.retrying(async || close_ledgers(&task, &rows).await)
                    .await
            }
        };
        match closed {
            Ok(()) => store.note_cleared(&task.driving).await?,
            Err(cause) if cause.class == Class::Superseded => return Err(cause),
            Err(cause) => {
                let warning = format!(
                    "the run's rows are still in {}; `partwise prune` removes them: {cause}",
                    ledger::TABLE
                );
                store.warn(task.row.id, &warning).await?;
            }
        }
        discard_drafts(store, &task.run, &rows).await?;
        failpoint::reach("after-clean-up")?;
    }
    if task
        .run
        .job
        .job()
        .steps
        .iter()
        .any(|step| step.scans_to_blobs())
    {
        store.drop_spent_blobs(task.run.id).await?;
        free_space(store).await;
    }
    store.end_run(&task.driving, from, to).await?;
    task.coordinator.heartbeat.trouble.clear();
    tracing::info!(run = task.run.id.0, "run {to}");
    Ok(())
}

async fn delete_ledger_rows(run: &Run, rows: &[StepRow]) -> Result<()> {
    let targets = by_target(run, rows);
    if targets.is_empty() {
        return Ok(());
    }
    let run = run.clone().with_secrets()?;
    for name in targets.keys() {
        let mut target = Database::open(&run.job.address(name)?, &Notice::default()).await?;
        if ledger::exists(&mut target).await? {
            run.ledger().delete_run(&mut target).await?;
        }
        target.close().await;
    }
    Ok(())
}

/// Removes an ended run with its blobs, rejects, drafts and ledger rows.
/// If only its closed marks could not be removed, it goes all the same, and this returns why.
pub async fn prune(store: &Store, id: RunId) -> Result<Option<Error>> {
    // First, so that nobody resumes a run whose ledger is going.
    store.begin_pruning(id).await?;
    failpoint::reach("while-pruning")?;
    let run = store.run(id).await?;
    let rows = store.steps(id).await?;
    let is_cleared = store.run_row(id).await?.is_cleared;
    let marks_stay = match delete_ledger_rows(&run, &rows).await {
        Err(cause) if !is_cleared => return Err(cause),
        outcome => outcome.err(),
    };
    if !is_cleared {
        discard_drafts(store, &run, &rows).await?;
    }
    store.delete_run(&run).await?;
    free_space(store).await;
    Ok(marks_stay)
}
