//! What a program's listeners hear.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::{PartitionId, PartitionState, RunId, RunState, StepState};

/// Something that happened in this process. A crash may lose an event; the store is the record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// This process began to drive a run (`state` is `running`), or saw it to its end.
    #[non_exhaustive]
    Run {
        run: i64,
        job: String,
        state: String,
    },
    /// A step started (`state` is `running`) or ended.
    #[non_exhaustive]
    Step {
        run: i64,
        step: String,
        state: String,
    },
    /// A partition ended as `completed` or `failed`.
    #[non_exhaustive]
    Partition {
        run: i64,
        step: String,
        partition: i64,
        state: String,
    },
    /// A row was set aside, and its chunk has committed.
    #[non_exhaustive]
    Reject {
        run: i64,
        step: String,
        place: String,
        cause: String,
    },
}

type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Listeners(Vec<Listener>);

impl Listeners {
    pub fn add(&mut self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.0.push(Arc::new(listener));
    }

    /// Listeners may block, so they run off the runtime; one that panics changes nothing.
    async fn tell(&self, event: impl FnOnce() -> Event) {
        if self.0.is_empty() {
            return;
        }
        let listeners = self.0.clone();
        let event = event();
        let tell_all = move || {
            for listener in listeners {
                let _ = catch_unwind(AssertUnwindSafe(|| listener(&event)));
            }
        };
        let _ = partwise_base::tasks::spawn_blocking(tell_all).await;
    }

    pub async fn run(&self, RunId(run): RunId, job: &str, state: RunState) {
        self.tell(|| Event::Run {
            run,
            job: job.into(),
            state: state.to_string(),
        })
        .await;
    }

    pub async fn step(&self, RunId(run): RunId, step: &str, state: StepState) {
        self.tell(|| Event::Step {
            run,
            step: step.into(),
            state: state.to_string(),
        })
        .await;
    }

    pub async fn partition(
        &self,
        RunId(run): RunId,
        step: &str,
        PartitionId(partition): PartitionId,
        state: PartitionState,
    ) {
        self.tell(|| Event::Partition {
            run,
            step: step.into(),
            partition,
            state: state.to_string(),
        })
        .await;
    }

    pub async fn reject(&self, RunId(run): RunId, step: &str, place: &str, cause: &str) {
        self.tell(|| Event::Reject {
            run,
            step: step.into(),
            place: place.into(),
            cause: cause.into(),
        })
        .await;
    }
}
