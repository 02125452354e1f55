//! How steps and runs end: the closing account, the last fence, and the ledger's clean-up.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use partwise_common::database::{Database, Notice, ledger};
use partwise_common::plan::{Plan, Sessions};
use partwise_common::progress::{Range, Scope};
use partwise_common::store::{Held, Run, RunState, StepRow, StepState, Store};
use partwise_common::tenure::{stale_tokens, take_over};
use partwise_common::{Class, Result, bail, failpoint};

use crate::step_task::StepTask;

/// How long the owners of a stopping step's partitions get to end their chunks by themselves.
const GRACE: Duration = Duration::from_secs(1);
const FENCED_AT_ONCE: usize = 500;

/// Completes a step whose partitions all have, or gives it its merge first.
pub async fn close(task: StepTask, merges: bool) -> Result<()> {
    let store = task.coordinator.store();
    let step = task.step.id;
    let completed = check_account(&task).await?;
    if merges && store.add_merge(step).await? {
        return Ok(());
    }
    task.persist(async || check_ledger(&task, completed).await)
        .await?;
    match task.persist(async || late_rows(&task).await).await {
        Ok(0) => {}
        Ok(rows) => {
            store
                .warn(
                    step,
                    &format!(
                        "{rows} rows arrived above the planned maximum of the key, and were left"
                    ),
                )
                .await?
        }
        Err(cause) => {
            store
                .warn(
                    step,
                    &format!("could not look for rows above the planned maximum: {cause}"),
                )
                .await?
        }
    }
    failpoint::reach("before-step-ends")?;
    store.drop_partials(step).await?;
    task.move_to(StepState::Completed, None).await
}

/// Returns how many partitions the ledger must know. A replay's run has cleared those before it.
async fn check_account(task: &StepTask) -> Result<i64> {
    let has_rows = task.run.file.job.steps[task.position].read.is_some();
    let mut tiling = 0u32;
    let mut unbalanced = None;
    let mut completed = Some(0);
    let each = |part, scope: Scope, counts: partwise_common::progress::Counts| {
        tiling = tiling.wrapping_add(scope.tiling());
        completed = completed
            .filter(|_| !matches!(scope, Scope::Replay(_)))
            .map(|count| count + 1);
        if has_rows && part > 0 && !counts.balance() {
            unbalanced = Some((part, counts));
        }
    };
    task.coordinator.store().account(task.step.id, each).await?;
    if task
        .step
        .layout
        .as_ref()
        .is_some_and(|layout| layout.tiling != tiling)
    {
        bail!(
            Permanent,
            "the completed partitions do not tile the plan, so rows may be missing; was the state store edited?"
        );
    }
    if let Some((part, counts)) = unbalanced {
        bail!(
            Permanent,
            "partition {part} does not account for every row that it read ({counts:?}); was the state store edited?"
        );
    }
    Ok(completed.unwrap_or(0))
}

async fn check_ledger(task: &StepTask, completed: i64) -> Result<()> {
    let run = &task.run;
    let job = &task.run.file.job;
    let Some(name) = job
        .target(&job.steps[task.position])
        .filter(|_| completed > 1)
    else {
        return Ok(());
    };
    let mut target = Database::open(&run.address(name, None)?, &task.notice).await?;
    let known = ledger::completed(&mut target, run, task.step.id).await?;
    target.close().await;
    if known < completed {
        bail!(
            Permanent,
            "database {name} holds the work of only {known} of {completed} partitions. Was it restored, or is its URL \
             not the same for every process and try? Check what it holds, then start over with --fresh"
        );
    }
    Ok(())
}

async fn late_rows(task: &StepTask) -> Result<u64> {
    let Some(layout) = task
        .step
        .layout
        .as_ref()
        .filter(|layout| layout.ceiling.is_some())
    else {
        return Ok(0);
    };
    let mut sessions = Sessions::default();
    sessions
        .open(
            &task.run,
            &task.run.file.job.steps[task.position],
            &task.notice,
        )
        .await?;
    let plan = Plan::compile(task.run.clone(), task.position, Some(layout), &mut sessions).await?;
    let above = Range {
        from: layout.ceiling.clone(),
        ..Range::default()
    };
    // Without an index, the look would cost as much as the step.
    let count = match plan.keyset().filter(|keyset| keyset.indexed) {
        Some(keyset) => keyset.count(sessions.walked()?, &above).await?,
        None => 0,
    };
    sessions.close().await;
    Ok(count)
}

