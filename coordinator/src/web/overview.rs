//! The views of the whole deployment.

use axum::extract::State;
use partwise_base::Result;
use partwise_protocol::store::{RunFilter, RunLine, Store};
use partwise_protocol::{RunId, RunState, SetId};
use serde_json::{Value, json};

use super::{Shared, View};
use crate::schedule_status;

const OPEN_RUNS: i64 = 200;
const QUEUED_RUNS: i64 = 20;
/// A run's whole status costs a pass over its partitions, so the others are shown as lines.
const IN_FULL: usize = 8;
const OPEN_SETS: usize = 10;
const IN_FULL_OF_A_SET: usize = 2;
const RECENT_OF_A_JOB: i64 = 12;

/// With a few of its failed runs, and of those that are active.
async fn open_set(store: &Store, set: SetId) -> Result<Value> {
    let failed = RunFilter {
        set: Some(set),
        state: Some(RunState::Failed),
        only_open: true,
        ..RunFilter::default()
    };
    let failed = store.run_lines(failed, IN_FULL_OF_A_SET as i64).await?;
    let mut runs: Vec<RunId> = failed.iter().map(|run| run.id).collect();
    runs.extend(store.due_members(set).await?.iter().take(IN_FULL_OF_A_SET));
    Ok(json!({ "set": store.set_status(set).await?, "runs": store.statuses(runs).await? }))
}

pub async fn overview(State(site): Shared) -> View {
    let store = site.store();
    site.view(async {
        let open = RunFilter {
            only_open: true,
            only_outside_sets: true,
            ..RunFilter::default()
        };
        // Apart, so that a long queue cannot push out the run that it waits for.
        let mut lines = Vec::new();
        for (queued, most) in [(false, OPEN_RUNS), (true, QUEUED_RUNS)] {
            let filter = RunFilter {
                queued: Some(queued),
                oldest_first: queued,
                ..open
            };
            lines.extend(store.run_lines(filter, most).await?);
        }
        // The latest to have stopped, and the first to have started, for which the others wait.
        let is_running = |run: &&RunLine| run.state == RunState::Running;
        let stopped = lines.iter().filter(|run| !is_running(run)).take(IN_FULL);
        let mut running: Vec<&RunLine> = lines.iter().filter(is_running).collect();
        running.sort_by_key(|run| (!run.stalled, run.queued, run.id));
        let in_full = stopped.chain(running.into_iter().take(IN_FULL));
        let in_full: Vec<RunId> = in_full.map(|run| run.id).collect();
        lines.retain(|run| !in_full.contains(&run.id));

        let open_sets = store.sets_with_open_runs().await?;
        let mut sets = Vec::new();
        for &set in open_sets.iter().take(OPEN_SETS) {
            sets.push(open_set(store, set).await?);
        }
        let shown = (in_full.len() + lines.len()) as i64;
        let has_more = open_sets.len() > sets.len() || store.count_runs(open).await? > shown;
        Ok(json!({
            "runs": store.statuses(in_full).await?,
            "other_runs": lines,
            "sets": sets,
            "has_more": has_more,
            "jobs": store.job_lines(RECENT_OF_A_JOB).await?,
            "schedules": schedule_status::list(store, None).await?,
            "notifications": store.notifications(None).await?,
            "processes": store.workers().await?,
            "lost": store.lost_processes().await?,
        }))
    })
    .await
}

pub async fn processes(State(site): Shared) -> View {
    let store = site.store();
    site.view(async {
        Ok(json!({ "processes": store.workers().await?, "lost": store.lost_processes().await? }))
    })
    .await
}

pub async fn schedules(State(site): Shared) -> View {
    let listing = schedule_status::list(site.store(), None);
    site.view(async { Ok(json!({ "schedules": listing.await? })) })
        .await
}
