//! Transforms: what happens to a batch between the source and the sink, outside any transaction.

mod by_row;
mod client;
mod delete_file;
mod download;
mod exec;
mod http;
mod row;
mod rust;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use by_row::ByRow;
pub use client::Successes;
use partwise_base::{Notice, Result};
use partwise_data::Batch;
use partwise_files::DraftName;
use partwise_job::Process;
use partwise_plan::StepPlan;
use partwise_protocol::Token;
pub use row::{BoxError, Processor, Row};

use crate::chunk::Dropped;

#[async_trait(?Send)]
pub trait Transform {
    /// Leaves the rows that go on in the batch, each with its origin, and returns the others.
    async fn apply(&mut self, batch: &mut Batch, attempt: Attempt<'_>) -> Result<Dropped>;
}

/// What a transform may know of the try that it works for.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// Where it says what it is waiting for.
    pub notice: &'a Notice,
    pub drafts: DraftName<'a>,
    /// The tries that were cut off just before this one, and may have left drafts.
    pub earlier_writers: &'a [Token],
}

/// Where a transform stands.
#[derive(Clone)]
pub struct Site {
    pub plan: Rc<StepPlan>,
    /// The run's UUID.
    pub run: String,
    pub successes: Arc<Successes>,
}

/// One for each of the step's `process` entries.
pub fn open_all(
    site: &Site,
    processors: &HashMap<String, Arc<dyn Processor>>,
) -> Result<Vec<Box<dyn Transform>>> {
    let plan = &site.plan;
    let open = |(index, process): (usize, &Process)| {
        Ok(match process {
            Process::Http(keys) => ByRow::boxed(http::Http::new(keys, site, index)?),
            Process::Download(keys) => ByRow::boxed(download::Download::new(keys, site, index)?),
            Process::DeleteFile(keys) => ByRow::boxed(delete_file::DeleteFile::new(keys, plan)?),
            Process::Exec(arguments) => ByRow::boxed(exec::Exec::start(arguments, plan)?),
            Process::Rust(name) => ByRow::boxed(rust::Registered::find(name, processors)?),
        })
    };
    plan.step()
        .processes()
        .iter()
        .enumerate()
        .map(open)
        .collect()
}
