//! A thread with its own runtime and connections. It runs leaf work, and waits for no other slot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use partwise_common::broker::Report;
use partwise_common::heartbeat::Lease;
use partwise_common::plan::{Layout, Plan, Sessions};
use partwise_common::store::{Claim, Run};
use partwise_common::tenure::{Tenure, stale_tokens};
use partwise_common::{Error, Result, failpoint, work_thread};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::Worker;
use crate::chunk_loop::Task;

/// How long a chunk may go on after the signal to stop, before it is rolled back.
const GRACE: Duration = Duration::from_secs(1);
/// Partitions that turn out slow are not kept from other slots for longer than this.
const GROUP_TIME: Duration = Duration::from_millis(500);
const KEEP_IDLE: Duration = Duration::from_secs(2);

pub struct Assignment {
    /// The offer's first partition, which names it in the report.
    pub first: i64,
    pub ticket: Lease,
    pub claim: Claim,
    pub run: Arc<Run>,
    pub position: usize,
    pub layout: Layout,
}

pub struct Slot {
    worker: Arc<Worker>,
    control: Handle,
    sessions: Sessions,
    /// The last step's id and revision with its task, which the next claim will probably need.
    task: Option<((i64, i64), Task)>,
}

impl Slot {
    pub fn new(worker: Arc<Worker>, control: Handle) -> Self {
        Self {
            worker,
            control,
            sessions: Sessions::default(),
            task: None,
        }
    }

    pub async fn serve(
        mut self,
        idle: mpsc::UnboundedSender<oneshot::Sender<Assignment>>,
    ) -> Result<()> {
        loop {
            let (sender, mut receiver) = oneshot::channel();
            let _ = idle.send(sender);
            let assignment = match tokio::time::timeout(KEEP_IDLE, &mut receiver).await {
                Ok(assignment) => assignment,
                Err(_) => {
                    self.rest().await;
                    receiver.await
                }
            };
            let Ok(assignment) = assignment else { break };
            self.carry_out(assignment).await;
        }
        self.rest().await;
        Ok(())
    }

    async fn rest(&mut self) {
        self.task = None;
        std::mem::take(&mut self.sessions).close().await;
    }

    async fn carry_out(
        &mut self,
        Assignment {
            first,
            ticket,
            claim,
            run,
            position,
            layout,
        }: Assignment,
    ) {
        let worker = self.worker.clone();
        let lost = ticket.lost.clone();
        let began = Instant::now();
        let mut tenure = Tenure::new(
            ticket,
            claim,
            run,
            position,
            worker.options.listeners.clone(),
        );
        let outcome = tokio::select! {
            outcome = work_thread::catch_panic(self.work(&mut tenure, layout)) => outcome,
            () = lost.cancelled() => Err(Error::superseded()),
            () = async { worker.stop.cancelled().await; tokio::time::sleep(GRACE).await } => Err(Error::superseded()),
        };
        if outcome.is_err() {
            self.task = None;
            self.sessions = Sessions::default();
        }
        let ended = tenure.end(outcome).await;
        self.sessions.target = tenure.target.take();
        let completed = ended
            .inspect_err(|cause| tracing::debug!("a claim ended unrecorded: {cause}"))
            .unwrap_or(0) as u32;
        let report = Report {
            step: tenure.held.step,
            first,
            completed,
            micros: began.elapsed().as_micros() as u64,
        };
        if failpoint::reach("before-report").is_ok() {
            self.control
                .spawn(async move { worker.transport.report(report).await });
        }
    }

    async fn work(&mut self, tenure: &mut Tenure, layout: Layout) -> Result<()> {
        let key = (tenure.held.step, tenure.run.revision);
        if self.task.as_ref().is_some_and(|(known, _)| *known != key) {
            // What one step's SQL set in its sessions must not reach another's.
            self.rest().await;
        }
        let worker = self.worker.clone();
        self.sessions
            .open(&tenure.run, tenure.step(), &tenure.ticket.notice)
            .await
            .map_err(|cause| worker.own(cause))?;
        if let Some(source) = &mut self.sessions.source {
            for token in stale_tokens(tenure.waiting()) {
                source.evict(&format!("{token} read")).await?;
            }
            source
                .label(&format!("{} read", tenure.ticket.token))
                .await?;
        }

        let task = match self.task.take() {
            Some((_, task)) => task,
            None => {
                let plan = Plan::compile(
                    tenure.run.clone(),
                    tenure.position,
                    Some(&layout),
                    &mut self.sessions,
                )
                .await?;
                Task::new(plan, layout, &self.worker, key.0)?
            }
        };
        let task = &mut self.task.insert((key, task)).1;
        tenure.target = self.sessions.target.take();
        tenure.fence().await.map_err(|cause| worker.own(cause))?;
        let began = Instant::now();
        while began.elapsed() < GROUP_TIME && tenure.advance()? {
            if !task.run(tenure, self.sessions.source.as_mut()).await? {
                break;
            }
            tenure.finish();
        }
        Ok(())
    }
}
