//! Which run a command means: a new one, or one to go on with.

use partwise_base::{Class, Result, bail, suggest};
use partwise_job::{JobFile, Params};
use partwise_protocol::store::{NewRun, Reopening, Run, RunRow, StepRow, Store};
use partwise_protocol::{RunId, RunState, SetId, StepState};
use uuid::Uuid;

use crate::databases::{self, OtherSource};
use crate::{job_changes, lost_commits};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub file: &'a JobFile,
    pub params: &'a Params,
    pub key: Option<&'a str>,
    pub skip: &'a [String],
    pub repeat: Repeat,
    /// The set that a new run is made in.
    pub set: Option<SetId>,
}

/// What to do if the same job has been run with the same parameters before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    /// Go on with an unfinished run, and leave a completed one alone.
    No,
    /// `--again`: go on with an unfinished run, and repeat a completed one.
    Again,
    /// `--fresh`: cancel an unfinished run, and start over.
    Fresh,
    /// `resume --fresh`: the same, but only in the place of this run, and unless it has completed.
    InPlaceOf(RunId),
}

pub enum Launch {
    New(RunId),
    /// With warnings about what has changed.
    Continued(RunId, Vec<String>),
    AlreadyCompleted(RunId),
    /// An operator paused or cancelled it.
    Stopped(RunId),
    /// This run has been cancelled. Drive it to its end, and launch again.
    Replacing(RunId),
}

impl Launch {
    pub fn run(&self) -> RunId {
        let (Self::New(run)
        | Self::Continued(run, _)
        | Self::AlreadyCompleted(run)
        | Self::Stopped(run)
        | Self::Replacing(run)) = self;
        *run
    }
}

pub fn identity(job: &str, params: &Params, key: Option<&str>) -> String {
    let name = match key {
        Some(key) => serde_json::json!([job, "key", key]),
        None => serde_json::json!([job, "params", params]),
    };
    Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes()).to_string()
}

pub fn check_skipped(file: &JobFile, skip: &[String]) -> Result<()> {
    let job = &file.job;
    if let Some(name) = skip.iter().find(|name| job.position(name).is_none()) {
        let advice = suggest(name, job.step_names());
        bail!(Usage, "--skip: there is no step `{name}`; {advice}");
    }
    Ok(())
}

pub async fn launch(store: &Store, request: &Request<'_>) -> Result<Launch> {
    let Request {
        file,
        params,
        key,
        skip,
        repeat,
        set,
    } = *request;
    check_skipped(file, skip)?;
    let identity = identity(&file.job.name, params, key);
    // With nothing to tell two runs apart, each launch means a new one. A sync is never complete.
    let always_repeats = key.is_none() && (params.0.is_empty() || file.job.is_a_sync());
    // A launch that loses a race to another looks again, and joins the winner's run.
    let mut has_lost_a_race = false;
    let starts_over = matches!(repeat, Repeat::Fresh | Repeat::InPlaceOf(_));
    loop {
        let latest = store.latest_run(&identity).await?;
        if let Repeat::InPlaceOf(old) = repeat {
            check_is_replaceable(old, latest.as_ref())?;
        }
        let is_outdated = match &latest {
            Some(run) if key.is_none() => is_an_outdated_sync(store, run, file).await?,
            _ => false,
        };
        // It is left as it is, so that its rejects can still be replayed.
        let current = latest.as_ref().filter(|_| !is_outdated);
        match current.map(|run| (run, run.state)) {
            Some((run, RunState::Completed))
                if has_lost_a_race || repeat == Repeat::No && !always_repeats =>
            {
                databases::recognize(store, run.id, Some(file), OtherSource::Refuse).await?;
                lost_commits::check_still_whole(store, run.id, file).await?;
                return Ok(Launch::AlreadyCompleted(run.id));
            }
            Some((run, RunState::Cancelled)) if key.is_some() && repeat == Repeat::No => {
                return Ok(Launch::Stopped(run.id));
            }
            Some((run, RunState::Cancelled)) if !run.has_ended => {
                return Ok(Launch::Replacing(run.id));
            }
            None | Some((_, RunState::Completed | RunState::Cancelled)) => {
                let generation = latest.as_ref().map_or(1, |run| run.generation + 1);
                let new = NewRun {
                    file,
                    params,
                    key,
                    identity: &identity,
                    generation,
                    skip,
                    set,
                };
                if let Some(id) = store.create_run(new).await? {
                    return Ok(Launch::New(id));
                }
            }
            Some((run, _)) if starts_over && !has_lost_a_race => {
                store.halt(run.id, RunState::Cancelled).await?;
                return Ok(Launch::Replacing(run.id));
            }
            Some((run, RunState::Paused)) => return Ok(Launch::Stopped(run.id)),
            Some((run, RunState::Running | RunState::Failed)) => {
                match go_on(store, run, request).await {
                    Err(cause) if cause.class == Class::Superseded => {}
                    launched => return launched,
                }
            }
        }
        has_lost_a_race = true;
    }
}

