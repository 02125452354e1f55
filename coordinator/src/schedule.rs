//! One run for each firing of a cron expression, in the job's zone.

use croner::Cron;
use jiff::Timestamp;
use partwise_base::{Class, Result, error};
use partwise_job::{JobFile, Params};
use partwise_protocol::store::{NewRun, Schedule, Store};

use crate::launch::identity;

#[derive(Clone, Copy)]
enum Firing {
    FirstAfter,
    LastAtOrBefore,
}

fn firing(cron: &str, file: &JobFile, time: Timestamp, which: Firing) -> Result<Timestamp> {
    let wrong = |cause| {
        error!(
            Usage,
            "{cron:?} is not a cron expression that fires ({cause}); write it like \"30 2 * * *\""
        )
    };
    let whole = Timestamp::from_second(time.as_second()).unwrap_or(time);
    let cron = cron.parse::<Cron>().map_err(wrong)?;
    let time = whole.to_zoned_datetime(file.job.zone.clone());
    let found = match which {
        Firing::FirstAfter => cron.find_next_occurrence(&time, false),
        Firing::LastAtOrBefore => cron.find_previous_occurrence(&time, true),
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
    let due = firing(&cron, &file, store.now().await?, Firing::FirstAfter)?;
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
    let Schedule { file, cron, .. } = schedule;
    let time = if schedule.catch_up {
        schedule.due
    } else {
        firing(cron, file, store.now().await?, Firing::LastAtOrBefore)?.max(schedule.due)
    };
    let params = Params::resolve(&file.job, &schedule.params, time)?;
    // A firing is the same run as one that is started by hand with the same values, so that a day
    // is never added twice. A firing whose values repeat has a key of its own.
    let just_before = time - jiff::SignedDuration::from_secs(1);
    let previous = firing(cron, file, just_before, Firing::LastAtOrBefore)?;
    let mut key = None;
    if Params::resolve(&file.job, &schedule.params, previous)? == params {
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
    match store
        .fire(schedule, firing(cron, file, time, Firing::FirstAfter)?, run)
        .await?
    {
        Some(run) => tracing::info!(run = run.0, schedule = schedule.id, "fired for {time}"),
        None => tracing::info!(
            schedule = schedule.id,
            "the firing for {time} has its run already"
        ),
    }
    Ok(())
}
