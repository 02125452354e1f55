//! Work on users' data that the coordinator does itself, on a thread of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use partwise_common::database::Notice;
use partwise_common::store::{Driving, Run, StepRow, StepState};
use partwise_common::{Class, Result};

use crate::Coordinator;

pub const RETRY_AFTER: Duration = Duration::from_millis(300);

/// What a piece of work on users' data needs to know.
#[derive(Clone)]
pub struct StepTask {
    pub coordinator: Coordinator,
    pub driving: Driving,
    pub run: Arc<Run>,
    pub position: usize,
    pub step: StepRow,
    pub notice: Notice,
}

impl StepTask {
    /// Waits out outages and retries passing faults, as the step allows.
    pub async fn persist<T>(&self, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let step = &self.run.file.job.steps[self.position];
        let mut failures = 0;
        let mut outage = None;
        loop {
            let cause = match work().await {
                Err(cause)
                    if cause.passes()
                        || cause.class == Class::Transient && failures + 1 < step.attempts() =>
                {
                    cause
                }
                outcome => return outcome,
            };
            if cause.class == Class::Outage
                && outage.get_or_insert_with(Instant::now).elapsed() >= step.retry_for()
            {
                return Err(cause.waited_out(step.retry_for()));
            }
            failures += i64::from(!cause.passes());
            self.notice.set(Some(format!(
                "{}: {cause}",
                if cause.passes() {
                    "an outage to end"
                } else {
                    "another try, after"
                }
            )));
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    pub async fn move_to(&self, state: StepState, error: Option<&str>) -> Result<()> {
        self.coordinator
            .store()
            .move_step(&self.driving, &self.step, state, error)
            .await?;
        let run = self.run.id;
        let step = &self.step.name;
        if let Some(error) = error {
            tracing::error!(run, step, "{error}");
        }
        if state != StepState::Stopping {
            tracing::info!(run, step, "step {}", state.word());
            self.coordinator
                .listeners
                .step(run, step, state.word())
                .await;
        }
        Ok(())
    }
}
