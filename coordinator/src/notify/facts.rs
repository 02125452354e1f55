//! Who is told of a change, and what they can be told.

use std::collections::BTreeMap;
use std::time::Duration;

use partwise_job::{JobFile, Occasion, Span};
use partwise_protocol::status::{Advice, RunStatus, StepStatus, assignments, param_texts};
use partwise_protocol::store::{NewNotification, Notifications, Schedule};
use partwise_protocol::{ProcessId, RunState, StepState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    /// For the templates, by name. One that is missing is empty.
    pub texts: BTreeMap<String, String>,
    /// The body where the job gives none.
    pub body: Value,
}

/// A firing that has started no run.
pub struct Miss<'a> {
    pub schedule: &'a Schedule,
    pub firing: jiff::Timestamp,
    pub error: String,
    pub advice: Advice,
    /// Whether it could not start. Those who want to hear of failures are told of that too.
    pub is_a_failure: bool,
}

impl Facts {
    fn new(occasion: Occasion, texts: Vec<(&str, String)>, mut body: Value) -> Self {
        body["event"] = occasion.word().into();
        let params = &body["params"];
        let mut all = BTreeMap::from([
            ("event".to_owned(), occasion.word().to_owned()),
            ("params".to_owned(), assignments(params).join(" ")),
        ]);
        all.extend(texts.into_iter().map(|(name, text)| (name.into(), text)));
        // A parameter of the same name wins, as it does in a file's name.
        all.extend(param_texts(params).map(|(name, value)| (name.into(), value)));
        Self { texts: all, body }
    }

    fn notification(&self, occasion: Occasion, place: usize) -> NewNotification {
        NewNotification {
            occasion,
            place,
            facts: json!(self),
        }
    }
}

/// What has gone wrong, in words, and in which steps.
fn trouble(occasion: Occasion, run: &RunStatus) -> (String, Vec<&StepStatus>) {
    let steps = |test: fn(&StepStatus) -> bool| run.steps.iter().filter(|it| test(it)).collect();
    match occasion {
        Occasion::Failed => {
            let failed: Vec<_> = steps(|step| step.error.is_some());
            let error = match failed[..] {
                [only] => only.error.clone().unwrap_or_default(),
                _ => run.errors().collect::<Vec<_>>().join("\n"),
            };
            (error, failed)
        }
        Occasion::Stalled => {
            let lasted = Span(Duration::from_secs(run.headway.without_progress.as_secs()));
            let mut error = format!("no progress for {lasted}");
            error.extend(
                run.waiting
                    .iter()
                    .map(|it| format!("; it is waiting for {it}")),
            );
            (error, steps(|step| step.state == StepState::Running))
        }
        Occasion::Rejected => {
            let error = format!("rows set aside: {}", run.total(|it| it.rejected));
            (error, steps(|step| step.counts.rejected > 0))
        }
        Occasion::Completed | Occasion::Missed => (String::new(), Vec::new()),
    }
}

/// A command never goes without its sentence, which may say when it is safe to type.
fn in_words(advice: &[Advice]) -> String {
    let line = |advice: &Advice| format!("{}: {}", advice.text, advice.command);
    advice.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn facts_of_run(occasion: Occasion, run: &RunStatus) -> Facts {
    let (error, steps) = trouble(occasion, run);
    let names: Vec<&str> = steps.iter().map(|step| step.name.as_str()).collect();
    let state = match occasion {
        Occasion::Stalled => occasion.word(),
        _ => run.state.word(),
    };
    let advice = match &run.advice[..] {
        [] => in_words(&[Advice::new("See the run", format!("status {}", run.id))]),
        advice => in_words(advice),
    };
    let texts = vec![
        ("job", run.job.clone()),
        ("run", run.id.to_string()),
        ("state", state.into()),
        ("step", names.join(", ")),
        ("error", error),
        ("advice", advice),
        ("read", run.total(|it| it.read).to_string()),
        ("written", run.total(|it| it.written).to_string()),
        ("rejected", run.total(|it| it.rejected).to_string()),
    ];
    Facts::new(occasion, texts, json!(run))
}

pub fn of_end<'a>(file: &'a JobFile, run: &RunStatus, owner: &'a ProcessId) -> Notifications<'a> {
    let mut occasions = match run.state {
        RunState::Failed => vec![Occasion::Failed],
        RunState::Completed => vec![Occasion::Completed],
        RunState::Cancelled | RunState::Running | RunState::Paused => Vec::new(),
    };
    if !occasions.is_empty() && run.total(|it| it.rejected) > 0 {
        occasions.push(Occasion::Rejected);
    }
    let mut list = Vec::new();
    for occasion in occasions {
        for (place, _) in file.job.to_notify(occasion) {
            list.push(facts_of_run(occasion, run).notification(occasion, place));
        }
    }
    Notifications {
        file,
        run: Some(run.id),
        owner,
        list,
    }
}

/// Each is told once of a stall, when it has lasted for their `stalled_after`.
pub fn of_stall<'a>(file: &'a JobFile, run: &RunStatus, owner: &'a ProcessId) -> Notifications<'a> {
    let occasion = Occasion::Stalled;
    let mut list = Vec::new();
    for (place, notify) in file.job.to_notify(occasion) {
        let has_been_told = notify.stalled_after <= run.headway.told;
        if notify.stalled_after <= run.headway.without_progress && !has_been_told {
            list.push(facts_of_run(occasion, run).notification(occasion, place));
        }
    }
    Notifications {
        file,
        run: Some(run.id),
        owner,
        list,
    }
}

fn facts_of_miss(occasion: Occasion, miss: &Miss<'_>) -> Facts {
    let schedule = miss.schedule;
    let job = &schedule.file.job.name;
    let params: BTreeMap<_, _> = schedule.params.iter().cloned().collect();
    let texts = vec![
        ("job", job.clone()),
        ("state", occasion.word().into()),
        ("error", miss.error.clone()),
        ("advice", in_words(std::slice::from_ref(&miss.advice))),
    ];
    let body = json!({
        "id": null,
        "job": job,
        "params": params,
        "state": occasion.word(),
        "error": miss.error,
        "advice": [miss.advice],
        "steps": [],
        "schedule": { "id": schedule.id, "cron": schedule.cron, "firing": miss.firing.to_string() },
    });
    Facts::new(occasion, texts, body)
}

pub fn of_miss<'a>(
    file: &'a JobFile,
    misses: &[Miss<'_>],
    owner: &'a ProcessId,
) -> Notifications<'a> {
    let mut list = Vec::new();
    for miss in misses {
        for (place, notify) in file.job.notify.iter().enumerate() {
            let occasion = if notify.on.contains(&Occasion::Missed) {
                Occasion::Missed
            } else if miss.is_a_failure && notify.on.contains(&Occasion::Failed) {
                Occasion::Failed
            } else {
                continue;
            };
            list.push(facts_of_miss(occasion, miss).notification(occasion, place));
        }
    }
    Notifications {
        file,
        run: None,
        owner,
        list,
    }
}
