//! `partwise inbox`: the files that a job's steps have loaded once, and forgetting one.

use partwise_base::{Notice, Result, bail};
use partwise_job::Step;
use partwise_plan::BoundJob;
use partwise_protocol::RunId;
use partwise_protocol::receipts::{Book, Change, Changes, Inbox, Receipt, Wanted};
use partwise_protocol::store::Store;
use partwise_sql::{Database, ledger};
use serde::Serialize;

use super::Load;

/// Its JSON is a promise to users.
#[derive(Serialize)]
pub struct KnownFile {
    pub step: String,
    pub name: String,
    pub state: &'static str,
    /// The last that worked on it.
    pub run: RunId,
    pub bytes: u64,
    pub sha256: String,
}

/// A step's target, if it has one, and its receipts.
async fn receipts(
    store: &Store,
    job: &BoundJob,
    step: &Step,
) -> Result<(Option<Database>, Vec<Receipt>)> {
    let mut target = None;
    if let Some(name) = step.target() {
        let database =
            target.insert(Database::open(&job.address(name)?, &Notice::default()).await?);
        if !ledger::exists(database).await? {
            return Ok((target, Vec::new()));
        }
    }
    let mut book = Book::of(target.as_mut(), store);
    let found = book.find(&Inbox::of(job.job(), step), Wanted::All).await?;
    Ok((target, found))
}

pub async fn known_files(store: &Store, job: &BoundJob, step: &Step) -> Result<Vec<KnownFile>> {
    let (_, found) = receipts(store, job, step).await?;
    let file = |load: Load| KnownFile {
        step: step.name.clone(),
        name: load.content().name.clone(),
        state: if load.is_done() {
            "loaded"
        } else {
            "unfinished"
        },
        run: load
            .0
            .iter()
            .map(|it| it.run)
            .max()
            .unwrap_or(load.0[0].run),
        bytes: load.content().bytes,
        sha256: load.content().digest.clone(),
    };
    let begun = Load::all_of(found).into_iter().filter(Load::is_begun);
    let mut files: Vec<KnownFile> = begun.map(file).collect();
    files.sort_by(|a, b| (a.run, &a.name).cmp(&(b.run, &b.name)));
    Ok(files)
}

/// Forgets what was last loaded under a name, with its copies and its corrected versions.
/// Returns whether the step knew the name.
pub async fn forget(store: &Store, job: &BoundJob, step: &Step, name: &str) -> Result<bool> {
    let (mut target, found) = receipts(store, job, step).await?;
    let own = found
        .iter()
        .filter(|it| it.content.name == name && it.progress.is_some());
    let Some(last) = own.max_by_key(|it| (!it.is_done(), it.original)) else {
        return Ok(false);
    };
    if store.has_open_run(&job.job().name).await? {
        bail!(
            Usage,
            "a run of this job has not ended; wait for it, or cancel it"
        );
    }
    let forgotten = found.iter().filter(|it| it.original == last.original);
    let changes = Changes {
        inbox: Inbox::of(job.job(), step),
        list: forgotten.map(|it| Change::Delete(it.row())).collect(),
    };
    Book::of(target.as_mut(), store)
        .commit(&changes, &[])
        .await?;
    Ok(true)
}
