//! The views of many runs: a job, a set, and the list of all.

use axum::extract::{Path, Query, State};
use partwise_base::{Result, bail, error};
use partwise_protocol::status::Advice;
use partwise_protocol::status::advice::quoted_path;
use partwise_protocol::store::{RunFilter, Store};
use partwise_protocol::{RunId, RunState, SetId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, View};
use crate::schedule_status;

const RUNS_PER_PAGE: usize = 50;
const RUNS_IN_CHART: i64 = 60;
const CELLS_PER_PAGE: usize = 1000;
const SETS_OF_A_JOB: i64 = 10;
const OPEN_IN_FULL: i64 = 3;

#[derive(Default, Deserialize)]
pub struct Choice {
    job: Option<String>,
    /// A run's state, or `open`.
    state: Option<String>,
    after: Option<RunId>,
}

impl Choice {
    fn filter(&self) -> Result<RunFilter<'_>> {
        let word = self.state.as_deref();
        let state = word.filter(|word| *word != "open").map(|word| {
            RunState::from_word(word).map_err(|_| error!(Usage, "no run can be {word:?}"))
        });
        Ok(RunFilter {
            job: self.job.as_deref(),
            state: state.transpose()?,
            only_open: word == Some("open"),
            after: self.after,
            ..RunFilter::default()
        })
    }
}

/// `next` is where the following page begins, if there is one.
async fn page_of_runs(store: &Store, filter: RunFilter<'_>, size: usize) -> Result<Value> {
    let mut runs = store.run_lines(filter, size as i64 + 1).await?;
    let next = (runs.len() > size).then(|| runs[size - 1].id);
    runs.truncate(size);
    let all = RunFilter {
        after: None,
        ..filter
    };
    Ok(json!({ "runs": runs, "next": next, "total": store.count_runs(all).await? }))
}

async fn set_with_runs(store: &Store, set: SetId, choice: &Choice) -> Result<Value> {
    let filter = RunFilter {
        set: Some(set),
        oldest_first: true,
        ..choice.filter()?
    };
    Ok(json!({
        "set": store.set_status(set).await?,
        "page": page_of_runs(store, filter, CELLS_PER_PAGE).await?,
    }))
}

pub async fn runs(State(site): Shared, Query(choice): Query<Choice>) -> View {
    site.view(async { page_of_runs(site.store(), choice.filter()?, RUNS_PER_PAGE).await })
        .await
}

pub async fn set(State(site): Shared, Path(id): Path<SetId>, Query(choice): Query<Choice>) -> View {
    site.view(set_with_runs(site.store(), id, &choice)).await
}

pub async fn job(State(site): Shared, Query(choice): Query<Choice>) -> View {
    let store = site.store();
    site.view(async {
        let name = choice.job.as_deref().unwrap_or_default();
        let all = RunFilter {
            job: Some(name),
            ..RunFilter::default()
        };
        let recent = store.run_lines(all, RUNS_IN_CHART).await?;
        let schedules = schedule_status::list(store, Some(name)).await?;
        if recent.is_empty() && schedules.is_empty() {
            bail!(Usage, "there is no job {name:?} in this state store");
        }
        let mut has_marks = false;
        let mut advice = Vec::new();
        if let Some(latest) = recent.first() {
            let file = &store.run(latest.id).await?.job.file;
            has_marks = file.job.steps.iter().any(|step| step.since().is_some());
            if file.job.steps.iter().any(|step| step.once().is_some()) {
                let command = format!("inbox {}", quoted_path(&file.path));
                advice.push(Advice::new("See the files that it has loaded", command));
            }
        }
        let set_ids = store.sets_of(name, SETS_OF_A_JOB).await?;
        let mut sets = Vec::new();
        for &set in &set_ids {
            sets.push(store.set_status(set).await?);
        }
        let latest_set = match set_ids.first() {
            Some(&set) => set_with_runs(store, set, &Choice::default()).await?,
            None => Value::Null,
        };
        let open = RunFilter {
            only_open: true,
            ..all
        };
        let latest_open = store.run_lines(open, OPEN_IN_FULL).await?;
        let latest_open = latest_open.iter().map(|run| run.id).collect();
        Ok(json!({
            "name": name,
            "recent": recent,
            "open": store.count_runs(open).await?,
            "latest_open": store.statuses(latest_open).await?,
            "history": page_of_runs(store, choice.filter()?, RUNS_PER_PAGE).await?,
            "schedules": schedules,
            "sets": sets,
            "latest_set": latest_set,
            "has_marks": has_marks,
            "advice": advice,
        }))
    })
    .await
}
