//! `run`, `status` and `cancel` for the runs of one `each` or `--each`.

use std::time::Duration;

use partwise_base::{Class, Result};
use partwise_coordinator::launch::{Launch, Request, identity};
use partwise_coordinator::sets::Fan;
use partwise_protocol::store::status::RunStatus;
use partwise_protocol::store::{SetStatus, Store};
use partwise_protocol::{Role, RunId, RunState, SetId};
use partwise_worker::Options;
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::arguments::{Format, LogFormat, Settings};
use super::inspect::{RUN_COLUMNS, Showing, WATCH_EVERY, clear_screen, run_row};
use super::listing::Listing;
use super::node::Node;
use super::output::{self, plain, print, say, span};
use super::running::{Follower, Following};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// As in `3 completed, 1 failed`. Those that wait for their turn count as running.
fn tally(set: &SetStatus) -> String {
    let each = set
        .runs
        .iter()
        .map(|(state, runs)| format!("{runs} {state}"));
    each.collect::<Vec<_>>().join(", ")
}

pub fn line(set: &SetStatus) -> Vec<String> {
    vec![
        format!("set {}", set.id),
        set.job.clone(),
        set.title.clone(),
        set.state().to_string(),
        set.created.clone(),
        span(set.seconds),
        format!("{}; see `partwise status --set {}`", tally(set), set.id),
    ]
}

fn title(set: &SetStatus) -> String {
    let SetStatus { id, job, title, .. } = set;
    plain(&format!(
        "set {id}: {job} {title}, {}, {}",
        tally(set),
        span(set.seconds)
    ))
}

async fn statuses(store: &Store, runs: impl IntoIterator<Item = RunId>) -> Result<Vec<RunStatus>> {
    let mut statuses = Vec::new();
    for run in runs {
        statuses.push(store.status(run).await?);
    }
    Ok(statuses)
}

