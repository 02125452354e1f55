//! The last phase of a move into files: the rows that are in them leave the source.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_plan::{Cursor, Scope, StepPlan};
use partwise_protocol::Reject;
use partwise_protocol::moves::{self, Exported};
use partwise_protocol::notes::Notebook;
use partwise_protocol::receipts::Wanted;
use partwise_sql::Database;

use crate::chunk::{Chunk, Dropped};
use crate::sink::Output;
use crate::task::{Advance, Request, Task};

pub struct DeleteExported<'a> {
    source: &'a mut Database,
    notebook: Notebook,
}

impl<'a> DeleteExported<'a> {
    pub fn new(plan: &StepPlan, source: &'a mut Database) -> Result<Self> {
        let notebook = Notebook::of(&plan.job, plan.step())?;
        Ok(Self { source, notebook })
    }
}

#[async_trait(?Send)]
impl Task for DeleteExported<'_> {
    /// A chunk is what one chunk of the scan has noted.
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let Scope::Exported { part } = request.scope else {
            return Err(Scope::misfit());
        };
        let first = Wanted::FirstNamed(moves::key_of(chunk.claim().plan_id(), *part));
        let found = self
            .notebook
            .find::<Exported>(&mut chunk.claim().book(), first)
            .await?
            .pop();
        let Some(note) = found else {
            return Ok(Advance::DONE);
        };
        let departure = note.value.delete(self.source).await?;
        chunk.count_deleted(departure.deleted);
        if !departure.staying.is_empty() {
            let warning = "some rows changed after they went into the file, and stay in the table \
                           too; `partwise rejects` names them";
            chunk.warn(warning).await?;
        }
        let staying = departure.staying.iter();
        let rejected = staying.map(|(key, cause)| Reject::of_key(&departure.key, key, cause));
        chunk
            .record_dropped(Dropped {
                filtered: 0,
                rejected: rejected.collect(),
            })
            .await?;
        chunk
            .claim()
            .change_notes(self.notebook.changes(vec![note.delete()]));
        Ok(Advance {
            cursor: Cursor::Index(note.number as usize),
            rows: note.value.rows.len() as u64,
        })
    }
}
