//! The loop for one run: read what changed, decide, apply.
//!
//! Only a run's driver changes its steps' states, so it keeps their rows, and reads again only
//! those that it has news of and a few of the others. A turn costs the same for any number of
//! steps.

mod known;
mod reports;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use partwise_base::retry::{Retries, RetryPolicy};
use partwise_base::{Class, Code, Error, Notice, Result, bail, error};
use partwise_protocol::store::{Driving, RunRow, StepRow};
use partwise_protocol::{Role, RunId, RunState, StepState};
use tokio::task::JoinSet;

use self::known::Known;
use self::tasks::Subject;
use crate::decide::{Action, SeenRun, SeenStep, decide};
use crate::step_task::StepTask;
use crate::{Coordinator, clean_up, closing, planning, stopping};

const POLL: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(300);
/// How long the store is waited for before the job itself has been read.
const USUAL_RETRY_FOR: Duration = Duration::from_secs(600);

pub struct Driver {
    coordinator: Coordinator,
    id: RunId,
    /// Of the run that had the id when this driver first looked.
    uuid: Option<String>,
    known: Option<Known>,
    /// The job's name, once listeners have heard that the run is running.
    announced: Option<String>,
    policy: RetryPolicy,
    tasks: JoinSet<(Subject, Result<()>)>,
}

enum Turn {
    Again,
    Wait,
    Over,
}

