//! A run in words and tables, for people.

use partwise_base::Wait;
use partwise_protocol::status::{Advice, RunStatus, StepStatus, assignments};
use partwise_protocol::stopwatch::Activity;
use partwise_protocol::{Counts, RunState};

use super::arguments::{Format, Settings};
use super::output::{self, number, plain, print, say, span, table};

/// A shorter wait is only the time that processes take to hear of each other.
const NOTABLE_SECONDS: f64 = 1.0;

pub const RUN_COLUMNS: [&str; 8] = [
    ">run",
    "job",
    "parameters",
    "state",
    "created",
    ">working",
    ">waiting",
    "note",
];

const STEP_COLUMNS: [&str; 13] = [
    "step",
    "state",
    ">working",
    ">waiting",
    ">partitions",
    ">read",
    ">filtered",
    ">rejected",
    ">aggregated",
    ">written",
    ">deleted",
    ">rows/s",
    ">left",
];

fn notable(seconds: f64) -> Option<String> {
    (seconds >= NOTABLE_SECONDS).then(|| span(seconds))
}

pub fn params(run: &RunStatus) -> String {
    let mut words = assignments(&run.params);
    words.extend(run.key.iter().map(|key| format!("--key {key}")));
    words.join(" ")
}

/// Under [`RUN_COLUMNS`].
pub fn run_row(run: &RunStatus) -> Vec<String> {
    let mut notes: Vec<String> = run.errors().collect();
    notes.extend(run.stalled.then(|| stall(run)));
    notes.extend(run.waiting.iter().map(|it| format!("waiting for {it}")));
    let rejected = run.total(|it| it.rejected);
    notes.extend((rejected > 0).then(|| format!("{} rejected", number(rejected))));
    vec![
        run.id.to_string(),
        run.job.clone(),
        params(run),
        run.state.to_string(),
        run.created.clone(),
        span(run.working_seconds),
        notable(run.waiting_seconds).unwrap_or_default(),
        notes.join("\n"),
    ]
}

fn stall(run: &RunStatus) -> String {
    let lasted = span(run.headway.without_progress.as_secs_f64());
    format!("stalled: no progress for {lasted}")
}

fn step_row(run: &RunStatus, step: &StepStatus) -> Vec<String> {
    let if_any_step_has = |count: fn(&Counts) -> i64| match run.total(count) {
        0 => String::new(),
        _ => number(count(&step.counts)),
    };
    let rate = step.rate.filter(|_| run.state == RunState::Running);
    vec![
        step.name.clone(),
        step.state.to_string(),
        span(step.working_seconds),
        notable(step.waiting_seconds).unwrap_or_default(),
        format!("{}/{}", step.partitions.completed, step.partitions.total),
        number(step.counts.read),
        number(step.counts.filtered),
        number(step.counts.rejected),
        if_any_step_has(|it| it.aggregated),
        number(step.counts.written),
        if_any_step_has(|it| it.deleted),
        rate.map(|rate| number(rate as i64)).unwrap_or_default(),
        step.seconds_left.map(span).unwrap_or_default(),
    ]
}

fn name_of(activity: Activity) -> String {
    let wait = match activity {
        Activity::Reading => return "reading".into(),
        Activity::Processing => return "processing".into(),
        Activity::Writing => return "writing".into(),
        Activity::Other => return "planning and other work".into(),
        Activity::Waiting(wait) => wait,
    };
    let what = match wait {
        Wait::Turn => "its turn",
        Wait::Coordinator => "a coordinator or the state store",
        Wait::Worker => "a worker",
        Wait::FitWorker => "a worker that can take it",
        Wait::Broker => "a worker to take its offer",
        Wait::Slot => "a free slot",
        Wait::Limit => "its limit",
        Wait::PauseWhile => "pause_while",
        Wait::Lock => "a lock",
        Wait::Outage => "an outage to end",
        Wait::Retry => "another try",
        Wait::Source => "its source to settle",
        Wait::Answer | Wait::Other => "something else",
    };
    format!("waiting for {what}")
}

/// The largest part first, and none that would be 0%.
fn where_time_went(step: &StepStatus) -> String {
    let mut parts = step.time.parts();
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut shares = Vec::new();
    for (activity, seconds) in parts {
        let percent = (seconds / step.seconds * 100.0).round();
        if percent > 0.0 {
            shares.push(format!("{percent}% {}", name_of(activity)));
        }
    }
    format!("time in {}: {}", step.name, shares.join(", "))
}

/// It says where the time went in the steps that have taken at least so long.
pub fn overview(run: &RunStatus, least_seconds: f64) -> String {
    let name = format!("run {}: {} {}", run.id, run.job, params(run));
    let working = span(run.working_seconds);
    let mut title = format!("{}, {}, {working} working", name.trim_end(), run.state);
    title.extend(notable(run.waiting_seconds).map(|it| format!(", {it} waiting")));
    let rows = run.steps.iter().map(|step| step_row(run, step));
    let mut lines = vec![title, table(&STEP_COLUMNS, rows.collect())];
    let timed = run.steps.iter().filter(|step| step.seconds > least_seconds);
    lines.extend(timed.map(where_time_went));
    lines.extend(run.stalled.then(|| stall(run)));
    let is_its_own = |reason: &&String| {
        run.steps
            .iter()
            .all(|it| it.waiting.as_ref() != Some(reason))
    };
    lines.extend(
        run.waiting
            .iter()
            .filter(is_its_own)
            .map(|it| format!("waiting for {it}")),
    );
    for step in &run.steps {
        let name = &step.name;
        lines.extend(
            step.waiting
                .iter()
                .map(|it| format!("{name} is waiting for {it}")),
        );
        if step.counts.rejected > 0 {
            lines.push(format!(
                "{name} set rows aside; see `partwise rejects {}`",
                run.id
            ));
        }
    }
    plain(&lines.join("\n"))
}

pub fn warnings(run: &RunStatus) -> impl Iterator<Item = String> {
    run.steps.iter().flat_map(|step| {
        let each = step.warnings.iter();
        each.map(|warning| format!("warning: step {}: {warning}", step.name))
    })
}

/// The command stands on a line of its own, to be copied.
pub fn advice(advice: &Advice) -> String {
    format!("{}:\n    {}", advice.text, advice.command)
}

/// Every failed step's error, and then what to do.
pub fn errors_and_advice(run: &RunStatus) -> impl Iterator<Item = String> {
    let errors = run.errors().map(|error| format!("error: {error}"));
    errors.chain(run.advice.iter().map(advice))
}

/// Advice cannot repeat a `--state`, which may hold a password, and without it the same number may be
/// another run's.
pub fn note_the_store(settings: &Settings, run: &RunStatus) {
    let usual = std::env::var("PARTWISE_STATE").ok();
    if !run.advice.is_empty() && settings.state != usual {
        say("Add the same --state to each command.");
    }
}

/// The end of `run`. Its failure is the caller's to report.
pub fn summary(run: &RunStatus, format: Format) {
    if format.json {
        output::json(run)
    } else {
        print(overview(run, NOTABLE_SECONDS))
    }
    warnings(run).for_each(say);
}
