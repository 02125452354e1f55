//! The views of one run, one step and one partition.

use axum::extract::{Path, Query, State};
use partwise_base::{Result, error};
use partwise_job::{Step, Work};
use partwise_protocol::store::{PartitionFilter, StepRow, Store};
use partwise_protocol::{PartitionId, PartitionState, RunId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, View};

const SQUARES: i64 = 96;
/// Each costs a pass over the step's partitions. The step's own view always has one.
const MAPS_OF_A_RUN: usize = 20;
const FAILURES_OF_A_STEP: i64 = 10;
const PARTITIONS_PER_PAGE: usize = 50;
const STINTS: i64 = 300;

#[derive(Deserialize)]
pub struct Choice {
    step: String,
    state: Option<String>,
    after: Option<PartitionId>,
    partition: Option<PartitionId>,
}

pub(super) async fn find_step(store: &Store, run: RunId, name: &str) -> Result<StepRow> {
    let mut steps = store.steps(run).await?.into_iter();
    let step = steps.find(|step| step.name == name);
    step.ok_or_else(|| error!(Usage, "run {run} has no step {name:?}"))
}

fn kind(step: &Step) -> &'static str {
    match step.work {
        Work::Rows(_) => "rows",
        Work::Sql(_) => "sql",
        Work::Assert(_) => "assert",
        Work::Command(_) => "command",
        Work::Set(_) => "set",
    }
}

pub async fn run(State(site): Shared, Path(id): Path<RunId>) -> View {
    let store = site.store();
    site.view(async {
        let run = store.status(id).await?;
        let stored = store.run(id).await?;
        let job = stored.job.job();
        let rows = store.steps(id).await?;
        let mut maps = 0;
        let mut details = Vec::new();
        // By name, since a resume with a changed job file may come between these questions.
        for step in &run.steps {
            let keys = job
                .position(&step.name)
                .map(|position| &job.steps[position]);
            let earlier = keys.iter().flat_map(|keys| &keys.after);
            let after: Vec<&str> = earlier.map(|&it| job.steps[it].name.as_str()).collect();
            let mut groups = Vec::new();
            if step.partitions.total > 1 && maps < MAPS_OF_A_RUN {
                maps += 1;
                groups = store.partition_groups(step.id, SQUARES).await?;
            }
            let mut failed = Vec::new();
            if step.partitions.failed > 0
                && let Some(row) = rows.iter().find(|row| row.id == step.id)
            {
                let filter = PartitionFilter {
                    state: Some(PartitionState::Failed),
                    after: None,
                    limit: FAILURES_OF_A_STEP,
                };
                failed = store.partitions(row, &filter).await?;
            }
            details.push(json!({
                "after": after,
                "when": keys.map(|keys| keys.when),
                "kind": keys.map(kind),
                "groups": groups,
                "failed": failed,
            }));
        }
        let notifications = store.notifications(Some(id)).await?;
        Ok(json!({ "run": run, "details": details, "notifications": notifications }))
    })
    .await
}

pub async fn step(
    State(site): Shared,
    Path(id): Path<RunId>,
    Query(choice): Query<Choice>,
) -> View {
    let store = site.store();
    site.view(async {
        let run = store.status(id).await?;
        let step = find_step(store, id, &choice.step).await?;
        let state = choice.state.as_deref().map(|word| {
            PartitionState::from_word(word)
                .map_err(|_| error!(Usage, "no partition can be {word:?}"))
        });
        let filter = PartitionFilter {
            state: state.transpose()?,
            after: choice.after,
            limit: PARTITIONS_PER_PAGE as i64 + 1,
        };
        let mut partitions = store.partitions(&step, &filter).await?;
        let has_more = partitions.len() > PARTITIONS_PER_PAGE;
        partitions.truncate(PARTITIONS_PER_PAGE);
        let next = partitions
            .last()
            .filter(|_| has_more)
            .map(|it| it.partition);
        Ok(json!({
            "run": run,
            "groups": store.partition_groups(step.id, SQUARES).await?,
            "partitions": partitions,
            "next": next,
            "stints": store.stints(step.id, STINTS).await?,
        }))
    })
    .await
}

pub async fn partition(
    State(site): Shared,
    Path(id): Path<RunId>,
    Query(choice): Query<Choice>,
) -> View {
    let store = site.store();
    site.view(async {
        let run = store.status(id).await?;
        let step = find_step(store, id, &choice.step).await?;
        let wanted = choice.partition.unwrap_or(PartitionId::FIRST);
        let filter = PartitionFilter {
            state: None,
            after: Some(PartitionId(wanted.0.saturating_sub(1))),
            limit: 1,
        };
        let found = store.partitions(&step, &filter).await?.pop();
        let partition = found.filter(|it| it.partition == wanted).ok_or_else(|| {
            error!(
                Usage,
                "step {:?} of run {id} has no partition {wanted}", step.name
            )
        })?;
        Ok::<Value, _>(json!({ "run": run, "partition": partition }))
    })
    .await
}
