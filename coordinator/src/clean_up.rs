//! What is removed when a run ends, and when it is pruned.

use std::collections::BTreeMap;

use partwise_base::{Class, Code, Error, Notice, Result, failpoint};
use partwise_plan::Phase;
use partwise_protocol::ledger::{Kept, StepLedger};
use partwise_protocol::store::{Run, StepRow, Store};
use partwise_protocol::{RunId, RunState, StepState};
use partwise_sql::{Database, ledger};

use crate::step_task::StepTask;
use crate::{lost_commits, moves, notify};

/// By a database's name: its session, or the error that has been waited out already.
type OpenTargets = BTreeMap<String, Result<Database>>;

/// The steps that have been planned, by the database that holds their ledger.
fn by_target<'a>(run: &'a Run, rows: &'a [StepRow]) -> BTreeMap<&'a str, Vec<&'a StepRow>> {
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for (step, row) in run.job.job().steps.iter().zip(rows) {
        if let Some(name) = step.ledger().filter(|_| row.layout.is_some()) {
            targets.entry(name).or_default().push(row);
        }
    }
    targets
}

/// Fails a completed step whose database has lost some of its work, and with that the run.
async fn fail_if_lost(task: &StepTask, row: &StepRow, target: &mut Database) -> Result<()> {
    match lost_commits::check_step(task, row, target).await {
        Err(cause) if cause.code == Code::TargetBehind => {
            let failing = StepTask {
                row: row.clone(),
                ..task.clone()
            };
            failing.move_to(StepState::Failed, Some(&cause)).await?;
            Err(Error::superseded())
        }
        outcome => outcome,
    }
}

/// Before a run completes. A database that cannot be asked has said that it has committed, so that
/// is only warned of.
async fn look_for_lost_commits(task: &StepTask, rows: &[StepRow]) -> Result<OpenTargets> {
    let mut targets = OpenTargets::new();
    for (name, mut steps) in by_target(&task.run, rows) {
        steps.retain(|row| row.state == StepState::Completed);
        let Some(last) = steps.last() else { continue };
        let looking = async || {
            let mut target = task.connect(name).await?;
            for row in &steps {
                fail_if_lost(task, row, &mut target).await?;
            }
            Ok(target)
        };
        match task.retrying(looking).await {
            Ok(target) => _ = targets.insert(name.into(), Ok(target)),
            Err(cause) if cause.class == Class::Superseded => return Err(cause),
            Err(cause) => {
                let warning = format!(
                    "could not make sure that database {name} still has its commits; after a \
                     failover, run `partwise resume {} --rewind`: {cause}",
                    task.run.id
                );
                task.store().warn(last.id, &warning).await?;
                targets.insert(name.into(), Err(cause));
            }
        }
    }
    Ok(targets)
}

/// Returns false, and leaves the rows, if the step must be whole and is not.
async fn close_step(
    task: &StepTask,
    row: &StepRow,
    must_be_whole: bool,
    target: &mut Database,
) -> Result<bool> {
    let highest_known = task.store().highest_part(row.id).await?;
    let mut ledger = StepLedger {
        target,
        run: &task.run,
        step: row.id,
        name: &row.name,
    };
    let highest = ledger.highest_part().await?.max(highest_known);
    // After the number is read, never before. A coordinator that slept while the run was replayed
    // would remove the replay's checkpoints.
    task.store().touch(&task.driving).await?;
    failpoint::reach("before-ledger-closes")?;
    // A closed mark vouches for the step's work. A retry or a pooler may have led to another server
    // since the last look, so this one is in the transaction that closes.
    ledger.lock_mark().await?;
    let job = task.run.job.job();
    if must_be_whole && let Some(position) = job.position(&row.name) {
        let kept = ledger.what_is_kept(task.store(), &job.steps[position]);
        if !matches!(kept.await?, Kept::All) {
            target.commit().await?;
            return Ok(false);
        }
    }
    ledger.close(highest).await?;
    failpoint::reach("while-cleaning-up")?;
    Ok(true)
}

async fn close_ledgers(
    task: &StepTask,
    rows: &[StepRow],
    end: RunState,
    open: &mut OpenTargets,
) -> Result<()> {
    for (name, steps) in by_target(&task.run, rows) {
        let mut target = match open.remove(name) {
            Some(target) => target?,
            None => task.connect(name).await?,
        };
        let has_ledger = ledger::exists(&mut target).await?;
        for row in steps {
            let must_be_whole = end == RunState::Completed
                && row.state == StepState::Completed
                && row.names_its_plan();
            let is_closed = has_ledger && close_step(task, row, must_be_whole, &mut target).await?;
            if must_be_whole && !is_closed {
                fail_if_lost(task, row, &mut target).await?;
            }
            if end == RunState::Cancelled && is_closed {
                moves::forget_withdrawn(&task.run, row, &mut target).await?;
            }
        }
        target.close().await;
    }
    Ok(())
}

