//! `run`, `resume` and `rejects --replay`: the commands that follow a run to its end.

use std::path::PathBuf;

use partwise_base::{Code, Context, Result, bail, environment, suggest};
use partwise_coordinator::launch::{self, Launch, Repeat, Request};
use partwise_coordinator::sets::Fan;
use partwise_job::{JobFile, Now, Params, Process, Step, Template};
use partwise_plan::load_job;
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::status::RunStatus;
use partwise_protocol::store::{Run, Store};
use partwise_protocol::{Role, RunId, RunState, StepState};
use partwise_sql::Address;
use partwise_worker::Options;
use tokio_util::sync::CancellationToken;

use super::arguments::{Format, LogFormat, RunArguments, Settings};
use super::node::{Node, stop_on_signal, wait_for_store};
use super::output::{number, say};
use super::{Exit, describe, existing_store, notify, progress, steer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Following {
    ToTheEnd,
    /// The run is left for a coordinator to drive.
    Detached,
}

impl Following {
    pub fn unless(detach: bool) -> Self {
        if detach {
            Self::Detached
        } else {
            Self::ToTheEnd
        }
    }
}

/// What it takes to see a run through, once it has been launched.
pub struct Follower<'a> {
    pub settings: &'a Settings,
    options: Options,
    pub store: Store,
    pub following: Following,
    pub format: Format,
    pub stop: CancellationToken,
}

pub fn check_databases(file: &JobFile) -> Result<()> {
    for name in file.job.steps.iter().flat_map(Step::databases) {
        let url =
            environment::expand(&file.job.databases[name]).at(|| format!("database {name}"))?;
        // It is read once it has a parameter's value in it.
        let mut params = file.job.params.keys();
        if !params.any(|param| url.contains(&format!("{{{param}}}"))) {
            Address::new(name, url, file.folder().into())?;
        }
    }
    Ok(())
}

/// Finds, before any work, what this process would lack for the job.
fn check_here(file: &JobFile, settings: &Settings, options: &Options) -> Result<()> {
    check_databases(file)?;
    notify::warn_of_lacks(settings, file);
    if settings.broker.is_some() {
        return Ok(());
    }
    for (position, step) in file.job.steps.iter().enumerate() {
        for process in step.processes() {
            for text in process.templates() {
                Template::parse(text)
                    .with_environment()
                    .at(|| file.place(position))?;
            }
            if let Process::Rust(name) = process
                && !options.processors.contains_key(name)
            {
                let advice = suggest(name, options.processors.keys());
                let place = file.place(position);
                bail!(
                    Usage,
                    "{place}: this program registers no processor `{name}`; {advice}"
                );
            }
        }
    }
    Ok(())
}

pub async fn run(settings: &Settings, options: Options, arguments: RunArguments) -> Result<Exit> {
    let RunArguments {
        job,
        each,
        key,
        again,
        fresh,
        redo,
        skip,
        detach,
        format,
    } = arguments;
    let file = load_job(&job.job)?;
    let fan = fan_of(&file, &job.params, &each.each).await?;
    if !detach {
        check_here(&file, settings, &options)?;
    }
    let stop = stop_on_signal()?;
    let Some(store) = wait_for_store(settings, file.job.longest_retry_for(), &stop).await? else {
        return Ok(Exit::Stopped);
    };
    let repeat = match (fresh, again) {
        (true, _) => Repeat::Fresh,
        (_, true) => Repeat::Again,
        _ => Repeat::No,
    };
    let request = Request {
        file: &file,
        params: &fan.fixed,
        key: key.as_deref(),
        skip: &skip,
        repeat,
        set: None,
    };
    let following = Following::unless(detach);
    let follower = Follower {
        settings,
        options,
        store,
        following,
        format,
        stop,
    };
    if fan.is_a_set() {
        launch::check_skipped(&file, &skip)?;
        return follower.run_set(&fan, request, redo.as_deref()).await;
    }
    let Some(launched) = follower.launch(&request, redo.as_deref()).await? else {
        return Ok(Exit::Stopped);
    };
    if let Launch::New(_) = launched {
        for failed in follower.store.failed_runs(&file.job.name).await? {
            say(format!(
                "warning: run {failed} of this job failed and is unfinished; \
                 `partwise resume {failed}` goes on with it"
            ));
        }
    }
    follower.see_through(launched).await
}

