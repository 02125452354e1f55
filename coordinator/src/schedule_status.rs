//! How the schedules stand, for operators.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use partwise_base::Result;
use partwise_job::Params;
use partwise_protocol::status::Advice;
use partwise_protocol::status::advice::{flag, job_arguments, quoted};
use partwise_protocol::store::{Missed, Schedule, Store};
use serde::Serialize;

use crate::cron::{Cron, MOST_COUNTED};

/// A coordinator that is up fires well within this.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_secs(3);
const UPCOMING: usize = 3;

/// Its JSON is a promise to users.
#[derive(Serialize)]
pub struct ScheduleStatus {
    pub id: i64,
    pub job: String,
    pub cron: String,
    pub timezone: String,
    pub params: BTreeMap<String, String>,
    pub catch_up: bool,
    /// The first firing that has made no run yet. It is in the past while any is overdue.
    pub next: String,
    /// The next few that are still to come.
    pub upcoming: Vec<String>,
    /// How many firings have come and made no run yet.
    pub overdue: i64,
    /// Newest first.
    pub missed: Vec<Missed>,
    pub error: Option<String>,
    pub advice: Vec<Advice>,
}

fn arguments(schedule: &Schedule) -> String {
    let params: serde_json::Value = schedule.params.iter().cloned().collect();
    job_arguments(&schedule.file, &params)
}

pub(crate) fn advice_for_error(schedule: &Schedule) -> Advice {
    let catch_up = if schedule.catch_up { " --catch-up" } else { "" };
    Advice::new(
        "Its latest firing starts by itself once the cause is gone. If that lies in the job \
         file, fix it and add it again",
        format!(
            "schedule add {} {}{catch_up}",
            arguments(schedule),
            quoted(&schedule.cron)
        ),
    )
}

/// A missed firing whose values the firing that ran in its place did not have.
struct Uncovered {
    /// `first` or `last`, of those that were missed.
    which: &'static str,
    values: Params,
    /// Whether the firing before the gap had them too. If that ran, it may have a key of its own,
    /// so that a run by hand would not be recognised as the same.
    were_due_before: bool,
}

/// Values follow the time, so if both ends of the gap are covered, all between them are.
fn uncovered(schedule: &Schedule, missed: &Missed) -> Result<Option<Uncovered>> {
    let job = &schedule.file.job;
    let cron = Cron::parse(&schedule.cron, &job.zone)?;
    let values_at = |firing| Params::resolve_some(job, &schedule.params, cron.now(firing));
    let before_the_gap = values_at(cron.last_before(missed.first)?)?;
    let after_the_gap = values_at(cron.first_after(missed.last)?)?;
    for (which, firing) in [("last", missed.last), ("first", missed.first)] {
        let values = values_at(firing)?;
        if values != after_the_gap {
            return Ok(Some(Uncovered {
                which,
                were_due_before: values == before_the_gap,
                values,
            }));
        }
    }
    Ok(None)
}

/// A plain `run` would have today's values, or repeat the work of the firing that did run.
pub(crate) fn advice_for_missed(schedule: &Schedule, missed: &Missed) -> Advice {
    let file = &schedule.file;
    let Ok(Some(uncovered)) = uncovered(schedule, missed) else {
        return Advice::new(
            "A later firing has taken its place. See the job's runs",
            format!("status {}", flag("job", &file.job.name)),
        );
    };
    let mut text = String::new();
    if uncovered.were_due_before {
        text +=
            "An earlier firing may have run with the same values, and this would repeat its work. ";
    }
    text += &match missed.firings {
        1 => "If the missed run is still needed, start it by hand".into(),
        _ => format!(
            "If they are still needed, start each by hand with its own values. For the {} one",
            uncovered.which
        ),
    };
    let arguments = job_arguments(file, &uncovered.values.to_json());
    Advice::new(text, format!("run {arguments}"))
}

/// As in `3 firings`.
pub fn firings(count: i64) -> String {
    match count {
        1 => "1 firing".into(),
        _ if count >= MOST_COUNTED as i64 => format!("{count} or more firings"),
        _ => format!("{count} firings"),
    }
}

pub fn describe(missed: &Missed) -> String {
    let Missed {
        first, last, cause, ..
    } = missed;
    match missed.firings {
        1 => format!("missed the firing for {first}: {cause}"),
        count => format!("missed {} from {first} to {last}: {cause}", firings(count)),
    }
}

impl ScheduleStatus {
    fn of(schedule: Schedule, missed: Vec<Missed>, now: Timestamp) -> Self {
        let job = &schedule.file.job;
        let mut upcoming = Vec::new();
        let mut overdue = 0;
        // Otherwise firing it fails too, and leaves the error.
        if let Ok(cron) = Cron::parse(&schedule.cron, &job.zone) {
            let firings = std::iter::successors(Some(now), |it| cron.first_after(*it).ok());
            upcoming.extend(firings.skip(1).take(UPCOMING).map(|it| it.to_string()));
            if schedule.due < now - OVERDUE_AFTER {
                overdue = cron.count(schedule.due, now);
            }
        }
        let mut advice = Vec::new();
        if schedule.error.is_some() {
            advice.push(advice_for_error(&schedule));
        } else if overdue > 0 {
            advice.push(Advice::new(
                "Nothing fires it. Start a coordinator",
                "coordinator",
            ));
        } else if let Some(latest) = missed.first() {
            advice.push(advice_for_missed(&schedule, latest));
        }
        Self {
            id: schedule.id,
            job: job.name.clone(),
            timezone: job.zone_name().into(),
            cron: schedule.cron,
            params: schedule.params.into_iter().collect(),
            catch_up: schedule.catch_up,
            next: schedule.due.to_string(),
            upcoming,
            overdue,
            missed,
            error: schedule.error,
            advice,
        }
    }
}

/// Of one job, or of all.
pub async fn list(store: &Store, job: Option<&str>) -> Result<Vec<ScheduleStatus>> {
    let mut schedules = store.schedules().await?;
    schedules.retain(|schedule| job.is_none_or(|name| schedule.file.job.name == name));
    let mut missed = store.missed_firings().await?;
    let now = store.now().await?;
    let status = |schedule: Schedule| {
        let missed = missed.remove(&schedule.id).unwrap_or_default();
        ScheduleStatus::of(schedule, missed, now)
    };
    Ok(schedules.into_iter().map(status).collect())
}
