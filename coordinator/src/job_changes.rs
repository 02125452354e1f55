//! Which changes to a job file a run that has begun can take.

use std::collections::BTreeMap;

use partwise_base::{Code, Result, bail};
use partwise_files::{FileEntry, off_thread};
use partwise_job::{Cut, Job, JobFile, Read, Step, Target, Work, Write};
use partwise_plan::Phase;
use partwise_protocol::store::{PossibleCommits, Run, StepRow, Store};
use partwise_protocol::{StepId, StepState};

#[derive(Default)]
pub struct Consequences {
    /// Steps to plan anew.
    pub discard: Vec<(StepId, PossibleCommits)>,
    pub warnings: Vec<String>,
}

fn first_change(changes: &[(&'static str, bool)]) -> Option<&'static str> {
    changes
        .iter()
        .find(|(_, has_changed)| *has_changed)
        .map(|(what, _)| *what)
}

/// The kind of a step's input, and its table, query or pattern.
fn input(step: &Step) -> (&'static str, &str) {
    match &step.work {
        Work::Rows(rows) => match &rows.read {
            Read::Table(read) => ("table", &read.table),
            Read::Query(query) => ("query", &query.sql),
            Read::Files(read) => ("files", &read.files.pattern),
            Read::Paths(files) => ("paths", &files.pattern),
        },
        Work::Sql(_) => ("sql", ""),
        Work::Assert(_) => ("assert", ""),
        Work::Command(_) => ("command", ""),
        Work::Set(_) => ("set", ""),
    }
}

fn filter(step: &Step) -> Option<&String> {
    match (&step.work, step.rows().map(|rows| &rows.read)) {
        (Work::Sql(sql), _) => sql.partitioned.as_ref()?.filter.as_ref(),
        (_, Some(Read::Table(read))) => read.filter.as_ref(),
        (_, Some(read)) => read.files()?.filter.as_ref(),
        _ => None,
    }
}

/// How a step is partitioned, but for `count`, which matters only while it is planned.
fn partitioning(step: &Step) -> impl PartialEq {
    let table = match &step.work {
        Work::Sql(sql) => sql
            .partitioned
            .as_ref()
            .map(|partitioned| &partitioned.table),
        _ => None,
    };
    let by = step.partitioning().map(|it| &it.by);
    let cut = step
        .partitioning()
        .map(|it| it.cut)
        .filter(|cut| !matches!(cut, Cut::Even { .. }));
    (table, by, cut)
}

fn destination(write: &Write) -> impl PartialEq {
    let (table, file) = match &write.target {
        Target::Table(table) => (Some((&table.table, table.mode, &table.key)), None),
        Target::File(file) => (None, Some(&file.path)),
        Target::Sql(_) => (None, None),
    };
    (table, file, write.grouping.is_some())
}

/// The first change to which rows a step handles, or to where they go.
fn structural_change(old: &Step, new: &Step) -> Option<&'static str> {
    first_change(&[
        (
            "its `database`",
            (old.source(), old.target()) != (new.source(), new.target()),
        ),
        ("what it reads", input(old) != input(new)),
        ("its `once`", old.once() != new.once()),
        (
            "its `since`",
            old.since().map(|it| &it.column) != new.since().map(|it| &it.column),
        ),
        ("its `delete`", old.is_a_move() != new.is_a_move()),
        ("its `where`", filter(old) != filter(new)),
        ("its `partition`", partitioning(old) != partitioning(new)),
        (
            "the table, file, `mode` or `key` of a writer",
            old.writes()
                .iter()
                .map(destination)
                .ne(new.writes().iter().map(destination)),
        ),
    ])
}

fn read(step: &Step) -> Option<&Read> {
    step.rows().map(|rows| &rows.read)
}

/// The first change to what it makes of those rows.
fn other_change(old: &Step, new: &Step) -> Option<&'static str> {
    let statements = |step: &Step| match &step.work {
        Work::Sql(sql) => sql.statements.clone(),
        _ => Vec::new(),
    };
    let merge = |step: &Step| step.rows().map(|rows| rows.merge);
    first_change(&[
        ("its `read`", read(old) != read(new)),
        ("its `write`", old.writes() != new.writes()),
        ("its `sql`", statements(old) != statements(new)),
        ("its `process`", old.processes() != new.processes()),
        ("its `merge`", merge(old) != merge(new)),
    ])
}

/// What a writer's blobs depend on. Its figures' names only say where they go.
fn blob_shape(write: &Write) -> impl PartialEq {
    let grouping = write.grouping.as_ref().map(|grouping| {
        let functions: Vec<_> = grouping
            .figures
            .iter()
            .map(|(_, function)| function)
            .collect();
        (&grouping.keys, functions)
    });
    let file = match &write.target {
        Target::File(file) => Some(file),
        _ => None,
    };
    let leaves_blobs = grouping.is_some() || file.is_some();
    leaves_blobs.then_some((grouping, &write.columns, file, &write.condition))
}

/// Whether the blobs and the later tasks of the old step are those that the new one would make.
fn same_blobs(old: &Step, new: &Step, phase: Phase) -> bool {
    let merge = |step: &Step| step.rows().map(|rows| rows.merge);
    let has_same_rows = read(old) == read(new) && old.processes() == new.processes();
    if old.stages_rows() || old.compares() {
        return has_same_rows && old.writes() == new.writes();
    }
    // Totals beside rows are those of the rows that were written, whatever made them.
    (has_same_rows || old.scans_to_target())
        && old
            .writes()
            .iter()
            .map(blob_shape)
            .eq(new.writes().iter().map(blob_shape))
        && (phase == Phase::Scan || merge(old) == merge(new))
}

/// How the files that a step reads differ from those that it was planned with.
#[derive(PartialEq)]
enum FileChanges {
    None,
    MoreFiles,
    /// One of them is another, or is gone.
    OtherVersions,
}

async fn file_changes(store: &Store, run: &Run, step: &Step, id: StepId) -> Result<FileChanges> {
    let Some(read) = step.file_read() else {
        return Ok(FileChanges::None);
    };
    let mut planned = BTreeMap::new();
    for (_, scope, _) in store.scopes(id).await? {
        for slice in scope.slices() {
            planned.insert(slice.file.stored_name().to_owned(), slice.file);
        }
    }
    let pattern = run.job.pattern(&read.files);
    let found = match off_thread(move || pattern?.list()).await {
        // The step itself will wait for it.
        Err(cause) if cause.is_temporary() => return Ok(FileChanges::None),
        found => found.unwrap_or_default(),
    };
    let is_as_planned = |file: &&FileEntry| {
        planned
            .get(&file.name)
            .is_some_and(|it| it.is_same_version(file))
    };
    Ok(match found.iter().filter(is_as_planned).count() {
        same if same < planned.len() => FileChanges::OtherVersions,
        same if same < found.len() => FileChanges::MoreFiles,
        _ => FileChanges::None,
    })
}

/// Whether a step's blobs are of no use: they are lost, or their source is another now.
async fn must_scan_again(store: &Store, run: &Run, step: &Step, row: &StepRow) -> Result<bool> {
    let has_failed = row.state == StepState::Failed;
    let is_scanning = row.state != StepState::Completed && row.phase == Phase::Scan;
    Ok(match row.error_code {
        _ if !step.scans_to_blobs() || !has_failed && !is_scanning => false,
        Some(
            Code::StoreBehind | Code::LostPartials | Code::LoadedElsewhere | Code::LostReceipt,
        ) => true,
        Some(Code::TypeChanged) if row.phase == Phase::Scan => true,
        // Its window is as old as its failure. Files that may have been published must be finished.
        _ if step.since().is_some() => {
            has_failed && (row.phase == Phase::Scan || !step.writes_files())
        }
        _ => match file_changes(store, &run.seen_by(row), step, row.id).await? {
            FileChanges::None => false,
            FileChanges::MoreFiles => has_failed,
            FileChanges::OtherVersions => true,
        },
    })
}

/// A step that needs its whole input has failed for that input, unless it only waited too long. What
/// it has read is out of date once that is corrected, and reading it again repeats no row.
fn starts_over(step: &Step, row: &StepRow, commits: PossibleCommits) -> bool {
    let has_only_waited = matches!(row.error_code, Some(Code::WaitedOut | Code::TimedOut));
    let has_failed = row.state == StepState::Failed && !has_only_waited;
    has_failed && (step.verifies() || (step.mirrors() || step.replaces_rows()) && !commits.outputs)
}

/// Where each row is taken once, only the plan that has begun to publish its files can finish that.
async fn has_published_once(store: &Store, run: &Run, step: &Step, row: &StepRow) -> Result<bool> {
    if row.phase != Phase::Publish || row.state == StepState::Completed {
        return Ok(false);
    }
    // Another run could take its rows only once its own files were known not to count.
    if row.error_code == Some(Code::LoadedElsewhere) {
        return Ok(false);
    }
    let job = run.seen_by(row).job;
    for write in step.file_writes().filter(|_| step.takes_rows_once()) {
        let published = store
            .published(&job.writer_id(step, &job.naming(write)?)?)
            .await?;
        if published
            .iter()
            .any(|it| Some(it.plan_id.as_str()) == row.plan_id())
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// For each step of the old job, whether it is a `set` that has read its values and is another now.
fn changed_sets(old_job: &Job, new_job: &Job, rows: &[StepRow]) -> Vec<bool> {
    let has_changed = |(old, row): (&Step, &StepRow)| {
        let new = new_job
            .position(&old.name)
            .map(|at| &new_job.steps[at].work);
        matches!(old.work, Work::Set(_)) && row.layout.is_some() && new != Some(&old.work)
    };
    old_job.steps.iter().zip(rows).map(has_changed).collect()
}

/// The steps that `redone` names start over, and so may change in any way.
pub async fn check(
    store: &Store,
    run: &Run,
    file: &JobFile,
    redone: &[String],
) -> Result<Consequences> {
    // Compared as stored, so that a secret which was withheld is no difference.
    let old_job = JobFile::from_stored(&run.job.file.without_secrets()?)?.job;
    let new_job = JobFile::from_stored(&file.without_secrets()?)?.job;
    let mut consequences = Consequences::default();
    let rows = store.steps(run.id).await?;
    let is_changed_set = changed_sets(&old_job, &new_job, &rows);
    let follows_changed_set = old_job.follows(|earlier| is_changed_set[earlier]);
    for (position, (row, old)) in rows.iter().zip(&old_job.steps).enumerate() {
        let commits = store.possible_commits(row.id).await?;
        if redone.contains(&old.name) || is_changed_set[position] || starts_over(old, row, commits)
        {
            consequences.discard.push((row.id, commits));
            continue;
        }
        let new = new_job
            .position(&old.name)
            .map(|position| &new_job.steps[position]);
        let structural = match new {
            None => Some("it is gone or renamed"),
            Some(_) if old_job.zone_name() != new_job.zone_name() => Some("the job's `timezone`"),
            Some(_) if follows_changed_set[position] => Some("a `set` that it follows"),
            Some(new) => structural_change(old, new),
        };
        let other = new.and_then(|new| other_change(old, new));
        let has_outdated_blobs =
            old.scans_to_blobs() && !new.is_some_and(|new| same_blobs(old, new, row.phase));

        let is_an_assertion = matches!(old.work, Work::Assert(_));
        let scan_has_effects = !old.scans_to_blobs()
            || old.scans_to_target() && !old.mirrors()
            || old.has_side_effects();
        let has_outputs = commits.outputs || has_published_once(store, run, old, row).await?;
        let has_effects = !is_an_assertion && (has_outputs || commits.scan && scan_has_effects);

        if has_effects {
            let cannot_differ =
                row.state == StepState::Completed || has_outputs || has_outdated_blobs;
            if let Some(what) = structural.or(other.filter(|_| cannot_differ)) {
                bail!(
                    Usage,
                    "run {} cannot go on with this job file: step {} has committed work that the \
                     change would make wrong ({what}). Put that back, or start over with --fresh, \
                     which repeats the work",
                    run.id,
                    old.name
                );
            }
            if let Some(what) = other {
                consequences.warnings.push(format!(
                    "step {} goes on with {what} changed; the rows that it has written stay as \
                     they are",
                    old.name
                ));
            }
            continue;
        }

        // With no effects, planning it anew repeats nothing.
        let is_outdated = structural.is_some()
            || has_outdated_blobs
            || is_an_assertion && new.is_some_and(|new| new.work != old.work)
            || !commits.scan && row.layout.is_some() && other.is_some();
        let has_failed_at_once = row.state == StepState::Failed && !commits.scan;
        if is_outdated || has_failed_at_once || must_scan_again(store, run, old, row).await? {
            consequences.discard.push((row.id, commits));
        }
    }
    Ok(consequences)
}
