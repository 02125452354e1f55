//! What an operator types. Each command is a process, and meets faults as the others do.

use std::rc::Rc;
use std::time::Duration;

use partwise_base::{Result, error};
use partwise_coordinator::launch::{self, Launch, Repeat, Request};
use partwise_coordinator::notify::Sender;
use partwise_coordinator::sets::Fan;
use partwise_coordinator::since::{Register, Verdict};
use partwise_coordinator::{Rejects, replay, rewind};
use partwise_job::{JobFile, Now};
use partwise_protocol::store::Store;
use partwise_protocol::{Role, RunId, RunState, SetId};
use tokio::time::Instant;

use crate::edges::{Kind, Process};
use crate::nodes::{Node, open_store};
use crate::setup::Site;
use crate::world::world;
use crate::{random, trace};

#[derive(Clone, Debug)]
pub enum Command {
    /// For a day.
    Run(String),
    /// For a list of days.
    RunEach(String),
    Resume(RunId),
    Rewind(RunId),
    Replay(RunId),
    Pause(RunId),
    Cancel(RunId),
    Prune,
    /// Says whether the files of the step at this position were delivered, and resumes a run.
    Decide(RunId, usize, bool),
}

enum Followed {
    Run(RunId),
    Set(SetId),
}

pub fn job_file() -> Result<JobFile> {
    partwise_plan::load_job(&world().folder.join("job.toml"))
}

/// On a cluster, it may be left to the coordinators, as with `--detach`.
async fn follow(store: Store, followed: Followed) -> Result<()> {
    if world().setup.site != Site::Laptop && random::chance(0.7) {
        return Ok(());
    }
    let node = Node::start(store, Role::Run).await?;
    let coordinator = &node.coordinator;
    let driving = async {
        match followed {
            Followed::Run(run) => coordinator.drive(run).await,
            Followed::Set(set) => coordinator.drive_set(set, Duration::from_secs(600)).await,
        }
    };
    let driven = node.stop.run_until_cancelled(driving).await;
    let sender = Sender::for_job(coordinator.heartbeat.clone(), "job");
    let _ = sender.finish(Instant::now()).await;
    node.shut_down().await;
    driven.unwrap_or(Ok(()))
}

/// With a key, so that typing it twice means the same run, even if that has been cancelled.
async fn run(store: Store, given: &[(String, String)], each: &[(String, String)]) -> Result<()> {
    let file = job_file()?;
    let now = Now::at(world().clock.now(), &file.job.zone);
    let fan = Fan::of(&file, given, each, now).await?;
    let mut set = None;
    if fan.is_a_set() {
        let opening = fan.open(&store, &file, Some("set"), Repeat::No, false);
        set = Some(opening.await?.id);
    }
    let mut followed = set.map(Followed::Set);
    for params in &fan.combinations {
        let key = params.to_json().to_string();
        let request = Request {
            file: &file,
            params,
            key: Some(&key),
            skip: &[],
            repeat: Repeat::No,
            set,
        };
        let launched = launch::launch(&store, &request).await?;
        if let (Some(set), false) = (set, matches!(launched, Launch::New(_))) {
            store.join_set(set, launched.run()).await?;
        }
        followed.get_or_insert(Followed::Run(launched.run()));
    }
    if let Some(set) = set {
        store.mark_filled(set).await?;
    }
    follow(store, followed.ok_or_else(|| error!(Usage, "no day"))?).await
}

async fn resume(store: Store, run: RunId) -> Result<()> {
    launch::resume(&store, run, None, &[]).await?;
    follow(store, Followed::Run(run)).await
}

async fn cancel(store: Store, run: RunId) -> Result<()> {
    store.halt(run, RunState::Cancelled).await?;
    if store.run_row(run).await?.state != RunState::Cancelled {
        return Ok(());
    }
    let node = Node::start(store, Role::Cancel).await?;
    let driven = node
        .stop
        .run_until_cancelled(node.coordinator.drive(run))
        .await;
    node.shut_down().await;
    driven.unwrap_or(Ok(()))
}

async fn prune(store: Store) -> Result<()> {
    for run in store.ended_runs(Duration::ZERO).await? {
        partwise_coordinator::prune(&store, run, Rejects::Drop).await?;
    }
    store.prune_notifications(Duration::ZERO).await
}

impl Command {
    async fn carry_out(self) -> Result<()> {
        let store = open_store().await?;
        let day = |value: String| [("day".to_owned(), value)];
        match self {
            Self::Run(value) => run(store, &day(value), &[]).await,
            Self::RunEach(list) => run(store, &[], &day(list)).await,
            Self::Resume(run) => resume(store, run).await,
            Self::Rewind(run) => {
                rewind::rewind(&store, run).await?;
                trace::reached("rewinds");
                follow(store, Followed::Run(run)).await
            }
            Self::Replay(run) => {
                if replay::replay(&store, run).await?.rows == 0 {
                    return Ok(());
                }
                trace::reached("replays");
                follow(store, Followed::Run(run)).await
            }
            Self::Pause(run) => store.halt(run, RunState::Paused).await.map(drop),
            Self::Cancel(run) => cancel(store, run).await,
            Self::Prune => prune(store).await,
            Self::Decide(run, position, were_delivered) => {
                let register = Register {
                    store: &store,
                    job: store.run(run).await?.job,
                    position,
                };
                let verdict = match were_delivered {
                    true => Verdict::Published,
                    false => Verdict::Unpublished,
                };
                if let Err(cause) = register.decide(verdict).await {
                    trace::event(format_args!("marks: {cause}"));
                }
                resume(store, run).await
            }
        }
    }

    pub fn start(self) -> Rc<Process> {
        let scheduler = &world().scheduler;
        let process = scheduler.add("command", Kind::Partwise);
        let name = process.name.clone();
        trace::event(format_args!("{name} is {self:?}"));
        scheduler.start(&process, async move {
            if let Err(cause) = self.carry_out().await {
                trace::event(format_args!("{name} fails: {cause}"));
                crate::verdicts::check_blame(&cause.message);
            }
        });
        process
    }
}
