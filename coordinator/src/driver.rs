//! The loop for one run: read what changed, decide, apply.
//!
//! Only a run's driver changes its steps' states, so it keeps their rows, and reads again only
//! those that it has news of and a few of the others. A turn costs the same for any number of
//! steps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use partwise_base::retry::{Retries, RetryPolicy};
use partwise_base::{Class, Code, Error, Notice, Reason, Result, bail, error, tasks};
use partwise_job::Params;
use partwise_plan::Phase;
use partwise_protocol::store::{Driving, Run, RunRow, StepRow, Store};
use partwise_protocol::transport::Report;
use partwise_protocol::{Role, RunId, RunState, StepId, StepState, work_thread};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::decide::{Action, SeenRun, SeenStep, decide};
use crate::dispatch::Dispatcher;
use crate::step_task::StepTask;
use crate::{Coordinator, clean_up, closing, planning, stopping};

const POLL: Duration = Duration::from_millis(100);
const POLLED_AT_ONCE: usize = 8;
const RETRY_AFTER: Duration = Duration::from_millis(300);
/// Each task has a thread, and may have two connections.
const MOST_TASKS: usize = 32;
/// How long the store is waited for before the job itself has been read.
const USUAL_RETRY_FOR: Duration = Duration::from_secs(600);

/// What a task works on: a step by its place in the job, or the end of the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Step(usize),
    Run,
}

/// The part of a step's row that says which task it needs.
#[derive(Clone, Copy, PartialEq)]
struct Stage {
    state: StepState,
    phase: Phase,
    is_compiled: bool,
}

struct RunningTask {
    stage: Stage,
    handle: AbortHandle,
    notice: Notice,
}

/// One revision of the run, while this process drives it.
struct Known {
    run: Arc<Run>,
    /// As of the present turn.
    is_cancelled: bool,
    rows: Vec<StepRow>,
    ids: Arc<[StepId]>,
    dispatchers: BTreeMap<StepId, (usize, Dispatcher)>,
    /// Steps to read and look at in the next turn.
    woken: BTreeSet<usize>,
    /// Steps that are under way, in the order in which they are polled.
    polled: VecDeque<usize>,
    polled_at: Instant,
    /// Steps that need a task, while there are too many.
    queued: BTreeSet<usize>,
    running: BTreeMap<Subject, RunningTask>,
    shown: BTreeMap<Subject, Reason>,
}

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

impl Stage {
    fn of(row: &StepRow) -> Self {
        Self {
            state: row.state,
            phase: row.phase,
            is_compiled: row.has_catalogue,
        }
    }
}

impl Known {
    async fn load(store: &Store, id: RunId) -> Result<Self> {
        let run = store.run(id).await?.with_secrets()?;
        let rows = store.steps(id).await?;
        if rows.iter().any(|row| row.revision != run.revision) {
            return Err(Error::superseded());
        }
        let is_under_way = |position: &usize| {
            matches!(
                rows[*position].state,
                StepState::Running | StepState::Stopping
            )
        };
        let under_way = (0..rows.len()).filter(is_under_way);
        let dispatcher =
            |(position, row): (usize, &StepRow)| (row.id, (position, Dispatcher::default()));
        Ok(Self {
            run: Arc::new(run),
            is_cancelled: false,
            ids: rows.iter().map(|row| row.id).collect(),
            dispatchers: rows.iter().enumerate().map(dispatcher).collect(),
            woken: under_way.clone().collect(),
            polled: under_way.collect(),
            polled_at: Instant::now(),
            queued: BTreeSet::new(),
            running: BTreeMap::new(),
            shown: BTreeMap::new(),
            rows,
        })
    }

    /// Reads the steps that are woken or due to be polled, and returns them.
    async fn refresh(&mut self, store: &Store) -> Result<BTreeSet<usize>> {
        if self.polled_at.elapsed() >= POLL {
            self.polled_at = Instant::now();
            self.polled
                .retain(|&position| !self.rows[position].state.has_ended());
            let due = self.polled.len().min(POLLED_AT_ONCE);
            self.woken.extend(self.polled.iter().take(due));
            self.polled.rotate_left(due);
        }
        for &position in &self.woken {
            let old = &self.rows[position];
            let new = store.step(old.id).await?.ok_or_else(Error::superseded)?;
            // Then the run has been resumed or the store has gone back, and no kept row is sure.
            if new.revision != old.revision
                || new.state == StepState::Pending && old.state != StepState::Pending
                || old.state.has_ended() && !new.state.has_ended()
            {
                return Err(Error::superseded());
            }
            self.rows[position] = new;
        }
        Ok(std::mem::take(&mut self.woken))
    }

