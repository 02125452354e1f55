//! Cuts a step's phases into partitions.

mod even;
pub(crate) mod files;
mod groups;
mod stride;

pub use groups::later_phase;
use partwise_base::{Context, Error, Result, bail, failpoint};
use partwise_files::{FileEntry, check_bucket, is_in_a_bucket};
use partwise_job::{Cut, MOST_PARTITIONS, Process, SetWork, Step};
use partwise_plan::{
    Catalogue, FileSlice, History, Input, Layout, Operation, Phase, Scope, Sessions, StepPlan,
};
use partwise_sql::{Database, Edge, Keyset, Range};

use crate::inbox::Intake;
use crate::since::{self, Marking};
use crate::step_task::StepTask;
use crate::{corrected_files, creation, databases, lost_commits, moves, unlogged};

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

/// Compiles a step, cuts its scan into partitions, and saves both.
pub async fn plan(task: StepTask) -> Result<()> {
    let store = task.store();
    let job = &task.run.job;
    let folder = job.file.folder();
    if job.needs_folder(task.step(), Phase::Scan) && !folder.is_dir() {
        bail!(
            Permanent,
            "this process cannot see the job's folder, {}; mount it at the same path",
            folder.display()
        );
    }
    let slots = task.coordinator.slots().await?.total;
    let known_until = store.known_until(&task.run).await?;
    let planning = async || {
        let mut sessions = Sessions::open(job, task.step(), &task.notice).await?;
        let mut intake = Intake::begin(&task, &mut sessions).await?;
        let mut marking = Marking::begin(&task, &mut sessions).await?;
        let (mut plan, catalogue) =
            compile(&task, intake.as_ref(), marking.as_ref(), &mut sessions).await?;
        let has_ledger = task.step().ledger().is_some();
        if let Some(target) = sessions.target.as_mut().filter(|_| has_ledger) {
            task.ledger(target)
                .check_not_begun(&task.step_ids, known_until)
                .await?;
        }
        databases::note(&task, &mut sessions).await?;
        unlogged::check_no_crash(&task, &plan).await?;
        failpoint::reach("while-planning")?;
        let readiness = moves::prepare(&task, &plan, &mut sessions).await?;
        let (mut layout, scopes) = match (&mut intake, &mut marking) {
            (Some(intake), _) => intake.cut(&task, &plan, &mut sessions, slots).await?,
            (_, Some(marking)) => marking.cut(&plan, &mut sessions, slots).await?,
            (None, None) => cut_scan(&plan, &mut sessions, slots).await?,
        };
        readiness.note_in(&mut layout);
        plan.warnings
            .extend(marking.into_iter().flat_map(|it| it.warnings));
        let mut files = Vec::new();
        if let Some(intake) = intake {
            files = intake.files_to_move(task.step());
            plan.warnings.extend(intake.warnings);
        }
        layout.values = task.values.clone();
        if let Operation::Set(set) = &plan.operation {
            let (values, warnings) = set.read(sessions.partitioned()?).await?;
            layout.values.0.extend(values.0);
            plan.warnings.extend(warnings);
        }
        if let Some(target) = sessions.target.as_mut().filter(|_| has_ledger) {
            task.ledger(target).open().await?;
        }
        // After the mark, so that a failover either takes that away or has come before this.
        lost_commits::check_forerunners(&task, &mut sessions).await?;
        sessions.close().await;
        Ok((plan, catalogue, layout, scopes, files))
    };
    let planned = task.retrying(planning).await;
    let planned = planned.map_err(|cause| with_missing_values(cause, &task));
    let (plan, catalogue, mut layout, scopes, files) =
        planned.at(|| job.file.place(task.position))?;
    for warning in &plan.warnings {
        store.warn(task.row.id, warning).await?;
    }
    layout.id = store.env().random_id().simple().to_string();
    layout.revision = task.run.revision;
    failpoint::reach("before-plan")?;
    store
        .save_plan(
            &task.driving,
            &task.row,
            &layout,
            &catalogue,
            &scopes,
            &files,
        )
        .await?;
    failpoint::reach("after-plan")
}

