//! Before a move begins and after it stops: finishes what a crash has left between its two sides.

use partwise_base::{Class, Code, Result, Wait};
use partwise_job::Step;
use partwise_plan::{Baseline, Layout, Scope, Sessions, StepPlan};
use partwise_protocol::moves::{Copies, Exported, Settled, key_of};
use partwise_protocol::notes::{Note, Notebook};
use partwise_protocol::receipts::{Book, Wanted};
use partwise_protocol::store::{Held, Run, StepRow, Store};
use partwise_protocol::{RunId, RunState};
use partwise_sql::{Database, keys, ledger};

use crate::step_task::StepTask;

/// So many rows that stay are named.
const NAMED: usize = 5;

/// What planning has found out.
#[derive(Default)]
pub struct Readiness {
    baseline: Option<Baseline>,
    has_source_ledger: bool,
}

impl Readiness {
    pub fn note_in(self, layout: &mut Layout) {
        layout.baseline = layout.baseline.take().or(self.baseline);
        layout.has_source_ledger = self.has_source_ledger;
    }
}

/// Comes before the step's rows are looked at.
pub async fn prepare(
    task: &StepTask,
    plan: &StepPlan,
    sessions: &mut Sessions,
) -> Result<Readiness> {
    let mut readiness = Readiness::default();
    let Some(moving) = plan.flow().and_then(|flow| flow.moving.as_ref()) else {
        return Ok(readiness);
    };
    let notebook = Notebook::of(&plan.job, plan.step())?;
    let source = sessions.source.as_mut().ok_or_else(Scope::misfit)?;
    // Nothing is written by an account that could not delete it afterwards.
    let table = &moving.table.sql;
    let for_update = source.dialect().traits().for_update;
    let rights = format!("EXPLAIN DELETE FROM {table}; EXPLAIN SELECT 1 FROM {table}{for_update}");
    source.execute(&rights).await.map_err(|cause| match cause.class {
        Class::Permanent => cause.reworded(|cause| {
            format!("a move locks and deletes rows, for which it needs SELECT, UPDATE and DELETE: {cause}")
        }),
        _ => cause,
    })?;
    let Some(target) = &mut sessions.target else {
        readiness.baseline = Some(finish_exports(task, &notebook, source).await?);
        return Ok(readiness);
    };
    for note in notebook.copies(target, None).await? {
        let is_kept = may_go_on(task.store(), note.value.run).await?;
        settle(&notebook, note, is_kept, source, target).await?;
    }
    if !moving.is_within_one_database {
        readiness.has_source_ledger = has_ledger(task, source).await?;
    }
    Ok(readiness)
}

async fn has_ledger(task: &StepTask, source: &mut Database) -> Result<bool> {
    let table = ledger::TABLE;
    let rights =
        format!("EXPLAIN INSERT INTO {table} SELECT * FROM {table}; EXPLAIN DELETE FROM {table}");
    let trying = async {
        ledger::create_if_missing(source).await?;
        source.execute(&rights).await
    };
    match trying.await {
        Err(cause) if cause.class == Class::Permanent => {
            let warning = format!(
                "the source keeps no ledger, so after a crash a new row with the key of a moved one \
                 would take its place in the target: {cause}"
            );
            task.store().warn(task.row.id, &warning).await?;
            Ok(false)
        }
        tried => tried.map(|_| true),
    }
}

async fn may_go_on(store: &Store, run: RunId) -> Result<bool> {
    match store.run_row(run).await {
        Err(cause) if cause.code == Code::MissingObject => Ok(false),
        // Until a cancelled run has ended, the store may yet lose the cancel.
        row => row.map(|row| !(row.state == RunState::Cancelled && row.has_ended)),
    }
}

/// A run that may yet be resumed keeps a note of the withdrawn rows, which lie behind its cursor.
async fn settle(
    notebook: &Notebook,
    mut note: Note<Copies>,
    is_kept: bool,
    source: &mut Database,
    target: &mut Database,
) -> Result<()> {
    let change = match notebook.settle(&note, source, target).await? {
        Settled::Withdrawn(_) if is_kept && note.value.is_withdrawn() => return Ok(()),
        Settled::Withdrawn(rows) if is_kept => {
            note.value.rows = rows;
            note.value.copies.clear();
            note.update()?
        }
        Settled::Withdrawn(_) => note.delete(),
        // Its owner may be alive, and forget it first.
        Settled::Moved => {
            notebook.remove_marker(&note, source).await?;
            notebook.forget(&note, target).await?;
            target.commit().await?;
            return source.commit_if_open().await;
        }
    };
    notebook
        .commit(&mut Book::Ledger(target), vec![change])
        .await?;
    source.commit_if_open().await
}