    /// A step keeps the values of `set` steps that it was planned with.
    fn values_for(&self, position: usize) -> Params {
        if let Some(layout) = &self.rows[position].layout {
            return layout.values.clone();
        }
        let sets = self.run.job.job().sets_before(position);
        let layouts = sets.filter_map(|(earlier, _)| self.rows[earlier].layout.as_ref());
        Params(layouts.flat_map(|it| it.values.0.clone()).collect())
    }

    /// Returns whether the report is news worth a turn.
    fn hear(&mut self, report: &Report) -> bool {
        let Some((position, dispatcher)) = self.dispatchers.get_mut(&report.step) else {
            return false;
        };
        dispatcher.hear(report);
        // A worker that declines an offer must not get it again at once.
        let was_taken = report.micros > 0;
        if was_taken {
            self.woken.insert(*position);
        }
        was_taken
    }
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
                    Ok(report) = reports.recv() => {
                        if self.known.as_mut().is_some_and(|known| known.hear(&report)) {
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

    /// Runs work on a thread of its own, unless some is under way for the subject's present stage.
    fn start<F, W>(&mut self, known: &mut Known, subject: Subject, work: W) -> Result<()>
    where
        F: Future<Output = Result<()>> + 'static,
        W: FnOnce(StepTask) -> F + Send + 'static,
    {
        let position = match subject {
            Subject::Step(position) => position,
            Subject::Run => 0,
        };
        let stage = Stage::of(&known.rows[position]);
        match known.running.get(&subject) {
            Some(running) if running.stage == stage => return Ok(()),
            Some(outdated) => outdated.handle.abort(),
            None if known.running.len() >= MOST_TASKS => {
                known.queued.insert(position);
                return Ok(());
            }
            None => {}
        }
        known.queued.remove(&position);
        let task = self.task(known, position);
        let notice = task.notice.clone();
        let env = self.coordinator.store().env();
        let thread = work_thread::spawn(env, "task", move || carry_out(task, work))?;
        let waiting = async move { (subject, thread.await) };
        let handle = self.tasks.spawn(tasks::owned(waiting));
        known.running.insert(
            subject,
            RunningTask {
                stage,
                handle,
                notice,
            },
        );
        Ok(())
    }

    fn task_ended(&mut self, task: tokio::task::Id, subject: Subject, outcome: Result<()>) {
        let Some(known) = &mut self.known else { return };
        if known
            .running
            .get(&subject)
            .is_none_or(|running| running.handle.id() != task)
        {
            return;
        }
        known.running.remove(&subject);
        known.woken.extend(known.queued.pop_first());
        if let Subject::Step(position) = subject {
            known.woken.insert(position);
        }
        match outcome {
            Ok(()) => {}
            Err(cause) if cause.class != Class::Superseded => {
                tracing::warn!(run = self.id.0, "will try again: {cause}")
            }
            // The store does not agree that every step has ended.
            Err(_) if subject == Subject::Run => self.forget(),
            Err(_) => {}
        }
    }

    /// Copies what the tasks wait for to where `status` finds it.
    async fn show_waiting(&self, known: &mut Known) -> Result<()> {
        let subjects: BTreeSet<Subject> = known
            .running
            .keys()
            .chain(known.shown.keys())
            .copied()
            .collect();
        for subject in subjects {
            let reason = known
                .running
                .get(&subject)
                .and_then(|running| running.notice.get());
            if reason.as_ref() == known.shown.get(&subject) {
                continue;
            }
            let trouble = &self.coordinator.heartbeat.trouble;
            match (subject, &reason) {
                (Subject::Step(position), _) => {
                    self.coordinator
                        .store()
                        .set_waiting(known.ids[position], reason.as_ref())
                        .await?
                }
                (Subject::Run, Some(reason)) => trouble.set(reason.wait, &reason.text),
                (Subject::Run, None) => drop(trouble.clear()),
            }
            match reason {
                Some(reason) => known.shown.insert(subject, reason),
                None => known.shown.remove(&subject),
            };
        }
        Ok(())
    }
}

/// A fault that will not pass fails a running step. After any other, the driver starts over.
async fn carry_out<F: Future<Output = Result<()>>>(
    task: StepTask,
    work: impl FnOnce(StepTask) -> F,
) -> Result<()> {
    let Err(cause) = work_thread::catch_panic(work(task.clone())).await else {
        return Ok(());
    };
    let may_pass = cause.is_temporary() || cause.class == Class::Superseded;
    if task.row.state == StepState::Running && !may_pass {
        return task.move_to(StepState::Stopping, Some(&cause)).await;
    }
    tokio::time::sleep(RETRY_AFTER).await;
    Err(cause)
}
