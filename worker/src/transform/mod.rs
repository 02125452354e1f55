//! Transforms: what happens to a batch between the source and the sink, outside any transaction.

mod by_row;
mod client;
mod compute;
mod delete_file;
mod download;
mod exec;
mod http;
mod lookup;
mod offspring;
mod program;
mod reply;
mod request;
mod row;
mod rust;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use by_row::ByRow;
pub use client::Successes;
pub use offspring::Offspring;
use partwise_base::{Notice, Result};
use partwise_data::Batch;
use partwise_files::DraftName;
use partwise_job::Process;
use partwise_plan::{Scope, Stage, StepPlan};
use partwise_protocol::Token;
pub use program::Replies;
pub use row::{BoxError, Processor, Row, to_json};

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
    /// Whether its rows were rejected before, and may have been corrected since.
    pub is_replay: bool,
}

/// Where a transform stands.
#[derive(Clone)]
pub struct Site {
    pub plan: Rc<StepPlan>,
    /// The run's UUID.
    pub run: String,
    /// When `--redo` last started the step over. What it did before then does not count as done.
    pub redone: Option<jiff::Timestamp>,
    pub successes: Arc<Successes>,
    /// What a lookup may hold, in bytes.
    pub memory: usize,
}

/// The transform for one of the step's processors.
fn open(
    site: &Site,
    index: usize,
    stage: &Stage,
    processors: &HashMap<String, Arc<dyn Processor>>,
) -> Result<Box<dyn Transform>> {
    let plan = &site.plan;
    Ok(match (stage, &plan.step().processes()[index]) {
        (Stage::Where(condition), _) => Box::new(compute::Where(condition.clone())),
        (Stage::Select(items), _) => Box::new(compute::Select(items.clone())),
        (Stage::Lookup(lookup), _) => Box::new(lookup::Lookup::new(lookup, site)?),
        (_, Process::Http(keys)) => ByRow::boxed(http::Http::new(keys, site, index)?),
        (_, Process::Download(keys)) => ByRow::boxed(download::Download::new(keys, site, index)?),
        (_, Process::DeleteFile(keys)) => ByRow::boxed(delete_file::DeleteFile::new(keys, plan)?),
        (_, Process::Exec(arguments)) => ByRow::boxed(exec::Exec::start(arguments, plan)?),
        (_, Process::BatchProgram(keys)) => Box::new(program::Program::start(keys, plan)?),
        (_, Process::Rust(name)) => ByRow::boxed(rust::Registered::find(name, processors)?),
        (_, Process::Where(_) | Process::Select(_) | Process::Lookup(_)) => {
            return Err(Scope::misfit());
        }
    })
}

/// The transforms for the step's first `count` processors.
pub fn open_first(
    site: &Site,
    count: usize,
    processors: &HashMap<String, Arc<dyn Processor>>,
) -> Result<Vec<Box<dyn Transform>>> {
    let flow = site.plan.flow().ok_or_else(Scope::misfit)?;
    let mut transforms: Vec<Box<dyn Transform>> = Vec::new();
    let sends_keys = |it: &Process| matches!(it, Process::Http(_) | Process::Download(_));
    if site.plan.step().processes().iter().any(sends_keys) {
        transforms.push(Box::new(by_row::KeepContents));
    }
    for (index, stage) in flow.stages.iter().enumerate().take(count) {
        transforms.push(open(site, index, stage, processors)?);
    }
    Ok(transforms)
}

/// All that comes between the source and the sink.
pub fn open_all(
    site: &Site,
    processors: &HashMap<String, Arc<dyn Processor>>,
) -> Result<Vec<Box<dyn Transform>>> {
    let mut transforms = open_first(site, usize::MAX, processors)?;
    if let Some(flow) = site.plan.flow().filter(|flow| !flow.derived.is_empty()) {
        transforms.push(Box::new(compute::Derive(flow.derived.clone())));
    }
    Ok(transforms)
}
