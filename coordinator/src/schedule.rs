//! One run for each firing of a cron expression, in the job's zone.

use croner::Cron;
use jiff::Timestamp;
use partwise_common::job::{JobFile, Params};
use partwise_common::store::{NewRun, Schedule, Store};
use partwise_common::{Class, Result, error};

use crate::launch::identity;

/// The first firing after a time, or the last at or before it.
fn firing(cron: &str, file: &JobFile, time: Timestamp, forwards: bool) -> Result<Timestamp> {
    let wrong = |cause| {
        error!(
            Usage,
            "{cron:?} is not a cron expression that fires ({cause}); write it like \"30 2 * * *\""
        )
    };
    let whole = Timestamp::from_second(time.as_second()).unwrap_or(time);
    let cron = cron.parse::<Cron>().map_err(wrong)?;
    let time = whole.to_zoned_datetime(file.job.zone()?);
    let found = if forwards {
        cron.find_next_occurrence(&time, false)
    } else {
        cron.find_previous_occurrence(&time, true)
    };
    Ok(found.map_err(wrong)?.timestamp())
}

pub async fn add(
    store: &Store,
    file: JobFile,
    cron: String,
    params: Vec<(String, String)>,
    catch_up: bool,
) -> Result<Schedule> {
    let due = firing(&cron, &file, store.now().await?, true)?;
    Params::resolve(&file.job, &params, due)?;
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
    for schedule in store.schedules(true).await? {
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
    let Schedule { file, cron, .. } = schedule;
    let time = if schedule.catch_up {
        schedule.due
    } else {
        firing(cron, file, store.now().await?, false)?.max(schedule.due)
    };
    let params = Params::resolve(&file.job, &schedule.params, time)?;
    // With parameters, a firing is the same run as one that is started by hand with the same values,
    // so that a day is never added twice. A firing whose values repeat has a key of its own.
    let mut key = None;
    let earlier = Params::resolve(
        &file.job,
        &schedule.params,
        firing(cron, file, time - jiff::SignedDuration::from_secs(1), false)?,
    )?;
    if earlier == params {
        key = Some(format!("schedule {} at {time}", schedule.id));
    }
    let identity = identity(&file.name(), &params, key.as_deref());
    let run = NewRun {
        file,
        params: &params,
        key: key.as_deref(),
        identity: &identity,
        generation: 1,
        skip: &[],
    };
    match store
        .fire(schedule, firing(cron, file, time, true)?, run)
        .await?
    {
        Some(run) => tracing::info!(run, schedule = schedule.id, "fired for {time}"),
        None => tracing::info!(
            schedule = schedule.id,
            "the firing for {time} has its run already"
        ),
    }
    Ok(())
}
