//! What to do next with a run. A pure function of what the store says.

use partwise_common::job::{Job, Span, When};
use partwise_common::store::{RunState, StepState};

/// A step's state, and the milliseconds since it was started.
pub type Seen = (StepState, i64);

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Moves a step to a state, with the reason if that is a failure.
    Move(usize, StepState, Option<String>),
    /// Plans a running step, dispatches its partitions, merges or closes it.
    Advance(usize),
    /// Fences a stopping step's ledger rows, after which it is in the given state.
    Seal(usize, StepState),
    End(RunState),
}

pub fn decide(
    job: &Job,
    skip: &[String],
    (run, run_age): (RunState, i64),
    steps: &[Seen],
) -> Vec<Action> {
    use StepState::{Cancelled, Failed, Pending, Running, Skipped, Stopping};
    let ended = |step: &usize| !matches!(steps[*step].0, Pending | Running | Stopping);
    if (0..steps.len()).all(|step| ended(&step)) {
        let failed = steps.iter().any(|(state, _)| *state == Failed);
        return vec![Action::End(match run {
            RunState::Cancelled => run,
            _ if failed => RunState::Failed,
            _ => RunState::Completed,
        })];
    }
    let late =
        |limit: Option<Span>, age: i64| limit.filter(|limit| age as u128 > limit.0.as_millis());
    let action = |(index, &(state, age)): (usize, &Seen)| {
        let step = &job.steps[index];
        // Clean-ups and alarms still run once the job's time is up.
        let job_late = late(job.timeout, run_age)
            .filter(|_| step.when == When::Success)
            .map(|limit| ("job", limit));
        Some(match (state, run) {
            (Stopping, RunState::Cancelled) => Action::Seal(index, Cancelled),
            (Stopping, _) => Action::Seal(index, Failed),
            (Running, RunState::Cancelled) => Action::Move(index, Stopping, None),
            // A step that was resumed is pending, but may have owners still.
            (Pending, RunState::Cancelled) => Action::Move(index, Stopping, None),
            (Running, RunState::Running) => {
                match job_late.or(late(step.timeout, age).map(|limit| ("step", limit))) {
                    Some((whose, limit)) => Action::Move(
                        index,
                        Stopping,
                        Some(format!(
                            "it passed the {whose}'s timeout of {limit}; run again to go on"
                        )),
                    ),
                    None => Action::Advance(index),
                }
            }
            (Pending, RunState::Running) if job.ancestors(index).iter().all(ended) => {
                let after_failure = job
                    .ancestors(index)
                    .iter()
                    .any(|&before| steps[before].0 == Failed);
                let due =
                    step.when == When::Always || after_failure == (step.when == When::Failure);
                Action::Move(
                    index,
                    if due && !skip.contains(&step.name) {
                        Running
                    } else {
                        Skipped
                    },
                    None,
                )
            }
            _ => return None,
        })
    };
    steps.iter().enumerate().filter_map(action).collect()
}

#[cfg(test)]
mod tests {
    use StepState::*;

    use super::*;

    fn job() -> Job {
        let step =
            |name, when| serde_json::json!({ "name": name, "when": when, "command": ["true"] });
        let steps = [
            step("load", "success"),
            step("report", "success"),
            step("alarm", "failure"),
            step("tidy", "always"),
        ];
        serde_json::from_value(serde_json::json!({ "timeout": "1s", "step": steps })).unwrap()
    }

    /// Plays a run in which each step that starts ends as `outcome` says.
    fn play(skip: &[String], outcome: impl Fn(usize) -> StepState) -> (Vec<StepState>, RunState) {
        let mut steps = vec![(Pending, 0); 4];
        loop {
            match decide(&job(), skip, (RunState::Running, 0), &steps).remove(0) {
                Action::Move(step, state, _) | Action::Seal(step, state) => steps[step].0 = state,
                Action::Advance(step) => steps[step].0 = outcome(step),
                Action::End(state) => return (steps.iter().map(|step| step.0).collect(), state),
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
        let late = |steps: [StepState; 4]| {
            decide(
                &job(),
                &[],
                (RunState::Running, 2000),
                &steps.map(|state| (state, 0)),
            )
        };
        assert!(matches!(
            late([Running, Pending, Pending, Pending])[..],
            [Action::Move(0, Stopping, Some(_))]
        ));
        assert_eq!(
            late([Failed, Skipped, Completed, Running]),
            [Action::Advance(3)]
        );
    }
}
