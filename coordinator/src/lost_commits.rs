//! A database that fails over to a standby which is behind loses its last commits, perhaps of a
//! step that has completed. No later step may build on that, and the run must not complete.
//!
//! What is lost is always the end of the database's history. So if a step's work is all there, so
//! is that of the steps which it had checked when it was planned.

use std::collections::{BTreeMap, BTreeSet};

use partwise_base::{Error, Notice, Result, bail};
use partwise_job::{Job, JobFile, When, Work};
use partwise_plan::{BoundJob, Sessions};
use partwise_protocol::ledger::{Kept, StepLedger};
use partwise_protocol::store::{StepRow, Store};
use partwise_protocol::{RunId, StepState};
use partwise_sql::{Database, ledger};

use crate::step_task::StepTask;

/// Fails unless a database has all that a step's completed partitions have written to it.
pub(crate) async fn check_step(
    task: &StepTask,
    row: &StepRow,
    target: &mut Database,
) -> Result<()> {
    let job = task.run.job.job();
    // Format 1 has other rules for which partitions have a row.
    let Some(position) = job.position(&row.name).filter(|_| row.names_its_plan()) else {
        return Ok(());
    };
    let mut ledger = StepLedger {
        target,
        run: &task.run,
        step: row.id,
        name: &row.name,
    };
    let kept = ledger.what_is_kept(task.store(), &job.steps[position]);
    let kept = kept.await?;
    let loss = ledger.has_lost_work();
    match kept {
        Kept::All => Ok(()),
        Kept::Nothing if !task.run.ledger().has_earlier_run(target).await? => {
            unless_disposed_of(task, position, loss).await
        }
        Kept::Nothing | Kept::Some => Err(loss),
    }
}

/// Whether a command has completed that looked for a step's work before it began, and found it.
fn has_command_run_since(job: &Job, rows: &[StepRow], position: usize) -> bool {
    let follows = job.follows(|earlier| earlier == position);
    (0..rows.len()).any(|later| {
        let step = &job.steps[later];
        let has_looked = matches!(step.work, Work::Command(_)) && step.when == When::Success;
        has_looked && follows[later] && rows[later].state == StepState::Completed
    })
}

/// For a database that is gone, or whose ledger begins anew. A command may have packed it away or
/// made another, so after one that is only warned of.
async fn unless_disposed_of(task: &StepTask, position: usize, cause: Error) -> Result<()> {
    let rows = task.store().steps(task.run.id).await?;
    if !has_command_run_since(task.run.job.job(), &rows, position) {
        return Err(cause);
    }
    let warning = format!("unless a later command has removed it: {cause}");
    task.store().warn(rows[position].id, &warning).await
}

/// Adds the steps that a step follows, at any distance.
fn add_forerunners(job: &Job, position: usize, known: &mut BTreeSet<usize>) {
    let mut next = job.steps[position].after.clone();
    while let Some(earlier) = next.pop() {
        if known.insert(earlier) {
            next.extend(&job.steps[earlier].after);
        }
    }
}

/// Once a step has its own mark: checks the latest of the steps before it, in each database.
pub(crate) async fn check_forerunners(task: &StepTask, sessions: &mut Sessions) -> Result<()> {
    let job = task.run.job.job();
    // An alarm or a clean-up must run whatever has happened.
    if task.step().when != When::Success {
        return Ok(());
    }
    let mut forerunners = BTreeSet::new();
    add_forerunners(job, task.position, &mut forerunners);
    // A step may be skipped just because its database is down.
    let skipped = job
        .steps
        .iter()
        .filter(|it| task.run.skip.contains(&it.name));
    let left_alone: BTreeSet<&str> = skipped.flat_map(|step| step.databases()).collect();
    let mut vouched_for = BTreeMap::<&str, BTreeSet<usize>>::new();
    for &position in job.order.iter().rev().filter(|it| forerunners.contains(it)) {
        let step = &job.steps[position];
        let Some(name) = step.ledger() else { continue };
        let vouched_for = vouched_for.entry(name).or_default();
        let is_used = task.step().databases().any(|it| it == name);
        if vouched_for.contains(&position) || left_alone.contains(name) && !is_used {
            continue;
        }
        let row = task.store().step(task.step_ids[position]).await?;
        let Some(row) = row.filter(|row| row.state == StepState::Completed) else {
            continue;
        };
        match sessions.all().find(|it| it.address().name == name) {
            Some(open) => check_step(task, &row, open).await?,
            None => match task.connect(name).await {
                Ok(mut target) => {
                    check_step(task, &row, &mut target).await?;
                    target.close().await;
                }
                Err(cause) if cause.is_temporary() => return Err(cause),
                Err(cause) => unless_disposed_of(task, position, cause).await?,
            },
        }
        if step.when == When::Success {
            add_forerunners(job, position, vouched_for);
        }
    }
    Ok(())
}

/// Before a run is called complete once more. A database that cannot be asked is passed over.
pub(crate) async fn check_still_whole(store: &Store, id: RunId, file: &JobFile) -> Result<()> {
    let found = look_for_loss(store, id, file).await;
    // Asked afterwards, since `prune` may begin at any moment, and takes the ledger's rows first.
    if found.is_err() && store.run_row(id).await?.is_being_pruned {
        return Ok(());
    }
    found
}

async fn look_for_loss(store: &Store, id: RunId, file: &JobFile) -> Result<()> {
    let run = store.run(id).await?;
    let job = BoundJob {
        file: file.clone(),
        ..(*run.job).clone()
    };
    let mut targets = BTreeMap::new();
    let rows = store.steps(id).await?;
    for (position, (step, row)) in run.job.job().steps.iter().zip(&rows).enumerate() {
        let is_known = row.state == StepState::Completed && row.names_its_plan();
        let Some(name) = step.ledger().filter(|_| is_known) else {
            continue;
        };
        if !targets.contains_key(name) {
            let opening = async { Database::open(&job.address(name)?, &Notice::default()).await };
            targets.insert(name, opening.await.ok());
        }
        let Some(Some(target)) = targets.get_mut(name) else {
            continue;
        };
        let mut ledger = StepLedger {
            target,
            run: &run,
            step: row.id,
            name: &row.name,
        };
        let kept = ledger.what_is_kept(store, step).await;
        let loss = ledger.has_lost_work();
        match kept {
            Ok(Kept::All) | Err(_) => {}
            Ok(Kept::Some) => return Err(loss),
            Ok(Kept::Nothing) => {
                let may_be_disposed_of = has_command_run_since(run.job.job(), &rows, position)
                    && !run.ledger().has_earlier_run(target).await?;
                if !may_be_disposed_of {
                    bail!(
                        Permanent[TargetBehind],
                        "{loss}. But if only {} has been emptied, the run is complete, and a \
                         rewind would write its rows twice",
                        ledger::TABLE
                    );
                }
                tracing::warn!("unless a later command has removed it: {loss}");
            }
        }
    }
    for target in targets.into_values().flatten() {
        target.close().await;
    }
    Ok(())
}
