//! A parallel merge's task: one range of one aggregate's groups, written chunk by chunk.

use async_trait::async_trait;
use partwise_base::{Result, failpoint};
use partwise_data::Batch;
use partwise_data::aggregate::Merge;
use partwise_plan::{Cursor, Flow, Scope, StepPlan};

use super::groups::{Blobs, empty_batch};
use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::sink::Sink;

struct Open {
    merge: Merge,
    batch: Batch,
    sink: Sink,
}

pub struct MergeRange<'a> {
    plan: &'a StepPlan,
    flow: &'a Flow,
    blobs: &'a mut Blobs,
    open: Option<Open>,
}

impl<'a> MergeRange<'a> {
    pub fn new(plan: &'a StepPlan, flow: &'a Flow, blobs: &'a mut Blobs) -> Self {
        Self {
            plan,
            flow,
            blobs,
            open: None,
        }
    }

    async fn open(&mut self, request: Request<'_>, chunk: &Chunk<'_>) -> Result<Open> {
        let Scope::Groups { output, range } = request.scope else {
            return Err(Scope::misfit());
        };
        let aggregate = self
            .flow
            .aggregates
            .get(*output)
            .ok_or_else(Scope::misfit)?;
        let mut left = range.clone();
        if let Cursor::Group(next) = request.from {
            left.from.clone_from(next);
        }
        Ok(Open {
            merge: self.blobs.merge(aggregate, left, chunk).await?,
            batch: empty_batch(aggregate),
            sink: Sink::for_groups(self.plan, aggregate),
        })
    }
}

#[async_trait(?Send)]
impl Task for MergeRange<'_> {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let open = match self.open.take() {
            Some(open) => open,
            None => self.open(request, chunk).await?,
        };
        let Open { merge, batch, sink } = self.open.insert(open);
        let mut rows = 0;
        let cursor = loop {
            batch.clear();
            merge.fill(batch, (request.rows - rows) as usize)?;
            rows += batch.len() as u64;
            let handled = sink.write(batch, chunk).await?;
            chunk.record_handled(handled).await?;
            match merge.next_key() {
                None => break Cursor::Done,
                Some(next) if rows >= request.rows => break Cursor::Group(next.into()),
                Some(_) => {}
            }
        };
        failpoint::reach("while-merging")?;
        Ok(Advance { cursor, rows })
    }

    async fn flush(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        match &mut self.open {
            Some(open) => open.sink.flush(chunk).await,
            None => Ok(()),
        }
    }
}
