//! Notes: what a step with `since` or `delete` remembers from one run to the next.
//!
//! Like the receipts of `once`, and in the same rows, they are kept where the step's rows commit,
//! and belong to no run. Each has a version, and a change holds only if that is still the one which
//! was read. `marks.rs` and `moves/` say what they mean.

use partwise_base::{Class, Result};
use partwise_job::Step;
use partwise_plan::BoundJob;
use partwise_sql::Database;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::receipts::{Book, Change, Changes, Inbox, ReceiptRow, Wanted, changed_meanwhile};

/// The JSON of each such type is a stored format.
pub trait Noted: Serialize + DeserializeOwned {
    /// A word or an id of our own making, by which notes can be found.
    fn state(&self) -> &str;

    /// For a note that is of no use once a later generation has published.
    fn generation(&self) -> i64 {
        i64::MAX
    }
}

#[derive(Clone, Debug)]
pub struct Note<T> {
    pub key: i64,
    pub number: i64,
    version: i64,
    pub value: T,
}

impl<T: Noted> Note<T> {
    pub fn new(key: i64, number: i64, value: T) -> Self {
        Self {
            key,
            number,
            version: 0,
            value,
        }
    }

    fn row(&self, text: String) -> ReceiptRow {
        ReceiptRow {
            name_key: self.key,
            number: self.number,
            content_key: self.value.generation(),
            version: self.version,
            state: self.value.state().into(),
            text,
        }
    }

    pub fn insert(&self) -> Result<Change> {
        Ok(Change::Insert(
            self.row(serde_json::to_string(&self.value)?),
        ))
    }

    /// The note is then as it will be once the change has committed.
    pub fn update(&mut self) -> Result<Change> {
        let change = Change::Update(self.row(serde_json::to_string(&self.value)?));
        self.version += 1;
        Ok(change)
    }

    pub fn delete(&self) -> Change {
        Change::Delete(self.row(String::new()))
    }
}

/// Names the notes of one step of one job, for the parameters that its source uses.
#[derive(Clone, Debug)]
pub struct Notebook(pub(crate) Inbox);

impl Notebook {
    pub fn of(job: &BoundJob, step: &Step) -> Result<Self> {
        let kind = if step.is_a_move() { "move" } else { "since" };
        let name =
            serde_json::json!([job.job().name, kind, step.name, job.params_of_source(step)?]);
        let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes());
        Ok(Self(Inbox(id.to_string())))
    }

    pub async fn find<T: Noted>(
        &self,
        book: &mut Book<'_>,
        wanted: Wanted<'_>,
    ) -> Result<Vec<Note<T>>> {
        let note = |row: &ReceiptRow| {
            Ok(Note {
                key: row.name_key,
                number: row.number,
                version: row.version,
                value: serde_json::from_str(&row.text)?,
            })
        };
        book.rows(&self.0, wanted).await?.iter().map(note).collect()
    }

    pub fn changes(&self, list: Vec<Change>) -> Changes {
        Changes {
            inbox: self.0.clone(),
            list,
        }
    }

    /// In a ledger, this commits the open transaction too.
    pub async fn commit(&self, book: &mut Book<'_>, list: Vec<Change>) -> Result<()> {
        let changes = self.changes(list);
        let committed = match book {
            Book::Store(store) => store.apply_changes(&changes).await,
            Book::Ledger(target) => match changes.join(target).await {
                Ok(()) => target.commit().await,
                failed => failed,
            },
        };
        // Another run has made the same note first.
        committed.map_err(|cause| match cause.class {
            Class::BadRow => changed_meanwhile(),
            _ => cause,
        })
    }
}

/// The database that a note speaks of. A job's variable may lead to another one tomorrow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceId {
    address: String,
    fingerprint: String,
}

impl SourceId {
    pub async fn of(source: &mut Database) -> Result<Self> {
        Ok(Self {
            address: source.address().digest(),
            fingerprint: source.fingerprint().await?,
        })
    }

    /// A database may move, or be restored where it was.
    pub async fn is(&self, source: &mut Database) -> Result<bool> {
        Ok(self.address == source.address().digest()
            || self.fingerprint == source.fingerprint().await?)
    }
}

/// A positive number that no other note has.
pub fn random_key(env: &dyn crate::env::Env) -> i64 {
    // Small enough for a signed column.
    let bits = env.random_id().as_u64_pair().1 >> 2;
    bits as i64 + 1
}
