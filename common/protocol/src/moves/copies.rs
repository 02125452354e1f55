//! A move between two databases. A chunk is one transaction in each:
//!
//! 1. In the source, it locks its rows, reads them, deletes them, and adds a *marker* to the ledger.
//! 2. In the target, it writes them with a note of their keys, and commits.
//! 3. The source commits.
//!
//! After a crash between 2 and 3 the rows are in both, and the application may change them in the
//! source. Whoever finds the note waits for those rows' locks, and looks for the marker. If it is
//! there, the move happened. If not, the copies are withdrawn, and the rows are moved as they are now.
//! A row that has gone from the source meanwhile keeps its copy, which may be its only one.
//!
//! The rows alone could not tell, since one that is there may be a new row with an old key. So a
//! marker goes only after its note has.

use std::collections::HashSet;

use partwise_base::{Context, Result, bail};
use partwise_sql::keys::{self, Key};
use partwise_sql::receipts as sql;
use partwise_sql::{Database, Deletion};
use serde::{Deserialize, Serialize};

use super::look_up;
use crate::RunId;
use crate::notes::{Note, Notebook, Noted, SourceId};
use crate::receipts::{Book, Change, ReceiptRow, Wanted, key};

const IN_DOUBT: &str = "in doubt";
const WITHDRAWN: &str = "withdrawn";

/// One chunk's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copies {
    pub run: RunId,
    pub plan: String,
    pub source: SourceId,
    /// False if the account may keep no ledger in the source.
    pub has_marker: bool,
    pub table: String,
    pub key: Vec<String>,
    pub rows: Vec<Key>,
    /// Empty once they are withdrawn. `rows` are then those that its partition has yet to move.
    pub copies: Vec<CopiesIn>,
}

/// What one writer has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopiesIn {
    pub table: String,
    pub key: Vec<String>,
    /// Each with its place in `Copies::rows`. `None` if they are just those, under the same keys.
    pub rows: Option<Vec<(usize, Key)>>,
}

pub enum Settled {
    Moved,
    /// These rows are in the source alone again.
    Withdrawn(Vec<Key>),
}

impl Noted for Copies {
    fn state(&self) -> &str {
        if self.is_withdrawn() {
            WITHDRAWN
        } else {
            IN_DOUBT
        }
    }
}

impl Copies {
    pub fn is_withdrawn(&self) -> bool {
        self.copies.is_empty()
    }
}

impl CopiesIn {
    async fn withdraw(
        &self,
        all: &[Key],
        places: &HashSet<usize>,
        target: &mut Database,
    ) -> Result<()> {
        let copies: Vec<(usize, &Key)> = match &self.rows {
            Some(rows) => rows.iter().map(|(place, key)| (*place, key)).collect(),
            None => all.iter().enumerate().collect(),
        };
        let chosen = copies
            .into_iter()
            .filter(|(place, _)| places.contains(place));
        let (table, key) = look_up(target, &self.table, &self.key).await?;
        let deletion = Deletion {
            referrers: &target.children(&table).await?.referrers,
            table: &table,
            key: &key,
            filter: None,
        };
        let chosen = chosen.map(|(_, key)| key.clone()).collect();
        match deletion.delete_childless(target, chosen).await?.1.first() {
            Some(parent) => Err(deletion.refusal(target, parent).await?),
            None => Ok(()),
        }
    }
}

impl Notebook {
    /// All of a step's notes of copies, or those of one partition.
    pub async fn copies(
        &self,
        target: &mut Database,
        of_partition: Option<i64>,
    ) -> Result<Vec<Note<Copies>>> {
        let book = &mut Book::Ledger(target);
        if let Some(key) = of_partition {
            return self.find(book, Wanted::Names(&[key])).await;
        }
        let mut notes = self.find(book, Wanted::State(IN_DOUBT)).await?;
        notes.extend(self.find(book, Wanted::State(WITHDRAWN)).await?);
        Ok(notes)
    }

    /// Joins the source's open transaction, as the next three do.
    pub async fn add_marker(&self, note: &Note<Copies>, source: &mut Database) -> Result<()> {
        let marker = Change::Insert(ReceiptRow {
            name_key: key(&note.value.plan),
            number: note.number,
            content_key: 0,
            version: 0,
            state: "marker".into(),
            text: String::new(),
        });
        self.changes(vec![marker]).join(source).await
    }

    /// Only once the note is gone, or goes before this commits.
    pub async fn remove_marker(&self, note: &Note<Copies>, source: &mut Database) -> Result<()> {
        if !note.value.has_marker {
            return Ok(());
        }
        sql::forget(source, &self.0.0, key(&note.value.plan), Some(note.number)).await
    }

    /// Only once none of the plan's notes is left.
    pub async fn remove_markers(&self, plan: &str, source: &mut Database) -> Result<()> {
        sql::forget(source, &self.0.0, key(plan), None).await
    }

    async fn has_marker(&self, note: &Note<Copies>, source: &mut Database) -> Result<bool> {
        let of_plan = Wanted::Names(&[key(&note.value.plan)]);
        let markers = sql::select(source, &self.0.0, of_plan).await?;
        Ok(markers.iter().any(|marker| marker.number == note.number))
    }

    /// For a note whose rows are known to have left the source. Another run may have been quicker.
    pub async fn forget(&self, note: &Note<Copies>, target: &mut Database) -> Result<()> {
        sql::forget(target, &self.0.0, note.key, Some(note.number)).await
    }

    /// Finds out what became of a chunk, and withdraws its copies if its rows have not left. It
    /// leaves both transactions open. The caller must change or delete the note, at the version
    /// that it has read, in the target's.
    pub async fn settle(
        &self,
        note: &Note<Copies>,
        source: &mut Database,
        target: &mut Database,
    ) -> Result<Settled> {
        let copies = &note.value;
        if copies.is_withdrawn() {
            return Ok(Settled::Withdrawn(copies.rows.clone()));
        }
        if !copies.source.is(source).await? {
            bail!(
                Permanent,
                "run {} has copied rows from another database than {} is now, and may not have \
                 deleted them there; run the job on that one first. To move from several, put a \
                 parameter in the URL",
                copies.run,
                source.address().name
            );
        }
        let (table, key) = look_up(source, &copies.table, &copies.key).await?;
        let deletion = Deletion {
            table: &table,
            key: &key,
            filter: None,
            referrers: &[],
        };
        // The chunk's transaction has deleted these rows, so this waits until it has ended.
        let present = deletion.lock(source, &copies.rows).await?;
        let present: HashSet<Vec<u8>> = present.iter().map(|key| keys::encode(key)).collect();
        let mut places: Vec<usize> = (0..copies.rows.len()).collect();
        places.retain(|&place| present.contains(&keys::encode(&copies.rows[place])));
        if places.is_empty() || copies.has_marker && self.has_marker(note, source).await? {
            return Ok(Settled::Moved);
        }
        let chosen = places.iter().copied().collect();
        for written in copies.copies.iter().rev() {
            let withdrawn = written.withdraw(&copies.rows, &chosen, target).await;
            withdrawn.at(|| "withdrawing the copies of rows that have stayed in the source")?;
        }
        let rows = places.into_iter().map(|place| copies.rows[place].clone());
        Ok(Settled::Withdrawn(rows.collect()))
    }
}
