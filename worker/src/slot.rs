//! A thread with its own runtime and connections. It works on one claim at a time, and waits for no
//! other slot.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use partwise_base::{Error, Result, failpoint, tasks};
use partwise_plan::{Layout, Phase, Sessions, StepPlan};
use partwise_protocol::store::StepRow;
use partwise_protocol::transport::Report;
use partwise_protocol::{Claim, Parting, work_thread};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::intake::Assignment;
use crate::pace::Pace;
use crate::source::KnownFiles;
use crate::task::Equipment;
use crate::turns::Turns;
use crate::{Worker, chunk_loop};

/// How long a chunk may go on after the signal to stop, before it is rolled back.
const GRACE: Duration = Duration::from_secs(1);
/// Partitions that turn out slow are not kept from other slots for longer than this.
const GROUP_TIME: Duration = Duration::from_millis(500);
const KEEP_IDLE: Duration = Duration::from_secs(2);

/// What a slot keeps from one claim for the next, which is probably of the same step.
struct Prepared {
    step: StepRow,
    equipment: Equipment,
    pace: Pace,
}

pub struct Slot {
    worker: Arc<Worker>,
    /// The runtime that owns the broker's connection.
    control: Handle,
    sessions: Sessions,
    prepared: Option<Prepared>,
}

impl Prepared {
    fn serves(&self, step: &StepRow) -> bool {
        let ours = &self.step;
        ours.run_uuid == step.run_uuid
            && ours.revision == step.revision
            && ours.id == step.id
            && ours.plan_id() == step.plan_id()
            && ours.phase == step.phase
    }
}

impl Slot {
    pub fn new(worker: Arc<Worker>, control: Handle) -> Self {
        Self {
            worker,
            control,
            sessions: Sessions::default(),
            prepared: None,
        }
    }

    pub async fn serve(
        mut self,
        idle: mpsc::UnboundedSender<oneshot::Sender<Assignment>>,
    ) -> Result<()> {
        while let Some(assignment) = self.wait_for_work(&idle).await {
            let mut next = Some(assignment);
            while let Some(assignment) = next {
                next = self.carry_out(assignment).await;
            }
        }
        self.rest().await;
        Ok(())
    }

    /// `None` once the worker has stopped.
    async fn wait_for_work(
        &mut self,
        idle: &mpsc::UnboundedSender<oneshot::Sender<Assignment>>,
    ) -> Option<Assignment> {
        let (sender, mut receiver) = oneshot::channel();
        idle.send(sender).ok()?;
        if let Ok(assignment) = tokio::time::timeout(KEEP_IDLE, &mut receiver).await {
            return assignment.ok();
        }
        self.rest().await;
        receiver.await.ok()
    }

    async fn rest(&mut self) {
        self.prepared = None;
        std::mem::take(&mut self.sessions).close().await;
    }

