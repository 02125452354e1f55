//! One run, or one set, for each firing of a cron expression, in the job's zone.

use partwise_base::{Class, Error, Result};
use partwise_job::{Each, JobFile, Params};
use partwise_plan::load_job;
use partwise_protocol::store::{
    Firing, Missed, NewRun, NewSet, RunFilter, RunLine, Schedule, Store,
};
use partwise_protocol::{ProcessId, RunState, work_thread};

use crate::cron::{self, Cron};
use crate::launch::identity;
use crate::notify::{self, Miss};
use crate::schedule_status;
use crate::sets::Fan;

/// Nobody is woken for a firing that an outage holds up for less than this.
const BRIEF_OUTAGE: jiff::SignedDuration = jiff::SignedDuration::from_secs(30);

pub async fn add(
    store: &Store,
    file: JobFile,
    cron: String,
    params: Vec<(String, String)>,
    catch_up: bool,
) -> Result<Schedule> {
    let firings = Cron::parse(&cron, &file.job.zone)?;
    cron::check_has_one_meaning(&cron)?;
    let due = firings.first_after(store.now().await?)?;
    // The values of `each` are those of the day on which it fires.
    let mut job = file.job.clone();
    job.params
        .retain(|name, param| param.each.is_none() || params.iter().any(|it| it.0 == *name));
    Params::of_command_line(&job, &params, due)?;
    let schedule = Schedule {
        id: 0,
        file,
        cron,
        params,
        catch_up,
        due,
        error: None,
        failing_since: jiff::Timestamp::UNIX_EPOCH,
        told: jiff::Timestamp::UNIX_EPOCH,
    };
    store.add_schedule(&schedule).await
}

/// `process` is the first to try whatever notifications come of it.
pub async fn fire_due(store: &Store, process: &ProcessId) -> Result<()> {
    for schedule in store.due_schedules().await? {
        let now = store.now().await?;
        let outcome = match fire(store, &schedule, now, process).await {
            Err(cause) if cause.class != Class::Superseded => {
                note_failure(store, &schedule, now, &cause, process).await
            }
            outcome => outcome,
        };
        match outcome {
            // Another coordinator was faster.
            Err(cause) if cause.class == Class::Superseded => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// The firing stays due, and is tried again and again. Somebody is told once for each that comes.
async fn note_failure(
    store: &Store,
    schedule: &Schedule,
    now: jiff::Timestamp,
    cause: &Error,
    process: &ProcessId,
) -> Result<()> {
    let cron = Cron::parse(&schedule.cron, &schedule.file.job.zone).ok();
    let latest = cron.and_then(|it| it.last_at_or_before(now).ok());
    let firing = latest.unwrap_or(schedule.due).max(schedule.due);
    let has_lasted = schedule.error.is_some() && now >= schedule.failing_since + BRIEF_OUTAGE;
    let is_news = firing > schedule.told && (has_lasted || !cause.is_temporary());
    if !is_news && schedule.error.as_ref() == Some(&cause.message) {
        return Ok(());
    }
    let news = is_news.then(|| {
        let misses = [cannot_start(schedule, firing, cause)];
        (firing, notify::of_miss(&schedule.file, &misses, process))
    });
    store
        .note_schedule_error(schedule, &cause.message, news)
        .await
}

fn cannot_start<'a>(schedule: &'a Schedule, firing: jiff::Timestamp, cause: &Error) -> Miss<'a> {
    Miss {
        schedule,
        firing,
        error: format!("the run for {firing} cannot start: {cause}"),
        advice: schedule_status::advice_for_error(schedule),
        is_a_failure: true,
    }
}

fn never_to_run<'a>(schedule: &'a Schedule, missed: &Missed) -> Miss<'a> {
    Miss {
        schedule,
        firing: missed.last,
        error: schedule_status::describe(missed),
        advice: schedule_status::advice_for_missed(schedule, missed),
        is_a_failure: false,
    }
}

/// The firings before the one that runs, which only `--catch-up` would run too.
fn passed_over(
    schedule: &Schedule,
    cron: &Cron,
    firing: jiff::Timestamp,
) -> Result<Option<Missed>> {
    if firing <= schedule.due {
        return Ok(None);
    }
    // Adding a schedule again clears its error, but not what has been told.
    let usual_cause = match schedule.told >= schedule.due {
        true => "its run could not start until the schedule was added again",
        false => "no coordinator was up, or none could reach the state store",
    };
    Ok(Some(Missed {
        first: schedule.due,
        last: cron.last_before(firing)?.max(schedule.due),
        firings: cron.count(schedule.due, firing),
        cause: schedule.error.clone().unwrap_or(usual_cause.into()),
    }))
}

