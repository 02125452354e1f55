//! The loop for one run: read what changed, decide, apply.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use partwise_common::database::Notice;
use partwise_common::store::{Driving, Run, RunState, StepRow, StepState};
use partwise_common::{Class, Error, Result, work_thread};
use tokio::task::{JoinError, JoinSet};

use crate::decide::{Action, decide};
use crate::dispatch::Dispatcher;
use crate::step_task::{RETRY_AFTER, StepTask};
use crate::{Coordinator, closing, merge, planning};

const POLL: Duration = Duration::from_millis(100);
/// Stands for the run among the steps' ids.
const WHOLE_RUN: i64 = 0;

#[derive(Default)]
struct Tended {
    dispatcher: Dispatcher,
    /// The task under way, with the step's state when it began, and what it waits for.
    task: Option<(StepState, tokio::task::AbortHandle, Notice)>,
    shown: Option<String>,
}

pub struct Driver {
    coordinator: Coordinator,
    id: i64,
    run: Option<Arc<Run>>,
    steps: HashMap<i64, Tended>,
    tasks: JoinSet<(i64, Result<()>)>,
    announced: bool,
}

enum Turn {
    Again,
    Wait,
    Over,
}

impl Driver {
    pub fn new(coordinator: Coordinator, id: i64) -> Self {
        Self {
            coordinator,
            id,
            run: None,
            steps: HashMap::new(),
            tasks: JoinSet::new(),
            announced: false,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut reports = self.coordinator.transport.reports();
        let mut outage = None;
        loop {
            let pause = match self.turn().await {
                Ok(Turn::Over) => return Ok(()),
                Ok(Turn::Again) => continue,
                Ok(Turn::Wait) => POLL,
                Err(cause) if cause.class == Class::Superseded => POLL,
                Err(cause) if cause.class == Class::Transient => RETRY_AFTER,
                Err(cause)
                    if cause.passes()
                        && outage.get_or_insert_with(Instant::now).elapsed() < self.patience() =>
                {
                    RETRY_AFTER
                }
                Err(cause) => return Err(cause),
            };
            outage = outage.filter(|_| pause != POLL);
            let mut wake = std::pin::pin!(tokio::time::sleep(pause));
            loop {
                tokio::select! {
                    () = &mut wake => break,
                    Some(ended) = self.tasks.join_next_with_id() => break self.chore_ended(ended),
                    Ok(report) = reports.recv() => if let Some(step) = self.steps.get_mut(&report.step) && step.dispatcher.hear(&report) {
                        break;
                    },
                }
            }
        }
    }

    fn patience(&self) -> Duration {
        let steps = self.run.iter().flat_map(|run| &run.file.job.steps);
        steps
            .map(|step| step.retry_for())
            .max()
            .unwrap_or(Duration::from_secs(600))
    }

    async fn turn(&mut self) -> Result<Turn> {
        let store = self.coordinator.store().clone();
        let me = self.coordinator.heartbeat.process.id.clone();
        let row = store.run_row(self.id).await?;
        if row.settled || row.state == RunState::Paused && row.owner.as_ref() != Some(&me) {
            if let Some(run) = self
                .run
                .as_ref()
                .filter(|_| self.announced && row.owner.is_none())
            {
                self.coordinator
                    .listeners
                    .run(self.id, &run.file.name(), row.state.word())
                    .await;
            }
            return Ok(Turn::Over);
        }
        if row.owner.as_ref() != Some(&me) {
            self.forget();
            store.bury_dead().await?;
            let acquired =
                self.coordinator.heartbeat.trusts_leases() && store.acquire(self.id, &me).await?;
            return Ok(if acquired { Turn::Again } else { Turn::Wait });
        }
        let run = self.definition(row.revision).await?;
        let steps = store.steps(self.id).await?;
        if steps
            .iter()
            .map(|step| &step.name)
            .ne(run.file.job.steps.iter().map(|step| &step.name))
        {
            return Err(Error::superseded());
        }
        if row.state == RunState::Paused {
            return self.wind_down(&steps).await;
        }
        if row.state == RunState::Running && !row.admitted {
            return Ok(if store.admit(self.id).await? {
                Turn::Again
            } else {
                Turn::Wait
            });
        }
        if !std::mem::replace(&mut self.announced, true) {
            self.coordinator
                .listeners
                .run(self.id, &run.file.name(), "running")
                .await;
        }
        let driving = Driving {
            run: self.id,
            owner: me,
            revision: run.revision,
        };
        let seen: Vec<_> = steps.iter().map(|step| (step.state, step.age)).collect();
        let mut turn = Turn::Wait;
        for action in decide(&run.file.job, &run.skip, (row.state, row.age), &seen) {
            let task = |position: usize| {
                let coordinator = self.coordinator.clone();
                let driving = driving.clone();
                let run = run.clone();
                StepTask {
                    coordinator,
                    driving,
                    run,
                    position,
                    step: steps[position].clone(),
                    notice: Notice::default(),
                }
            };
            match action {
                Action::Move(step, state, reason) => {
                    let waited = if reason.is_some() {
                        store
                            .status(self.id)
                            .await?
                            .steps
                            .get(step)
                            .and_then(|step| step.waiting.clone())
                    } else {
                        None
                    };
                    let reason = reason.map(|reason| {
                        waited.iter().fold(reason, |reason, waited| {
                            format!("{reason}. It was waiting for {waited}")
                        })
                    });
                    task(step).move_to(state, reason.as_deref()).await?;
                    turn = Turn::Again;
                }
                Action::Advance(step) => self.advance(task(step)).await?,
                Action::Seal(step, state) => self.start(steps[step].id, task(step), move |task| {
                    closing::seal(task, state)
                }),
                Action::End(state) => self.start(WHOLE_RUN, task(0), move |task| {
                    closing::end_run(task, row.state, state)
                }),
            }
        }
        self.show_waiting().await?;
        Ok(turn)
    }

    async fn definition(&mut self, revision: i64) -> Result<Arc<Run>> {
        if let Some(run) = self.run.clone().filter(|run| run.revision == revision) {
            return Ok(run);
        }
        self.forget();
        let mut run = self.coordinator.store().run(self.id).await?;
        run.file.restore_secrets()?;
        Ok(self.run.insert(Arc::new(run)).clone())
    }

    fn forget(&mut self) {
        self.steps.clear();
        self.tasks.abort_all();
    }

    /// A paused run is let go once its partitions have been handed back.
    async fn wind_down(&mut self, steps: &[StepRow]) -> Result<Turn> {
        self.forget();
        let store = self.coordinator.store();
        for step in steps.iter().filter(|step| step.state == StepState::Running) {
            store.reclaim(step.id).await?;
            if store.unfinished(step.id, 0).await?.running > 0 {
                return Ok(Turn::Wait);
            }
        }
        store
            .let_go(self.id, &self.coordinator.heartbeat.process.id)
            .await?;
        Ok(Turn::Again)
    }

    async fn advance(&mut self, task: StepTask) -> Result<()> {
        let id = task.step.id;
        let step = &task.run.file.job.steps[task.position];
        if task.step.layout.is_none() {
            self.start(id, task, planning::plan);
            return Ok(());
        }
        let left = self
            .steps
            .entry(id)
            .or_default()
            .dispatcher
            .dispatch(&task)
            .await?;
        if let Some(failure) = left.failure {
            task.move_to(StepState::Stopping, Some(&failure)).await?;
        } else if left.running == 0
            && left.ready.first().is_some_and(|(part, _)| *part == 0)
            && !task.step.resting
        {
            self.start(id, task, merge::merge);
        } else if left.running == 0 && !left.any_pending {
            let merges = step.merges();
            self.start(id, task, move |task| closing::close(task, merges));
        }
        Ok(())
    }

    /// Runs work on a thread of its own, unless the step has some under way for its present state.
    fn start<F: Future<Output = Result<()>>>(
        &mut self,
        id: i64,
        task: StepTask,
        work: impl FnOnce(StepTask) -> F + Send + 'static,
    ) {
        let tended = self.steps.entry(id).or_default();
        match &tended.task {
            Some((state, ..)) if *state == task.step.state => return,
            Some((_, outdated, _)) => outdated.abort(),
            None => {}
        }
        let state = task.step.state;
        let notice = task.notice.clone();
        let thread = work_thread::spawn("task", move || async move {
            match work_thread::catch_panic(work(task.clone())).await {
                Err(cause)
                    if task.step.state == StepState::Running
                        && cause.class != Class::Superseded
                        && !cause.passes() =>
                {
                    task.move_to(StepState::Stopping, Some(&cause.message))
                        .await
                }
                Err(cause) => tokio::time::sleep(RETRY_AFTER).map(|()| Err(cause)).await,
                done => done,
            }
        });
        tended.task = Some((
            state,
            self.tasks.spawn(async move { (id, thread.await) }),
            notice,
        ));
    }

    fn chore_ended(&mut self, ended: Result<(tokio::task::Id, (i64, Result<()>)), JoinError>) {
        let Ok((task, (step, outcome))) = ended else {
            return;
        };
        if let Some(tended) = self.steps.get_mut(&step) {
            tended.task.take_if(|(_, handle, _)| handle.id() == task);
        }
        if let Some(cause) = outcome
            .err()
            .filter(|cause| cause.class != Class::Superseded)
        {
            tracing::warn!(run = self.id, "will try again: {cause}");
        }
    }

    async fn show_waiting(&mut self) -> Result<()> {
        for (&step, tended) in &mut self.steps {
            let reason = tended.task.as_ref().and_then(|(_, _, notice)| notice.get());
            if reason != tended.shown {
                match step {
                    WHOLE_RUN => self.coordinator.heartbeat.trouble.set(reason.clone()),
                    _ => {
                        self.coordinator
                            .store()
                            .set_waiting(step, reason.as_deref())
                            .await?
                    }
                }
                tended.shown = reason;
            }
        }
        Ok(())
    }
}
