//! The worker: claim a partition, then read, transform and write it chunk by chunk.
//!
//! A row passes through `source/`, `transform/` and `sink/`, which know nothing of claims.
//! `chunk_loop.rs` and `chunk.rs` hold the claim, count, and commit.
//!
//! Internal. Only the `partwise` crate is API.

mod child;
mod chunk;
mod chunk_loop;
mod compare;
mod intake;
mod pace;
mod pipeline;
mod row_blobs;
mod sink;
mod slot;
mod source;
mod task;
#[cfg(test)]
mod testing;
mod ties;
mod timesheets;
mod transform;
pub mod trial;
mod turns;
mod verdicts;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::{join, try_join_all};
use partwise_base::{Class, Context, Error, Result};
use partwise_protocol::events::Listeners;
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::transport::Transport;
use partwise_protocol::work_thread;
use slot::Slot;
use timesheets::Timesheets;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
pub use transform::{BoxError, Processor, Row};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::compare::keys_of_blob;
    pub use crate::row_blobs::rows_of_blob;
    pub use crate::transform::{Offspring, Replies};
}

#[derive(Clone, Default)]
pub struct Options {
    pub allow_exec: bool,
    /// Bytes for aggregates and lookups, over all slots.
    pub memory: usize,
    pub processors: HashMap<String, Arc<dyn Processor>>,
    pub listeners: Listeners,
}

pub struct Worker {
    heartbeat: Arc<Heartbeat>,
    transport: Arc<dyn Transport>,
    options: Options,
    runs: intake::KnownRuns,
    successes: Arc<transform::Successes>,
    timesheets: Timesheets,
    /// Tells every slot to end its chunk and hand its partitions back.
    stop: CancellationToken,
}

impl Worker {
    /// Starts every slot, or fails. The future that it returns feeds them until told to stop, and
    /// ends when they have all handed their partitions back.
    pub fn start(
        heartbeat: Arc<Heartbeat>,
        transport: Arc<dyn Transport>,
        options: Options,
        stop: CancellationToken,
    ) -> Result<impl Future<Output = Result<()>> + Send> {
        let worker = Arc::new(Self {
            timesheets: Timesheets::new(heartbeat.store.clone()),
            heartbeat,
            transport,
            options,
            runs: Default::default(),
            successes: Arc::default(),
            stop,
        });
        let (idle, idle_slots) = mpsc::unbounded_channel();
        let count = worker.heartbeat.process.slots;
        let mut slots = Vec::new();
        for number in 1..=count {
            let env = worker.heartbeat.store.env();
            let worker = worker.clone();
            let idle = idle.clone();
            let control = tokio::runtime::Handle::current();
            let slot =
                work_thread::spawn(env, "slot", move || Slot::new(worker, control).serve(idle));
            slots.push(slot.at(|| format!("cannot start slot {number} of {count}"))?);
        }
        Ok(async move {
            let feeding = async {
                let serving = join(worker.feed(idle_slots), worker.timesheets.keep_saving());
                worker.stop.run_until_cancelled(serving).await;
                Ok(())
            };
            tokio::try_join!(try_join_all(slots), feeding)?;
            worker.timesheets.save_all().await;
            Ok(())
        })
    }

    /// Names this process in a fault that may lie in its own settings.
    fn blame_self(&self, cause: Error) -> Error {
        if !self.transport.is_shared() || !matches!(cause.class, Class::Permanent | Class::Usage) {
            return cause;
        }
        cause.reworded(|cause| format!("worker {}: {cause}", self.heartbeat.process.name))
    }
}