/// The parameters of each run that a command stands for.
pub async fn fan_of(
    file: &JobFile,
    given: &[(String, String)],
    each: &[(String, String)],
) -> Result<Fan> {
    let now = jiff::Timestamp::now();
    Params::check_given(&file.job, given, now)?;
    Fan::of(file, given, each, Now::at(now, &file.job.zone)).await
}

fn work_done(run: &RunStatus, file: &JobFile) -> String {
    let mut steps = Vec::new();
    for step in &run.steps {
        let mut now = file.job.steps.iter();
        let loads_once = now.any(|it| it.name == step.name && it.outlives_its_run());
        if !loads_once && (step.counts.written > 0 || step.state == StepState::Completed) {
            steps.push(format!(
                "{} ({} rows written)",
                step.name,
                number(step.counts.written)
            ));
        }
    }
    if steps.is_empty() {
        "nothing".into()
    } else {
        steps.join(", ")
    }
}

async fn stored_job(store: &Store, run: RunId) -> Result<JobFile> {
    Ok(store.run(run).await?.with_secrets()?.job.file.clone())
}

/// Whose word counts on how far a run has come.
pub enum ResumeFrom {
    Store {
        corrected_job: Option<PathBuf>,
        skip: Vec<String>,
    },
    Ledger,
    /// Nobody's: a new run takes its place.
    Start,
}

pub async fn resume(
    settings: &Settings,
    options: Options,
    run: RunId,
    from: ResumeFrom,
    following: Following,
    format: Format,
) -> Result<Exit> {
    let store = existing_store(settings).await?;
    let file = match &from {
        ResumeFrom::Store { corrected_job, .. } => {
            corrected_job.as_deref().map(load_job).transpose()?
        }
        ResumeFrom::Ledger | ResumeFrom::Start => None,
    };
    if following == Following::ToTheEnd {
        match &file {
            Some(file) => check_here(file, settings, &options)?,
            None => check_here(&stored_job(&store, run).await?, settings, &options)?,
        }
    }
    let follower = || -> Result<Follower<'_>> {
        Ok(Follower {
            settings,
            options,
            store: store.clone(),
            following,
            format,
            stop: stop_on_signal()?,
        })
    };
    let launched = match from {
        ResumeFrom::Store { skip, .. } => launch::resume(&store, run, file.as_ref(), &skip).await?,
        ResumeFrom::Ledger => partwise_coordinator::rewind::rewind(&store, run).await?,
        ResumeFrom::Start => {
            let old = store.run(run).await?.with_secrets()?;
            launch::check_same_databases(&store, run, &old.job.file).await?;
            return follower()?.start_over(&old).await;
        }
    };
    follower()?.see_through(launched).await
}

pub async fn replay(
    settings: &Settings,
    options: Options,
    run: RunId,
    format: Format,
) -> Result<Exit> {
    let store = existing_store(settings).await?;
    check_here(&stored_job(&store, run).await?, settings, &options)?;
    let replaying = partwise_coordinator::replay::replay(&store, run).await?;
    if replaying.left_out > 0 {
        say(format!(
            "warning: {} stay set aside: their key may be shared with rows that are written, so \
             write them another way",
            number(replaying.left_out)
        ));
    }
    for warning in &replaying.warnings {
        say(format!("warning: {warning}"));
    }
    say(format!(
        "rejects of run {run} to try again: {}",
        number(replaying.rows)
    ));
    let following = Following::unless(replaying.rows == 0);
    let stop = stop_on_signal()?;
    Follower {
        settings,
        options,
        store,
        following,
        format,
        stop,
    }
    .see_through(Launch::New(run))
    .await
}