/// It makes the tables of `create = true` on the way.
async fn compile(
    task: &StepTask,
    intake: Option<&Intake>,
    marking: Option<&Marking<'_>>,
    sessions: &mut Sessions,
) -> Result<(StepPlan, Catalogue)> {
    let history = || History {
        files: intake.map(Intake::files),
        ..marking.map(Marking::history).unwrap_or_default()
    };
    let job = &task.run.job;
    let (plan, catalogue) = StepPlan::compile_for(job, task.position, history(), sessions).await?;
    if plan.new_tables().next().is_none() {
        return Ok((plan, catalogue));
    }
    if let Some(marking) = marking {
        marking.check_may_create(&plan)?;
    }
    // With no file yet, nothing says what the columns are.
    if plan
        .file_source()
        .is_some_and(|source| source.files.is_empty())
        && plan.new_tables().any(|it| it.columns.is_empty())
    {
        bail!(
            Permanent[MissingFiles],
            "there is no file to take the columns of the new table from; list them in `columns`"
        );
    }
    creation::create_tables(&plan, sessions).await?;
    let (mut made, catalogue) =
        StepPlan::compile_for(job, task.position, history(), sessions).await?;
    if let Some(table) = made.new_tables().next() {
        bail!(
            Permanent,
            "table {} was made, and cannot be found; check its name",
            table.name
        );
    }
    made.warnings.extend(plan.warnings);
    Ok((made, catalogue))
}

/// A step may run although a `set` before it has not, and then it lacks those parameters.
fn with_missing_values(cause: Error, task: &StepTask) -> Error {
    let job = task.run.job.job();
    let lacks = |set: &SetWork| set.queries.keys().any(|it| task.values.get(it).is_none());
    match job.sets_before(task.position).find(|(_, set)| lacks(set)) {
        Some((earlier, _)) => {
            let name = &job.steps[earlier].name;
            cause.reworded(|cause| format!("{cause} (step {name} has not set its values)"))
        }
        None => cause,
    }
}

/// After a resume, the job and its tables may have been corrected. The partitions stay as they are.
pub async fn compile_again(task: StepTask) -> Result<()> {
    let job = &task.run.job;
    let Some(layout) = &task.row.layout else {
        return Ok(());
    };
    let compiling = async || {
        let mut sessions = Sessions::open(job, task.step(), &task.notice).await?;
        let (plan, catalogue) =
            StepPlan::compile(job, task.position, Some(layout), &mut sessions).await?;
        databases::note(&task, &mut sessions).await?;
        unlogged::check_no_crash(&task, &plan).await?;
        let mut changed_files = Vec::new();
        if task.row.phase == Phase::Scan {
            layout.check_kinds(&plan)?;
            changed_files = corrected_files::accept(&task, &plan, &mut sessions).await?;
        }
        let more = since::catch_up(&task, &plan, &mut sessions).await?;
        sessions.close().await;
        Ok((plan, catalogue, changed_files, more))
    };
    let (plan, catalogue, changed_files, more) = task
        .retrying(compiling)
        .await
        .at(|| job.file.place(task.position))?;
    for warning in &plan.warnings {
        task.store().warn(task.row.id, warning).await?;
    }
    task.store()
        .save_catalogue(
            &task.driving,
            &task.row,
            &catalogue,
            &changed_files,
            more.as_ref(),
        )
        .await?;
    failpoint::reach("after-catalogue")
}

