//! The worker: claim, read, process, write.

mod child;
mod chunk_loop;
mod pace;
mod pipeline;
mod row;
mod sink;
mod slot;
mod source;
mod transform;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use partwise_common::broker::{Delivery, Offer, Report, Transport};
use partwise_common::events::Listeners;
use partwise_common::heartbeat::Heartbeat;
use partwise_common::job::{Process, Step};
use partwise_common::store::Run;
use partwise_common::{Class, Error, Result, failpoint, work_thread};
pub use row::{BoxError, Processor, Row};
use slot::{Assignment, Slot};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Options {
    pub allow_exec: bool,
    /// Bytes for aggregates, over all slots.
    pub memory: usize,
    pub processors: HashMap<String, Arc<dyn Processor>>,
    pub listeners: Listeners,
}

pub struct Worker {
    heartbeat: Arc<Heartbeat>,
    transport: Arc<dyn Transport>,
    options: Options,
    successes: transform::Successes,
    /// Tells every slot to end its chunk and hand its partitions back.
    stop: CancellationToken,
}

impl Worker {
    /// Works until told to stop, and then until every slot has handed its partitions back.
    pub async fn run(
        heartbeat: Arc<Heartbeat>,
        transport: Arc<dyn Transport>,
        options: Options,
        stop: CancellationToken,
    ) -> Result<()> {
        let worker = Arc::new(Self {
            heartbeat,
            transport,
            options,
            successes: Default::default(),
            stop: stop.child_token(),
        });
        let (idle, idle_slots) = mpsc::unbounded_channel();
        let slot = |_| {
            let worker = worker.clone();
            let idle = idle.clone();
            let control = tokio::runtime::Handle::current();
            work_thread::spawn("slot", move || Slot::new(worker, control).serve(idle))
        };
        let slots = futures::future::try_join_all(
            (0..worker.heartbeat.process.slots)
                .map(slot)
                .collect::<Vec<_>>(),
        );
        let feeding = async {
            let fed = worker
                .stop
                .run_until_cancelled(worker.feed(idle_slots))
                .await;
            worker.stop.cancel();
            Ok(fed.unwrap_or(Ok(())))
        };
        tokio::try_join!(slots, feeding)?.1
    }

    /// Asks for an offer only while a slot is idle, so that none waits behind other work.
    async fn feed(
        &self,
        mut idle: mpsc::UnboundedReceiver<oneshot::Sender<Assignment>>,
    ) -> Result<()> {
        let mut runs = HashMap::new();
        while let Some(slot) = idle.recv().await {
            let assignment = loop {
                match self.take(&mut runs).await {
                    Ok(Some(assignment)) => break assignment,
                    Ok(None) => {}
                    Err(cause) => {
                        if self.heartbeat.trouble.get().is_none() {
                            tracing::warn!("waiting: {cause}");
                        }
                        self.heartbeat.trouble.set(Some(cause.message));
                        tokio::time::sleep(RETRY_AFTER).await;
                        if self.heartbeat.reaches_store() && self.transport.check().await.is_ok() {
                            self.heartbeat.trouble.set(None);
                        }
                    }
                }
            };
            let _ = slot.send(assignment);
        }
        Ok(())
    }

    async fn take(&self, runs: &mut HashMap<i64, Arc<Run>>) -> Result<Option<Assignment>> {
        let Delivery { offer, acknowledge } = self.transport.receive().await?;
        let claimed = self.claim(&offer, runs).await;
        // Even if the store was out of reach: the coordinator offers again whatever is still free.
        acknowledge.await;
        failpoint::reach("after-acknowledge")?;
        if let Ok(None) = claimed {
            let first = offer.parts.first().copied().unwrap_or_default();
            self.transport
                .report(Report {
                    step: offer.step,
                    first,
                    completed: 0,
                    micros: 0,
                })
                .await?;
        }
        claimed
    }

    async fn claim(
        &self,
        offer: &Offer,
        runs: &mut HashMap<i64, Arc<Run>>,
    ) -> Result<Option<Assignment>> {
        let store = &self.heartbeat.store;
        let Some((step, run, revision)) = store.step(offer.step).await? else {
            return Ok(None);
        };
        let run = match runs.get(&run).filter(|known| known.revision == revision) {
            Some(known) => known.clone(),
            None => {
                let mut run = store.run(run).await?;
                if let Err(cause) = run.file.restore_secrets() {
                    return self.decline(step.id, &cause.message).await;
                }
                let run = Arc::new(run);
                runs.retain(|id, _| id + 100 > run.id);
                runs.insert(run.id, run.clone());
                run
            }
        };
        let (Some(position), Some(layout)) = (run.file.job.position(&step.name), step.layout)
        else {
            return Ok(None);
        };
        if let Some(why) = self.objection(&run, &run.file.job.steps[position]) {
            return self.decline(step.id, &why).await;
        }
        // Partition 0 is the merge, which is the coordinator's.
        let parts: Vec<i64> = offer
            .parts
            .iter()
            .copied()
            .filter(|&part| part > 0)
            .collect();
        let claimed = self.heartbeat.claim(step.id, run.revision, &parts).await?;
        Ok(claimed.map(|(ticket, claim)| Assignment {
            first: parts[0],
            ticket,
            claim,
            run,
            position,
            layout,
        }))
    }

    /// Names this process in a fault that may lie in its own settings.
    fn own(&self, cause: Error) -> Error {
        match cause.class {
            Class::Permanent | Class::Usage if self.transport.is_shared() => Error::new(
                cause.class,
                format!("worker {}: {cause}", self.heartbeat.process.name),
            ),
            _ => cause,
        }
    }

    fn objection(&self, run: &Run, step: &Step) -> Option<String> {
        let unknown = step.process.iter().find_map(|process| match process {
            Process::Rust(name) if !self.options.processors.contains_key(name) => Some(name),
            _ => None,
        });
        let job = &run.file.job;
        if let Some(cause) = job
            .source(step)
            .into_iter()
            .chain(job.target(step))
            .find_map(|name| run.address(name, None).err())
        {
            Some(cause.message)
        } else if let Some(name) = unknown {
            Some(format!(
                "it has no processor `{name}`; start the program that registers it as a worker"
            ))
        } else if step.runs_programs() && !self.options.allow_exec {
            Some("it runs no programs; start a worker with --allow-exec".into())
        } else if self.transport.is_shared() && run.needs_folder(step) && !run.file.path.exists() {
            Some(format!(
                "it cannot see {}; mount the job's folder at the same path",
                run.file.path.display()
            ))
        } else {
            None
        }
    }

    async fn decline(&self, step: i64, why: &str) -> Result<Option<Assignment>> {
        let reason = format!(
            "a worker that can take it; {} cannot: {why}",
            self.heartbeat.process.name
        );
        self.heartbeat
            .store
            .set_waiting(step, Some(&reason))
            .await?;
        Ok(None)
    }
}
