//! One run for each firing of a cron expression, in the job's zone.

use partwise_base::{Class, Result};
use partwise_job::{JobFile, Params};
use partwise_protocol::store::{NewRun, Schedule, Store};

use crate::cron::{self, Cron};
use crate::launch::identity;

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
    Params::of_command_line(&file.job, &params, due)?;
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
    let params_at = |firing| Params::resolve(&file.job, &schedule.params, cron.now(firing));
    let params = params_at(time)?;
    // A firing is the same run as one that is started by hand with the same values, so that a day
    // is never added twice. A firing whose values repeat has a key of its own.
    let mut key = None;
    if params_at(cron.last_before(time)?)? == params {
        key = Some(format!("schedule {} at {time}", schedule.id));
    }
    let identity = identity(&file.job.name, &params, key.as_deref());
    let run = NewRun {
        file,
        params: &params,
        key: key.as_deref(),
        identity: &identity,
        generation: 1,
        skip: &[],
    };
    match store.fire(schedule, cron.first_after(time)?, run).await? {
        Some(run) => tracing::info!(run = run.0, schedule = schedule.id, "fired for {time}"),
        None => tracing::info!(
            schedule = schedule.id,
            "the firing for {time} has its run already"
        ),
    }
    Ok(())
}
