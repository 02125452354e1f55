//! The scan of a move. `partwise_protocol::moves` tells why its steps come in this order.

mod exported;
mod reading;

use std::collections::HashSet;

use async_trait::async_trait;
pub use exported::DeleteExported;
use partwise_base::{Error, Result, failpoint};
use partwise_plan::{Cursor, Flow, MovePlan, Scope, StepPlan, TableSource};
use partwise_protocol::moves::{self, Copies, CopiesIn, Exported, Settled};
use partwise_protocol::notes::{self, Note, Notebook, SourceId};
use partwise_sql::keys::{self, Key};
use partwise_sql::{ColumnInfo, Database, Edge, Range};
use reading::{ChunkRows, Selection};

use super::{Advance, Request, Task};
use crate::chunk::{Chunk, Dropped};
use crate::pipeline::{Feed, Pipeline};
use crate::sink::{Moved, Output};
use crate::source::Emit;

/// A chunk's rows are locked, and their keys are in one note.
const MOST_ROWS: u64 = 10_000;

pub struct Move<'a> {
    plan: &'a StepPlan,
    flow: &'a Flow,
    moving: &'a MovePlan,
    table: &'a TableSource,
    source: &'a mut Database,
    pipeline: &'a mut Pipeline,
    notebook: Notebook,
    source_id: Option<SourceId>,
    /// Whether it has looked for a note that an earlier owner of the partition left.
    has_looked: bool,
    /// The note of the last chunk. By the time that the next begins, its rows have left the source.
    last_note: Option<Note<Copies>>,
}

