//! Receipts: how `once` knows, over all runs of a job, which rows of which files are written.
//!
//! There is one for each slice of each file. It is kept where the rows commit, and changes in
//! their transaction. No run owns it: a worker goes on from where it stands, and its chunk commits
//! only if the receipt is still as the worker read it. So a run can finish what a cancelled one
//! began, and two runs that meet on a file never write a row twice.

use std::collections::BTreeMap;

use partwise_base::{Error, Result, error};
use partwise_files::{Digests, FileEntry, InputFile, Progress, Slice};
use partwise_job::{Job, Step};
use partwise_plan::ReceiptId;
use partwise_sql::Database;
use partwise_sql::receipts::{self as sql, KEYS_AT_ONCE};
pub use partwise_sql::receipts::{Change, ReceiptRow, Wanted};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::RunId;
use crate::store::Store;

/// The state of a receipt that has rows written, and more to do.
pub const UNDER_WAY: &str = "under way";
const DONE: &str = "done";

/// Names the receipts of one step of one job.
#[derive(Clone, Debug)]
pub struct Inbox(pub String);

impl Inbox {
    pub fn of(job: &Job, step: &Step) -> Self {
        let name = serde_json::json!([job.name, "inbox", step.name]).to_string();
        Self(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string())
    }
}

/// For a name or a content's digest. Two may share one, so a key only narrows a search.
pub fn key(text: &str) -> i64 {
    let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes());
    (id.as_u64_pair().0 >> 1) as i64
}

/// A file's content, as one run has seen it under one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// From the pattern's last fixed folder.
    pub name: String,
    /// SHA-256, and the length, of its unpacked bytes.
    pub digest: String,
    pub bytes: u64,
    pub has_records: bool,
    /// While a file is this version with this stamp, it need not be read to be known.
    pub version: FileEntry,
    pub change_stamp: Option<i64>,
}

impl Content {
    pub fn of(name: String, input: &InputFile, digests: &Digests) -> Self {
        Self {
            name,
            digest: digests.whole.clone(),
            bytes: digests.bytes,
            has_records: true,
            version: input.entry.clone(),
            change_stamp: digests.change_stamp,
        }
    }
}

/// The first load of some rows. Its copies and its corrected versions have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Original {
    /// When its run was created, in milliseconds from 1970.
    pub created: i64,
    pub load: i64,
}

/// What a step has yet to do after a slice's last row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owed {
    /// Its rows are being written, and only the same plan can write their totals.
    Totals,
    /// Its files are about to get their names, which no transaction covers.
    Files,
}

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: ReceiptId,
    /// The same for the slices of one file.
    pub load: i64,
    pub original: Original,
    pub content: Content,
    pub slice: Slice,
    /// Whether it was cut from another content, which has been corrected since.
    pub is_of_other_version: bool,
    /// `None` until a row of it has committed.
    pub progress: Option<Progress>,
    pub owed: Option<Owed>,
    /// Who last changed it.
    pub run: RunId,
    pub plan: String,
    /// Of its row, when it was read.
    #[serde(skip)]
    pub row_version: i64,
}

impl Receipt {
    pub const ENDED: Progress = Progress {
        line: None,
        seal: None,
    };

    pub fn has_ended(&self) -> bool {
        self.progress
            .is_some_and(|progress| progress.line.is_none())
    }

    pub fn is_done(&self) -> bool {
        self.has_ended() && self.owed.is_none()
    }

    /// The error for a run that meets what only another run can finish.
    pub fn is_owed_by_another(&self) -> Error {
        let run = self.run;
        let (what, advice) = match self.owed {
            Some(Owed::Files) => (
                "was stopped while it published its rows, and its output is not all there",
                "if that output was never delivered, remove what there is of it",
            ),
            _ => (
                "has written rows of it, but not their totals",
                "else take those rows out",
            ),
        };
        error!(
            Permanent,
            "run {run} {what}. Resume that run if it has failed; {advice}, and have the file loaded \
             anew with `partwise inbox JOB --forget {}`",
            self.content.name
        )
    }

    fn of(row: &ReceiptRow) -> Result<Self> {
        Ok(Self {
            row_version: row.version,
            ..serde_json::from_str(&row.text)?
        })
    }

    pub fn row(&self) -> ReceiptRow {
        // One slice that has ended makes the others of its file under way, begun or not.
        let is_open_slice = !self.slice.is_whole() && !self.is_done();
        let state = match self.progress {
            _ if self.is_done() => DONE,
            None if !is_open_slice => "planned",
            _ => UNDER_WAY,
        };
        ReceiptRow {
            name_key: self.id.0,
            number: self.id.1,
            content_key: key(&self.content.digest),
            version: self.row_version,
            state: state.into(),
            text: serde_json::json!(self).to_string(),
        }
    }
}

/// Changes that hold together, or not at all.
pub struct Changes {
    pub inbox: Inbox,
    pub list: Vec<Change>,
}

pub fn changed_meanwhile() -> Error {
    error!(Contention, "another run is loading the same file or rows")
}

impl Changes {
    /// Joins the target's open transaction.
    pub async fn join(&self, target: &mut Database) -> Result<()> {
        match sql::change(target, &self.inbox.0, &self.list).await? {
            true => Ok(()),
            false => Err(changed_meanwhile()),
        }
    }
}

