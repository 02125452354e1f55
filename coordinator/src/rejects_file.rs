//! Rejects as CSV, with their whole rows and in the order of their source.

use jiff::tz::TimeZone;
use partwise_base::{Context, Error, Result, error, failpoint};
use partwise_data::{Batch, Cell, Field, Kind, Schema};
use partwise_files::{DraftName, OutputFile, Pattern, stat, storage};
use partwise_job::FileWrite;
use partwise_protocol::store::{RejectFilter, StepRow, Store};

use crate::step_task::StepTask;

const COLUMNS: [&str; 4] = ["step", "place", "cause", "row"];
/// A row may have 16 MB.
const REJECTS_AT_ONCE: usize = 100;

fn changed_meanwhile() -> Error {
    error!(
        Permanent,
        "the run was replayed, resumed or pruned while its rejects were read, so some may be \
         missing; ask for them again"
    )
}

/// Gives the file's pieces, of which there is at least one.
async fn each_piece(
    store: &Store,
    steps: &[StepRow],
    filter: &RejectFilter,
    write: &FileWrite,
    mut take: impl AsyncFnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let fields = COLUMNS.map(|name| Field::new(name, Kind::Text(None)));
    let mut encoder = partwise_files::encoder(write, &fields, &TimeZone::UTC)?;
    let mut batch = Batch::new(Schema::new(fields));
    for step in steps {
        for ids in store
            .rejects_in_order(step.id, filter)
            .await?
            .chunks(REJECTS_AT_ONCE)
        {
            let rejects = store.whole_rejects(ids).await?;
            if rejects.len() < ids.len() {
                return Err(changed_meanwhile());
            }
            for reject in rejects {
                batch.clear();
                batch.push_row(
                    [&step.name, &reject.place, &reject.cause, &reject.row]
                        .map(|it| Cell::Text(it)),
                );
                encoder.push_row(&batch, &[0, 1, 2, 3], 0)?;
            }
            take(encoder.take_piece()?).await?;
        }
    }
    take(encoder.take_piece()?).await
}

/// Gives the file's bytes, some at a time.
pub async fn stream(
    store: &Store,
    steps: &[StepRow],
    filter: &RejectFilter,
    mut take: impl AsyncFnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let write = FileWrite::csv("");
    let mut assembler = partwise_files::assembler(&write);
    let assemble = async |piece| {
        let mut bytes = Vec::new();
        assembler.append(piece, &mut bytes)?;
        take(bytes).await
    };
    each_piece(store, steps, filter, &write, assemble).await?;
    // A later step's rejects may have gone before they were even listed.
    if let Some(step) = steps.first()
        && store.run_row(step.run).await?.revision != step.revision
    {
        return Err(changed_meanwhile());
    }
    Ok(())
}

/// For a step that has `rejects`, and is about to complete.
pub(crate) async fn publish(task: &StepTask) -> Result<()> {
    let Some(template) = &task.step().rejects else {
        return Ok(());
    };
    let store = task.store();
    let path = task.run.job.output_path(template).at(|| "`rejects`")?;
    // An inbox runs again and again, and a clean run must not wipe out what the last one found.
    if task.step().takes_rows_once() {
        let is_there = stat(&path).at(|| path.display())?.is_some();
        if is_there && !store.has_rejects(task.row.id).await? {
            return Ok(());
        }
    }
    let earlier = Pattern::of_file(&path).drafts(&task.run.uuid)?;
    // Between the listing and the removal, or a woken coordinator would remove its successor's.
    store.touch(&task.driving).await?;
    earlier
        .iter()
        .try_for_each(|draft| storage(draft).discard_draft(draft))?;

    let write = FileWrite::csv(&path.to_string_lossy());
    let name = DraftName {
        run: &task.run.uuid,
        writer: &store.env().random_id().simple().to_string(),
    };
    let mut file = OutputFile::begin(&path, &write, name)?;
    let steps = std::slice::from_ref(&task.row);
    let all = RejectFilter::default();
    each_piece(store, steps, &all, &write, async |piece| file.append(piece)).await?;
    let file = file.finish()?;
    store.touch(&task.driving).await?;
    failpoint::reach("before-rejects-file")?;
    file.publish()
}
