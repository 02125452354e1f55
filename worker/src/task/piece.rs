//! The scan of one piece of `since`. It goes on from the piece's note, and not from its run's
//! checkpoint, since another run may have worked on it. See `partwise_protocol::marks`.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_plan::{Cursor, Scope, StepPlan};
use partwise_protocol::marks::Piece;
use partwise_protocol::notes::{Note, Notebook};
use partwise_sql::Database;

use super::scan::Scan;
use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::pipeline::Pipeline;
use crate::source::TableReader;

pub struct PieceScan<'a> {
    plan: &'a StepPlan,
    notebook: Notebook,
    /// Until the note has been read, which says what rows to scan.
    parts: Option<(&'a mut Database, &'a mut Pipeline)>,
    open: Option<(Note<Piece>, Scan<'a>)>,
}

impl<'a> PieceScan<'a> {
    pub fn new(
        plan: &'a StepPlan,
        source: &'a mut Database,
        pipeline: &'a mut Pipeline,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            notebook: Notebook::of(&plan.job, plan.step())?,
            parts: Some((source, pipeline)),
            open: None,
        })
    }

    async fn open(&mut self, scope: &Scope, chunk: &mut Chunk<'_>) -> Result<()> {
        let (Scope::Piece { id, .. }, Some((database, pipeline))) = (scope, self.parts.take())
        else {
            return Ok(());
        };
        let Some(note) = self.notebook.piece(&mut chunk.claim().book(), *id).await? else {
            return Ok(());
        };
        let table = self.plan.table_source().ok_or_else(Scope::misfit)?;
        let mark = table.mark.as_ref().ok_or_else(Scope::misfit)?;
        let mut keyset = mark.narrow(&table.keyset, &note.value.window);
        if let Some(ceiling) = &note.value.ceiling {
            keyset = keyset.narrowed(&mark.within(&keyset, ceiling));
        }
        let reader = TableReader::new(self.plan.step(), table, database).narrowed_to(keyset);
        let source = Box::new(reader);
        self.open = Some((note, Scan { source, pipeline }));
        Ok(())
    }
}

#[async_trait(?Send)]
impl Task for PieceScan<'_> {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        self.open(request.scope, chunk).await?;
        let Some((note, scan)) = &mut self.open else {
            // Another run has finished it.
            return Ok(Advance::DONE);
        };
        let request = Request {
            scope: &Scope::Keys(note.value.left.clone()),
            from: &Cursor::Start,
            ..request
        };
        let advance = scan.run_chunk(request, chunk).await?;
        let change = match &advance.cursor {
            Cursor::Key(edge) => {
                note.value.left = note.value.left.starting_at(edge.clone());
                note.update()?
            }
            _ => note.delete(),
        };
        chunk
            .claim()
            .change_notes(self.notebook.changes(vec![change]));
        Ok(advance)
    }

    async fn flush(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        match &mut self.open {
            Some((_, scan)) => scan.flush(chunk).await,
            None => Ok(()),
        }
    }

    fn keeps_slot(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|(_, scan)| scan.keeps_slot())
    }
}
