//! The publish task: a step's blobs become all its outputs, together or not at all.

mod files;
mod placing;
mod receipts;

use std::collections::BTreeSet;

use async_trait::async_trait;
use partwise_base::{Context, Result, bail, failpoint};
use partwise_data::aggregate::KeyRange;
use partwise_job::Mode;
use partwise_plan::{Aggregate, Flow, StepPlan, fragment};
use receipts::Receipts;

use super::clash::Clashes;
use super::groups::{Blobs, MergedAhead};
use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::sink::{Output, Sink, lock_tables, tables_to_lock};

pub struct Publish<'a> {
    pub plan: &'a StepPlan,
    pub flow: &'a Flow,
    pub blobs: &'a mut Blobs,
}

#[async_trait(?Send)]
impl Task for Publish<'_> {
    async fn run_chunk(&mut self, _: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let receipts = Receipts::of_step(chunk).await?;
        if self.plan.step().writes_files() {
            let drafts = self.draft_files(chunk).await?;
            failpoint::reach("while-merging")?;
            placing::place(self.plan, drafts, &receipts, chunk).await?;
        } else {
            self.write_tables(chunk).await?;
            failpoint::reach("while-merging")?;
        }
        receipts.settle(None, chunk);
        Ok(Advance::DONE)
    }
}

impl Publish<'_> {
    async fn groups(&mut self, aggregate: &Aggregate, chunk: &Chunk<'_>) -> Result<MergedAhead> {
        let merge = self
            .blobs
            .merge(aggregate, KeyRange::default(), chunk)
            .await?;
        Ok(MergedAhead::new(merge, aggregate))
    }

    /// All in the chunk's one transaction.
    async fn write_tables(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        let Self { plan, flow, .. } = *self;
        let blobs = self.blobs.list(chunk).await?.iter();
        let streams_with_input: BTreeSet<usize> = blobs.map(|blob| blob.stream).collect();
        let outputs = || flow.aggregates.iter().map(|it| (&it.to, it));

        let target = chunk.target().await?;
        let mut tables = BTreeSet::new();
        for (to, aggregate) in outputs() {
            let writer = to.bind(&aggregate.columns, &plan.job.params)?;
            tables.extend(tables_to_lock(to, &writer, &*target.dialect()));
        }
        lock_tables(target, &tables).await?;
        // Every deletion comes first, since two outputs may share a table.
        for (to, aggregate) in outputs() {
            let Some((write, table)) = to.table_write().zip(to.table.as_ref()) else {
                continue;
            };
            if write.mode != Mode::Replace {
                continue;
            }
            if !streams_with_input.contains(&aggregate.stream) && !write.allow_empty {
                bail!(
                    Permanent,
                    "there is no input, so `replace` would only empty {}; if that is right, set \
                     allow_empty = true",
                    table.name
                );
            }
            let filter = write.filter.as_deref().unwrap_or("1 = 1");
            let filter = fragment(filter, &*target.dialect(), &plan.job)?;
            let deleted = target
                .transact(&format!("DELETE FROM {} WHERE {filter}", table.sql))
                .await;
            deleted.at(|| format!("table {}", table.name))?;
        }

        for (to, aggregate) in outputs() {
            let mut groups = self.groups(aggregate, chunk).await?;
            let mut clashes = Clashes::new(to, aggregate);
            let mut sink = Sink::for_groups(plan, aggregate);
            while let Some(batch) = groups.next().await? {
                if let Some(clashes) = &mut clashes {
                    clashes
                        .check(&batch, chunk.target().await?, &plan.job.job().zone)
                        .await?;
                }
                let handled = sink.write(&batch, chunk).await?;
                chunk.record_handled(handled).await?;
            }
            sink.flush(chunk).await?;
        }
        Ok(())
    }
}