pub async fn status(store: &Store, id: SetId, showing: Showing, format: Format) -> Result<()> {
    loop {
        store.bury_dead().await?;
        let set = store.set_status(id).await?;
        let runs = statuses(store, store.members(id).await?.iter().map(|it| it.run)).await?;
        clear_screen(showing, format);
        if !format.json {
            print(title(&set));
        }
        Listing::new(format, &RUN_COLUMNS, run_row).print_all(&runs, "it has no runs");
        if showing == Showing::Once || output::is_closed() || set.state() != RunState::Running {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

pub async fn cancel(settings: &Settings, options: Options, store: Store, set: SetId) -> Result<()> {
    store.set_status(set).await?;
    let mut cancelled = Vec::new();
    // The last first, so that none is admitted in the place of one that has just been cancelled.
    for member in store.members(set).await?.iter().rev() {
        // An earlier `cancel` may have been interrupted before it had stopped them all.
        if store.halt(member.run, RunState::Cancelled).await? || member.state == RunState::Cancelled
        {
            cancelled.push(member.run);
        }
    }
    let stop = CancellationToken::new();
    let node = Node::start(settings, options, store.clone(), Role::Cancel, stop).await?;
    let settling = async {
        for &run in cancelled.iter().rev() {
            node.coordinator.drive(run).await?;
        }
        Ok(())
    };
    settling.await.and(node.shut_down().await)?;
    print(title(&store.set_status(set).await?));
    Ok(())
}

/// A line every few seconds, with what the next run waits for. Never ends by itself.
async fn show_progress(store: Store, set: SetId) {
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        let looking = async {
            let mut line = title(&store.set_status(set).await?);
            for run in statuses(&store, store.due_members(set).await?.into_iter().take(1)).await? {
                line.extend(
                    run.waiting
                        .map(|it| format!("; run {} is waiting for {it}", run.id)),
                );
            }
            Result::<_>::Ok(line)
        };
        if let Ok(line) = looking.await {
            say(line);
        }
    }
}

impl Follower<'_> {
    /// `request` is that of the whole set. One run that cannot start holds up no other.
    pub(super) async fn run_set(
        self,
        fan: &Fan,
        request: Request<'_>,
        redo: Option<&str>,
    ) -> Result<Exit> {
        let set = fan
            .open(
                &self.store,
                request.file,
                request.key,
                request.repeat,
                redo.is_some(),
            )
            .await?;
        if set.is_old && !request.file.job.is_a_sync() {
            say(format!(
                "going on with set {}; what has completed in it is not done again",
                set.id
            ));
        }
        let mut runs = Vec::new();
        let mut refusals = Vec::new();
        for params in &fan.combinations {
            if self.stop.is_cancelled() {
                say("interrupted before all runs were made; run it again to go on");
                return Ok(Exit::Stopped);
            }
            let key = fan.key_of(request.key, params);
            let own = identity(&request.file.job.name, params, key.as_deref());
            let request = Request {
                params,
                key: key.as_deref(),
                repeat: set.repeat_for(&self.store, &own).await?,
                set: Some(set.id),
                ..request
            };
            let launched = match self.launch(&request, redo).await {
                Ok(Some(launched)) => launched,
                Ok(None) => return Ok(Exit::Stopped),
                Err(cause) if matches!(cause.class, Class::Superseded) => return Err(cause),
                Err(cause) => {
                    refusals.push(format!("error: {}: {cause}", fan.describe(params)));
                    continue;
                }
            };
            if !matches!(launched, Launch::New(_)) {
                self.store.join_set(set.id, launched.run()).await?;
            }
            runs.push(launched.run());
            if let Launch::Continued(run, warnings) = launched {
                warnings
                    .iter()
                    .for_each(|it| say(format!("warning: run {run}: {it}")));
            }
        }
        refusals.iter().for_each(say);
        if refusals.is_empty() {
            self.store.mark_filled(set.id).await?;
        }
        if self.following == Following::ToTheEnd {
            self.drive_set(set.id, request.file.job.longest_retry_for())
                .await?;
        }
        let exit = self.report_set(set.id, runs).await?;
        if !refusals.is_empty() {
            say(format!(
                "error: {} runs could not be started",
                refusals.len()
            ));
            return Ok(Exit::Failed);
        }
        Ok(exit)
    }

    async fn drive_set(&self, set: SetId, retry_for: Duration) -> Result<()> {
        let node = self.start_node().await?;
        // On a task of its own: this one would hold the store's connection while it drives.
        let shows = self.settings.log_format == LogFormat::Text;
        let progress = shows.then(|| tokio::spawn(show_progress(self.store.clone(), set)));
        let driving = node.coordinator.drive_set(set, retry_for);
        let driven = node.stop.clone().run_until_cancelled(driving).await;
        progress.inspect(|task| task.abort());
        driven.unwrap_or(Ok(())).and(node.shut_down().await)
    }

    async fn report_set(&self, set: SetId, runs: Vec<RunId>) -> Result<Exit> {
        let mut runs = statuses(&self.store, runs).await?;
        runs.iter_mut().for_each(|run| run.waiting = None);
        if !self.format.json && !runs.is_empty() {
            print(title(&self.store.set_status(set).await?));
        }
        Listing::new(self.format, &REPORT_COLUMNS, report_row)
            .print_all(&runs, "no run was started");
        for run in &runs {
            output::warnings(run).for_each(|warning| say(format!("run {}: {warning}", run.id)));
            if let Some(error) = &run.error {
                say(format!(
                    "error: run {} ({}): {error}",
                    run.id,
                    output::params(run)
                ));
            }
        }
        let has = |state| runs.iter().any(|run| run.state == state);
        let is_left = self.following == Following::Detached;
        if has(RunState::Failed) {
            say("mend the cause and run it again: it repeats nothing that has been written");
            Ok(Exit::Failed)
        } else if has(RunState::Paused)
            || has(RunState::Cancelled)
            || has(RunState::Running) && !is_left
        {
            say("not all runs have ended; resume those that are paused, and run it again to go on");
            Ok(Exit::Stopped)
        } else {
            Ok(Exit::Completed)
        }
    }
}

const REPORT_COLUMNS: [&str; 7] = [
    ">run",
    "parameters",
    "state",
    ">read",
    ">rejected",
    ">written",
    ">deleted",
];

/// The counts are those of all its steps.
fn report_row(run: &RunStatus) -> Vec<String> {
    let sum = |count: fn(&partwise_protocol::Counts) -> i64| {
        run.steps.iter().map(|it| count(&it.counts)).sum::<i64>()
    };
    let deleted = Some(sum(|it| it.deleted)).filter(|rows| *rows > 0);
    vec![
        run.id.to_string(),
        output::params(run),
        run.state.to_string(),
        output::number(sum(|it| it.read)),
        output::number(sum(|it| it.rejected)),
        output::number(sum(|it| it.written)),
        deleted.map(output::number).unwrap_or_default(),
    ]
}