impl Driver {
    pub fn new(coordinator: Coordinator, id: RunId) -> Self {
        Self {
            coordinator,
            id,
            uuid: None,
            known: None,
            announced: None,
            policy: RetryPolicy::waiting(USUAL_RETRY_FOR),
            tasks: JoinSet::new(),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut reports = self.coordinator.transport.reports();
        let mut retries = Retries::default();
        loop {
            let pause = match self.turn().await {
                Ok(Turn::Over) => return Ok(()),
                Ok(Turn::Again) => continue,
                Ok(Turn::Wait) => {
                    retries = Retries::default();
                    POLL
                }
                Err(cause) if cause.class == Class::Superseded => {
                    self.forget();
                    POLL
                }
                Err(cause) if cause.class == Class::Transient => RETRY_AFTER,
                Err(cause) => retries.pause_after(&cause, self.policy)?,
            };
            // A store that is full still answers questions, so the turns alone would not show it.
            if let Some((cause, lasted)) = self.coordinator.heartbeat.outage()
                && lasted >= self.policy.retry_for
            {
                return Err(self.policy.waited_out(&cause));
            }
            let mut timer = std::pin::pin!(tokio::time::sleep(pause));
            loop {
                tokio::select! {
                    biased;
                    Some(ended) = self.tasks.join_next_with_id() => {
                        if let Ok((task, (subject, outcome))) = ended {
                            self.task_ended(task, subject, outcome);
                        }
                        break;
                    }
                    () = &mut timer => break,
                    heard = reports::next(&mut reports) => {
                        let mut is_news = false;
                        for report in &heard {
                            is_news |= self.known.as_mut().is_some_and(|known| known.hear(report));
                        }
                        if is_news {
                            break;
                        }
                    }
                }
            }
        }
    }

    fn forget(&mut self) {
        self.known = None;
        self.tasks.abort_all();
    }

    async fn run_row(&mut self) -> Result<RunRow> {
        let id = self.id;
        let lost = || {
            error!(
                Permanent[StoreBehind],
                "run {id} is no longer in the state store: it was pruned, or the state store has \
                 gone back in time. Check what the run has written before you start it again"
            )
        };
        match self.coordinator.store().run_row(id).await {
            Err(cause) if cause.code == Code::MissingObject && self.uuid.is_some() => Err(lost()),
            // A store that has gone back gives the same number to the next run.
            Ok(row) if *self.uuid.get_or_insert_with(|| row.uuid.clone()) != row.uuid => {
                Err(lost())
            }
            row => row,
        }
    }

    async fn turn(&mut self) -> Result<Turn> {
        let coordinator = self.coordinator.clone();
        let store = coordinator.store();
        let row = self.run_row().await?;
        let is_ours = row.owner.as_ref() == Some(coordinator.id());
        if row.has_ended || row.state == RunState::Paused && !is_ours {
            if let Some(job) = self.announced.as_ref().filter(|_| row.owner.is_none()) {
                coordinator.listeners.run(self.id, job, row.state).await;
            }
            return Ok(Turn::Over);
        }
        // It has no slots and no broker, and would keep the run from those that have.
        if coordinator.heartbeat.process.role == Role::Cancel && row.state != RunState::Cancelled {
            bail!(
                Permanent,
                "run {} is {}, although it was to be cancelled; the state store may have lost that. \
                 Give the command again",
                self.id,
                row.state
            );
        }
        if !is_ours {
            self.forget();
            store.bury_dead().await?;
            let acquired = coordinator.heartbeat.trusts_leases()
                && store.acquire(self.id, coordinator.id()).await?;
            return Ok(if acquired { Turn::Again } else { Turn::Wait });
        }
        if row.state == RunState::Paused {
            return self.wind_down().await;
        }
        let mut known = match self.known.take() {
            Some(known) if known.run.revision == row.revision => known,
            _ => {
                self.forget();
                Known::load(store, self.id).await?
            }
        };
        self.policy = RetryPolicy::waiting(known.run.job.job().longest_retry_for());
        known.is_cancelled = row.state == RunState::Cancelled;
        let turn = self.steer(&row, &mut known).await;
        self.known = Some(known);
        turn
    }

    async fn steer(&mut self, row: &RunRow, known: &mut Known) -> Result<Turn> {
        if row.state == RunState::Running && !row.is_admitted {
            let admitted = self.coordinator.store().admit(self.id).await?;
            return Ok(if admitted { Turn::Again } else { Turn::Wait });
        }
        let run = known.run.clone();
        if self.announced.is_none() {
            let job = self.announced.insert(run.job.job().name.clone());
            self.coordinator
                .listeners
                .run(self.id, job, RunState::Running)
                .await;
        }
        let fresh = known.refresh(self.coordinator.store()).await?;
        let seen = |row: &StepRow| SeenStep {
            state: row.state,
            is_planned: row.layout.is_some(),
            age: row.age,
        };
        let steps: Vec<_> = known.rows.iter().map(seen).collect();
        let run_seen = SeenRun {
            state: row.state,
            age: row.age,
        };
        for action in decide(run.job.job(), &run.skip, run_seen, &steps) {
            match action {
                Action::Move(position, state) => {
                    self.move_step(known, position, state, None).await?
                }
                Action::TimeOut(position, reason) => {
                    let cause = self.timeout_error(position, reason).await?;
                    self.move_step(known, position, StepState::Stopping, Some(&cause))
                        .await?;
                }
                Action::Advance(position) if fresh.contains(&position) => {
                    self.advance(known, position).await?
                }
                Action::Stop(position, state) if fresh.contains(&position) => {
                    self.start(known, Subject::Step(position), move |task| {
                        stopping::stop(task, state)
                    })?;
                }
                // A step's task may still be telling listeners of its end.
                Action::End(state) if known.running.is_empty() => {
                    let from = row.state;
                    self.start(known, Subject::Run, move |task| {
                        clean_up::end_run(task, from, state)
                    })?;
                }
                Action::Advance(_) | Action::Stop(..) | Action::End(_) => {}
            }
        }
        self.show_waiting(known).await?;
        Ok(if known.woken.is_empty() {
            Turn::Wait
        } else {
            Turn::Again
        })
    }

    fn task(&self, known: &Known, position: usize) -> StepTask {
        let values = known.values_for(position);
        StepTask {
            coordinator: self.coordinator.clone(),
            driving: Driving {
                run: self.id,
                owner: self.coordinator.id().clone(),
                revision: known.run.revision,
                needs_cancel: known.is_cancelled,
            },
            run: Arc::new(known.run.with_values(&values)),
            values,
            step_ids: known.ids.clone(),
            position,
            row: known.rows[position].clone(),
            notice: Notice::default(),
        }
    }

    async fn move_step(
        &self,
        known: &mut Known,
        position: usize,
        to: StepState,
        cause: Option<&Error>,
    ) -> Result<()> {
        // Before the move, which may take effect even if it seems to fail.
        known.woken.insert(position);
        if !known.polled.contains(&position) {
            known.polled.push_back(position);
        }
        self.task(known, position).move_to(to, cause).await
    }

    async fn timeout_error(&self, position: usize, mut reason: String) -> Result<Error> {
        let status = self.coordinator.store().status(self.id).await?;
        if let Some(waited_for) = status
            .steps
            .get(position)
            .and_then(|step| step.waiting.as_ref())
        {
            reason += &format!(". It was waiting for {waited_for}");
        }
        Ok(error!(Permanent[TimedOut], "{reason}"))
    }

    /// A paused run is let go once its partitions have been handed back.
    async fn wind_down(&mut self) -> Result<Turn> {
        self.forget();
        let store = self.coordinator.store();
        for step in store.steps(self.id).await? {
            if step.state == StepState::Running {
                store.reclaim(step.id, self.coordinator.id()).await?;
                if store.unfinished(step.id, 0).await?.running > 0 {
                    return Ok(Turn::Wait);
                }
            }
        }
        store.let_go(self.id, self.coordinator.id()).await?;
        Ok(Turn::Again)
    }

    async fn advance(&mut self, known: &mut Known, position: usize) -> Result<()> {
        let subject = Subject::Step(position);
        let task = self.task(known, position);
        if task.row.layout.is_none() {
            return self.start(known, subject, planning::plan);
        }
        if !task.row.has_catalogue {
            return self.start(known, subject, planning::compile_again);
        }
        let Some((_, dispatcher)) = known.dispatchers.get_mut(&task.row.id) else {
            return Ok(());
        };
        let left = dispatcher.dispatch(&task).await?;
        if let Some(failure) = left.failure {
            self.move_step(known, position, StepState::Stopping, Some(&failure))
                .await?;
        } else if left.running == 0 && !left.any_pending {
            self.start(known, subject, closing::close_phase)?;
        }
        Ok(())
    }
}
