//! A job's marks. They lie where its rows do, so this is the one view that asks users' databases.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::{Query, State};
use partwise_base::{Result, error};
use partwise_protocol::status::Advice;
use partwise_protocol::status::advice::job_arguments;
use partwise_protocol::store::{Run, RunFilter, Store};
use partwise_protocol::work_thread;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Shared, View};
use crate::since::{KnownMark, Register};

/// Marks are looked for among the parameters of so many of the latest runs.
const RUNS: i64 = 200;
const MOST_MARKS: usize = 24;
/// For all of them together.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Choice {
    job: String,
}

async fn read_mark(store: &Store, run: &Run, position: usize) -> Result<KnownMark> {
    let job = run.clone().with_secrets()?.job;
    let register = Register {
        store,
        job,
        position,
    };
    register.show().await
}

async fn read_marks(store: Store, job: String) -> Result<Value> {
    let deadline = Instant::now() + ANSWER_WITHIN;
    let filter = RunFilter {
        job: Some(&job),
        ..RunFilter::default()
    };
    let mut seen_params = BTreeSet::new();
    let mut seen_marks = BTreeSet::new();
    let mut marks = Vec::new();
    let mut advice = Vec::new();
    let mut has_more = false;
    for line in store.run_lines(filter, RUNS).await? {
        if !seen_params.insert(line.params.to_string()) {
            continue;
        }
        let run = store.run(line.id).await?;
        let steps = run.job.job().steps.iter().enumerate();
        for (position, step) in steps.filter(|(_, step)| step.since().is_some()) {
            let params = run.job.params_of_source(step)?.to_json();
            if !seen_marks.insert((step.name.clone(), params.to_string())) {
                continue;
            }
            if marks.len() == MOST_MARKS {
                has_more = true;
                break;
            }
            if advice.is_empty() {
                let command = format!("marks {}", job_arguments(&run.job.file, &params));
                advice.push(Advice::new(
                    "To show a mark, or with --set to move it",
                    command,
                ));
            }
            let reading = tokio::time::timeout_at(deadline, read_mark(&store, &run, position));
            let too_slow = |_| Err(error!(Outage, "its database did not answer in time"));
            marks.push(match reading.await.unwrap_or_else(too_slow) {
                Ok(mark) => json!(mark),
                Err(cause) => {
                    json!({ "step": step.name, "params": params, "error": cause.message })
                }
            });
        }
        if has_more {
            break;
        }
    }
    Ok(json!({ "marks": marks, "has_more": has_more, "advice": advice }))
}

pub async fn marks(State(site): Shared, Query(choice): Query<Choice>) -> View {
    let reading = async {
        let store = site.store().clone();
        work_thread::spawn(site.store().env(), "marks", || {
            read_marks(store, choice.job)
        })?
        .await
    };
    site.view_in_turn(&site.marks, reading).await
}