/// The partitions of a step's scan. It reads, and writes nothing.
pub async fn cut_scan(
    plan: &StepPlan,
    sessions: &mut Sessions,
    slots: usize,
) -> Result<(Layout, Vec<Scope>)> {
    let mut layout = Layout::of(plan);
    let scopes = match (plan.keyset(), plan.flow().map(|flow| &flow.input)) {
        (Some(keyset), _) => {
            by_key(plan, keyset, sessions.partitioned()?, slots, &mut layout).await?
        }
        (_, Some(Input::Files(source))) => {
            files::check_any(&source.pattern, &source.files, plan.step())?;
            let whole = |file: &FileEntry| vec![FileSlice::whole(file.clone())];
            files::cut(
                source,
                source.files.iter().map(whole).collect(),
                plan,
                slots.max(2) as u64,
            )
            .await?
        }
        (_, Some(Input::Paths(pattern))) => files::cut_paths(pattern, plan, slots.max(2) as u64)?,
        _ if matches!(plan.operation, Operation::Set(_)) => Vec::new(),
        _ => vec![Scope::Whole],
    };
    if !scopes.is_empty() {
        check_roots(plan)?;
    }
    layout.cover(&scopes);
    Ok((layout, scopes))
}

/// An unmounted disk looks like one whose files are all gone, and their rows would be marked so.
pub fn check_roots(plan: &StepPlan) -> Result<()> {
    for process in plan.step().processes() {
        let Process::DeleteFile(delete) = process else {
            continue;
        };
        let root = plan.job.delete_root(delete)?;
        let has_entries = || root.read_dir().is_ok_and(|mut it| it.next().is_some());
        if is_in_a_bucket(&root) {
            // Deleting from a bucket that does not exist looks like a success too.
            check_bucket(&root).at(|| "the root of delete_file")?;
        } else if !has_entries() {
            bail!(
                Permanent[MissingFiles],
                "the root of delete_file, {}, is missing or empty; is its disk mounted?",
                root.display()
            );
        }
    }
    Ok(())
}

/// The job's `partition.count`. Rows that may need each other are by default kept together.
fn chosen_count(plan: &StepPlan) -> Option<u64> {
    match plan.step().partitioning()?.cut {
        Cut::Even { count } => count.or(plan.rows_need_each_other().then_some(1)),
        Cut::Width(_) | Cut::Period(_) => None,
    }
}

fn usual_count(step: &Step, keyset: &Keyset, rows: u64, slots: u64) -> u64 {
    if !keyset.indexed {
        // Each partition scans the whole table.
        slots
    } else if step.only_aggregates() {
        // Each partition adds its own groups to the merge.
        (rows / 4_000_000).max(1).next_multiple_of(slots)
    } else {
        (rows / 1_000_000).max(slots * 4).min(4096)
    }
}

pub async fn by_key(
    plan: &StepPlan,
    keyset: &Keyset,
    database: &mut Database,
    slots: usize,
    layout: &mut Layout,
) -> Result<Vec<Scope>> {
    if keyset.is_one_chunk {
        return Ok(vec![Scope::Keys(Range::default())]);
    }
    let slots = slots.max(2) as u64;
    let step = plan.step();
    let nulls = Range {
        nulls: true,
        ..Range::default()
    };
    let mut has_nulls = false;
    if keyset.key.iter().any(|column| column.nullable) {
        let any = database
            .query(&format!("SELECT 1 {} LIMIT 1", keyset.rest(&nulls)))
            .await?;
        has_nulls = !any.is_empty();
    }
    let count = |rows| {
        let all = chosen_count(plan).unwrap_or(usual_count(step, keyset, rows, slots));
        (all - u64::from(has_nulls)).max(1)
    };
    let cuts = match stride::Stride::of(step, &plan.job.job().zone) {
        Some(stride) => stride.cut(keyset, database).await?,
        None => even::cut(keyset, database, count).await?,
    };
    layout.rows = cuts.rows;
    layout.dense = cuts.dense;
    layout.ceiling = cuts.edges.last().cloned();
    let ranges = cuts
        .edges
        .windows(2)
        .map(|pair| Range::between(pair[0].clone(), pair[1].clone()));
    Ok(ranges
        .chain(has_nulls.then_some(nulls))
        .map(Scope::Keys)
        .collect())
}
