//! The commands that only look at the store.

use std::io::IsTerminal;
use std::time::Duration;

use partwise_base::{Result, bail, suggest};
use partwise_coordinator::rejects_file;
use partwise_protocol::store::status::{
    PartitionFilter, PartitionStatus, RejectStatus, RunStatus, WorkerStatus,
};
use partwise_protocol::store::{Entry, Store};
use partwise_protocol::{PartitionState, RunId, RunState};

use super::arguments::Format;
use super::listing::Listing;
use super::output::{self, number, plain, print, span};
use super::sets;

const RECENT_RUNS: i64 = 20;
pub const WATCH_EVERY: Duration = Duration::from_secs(1);
const ROWS_PER_PAGE: i64 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Showing {
    Once,
    Watching,
}

pub fn clear_screen(showing: Showing, format: Format) {
    if showing == Showing::Watching && !format.json && std::io::stdout().is_terminal() {
        print("\x1b[2J\x1b[H");
    }
}

pub fn run_row(run: &RunStatus) -> Vec<String> {
    let waiting = run
        .waiting
        .as_ref()
        .map(|reason| format!("waiting for {reason}"));
    vec![
        run.id.to_string(),
        run.job.clone(),
        output::params(run),
        run.state.to_string(),
        run.created.clone(),
        span(run.seconds),
        waiting.or(run.error.clone()).unwrap_or_default(),
    ]
}

pub const RUN_COLUMNS: [&str; 7] = [
    ">run",
    "job",
    "parameters",
    "state",
    "created",
    ">time",
    "note",
];

/// For people, a set is one line.
async fn recent_lines(store: &Store) -> Result<Vec<Vec<String>>> {
    let mut lines = Vec::new();
    for entry in store.recent_entries(RECENT_RUNS).await? {
        lines.push(match entry {
            Entry::Run(run) => run_row(&store.status(run).await?),
            Entry::Set(set) => sets::line(&store.set_status(set).await?),
        });
    }
    Ok(lines)
}

pub async fn runs(store: &Store, showing: Showing, format: Format) -> Result<()> {
    loop {
        store.bury_dead().await?;
        if format.json {
            output::json(&store.recent_runs(RECENT_RUNS).await?);
        } else {
            let lines = recent_lines(store).await?;
            clear_screen(showing, format);
            Listing::new(format, &RUN_COLUMNS, Vec::clone)
                .print_all(&lines, "there are no runs yet");
        }
        if showing == Showing::Once || output::is_closed() {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

pub async fn status(store: &Store, run: RunId, showing: Showing, format: Format) -> Result<()> {
    loop {
        store.bury_dead().await?;
        let status = store.status(run).await?;
        clear_screen(showing, format);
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
            for line in output::warnings(&status).chain(errors) {
                print(plain(&line));
            }
        }
        if showing == Showing::Once || output::is_closed() || status.state != RunState::Running {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

fn partition_row(part: &PartitionStatus) -> Vec<String> {
    vec![
        part.step.clone(),
        part.partition.to_string(),
        part.range.clone(),
        part.state.to_string(),
        part.attempt.to_string(),
        part.worker.clone().unwrap_or_default(),
        number(part.counts.read),
        number(part.counts.rejected),
        number(part.counts.written),
        part.seconds.map(span).unwrap_or_default(),
        part.error.clone().unwrap_or_default(),
    ]
}

pub async fn partitions(
    store: &Store,
    run: RunId,
    step: Option<&str>,
    state: Option<PartitionState>,
    format: Format,
) -> Result<()> {
    store.run_row(run).await?;
    let mut steps = store.steps(run).await?;
    if let Some(name) = step {
        if !steps.iter().any(|step| step.name == name) {
            let advice = suggest(name, steps.iter().map(|step| &step.name));
            bail!(Usage, "run {run} has no step `{name}`; {advice}");
        }
        steps.retain(|step| step.name == name);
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
    let mut listing = Listing::new(format, &names, partition_row);
    // Steps with few partitions share a page, and so a table.
    let mut page = Vec::new();
    for step in &steps {
        let mut filter = PartitionFilter {
            state,
            after: None,
            limit: ROWS_PER_PAGE,
        };
        while !output::is_closed() {
            let more = store.partitions(step, &filter).await?;
            let Some(last) = more.last() else { break };
            filter.after = Some(last.partition);
            page.extend(more);
            if page.len() as i64 >= ROWS_PER_PAGE {
                listing.add_page(&std::mem::take(&mut page));
            }
        }
    }
    listing.print_all(&page, "there are no such partitions");
    Ok(())
}

pub async fn rejects(store: &Store, run: RunId, format: Format) -> Result<()> {
    store.run_row(run).await?;
    let row = |reject: &RejectStatus| {
        vec![
            reject.step.clone(),
            reject.place.clone(),
            reject.cause.clone(),
        ]
    };
    let mut listing = Listing::new(format, &["step", "place", "cause"], row);
    let mut page = Vec::new();
    for step in store.steps(run).await? {
        let mut after = 0;
        while !output::is_closed() {
            let more = store.rejects(&step, after, ROWS_PER_PAGE).await?;
            let Some(last) = more.last() else { break };
            after = last.id;
            page.extend(more);
            if page.len() as i64 >= ROWS_PER_PAGE {
                listing.add_page(&std::mem::take(&mut page));
            }
        }
    }
    listing.print_all(&page, "the run has set no row aside");
    Ok(())
}

pub async fn rejects_as_csv(store: &Store, run: RunId) -> Result<()> {
    store.run_row(run).await?;
    rejects_file::write_to(store, &store.steps(run).await?, &mut output::Stdout).await
}

fn worker_row(worker: &WorkerStatus) -> Vec<String> {
    let slots = worker.running.iter();
    let running: Vec<String> = slots
        .map(|it| format!("run {}, {} #{}", it.run, it.step, it.partition))
        .collect();
    vec![
        worker.name.clone(),
        worker.role.clone(),
        worker.version.clone(),
        worker.slots.to_string(),
        span(worker.seconds_up),
        running.join("\n"),
        worker.trouble.clone().unwrap_or_default(),
    ]
}

pub async fn workers(store: &Store, format: Format) -> Result<()> {
    store.bury_dead().await?;
    let mut workers = store.workers().await?;
    workers.retain(|worker| worker.slots > 0);
    let names = [
        "name", "role", "version", ">slots", ">up", "running", "trouble",
    ];
    Listing::new(format, &names, worker_row).print_all(&workers, "no worker is connected");
    Ok(())
}
