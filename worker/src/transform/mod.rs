//! Processors: what happens to rows between the reader and the writers, outside any transaction.

mod client;
mod delete_file;
mod download;
mod exec;
mod http;

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
pub use client::Successes;
use partwise_common::job::{Params, Process, Template, TemplatePlace};
use partwise_common::plan::Plan;
use partwise_common::tenure::Tenure;
use partwise_common::{Class, Result, error, work_thread};

use crate::{Processor, Row, Worker};

#[async_trait(?Send)]
pub trait Stage {
    async fn process(&mut self, rows: &mut Vec<Row>, tenure: &Tenure) -> Result<()>;
}

pub fn stage(
    plan: &Rc<Plan>,
    index: usize,
    worker: &Arc<Worker>,
    step: i64,
) -> Result<Box<dyn Stage>> {
    let site = || client::Site {
        plan: plan.clone(),
        worker: worker.clone(),
        step,
        index,
    };
    Ok(match &plan.step().process[index] {
        Process::Http(http) => Box::new(http::Http::new(http, site())?),
        Process::Download(download) => Box::new(download::Download::new(download, site())?),
        Process::DeleteFile(delete) => Box::new(delete_file::DeleteFile::new(delete, plan)?),
        Process::Exec(arguments) => Box::new(exec::Exec::start(arguments, plan)?),
        Process::Rust(name) => {
            let processor = worker
                .options
                .processors
                .get(name)
                .ok_or_else(|| error!(Permanent, "there is no processor `{name}`"))?;
            Box::new(Rust {
                name: name.clone(),
                processor: processor.clone(),
            })
        }
    })
}

fn fill(template: &Template, place: TemplatePlace, params: &Params, row: &Row) -> Result<String> {
    template.fill(place, |name| params.get(name).or_else(|| row.cell(name)))
}

/// A fault of the row's own rejects it; any other ends the chunk.
fn judge(row: &mut Row, outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.class == Class::BadRow => row.reject(cause),
        other => other?,
    }
    Ok(())
}

/// Runs blocking work on the rows off the slot's runtime, which can then still be told to stop.
async fn off_runtime(
    rows: &mut Vec<Row>,
    work: impl FnOnce(&mut [Row]) -> Result<()> + Send + 'static,
) -> Result<()> {
    let mut owned = std::mem::take(rows);
    let joined = tokio::task::spawn_blocking(move || work(&mut owned).map(|()| owned)).await;
    *rows = joined.map_err(|cause| {
        cause.try_into_panic().map_or_else(
            |cause| error!(Transient, "{cause}"),
            |panic| work_thread::from_panic(&*panic),
        )
    })??;
    Ok(())
}

struct Rust {
    name: String,
    processor: Arc<dyn Processor>,
}

#[async_trait(?Send)]
impl Stage for Rust {
    async fn process(&mut self, rows: &mut Vec<Row>, _: &Tenure) -> Result<()> {
        let processor = self.processor.clone();
        let processed = off_runtime(rows, move |rows| {
            processor
                .process(rows)
                .map_err(|cause| error!(Transient, "{cause}"))
        })
        .await;
        partwise_common::Context::at(processed, || format!("processor {}", self.name))
    }
}
