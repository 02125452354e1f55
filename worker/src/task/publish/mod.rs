//! The publish task: a step's blobs become all its outputs, together or not at all.

mod files;
mod head;
mod placing;
mod receipts;
mod staged;

use std::collections::BTreeSet;

use async_trait::async_trait;
use head::HeadChange;
use partwise_base::{Result, bail, failpoint};
use partwise_data::aggregate::KeyRange;
use partwise_job::Mode;
use partwise_plan::{Aggregate, Destination, Flow, Scope, StepPlan, fragment};
use partwise_sql::Deletion;
use receipts::Receipts;

use super::clash::Clashes;
use super::groups::{Blobs, MergedAhead};
use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::sink::staged::STAGED_ROWS;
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
        let mut head = HeadChange::of_step(self.plan, chunk).await?;
        if head.is_over(chunk) {
            return Ok(Advance::DONE);
        }
        if self.plan.step().writes_files() {
            let drafts = self.draft_files(chunk).await?;
            failpoint::reach("while-merging")?;
            placing::place(self.plan, drafts, &receipts, &mut head, chunk).await?;
        } else {
            self.write_tables(chunk).await?;
            failpoint::reach("while-merging")?;
        }
        receipts.settle(None, chunk);
        head.finish(chunk)?;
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
        let has_staged_rows = plan.step().stages_rows();
        let of_rows = flow.destinations.iter().filter(|_| has_staged_rows);
        let streams = of_rows.map(|to| (to, STAGED_ROWS));
        let streams: Vec<_> = streams
            .chain(outputs().map(|(to, it)| (to, it.stream)))
            .collect();

        let target = chunk.target().await?;
        let mut tables = BTreeSet::new();
        for (to, aggregate) in outputs() {
            let writer = to.bind(&aggregate.columns, &plan.job.params)?;
            tables.extend(tables_to_lock(to, &writer, &*target.dialect()));
        }
        // With a program, only the rows show which of their tables need it.
        let staged = flow.destinations.iter().filter(|_| has_staged_rows);
        tables.extend(
            staged
                .flat_map(|to| &to.table)
                .map(|it| format!("table {}", it.identity)),
        );
        lock_tables(target, &tables).await?;

        // Every deletion comes first, since two writers may share a table. Parents are written
        // before their children, and so deleted after them.
        let mut replacing: Vec<_> = streams
            .iter()
            .filter(|(to, _)| to.mode() == Mode::Replace)
            .collect();
        if has_staged_rows {
            replacing.reverse();
        }
        for (to, stream) in replacing {
            let deleted =
                delete_old_rows(plan, to, streams_with_input.contains(stream), chunk).await?;
            chunk.count_deleted(deleted);
        }
        if has_staged_rows {
            self.write_staged(chunk).await?;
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
                if plan.step().replaces_rows() {
                    staged::check_none_rejected(&handled)?;
                }
                chunk.record_handled(handled).await?;
            }
            sink.flush(chunk).await?;
        }
        Ok(())
    }
}

async fn delete_old_rows(
    plan: &StepPlan,
    to: &Destination,
    has_input: bool,
    chunk: &mut Chunk<'_>,
) -> Result<u64> {
    let (write, table) = to
        .table_write()
        .zip(to.table.as_ref())
        .ok_or_else(Scope::misfit)?;
    if !has_input && !write.allow_empty {
        bail!(
            Permanent,
            "there is no input, so `replace` would only empty {}; if that is right, set \
             allow_empty = true",
            table.name
        );
    }
    let target = chunk.target().await?;
    let filter = write.filter.as_deref().unwrap_or("1 = 1");
    let filter = fragment(filter, &*target.dialect(), &plan.job)?;
    let deletion = Deletion {
        table,
        key: &[],
        filter: None,
        referrers: &to.referrers,
    };
    deletion.delete_where(target, &filter).await
}
