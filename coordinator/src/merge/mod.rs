//! The merge: a step's partials become its outputs, together or not at all.

mod clash;
mod file;

use std::collections::BTreeMap;

use partwise_common::database::{ColumnInfo, Writer};
use partwise_common::job::Mode;
use partwise_common::plan::{self, Destination, Flow, Plan, Sessions, Sink, Work};
use partwise_common::progress::{Position, Reject};
use partwise_common::tenure::Tenure;
use partwise_common::{Context, Error, Result, bail, error, failpoint};
use partwise_data::aggregate::{Merge, Output, SortedRuns};
use partwise_data::{Batch, Kind};
use tokio::sync::mpsc;

use crate::step_task::StepTask;

/// The places of a mean whose column declares none.
const FREE_PLACES: u32 = 16;

/// The merge is partition 0, and follows the same protocol as any other.
pub async fn merge(task: StepTask) -> Result<()> {
    let Some((ticket, claim)) = task
        .coordinator
        .heartbeat
        .claim(task.step.id, task.run.revision, &[0])
        .await?
    else {
        return Ok(());
    };
    let lost = ticket.lost.clone();
    let mut tenure = Tenure::new(
        ticket,
        claim,
        task.run.clone(),
        task.position,
        task.coordinator.listeners.clone(),
    );
    let outcome = lost
        .run_until_cancelled(work(&task, &mut tenure))
        .await
        .unwrap_or(Err(Error::superseded()));
    tenure.end(outcome).await?;
    Sessions {
        source: None,
        target: tenure.target.take(),
    }
    .close()
    .await;
    Ok(())
}

async fn work(task: &StepTask, tenure: &mut Tenure) -> Result<()> {
    let mut sessions = Sessions::default();
    sessions
        .open(&task.run, tenure.step(), &tenure.ticket.notice)
        .await?;
    let plan = Plan::compile(
        task.run.clone(),
        task.position,
        task.step.layout.as_ref(),
        &mut sessions,
    )
    .await?;
    tenure.target = sessions.target.take();
    sessions.close().await;
    tenure.fence().await?;
    let (true, Work::Rows(flow)) = (tenure.advance()?, &plan.work) else {
        return Ok(());
    };
    if !tenure.is_done() {
        let files = match &flow.sink {
            Sink::Aggregates { outputs, .. } => {
                write_aggregates(&plan, flow, outputs, tenure).await?
            }
            _ => file::join_blocks(&plan, flow, tenure).await?,
        };
        failpoint::reach("while-merging")?;
        file::publish(files, tenure).await?;
        tenure.commit(Position::Done).await?;
    }
    tenure.finish();
    Ok(())
}

async fn fetch_runs(tenure: &Tenure) -> Result<(SortedRuns, bool)> {
    let mut runs = SortedRuns::new()?;
    let mut numbers = BTreeMap::new();
    for partial in tenure.store().partials(tenure.held.step).await? {
        let next = numbers.len() as u64;
        runs.append(
            partial.stream,
            *numbers.entry(partial.run).or_insert(next),
            &tenure.store().block(partial.id).await?,
        )?;
    }
    Ok((runs, numbers.is_empty()))
}

async fn write_aggregates(
    plan: &Plan,
    flow: &Flow,
    outputs: &[(Output, Vec<ColumnInfo>)],
    tenure: &mut Tenure,
) -> Result<Vec<file::Draft>> {
    let (mut runs, no_input) = fetch_runs(tenure).await?;
    let mut files = Vec::new();
    let mut stream = 0;
    // Every deletion comes first, since two outputs may share a table.
    for to in flow
        .destinations
        .iter()
        .filter(|to| to.write.mode == Mode::Replace)
    {
        clear(to, no_input, tenure).await?;
    }
    for (to, (output, columns)) in flow.destinations.iter().zip(outputs) {
        let places = columns[output.keys.len()..]
            .iter()
            .map(|column| places(to, column))
            .collect();
        let merge = Merge::new(&mut runs, stream, output, places)?;
        stream += output.streams();
        let mut batch = Batch::new(columns.iter().map(|column| column.name.clone()).collect());
        batch.origin = (0..output.keys.len()).collect();
        let groups = merge_ahead(merge, batch);
        if to.write.file.is_some() {
            files.push(file::of_groups(plan, to, columns, groups, tenure).await?);
        } else {
            write_groups(plan, to, columns, output.keys.len(), groups, tenure).await?;
        }
    }
    Ok(files)
}

type Groups = mpsc::Receiver<std::io::Result<Batch>>;

/// Merges on another thread, while this one waits for the target. An empty batch ends the groups,
/// so that a thread which dies cannot pass for one that has finished.
fn merge_ahead(mut merge: Merge, empty: Batch) -> Groups {
    let (sender, groups) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        loop {
            let mut batch = empty.clone();
            if sender
                .blocking_send(merge.fill(&mut batch).map(|()| batch))
                .is_err()
            {
                return;
            }
        }
    });
    groups
}

async fn next_batch(groups: &mut Groups) -> Result<Option<Batch>> {
    let batch = groups
        .recv()
        .await
        .ok_or_else(|| error!(Transient, "the merge's thread ended early"))??;
    Ok(Some(batch).filter(|batch| !batch.is_empty()))
}

/// A mean is the one figure that is rounded: to its column's places, unless that is a float.
fn places(to: &Destination, column: &ColumnInfo) -> Option<u32> {
    match to
        .table
        .as_ref()
        .and_then(|table| table.find(&column.name))
        .map(|column| column.kind)
    {
        Some(Kind::Decimal(Some((_, places))) | Kind::Numeric(Some(places))) => Some(places),
        Some(Kind::Int { .. }) => Some(0),
        Some(Kind::Float32 | Kind::Float64 | Kind::Numeric(None) | Kind::Any) => None,
        _ => Some(FREE_PLACES),
    }
}

async fn clear(to: &Destination, no_input: bool, tenure: &mut Tenure) -> Result<()> {
    let (Some(table), run) = (&to.table, tenure.run.clone()) else {
        return Ok(());
    };
    if no_input && !to.write.allow_empty {
        bail!(
            Permanent,
            "there is no input, so `replace` would only empty {}; if that is right, set allow_empty = true",
            table.name
        );
    }
    let target = tenure.target()?;
    let filter = plan::fragment(
        to.write.filter.as_deref().unwrap_or("1 = 1"),
        target.dialect(),
        &run.params,
    )?;
    target
        .transact(&format!("DELETE FROM {} WHERE {filter}", table.sql))
        .await
        .map(drop)
        .at(|| format!("table {}", table.name))
}

async fn write_groups(
    plan: &Plan,
    to: &Destination,
    columns: &[ColumnInfo],
    keys: usize,
    mut groups: Groups,
    tenure: &mut Tenure,
) -> Result<()> {
    let writers = [to.bind(columns, &plan.run.params)?];
    let mut clashes = to
        .table
        .as_ref()
        .and_then(|table| clash::Clashes::new(table, &columns[..keys]));
    while let Some(batch) = next_batch(&mut groups).await? {
        if let Some(clashes) = &mut clashes {
            clashes.check(&batch, tenure.target()?, &plan.zone).await?;
        }
        let spare = tenure.spare();
        let outcome =
            Writer::write_all(&writers, tenure.target()?, &batch, &plan.zone, spare).await?;
        tenure
            .reject(
                outcome
                    .rejected
                    .iter()
                    .map(|(row, cause)| Reject::of(&batch, *row, cause))
                    .collect(),
            )
            .await?;
        tenure.counts.written += outcome.written as i64;
    }
    Ok(())
}
