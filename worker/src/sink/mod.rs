//! Sinks: where a scan's rows go.

mod aggregates;
mod file;
mod moved;
mod routes;
pub mod staged;
mod tables;
mod tally;
mod waiting;

use std::sync::Arc;

use async_trait::async_trait;
pub use file::FileRows;
pub use moved::{Moved, key_in_source};
use partwise_base::Result;
use partwise_data::{Batch, Cell, Schema};
use partwise_plan::{Aggregate, Flow, StepPlan};
use partwise_protocol::Reject;
use partwise_protocol::store::NewBlob;
use partwise_sql::{ColumnInfo, Database, Dialect};
pub use routes::Routes;
pub use tables::{lock_tables, tables_to_lock};
pub use tally::Tally;

use crate::chunk::Dropped;
use crate::compare::Comparing;
use crate::verdicts::{Verdicts, all_rows};

/// What a sink may write to. All of it counts when the chunk commits, or none of it does.
#[async_trait(?Send)]
pub trait Output {
    async fn target(&mut self) -> Result<&mut Database>;
    /// The target's, for a writer that only fits values to its columns.
    fn dialect(&mut self) -> Result<Arc<dyn Dialect>>;
    async fn save_blob(&mut self, blob: NewBlob) -> Result<()>;
    /// The number of the partition that the rows are of.
    fn partition(&self) -> i64;
    /// A search for bad rows may stop once it has found more than this.
    fn spare_rejects(&self) -> usize;
    async fn warn(&mut self, warning: &str) -> Result<()>;
}

/// What became of a batch's rows. A family counts as one row.
#[derive(Debug, Default)]
pub struct Handled {
    pub written: usize,
    pub aggregated: usize,
    pub dropped: Dropped,
}

/// The writers of the rows themselves.
#[async_trait(?Send)]
pub trait RowWriter {
    /// Tells the tally what has become of each row, now or later in the chunk.
    async fn write(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()>;
    /// Comes before each commit. Afterwards no row is left in memory.
    async fn flush(&mut self, output: &mut dyn Output) -> Result<()>;

    /// Comes after a chunk's rows. It may answer that rows wait, unless those were the last.
    async fn end_rows(
        &mut self,
        _are_last: bool,
        _tally: &mut Tally,
        _output: &mut dyn Output,
    ) -> Result<Left> {
        Ok(Left::Nothing)
    }

    /// Hears of the rows that were rejected before they reached it.
    async fn hear_of(&mut self, _rejects: &[Reject], _output: &mut dyn Output) -> Result<()> {
        Ok(())
    }

    /// Whether it wants each chunk committed. If not, it saves a blob when it does.
    fn is_due(&self) -> bool {
        true
    }

    /// Whether the order of its rows matters, which a split would upset.
    fn keeps_order(&self) -> bool {
        false
    }
}

#[derive(PartialEq)]
pub enum Left {
    Nothing,
    /// They may need some that are yet to come, so the chunk must go on.
    WaitingRows,
}

/// A row goes to the row writers first, and into the totals only if none of them has refused it.
pub struct Sink {
    rows: Option<Box<dyn RowWriter>>,
    tally: Tally,
}

impl Sink {
    /// `memory` is the aggregates' share, in bytes.
    pub fn new(
        rows: Option<Box<dyn RowWriter>>,
        plan: &StepPlan,
        flow: &Flow,
        memory: usize,
    ) -> Self {
        let totals =
            (!flow.aggregates.is_empty()).then(|| aggregates::Aggregates::new(plan, flow, memory));
        Self {
            rows,
            tally: Tally::new(totals),
        }
    }

    pub fn for_scan(plan: &StepPlan, flow: &Flow, memory: usize) -> Result<Self> {
        let rows: Option<Box<dyn RowWriter>> = match &flow.destinations[..] {
            [] => None,
            all if plan.step().writes_files() => Some(Box::new(file::FilePieces::new(plan, all)?)),
            _ if plan.step().compares() => Some(Box::new(Comparing::new(plan, flow)?)),
            all if plan.step().stages_rows() => Some(Box::new(staged::Staging::new(plan, all))),
            all => Some(Box::new(tables::Tables::for_rows(plan, all))),
        };
        let mut sink = Self::new(rows, plan, flow, memory);
        sink.tally.moved = flow.moving.as_ref().map(Moved::new);
        Ok(sink)
    }

