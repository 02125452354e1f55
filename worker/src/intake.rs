//! From an offer to a claim.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise_base::{Reason, Result, Wait, failpoint, lock};
use partwise_job::{Process, Step};
use partwise_plan::{Layout, Phase};
use partwise_protocol::heartbeat::Lease;
use partwise_protocol::store::{Choice, Held, Run, StepRow, Wanted};
use partwise_protocol::transport::{Delivery, Report};
use partwise_protocol::{Keeper, PartitionId, RunId, StepId};
use tokio::sync::{mpsc, oneshot};

use crate::Worker;

const RETRY_AFTER: Duration = Duration::from_millis(500);
const RUNS_REMEMBERED: usize = 100;

#[derive(Default)]
pub struct KnownRuns(Mutex<BTreeMap<RunId, Arc<Run>>>);

/// A claim that a slot is about to work on.
pub struct Assignment {
    /// Names the offer in the report.
    pub first: PartitionId,
    pub lease: Lease,
    pub parts: Vec<Held>,
    pub run: Arc<Run>,
    pub step: StepRow,
    pub position: usize,
    pub layout: Layout,
}

pub enum Answer {
    Claimed(Box<Assignment>),
    /// Another slot was faster, or the step has moved on.
    Gone,
    /// This worker cannot do the step, for this reason.
    Declined(String),
}

impl Worker {
    /// Asks for an offer only while a slot is idle, so that none waits behind other work.
    pub(crate) async fn feed(
        &self,
        mut idle: mpsc::UnboundedReceiver<oneshot::Sender<Assignment>>,
    ) {
        while let Some(slot) = idle.recv().await {
            let _ = slot.send(self.next_assignment().await);
        }
    }

    async fn next_assignment(&self) -> Assignment {
        let trouble = &self.heartbeat.trouble;
        loop {
            let cause = match self.take_offer().await {
                Ok(Some(assignment)) => return assignment,
                Ok(None) => continue,
                Err(cause) => cause,
            };
            if trouble.get().is_none() {
                tracing::warn!("waiting: {cause}");
            }
            trouble.set(Wait::Outage, cause.message);
            tokio::time::sleep(RETRY_AFTER).await;
            if self.heartbeat.reaches_store() && self.transport.check().await.is_ok() {
                trouble.clear();
            }
        }
    }

    async fn take_offer(&self) -> Result<Option<Assignment>> {
        let Delivery { offer, acknowledge } = self.transport.receive().await?;
        let answer = self.claim(offer.step, Choice::Offered(&offer.parts)).await;
        // Even if the store was out of reach: the coordinator offers again whatever is still free.
        acknowledge.await;
        failpoint::reach("after-acknowledge")?;
        match answer? {
            Answer::Claimed(assignment) => return Ok(Some(*assignment)),
            Answer::Gone => {}
            Answer::Declined(why) => {
                let name = &self.heartbeat.process.name;
                let text = format!("a worker that can take it; {name} cannot: {why}");
                let reason = Reason::new(Wait::FitWorker, text);
                self.heartbeat
                    .store
                    .set_waiting(offer.step, Some(&reason))
                    .await?;
            }
        }
        if let Some(&first) = offer.parts.first() {
            self.transport
                .report(Report {
                    step: offer.step,
                    first,
                    completed: 0,
                    micros: 0,
                })
                .await?;
        }
        Ok(None)
    }

    pub(crate) async fn claim(&self, step: StepId, choice: Choice<'_>) -> Result<Answer> {
        let Some(step) = self.heartbeat.store.step(step).await? else {
            return Ok(Answer::Gone);
        };
        let is_current =
            |run: &Arc<Run>| run.uuid == step.run_uuid && run.revision == step.revision;
        let known = lock(&self.runs.0).get(&step.run).cloned();
        let run = match known.filter(is_current) {
            Some(run) => run,
            None => match self.heartbeat.store.run(step.run).await?.with_secrets() {
                Ok(run) => self.remember(run),
                Err(cause) => return Ok(Answer::Declined(cause.message)),
            },
        };
        let position = run
            .job
            .job()
            .position(&step.name)
            .filter(|_| is_current(&run));
        let (Some(position), Some(layout)) = (position, step.layout.clone()) else {
            return Ok(Answer::Gone);
        };
        let run = Arc::new(run.seen_by(&step));
        let definition = run.job.step(position);
        if let Some(why) = self.objection(&run, definition, step.phase) {
            return Ok(Answer::Declined(why));
        }
        let wanted = Wanted {
            step: &step,
            keeper: Keeper::of(definition, step.phase),
            choice,
        };
        let Some((lease, parts)) = self.heartbeat.claim(&wanted).await? else {
            return Ok(Answer::Gone);
        };
        let first = match choice {
            Choice::Offered(offered) => offered[0],
            Choice::Requested => parts[0].part,
        };
        Ok(Answer::Claimed(Box::new(Assignment {
            first,
            lease,
            parts,
            run,
            step,
            position,
            layout,
        })))
    }

    fn remember(&self, run: Run) -> Arc<Run> {
        let run = Arc::new(run);
        let mut runs = lock(&self.runs.0);
        if runs.len() >= RUNS_REMEMBERED {
            runs.pop_first();
        }
        runs.insert(run.id, run.clone());
        run
    }

    /// Why this worker cannot do a phase of a step.
    fn objection(&self, run: &Run, step: &Step, phase: Phase) -> Option<String> {
        if let Some(cause) = step
            .databases()
            .find_map(|name| run.job.address(name).err())
        {
            return Some(cause.message);
        }
        if phase == Phase::Scan {
            for process in step.processes() {
                if let Process::Rust(name) = process
                    && !self.options.processors.contains_key(name)
                {
                    return Some(format!(
                        "it has no processor `{name}`; start the program that registers it as a \
                         worker"
                    ));
                }
            }
            if step.runs_programs() && !self.options.allow_exec {
                return Some("it runs no programs; start a worker with --allow-exec".into());
            }
        }
        let job_file = &run.job.file.path;
        if self.transport.is_shared() && run.job.needs_folder(step, phase) && !job_file.exists() {
            return Some(format!(
                "it cannot see {}; mount the job's folder at the same path",
                job_file.display()
            ));
        }
        None
    }
}
