//! Writers: where a partition's rows go.

mod aggregates;
mod file;
mod tables;

use std::rc::Rc;

use async_trait::async_trait;
use partwise_common::Result;
use partwise_common::database::ColumnInfo;
use partwise_common::plan::{self, Flow, Plan};
use partwise_common::tenure::Tenure;
use partwise_data::{Batch, Kind};

#[async_trait(?Send)]
pub trait Sink {
    /// Counts every row as written, aggregated, filtered or rejected.
    async fn write(&mut self, batch: &Batch, tenure: &mut Tenure) -> Result<()>;

    /// Whether to commit now. If so, and always when it `must`, nothing is left in memory.
    async fn end_chunk(&mut self, _tenure: &mut Tenure, _must: bool) -> Result<bool> {
        Ok(true)
    }
}

pub fn open(plan: &Rc<Plan>, flow: &Flow, memory: usize) -> Box<dyn Sink> {
    let destinations = flow.destinations.clone();
    let zone = plan.zone.clone();
    match &flow.sink {
        plan::Sink::Rows => Box::new(tables::Tables::new(destinations, zone)),
        plan::Sink::Files => Box::new(file::File::new(destinations)),
        plan::Sink::Aggregates { inputs, outputs } => {
            let outputs = outputs.iter().map(|(output, _)| output.clone()).collect();
            Box::new(aggregates::Aggregates::new(
                inputs.clone(),
                outputs,
                zone,
                memory,
            ))
        }
    }
}

fn columns_of(batch: &Batch) -> Vec<ColumnInfo> {
    batch.names[..batch.visible]
        .iter()
        .map(|name| ColumnInfo::new(name, Kind::Any))
        .collect()
}
