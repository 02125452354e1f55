//! A driver's slow work, such as planning a step. Each task has a thread, so that no turn waits.

use std::collections::BTreeSet;

use partwise_base::{Class, Notice, Result, tasks};
use partwise_plan::Phase;
use partwise_protocol::store::StepRow;
use partwise_protocol::{StepState, work_thread};
use tokio::task::AbortHandle;

use super::known::Known;
use super::{Driver, RETRY_AFTER};
use crate::step_task::StepTask;

/// Each task has a thread, and may have two connections.
const MOST_TASKS: usize = 32;

/// What a task works on: a step by its place in the job, or the end of the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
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

pub(super) struct RunningTask {
    stage: Stage,
    handle: AbortHandle,
    notice: Notice,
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

impl Driver {
    /// Runs work on a thread of its own, unless some is under way for the subject's present stage.
    pub(super) fn start<F, W>(&mut self, known: &mut Known, subject: Subject, work: W) -> Result<()>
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

    pub(super) fn task_ended(
        &mut self,
        task: tokio::task::Id,
        subject: Subject,
        outcome: Result<()>,
    ) {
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
    pub(super) async fn show_waiting(&self, known: &mut Known) -> Result<()> {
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
