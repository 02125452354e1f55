//! `partwise status`.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use partwise_base::{Result, bail, suggest};
use partwise_coordinator::schedule_status;
use partwise_plan::load_job;
use partwise_protocol::store::{Entry, NotificationStatus, RunFilter, Store};
use partwise_protocol::{RunId, RunState, SetId};

use super::arguments::{Format, Settings, StatusArguments};
use super::describe::{self, RUN_COLUMNS, run_row};
use super::listing::Listing;
use super::output::{self, number, plain, print, say};
use super::{existing_store, open_store, schedules, sets};

const WATCH_EVERY: Duration = Duration::from_secs(1);

/// Whether there is any point in showing it again.
#[derive(PartialEq)]
enum Outlook {
    MayChange,
    AtRest,
}

impl Outlook {
    fn of(state: RunState) -> Self {
        match state {
            RunState::Running => Self::MayChange,
            _ => Self::AtRest,
        }
    }
}

struct Screen<'a> {
    settings: &'a Settings,
    store: Store,
    format: Format,
    is_redrawn: bool,
}

pub async fn status(settings: &Settings, arguments: StatusArguments) -> Result<()> {
    let StatusArguments {
        run,
        set,
        job,
        limit,
        watch,
        format,
    } = arguments;
    let store = match run.is_some() || set.is_some() || job.is_some() {
        true => existing_store(settings).await?,
        false => open_store(settings).await?,
    };
    let job = match job {
        Some(given) => Some(job_name(&store, given).await?),
        None => None,
    };
    let screen = Screen {
        settings,
        store,
        format,
        is_redrawn: watch && !format.json && std::io::stdout().is_terminal(),
    };
    loop {
        screen.store.bury_dead().await?;
        let outlook = match (run, set) {
            (Some(run), _) => screen.show_run(run).await?,
            (_, Some(set)) => screen.show_set(SetId(set)).await?,
            (None, None) => screen.show_recent(job.as_deref(), limit.into()).await?,
        };
        if !watch || output::is_closed() || outlook == Outlook::AtRest {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

/// A name that the store does not know is refused, since an empty list would pass for good news.
async fn job_name(store: &Store, given: String) -> Result<String> {
    let of_job = RunFilter {
        job: Some(&given),
        ..RunFilter::default()
    };
    if !store.run_lines(of_job, 1).await?.is_empty() {
        return Ok(given);
    }
    if Path::new(&given).is_file() {
        return Ok(load_job(Path::new(&given))?.job.name);
    }
    let mut known: Vec<String> = store
        .job_lines(0)
        .await?
        .into_iter()
        .map(|it| it.name)
        .collect();
    known.extend(
        store
            .schedules()
            .await?
            .into_iter()
            .map(|it| it.file.job.name),
    );
    if !known.contains(&given) {
        bail!(
            Usage,
            "there is no job `{given}` in this state store; {}",
            suggest(&given, known)
        );
    }
    Ok(given)
}

fn say_undelivered(notifications: &[NotificationStatus]) {
    for notification in notifications {
        let NotificationStatus {
            job,
            event,
            error: Some(cause),
            ..
        } = notification
        else {
            continue;
        };
        let run = notification.run.map(|run| format!(", run {run}"));
        let run = run.unwrap_or_default();
        say(format!(
            "warning: the notification `{event}` of {job}{run} is not sent: {cause}"
        ));
    }
}

impl Screen<'_> {
    fn clear(&self) {
        if self.is_redrawn {
            print("\x1b[2J\x1b[H");
        }
    }

    async fn show_run(&self, run: RunId) -> Result<Outlook> {
        let status = self.store.status(run).await?;
        self.clear();
        if self.format.json {
            output::json(&status);
        } else {
            print(describe::overview(&status, 0.0));
            for line in describe::warnings(&status).chain(describe::errors_and_advice(&status)) {
                print(plain(&line));
            }
            describe::note_the_store(self.settings, &status);
            say_undelivered(&self.store.notifications(Some(run)).await?);
        }
        Ok(Outlook::of(status.state))
    }

    async fn show_set(&self, id: SetId) -> Result<Outlook> {
        let set = self.store.set_status(id).await?;
        let members = self.store.members(id).await?;
        let runs = self
            .store
            .statuses(members.iter().map(|it| it.run).collect())
            .await?;
        self.clear();
        if !self.format.json {
            print(sets::title(&set));
        }
        Listing::new(self.format, &RUN_COLUMNS, run_row).print_all(&runs, "it has no runs");
        Ok(Outlook::of(set.state()))
    }

    async fn show_recent(&self, job: Option<&str>, limit: i64) -> Result<Outlook> {
        let store = &self.store;
        if self.format.json {
            output::json(&store.statuses(store.recent_runs(job, limit).await?).await?);
            return Ok(Outlook::MayChange);
        }
        // For people, a set is one line.
        let (entries, left_out) = store.recent_entries(job, limit).await?;
        let mut lines = Vec::new();
        for entry in entries {
            match entry {
                Entry::Run(run) => {
                    lines.extend(store.statuses(vec![run]).await?.iter().map(run_row))
                }
                Entry::Set(set) => lines.push(sets::line(&store.set_status(set).await?)),
            }
        }
        let schedules = schedule_status::list(store, job).await?;
        self.clear();
        Listing::new(self.format, &RUN_COLUMNS, Vec::clone)
            .print_all(&lines, "there are no runs to show");
        if left_out > 0 {
            say(format!(
                "older ones that have ended: {}; --limit shows more",
                number(left_out)
            ));
        }
        for schedule in schedules
            .iter()
            .filter(|it| it.overdue > 0 || it.error.is_some())
        {
            schedules::say_trouble(schedule);
        }
        let mut notifications = store.notifications(None).await?;
        notifications.retain(|it| job.is_none_or(|name| it.job == name));
        say_undelivered(&notifications);
        Ok(Outlook::MayChange)
    }
}
