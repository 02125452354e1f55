//! `partwise plan`.

use partwise_base::Result;
use partwise_coordinator::connections;
use partwise_coordinator::preview::{RangePreview, StepPreview, outline, preview};
use partwise_job::{Job, Params};
use partwise_plan::load_job;
use partwise_protocol::store::POSTGRES_CONNECTIONS;

use super::arguments::{EachArguments, Format, JobArguments, Settings};
use super::output::{self, number, plain, print, say, table};
use super::{Exit, node, running};

/// `place` tells the runs of a set apart.
fn show(step: &StepPreview, place: &str) {
    let mut title = format!("{place}step {}", step.name);
    if !step.after.is_empty() {
        title += &format!(", after {}", step.after.join(" and "));
    }
    if step.partitions > 1 {
        title += &format!(": {} partitions", number(step.partitions as i64));
    }
    if let Some(rows) = step.rows.filter(|_| step.partitions > 0) {
        title += &format!(", about {} rows", number(rows as i64));
    }
    print(plain(&title));
    for statement in &step.creates {
        print(plain(&format!("{statement};")));
    }

    if step
        .ranges
        .iter()
        .any(|range| range.rows.is_some() || range.bytes.is_some())
    {
        let figure = |value: Option<u64>| value.map(|it| number(it as i64)).unwrap_or_default();
        let row =
            |it: &RangePreview| vec![format!("  {}", it.range), figure(it.rows), figure(it.bytes)];
        print(table(
            &["  range", ">rows", ">bytes"],
            step.ranges.iter().map(row).collect(),
        ));
    }
    if step.partitions > step.ranges.len() {
        print(format!(
            "  and {} more",
            number((step.partitions - step.ranges.len()) as i64)
        ));
    }
}

fn show_connections(job: &Job, slots: usize, runs: usize) {
    let runs_at_once = runs.min(job.at_once as usize);
    let counts = connections::of_job(job, slots, runs_at_once);
    let counts: Vec<String> = counts
        .iter()
        .map(|(name, count)| format!("{count} to database {name}, "))
        .collect();
    if !counts.is_empty() {
        print(plain(&format!(
            "connections with {slots} slots in all: at most {}and {POSTGRES_CONNECTIONS} to a \
             PostgreSQL state store for each process",
            counts.concat()
        )));
    }
}

/// Loading a job file makes every check that needs nothing else.
pub fn offline(job: JobArguments, format: Format) -> Result<()> {
    let file = load_job(&job.job)?;
    Params::check_given(&file.job, &job.params, jiff::Timestamp::now())?;
    let steps = outline(&file.job);
    if format.json {
        output::json(&steps);
    } else {
        steps.iter().for_each(|step| show(step, ""));
    }
    Ok(())
}

pub async fn plan(
    settings: &Settings,
    job: JobArguments,
    each: EachArguments,
    format: Format,
) -> Result<Exit> {
    let file = load_job(&job.job)?;
    let fan = running::fan_of(&file, &job.params, &each.each).await?;
    running::check_databases(&file)?;
    super::notify::warn_of_lacks(settings, &file);
    let mut all = Vec::new();
    let mut exit = Exit::Completed;
    for params in &fan.combinations {
        let slots = node::slots(settings);
        let mut steps = preview(
            file.clone(),
            params.clone(),
            slots,
            settings.broker.is_none(),
        )
        .await?;
        let mut place = String::new();
        if fan.is_a_set() {
            place = format!("{}: ", fan.describe(params));
            steps
                .iter_mut()
                .for_each(|step| step.params = Some(params.to_json()));
        }
        if !format.json {
            steps.iter().for_each(|step| show(step, &place));
        }
        for step in &steps {
            for warning in &step.warnings {
                say(format!("warning: {place}step {}: {warning}", step.name));
            }
            if let Some(error) = &step.error {
                say(format!("error: {place}step {}: {error}", step.name));
                exit = Exit::Failed;
            }
        }
        all.extend(steps);
    }
    if format.json {
        output::json(&all);
    } else {
        show_connections(&file.job, node::slots(settings), fan.combinations.len());
    }
    Ok(exit)
}
