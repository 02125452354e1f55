//! `partitions`, `rejects` and `workers`.

use partwise_base::{Result, bail, suggest};
use partwise_coordinator::rejects_file;
use partwise_protocol::store::{
    PartitionFilter, PartitionStatus, RejectFilter, RejectStatus, Store, WorkerStatus,
};
use partwise_protocol::{PartitionState, RunId};

use super::arguments::Format;
use super::listing::Listing;
use super::output::{self, number, span};

const ROWS_PER_PAGE: i64 = 2000;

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
            let more = store
                .rejects(&step, &RejectFilter::default(), after, ROWS_PER_PAGE)
                .await?;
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
    let steps = store.steps(run).await?;
    let print = async |bytes: Vec<u8>| Ok(output::print_bytes(&bytes)?);
    rejects_file::stream(store, &steps, &RejectFilter::default(), print).await
}

fn worker_row(worker: &WorkerStatus) -> Vec<String> {
    let slots = worker.running.iter();
    let running: Vec<String> = slots
        .map(|it| format!("run {}, {} #{}", it.run, it.step, it.partition))
        .collect();
    let silence = worker
        .seconds_silent
        .map(|it| format!("not heard from for {}", span(it)));
    vec![
        worker.name.clone(),
        worker.role.clone(),
        worker.version.clone(),
        worker.slots.to_string(),
        span(worker.seconds_up),
        running.join("\n"),
        silence.or(worker.trouble.clone()).unwrap_or_default(),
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
