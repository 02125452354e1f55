//! The coordinator plans steps, offers their partitions, and closes them. It moves no rows.
//!
//! Internal. Only the `partwise` crate is API.

mod clean_up;
mod closing;
pub mod connections;
mod corrected_files;
mod creation;
mod cron;
pub mod databases;
mod decide;
mod dispatch;
mod driver;
pub mod inbox;
mod job_changes;
pub mod launch;
mod lost_commits;
mod metrics;
mod moves;
pub mod notify;
mod planning;
pub mod preview;
mod programs;
pub mod redo;
pub mod rehearsal;
pub mod rejects_file;
pub mod replay;
pub mod rewind;
pub mod schedule;
pub mod schedule_status;
mod sequences;
pub mod sets;
pub mod since;
mod step_task;
mod stopped_publishing;
mod stopping;
mod unlogged;
mod watch;
pub mod web;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use clean_up::{Pruned, Rejects, prune};
use partwise_base::retry::RetryPolicy;
use partwise_base::{Notice, Result, error, tasks};
use partwise_protocol::events::Listeners;
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::{Slots, Store};
use partwise_protocol::transport::Transport;
use partwise_protocol::{ProcessId, RunId, SetId, work_thread};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const LOOK_FOR_RUNS: Duration = Duration::from_millis(250);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Coordinator {
    pub heartbeat: Arc<Heartbeat>,
    pub transport: Arc<dyn Transport>,
    pub listeners: Listeners,
}

impl Coordinator {
    fn store(&self) -> &Store {
        &self.heartbeat.store
    }

    fn id(&self) -> &ProcessId {
        &self.heartbeat.process.id
    }

    /// The slots that this process's offers reach.
    async fn slots(&self) -> Result<Slots> {
        let only_own = (!self.transport.is_shared()).then(|| self.id());
        self.store().slots(only_own).await
    }

    /// Sees a run to its end or its pause. While another process drives it, stands by to take over.
    pub async fn drive(&self, run: RunId) -> Result<()> {
        // On a task of its own, so that counting a huge run never holds its offers up.
        let _watching = AbortOnDropHandle::new(tasks::spawn(watch::watch(self.clone(), run)));
        driver::Driver::new(self.clone(), run).run().await
    }

    /// The same for all the runs of a set. Only those whose turn it is have a driver.
    pub async fn drive_set(&self, set: SetId, retry_for: Duration) -> Result<()> {
        let mut drivers = JoinSet::new();
        let mut driven = BTreeSet::new();
        let patience = RetryPolicy::waiting(retry_for);
        loop {
            let due = patience
                .run(&Notice::default(), async || {
                    self.store().due_members(set).await
                })
                .await?;
            for run in due.into_iter().filter(|run| driven.insert(*run)) {
                let coordinator = self.clone();
                let driving = async move { coordinator.drive(run).await.map(|()| run) };
                drivers.spawn(tasks::owned(driving));
            }
            match tokio::time::timeout(LOOK_FOR_RUNS, drivers.join_next()).await {
                Ok(None) => return Ok(()),
                Ok(Some(ended)) => {
                    let run =
                        ended.map_err(|cause| error!(Permanent, "a driver ended: {cause}"))??;
                    driven.remove(&run);
                }
                Err(_) => {}
            }
        }
    }

    /// Drives every run that nobody else does, fires schedules and sends notifications, until told to
    /// stop.
    pub async fn serve(&self, stop: CancellationToken) {
        let mut drivers = JoinSet::new();
        let serving = async {
            let mut driven = BTreeSet::new();
            loop {
                // The end of a run may be the turn of the next in its set.
                tokio::select! {
                    biased;
                    Some(Ok(run)) = drivers.join_next() => drop(driven.remove(&run)),
                    () = tokio::time::sleep(LOOK_FOR_RUNS) => {}
                }
                // The heartbeat reports a store that is out of reach.
                for run in self.find_work().await.unwrap_or_default() {
                    if driven.insert(run) {
                        drivers.spawn(tasks::owned(self.clone().drive_or_let_go(run)));
                    }
                }
            }
        };
        // By itself, since a schedule may wait for the database that lists its values.
        let firing = async {
            loop {
                tokio::time::sleep(LOOK_FOR_RUNS).await;
                let _ = schedule::fire_due(self.store(), self.id()).await;
            }
        };
        let sender = notify::Sender::for_all_jobs(self.heartbeat.clone());
        // A request that a stop cuts off is sent again by the next coordinator.
        let sending = sender.serve(&stop);
        stop.run_until_cancelled(futures::future::join3(serving, firing, sending))
            .await;
        drivers.shutdown().await;
    }

    /// A run that this process cannot drive is left for one that can.
    async fn drive_or_let_go(self, run: RunId) -> RunId {
        if let Err(cause) = work_thread::catch_panic(self.drive(run)).await {
            tracing::error!(run = run.0, "{cause}");
            // If no process can, it stalls, and somebody must hear of that.
            let _ = watch::look(&self, run, RETRY_AFTER_ERROR).await;
            let _ = self.store().let_go(run, self.id()).await;
            tokio::time::sleep(RETRY_AFTER_ERROR).await;
        }
        run
    }

    async fn find_work(&self) -> Result<Vec<RunId>> {
        self.store().bury_dead().await?;

        if !self.heartbeat.trusts_leases() {
            return Ok(Vec::new());
        }
        self.store().undriven_runs(self.id()).await
    }
}
