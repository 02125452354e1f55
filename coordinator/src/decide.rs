//! What to do next with a run. A pure function of what the store says.

use std::time::Duration;

use partwise_job::{Job, Span, Step, When};
use partwise_protocol::{RunState, StepState};

#[derive(Clone, Copy)]
pub struct SeenRun {
    pub state: RunState,
    /// Since it was last started.
    pub age: Duration,
}

#[derive(Clone, Copy)]
pub struct SeenStep {
    pub state: StepState,
    /// Since it was last started.
    pub age: Duration,
    /// If so, it may have owners even while it is pending, from before its run was resumed.
    pub is_planned: bool,
}

/// Steps are named by their place in the job.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Move(usize, StepState),
    /// Stops a step that is late, with the reason.
    TimeOut(usize, String),
    /// Plans a running step, offers its partitions, or closes its phase.
    Advance(usize),
    /// Fences a stopping step's partitions, after which it is in the given state.
    Stop(usize, StepState),
    End(RunState),
}

fn timed_out(job: &Job, step: &Step, run_age: Duration, step_age: Duration) -> Option<String> {
    let passed = |limit: Option<Span>, age: Duration, whose: &str| {
        let limit = limit.filter(|limit| age > limit.0)?;
        Some(format!(
            "it passed the {whose}'s timeout of {limit}; run again to go on"
        ))
    };
    // Clean-ups and alarms still run once the job's time is up.
    let job_timeout = job.timeout.filter(|_| step.when == When::Success);
    passed(job_timeout, run_age, "job").or_else(|| passed(step.timeout, step_age, "step"))
}

pub fn decide(job: &Job, skip: &[String], run: SeenRun, steps: &[SeenStep]) -> Vec<Action> {
    use StepState::{Cancelled, Failed, Pending, Running, Skipped, Stopping};

    if steps.iter().all(|step| step.state.has_ended()) {
        let end = match run.state {
            RunState::Cancelled => RunState::Cancelled,
            _ if steps.iter().any(|step| step.state == Failed) => RunState::Failed,
            _ => RunState::Completed,
        };
        return vec![Action::End(end)];
    }
    let must_wait = job.follows(|earlier| !steps[earlier].state.has_ended());
    let follows_a_failure = job.follows(|earlier| steps[earlier].state == Failed);
    let mut actions = Vec::new();
    for (position, (step, seen)) in job.steps.iter().zip(steps).enumerate() {
        let is_due = match step.when {
            When::Success => !follows_a_failure[position],
            When::Failure => follows_a_failure[position],
            When::Always => true,
        };
        let is_left_out = !is_due || skip.contains(&step.name);
        actions.push(match (seen.state, run.state) {
            (Stopping, RunState::Cancelled) => Action::Stop(position, Cancelled),
            (Stopping, _) if is_left_out => Action::Stop(position, Skipped),
            (Stopping, _) => Action::Stop(position, Failed),
            (Pending | Running, RunState::Cancelled) => Action::Move(position, Stopping),
            (Running, RunState::Running) => match timed_out(job, step, run.age, seen.age) {
                Some(reason) => Action::TimeOut(position, reason),
                None => Action::Advance(position),
            },
            (Pending, RunState::Running) if must_wait[position] => continue,
            (Pending, RunState::Running) if !is_left_out => Action::Move(position, Running),
            (Pending, RunState::Running) if seen.is_planned => Action::Move(position, Stopping),
            (Pending, RunState::Running) => Action::Move(position, Skipped),
            _ => continue,
        });
    }
    actions
}

#[cfg(test)]
mod tests {
    use StepState::*;

    use super::*;

    fn job() -> Job {
        let mut text = String::from("timeout = '1s'\n");
        for (name, when) in [
            ("load", "success"),
            ("report", "success"),
            ("alarm", "failure"),
            ("tidy", "always"),
        ] {
            text += &format!("[[step]]\nname = '{name}'\nwhen = '{when}'\ncommand = ['true']\n");
        }
        partwise_job::JobFile::parse(&text, "job.toml".as_ref(), "/job.toml".into())
            .unwrap()
            .job
    }

    fn actions(skip: &[String], run_seconds: u64, steps: [StepState; 4]) -> Vec<Action> {
        let run = SeenRun {
            state: RunState::Running,
            age: Duration::from_secs(run_seconds),
        };
        decide(
            &job(),
            skip,
            run,
            &steps.map(|state| SeenStep {
                state,
                is_planned: false,
                age: Duration::ZERO,
            }),
        )
    }

    /// Plays a run in which each step that starts ends as `outcome` says.
    fn play(skip: &[String], outcome: impl Fn(usize) -> StepState) -> (Vec<StepState>, RunState) {
        let mut steps = [Pending; 4];
        loop {
            match actions(skip, 0, steps).remove(0) {
                Action::Move(step, state) | Action::Stop(step, state) => steps[step] = state,
                Action::Advance(step) => steps[step] = outcome(step),
                Action::TimeOut(..) => unreachable!(),
                Action::End(state) => return (steps.into(), state),
            }
        }
    }

    #[test]
    fn a_failure_reaches_every_step_that_follows() {
        assert_eq!(
            play(&[], |_| Completed),
            (
                vec![Completed, Completed, Skipped, Completed],
                RunState::Completed
            )
        );
        let first_fails = |step| if step == 0 { Stopping } else { Completed };
        assert_eq!(
            play(&[], first_fails),
            (
                vec![Failed, Skipped, Completed, Completed],
                RunState::Failed
            )
        );
        assert_eq!(
            play(&["load".into()], first_fails),
            (
                vec![Skipped, Completed, Skipped, Completed],
                RunState::Completed
            )
        );
    }

    #[test]
    fn a_timeout_spares_the_clean_up() {
        let late = |steps| actions(&[], 2, steps);
        assert!(matches!(
            late([Running, Pending, Pending, Pending])[..],
            [Action::TimeOut(0, _)]
        ));
        assert_eq!(
            late([Failed, Skipped, Completed, Running]),
            [Action::Advance(3)]
        );
    }
}
