//! What the coordinator's work on one step needs to know. Work that waits on users' databases or
//! files runs on a thread of its own.

use std::sync::Arc;

use partwise_base::{Error, Notice, Result};
use partwise_job::{Params, Step};
use partwise_protocol::ledger::StepLedger;
use partwise_protocol::store::{Driving, Run, StepRow, Store};
use partwise_protocol::{StepId, StepState};
use partwise_sql::Database;

use crate::Coordinator;

#[derive(Clone)]
pub struct StepTask {
    pub coordinator: Coordinator,
    pub driving: Driving,
    /// As this step sees it, with `values` among its parameters.
    pub run: Arc<Run>,
    /// What the `set` steps before it have read.
    pub values: Params,
    /// The ids of all the run's steps.
    pub step_ids: Arc<[StepId]>,
    pub position: usize,
    /// As the driver last saw it. The store takes no change that is based on an outdated row.
    pub row: StepRow,
    pub notice: Notice,
}

impl StepTask {
    pub fn store(&self) -> &Store {
        self.coordinator.store()
    }

    pub fn step(&self) -> &Step {
        self.run.job.step(self.position)
    }

    /// Waits out outages and tries again after passing faults, as the step allows.
    pub async fn retrying<T>(&self, work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.step().retry.run(&self.notice, work).await
    }

    pub async fn connect(&self, database: &str) -> Result<Database> {
        Database::open(&self.run.job.address(database)?, &self.notice).await
    }

    pub fn ledger<'a>(&'a self, target: &'a mut Database) -> StepLedger<'a> {
        StepLedger {
            target,
            run: &self.run,
            step: self.row.id,
            name: &self.row.name,
        }
    }

    /// Runs a check of the step's ledger, if it has one, on a connection of its own.
    pub async fn check_ledger(
        &self,
        check: impl AsyncFn(&mut StepLedger<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(name) = self.step().ledger() else {
            return Ok(());
        };
        let checking = async || {
            let mut target = self.connect(name).await?;
            check(&mut self.ledger(&mut target)).await?;
            target.close().await;
            Ok(())
        };
        self.retrying(checking).await
    }

    /// Those whose ends decide what becomes of this step. A cancel waits for none.
    fn steps_waited_for(&self) -> Vec<StepId> {
        if self.row.state != StepState::Pending || self.driving.needs_cancel {
            return Vec::new();
        }
        let earlier = self.step().after.iter();
        earlier.map(|&position| self.step_ids[position]).collect()
    }

    pub async fn move_to(&self, state: StepState, cause: Option<&Error>) -> Result<()> {
        let earlier = self.steps_waited_for();
        self.store()
            .move_step(&self.driving, &self.row, state, cause, &earlier)
            .await?;
        if let Some(cause) = cause {
            tracing::error!(run = self.run.id.0, step = self.row.name, "{cause}");
        }
        if state != StepState::Stopping {
            self.announce(state).await;
        }
        Ok(())
    }

    pub async fn announce(&self, state: StepState) {
        tracing::info!(run = self.run.id.0, step = self.row.name, "step {state}");
        self.coordinator
            .listeners
            .step(self.run.id, &self.row.name, state)
            .await;
    }
}
