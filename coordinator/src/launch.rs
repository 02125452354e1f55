//! Which run a command means: a new one, or one to go on with.

use partwise_common::job::{JobFile, Params, suggest};
use partwise_common::store::{NewRun, Reopening, RunRow, RunState, StepState, Store};
use partwise_common::{Class, Result, bail};
use uuid::Uuid;

use crate::job_changes;

pub struct Request<'a> {
    pub file: &'a JobFile,
    pub params: &'a Params,
    pub key: Option<&'a str>,
    pub skip: &'a [String],
    pub again: bool,
    pub fresh: bool,
}

pub enum Launch {
    New(i64),
    /// With warnings about what has changed.
    Continued(i64, Vec<String>),
    AlreadyCompleted(i64),
    /// An operator paused or cancelled it.
    Stopped(i64),
    /// `--fresh` has cancelled this run. Drive it to its end, and launch again.
    Replacing(i64),
}

pub fn identity(job: &str, params: &Params, key: Option<&str>) -> String {
    let name = match key {
        Some(key) => serde_json::json!([job, "key", key]),
        None => serde_json::json!([job, "params", params]),
    };
    Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes()).to_string()
}

pub async fn launch(store: &Store, request: &Request<'_>) -> Result<Launch> {
    let Request {
        file,
        params,
        key,
        skip,
        ..
    } = *request;
    if let Some(name) = skip.iter().find(|name| file.job.position(name).is_none()) {
        bail!(
            Usage,
            "--skip: there is no step `{name}`; {}",
            suggest(name, file.job.steps.iter().map(|step| step.name.as_str()))
        );
    }
    let identity = identity(&file.name(), params, key);
    let repeats = key.is_none() && params.0.is_empty();
    // A launch that loses a race to another looks again, and joins the winner's run.
    let mut raced = false;
    loop {
        let latest = store.latest_run(&identity).await?;
        match latest.as_ref().map(|run| (run, run.state)) {
            Some((run, RunState::Completed))
                if raced || !(repeats || request.again || request.fresh) =>
            {
                return Ok(Launch::AlreadyCompleted(run.id));
            }
            Some((run, RunState::Cancelled))
                if key.is_some() && !request.again && !request.fresh =>
            {
                return Ok(Launch::Stopped(run.id));
            }
            Some((run, RunState::Cancelled)) if !run.settled => {
                return Ok(Launch::Replacing(run.id));
            }
            None | Some((_, RunState::Completed | RunState::Cancelled)) => {
                let generation = latest.as_ref().map_or(1, |run| run.generation + 1);
                if let Some(id) = store
                    .create_run(NewRun {
                        file,
                        params,
                        key,
                        identity: &identity,
                        generation,
                        skip,
                    })
                    .await?
                {
                    return Ok(Launch::New(id));
                }
            }
            Some((run, _)) if request.fresh && !raced => {
                store.halt(run.id, RunState::Cancelled).await?;
                return Ok(Launch::Replacing(run.id));
            }
            Some((run, RunState::Paused)) => return Ok(Launch::Stopped(run.id)),
            Some((run, _)) => match reopen(store, run, Some(file), skip).await {
                Err(cause) if cause.class == Class::Superseded => {}
                warnings => {
                    let mut warnings = warnings?;
                    let kept = store.run(run.id).await?.params;
                    if kept != *params {
                        warnings.push(format!(
                            "run {} keeps its parameters, {}; --fresh starts over with others",
                            run.id,
                            kept.to_json()
                        ));
                    }
                    return Ok(Launch::Continued(run.id, warnings));
                }
            },
        }
        raced = true;
    }
}

async fn reopen(
    store: &Store,
    row: &RunRow,
    file: Option<&JobFile>,
    skip: &[String],
) -> Result<Vec<String>> {
    store.bury_dead().await?;
    let run = store.run(row.id).await?;
    let file = file.unwrap_or(&run.file);
    let unchanged = file.to_stored()? == run.file.to_stored()? && skip == run.skip;
    if unchanged && row.state == RunState::Running && store.is_driven(row.id).await? {
        return Ok(Vec::new());
    }
    if let Some(name) = file
        .job
        .params
        .keys()
        .find(|name| run.params.get(name).is_none())
    {
        bail!(
            Usage,
            "run {} has no value for the new parameter `{name}`; start over with --fresh",
            run.id
        );
    }
    let mending = job_changes::check(store, &run, file).await?;
    store
        .reopen(
            row,
            Reopening {
                file,
                skip,
                discard: &mending.discard,
            },
        )
        .await?;
    Ok(mending.warnings)
}

/// Sets a paused or failed run going again, or the skipped steps of a completed one.
pub async fn resume(store: &Store, id: i64, file: Option<&JobFile>) -> Result<Launch> {
    let row = store.run_row(id).await?;
    let run = store.run(id).await?;
    if file.is_some_and(|file| file.name() != run.file.name()) {
        bail!(
            Usage,
            "run {id} is of the job {}, and that file is another",
            run.file.name()
        );
    }
    match row.state {
        RunState::Cancelled => Ok(Launch::Stopped(id)),
        RunState::Completed if run.skip.is_empty() => Ok(Launch::AlreadyCompleted(id)),
        // What --skip left out is for after the run has completed.
        RunState::Completed => Ok(Launch::Continued(id, reopen(store, &row, file, &[]).await?)),
        _ => Ok(Launch::Continued(
            id,
            reopen(store, &row, file, &run.skip).await?,
        )),
    }
}

/// Makes partitions of a run's rejects and sets it going. Returns how many rows will be tried.
pub async fn replay(store: &Store, id: i64) -> Result<usize> {
    let row = store.run_row(id).await?;
    let run = store.run(id).await?;
    let status = store.status(id).await?;
    if !matches!(row.state, RunState::Completed | RunState::Failed) {
        bail!(
            Usage,
            "run {id} is {}; only the rejects of a completed or failed run can be replayed",
            row.state.word()
        );
    }
    let steps = store.steps(id).await?;
    let rejecting = || {
        steps
            .iter()
            .zip(&run.file.job.steps)
            .zip(&status.steps)
            .filter(|(_, status)| status.counts.rejected > 0)
            .map(|(step, _)| step)
    };
    for (row, step) in rejecting() {
        if step.merges() {
            bail!(
                Usage,
                "step {} writes aggregates or a file, which a replay cannot add to; mend the rows and use `run --again`",
                step.name
            );
        }
        if row.state != StepState::Completed {
            bail!(
                Usage,
                "step {} has not completed; `partwise resume {id}` first",
                step.name
            );
        }
    }
    let mut rows = 0;
    for (step, _) in rejecting() {
        rows += store.plan_replay(id, step.id).await?;
    }
    if rows > 0 {
        store
            .reopen(
                &store.run_row(id).await?,
                Reopening {
                    file: &run.file,
                    skip: &run.skip,
                    discard: &[],
                },
            )
            .await?;
    }
    Ok(rows)
}
