//! The steps that are one chunk by nature: an assertion, and a command.

use async_trait::async_trait;
use partwise_base::{Result, bail};
use partwise_job::Work;
use partwise_plan::StepPlan;
use partwise_protocol::stopwatch::Activity;
use partwise_sql::Database;

use super::{Advance, Request, Task};
use crate::child;
use crate::chunk::Chunk;

/// In characters. Linux starts no program that has a variable of more than 128 kB.
const LONGEST_ERROR: usize = 16_000;

pub struct Assertion<'a> {
    pub plan: &'a StepPlan,
    pub query: &'a str,
    pub database: &'a mut Database,
}

#[async_trait(?Send)]
impl Task for Assertion<'_> {
    async fn run_chunk(&mut self, _: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        chunk.spend_time_on(Activity::Reading);
        let truth = self.database.truth(self.query).await?;
        if !truth.holds {
            let as_written = match &self.plan.step().work {
                Work::Assert(query) => query.sql.trim(),
                _ => self.query,
            };
            bail!(
                Permanent[AssertionFailed],
                "the assertion does not hold: it gave {}: {as_written}",
                truth.shown
            );
        }
        Ok(Advance::DONE)
    }
}

pub struct Command<'a> {
    pub plan: &'a StepPlan,
    pub arguments: &'a [String],
}

#[async_trait(?Send)]
impl Task for Command<'_> {
    async fn run_chunk(&mut self, _: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let job = &self.plan.job;
        let claim = chunk.claim();
        let run = claim.run().id;
        let errors = claim.store().errors(run).await?.join("\n");
        let variables = [
            ("PARTWISE_RUN", run.to_string()),
            (
                "PARTWISE_ERROR",
                errors.chars().take(LONGEST_ERROR).collect(),
            ),
        ];
        chunk.spend_time_on(Activity::Processing);
        child::run(
            &job.arguments(self.arguments)?,
            job.file.folder(),
            variables,
        )
        .await?;
        Ok(Advance::DONE)
    }
}
