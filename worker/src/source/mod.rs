//! Sources: each gives one partition's rows, a chunk at a time.

mod files;
mod paths;
mod table;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_plan::{Cursor, Flow, Input, Scope, StepPlan};
use partwise_sql::{Consumer, Database, Edge, Range};

pub use table::TableReader;

use crate::chunk::Dropped;

/// Where a source sends its rows, in batches that it then uses again.
#[async_trait(?Send)]
pub trait Emit: Consumer {
    /// For rows that were read, and are in no batch.
    async fn drop_rows(&mut self, dropped: Dropped) -> Result<()>;
    /// A file has been read to its end, and all its rows have been sent.
    async fn end_file(&mut self, name: &str, seal: u64) -> Result<()>;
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

/// How a file may differ from the one that was planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Changes {
    None,
    /// After a resume, since the user may have mended it.
    InUnreadRows,
}

pub fn open<'a>(
    plan: &'a StepPlan,
    flow: &'a Flow,
    scope: &Scope,
    database: Option<&'a mut Database>,
    changes: Changes,
) -> Result<Box<dyn Source + 'a>> {
    Ok(match &flow.input {
        Input::Table(source) => {
            let database = database.ok_or_else(Scope::misfit)?;
            Box::new(table::TableReader::new(plan.step(), source, database))
        }
        Input::Files(source) => {
            Box::new(files::FileReader::new(plan.step(), source, scope, changes)?)
        }
        Input::Paths(pattern) => Box::new(paths::PathReader::new(pattern, &flow.input)),
    })
}
