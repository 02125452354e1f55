//! `partwise try`: a step's first rows go through its real transforms and totals, to writers that
//! only take note of them.

mod gathered;
mod showing;

use std::rc::Rc;

use gathered::Gathered;
use partwise_base::{Notice, Result};
use partwise_data::Batch;
use partwise_data::aggregate::{KeyRange, SortedRuns};
use partwise_files::DraftName;
use partwise_job::{Process, Target};
use partwise_plan::{Aggregate, Cursor, Destination, Flow, Input, Scope, Sessions, StepPlan};
use partwise_protocol::Reject;
use partwise_protocol::store::NewBlob;
use serde::Serialize;
use serde_json::{Map, Value as Json};
use showing::{Showing, shown};

use crate::Options;
use crate::sink::{RowWriter, Sink};
use crate::source::{self, KnownFiles, TableReader};
use crate::task::{groups, share_of_each};
use crate::transform::{self, Attempt, Site};

pub type ShownRow = Map<String, Json>;

#[derive(Default, Serialize)]
pub struct Trial {
    pub read: usize,
    pub filtered: usize,
    pub rejected: usize,
    /// The processor that was not called. The one writer then stands for it.
    pub stopped_before: Option<&'static str>,
    pub writers: Vec<ShownWriter>,
    pub rejects: Vec<ShownReject>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ShownWriter {
    pub to: String,
    pub rows: Vec<ShownRow>,
}

#[derive(Serialize)]
pub struct ShownReject {
    pub place: String,
    pub cause: String,
    pub row: Json,
}

/// Whether `http`, `download` and `delete_file` do their work.
#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    Made,
    Withheld,
}

fn name_of(to: &Destination) -> String {
    match &to.write.target {
        Target::Table(write) => format!("table {}", write.table),
        Target::File(write) => format!("file {}", write.path),
        Target::Sql(_) => "sql".into(),
    }
}

async fn read_first(
    plan: &StepPlan,
    flow: &Flow,
    sessions: &mut Sessions,
    rows: u64,
    gathered: &mut Gathered,
) -> Result<()> {
    let (pattern, files) = match &flow.input {
        Input::Files(source) => (&source.pattern, source.files.clone()),
        Input::Paths(pattern) => (pattern, pattern.list()?),
        Input::Table(table) => {
            let database = sessions.partitioned()?;
            let mut reader = TableReader::new(plan.step(), table, database);
            return reader.read_first(rows, gathered).await;
        }
    };
    if files.is_empty() {
        gathered.warnings.push(format!("no file matches {pattern}"));
    }
    let scope = Scope::Files(files);
    let mut source = source::open(plan, flow, &scope, None, &KnownFiles::new())?;
    let mut cursor = Cursor::Start;
    while cursor != Cursor::Done && (gathered.read as u64) < rows {
        cursor = source
            .read(&scope, &cursor, rows - gathered.read as u64, gathered)
            .await?;
    }
    Ok(())
}

fn groups_of(aggregate: &Aggregate, blobs: &[NewBlob]) -> Result<Batch> {
    let mut runs = SortedRuns::new()?;
    for blob in blobs
        .iter()
        .filter(|it| aggregate.streams().contains(&it.stream))
    {
        runs.append(blob.stream, blob.spill as u64, &blob.bytes)?;
    }
    let mut merge = groups::opening(aggregate, runs, KeyRange::default())()?;
    let mut all = groups::empty_batch(aggregate);
    loop {
        let mut batch = groups::empty_batch(aggregate);
        merge.fill(&mut batch, usize::MAX)?;
        if batch.is_empty() {
            return Ok(all);
        }
        (0..batch.len()).for_each(|row| all.push_from(&batch, row));
    }
}