/// Removes what the run has outside the store and the ledgers: its drafts, and its scratch folder.
/// Returns the first reason why some of it is left.
async fn discard_files(store: &Store, run: &Run, rows: &[StepRow]) -> Result<Option<Error>> {
    let mut failure = store.clear_scratch(run.id, None).await.err();
    for (step, row) in run.job.job().steps.iter().zip(rows) {
        // A folder of downloads may be huge, so it is searched only if a try has been cut off.
        let may_have_drafts = step.writes_files()
            || step.rejects.is_some()
            || step.file_read().is_some_and(|read| read.move_to.is_some())
            || row.state != StepState::Completed
            || run.revision > 1 && step.file_read().is_some()
            || step.downloads() && store.was_retried(row.id).await?;
        if row.layout.is_some() && may_have_drafts {
            failure = failure.or(run.seen_by(row).job.discard_drafts(step, &run.uuid).err());
        }
    }
    Ok(failure)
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
    }
    // All are looked at before any is closed, since a run that fails goes on from its ledgers.
    let mut open = match to {
        RunState::Completed => look_for_lost_commits(&task, &rows).await?,
        _ => OpenTargets::new(),
    };
    if is_final {
        store.touch(&task.driving).await?;
        // Whoever cancels a run wants it over with, even if its database is down.
        let closed = match to {
            RunState::Cancelled => close_ledgers(&task, &rows, to, &mut open).await,
            _ => {
                task.retrying(async || close_ledgers(&task, &rows, to, &mut open).await)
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
        if let Some(cause) = discard_files(store, &task.run, &rows).await? {
            let warning =
                format!("half-written files may be left; `partwise prune` removes them: {cause}");
            store.warn(task.row.id, &warning).await?;
        }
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
    let end = store.final_status(task.run.id, to).await?;
    let notifications = notify::of_end(&task.run.job.file, &end, task.coordinator.id());
    store
        .end_run(&task.driving, from, &end, &notifications)
        .await?;
    failpoint::reach("after-run-ends")?;
    task.coordinator.heartbeat.trouble.clear();
    tracing::info!(run = task.run.id.0, "run {to}");
    Ok(())
}

async fn delete_ledger_rows(run: &Run, targets: impl Iterator<Item = &str>) -> Result<()> {
    for name in targets {
        let address = run.clone().with_secrets()?.job.address(name)?;
        let mut target = Database::open(&address, &Notice::default()).await?;
        if ledger::exists(&mut target).await? {
            run.ledger().delete_run(&mut target).await?;
        }
        target.close().await;
    }
    Ok(())
}

/// Planning writes a step's mark before it saves the plan, so a step that was stopped between the
/// two has a mark and no plan. So has one that a resume has set back to its start.
async fn delete_stray_marks(store: &Store, run: &Run, rows: &[StepRow]) -> Result<()> {
    let planned = by_target(run, rows);
    let is_a_target = |name: &str| {
        run.job
            .job()
            .steps
            .iter()
            .any(|it| it.ledger() == Some(name))
    };
    let reached = store.databases(run.id).await?;
    let names = reached.iter().map(|known| known.name.as_str());
    let others = names.filter(|name| is_a_target(name) && !planned.contains_key(name));
    delete_ledger_rows(run, others).await
}

/// What becomes of the rejects of a step with `once` or `since`, whose rows no later run loads.
#[derive(Clone, Copy, PartialEq)]
pub enum Rejects {
    KeepTheirRun,
    Drop,
}

pub enum Pruned {
    /// If its closed marks could not be removed, it has gone all the same, and this is why.
    Removed(Option<Error>),
    KeptForRejects,
}

/// Removes an ended run with its blobs, rejects, drafts and ledger rows.
pub async fn prune(store: &Store, id: RunId, rejects: Rejects) -> Result<Pruned> {
    let run = store.run(id).await?;
    for (step, row) in run.job.job().steps.iter().zip(store.steps(id).await?) {
        if rejects == Rejects::KeepTheirRun
            && (step.once().is_some() || step.since().is_some())
            && store.has_rejects(row.id).await?
        {
            // A step that only leaves blobs has loaded nothing until it has published them.
            if step.loads_by_chunks() || row.phase != Phase::Scan {
                return Ok(Pruned::KeptForRejects);
            }
        }
    }
    // First, so that nobody resumes a run whose ledger is going.
    store.begin_pruning(id).await?;
    failpoint::reach("while-pruning")?;
    let run = store.run(id).await?;
    let rows = store.steps(id).await?;
    let is_cleared = store.run_row(id).await?.is_cleared;
    let marks_stay = match delete_ledger_rows(&run, by_target(&run, &rows).into_keys()).await {
        Err(cause) if !is_cleared => return Err(cause),
        Err(cause) => Some(cause),
        Ok(()) => delete_stray_marks(store, &run, &rows).await.err(),
    };
    // Even after its own clean-up, since a frozen worker may have woken and written.
    match discard_files(store, &run, &rows).await? {
        // Such as a variable that only the run's own processes had.
        Some(cause) if cause.class == Class::Usage => {
            tracing::warn!(run = id.0, "half-written files may be left: {cause}")
        }
        Some(cause) => return Err(cause),
        None => {}
    }
    store.delete_run(&run).await?;
    free_space(store).await;
    Ok(Pruned::Removed(marks_stay))
}
