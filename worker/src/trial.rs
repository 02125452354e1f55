//! `partwise try`: a step's first rows go through its real transforms and totals, to writers that
//! only take note of them.

use std::cell::RefCell;
use std::rc::Rc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::{Notice, Result, bail};
use partwise_data::aggregate::{KeyRange, SortedRuns};
use partwise_data::{Batch, Origin};
use partwise_files::DraftName;
use partwise_job::{Process, Target};
use partwise_plan::{Aggregate, Cursor, Destination, Flow, Input, Scope, Sessions, StepPlan};
use partwise_protocol::Reject;
use partwise_protocol::store::NewBlob;
use partwise_sql::{Consumer, Database, Dialect, Fate, Outcome, Writer};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use crate::Options;
use crate::chunk::Dropped;
use crate::sink::{Output, Routes, RowWriter, Sink, Tally, columns_of, taken_rows};
use crate::source::{self, Changes, Emit, TableReader};
use crate::task::{groups, share_of_each};
use crate::transform::{self, Attempt, Site, to_json};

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

/// All that the source has sent, and all that the sink has saved.
#[derive(Default)]
struct Gathered {
    rows: Option<Batch>,
    read: usize,
    dropped: Dropped,
    blobs: Vec<NewBlob>,
    warnings: Vec<String>,
}

impl Gathered {
    fn note(&mut self, dropped: Dropped) {
        self.dropped.filtered += dropped.filtered;
        self.dropped.rejected.extend(dropped.rejected);
    }
}

#[async_trait(?Send)]
impl Consumer for Gathered {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.read += batch.len();
        let all = self
            .rows
            .get_or_insert_with(|| Batch::new(batch.schema.clone()));
        (0..batch.len()).for_each(|row| all.push_from(batch, row));
        let mut sizes = all.columns.iter().map(|column| column.check_size());
        if sizes.any(|size| size.is_err()) {
            bail!(
                Usage,
                "these rows are too large to show; ask for fewer with --rows"
            );
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Emit for Gathered {
    async fn drop_rows(&mut self, dropped: Dropped) -> Result<()> {
        self.read += dropped.len();
        self.note(dropped);
        Ok(())
    }

    async fn end_file(&mut self, _: &str, _: u64) -> Result<()> {
        Ok(())
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        self.warnings.push(warning.into());
        Ok(())
    }

    fn spare_rejects(&self) -> usize {
        usize::MAX
    }
}

#[async_trait(?Send)]
impl Output for Gathered {
    async fn target(&mut self) -> Result<&mut Database> {
        bail!(Permanent, "`try` writes to no database")
    }

    async fn save_blob(&mut self, blob: NewBlob) -> Result<()> {
        self.blobs.push(blob);
        Ok(())
    }

    fn spare_rejects(&self) -> usize {
        usize::MAX
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        Emit::warn(self, warning).await
    }
}

fn shown(batch: &Batch, row: usize, columns: impl IntoIterator<Item = usize>) -> ShownRow {
    let entry = |at: usize| {
        (
            batch.schema.name(at).into(),
            to_json(batch.columns[at].get(row)),
        )
    };
    columns.into_iter().map(entry).collect()
}

/// A row as one writer would get it, or why that writer would refuse it.
type Taken = (usize, Result<ShownRow, String>);

/// Stands in for the row writers. It finds the values that do not fit, but no broken constraint.
struct Showing {
    routes: Routes,
    dialect: Option<std::sync::Arc<dyn Dialect>>,
    zone: TimeZone,
    /// One list for each destination.
    rows: Rc<RefCell<Vec<Vec<ShownRow>>>>,
}

impl Showing {
    fn new(plan: &StepPlan, destinations: &[Destination], sessions: &Sessions) -> Self {
        Self {
            routes: Routes::new(&plan.job, destinations, plan.step().has_free_columns()),
            dialect: sessions.target.as_ref().map(Database::dialect),
            zone: plan.job.job().zone.clone(),
            rows: Rc::new(RefCell::new(vec![Vec::new(); destinations.len()])),
        }
    }

    /// For each row of the batch, the destinations that take it.
    fn taken(&mut self, batch: &Batch) -> Result<Vec<Vec<Taken>>> {
        let mut taken = vec![Vec::new(); batch.len()];
        let Some(dialect) = &self.dialect else {
            for (place, to) in self.routes.destinations.iter().enumerate() {
                let write = to.file_write().ok_or_else(Scope::misfit)?;
                let encoder = partwise_files::encoder(write);
                for row in taken_rows(to.condition, batch) {
                    let columns = to.picks(&columns_of(&batch.schema))?;
                    let refusal = encoder.refusal(batch, &columns, row);
                    taken[row].push((place, refusal.map_or(Ok(shown(batch, row, columns)), Err)));
                }
            }
            return Ok(taken);
        };
        let (places, routes) = self.routes.of(batch)?;
        for (place, route) in places.into_iter().zip(routes) {
            for row in route.rows {
                let result = match route.writer {
                    Writer::Sql(sql) => {
                        let names = sql.statements.iter().flat_map(|it| it.names());
                        Ok(shown(
                            batch,
                            row,
                            names.filter_map(|it| batch.schema.position(it)),
                        ))
                    }
                    Writer::Table(target) => {
                        let shaped = target.shape(batch, row..row + 1, &self.zone, &**dialect);
                        let names = target.change.columns.iter().map(|it| it.name.clone());
                        let table = &target.change.table.name;
                        shaped
                            .map(|it| names.zip(it.row(0).map(to_json)).collect())
                            .map_err(|cause| format!("table {table}: {cause}"))
                    }
                };
                taken[row].push((place, result));
            }
        }
        Ok(taken)
    }
}

#[async_trait(?Send)]
impl RowWriter for Showing {
    async fn write(&mut self, batch: &Batch, tally: &mut Tally, _: &mut dyn Output) -> Result<()> {
        let taken = self.taken(batch)?;
        let mut outcome = Outcome {
            fates: vec![Fate::PassedOver; batch.len()],
            rejected: Vec::new(),
        };
        for family in batch.runs_of(Origin::Family) {
            let results = || {
                family
                    .clone()
                    .flat_map(|row| taken[row].iter().map(move |it| (row, it)))
            };
            let refusal =
                results().find_map(|(row, (_, result))| Some((row, result.clone().err()?)));
            if let Some(rejected) = refusal {
                outcome.fates[family].fill(Fate::Rejected);
                outcome.rejected.push(rejected);
                continue;
            }
            for (row, (place, result)) in results() {
                self.rows.borrow_mut()[*place].extend(result.clone());
                outcome.fates[row] = Fate::Written;
            }
        }
        tally.count(batch, outcome)
    }

    async fn flush(&mut self, _: &mut dyn Output) -> Result<()> {
        Ok(())
    }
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
    let pattern = match &flow.input {
        Input::Files(files) => &files.pattern,
        Input::Paths(pattern) => pattern,
        Input::Table(table) => {
            let database = sessions.partitioned()?;
            let mut reader = TableReader::new(plan.step(), table, database);
            return reader.read_first(rows, gathered).await;
        }
    };
    let files = pattern.list()?;
    if files.is_empty() {
        gathered.warnings.push(format!("no file matches {pattern}"));
    }
    let scope = Scope::Files(files);
    let mut source = source::open(plan, flow, &scope, None, Changes::None)?;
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
