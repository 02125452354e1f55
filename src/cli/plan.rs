//! `partwise plan`.

use partwise_base::Result;
use partwise_coordinator::preview::{RangePreview, StepPreview, outline, preview};
use partwise_job::Params;
use partwise_plan::load_job;

use super::arguments::{Format, JobArguments, Settings};
use super::output::{self, number, plain, print, say, table};
use super::{Exit, node, running};

fn show(step: &StepPreview) {
    let mut title = format!("step {}", step.name);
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

/// Loading a job file makes every check that needs nothing else.
pub fn offline(job: JobArguments, format: Format) -> Result<()> {
    let file = load_job(&job.job)?;
    Params::check_given(&file.job, &job.params, jiff::Timestamp::now())?;
    let steps = outline(&file.job);
    if format.json {
        output::json(&steps);
    } else {
        steps.iter().for_each(show);
    }
    Ok(())
}

pub async fn plan(settings: &Settings, job: JobArguments, format: Format) -> Result<Exit> {
    let file = load_job(&job.job)?;
    let params = Params::of_command_line(&file.job, &job.params, jiff::Timestamp::now())?;
    running::check_databases(&file)?;
    let steps = preview(
        file,
        params,
        node::slots(settings),
        settings.broker.is_none(),
    )
    .await?;
    if format.json {
        output::json(&steps);
    } else {
        steps.iter().for_each(show);
    }
    let mut exit = Exit::Completed;
    for step in &steps {
        for warning in &step.warnings {
            say(format!("warning: step {}: {warning}", step.name));
        }
        if let Some(error) = &step.error {
            say(format!("error: step {}: {error}", step.name));
            exit = Exit::Failed;
        }
    }
    Ok(exit)
}
