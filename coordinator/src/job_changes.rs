//! Which changes to a job file a run that has begun can take.

use partwise_common::files::Pattern;
use partwise_common::job::{Job, JobFile, Step};
use partwise_common::progress::Scope;
use partwise_common::store::{PossibleCommits, Run, StepState, Store};
use partwise_common::{Result, bail};

#[derive(Default)]
pub struct Mending {
    /// Steps to plan anew.
    pub discard: Vec<(i64, PossibleCommits)>,
    pub warnings: Vec<String>,
}

/// The first change to which rows a step handles, or to where they go.
fn structural_change(
    (old_job, old): (&Job, &Step),
    (new_job, new): (&Job, &Step),
) -> Option<&'static str> {
    let source = |step: &Step| {
        step.read.as_ref().map(|read| {
            (
                read.table.clone(),
                read.query.clone(),
                read.files.clone(),
                read.paths.clone(),
            )
        })
    };
    let filter = |step: &Step| {
        (
            step.read.as_ref().and_then(|read| read.filter.clone()),
            step.partition.as_ref().and_then(|p| p.filter.clone()),
        )
    };
    let key = |step: &Step| {
        step.partition
            .as_ref()
            .map(|p| {
                (
                    p.by.as_ref().map(|by| by.list().to_vec()),
                    p.table.clone(),
                    p.size,
                    p.every,
                )
            })
            .unwrap_or_default()
    };
    let targets = |step: &Step| {
        step.write
            .iter()
            .map(|w| {
                (
                    w.table.clone(),
                    w.file.clone(),
                    w.mode,
                    w.key.clone(),
                    w.aggregates(),
                )
            })
            .collect::<Vec<_>>()
    };
    let changes = [
        ("the job's `timezone`", old_job.timezone != new_job.timezone),
        (
            "its `database`",
            (old_job.source(old), old_job.target(old))
                != (new_job.source(new), new_job.target(new)),
        ),
        (
            "what it reads",
            source(old) != source(new) || old.sql.is_some() != new.sql.is_some(),
        ),
        ("its `where`", filter(old) != filter(new)),
        ("its `partition`", key(old) != key(new)),
        (
            "the table, file, `mode` or `key` of a writer",
            targets(old) != targets(new),
        ),
    ];
    changes
        .into_iter()
        .find(|(_, changed)| *changed)
        .map(|(what, _)| what)
}

/// The first change to what it makes of those rows.
fn other_change(old: &Step, new: &Step) -> Option<&'static str> {
    let changes = [
        ("its `read`", old.read != new.read),
        ("its `write`", old.write != new.write),
        ("its `sql`", old.sql != new.sql),
        ("its `process`", old.process != new.process),
    ];
    changes
        .into_iter()
        .find(|(_, changed)| *changed)
        .map(|(what, _)| what)
}

/// Whether partials made by the old step are those that the new one would make.
fn same_partials(old: &Step, new: &Step) -> bool {
    let shape = |step: &Step| {
        let figures =
            |w: &partwise_common::job::Write| w.aggregate.values().cloned().collect::<Vec<_>>();
        step.write
            .iter()
            .map(|w| {
                (
                    w.group_by.clone(),
                    figures(w),
                    w.columns.clone(),
                    w.delimiter,
                    w.escape_formulas,
                )
            })
            .collect::<Vec<_>>()
    };
    old.read == new.read && old.process == new.process && shape(old) == shape(new)
}

/// Whether the step reads files, and they are no longer those that it was planned with.
async fn files_changed(store: &Store, run: &Run, step: &Step, id: i64) -> Result<bool> {
    let Some(pattern) = step.read.as_ref().and_then(|read| read.files.as_ref()) else {
        return Ok(false);
    };
    let files = |scope| {
        if let Scope::Files(files) = scope {
            files
        } else {
            Vec::new()
        }
    };
    let mut planned: Vec<_> = store
        .scopes(id)
        .await?
        .into_iter()
        .flat_map(files)
        .collect();
    let mut found = Pattern::new(pattern, &run.params, run.file.folder())
        .and_then(|pattern| pattern.list())
        .unwrap_or_default();
    for files in [&mut planned, &mut found] {
        files.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok(planned != found)
}

pub async fn check(store: &Store, run: &Run, file: &JobFile) -> Result<Mending> {
    // Compared as stored, so that a secret which was withheld is no difference.
    let old_job = &run.file.job;
    let new_job = JobFile::from_stored(&file.to_stored()?)?.job;
    let mut mending = Mending::default();
    for (row, old) in store.steps(run.id).await?.iter().zip(&old_job.steps) {
        let new = new_job.position(&old.name).map(|at| &new_job.steps[at]);
        let structural = new.map_or(Some("it is gone or renamed"), |new| {
            structural_change((old_job, old), (&new_job, new))
        });
        let other = new.and_then(|new| other_change(old, new));
        let exposure @ PossibleCommits {
            partitions, merge, ..
        } = store.exposure(row.id).await?;
        let completed = row.state == StepState::Completed;
        let has_effects = old.assert.is_none()
            && (merge || partitions && (!old.merges() || !old.process.is_empty()));
        let refusal = match (structural, other) {
            _ if !has_effects => None,
            (Some(what), _) => Some(what),
            (_, Some(what))
                if completed
                    || merge
                    || old.merges() && !new.is_some_and(|new| same_partials(old, new)) =>
            {
                Some(what)
            }
            _ => None,
        };
        if let Some(what) = refusal {
            bail!(
                Usage,
                "run {} cannot go on with this job file: step {} has committed work that the change would make wrong ({what}). \
                 Put that back, or start over with --fresh, which repeats the work",
                run.id,
                old.name
            );
        }
        // Files may have been mended since they were summed, and summing them again repeats nothing.
        let rereads = old.merges()
            && row.state == StepState::Failed
            && files_changed(store, run, old, row.id).await?;
        let outdated =
            structural.is_some() || old.merges() && !new.is_some_and(|new| same_partials(old, new));
        let changed_check = new.is_some_and(|new| new.assert != old.assert);
        let untouched = row.state == StepState::Failed && (!partitions || rereads)
            || !partitions && row.layout.is_some() && other.is_some();
        if !has_effects && (outdated || changed_check || untouched && !merge) {
            mending.discard.push((row.id, exposure));
        } else if let Some(what) = other.filter(|_| has_effects) {
            mending.warnings.push(format!(
                "step {} goes on with {what} changed; the rows that it has written stay as they are",
                old.name
            ));
        }
    }
    Ok(mending)
}