fn keeps_notes(step: &Step) -> bool {
    let has_two_names = step.target().is_some() && step.source() != step.target();
    step.is_a_move() && has_two_names
}

/// A checkpoint goes on counting withdrawn rows until its partition's next owner moves them again,
/// and a stopped step may never have one. So the store's copy is corrected.
async fn uncount_withdrawn(
    task: &StepTask,
    notebook: &Notebook,
    held: &Held,
    target: &mut Database,
) -> Result<()> {
    let key = key_of(task.row.plan_id().unwrap_or_default(), held.part.0);
    let note = notebook.copies(target, Some(key)).await?.pop();
    let Some(note) = note.filter(|note| note.value.is_withdrawn()) else {
        return Ok(());
    };
    let mut corrected = held.clone();
    corrected
        .checkpoint
        .counts
        .take_back_moved(note.value.rows.len());
    task.store().adopt(&mut corrected).await
}

/// For a step that has ended, or whose unfinished partitions are `fenced`: leaves each row of its
/// last chunks in one place.
pub async fn settle_own(task: &StepTask, fenced: &[Held]) -> Result<()> {
    let step = task.step();
    let Some(layout) = task.row.layout.as_ref().filter(|_| keeps_notes(step)) else {
        return Ok(());
    };
    let job = &task.run.job;
    let notebook = Notebook::of(job, step)?;
    let mut sessions = Sessions::default();
    sessions.open_source(job, step, &task.notice).await?;
    sessions.open_target(job, step, &task.notice).await?;
    let (source, target) = sessions
        .source
        .as_mut()
        .zip(sessions.target.as_mut())
        .ok_or_else(Scope::misfit)?;
    let mut notes = notebook.copies(target, None).await?;
    notes.retain(|note| note.value.plan == layout.id);
    for note in notes {
        settle(&notebook, note, true, source, target).await?;
    }
    for held in fenced {
        uncount_withdrawn(task, &notebook, held, target).await?;
    }
    if layout.has_source_ledger {
        // Deleted first and committed last, so that none goes which a resumed run adds meanwhile.
        notebook.remove_markers(&layout.id, source).await?;
        task.store().touch(&task.driving).await?;
        source.commit().await?;
    }
    sessions.close().await;
    Ok(())
}

/// For a cancelled step, once its ledger is closed. Until then its run would go on if the store
/// lost the cancel, and only these notes would bring it back to the withdrawn rows.
pub async fn forget_withdrawn(run: &Run, row: &StepRow, target: &mut Database) -> Result<()> {
    let job = run.seen_by(row).job;
    let step = job.job().position(&row.name).map(|place| job.step(place));
    let Some(step) = step.filter(|step| keeps_notes(step)) else {
        return Ok(());
    };
    let notebook = Notebook::of(&job, step)?;
    for note in notebook.copies(target, None).await? {
        if note.value.is_withdrawn() && row.plan_id() == Some(&note.value.plan) {
            notebook.forget(&note, target).await?;
        }
    }
    target.commit_if_open().await
}

/// Deletes the rows that an earlier run has published and not deleted.
async fn finish_exports(
    task: &StepTask,
    notebook: &Notebook,
    source: &mut Database,
) -> Result<Baseline> {
    let book = &mut Book::Store(task.store());
    let head = notebook.head_or_new(book).await?.value;
    head.check_not_publishing(None, &task.step().name)?;
    let published = Wanted::AnyIn(head.published.as_deref().unwrap_or("none"));
    while let Some(note) = notebook.find::<Exported>(book, published).await?.pop() {
        task.notice.set(
            Wait::Answer,
            "the deletion of rows that an earlier run has put into files",
        );
        let departure = note.value.delete(source).await?;
        if !departure.staying.is_empty() {
            let named = departure.staying.iter().take(NAMED);
            let named: Vec<_> = named
                .map(|(key, _)| keys::describe(&departure.key, key))
                .collect();
            let warning = format!(
                "{} rows that an earlier run put into a file have changed since, and stay in the \
                 table, such as {}",
                departure.staying.len(),
                named.join("; ")
            );
            task.store().warn(task.row.id, &warning).await?;
        }
        notebook.commit(book, vec![note.delete()]).await?;
    }
    task.notice.clear();
    notebook
        .forget_exports(task.store(), head.generation)
        .await?;
    Ok(Baseline {
        generation: head.generation,
        window: None,
    })
}