/// A step has failed or is cancelled only once none of its chunks can commit any more.
pub async fn seal(task: StepTask, state: StepState) -> Result<()> {
    let store = task.coordinator.store();
    let step = task.step.id;
    let began = Instant::now();
    while began.elapsed() < GRACE && store.unfinished(step, 0).await?.running > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let seized = store.seize(&task.driving, step).await?;
    failpoint::reach("before-seal")?;
    for parts in seized.chunks(FENCED_AT_ONCE) {
        // A step that has failed for an outage has waited long enough.
        let patient = !task.step.waited_out;
        let fenced = if patient {
            task.persist(async || fence(&task, parts.to_vec()).await)
                .await
        } else {
            fence(&task, parts.to_vec()).await
        };
        match fenced {
            Err(cause) if cause.class == Class::Superseded => return Err(cause),
            Err(cause) => {
                store
                    .warn(
                        step,
                        &format!(
                            "its ledger could not be fenced, so its counts may be a chunk behind: {cause}"
                        ),
                    )
                    .await?;
                break;
            }
            Ok(()) => {}
        }
    }
    task.move_to(state, None).await
}

async fn fence(task: &StepTask, mut parts: Vec<Held>) -> Result<()> {
    let run = &task.run;
    let job = &task.run.file.job;
    let step = &job.steps[task.position];
    if let Some(name) = job.target(step) {
        let mut target = Database::open(&run.address(name, None)?, &task.notice).await?;
        take_over(&mut target, run, &mut parts).await?;
        target.close().await;
    }
    if let Some(name) = job.source(step).filter(|_| step.sql.is_none())
        && let Ok(mut source) = Database::open(&run.address(name, None)?, &task.notice).await
    {
        for token in stale_tokens(&parts) {
            source.evict(&format!("{token} read")).await?;
        }
        source.close().await;
    }
    for held in &parts {
        task.coordinator.store().adopt(held).await?;
    }
    Ok(())
}

async fn clear_ledgers(store: &Store, run: &Run, notice: &Notice) -> Result<()> {
    let job = &run.file.job;
    let steps = store.steps(run.id).await?;
    let begun = job
        .steps
        .iter()
        .zip(&steps)
        .filter(|(_, row)| row.layout.is_some());
    for name in begun
        .filter_map(|(step, _)| job.target(step))
        .collect::<BTreeSet<_>>()
    {
        let mut database = Database::open(&run.address(name, None)?, notice).await?;
        ledger::clear(&mut database, run).await?;
        database.close().await;
    }
    Ok(())
}

pub async fn end_run(task: StepTask, from: RunState, to: RunState) -> Result<()> {
    let store = task.coordinator.store();
    // A failed run goes on from its ledger, and so does a step that was skipped after it had begun.
    let unfinished = |step: &StepRow| {
        task.run.skip.contains(&step.name)
            && step.state == StepState::Skipped
            && step.layout.is_some()
    };
    if to == RunState::Cancelled
        || to == RunState::Completed && !store.steps(task.run.id).await?.iter().any(unfinished)
    {
        failpoint::reach("before-clean-up")?;
        store.touch(&task.driving).await?;
        let clear = async || clear_ledgers(store, &task.run, &task.notice).await;
        if let Err(cause) = if to == RunState::Completed {
            task.persist(clear).await
        } else {
            clear().await
        } {
            store
                .warn(
                    task.step.id,
                    &format!(
                        "the run's rows are still in {}; `partwise prune` removes them: {cause}",
                        ledger::TABLE
                    ),
                )
                .await?;
        }
        failpoint::reach("after-clean-up")?;
    }
    store.end_run(&task.driving, from, to).await?;
    task.coordinator.heartbeat.trouble.set(None);
    tracing::info!(run = task.run.id, "run {}", to.word());
    Ok(())
}

/// Removes an ended run with its partials, rejects and ledger rows.
pub async fn prune(store: &Store, run: i64) -> Result<()> {
    let (mut run, status) = (store.run(run).await?, store.status(run).await?);
    let uncleared = status
        .steps
        .iter()
        .flat_map(|step| &step.warnings)
        .any(|warning| warning.contains(ledger::TABLE));
    if status.state == RunState::Failed.word() || uncleared || !run.skip.is_empty() {
        // Cancelled first, so that nobody resumes a run whose ledger is going.
        store.cancel_ended(run.id).await?;
        run.file.restore_secrets()?;
        clear_ledgers(store, &run, &Notice::default()).await?;
    }
    store.delete_run(run.id).await
}
