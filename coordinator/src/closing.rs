//! When a phase has no task left: checks its account, then begins the next or completes the step.

use partwise_base::{Error, Result, bail, failpoint};
use partwise_files::is_in_a_bucket;
use partwise_plan::{Layout, Phase, Scope, Sessions, StepPlan};
use partwise_protocol::ledger::store_behind;
use partwise_protocol::{Counts, Keeper, PartitionId, StepState};
use partwise_sql::Range;

use crate::step_task::StepTask;
use crate::{inbox, lost_commits, moves, planning, rejects_file, sequences, unlogged};

pub async fn close_phase(task: StepTask) -> Result<()> {
    let store = task.store();
    let Some(layout) = &task.row.layout else {
        return Ok(());
    };
    // Files are moved below, and a condition on the step's last update could not take that back.
    let catalogue = store.catalogue_at_end_of_phase(&task.row).await?;
    let plan = StepPlan::restore(&task.run.job, task.position, layout, catalogue).await?;
    check_account(&task, layout).await?;
    unlogged::check_no_crash(&task, &plan).await?;

    // With nothing new there is nothing to publish, not even an empty file.
    let step = task.step();
    let may_idle = step.outlives_its_run() || step.has_an_inbox() && step.writes_files();
    let is_idle = may_idle && store.highest_part(task.row.id).await? < PartitionId::FIRST;
    let next = plan
        .phases()
        .into_iter()
        .find(|phase| *phase > task.row.phase);
    if let Some(next) = next.filter(|_| !is_idle) {
        if step.replaces_rows() {
            check_none_rejected(&task).await?;
        }
        let scopes = planning::later_phase(&task, &plan, next).await?;
        failpoint::reach("before-phase")?;
        store
            .begin_phase(&task.driving, &task.row, next, &scopes)
            .await?;
        return failpoint::reach("after-phase");
    }

    if !store.has_true_rejects(task.row.id).await? {
        let evidence = "its rejects are not the rows that were set aside";
        return Err(store_behind(evidence, &task.row.name));
    }
    warn_of_late_rows(&task, &plan, layout).await?;
    if !is_idle {
        warn_of_unseen_files(&task).await?;
    }
    // Before the step completes, so that a fault in either fails it, and a resume does them again.
    task.retrying(async || rejects_file::publish(&task).await)
        .await?;
    if step.verifies() {
        check_differences(&task).await?;
    }
    task.retrying(async || inbox::move_files(&task).await)
        .await?;
    task.retrying(async || moves::settle_own(&task, &[]).await)
        .await?;
    sequences::count_on(&task, &plan).await?;
    failpoint::reach("before-step-ends")?;
    store.complete_step(&task.driving, &task.row).await?;
    task.announce(StepState::Completed).await;
    failpoint::reach("after-step-ends")?;
    // Only now: until the step has completed, its merge may have to run again.
    if task.step().scans_to_blobs() {
        store.drop_spent_blobs(task.run.id).await?;
        store.clear_scratch(task.run.id, Some(task.row.id)).await?;
    }
    inbox::forget_outputs(&task).await?;
    Ok(())
}

async fn rejected(task: &StepTask) -> Result<i64> {
    let status = task.store().status(task.run.id).await?;
    let step = status.steps.iter().find(|step| step.id == task.row.id);
    Ok(step.ok_or_else(Error::superseded)?.counts.rejected)
}

/// `skip_limit` only lets the scan go on, so that one run shows all the bad rows.
async fn check_none_rejected(task: &StepTask) -> Result<()> {
    let rows = rejected(task).await?;
    if rows == 0 {
        return Ok(());
    }
    task.retrying(async || rejects_file::publish(task).await)
        .await?;
    bail!(
        Permanent[SkipLimit],
        "{rows} rows were rejected, and `replace` needs all of them, so the old rows stay; `partwise \
         rejects {}` lists them",
        task.run.id
    )
}

async fn check_differences(task: &StepTask) -> Result<()> {
    let rows = rejected(task).await?;
    let limit = task.step().skip_limit;
    if rows > limit.into() {
        bail!(
            Permanent[SkipLimit],
            "{rows} rows differ, which is more than skip_limit = {limit}; `partwise rejects {} --csv` \
             is the report",
            task.run.id
        );
    }
    Ok(())
}

