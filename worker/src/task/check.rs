//! The check before a parallel merge: goes through one aggregate's groups, and writes nothing.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_plan::{Flow, Scope, StepPlan};

use super::clash::Clashes;
use super::groups::{Blobs, MergedAhead};
use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::sink::Output;

pub struct Check<'a> {
    pub plan: &'a StepPlan,
    pub flow: &'a Flow,
    pub blobs: &'a mut Blobs,
}

#[async_trait(?Send)]
impl Task for Check<'_> {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let Scope::Groups { output, range } = request.scope else {
            return Err(Scope::misfit());
        };
        let aggregate = self
            .flow
            .aggregates
            .get(*output)
            .ok_or_else(Scope::misfit)?;
        let to = &aggregate.to;
        let Some(mut clashes) = Clashes::new(to, aggregate) else {
            return Ok(Advance::DONE);
        };
        let merge = self.blobs.merge(aggregate, range.clone(), chunk).await?;
        let mut groups = MergedAhead::new(merge, aggregate);
        while let Some(batch) = groups.next().await? {
            clashes
                .check(&batch, chunk.target().await?, &self.plan.job.job().zone)
                .await?;
        }
        Ok(Advance::DONE)
    }
}
