//! Cuts a step into partitions.

mod even;
mod files;
mod stride;

use partwise_common::database::{Database, Keyset, ledger};
use partwise_common::job::{MOST_PARTITIONS, Process, Step};
use partwise_common::plan::{Layout, Plan, Sessions, Source, Work};
use partwise_common::progress::{Edge, Range, Scope};
use partwise_common::{Class, Context, Result, bail, failpoint};

use crate::step_task::StepTask;

/// The edges of ranges that follow one another, so that they leave no gap whatever the keys are.
#[derive(Default)]
struct Cuts {
    edges: Vec<Edge>,
    rows: Option<u64>,
    dense: bool,
}

impl Cuts {
    fn push(&mut self, edge: Edge) -> Result<()> {
        if self.edges.last() != Some(&edge) {
            self.edges.push(edge);
        }
        if self.edges.len() as u64 > MOST_PARTITIONS + 1 {
            bail!(
                Permanent,
                "the step would have more than {MOST_PARTITIONS} partitions; make them wider"
            );
        }
        Ok(())
    }
}

pub async fn plan(task: StepTask) -> Result<()> {
    let store = task.coordinator.store();
    let run = &task.run;
    let shared = task.coordinator.transport.is_shared();
    let step = &run.file.job.steps[task.position];
    if run.needs_folder(step) && !run.file.folder().is_dir() {
        bail!(
            Permanent,
            "this process cannot see the job's folder, {}; mount it at the same path",
            run.file.folder().display()
        );
    }
    let (slots, _) = store
        .slots((!shared).then_some(&task.coordinator.heartbeat.process.id))
        .await?;
    let planned = task.persist(async || {
        let mut sessions = Sessions::default();
        sessions.open(run, step, &task.notice).await?;
        let plan = Plan::compile(run.clone(), task.position, None, &mut sessions).await?;
        if let Some(target) = &mut sessions.target {
            ledger::prepare(target, run).await?;
        }
        failpoint::reach("while-planning")?;
        let (layout, scopes) = partitions(&plan, &mut sessions, slots).await?;
        if let Some(target) = &mut sessions.target {
            ledger::mark(target, run, task.step.id).await?;
        }
        sessions.close().await;
        Ok((plan.warnings, layout, scopes))
    });
    let (warnings, layout, scopes) = planned.await.at(|| run.file.place(task.position))?;
    for warning in warnings {
        store.warn(task.step.id, &warning).await?;
    }
    store
        .save_plan(&task.driving, task.step.id, &layout, &scopes)
        .await?;
    failpoint::reach("after-plan").map_err(|cause| cause.classed(Class::Outage))
}

/// Reads, and writes nothing.
pub async fn partitions(
    plan: &Plan,
    sessions: &mut Sessions,
    slots: usize,
) -> Result<(Layout, Vec<Scope>)> {
    let step = plan.step();
    let mut layout = Layout {
        revision: plan.run.revision,
        ..Layout::default()
    };
    let slots = slots.max(2) as u64;
    if let Work::Sql {
        statements,
        keyset: Some(_),
        ..
    } = &plan.work
    {
        layout.writes = statements
            .iter()
            .filter(|statement| statement.changes_rows())
            .count() as u64;
    }
    let scopes = match (&plan.work, plan.keyset()) {
        (_, Some(keyset)) => by_key(plan, keyset, sessions.walked()?, slots, &mut layout).await?,
        (Work::Rows(flow), _) => match &flow.source {
            Source::Files(source) => {
                layout.fields.clone_from(&source.fields);
                files::cut(&source.pattern, step, slots)?
            }
            Source::Paths(pattern) => files::cut(pattern, step, slots)?,
            Source::Table(_) => Vec::new(),
        },
        _ => vec![Scope::Whole],
    };
    if !scopes.is_empty() {
        check_roots(plan)?;
    }
    layout.tiling = scopes
        .iter()
        .fold(0, |sum, scope| sum.wrapping_add(scope.tiling()));
    Ok((layout, scopes))
}

/// An unmounted disk looks like one whose files are all gone, and their rows would be marked so.
fn check_roots(plan: &Plan) -> Result<()> {
    for process in &plan.step().process {
        let Process::DeleteFile(delete) = process else {
            continue;
        };
        let root = plan.run.root(delete)?;
        if !root
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_some())
        {
            bail!(
                Permanent,
                "the root of delete_file, {}, is missing or empty; is its disk mounted?",
                root.display()
            );
        }
    }
    Ok(())
}

/// Few for aggregates, whose partials grow with their number; otherwise enough to keep all slots busy.
fn default_count(step: &Step, indexed: bool, rows: u64, slots: u64) -> u64 {
    let chosen = step
        .partition
        .as_ref()
        .and_then(|partition| partition.count);
    chosen.unwrap_or(match step.aggregates() {
        _ if !indexed => slots,
        true => (rows / 4_000_000).max(1).next_multiple_of(slots),
        false => (rows / 1_000_000).max(slots * 4).min(4096),
    })
}

async fn by_key(
    plan: &Plan,
    keyset: &Keyset,
    database: &mut Database,
    slots: u64,
    layout: &mut Layout,
) -> Result<Vec<Scope>> {
    let step = plan.step();
    let nulls = Range {
        nulls: true,
        ..Range::default()
    };
    let has_nulls = keyset.key.iter().any(|column| column.nullable)
        && !database
            .query(&format!("SELECT 1 {} LIMIT 1", keyset.rest(&nulls)))
            .await?
            .is_empty();
    let count =
        |rows| (default_count(step, keyset.indexed, rows, slots) - u64::from(has_nulls)).max(1);
    let cuts = match stride::Stride::of(step, &plan.zone) {
        Some(stride) => stride.cut(keyset, database).await?,
        None => even::cut(keyset, database, count).await?,
    };
    let names = |columns: &[partwise_common::database::ColumnInfo]| {
        columns
            .iter()
            .map(|column| plan.source_name(column).to_owned())
            .collect()
    };
    layout.columns = Some([
        names(&keyset.key),
        names(&keyset.order),
        names(&keyset.primary),
    ]);
    layout.rows = cuts.rows;
    layout.dense = cuts.dense;
    layout.ceiling = cuts.edges.last().cloned();
    let ranges = cuts.edges.windows(2).map(|pair| Range {
        nulls: false,
        from: Some(pair[0].clone()),
        to: Some(pair[1].clone()),
    });
    Ok(ranges
        .chain(has_nulls.then_some(nulls))
        .map(Scope::Keys)
        .collect())
}
