//! What to do about a failure or a wait, with the command to type.

use std::path::Path;

use partwise_base::{Code, Wait};
use partwise_job::{JobFile, Step};
use serde::Serialize;

use super::{RunStatus, StepStatus, param_texts};
use crate::store::Run;
use crate::{RunId, RunState, StepState};

/// `--fresh` undoes nothing, so by itself it would write the rows twice.
const AFTER_UNDOING: &str = "take out by hand what the run has written, but nothing of a step with \
                             `once`, `since` or `delete`, and only then start over";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Advice {
    /// A sentence without its end, that the command completes.
    pub text: String,
    pub command: String,
}

impl Advice {
    /// Users' text among the `arguments` must have been [`quoted`].
    pub fn new(text: impl Into<String>, arguments: impl std::fmt::Display) -> Self {
        Self {
            text: text.into(),
            command: format!("partwise {arguments}"),
        }
    }
}

/// One word of a shell's command, whatever it holds.
pub fn quoted(text: &str) -> String {
    let text = text.replace('\0', "");
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}

pub fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// The arguments that name a job with some of its parameters.
pub fn job_arguments(file: &JobFile, params: &serde_json::Value) -> String {
    let mut words = vec![quoted_path(&file.path)];
    for (name, value) in param_texts(params) {
        words.push(format!("-p {}={}", quoted(name), quoted(&value)));
    }
    words.join(" ")
}

/// As one word, so that a name which begins with a dash is not taken for a flag.
pub fn flag(name: &str, value: &str) -> String {
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    format!("--{name}{joint}{}", quoted(value))
}

/// The arguments that go on with a run. They name its skipped steps, which a `resume` would do
/// if it were typed again after the run has completed.
pub(crate) fn resume_arguments(run: RunId, skipped: &[String]) -> String {
    let mut words = vec![format!("resume {run}")];
    words.extend(skipped.iter().map(|step| flag("skip", step)));
    words.join(" ")
}

/// What starts work goes by the run's number, so that typing it twice, or in another folder,
/// starts nothing anew.
fn for_failure(run: &RunStatus, step: &StepStatus, stored: &Run, code: Code) -> Vec<Advice> {
    let id = run.id;
    let file = &stored.job.file;
    let job = job_arguments(file, &run.params);
    let going_on = resume_arguments(id, &stored.skip);
    let without_the_step = format!("{going_on} {}", flag("skip", &step.name));
    let resume = |text: &str| Advice::new(text, &going_on);
    let resume_corrected = |text: &str| {
        Advice::new(
            text,
            format!("{going_on} --job {}", quoted_path(&file.path)),
        )
    };
    let start_over = |text: &str| Advice::new(text, format!("resume {id} --fresh"));
    let keys = file.job.steps.iter().find(|it| it.name == step.name);
    match code {
        Code::SkipLimit if keys.is_some_and(Step::verifies) => vec![
            Advice::new("See how the rows differ", format!("rejects {id} --csv")),
            resume("When the tables agree, compare again"),
        ],
        Code::SkipLimit if keys.is_some_and(Step::replaces_rows) => {
            vec![resume_corrected("Fix every bad row, then go on")]
        }
        Code::SkipLimit => vec![resume_corrected(
            "Fix the row, or raise `skip_limit` in the job file, then go on",
        )],
        Code::WaitedOut => vec![resume("When the server is back, go on")],
        Code::TimedOut => vec![
            resume("Go on, with the whole `timeout` once more"),
            resume_corrected("Or raise `timeout` in the job file first"),
        ],
        Code::MissingObject | Code::UnfilledColumn => vec![
            Advice::new(
                "Fix the table or the job file, and check that they fit",
                format!("plan {job}"),
            ),
            resume_corrected("Then go on"),
        ],
        Code::MissingFiles => vec![resume_corrected(
            "When the files are there, or the job file has their path, go on",
        )],
        Code::MissingVariable => vec![resume(
            "Set the variable for every coordinator and worker, then go on",
        )],
        Code::Denied => vec![resume_corrected(
            "Give the account the right, or correct its login, then go on",
        )],
        Code::AssertionFailed => vec![
            resume("When the data is right, check it again and go on"),
            Advice::new("Or go on without the check", without_the_step),
        ],
        Code::ProgramFailed => vec![resume_corrected(
            "Fix the program or its arguments, then start it again",
        )],
        Code::ProcessDied => vec![resume(
            "See in the workers' logs why they died; if it was for memory, lower --memory or \
             --slots. Then go on",
        )],
        Code::TypeChanged => vec![resume("Go on, with the columns' types as they are now")],
        Code::LoadedElsewhere => vec![resume("Go on with what the other run has left")],
        Code::TargetBehind => vec![Advice::new(
            "Do again what the database has lost",
            format!("resume {id} --rewind"),
        )],
        Code::StoreBehind => vec![
            Advice::new(
                "Look at what the step has written. If that is whole, do the other steps",
                without_the_step,
            ),
            start_over(&format!("Or {AFTER_UNDOING}")),
        ],
        Code::LostPartials => vec![
            resume("Read the source anew"),
            start_over(&format!("If that ends the same way, {AFTER_UNDOING}")),
        ],
        Code::EmptiedTable => vec![start_over(&format!(
            "See what the table holds. Then {AFTER_UNDOING}"
        ))],
        Code::LostReceipt => vec![start_over(
            "If the file was forgotten, take its rows out; `once` repeats no others. Then start \
             over, which does the job's other steps again",
        )],
        Code::Other
        | Code::TooManyConnections
        | Code::Unreachable
        | Code::ReadOnly
        | Code::Conflict
        | Code::Deadlock => vec![resume_corrected(
            "Fix the cause, then go on where it stopped",
        )],
    }
}

