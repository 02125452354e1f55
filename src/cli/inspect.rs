//! The commands that only look.

use std::io::IsTerminal;
use std::time::Duration;

use partwise_common::job::{JobFile, Params, suggest};
use partwise_common::store::Store;
use partwise_common::{Result, bail, work_thread};

use super::arguments::{Format, JobArguments, Settings};
use super::output::{self, number, plain, print, span, table};
use super::{Exit, node};

const RECENT_RUNS: i64 = 20;
const WATCH_EVERY: Duration = Duration::from_secs(1);
const REJECTS_PER_PAGE: i64 = 5000;

/// Prints a list as JSON, as a table, or as a word that it is empty.
pub fn list<T: serde::Serialize>(
    items: &[T],
    format: Format,
    none: &str,
    names: &[&str],
    row: impl Fn(&T) -> Vec<String>,
) {
    match items {
        _ if format.json => output::json(&items),
        [] => output::say(none),
        _ => print(table(names, items.iter().map(row).collect())),
    }
}

fn clear_screen(watch: bool, format: Format) {
    if watch && !format.json && std::io::stdout().is_terminal() {
        print("\x1b[2J\x1b[H");
    }
}

pub async fn runs(store: &Store, watch: bool, format: Format) -> Result<()> {
    loop {
        store.bury_dead().await?;
        let runs = store.recent_runs(RECENT_RUNS).await?;
        clear_screen(watch, format);
        list(
            &runs,
            format,
            "there are no runs yet",
            &[
                ">run",
                "job",
                "parameters",
                "state",
                "created",
                ">time",
                "note",
            ],
            |run| {
                let note = run
                    .waiting
                    .as_ref()
                    .map(|reason| format!("waiting for {reason}"))
                    .or(run.error.clone())
                    .unwrap_or_default();
                vec![
                    run.id.to_string(),
                    run.job.clone(),
                    output::params(run),
                    run.state.clone(),
                    run.created.clone(),
                    span(run.seconds),
                    note,
                ]
            },
        );
        if !watch || output::is_closed() {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

pub async fn status(store: &Store, run: i64, watch: bool, format: Format) -> Result<()> {
    loop {
        store.bury_dead().await?;
        let status = store.status(run).await?;
        clear_screen(watch, format);
        if format.json {
            output::json(&status);
        } else {
            print(output::describe(&status));
            let errors = status.steps.iter().filter_map(|step| {
                Some(format!(
                    "error: step {}: {}",
                    step.name,
                    step.error.as_ref()?
                ))
            });
            output::warnings(&status)
                .chain(errors)
                .for_each(|line| print(plain(&line)));
        }
        if !watch || output::is_closed() || status.state != "running" {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

pub async fn partitions(
    store: &Store,
    run: i64,
    step: Option<&str>,
    state: Option<&str>,
    format: Format,
) -> Result<()> {
    let job = store.run(run).await?.file.job;
    if let Some(name) = step.filter(|name| job.position(name).is_none()) {
        bail!(
            Usage,
            "run {run} has no step `{name}`; {}",
            suggest(name, job.steps.iter().map(|step| step.name.as_str()))
        );
    }
    let names = [
        "step",
        ">#",
        "range",
        "state",
        ">attempt",
        "worker",
        ">read",
        ">rejected",
        ">written",
        ">time",
        "last error",
    ];
    list(
        &store.partitions(run, step, state).await?,
        format,
        "there are no such partitions",
        &names,
        |part| {
            let mut row = vec![
                part.step.clone(),
                part.partition.to_string(),
                part.range.clone(),
                part.state.clone(),
                part.attempt.to_string(),
            ];
            row.push(part.worker.clone().unwrap_or_default());
            row.extend([part.counts.read, part.counts.rejected, part.counts.written].map(number));
            row.extend([part.seconds.map(span), part.error.clone()].map(Option::unwrap_or_default));
            row
        },
    );
    Ok(())
}

pub async fn rejects(store: &Store, run: i64, format: Format) -> Result<()> {
    store.run_row(run).await?;
    let mut all = store.rejects(run, 0, REJECTS_PER_PAGE).await?;
    while let Some(last) = all.last() {
        let page = store.rejects(run, last.id, REJECTS_PER_PAGE).await?;
        if page.is_empty() {
            break;
        }
        all.extend(page);
    }
    list(
        &all,
        format,
        "the run has set no row aside",
        &["step", "place", "cause"],
        |reject| {
            vec![
                reject.step.clone(),
                reject.place.clone(),
                reject.cause.clone(),
            ]
        },
    );
    Ok(())
}

pub async fn workers(store: &Store, format: Format) -> Result<()> {
    store.bury_dead().await?;
    let mut workers = store.workers().await?;
    workers.retain(|worker| worker.slots > 0);
    list(
        &workers,
        format,
        "no worker is connected",
        &[
            "name", "role", "version", ">slots", ">up", "running", "trouble",
        ],
        |worker| {
            let running: Vec<String> = worker
                .running
                .iter()
                .map(|it| format!("run {}, {} #{}", it.run, it.step, it.partition))
                .collect();
            let name = worker.name.clone();
            let role = worker.role.clone();
            let version = worker.version.clone();
            vec![
                name,
                role,
                version,
                worker.slots.to_string(),
                span(worker.seconds_up),
                running.join("\n"),
                worker.trouble.clone().unwrap_or_default(),
            ]
        },
    );
    Ok(())
}

pub async fn plan(settings: &Settings, job: JobArguments, format: Format) -> Result<Exit> {
    let file = JobFile::load(&job.job)?;
    let params = Params::resolve(&file.job, &job.params, jiff::Timestamp::now())?;
    let slots = node::slots(settings);
    super::running::check_databases(&file)?;
    let steps = work_thread::spawn("plan", move || {
        partwise_coordinator::preview::preview(file, params, slots)
    })
    .await?;
    if format.json {
        output::json(&steps);
    }
    for step in steps.iter().filter(|_| !format.json) {
        let mut title = format!("step {}", step.name);
        title.extend(
            (!step.after.is_empty()).then(|| format!(", after {}", step.after.join(" and "))),
        );
        title.extend(
            (step.partitions > 1)
                .then(|| format!(": {} partitions", number(step.partitions as i64))),
        );
        title.extend(
            step.rows
                .filter(|_| step.partitions > 0)
                .map(|rows| format!(", about {} rows", number(rows as i64))),
        );
        print(plain(&title));
        let figure =
            |value: Option<u64>| value.map(|value| number(value as i64)).unwrap_or_default();
        let rows: Vec<_> = step
            .ranges
            .iter()
            .map(|range| {
                vec![
                    format!("  {}", range.range),
                    figure(range.rows),
                    figure(range.bytes),
                ]
            })
            .collect();
        if rows
            .iter()
            .any(|row| !row[1].is_empty() || !row[2].is_empty())
        {
            print(table(&["  range", ">rows", ">bytes"], rows));
        }
        if step.partitions > step.ranges.len() {
            print(format!(
                "  and {} more",
                number((step.partitions - step.ranges.len()) as i64)
            ));
        }
    }
    for step in &steps {
        step.warnings
            .iter()
            .for_each(|warning| output::say(format!("warning: step {}: {warning}", step.name)));
        step.error
            .iter()
            .for_each(|error| output::say(format!("error: step {}: {error}", step.name)));
    }
    Ok(if steps.iter().any(|step| step.error.is_some()) {
        Exit::Failed
    } else {
        Exit::Completed
    })
}