fn names(columns: &[ColumnInfo]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

fn key_of_partition(chunk: &mut Chunk<'_>) -> i64 {
    let part = chunk.partition();
    moves::key_of(chunk.claim().plan_id(), part)
}

impl<'a> Move<'a> {
    pub fn new(
        plan: &'a StepPlan,
        flow: &'a Flow,
        source: &'a mut Database,
        pipeline: &'a mut Pipeline,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            flow,
            moving: flow.moving.as_ref().ok_or_else(Scope::misfit)?,
            table: flow.table_source().ok_or_else(Scope::misfit)?,
            source,
            pipeline,
            notebook: Notebook::of(&plan.job, plan.step())?,
            source_id: None,
            has_looked: false,
            last_note: None,
        })
    }

    async fn source_id(&mut self) -> Result<SourceId> {
        let id = match self.source_id.take() {
            Some(id) => id,
            None => SourceId::of(self.source).await?,
        };
        Ok(self.source_id.insert(id).clone())
    }

    /// The next chunk's rows, and the cursor after them.
    async fn next_rows(&mut self, request: Request<'_>) -> Result<(Selection, Cursor)> {
        if let Scope::Replay(keys) = request.scope {
            return Ok((Selection::Keys(keys.clone()), Cursor::Done));
        }
        let left = request.scope.keys_left(request.from)?;
        let rows = request.rows.min(MOST_ROWS);
        let page = self
            .moving
            .keyset
            .next_page(self.source, &left, rows)
            .await?;
        Ok((Selection::Page(page.range.clone()), Cursor::after(page)))
    }

    /// Returns the rows that have been written. `asked` is how many a replay was to read.
    async fn write(
        &mut self,
        rows: ChunkRows,
        asked: usize,
        chunk: &mut Chunk<'_>,
    ) -> Result<Moved> {
        let gone = Dropped {
            filtered: asked.saturating_sub(rows.count()),
            rejected: Vec::new(),
        };
        let mut feed = Feed::new(self.pipeline, chunk);
        feed.drop_rows(gone).await?;
        rows.send(&mut feed).await?;
        feed.finish().await?;
        let sink = &mut self.pipeline.sink;
        let handled = sink.end_rows(true, chunk).await?.unwrap_or_default();
        chunk.record_handled(handled).await?;
        sink.take_moved().ok_or_else(Scope::misfit)
    }

    async fn within_one_database(
        &mut self,
        wanted: &Selection,
        asked: usize,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        let database = chunk.target().await?;
        let rows = ChunkRows::lock_and_read(wanted, self.moving, self.table, database).await?;
        let moved = self.write(rows, asked, chunk).await?;
        let database = chunk.target().await?;
        let deletion = self.moving.deletion();
        // A writer may have given a row its first child.
        if let Some(parent) = first_parent(self.moving, &moved.rows, database).await? {
            return Err(deletion.refusal(database, parent).await?);
        }
        deletion.delete_all(database, &moved.rows).await?;
        chunk.count_deleted(moved.rows.len() as u64);
        Ok(())
    }

    /// The rows are locked while they are read, so that each digest is that of what the file gets.
    async fn export(&mut self, wanted: &Selection, chunk: &mut Chunk<'_>) -> Result<()> {
        let MovePlan { table, keyset, .. } = self.moving;
        let order = keyset.dialect.column_list(&keyset.order);
        let for_update = keyset.dialect.traits().for_update;
        self.source.begin().await?;
        let mut digests = Vec::new();
        for rest in wanted.in_table(self.moving) {
            let rest = format!("{rest} ORDER BY {order}{for_update}");
            digests
                .extend(moves::digests(self.source, &keyset.primary, &table.columns, rest).await?);
        }
        let all: Vec<Key> = digests.iter().map(|(key, _)| key.clone()).collect();
        let rows = ChunkRows::read(&all, self.moving, self.table, self.source).await?;
        self.source.commit().await?;
        let moved = self.write(rows, 0, chunk).await?;
        let written: HashSet<_> = moved.rows.iter().map(|key| keys::encode(key)).collect();
        digests.retain(|(key, _)| written.contains(&keys::encode(key)));
        if digests.is_empty() {
            return Ok(());
        }
        let exported = Exported {
            plan: chunk.claim().plan_id().into(),
            generation: self
                .plan
                .layout
                .baseline
                .as_ref()
                .ok_or_else(Scope::misfit)?
                .generation,
            source: self.source_id().await?,
            table: table.name.clone(),
            key: names(&keyset.primary),
            columns: names(&table.columns),
            rows: digests,
        };
        let number = chunk.claim().held().checkpoint.sequence;
        let note = Note::new(key_of_partition(chunk), number, exported);
        chunk
            .claim()
            .change_notes(self.notebook.changes(vec![note.insert()?]));
        Ok(())
    }

    /// Returns the rows of an earlier owner's last chunk, if they have to be moved again.
    async fn resolve_old_note(&mut self, chunk: &mut Chunk<'_>) -> Result<Option<Vec<Key>>> {
        if std::mem::replace(&mut self.has_looked, true)
            || chunk.claim().held().checkpoint.sequence == 0
        {
            return Ok(None);
        }
        let key = key_of_partition(chunk);
        let target = chunk.claim().target()?;
        let Some(note) = self.notebook.copies(target, Some(key)).await?.pop() else {
            return Ok(None);
        };
        let Settled::Withdrawn(rows) = self.notebook.settle(&note, self.source, target).await?
        else {
            self.last_note = Some(note);
            return Ok(None);
        };
        failpoint::reach("after-withdrawal")?;
        chunk
            .claim()
            .change_notes(self.notebook.changes(vec![note.delete()]));
        chunk.counts().take_back_moved(rows.len());
        Ok(Some(rows))
    }

    /// Returns whether it has left a note. The source commits only after the chunk has.
    async fn between_databases(
        &mut self,
        wanted: &Selection,
        asked: usize,
        chunk: &mut Chunk<'_>,
    ) -> Result<bool> {
        let rows = ChunkRows::lock_and_read(wanted, self.moving, self.table, self.source).await?;
        let moved = self.write(rows, asked, chunk).await?;
        self.forget_last_note(chunk).await?;
        if moved.rows.is_empty() {
            return Ok(false);
        }
        self.moving
            .deletion()
            .delete_all(self.source, &moved.rows)
            .await?;
        chunk.count_deleted(moved.rows.len() as u64);
        let copies = Copies {
            run: chunk.claim().run().id,
            plan: chunk.claim().plan_id().into(),
            source: self.source_id().await?,
            has_marker: self.plan.layout.has_source_ledger,
            table: self.moving.table.name.clone(),
            key: names(&self.moving.keyset.primary),
            copies: self.copies(moved.copies, &moved.rows),
            rows: moved.rows,
        };
        let number = notes::random_key(chunk.claim().store().env());
        let note = Note::new(key_of_partition(chunk), number, copies);
        if note.value.has_marker {
            self.notebook.add_marker(&note, self.source).await?;
        }
        chunk
            .claim()
            .change_notes(self.notebook.changes(vec![note.insert()?]));
        // If the source does not commit, this task ends with that error.
        self.last_note = Some(note);
        Ok(true)
    }

    fn copies(&self, of_writers: Vec<Vec<(usize, Key)>>, rows: &[Key]) -> Vec<CopiesIn> {
        let tables = self.flow.destinations.iter().flat_map(|to| &to.table);
        let each = tables.zip(&self.moving.copy_keys).zip(of_writers);
        let copies = each.map(|((table, key), written)| {
            let are_alike = written
                .iter()
                .map(|(place, key)| (*place, key))
                .eq(rows.iter().enumerate());
            CopiesIn {
                table: table.name.clone(),
                key: names(key),
                rows: (!are_alike).then_some(written),
            }
        });
        copies.collect()
    }

    async fn forget_last_note(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        if let Some(note) = self.last_note.take() {
            // The source first, as everywhere, or two SQLite files could wait for each other.
            self.notebook.remove_marker(&note, self.source).await?;
            self.notebook.forget(&note, chunk.target().await?).await?;
        }
        Ok(())
    }
}