/// What there is to tell although a firing makes its run: that earlier ones never will, or that the
/// run will not start by itself.
async fn misses<'a>(
    store: &Store,
    schedule: &'a Schedule,
    firing: jiff::Timestamp,
    missed: Option<&Missed>,
) -> Result<Vec<Miss<'a>>> {
    let job = &schedule.file.job;
    let mut misses = Vec::new();
    if job.notify.is_empty() {
        return Ok(misses);
    }
    if let Some(missed) = missed {
        misses.push(never_to_run(schedule, missed));
    }
    if let Err(cause) = schedule.file.clone().with_secrets(load_job) {
        misses.push(cannot_start(schedule, firing, &cause));
    }
    let paused = RunFilter {
        job: Some(&job.name),
        state: Some(RunState::Paused),
        ..RunFilter::default()
    };
    if !job.overlap
        && let Some(RunLine { id, .. }) = store.run_lines(paused, 1).await?.pop()
    {
        misses.push(Miss {
            schedule,
            firing,
            error: format!("the run for {firing} cannot start while run {id} is paused"),
            advice: store.advice_to_resume("Go on with that run", id).await?,
            is_a_failure: false,
        });
    }
    Ok(misses)
}

async fn fire(
    store: &Store,
    schedule: &Schedule,
    now: jiff::Timestamp,
    process: &ProcessId,
) -> Result<()> {
    let file = &schedule.file;
    let cron = Cron::parse(&schedule.cron, &file.job.zone)?;
    let time = if schedule.catch_up {
        schedule.due
    } else {
        cron.last_at_or_before(now)?.max(schedule.due)
    };
    let fan = fan_at(store, schedule, time).await?;
    // A firing is the same run as one that is started by hand with the same values, so that a day
    // is never added twice. A firing whose values repeat has a key of its own, as has a sync's.
    let params_at = |firing| Params::resolve_some(&file.job, &schedule.params, cron.now(firing));
    let mut key = None;
    if file.job.is_a_sync() || params_at(cron.last_before(time)?)? == params_at(time)? {
        key = Some(format!("schedule {} at {time}", schedule.id));
    }
    let keys: Vec<_> = fan
        .combinations
        .iter()
        .map(|it| fan.key_of(key.as_deref(), it))
        .collect();
    let each = || fan.combinations.iter().zip(&keys);
    let identities: Vec<_> = each()
        .map(|(params, key)| identity(&file.job.name, params, key.as_deref()))
        .collect();
    let runs = each()
        .zip(&identities)
        .map(|((params, key), identity)| NewRun {
            file,
            params,
            key: key.as_deref(),
            identity,
            generation: 1,
            skip: &[],
            set: None,
        });
    let set = NewSet {
        job: &file.job,
        identity: &fan.identity(file, key.as_deref()),
        generation: 1,
        title: &fan.title(),
        repeats: false,
    };
    let missed = passed_over(schedule, &cron, time)?;
    let misses = misses(store, schedule, time, missed.as_ref()).await?;
    let firing = Firing {
        next: cron.first_after(time)?,
        set: Some(set).filter(|_| fan.is_a_set()),
        runs: runs.collect(),
        missed,
        notifications: notify::of_miss(file, &misses, process),
    };
    let made = store.fire(schedule, firing).await?;
    match made.first() {
        Some(run) => tracing::info!(run = run.0, schedule = schedule.id, "fired for {time}"),
        None => tracing::info!(
            schedule = schedule.id,
            "the firing for {time} has its run already"
        ),
    }
    Ok(())
}

/// On a thread of its own, since `each` may ask a user's database.
async fn fan_at(store: &Store, schedule: &Schedule, time: jiff::Timestamp) -> Result<Fan> {
    let Schedule {
        file, cron, params, ..
    } = schedule.clone();
    let asks = file
        .job
        .params
        .values()
        .any(|it| matches!(it.each, Some(Each::Query { .. })));
    let fanning = async move || {
        let file = if asks {
            file.with_secrets(load_job)?
        } else {
            file
        };
        let cron = Cron::parse(&cron, &file.job.zone)?;
        Fan::of(&file, &params, &[], cron.now(time)).await
    };
    work_thread::spawn(store.env(), "schedule", fanning)?.await
}