/// Where a step's receipts are kept: in its target's ledger, or without one in the store.
pub enum Book<'a> {
    Ledger(&'a mut Database),
    Store(&'a Store),
}

impl<'a> Book<'a> {
    pub fn of(target: Option<&'a mut Database>, store: &'a Store) -> Self {
        target.map_or(Self::Store(store), Self::Ledger)
    }

    pub(crate) async fn rows(
        &mut self,
        inbox: &Inbox,
        wanted: Wanted<'_>,
    ) -> Result<Vec<ReceiptRow>> {
        match self {
            Self::Ledger(target) => sql::select(target, &inbox.0, wanted).await,
            Self::Store(store) => store.receipts(inbox, wanted).await,
        }
    }

    pub async fn find(&mut self, inbox: &Inbox, wanted: Wanted<'_>) -> Result<Vec<Receipt>> {
        let parts: Vec<Wanted<'_>> = match wanted {
            Wanted::Names(keys) => keys.chunks(KEYS_AT_ONCE).map(Wanted::Names).collect(),
            Wanted::Contents(keys) => keys.chunks(KEYS_AT_ONCE).map(Wanted::Contents).collect(),
            other => vec![other],
        };
        let mut receipts = BTreeMap::new();
        for wanted in parts {
            for row in self.rows(inbox, wanted).await? {
                receipts.insert((row.name_key, row.number), Receipt::of(&row)?);
            }
        }
        Ok(receipts.into_values().collect())
    }

    /// Commits changes by themselves. `seen` has all the receipts that the caller found for the
    /// names and contents that it begins to load; if there are others by now, this fails.
    pub async fn commit(&mut self, changes: &Changes, seen: &[Receipt]) -> Result<()> {
        let target = match self {
            Self::Ledger(target) => target,
            Self::Store(store) => return store.commit_receipts(changes, seen).await,
        };
        target.lock(&format!("inbox {}", changes.inbox.0)).await?;
        let mut found = Vec::new();
        for wanted in changes.searches() {
            found.extend(sql::select(target, &changes.inbox.0, wanted.as_wanted()).await?);
        }
        check_none_is_new(&found, seen)?;
        changes.join(target).await?;
        target.commit().await
    }
}

/// The keys of some rows that are inserted.
pub(crate) enum Search {
    Names(Vec<i64>),
    Contents(Vec<i64>),
}

impl Search {
    pub(crate) fn as_wanted(&self) -> Wanted<'_> {
        match self {
            Self::Names(keys) => Wanted::Names(keys),
            Self::Contents(keys) => Wanted::Contents(keys),
        }
    }
}

impl Changes {
    /// What would find another run's receipts for the files that this gives a first one.
    pub(crate) fn searches(&self) -> Vec<Search> {
        let inserted = self.list.iter().filter_map(|change| match change {
            Change::Insert(row) if row.state != DONE => Some(row),
            _ => None,
        });
        let inserted: Vec<&ReceiptRow> = inserted.collect();
        let both = inserted.chunks(KEYS_AT_ONCE).flat_map(|rows| {
            [
                Search::Names(rows.iter().map(|row| row.name_key).collect()),
                Search::Contents(rows.iter().map(|row| row.content_key).collect()),
            ]
        });
        both.collect()
    }
}

pub(crate) fn check_none_is_new(found: &[ReceiptRow], seen: &[Receipt]) -> Result<()> {
    let seen: std::collections::BTreeSet<ReceiptId> = seen.iter().map(|it| it.id).collect();
    match found
        .iter()
        .all(|row| seen.contains(&ReceiptId(row.name_key, row.number)))
    {
        true => Ok(()),
        false => Err(changed_meanwhile()),
    }
}

/// The receipts that a claim works on.
pub(crate) struct OpenReceipts {
    inbox: Inbox,
    /// As they will be once the open chunk has committed.
    known: BTreeMap<ReceiptId, Receipt>,
    changed: BTreeMap<ReceiptId, Receipt>,
}

impl OpenReceipts {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            known: BTreeMap::new(),
            changed: BTreeMap::new(),
        }
    }

    pub(crate) async fn read(
        &mut self,
        mut book: Book<'_>,
        ids: &[ReceiptId],
    ) -> Result<Vec<Receipt>> {
        let names: Vec<i64> = ids.iter().map(|id| id.0).collect();
        let found = book.find(&self.inbox, Wanted::Names(&names)).await?;
        self.known = found.into_iter().map(|it| (it.id, it)).collect();
        let gone = || {
            error!(
                Permanent[LostReceipt],
                "its receipt is gone: it was forgotten, or another run has taken a copy of it in \
                 its place. Take a forgotten file's rows out, and start a new run with --fresh"
            )
        };
        let each = ids
            .iter()
            .map(|id| self.known.get(id).cloned().ok_or_else(gone));
        each.collect()
    }

    pub(crate) fn change(&mut self, id: ReceiptId, change: impl FnOnce(&mut Receipt)) {
        if let Some(receipt) = self.known.get_mut(&id) {
            change(receipt);
            self.changed.insert(id, receipt.clone());
        }
    }

    /// The claim ends if they do not commit, so those that stay known take their next versions.
    pub(crate) fn take_changes(&mut self) -> Option<Changes> {
        let changed = std::mem::take(&mut self.changed);
        for id in changed.keys() {
            if let Some(receipt) = self.known.get_mut(id) {
                receipt.row_version += 1;
            }
        }
        let list: Vec<Change> = changed
            .values()
            .map(|it| Change::Update(it.row()))
            .collect();
        (!list.is_empty()).then(|| Changes {
            inbox: self.inbox.clone(),
            list,
        })
    }
}
