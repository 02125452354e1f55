//! The last task of a comparison: it deletes or reports the target's extra rows, and decides about
//! the rows that the scan has left in doubt.

mod mirror;
mod verify;

use async_trait::async_trait;
use partwise_base::{Result, failpoint};
use partwise_data::{Batch, Origin};
use partwise_job::TableWrite;
use partwise_plan::{Destination, Flow, Scope, StepPlan};
use partwise_protocol::store::BlobRef;
use partwise_protocol::{MOST_DIFFERENCES, Reject};
use partwise_sql::TargetKey;
use partwise_sql::keys::{self, Key};

use super::differ::Differ;
use super::extras::Join;
use super::second_look::{LiveSource, SecondLook};
use super::{DOUBTFUL_ROWS, MET_KEYS};
use crate::chunk::{Chunk, Dropped};
use crate::row_blobs::rows_of_blob;
use crate::sink::Output;
use crate::task::{Advance, Request, Task};

pub struct Sweep<'a> {
    plan: &'a StepPlan,
    to: &'a Destination,
    write: &'a TableWrite,
    key: &'a TargetKey,
    second_look: SecondLook<'a>,
    memory: usize,
    /// How many more differences `verify` reports.
    room: usize,
}

/// The doubtful rows, in batches that are worth a look each.
struct Doubtful<'b> {
    blobs: std::slice::Iter<'b, BlobRef>,
    next: Option<Batch>,
}

impl Doubtful<'_> {
    async fn next(&mut self, chunk: &Chunk<'_>) -> Result<Option<Batch>> {
        let mut page = self.next.take();
        for blob in self
            .blobs
            .by_ref()
            .filter(|blob| blob.stream == DOUBTFUL_ROWS)
        {
            let rows = rows_of_blob(&chunk.read_blob(blob).await?)?;
            // The numbers of families hold only within one batch.
            let has_families = rows.schema.find_origin(Origin::Family).is_some();
            match &mut page {
                None => page = Some(rows),
                Some(page) if page.schema == rows.schema && !has_families && !page.is_full() => {
                    page.append(rows)
                }
                Some(_) => {
                    self.next = Some(rows);
                    break;
                }
            }
        }
        Ok(page)
    }
}

#[async_trait(?Send)]
impl Task for Sweep<'_> {
    async fn run_chunk(&mut self, _: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let blobs = chunk.proven_blobs().await?;
        let of_keys = || blobs.iter().filter(|blob| blob.stream == MET_KEYS);
        let mut join = Join::new(
            self.key,
            of_keys().map(|it| it.summary.groups).sum(),
            self.memory,
        )?;
        for blob in of_keys() {
            join.add_blob(&chunk.read_blob(blob).await?)?;
        }
        let doubtful = Doubtful {
            blobs: blobs.iter(),
            next: None,
        };
        if self.plan.step().mirrors() {
            self.delete_extras(join, !blobs.is_empty(), chunk).await?;
            self.write_refused(doubtful, chunk).await?;
        } else {
            self.report(join, doubtful, chunk).await?;
        }
        for pin in &self.to.pins {
            pin.check(chunk.target().await?).await?;
        }
        failpoint::reach("after-sweep")?;
        Ok(Advance::DONE)
    }
}

impl<'a> Sweep<'a> {
    /// `memory` is in bytes.
    pub fn new(
        plan: &'a StepPlan,
        flow: &'a Flow,
        source: Option<LiveSource<'a>>,
        memory: usize,
    ) -> Result<Self> {
        let comparison = flow.comparison.as_ref().ok_or_else(Scope::misfit)?;
        let to = &flow.destinations[0];
        let zone = plan.job.job().zone.clone();
        Ok(Self {
            plan,
            to,
            write: to.table_write().ok_or_else(Scope::misfit)?,
            key: &comparison.key,
            second_look: SecondLook::new(Differ::new(plan, flow)?, comparison, source, zone),
            memory,
            room: plan.step().skip_limit as usize + MOST_DIFFERENCES as usize,
        })
    }

    fn keys_of(&self, page: &Batch) -> Vec<Key> {
        let key = |row| {
            page.row(row)
                .take(self.key.columns.len())
                .map(|it| it.to_value())
                .collect()
        };
        (0..page.len()).map(key).collect()
    }

    fn describe_duplicate(&self, key: &Key) -> String {
        format!(
            "duplicate: the source has several rows that table {} takes for {}",
            self.key.table.name,
            keys::describe(&self.key.columns, key)
        )
    }
}

async fn reject(rejected: Vec<Reject>, chunk: &mut Chunk<'_>) -> Result<()> {
    chunk
        .record_dropped(Dropped {
            filtered: 0,
            rejected,
        })
        .await
}