/// Sends rows to stand-ins for some writers, through `sink`, and returns what each has got.
async fn show(
    batch: Option<&Batch>,
    showing: Showing,
    sink: impl FnOnce(Box<dyn RowWriter>) -> Sink,
    gathered: &mut Gathered,
) -> Result<Vec<ShownWriter>> {
    let rows = showing.rows.clone();
    let names: Vec<String> = showing.routes.destinations.iter().map(name_of).collect();
    let mut sink = sink(Box::new(showing));
    if let Some(batch) = batch {
        let handled = sink.write(batch, gathered).await?;
        gathered.note(handled.dropped);
        sink.flush(gathered).await?;
    }
    let writers = names.into_iter().zip(rows.take());
    Ok(writers.map(|(to, rows)| ShownWriter { to, rows }).collect())
}

async fn show_writers(
    site: &Site,
    flow: &Flow,
    sessions: &Sessions,
    batch: Option<&Batch>,
    gathered: &mut Gathered,
) -> Result<Vec<ShownWriter>> {
    let plan = &*site.plan;
    let showing = Showing::new(plan, &flow.destinations, sessions);
    let has_row_writers = !flow.destinations.is_empty();
    let sink = |rows| Sink::new(has_row_writers.then_some(rows), plan, flow, site.memory);
    let mut writers = show(batch, showing, sink, gathered).await?;
    for aggregate in &flow.aggregates {
        let groups = groups_of(aggregate, &gathered.blobs)?;
        let showing = Showing::new(plan, &[aggregate.writer_of_groups()], sessions);
        writers.extend(show(Some(&groups), showing, Sink::without_totals, gathered).await?);
    }
    Ok(writers)
}

/// For a step of rows.
pub async fn try_step(
    plan: StepPlan,
    sessions: &mut Sessions,
    rows: u64,
    calls: Calls,
    options: &Options,
) -> Result<Trial> {
    let site = Site {
        run: uuid::Uuid::new_v4().to_string(),
        redone: None,
        successes: Default::default(),
        memory: share_of_each(options.memory, plan.step()),
        plan: Rc::new(plan),
    };
    let plan = &*site.plan;
    let flow = plan.flow().ok_or_else(Scope::misfit)?;
    let mut gathered = Gathered::default();
    read_first(plan, flow, sessions, rows, &mut gathered).await?;

    let processes = plan.step().processes();
    let is_withheld =
        |it: &Process| calls == Calls::Withheld && !it.is_pure() && !it.is_users_code();
    let stop = processes.iter().position(is_withheld);
    let transforms = match stop {
        Some(count) => transform::open_first(&site, count, &options.processors)?,
        None => transform::open_all(&site, &options.processors)?,
    };
    let attempt = Attempt {
        notice: &Notice::default(),
        drafts: DraftName {
            run: &site.run,
            writer: "try",
        },
        earlier_writers: &[],
        is_replay: false,
    };
    let mut batch = gathered.rows.take().filter(|it| !it.is_empty());
    for mut transform in transforms {
        let Some(rows) = &mut batch else { break };
        gathered.note(transform.apply(rows, attempt).await?);
        batch.take_if(|rows| rows.is_empty());
    }

    let stopped_before = stop.map(|index| processes[index].name());
    let writers = match stopped_before {
        Some(name) => {
            let all = |batch: &Batch| -> Vec<ShownRow> {
                (0..batch.len())
                    .map(|row| shown(batch, row, 0..batch.schema.visible))
                    .collect()
            };
            vec![ShownWriter {
                to: name.into(),
                rows: batch.as_ref().map(all).unwrap_or_default(),
            }]
        }
        None => show_writers(&site, flow, sessions, batch.as_ref(), &mut gathered).await?,
    };
    let shown_reject = |it: Reject| ShownReject {
        place: it.place,
        cause: it.cause,
        row: it.row,
    };
    Ok(Trial {
        read: gathered.read,
        filtered: gathered.dropped.filtered,
        rejected: gathered.dropped.rejected.len(),
        stopped_before,
        writers,
        rejects: gathered
            .dropped
            .rejected
            .into_iter()
            .map(shown_reject)
            .collect(),
        warnings: [&plan.warnings[..], &gathered.warnings].concat(),
    })
}