/// For the waits whose advice needs to know no more than their kind.
pub(crate) fn for_wait(wait: Wait, run: RunId) -> Advice {
    let watch = |text: &str| Advice::new(text, format!("status {run} --watch"));
    match wait {
        Wait::Worker => Advice::new("Start a worker", "worker"),
        Wait::FitWorker => Advice::new("Start a worker that has what is missing", "worker"),
        Wait::Broker => Advice::new(
            "Give these workers the coordinator's PARTWISE_BROKER",
            "workers",
        ),
        Wait::Slot => Advice::new("Wait for those, or add a worker", "worker"),
        Wait::Limit => Advice::new(
            "To lift the limit",
            format!("throttle {run} --rate {}", u32::MAX),
        ),
        Wait::PauseWhile => watch("See to what the query watches. The run then goes on by itself"),
        Wait::Lock => watch("Commit or end that session. The run then goes on by itself"),
        Wait::Outage => {
            watch("Bring the server back within `retry_for`. The run then goes on by itself")
        }
        Wait::Retry => Advice::new(
            "It tries again by itself. See the attempts",
            format!("partitions {run} --state pending"),
        ),
        Wait::Source => watch("It goes on by itself after that"),
        Wait::Answer => Advice::new(
            "It is probably at work. If it hangs, stop the run for now",
            format!("pause {run}"),
        ),
        Wait::Coordinator | Wait::Turn | Wait::Other => watch("Follow it"),
    }
}

fn for_rejects(run: &RunStatus, file: &JobFile) -> Vec<Advice> {
    let id = run.id;
    let mut advice = vec![Advice::new(
        "See the rows that were set aside",
        format!("rejects {id}"),
    )];
    let can_be_replayed = |step: &StepStatus| {
        let keys = file.job.steps.iter().find(|it| it.name == step.name);
        keys.is_some_and(|it| !it.aggregates() && !it.writes_files())
    };
    let mut with_rejects = run.steps.iter().filter(|step| step.counts.rejected > 0);
    if run.state == RunState::Completed && with_rejects.all(can_be_replayed) {
        advice.push(Advice::new(
            "When they are fixed, try them again",
            format!("rejects {id} --replay"),
        ));
    }
    advice
}

/// Whether [`complete`] has anything to add that depends on the job.
pub(crate) fn needs_the_job(run: &RunStatus) -> bool {
    let is_in_trouble = |step: &StepStatus| {
        step.error.is_some() || step.counts.rejected > 0 || step.wait == Some(Wait::FitWorker)
    };
    run.state == RunState::Paused || run.steps.iter().any(is_in_trouble)
}

/// Adds to the advice for waits that for failures and rejects, and gathers it all in the run's.
pub(crate) fn complete(run: &mut RunStatus, stored: Option<&Run>) {
    if let Some(stored) = stored.filter(|_| run.state != RunState::Cancelled) {
        let file = &stored.job.file;
        for position in 0..run.steps.len() {
            let step = &run.steps[position];
            let keys = file.job.steps.iter().find(|it| it.name == step.name);
            if step.state == StepState::Failed {
                let code = step.error_code.unwrap_or(Code::Other);
                run.steps[position].advice = for_failure(run, step, stored, code);
            } else if step.wait == Some(Wait::FitWorker) && keys.is_some_and(Step::runs_programs) {
                for advice in &mut run.steps[position].advice {
                    advice.command += " --allow-exec";
                }
            }
        }
    }
    let mut all = std::mem::take(&mut run.advice);
    if let Some(stored) = stored.filter(|_| run.state == RunState::Paused) {
        all.push(Advice::new("Go on", resume_arguments(run.id, &stored.skip)));
    }
    let has_several_failures = run.errors().count() > 1;
    for step in &run.steps {
        for mut advice in step.advice.clone() {
            if has_several_failures {
                advice.text = format!("Step {}: {}", step.name, advice.text);
            }
            all.push(advice);
        }
    }
    if let Some(stored) = stored.filter(|_| run.total(|it| it.rejected) > 0) {
        all.extend(for_rejects(run, &stored.job.file));
    }
    if run.stalled && all.is_empty() {
        all.push(Advice::new(
            "Nothing is known to hold it up. See what is running, and since when",
            format!("partitions {} --state running", run.id),
        ));
    }
    for advice in all {
        if !run.advice.contains(&advice) {
            run.advice.push(advice);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_of_the_command() {
        for name in ["load", "two words", "$(rm x); 'a' \"b\"", "", "날짜\n"] {
            assert_eq!(shlex::split(&flag("skip", name)).unwrap(), ["--skip", name]);
        }
        assert_eq!(flag("skip", "-x"), "--skip=-x");
    }
}
