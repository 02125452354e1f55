//! `partwise schedule`.

use partwise_base::{Result, bail};
use partwise_coordinator::schedule;
use partwise_coordinator::schedule_status::{self, ScheduleStatus, firings};
use partwise_plan::load_job;
use partwise_protocol::store::Store;

use super::arguments::ScheduleCommand;
use super::describe;
use super::listing::Listing;
use super::output::{print, say};

const COLUMNS: [&str; 8] = [
    ">id",
    "job",
    "cron",
    "timezone",
    "parameters",
    "next",
    "last missed",
    "error",
];

fn overdue(schedule: &ScheduleStatus) -> String {
    format!(
        "{} overdue since {}",
        firings(schedule.overdue),
        schedule.next
    )
}

fn row(schedule: &ScheduleStatus) -> Vec<String> {
    let params = schedule.params.iter();
    let params: Vec<String> = params
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let missed = schedule.missed.first().map(schedule_status::describe);
    vec![
        schedule.id.to_string(),
        schedule.job.clone(),
        schedule.cron.clone(),
        schedule.timezone.clone(),
        params.join(" "),
        match schedule.overdue {
            0 => schedule.next.clone(),
            _ => overdue(schedule),
        },
        missed.unwrap_or_default(),
        schedule.error.clone().unwrap_or_default(),
    ]
}

/// For one that is overdue, or cannot fire.
pub fn say_trouble(schedule: &ScheduleStatus) {
    let trouble = match &schedule.error {
        Some(cause) => format!("cannot start its run: {cause}"),
        None => format!("has {}", overdue(schedule)),
    };
    say(format!(
        "warning: schedule {} of {} {trouble}",
        schedule.id, schedule.job
    ));
    schedule.advice.iter().map(describe::advice).for_each(say);
}

pub async fn schedule(store: &Store, command: ScheduleCommand) -> Result<()> {
    match command {
        ScheduleCommand::Add {
            job,
            cron,
            catch_up,
        } => {
            let added =
                schedule::add(store, load_job(&job.job)?, cron, job.params, catch_up).await?;
            print(format!(
                "schedule {} first fires at {}, if a coordinator is up",
                added.id, added.due
            ));
        }
        ScheduleCommand::Remove { schedule } => match store.remove_schedule(&schedule).await? {
            0 => bail!(
                Usage,
                "there is no schedule {schedule}; `partwise schedule list` shows them"
            ),
            count => print(format!("schedules removed: {count}")),
        },
        ScheduleCommand::List { format } => {
            let all = schedule_status::list(store, None).await?;
            Listing::new(format, &COLUMNS, row).print_all(&all, "there are no schedules");
            if !format.json {
                let advice = all.iter().flat_map(|schedule| &schedule.advice);
                advice.map(describe::advice).for_each(say);
            }
        }
    }
    Ok(())
}
