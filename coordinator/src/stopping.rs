//! A step has failed, or is cancelled or skipped, only once none of its chunks can commit any more.

use std::time::Duration;

use partwise_base::{Class, Code, Result, bail, failpoint};
use partwise_plan::Phase;
use partwise_protocol::ledger::Session;
use partwise_protocol::store::Held;
use partwise_protocol::{Keeper, StepState};
use tokio::time::Instant;

use crate::step_task::StepTask;
use crate::{inbox, moves, stopped_publishing};

/// How long the owners of a stopping step's partitions get to end their chunks by themselves.
const GRACE: Duration = Duration::from_secs(1);
const FENCED_AT_ONCE: usize = 500;

/// Takes over the step's partitions as a new owner would, and then does no work.
pub async fn stop(task: StepTask, state: StepState) -> Result<()> {
    let store = task.store();
    let step = task.row.id;
    let began = Instant::now();
    while began.elapsed() < GRACE && store.unfinished(step, 0).await?.running > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let keeper = Keeper::of(task.step(), task.row.phase);
    let seized = store.seize(&task.driving, step, keeper).await?;
    failpoint::reach("after-seize")?;
    // A step that has failed for an outage has waited long enough, and one may be skipped just
    // because its database is down.
    let tries_once = task.row.error_code == Some(Code::WaitedOut) || state == StepState::Skipped;
    let mut all_fenced = Vec::new();
    for parts in seized.chunks(FENCED_AT_ONCE) {
        let fenced = if tries_once {
            fence(&task, keeper, parts.to_vec()).await
        } else {
            task.retrying(async || fence(&task, keeper, parts.to_vec()).await)
                .await
        };
        match fenced {
            Ok(parts) => all_fenced.extend(parts),
            Err(cause) if cause.class == Class::Superseded => return Err(cause),
            Err(cause) => {
                store.warn_unfenced(step, &cause).await?;
                break;
            }
        }
    }
    let settling = async || moves::settle_own(&task, &all_fenced).await;
    let settled = match tries_once {
        true => settling().await,
        false => task.retrying(settling).await,
    };
    if let Err(cause) = settled {
        let warning = format!(
            "the rows of its last chunks may be in both tables until the next run: {cause}"
        );
        store.warn(step, &warning).await?;
    }
    if task.row.phase == Phase::Publish && task.step().writes_files() {
        // A file has no ledger. A worker that is past its last check is stopped by the loss of its
        // draft.
        let stopping = async {
            let drafts = task
                .run
                .job
                .discard_output_drafts(task.step(), &task.run.uuid)?;
            stopped_publishing::settle(&task, drafts).await?;
            inbox::settle_if_published(&task).await
        };
        if let Err(cause) = stopping.await {
            let warning = format!(
                "its files could not be seen to, so a frozen worker might still publish one: {cause}"
            );
            store.warn(step, &warning).await?;
        }
    }
    task.move_to(state, None).await
}

/// Returns the partitions with their true checkpoints.
async fn fence(task: &StepTask, keeper: Keeper, mut parts: Vec<Held>) -> Result<Vec<Held>> {
    let seized = parts.len();
    if let Some(name) = task.step().ledger().filter(|_| keeper == Keeper::Ledger) {
        let mut target = task.connect(name).await?;
        Session::Target.evict_earlier(&mut target, &parts).await?;
        let plan_id = task.row.plan_id().unwrap_or_default();
        parts = task.ledger(&mut target).fence(plan_id, parts).await?;
        target.close().await;
    }
    // A read can commit nothing, so a source that is out of reach holds nothing up.
    if let Some(name) = task.step().source()
        && let Ok(mut source) = task.connect(name).await
    {
        Session::Source.evict_earlier(&mut source, &parts).await?;
        source.close().await;
    }
    for held in &mut parts {
        task.store().adopt(held).await?;
    }
    if parts.len() < seized {
        bail!(
            Permanent[StoreBehind],
            "it has an owner that the state store does not know of"
        );
    }
    Ok(parts)
}
