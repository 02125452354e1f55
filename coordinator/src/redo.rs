//! `run --redo`: a step of an ended run starts over, with all the steps that follow it.

use partwise_base::{Notice, Result, bail, failpoint, suggest};
use partwise_job::{Job, Step};
use partwise_protocol::store::{Reopening, Run, RunRow, Store};
use partwise_protocol::{RunState, StepState};
use partwise_sql::{Database, ledger};

use crate::databases::{self, OtherSource};
use crate::job_changes;
use crate::launch::{self, Launch, Request};

async fn ended_run(store: &Store, request: &Request<'_>) -> Result<RunRow> {
    let identity = launch::identity(&request.file.job.name, request.params, request.key);
    let Some(row) = store.latest_run(&identity).await? else {
        bail!(
            Usage,
            "--redo: this job has no run with these parameters; leave --redo out"
        );
    };
    if !row.has_ended || row.state == RunState::Cancelled {
        bail!(
            Usage,
            "--redo: run {} is {}, and only a completed or failed run can do a step again",
            row.id,
            row.state
        );
    }
    Ok(row)
}

/// The names of a step and of those that follow it.
fn from_step(job: &Job, step: &str) -> Vec<String> {
    let follows = job.follows(|earlier| job.steps[earlier].name == step);
    let names = job.step_names().zip(follows);
    let chosen = names.filter(|(name, follows)| *follows || *name == step);
    chosen.map(|(name, _)| name.into()).collect()
}

async fn what_is_repeated(store: &Store, run: &Run, redone: &[String]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for step in store.status(run.id).await?.steps {
        let has_worked = step.counts.written > 0 || step.state == StepState::Completed;
        if has_worked && redone.contains(&step.name) {
            let mut warning = format!("step {} is done again", step.name);
            let is_replaced =
                |it: &Step| it.name == step.name && (it.replaces_rows() || it.mirrors());
            if step.counts.written > 0 && !run.job.job().steps.iter().any(is_replaced) {
                warning += &format!(
                    "; the {} rows that it has written stay, unless you have taken them out",
                    step.counts.written
                );
            }
            warnings.push(warning);
        }
    }
    Ok(warnings)
}

/// Starting over would load nothing again, and would lose the rejects.
fn check_none_loads_once(run: &Run, redone: &[String]) -> Result<()> {
    for step in &run.job.job().steps {
        let name = &step.name;
        if step.since().is_some() && redone.contains(name) {
            bail!(
                Usage,
                "--redo: step {name} takes each row once. To take some again, move its mark back \
                 with `partwise marks JOB --set {name}=VALUE`, and start a new run"
            );
        }
        if step.is_a_move() && redone.contains(name) {
            bail!(
                Usage,
                "--redo: the rows that step {name} has moved are no longer in its source; a new run \
                 moves those that are"
            );
        }
        if step.once().is_some() && redone.contains(name) {
            bail!(
                Usage,
                "--redo: step {name} loads each file once. To load one again, take out its rows, \
                 use `partwise inbox JOB --forget NAME`, and start a new run"
            );
        }
    }
    Ok(())
}

/// Without its mark, no old plan of a step can commit, and its new one finds no work in the way.
async fn clear_ledgers(store: &Store, run: &Run, redone: &[String]) -> Result<()> {
    for (step, row) in run.job.job().steps.iter().zip(store.steps(run.id).await?) {
        let has_mark = redone.contains(&row.name) && row.layout.is_some();
        let Some(name) = step.ledger().filter(|_| has_mark) else {
            continue;
        };
        let mut target = Database::open(&run.job.address(name)?, &Notice::default()).await?;
        if ledger::exists(&mut target).await? {
            run.ledger().delete_step(&mut target, row.id.0).await?;
        }
        target.close().await;
    }
    Ok(())
}

pub async fn redo(store: &Store, request: &Request<'_>, step: &str) -> Result<Launch> {
    let file = request.file;
    launch::check_skipped(request.file, request.skip)?;
    let row = ended_run(store, request).await?;
    let run = store.run(row.id).await?;
    if run.job.job().position(step).is_none() {
        let advice = suggest(step, run.job.job().step_names());
        bail!(
            Usage,
            "--redo: run {} has no step `{step}`; {advice}",
            row.id
        );
    }
    // The job file may have been given an `after` that it lacked.
    let redone = [from_step(run.job.job(), step), from_step(&file.job, step)].concat();
    check_none_loads_once(&run, &redone)?;
    databases::recognize(store, row.id, Some(file), OtherSource::Refuse).await?;
    launch::check_parameters(&run, file)?;
    let consequences = job_changes::check(store, &run, file, &redone).await?;
    let mut warnings = what_is_repeated(store, &run, &redone).await?;
    warnings.extend(consequences.warnings);
    warnings.extend(launch::other_parameters(&run, request));
    // What was left out stays so, unless it is the very step that is asked for.
    let mut skip = run.skip.clone();
    skip.retain(|name| name != step);
    skip.extend_from_slice(request.skip);

    clear_ledgers(store, &run.with_secrets()?, &redone).await?;
    failpoint::reach("before-redo")?;
    let reopening = Reopening {
        file,
        skip: &skip,
        discard: &consequences.discard,
        replays: &[],
        rewinds: &[],
        redone: &redone,
    };
    store.reopen(&row, reopening).await?;
    Ok(Launch::Continued(row.id, warnings))
}