    /// Returns the other work that the slot has given way to, if it has.
    async fn carry_out(&mut self, assignment: Assignment) -> Option<Assignment> {
        let Assignment {
            first,
            lease,
            parts,
            run,
            step,
            position,
            layout,
        } = assignment;
        let worker = self.worker.clone();
        let lost = lease.lost.clone();
        let began = Instant::now();
        let listeners = worker.options.listeners.clone();
        let mut claim = Claim::new(lease, parts, run, position, layout.id.clone(), listeners);
        let mut turns = Turns::new(worker.clone());
        worker.timesheets.clock_in(&claim);

        let grace_ends = async {
            worker.stop.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let working = self.work(&mut claim, &step, position, &layout, &mut turns);
        let outcome = tokio::select! {
            biased;
            () = lost.cancelled() => Err(Error::superseded()),
            () = grace_ends => Err(Error::superseded()),
            outcome = work_thread::catch_panic(working) => outcome,
        };
        if outcome.is_err() {
            // Any of it may be in the middle of something.
            self.prepared = None;
            self.sessions = Sessions::default();
        }
        // Before the partitions complete, since the end of the run may follow at once.
        if worker.timesheets.clock_out(&claim) && outcome.is_ok() {
            worker.timesheets.save(step.id).await;
        }
        let completed = match claim.end(outcome).await {
            Ok(completed) => completed as u32,
            Err(cause) => {
                tracing::debug!("a claim ended unrecorded: {cause}");
                0
            }
        };
        // The next owner of a released partition ends its old sessions, so those cannot stay.
        if claim.has_ended_cleanly() {
            self.sessions.target = claim.target.take();
        } else {
            self.prepared = None;
            self.sessions = Sessions::default();
        }

        let micros = began.elapsed().as_micros().max(1) as u64;
        let report = Report {
            step: step.id,
            first,
            completed,
            micros,
        };
        if failpoint::reach("before-report").is_ok() {
            let reporting = async move { worker.transport.report(report).await };
            self.control.spawn(tasks::owned(reporting));
        }
        turns.into_next()
    }

    async fn work(
        &mut self,
        claim: &mut Claim,
        step: &StepRow,
        position: usize,
        layout: &Layout,
        turns: &mut Turns,
    ) -> Result<Parting> {
        if self
            .prepared
            .as_ref()
            .is_some_and(|prepared| !prepared.serves(step))
        {
            // What one step's SQL has set in its sessions must not reach another's.
            self.rest().await;
        }
        let taken_over = self.take_over(claim).await;
        taken_over.map_err(|cause| self.worker.blame_self(cause))?;
        let prepared = match self.prepared.take() {
            Some(prepared) => prepared,
            None => {
                self.warn_of_other_source(claim).await?;
                self.prepare(claim, step, position, layout).await?
            }
        };
        let Prepared {
            equipment, pace, ..
        } = self.prepared.insert(prepared);

        let began = Instant::now();
        let mut handed_back = None;
        while began.elapsed() < GROUP_TIME && claim.next_partition()?.is_some() {
            let source = self.sessions.source.as_mut();
            handed_back = chunk_loop::run(claim, equipment, source, pace, turns).await?;
            if handed_back.is_some() {
                break;
            }
            claim.finish_partition().await?;
        }
        claim.flush().await?;
        Ok(handed_back.unwrap_or(Parting::Plain))
    }

    async fn take_over(&mut self, claim: &mut Claim) -> Result<()> {
        let job = &claim.run().job;
        // A comparison looks at its source again before it ends.
        if matches!(claim.phase(), Phase::Scan | Phase::Delete) || claim.step().compares() {
            self.sessions
                .open_source(job, claim.step(), claim.notice())
                .await?;
        }
        self.sessions
            .open_target(job, claim.step(), claim.notice())
            .await?;
        claim.target = self.sessions.target.take();
        claim.take_over(self.sessions.source.as_mut()).await
    }

    /// A target shows by its ledger that it is the run's. A source that differs may be a replica.
    async fn warn_of_other_source(&mut self, claim: &Claim) -> Result<()> {
        let Some(source) = &mut self.sessions.source else {
            return Ok(());
        };
        let name = source.address().name.clone();
        let known = claim.store().databases(claim.run().id).await?;
        if let Some(known) = known.iter().find(|known| known.name == name)
            && known.address != source.address().digest()
            && known.fingerprint != source.fingerprint().await?
        {
            let warning = format!(
                "a worker reads database {name} from another server or file than the step was \
                 planned on; unless that is a replica, its rows are wrong: check its variables"
            );
            claim.store().warn(claim.held().step, &warning).await?;
        }
        Ok(())
    }

    async fn prepare(
        &self,
        claim: &Claim,
        step: &StepRow,
        position: usize,
        layout: &Layout,
    ) -> Result<Prepared> {
        let catalogue = claim.store().catalogue(step).await?;
        let plan = Rc::new(StepPlan::restore(&claim.run().job, position, layout, catalogue).await?);
        let mut known_files = KnownFiles::new();
        if plan.file_source().is_some() {
            known_files = claim.store().step_files(step.id).await?;
            claim.check_still_held().await?;
        }
        Ok(Prepared {
            step: step.clone(),
            pace: Pace::new(&plan, step.phase, self.worker.stop.clone()),
            equipment: Equipment::new(plan, known_files, step.phase, claim.run(), &self.worker),
        })
    }
}
