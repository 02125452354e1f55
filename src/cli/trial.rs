//! `partwise try`.

use partwise_base::{Context, Notice, Result, bail, suggest};
use partwise_coordinator::rehearsal::Rehearsal;
use partwise_job::{Job, Work};
use partwise_plan::{Sessions, StepPlan, load_job};
use partwise_worker::Options;
use partwise_worker::trial::{Calls, ShownRow, Trial, try_step};
use serde::Serialize;
use serde_json::Value as Json;

use super::arguments::{Settings, TryArguments};
use super::output::{self, number, plain, print, say, table};
use super::{Exit, node, running};

#[derive(Serialize)]
struct Tried {
    name: String,
    #[serde(flatten)]
    trial: Trial,
    error: Option<String>,
}

fn rows_table(rows: &[ShownRow]) -> String {
    let mut names: Vec<&str> = Vec::new();
    for name in rows.iter().flat_map(ShownRow::keys) {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    let cell = |value: Option<&Json>| match value {
        None => "(default)".into(),
        Some(Json::Null) => "NULL".into(),
        Some(Json::String(text)) if text.is_empty() => "\"\"".into(),
        Some(Json::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    let cells = |row: &ShownRow| names.iter().map(|name| cell(row.get(*name))).collect();
    let headings: Vec<String> = names.iter().map(|name| plain(name)).collect();
    let headings: Vec<&str> = headings.iter().map(String::as_str).collect();
    table(&headings, rows.iter().map(cells).collect())
}

fn show(step: &Tried) {
    let trial = &step.trial;
    let count = |count: usize| number(count as i64);
    print(plain(&format!(
        "step {}: {} read, {} filtered, {} rejected",
        step.name,
        count(trial.read),
        count(trial.filtered),
        count(trial.rejected)
    )));
    for writer in &trial.writers {
        let plural = if writer.rows.len() == 1 { "" } else { "s" };
        let rows = count(writer.rows.len());
        print(plain(&format!(
            "\n{} would get {rows} row{plural}",
            writer.to
        )));
        if !writer.rows.is_empty() {
            print(rows_table(&writer.rows));
        }
    }
    if let Some(processor) = trial.stopped_before {
        print(format!(
            "\nstopped before `{processor}`; --call lets it do its work on these rows"
        ));
    }
    if !trial.rejects.is_empty() {
        let rejects = trial.rejects.iter();
        let rows = rejects.map(|it| vec![it.place.clone(), it.cause.clone()]);
        print(format!(
            "\n{}",
            table(&["rejected", "cause"], rows.collect())
        ));
    }
}

/// For each step, whether it is to be tried.
fn choose(job: &Job, name: Option<&str>) -> Result<Vec<bool>> {
    let steps_of_rows = || job.steps.iter().filter(|step| step.rows().is_some());
    match name {
        Some(name) if steps_of_rows().all(|step| step.name != name) => {
            let advice = suggest(name, steps_of_rows().map(|step| &step.name));
            bail!(Usage, "--step: no step `{name}` has `read`; {advice}")
        }
        None if steps_of_rows().next().is_none() => {
            bail!(
                Usage,
                "no step has `read`, so there are no rows to show; use `partwise plan`"
            )
        }
        _ => {}
    }
    let is_named = |own: &String| name.is_none_or(|name| name == own);
    let steps = job.steps.iter();
    Ok(steps
        .map(|it| it.rows().is_some() && is_named(&it.name))
        .collect())
}

async fn try_one(
    rehearsal: &Rehearsal,
    position: usize,
    arguments: &TryArguments,
    options: &Options,
) -> Result<Trial> {
    let job = rehearsal.job_for(position);
    let mut sessions = Sessions::open(&job, job.step(position), &Notice::default()).await?;
    let (plan, _) = StepPlan::compile(&job, position, None, &mut sessions).await?;
    let calls = match arguments.call {
        true => Calls::Made,
        false => Calls::Withheld,
    };
    let trial = try_step(plan, &mut sessions, arguments.rows.into(), calls, options).await?;
    sessions.close().await;
    Ok(trial)
}

pub async fn try_job(
    settings: &Settings,
    mut options: Options,
    arguments: TryArguments,
) -> Result<Exit> {
    let file = load_job(&arguments.job.job)?;
    let job = &file.job;
    let mut fan = running::fan_of(&file, &arguments.job.params, &[]).await?;
    let params = fan.combinations.swap_remove(0);
    if fan.is_a_set() {
        say(format!(
            "trying {}; -p picks another",
            fan.describe(&params)
        ));
    }
    let is_chosen = choose(job, arguments.step.as_deref())?;
    options.memory = node::memory(settings);
    let mut rehearsal = Rehearsal::new(file.clone(), params);
    let mut steps = Vec::new();
    for &position in &job.order {
        let name = &job.steps[position].name;
        if matches!(job.steps[position].work, Work::Set(_)) {
            let outcome = rehearsal.set(position).await;
            for warning in outcome.unwrap_or_else(|cause| vec![cause.message]) {
                say(format!("warning: step {name}: {warning}"));
            }
        }
        if !is_chosen[position] {
            continue;
        }
        let tried = try_one(&rehearsal, position, &arguments, &options).await;
        let (trial, error) = match tried.at(|| file.place(position)) {
            Ok(trial) => (trial, None),
            Err(cause) if rehearsal.may_yet_be_made(position, &cause) => {
                let error = format!("{cause}. `try` runs no earlier step, which may see to that");
                (Trial::default(), Some(error))
            }
            Err(cause) => (Trial::default(), Some(cause.message)),
        };
        steps.push(Tried {
            name: name.clone(),
            trial,
            error,
        });
    }
    if arguments.format.json {
        output::json(&steps);
    }
    for step in &steps {
        if !arguments.format.json && step.error.is_none() {
            show(step);
        }
        for warning in &step.trial.warnings {
            say(format!("warning: step {}: {warning}", step.name));
        }
        if let Some(error) = &step.error {
            say(format!("error: step {}: {error}", step.name));
        }
    }
    let has_failed = steps.iter().any(|step| step.error.is_some());
    Ok(if has_failed {
        Exit::Failed
    } else {
        Exit::Completed
    })
}
