//! A database that fails over to a standby which is behind loses its last commits, perhaps of a
//! step that has completed. No later step may build on that, and the run must not complete.
//!
//! What is lost is always the end of the database's history. So if a step's work is all there, so
//! is that of the steps which it had checked when it was planned.

use std::collections::{BTreeMap, BTreeSet};

use partwise_base::Result;
use partwise_job::{Job, When};
use partwise_plan::Sessions;
use partwise_protocol::ledger::StepLedger;
use partwise_protocol::store::StepRow;
use partwise_protocol::{Keeper, StepState};
use partwise_sql::Database;

use crate::step_task::StepTask;

/// Fails unless a database has all that a completed step has written to it.
pub(crate) async fn check_step(
    task: &StepTask,
    row: &StepRow,
    target: &mut Database,
) -> Result<()> {
    let job = task.run.job.job();
    // Format 1 names no plan, and has other rules for which partitions have a row.
    let is_known = row.plan_id().is_some_and(|id| !id.is_empty());
    let Some(position) = job.position(&row.name).filter(|_| is_known) else {
        return Ok(());
    };
    let by_phase = task.store().completed_by_phase(row.id).await?;
    let in_ledger = by_phase
        .into_iter()
        .filter(|(phase, _)| Keeper::of(&job.steps[position], *phase) == Keeper::Ledger);
    let mut ledger = StepLedger {
        target,
        run: &task.run,
        step: row.id,
        name: &row.name,
    };
    ledger.check_kept(in_ledger.map(|it| it.1).sum()).await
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
            None => {
                let mut target = task.connect(name).await?;
                check_step(task, &row, &mut target).await?;
                target.close().await;
            }
        }
        if step.when == When::Success {
            add_forerunners(job, position, vouched_for);
        }
    }
    Ok(())
}
