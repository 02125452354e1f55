//! Sources: each gives one partition's rows, a chunk at a time.

mod files;
mod paths;
mod table;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_files::{Progress, Slice};
use partwise_plan::{Cursor, Flow, Input, ReceiptId, Scope, StepPlan};
use partwise_sql::{Consumer, Database, Edge, Range};

pub use files::KnownFiles;
pub use table::TableReader;

use crate::chunk::Dropped;

/// A file has been read to its end, or a slice of one, and all its rows have been sent.
pub struct EndOfFile<'a> {
    pub name: &'a str,
    pub seal: u64,
    pub slice: &'a Slice,
}

/// Where a source sends its rows, in batches that it then uses again.
#[async_trait(?Send)]
pub trait Emit: Consumer {
    /// For rows that were read, and are in no batch.
    async fn drop_rows(&mut self, dropped: Dropped) -> Result<()>;
    async fn end_file(&mut self, end: EndOfFile<'_>) -> Result<()>;
    /// With `once`: how far any run has come in a slice. Outside a run, none has begun.
    async fn progress_of(&mut self, _receipt: ReceiptId) -> Result<Option<Progress>> {
        Ok(None)
    }
    /// For the receipt that was last asked for. It counts once the chunk commits.
    fn note_progress(&mut self, _receipt: ReceiptId, _progress: Progress) {}
    /// How far into the partition's files the reading has come.
    fn note_bytes(&mut self, _bytes: u64) {}
    async fn warn(&mut self, warning: &str) -> Result<()>;
    /// More rejects than this fail the step, so reading on past them is of no use.
    fn spare_rejects(&self) -> usize;
}

#[async_trait(?Send)]
pub trait Source {
    /// Sends about `rows` rows of the scope, and returns the cursor after them.
    async fn read(
        &mut self,
        scope: &Scope,
        from: &Cursor,
        rows: u64,
        to: &mut dyn Emit,
    ) -> Result<Cursor>;

    /// Where to split what is left, if the source has a key and at least so many rows are left.
    async fn middle(&mut self, _left: &Range, _least_rows: u64) -> Result<Option<Edge>> {
        Ok(None)
    }

    /// Whether it holds the rest of its partition, which a new owner would have to read again.
    fn has_read_ahead(&self) -> bool {
        false
    }
}

pub fn open<'a>(
    plan: &'a StepPlan,
    flow: &'a Flow,
    scope: &Scope,
    database: Option<&'a mut Database>,
    known: &KnownFiles,
) -> Result<Box<dyn Source + 'a>> {
    Ok(match &flow.input {
        Input::Table(source) => {
            let database = database.ok_or_else(Scope::misfit)?;
            Box::new(table::TableReader::new(plan.step(), source, database))
        }
        Input::Files(source) => Box::new(files::FileReader::new(plan, source, scope, known)?),
        Input::Paths(pattern) => Box::new(paths::PathReader::new(pattern, &flow.input)),
    })
}