/// For a run that takes the place of another: this process's variables may lead elsewhere.
pub async fn check_same_databases(store: &Store, old: RunId, file: &JobFile) -> Result<()> {
    let warnings = databases::recognize(store, old, Some(file), OtherSource::Accept).await?;
    warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

/// Advice to start over may be followed twice, as by two people who were woken.
fn check_is_replaceable(old: RunId, latest: Option<&RunRow>) -> Result<()> {
    let Some(latest) = latest else {
        bail!(Usage, "run {old} has been pruned; start its job with `run`");
    };
    if latest.id != old {
        let id = latest.id;
        bail!(
            Usage,
            "run {id} has already taken the place of run {old}; see `partwise status {id}`"
        );
    }
    if latest.state == RunState::Completed {
        bail!(
            Usage,
            "run {old} has completed; `run --again` does the work once more"
        );
    }
    Ok(())
}

/// Whether going on with a failed run would only compare again, and leave out what has come since.
async fn is_an_outdated_sync(store: &Store, run: &RunRow, file: &JobFile) -> Result<bool> {
    if run.state != RunState::Failed || !run.has_ended || !file.job.is_a_sync() {
        return Ok(false);
    }
    let steps = store.steps(run.id).await?;
    let takes_rows = |row: &&StepRow| {
        file.job
            .position(&row.name)
            .is_none_or(|at| file.job.steps[at].outlives_its_run())
    };
    Ok(steps
        .iter()
        .filter(takes_rows)
        .all(|row| row.state == StepState::Completed))
}

/// A warning for each step with `since` that a run which goes on will not do again.
async fn completed_marks(store: &Store, run: RunId, file: &JobFile) -> Result<Vec<String>> {
    let has_mark = |name: &str| {
        file.job
            .position(name)
            .is_some_and(|at| file.job.steps[at].since().is_some())
    };
    let steps = store.steps(run).await?.into_iter();
    let done = steps.filter(|row| row.state == StepState::Completed && has_mark(&row.name));
    Ok(done
        .map(|row| {
            format!(
                "step {} has completed, so rows that have come since are left for the next run",
                row.name
            )
        })
        .collect())
}

async fn go_on(store: &Store, row: &RunRow, request: &Request<'_>) -> Result<Launch> {
    databases::recognize(store, row.id, Some(request.file), OtherSource::Refuse).await?;
    let mut warnings = reopen(store, row, Some(request.file), request.skip).await?;
    warnings.extend(other_parameters(&store.run(row.id).await?, request));
    warnings.extend(completed_marks(store, row.id, request.file).await?);
    Ok(Launch::Continued(row.id, warnings))
}

/// A warning, if a run that `--key` names is given other parameters than it has.
pub(crate) fn other_parameters(run: &Run, request: &Request<'_>) -> Option<String> {
    (run.job.params != *request.params).then(|| {
        let kept = run.job.params.to_json();
        format!(
            "run {} keeps its parameters, {kept}; --fresh starts over with others",
            run.id
        )
    })
}

pub(crate) fn check_parameters(run: &Run, file: &JobFile) -> Result<()> {
    let mut names = file.job.params.keys();
    if let Some(name) = names.find(|name| run.job.params.get(name).is_none()) {
        bail!(
            Usage,
            "run {} has no value for the new parameter `{name}`; start over with --fresh",
            run.id
        );
    }
    Ok(())
}

/// Returns warnings about what has changed. Without a file, the stored job goes on.
async fn reopen(
    store: &Store,
    row: &RunRow,
    file: Option<&JobFile>,
    skip: &[String],
) -> Result<Vec<String>> {
    store.bury_dead().await?;
    let run = store.run(row.id).await?;
    let file = file.unwrap_or(&run.job.file);
    let is_unchanged =
        file.without_secrets()? == run.job.file.without_secrets()? && skip == run.skip;
    if is_unchanged && row.state == RunState::Running && store.is_driven(row.id).await? {
        return Ok(Vec::new());
    }
    check_parameters(&run, file)?;
    let consequences = job_changes::check(store, &run, file, &[]).await?;
    let reopening = Reopening {
        file,
        skip,
        discard: &consequences.discard,
        replays: &[],
        rewinds: &[],
        redone: &[],
    };
    store.reopen(row, reopening).await?;
    Ok(consequences.warnings)
}

/// Sets a paused or failed run going again, or the skipped steps of a completed one.
pub async fn resume(
    store: &Store,
    id: RunId,
    file: Option<&JobFile>,
    also_skip: &[String],
) -> Result<Launch> {
    let row = store.run_row(id).await?;
    let run = store.run(id).await?;
    let name = &run.job.job().name;
    if file.is_some_and(|file| file.job.name != *name) {
        bail!(
            Usage,
            "run {id} is of the job {name}, and that file is another"
        );
    }
    check_skipped(file.unwrap_or(&run.job.file), also_skip)?;
    if row.state == RunState::Cancelled {
        return Ok(Launch::Stopped(id));
    }
    let mut skip = run.skip.clone();
    skip.retain(|name| !also_skip.contains(name));
    let mut warnings = databases::recognize(store, id, file, OtherSource::Accept).await?;
    match row.state {
        RunState::Completed if skip.is_empty() => {
            warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            // Without its secrets, a database cannot be asked, and is passed over.
            let stored = run.clone().with_secrets().unwrap_or(run);
            lost_commits::check_still_whole(store, id, file.unwrap_or(&stored.job.file)).await?;
            return Ok(Launch::AlreadyCompleted(id));
        }
        // What --skip left out is for after the run has completed.
        RunState::Completed => skip.clear(),
        _ => {}
    }
    skip.extend_from_slice(also_skip);
    warnings.extend(reopen(store, &row, file, &skip).await?);
    Ok(Launch::Continued(id, warnings))
}