async fn first_parent<'k>(
    plan: &MovePlan,
    rows: &'k [Key],
    database: &mut Database,
) -> Result<Option<&'k Key>> {
    let deletion = plan.deletion();
    let parents = deletion.parents(database, rows).await?;
    let is_parent = |key: &&Key| !parents.is_empty() && parents.contains_key(&keys::encode(key));
    Ok(rows.iter().find(is_parent))
}

#[async_trait(?Send)]
impl Task for Move<'_> {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let writes_files = self.plan.step().writes_files();
        let has_two_databases = !writes_files && !self.moving.is_within_one_database;
        let again = if has_two_databases {
            self.resolve_old_note(chunk).await?
        } else {
            None
        };
        let (wanted, mut cursor) = match again {
            Some(keys) => (Selection::Keys(keys), request.from.clone()),
            None if *request.from == Cursor::Settling => {
                self.forget_last_note(chunk).await?;
                return Ok(Advance::DONE);
            }
            None => self.next_rows(request).await?,
        };
        // A row that was there when it was first read must be accounted for.
        let asked = match &wanted {
            Selection::Keys(keys) => keys.len(),
            Selection::Page(_) => 0,
        };
        let before = chunk.rows_read();
        if writes_files {
            self.export(&wanted, chunk).await?;
        } else if !has_two_databases {
            self.within_one_database(&wanted, asked, chunk).await?;
        } else if self.between_databases(&wanted, asked, chunk).await? && cursor == Cursor::Done {
            cursor = Cursor::Settling;
        }
        Ok(Advance {
            cursor,
            rows: (chunk.rows_read() - before) as u64,
        })
    }

    async fn flush(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        self.pipeline.sink.flush(chunk).await
    }

    async fn committed(&mut self) -> Result<()> {
        if self.plan.step().writes_files() || self.moving.is_within_one_database {
            return Ok(());
        }
        failpoint::reach("before-source-commit")?;
        self.source
            .commit_if_open()
            .await
            .map_err(Error::bad_row_is_permanent)?;
        failpoint::reach("after-source-commit")
    }

    async fn middle(
        &mut self,
        left: &Range,
        least_rows: u64,
        _: Option<&mut Database>,
    ) -> Result<Option<Edge>> {
        if self.pipeline.sink.keeps_order() {
            return Ok(None);
        }
        self.moving
            .keyset
            .middle(self.source, left, least_rows)
            .await
    }
}
