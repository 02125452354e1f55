//! The coordinator: plan, dispatch, reclaim, merge.

mod closing;
mod decide;
mod dispatch;
mod driver;
mod job_changes;
pub mod launch;
mod merge;
mod planning;
pub mod preview;
pub mod schedule;
mod step_task;
pub mod web;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub use closing::prune;
use partwise_common::Result;
use partwise_common::broker::Transport;
use partwise_common::events::Listeners;
use partwise_common::heartbeat::Heartbeat;
use partwise_common::store::Store;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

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

    /// Sees a run to its end or its pause. While another process drives it, stands by to take over.
    pub async fn drive(&self, run: i64) -> Result<()> {
        driver::Driver::new(self.clone(), run).run().await
    }

    /// Drives every run that nobody else does, and fires schedules, until told to stop.
    pub async fn serve(&self, stop: CancellationToken) {
        let mut drivers = JoinSet::new();
        let mut driven = HashSet::new();
        while stop
            .run_until_cancelled(tokio::time::sleep(LOOK_FOR_RUNS))
            .await
            .is_some()
        {
            while let Some(ended) = drivers.try_join_next() {
                ended.iter().for_each(|run| _ = driven.remove(run));
            }
            let runs = stop
                .run_until_cancelled(self.find_work())
                .await
                .unwrap_or(Ok(Vec::new()));
            for run in runs
                .unwrap_or_default()
                .into_iter()
                .filter(|run| driven.insert(*run))
            {
                let coordinator = self.clone();
                drivers.spawn(async move {
                    if let Err(cause) =
                        partwise_common::work_thread::catch_panic(coordinator.drive(run)).await
                    {
                        tracing::error!(run, "{cause}");
                        let _ = coordinator
                            .store()
                            .let_go(run, &coordinator.heartbeat.process.id)
                            .await;
                        tokio::time::sleep(RETRY_AFTER_ERROR).await;
                    }
                    run
                });
            }
        }
        drivers.shutdown().await;
    }

    async fn find_work(&self) -> Result<Vec<i64>> {
        self.store().bury_dead().await?;
        schedule::fire_due(self.store()).await?;
        if self.heartbeat.trusts_leases() {
            self.store().undriven_runs(&self.heartbeat.process.id).await
        } else {
            Ok(Vec::new())
        }
    }
}
