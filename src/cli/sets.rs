//! `run` and `cancel` for the runs of one `each` or `--each`.

use std::time::Duration;

use partwise_base::{Class, Result};
use partwise_coordinator::launch::{Launch, Request, identity};
use partwise_coordinator::sets::Fan;
use partwise_job::Job;
use partwise_protocol::status::RunStatus;
use partwise_protocol::store::{SetStatus, Store};
use partwise_protocol::{Role, RunId, RunState, SetId};
use partwise_worker::Options;
use tokio_util::sync::CancellationToken;

use super::arguments::{LogFormat, Settings};
use super::listing::Listing;
use super::node::Node;
use super::output::{self, plain, print, say, span};
use super::running::{Follower, Following};
use super::{Exit, describe, notify, steer};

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
    let mut note = tally(set);
    note.extend((set.stalled > 0).then(|| format!("; {} stalled", set.stalled)));
    vec![
        format!("set {}", set.id),
        set.job.clone(),
        set.title.clone(),
        set.state().to_string(),
        set.created.clone(),
        span(set.working_seconds),
        String::new(),
        format!("{note}; see `partwise status --set {}`", set.id),
    ]
}

pub fn title(set: &SetStatus) -> String {
    let SetStatus { id, job, title, .. } = set;
    plain(&format!(
        "set {id}: {job} {title}, {}, {}",
        tally(set),
        span(set.seconds)
    ))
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
            steer::check_still_cancelled(&store, run).await?;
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
            let next = store.due_members(set).await?.into_iter().take(1);
            for run in store.statuses(next.collect()).await? {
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
            self.drive_set(set.id, &request.file.job).await?;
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

    async fn drive_set(&self, set: SetId, job: &Job) -> Result<()> {
        let node = self.start_node().await?;
        // On a task of its own: this one would hold the store's connection while it drives.
        let shows = self.settings.log_format == LogFormat::Text;
        let progress = shows.then(|| tokio::spawn(show_progress(self.store.clone(), set)));
        let driving = node.coordinator.drive_set(set, job.longest_retry_for());
        let following = async {
            let driven = node.stop.run_until_cancelled(driving).await;
            progress.inspect(|task| task.abort());
            driven.unwrap_or(Ok(()))
        };
        let heartbeat = &node.coordinator.heartbeat;
        let driven = notify::sending_beside(self.settings, heartbeat, &job.name, following).await;
        driven.and(node.shut_down().await)
    }

    async fn report_set(&self, set: SetId, runs: Vec<RunId>) -> Result<Exit> {
        let mut runs = self.store.statuses(runs).await?;
        runs.iter_mut().for_each(RunStatus::forget_waits);
        if !self.format.json && !runs.is_empty() {
            print(title(&self.store.set_status(set).await?));
        }
        Listing::new(self.format, &REPORT_COLUMNS, report_row)
            .print_all(&runs, "no run was started");
        for run in &runs {
            describe::warnings(run).for_each(|warning| say(format!("run {}: {warning}", run.id)));
            for error in run.errors() {
                say(format!(
                    "error: run {} ({}): {error}",
                    run.id,
                    describe::params(run)
                ));
            }
        }
        let has = |state| runs.iter().any(|run| run.state == state);
        let is_left = self.following == Following::Detached;
        if has(RunState::Failed) {
            let failed = runs.iter().find(|run| run.state == RunState::Failed);
            let advice = failed.into_iter().flat_map(|run| &run.advice);
            advice.map(describe::advice).for_each(say);
            say(
                "the same command goes on with all that have failed, and repeats nothing that has been written",
            );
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
    let deleted = Some(run.total(|it| it.deleted)).filter(|rows| *rows > 0);
    vec![
        run.id.to_string(),
        describe::params(run),
        run.state.to_string(),
        output::number(run.total(|it| it.read)),
        output::number(run.total(|it| it.rejected)),
        output::number(run.total(|it| it.written)),
        deleted.map(output::number).unwrap_or_default(),
    ]
}