impl Follower<'_> {
    /// `None` if told to stop while an earlier run was being cancelled.
    pub async fn launch(
        &self,
        request: &Request<'_>,
        redo: Option<&str>,
    ) -> Result<Option<Launch>> {
        let store = &self.store;
        let mut launched = match redo {
            Some(step) => partwise_coordinator::redo::redo(store, request, step).await?,
            None => launch::launch(store, request).await?,
        };
        while let Launch::Replacing(old) = launched {
            let settling = steer::settle(self.settings, self.options.clone(), store.clone(), old);
            let Some(settled) = self.stop.run_until_cancelled(settling).await else {
                return Ok(None);
            };
            settled?;
            let mut repeated = work_done(&store.status(old).await?, request.file);
            let steps = store.steps(old).await?;
            if steps
                .iter()
                .any(|it| matches!(it.error_code, Some(Code::StoreBehind | Code::LostPartials)))
            {
                repeated += " by the state store's count, and all that it has forgotten";
            }
            say(format!(
                "cancelled run {old}; starting over repeats {repeated}"
            ));
            launched = launch::launch(store, request).await?;
        }
        Ok(Some(launched))
    }

    /// A new run with the job, parameters, key and skipped steps of an old one.
    async fn start_over(self, old: &Run) -> Result<Exit> {
        let request = Request {
            file: &old.job.file,
            params: &old.job.params,
            key: old.key.as_deref(),
            skip: &old.skip,
            repeat: Repeat::InPlaceOf(old.id),
            set: None,
        };
        match self.launch(&request, None).await? {
            Some(launched) => self.see_through(launched).await,
            None => Ok(Exit::Stopped),
        }
    }

    pub async fn start_node(&self) -> Result<Node> {
        let options = self.options.clone();
        let store = self.store.clone();
        Node::start(self.settings, options, store, Role::Run, self.stop.clone()).await
    }

    async fn see_through(self, launched: Launch) -> Result<Exit> {
        let run = match launched {
            Launch::New(run) => run,
            Launch::Continued(run, warnings) => {
                say(format!("going on with run {run}"));
                for warning in warnings {
                    say(format!("warning: {warning}"));
                }
                run
            }
            Launch::AlreadyCompleted(run) => {
                say(format!(
                    "run {run} has already completed; `run --again` does the work once more"
                ));
                return self.report_without_work(run).await;
            }
            Launch::Stopped(run) | Launch::Replacing(run) => {
                return self.report_without_work(run).await;
            }
        };
        if self.following == Following::Detached {
            describe::summary(&self.store.status(run).await?, self.format);
            return Ok(Exit::Completed);
        }
        let job = self.store.job_of(run).await?;
        let node = self.start_node().await?;
        let following = async {
            tokio::select! {
                driven = node.coordinator.drive(run) => driven,
                () = progress::show(&self.store, run, self.settings) => Ok(()),
                () = node.stop.cancelled() => Ok(()),
            }
        };
        let heartbeat = &node.coordinator.heartbeat;
        let driven = notify::sending_beside(self.settings, heartbeat, &job, following).await;
        let drained = node.shut_down().await;
        driven.and(drained)?;
        self.report(run).await
    }

    /// The command that ended the run may have died before it had told anybody.
    async fn report_without_work(&self, run: RunId) -> Result<Exit> {
        let job = self.store.job_of(run).await?;
        if self.store.backlog(&job).await?.pending > 0 {
            let lease = self.settings.lease.0;
            let heartbeat = Heartbeat::join(self.store.clone(), Role::Notify, 0, lease).await?;
            notify::sending_beside(self.settings, &heartbeat, &job, async { Ok(()) }).await?;
            heartbeat.leave().await;
        }
        self.report(run).await
    }

    /// Prints how the run stands, and what to do next.
    async fn report(&self, run: RunId) -> Result<Exit> {
        let mut status = self.store.status(run).await?;
        // After an interrupt, the advice below says it better.
        status.forget_waits();
        describe::summary(&status, self.format);
        let advice = match status.state {
            RunState::Completed => return Ok(Exit::Completed),
            RunState::Failed => {
                let lines: Vec<String> = describe::errors_and_advice(&status).collect();
                lines.join("\n")
            }
            RunState::Paused => {
                format!("run {run} is paused; `partwise resume {run}` goes on with it")
            }
            RunState::Cancelled => format!("run {run} is cancelled; `run --fresh` starts over"),
            RunState::Running => {
                format!("interrupted; run it again, or `partwise resume {run}`, to go on")
            }
        };
        if self.settings.log_format == LogFormat::Text {
            say(advice);
            describe::note_the_store(self.settings, &status);
        }
        Ok(if status.state == RunState::Failed {
            Exit::Failed
        } else {
            Exit::Stopped
        })
    }
}
