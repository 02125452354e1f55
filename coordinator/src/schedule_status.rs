//! How the schedules stand, for operators.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use partwise_base::Result;
use partwise_protocol::status::Advice;
use partwise_protocol::status::advice::{job_arguments, quoted};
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
        "It starts by itself once the cause is gone. If that lies in the job file, fix it and add it again",
        format!(
            "schedule add {} {}{catch_up}",
            arguments(schedule),
            quoted(&schedule.cron)
        ),
    )
}

pub(crate) fn advice_for_missed(schedule: &Schedule) -> Advice {
    let text = match schedule.file.job.params.is_empty() {
        true => "If a missed run is still needed, start it by hand",
        false => {
            "If a missed run is still needed, start it by hand, with -p for that firing's values"
        }
    };
    Advice::new(text, format!("run {}", arguments(schedule)))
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
        } else if !missed.is_empty() {
            advice.push(advice_for_missed(&schedule));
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
