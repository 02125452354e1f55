//! Sinks: where a scan's rows go.

mod aggregates;
mod file;
mod tables;
mod waiting;

use std::rc::Rc;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::{Batch, Schema};
use partwise_plan::{Flow, StepPlan, Writing};
use partwise_protocol::store::NewBlob;
use partwise_sql::{ColumnInfo, Database};
pub use tables::{Tables, lock_tables, tables_to_lock};

use crate::chunk::Dropped;

/// What a sink may write to. All of it counts when the chunk commits, or none of it does.
#[async_trait(?Send)]
pub trait Output {
    async fn target(&mut self) -> Result<&mut Database>;
    async fn save_blob(&mut self, blob: NewBlob) -> Result<()>;
    /// A search for bad rows may stop once it has found more than this.
    fn spare_rejects(&self) -> usize;
    async fn warn(&mut self, warning: &str) -> Result<()>;
}

/// What became of a batch's rows. Each is counted once.
#[derive(Debug, Default)]
pub struct Handled {
    pub written: usize,
    pub aggregated: usize,
    pub dropped: Dropped,
}

#[async_trait(?Send)]
pub trait Sink {
    async fn write(&mut self, batch: &Batch, output: &mut dyn Output) -> Result<Handled>;
    /// Comes before each commit. Afterwards no row is left in memory.
    async fn flush(&mut self, output: &mut dyn Output) -> Result<()>;

    /// Comes after a chunk's rows. `None` makes the chunk go on, because the rows that the sink
    /// holds back may need some that are yet to come. It never says that after the last rows.
    async fn end_rows(
        &mut self,
        _are_last: bool,
        _output: &mut dyn Output,
    ) -> Result<Option<Handled>> {
        Ok(Some(Handled::default()))
    }

    /// Whether to commit after this chunk.
    fn is_due(&self) -> bool {
        true
    }

    /// Whether the order of its rows matters, which a split would upset.
    fn keeps_order(&self) -> bool {
        false
    }
}

/// `memory` is the slot's share, in bytes.
pub fn open(plan: &Rc<StepPlan>, flow: &Flow, memory: usize) -> Box<dyn Sink> {
    match &flow.writing {
        Writing::Rows => Box::new(Tables::for_rows(plan, &flow.destinations)),
        Writing::Files => Box::new(file::FilePieces::new(&flow.destinations)),
        Writing::Aggregates { inputs, aggregates } => {
            let zone = plan.job.job().zone.clone();
            Box::new(aggregates::Aggregates::new(
                inputs, aggregates, zone, memory,
            ))
        }
    }
}

fn columns_of(schema: &Schema) -> Vec<ColumnInfo> {
    schema
        .visible_fields()
        .iter()
        .map(|field| ColumnInfo::new(&field.name, field.kind))
        .collect()
}