    pub fn without_totals(rows: Box<dyn RowWriter>) -> Self {
        Self {
            rows: Some(rows),
            tally: Tally::new(None),
        }
    }

    /// For the rows that a scan has left in blobs.
    pub fn for_staged(plan: &StepPlan, flow: &Flow) -> Self {
        Self::without_totals(Box::new(tables::Tables::for_staged(
            plan,
            &flow.destinations,
        )))
    }

    /// For the finished groups of an aggregate.
    pub fn for_groups(plan: &StepPlan, aggregate: &Aggregate) -> Self {
        Self::without_totals(Box::new(tables::Tables::for_groups(plan, aggregate)))
    }

    pub async fn write(&mut self, batch: &Batch, output: &mut dyn Output) -> Result<Handled> {
        // No row may be written that the totals would then refuse.
        let mut verdicts = Verdicts::keeping_all(batch);
        if let Some(totals) = &mut self.tally.totals {
            verdicts.failures = totals.unfit_rows(batch)?;
        }
        let mut fit_rows = None;
        if !verdicts.failures.is_empty() {
            let dropped = verdicts.apply(fit_rows.insert(batch.clone()));
            self.tally.handled.dropped.rejected.extend(dropped.rejected);
        }
        let batch = fit_rows.as_ref().unwrap_or(batch);
        match &mut self.rows {
            Some(rows) => rows.write(batch, &mut self.tally, output).await?,
            None => self.tally.count_without_writers(batch)?,
        }
        if let Some(totals) = &mut self.tally.totals {
            totals.spill_if_full(output).await?;
        }
        Ok(std::mem::take(&mut self.tally.handled))
    }

    /// See [`RowWriter::hear_of`].
    pub async fn hear_of(&mut self, rejects: &[Reject], output: &mut dyn Output) -> Result<()> {
        match &mut self.rows {
            Some(rows) if !rejects.is_empty() => rows.hear_of(rejects, output).await,
            _ => Ok(()),
        }
    }

    /// In a move: the rows that have been written since this was last asked.
    pub fn take_moved(&mut self) -> Option<Moved> {
        self.tally.moved.as_mut().map(Moved::take)
    }

    /// Comes after a chunk's rows. `None` makes the chunk go on.
    pub async fn end_rows(
        &mut self,
        are_last: bool,
        output: &mut dyn Output,
    ) -> Result<Option<Handled>> {
        if let Some(rows) = &mut self.rows
            && rows.end_rows(are_last, &mut self.tally, output).await? == Left::WaitingRows
        {
            return Ok(None);
        }
        Ok(Some(std::mem::take(&mut self.tally.handled)))
    }

    /// Comes before each commit. Afterwards no row and no sum is left in memory.
    pub async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        if let Some(rows) = &mut self.rows {
            rows.flush(output).await?;
        }
        match &mut self.tally.totals {
            Some(totals) => totals.flush(output).await,
            None => Ok(()),
        }
    }

    /// Whether to commit after this chunk. Sums alone stay in memory over many.
    pub fn is_due(&self) -> bool {
        let totals = self.tally.totals.as_ref();
        match (&self.rows, totals) {
            (Some(rows), None) => rows.is_due(),
            (None, Some(totals)) => totals.is_due(),
            _ => true,
        }
    }

    pub fn keeps_order(&self) -> bool {
        self.rows.as_ref().is_some_and(|rows| rows.keeps_order())
    }
}

/// Whether a writer's `if`, by its place among the derived columns, is true of a row.
#[inline]
pub fn is_taken(condition: Option<usize>, batch: &Batch, row: usize) -> bool {
    condition.is_none_or(|it| batch.columns[batch.schema.derived(it)].get(row) == Cell::Bool(true))
}

pub fn taken_rows(condition: Option<usize>, batch: &Batch) -> Vec<usize> {
    let mut rows = all_rows(batch);
    rows.retain(|&row| is_taken(condition, batch, row));
    rows
}

pub fn columns_of(schema: &Schema) -> Vec<ColumnInfo> {
    schema
        .visible_fields()
        .iter()
        .map(|field| ColumnInfo::new(&field.name, field.kind))
        .collect()
}
