//! One run, or one set, for each firing of a cron expression, in the job's zone.

use partwise_base::{Class, Result};
use partwise_job::{Each, JobFile, Params};
use partwise_plan::load_job;
use partwise_protocol::store::{NewRun, NewSet, Schedule, Store};
use partwise_protocol::work_thread;

use crate::cron::{self, Cron};
use crate::launch::identity;
use crate::sets::Fan;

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
    };
    Ok(Schedule {
        id: store.add_schedule(&schedule).await?,
        ..schedule
    })
}

pub async fn fire_due(store: &Store) -> Result<()> {
    for schedule in store.due_schedules().await? {
        match fire(store, &schedule).await {
            Err(cause) if cause.class != Class::Superseded => {
                store
                    .note_schedule_error(schedule.id, &cause.message)
                    .await?
            }
            _ => {}
        }
    }
    Ok(())
}

async fn fire(store: &Store, schedule: &Schedule) -> Result<()> {
    let file = &schedule.file;
    let cron = Cron::parse(&schedule.cron, &file.job.zone)?;
    let time = if schedule.catch_up {
        schedule.due
    } else {
        cron.last_at_or_before(store.now().await?)?
            .max(schedule.due)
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
    let set = Some(set).filter(|_| fan.is_a_set());
    let made = store
        .fire(schedule, cron.first_after(time)?, set, runs.collect())
        .await?;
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