/// The phase's partitions must cover the plan, account for every row, and be in the ledger.
async fn check_account(task: &StepTask, layout: &Layout) -> Result<()> {
    let phase = task.row.phase;
    let mut tiling = 0u32;
    let mut completed = 0;
    let mut is_replayed = false;
    let mut unbalanced = None;
    let add = |part, scope: Scope, counts: Counts| {
        tiling = tiling.wrapping_add(scope.tiling());
        completed += 1;
        is_replayed |= scope.is_replay();
        if !counts.balance(task.step()) {
            unbalanced = Some((part, counts));
        }
    };
    task.store().each_completed(task.row.id, phase, add).await?;

    if phase == Phase::Scan && tiling != layout.tiling {
        // The store may have changed since the driver looked, and then this is no fault.
        let left = task.store().unfinished(task.row.id, 0).await?;
        if left.any_pending || left.running > 0 {
            return Err(Error::superseded());
        }
        bail!(
            Permanent,
            "the completed partitions do not tile the plan, so rows may be missing; was the state \
             store edited?"
        );
    }
    let reads_rows = phase == Phase::Scan && task.step().rows().is_some();
    if let Some((part, counts)) = unbalanced.filter(|_| reads_rows) {
        bail!(
            Permanent,
            "partition {part} does not account for every row that it read ({counts:?}); was the \
             state store edited?"
        );
    }
    // The ledger's count is of the whole step, and a scan that wrote rows has its share in that.
    if phase != Phase::Scan && task.step().scans_to_target() {
        let count = |_, _, _| completed += 1;
        task.store()
            .each_completed(task.row.id, Phase::Scan, count)
            .await?;
    }
    // One partition cannot have gone to two databases, and whatever follows the step looks for
    // lost commits. That would be too late for blobs and files, which are let go of here.
    let lets_go = task.step().scans_to_blobs() || task.step().has_an_inbox();
    let needs_a_look = completed > 1 || completed == 1 && lets_go;
    if Keeper::of(task.step(), phase) != Keeper::Ledger || !needs_a_look {
        return Ok(());
    }
    // The rows of the partitions before a replay may have been removed.
    task.check_ledger(async |ledger| match is_replayed {
        true => lost_commits::check_step(task, &task.row, ledger.target).await,
        false => ledger.check_all_done(completed).await,
    })
    .await
}

async fn warn_of_late_rows(task: &StepTask, plan: &StepPlan, layout: &Layout) -> Result<()> {
    // Without an index, the look would cost as much as the step.
    let Some(keyset) = plan.keyset().filter(|keyset| keyset.indexed) else {
        return Ok(());
    };
    let Some(ceiling) = &layout.ceiling else {
        return Ok(());
    };
    let above = Range::default().starting_at(ceiling.clone());
    let counting = async || {
        let mut sessions = Sessions::default();
        sessions
            .open_source(&plan.job, plan.step(), &task.notice)
            .await?;
        if sessions.source.is_none() {
            sessions
                .open_target(&plan.job, plan.step(), &task.notice)
                .await?;
        }
        let count = keyset.count(sessions.partitioned()?, &above).await?;
        sessions.close().await;
        Ok(count)
    };
    let warning = match task.retrying(counting).await {
        Ok(0) => return Ok(()),
        Ok(rows) => {
            format!("{rows} rows arrived above the planned maximum of the key, and were left")
        }
        Err(cause) => format!("could not look for rows above the planned maximum: {cause}"),
    };
    task.store().warn(task.row.id, &warning).await
}

/// A worker writes a file to its own disk, which on a cluster may not be a shared one.
async fn warn_of_unseen_files(task: &StepTask) -> Result<()> {
    if !task.coordinator.transport.is_shared() {
        return Ok(());
    }
    for pattern in task
        .run
        .job
        .output_patterns(task.step())
        .unwrap_or_default()
    {
        if !is_in_a_bucket(&pattern.base) && pattern.list().is_ok_and(|it| it.is_empty()) {
            let warning = format!(
                "a worker wrote {pattern}, and the coordinator cannot see it; is that folder on a \
                 volume that they share?"
            );
            task.store().warn(task.row.id, &warning).await?;
        }
    }
    Ok(())
}
