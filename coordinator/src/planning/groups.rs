//! The tasks of the phases after the scan. They are cut from what the store knows about the blobs,
//! without reading any.

use std::collections::BTreeSet;

use partwise_base::Result;
use partwise_data::aggregate::{KeyRange, Summary};
use partwise_plan::{Phase, Scope, StepPlan};
use partwise_protocol::PartitionId;
use partwise_protocol::store::BlobRef;

use crate::step_task::StepTask;

/// Fewer groups are not worth a task, unless the job's chunks are smaller still.
const FEWEST_GROUPS: u64 = 1000;
/// A range reads whole blocks, so it should span a few of each sorted run.
const BLOCKS_PER_RANGE: u64 = 4;

pub async fn later_phase(task: &StepTask, plan: &StepPlan, phase: Phase) -> Result<Vec<Scope>> {
    let aggregates = plan.flow().map_or(&[][..], |flow| &flow.aggregates);
    match phase {
        Phase::Scan | Phase::Publish => {
            check_no_parallel_merge(task).await?;
            Ok(vec![Scope::Publish])
        }
        Phase::Delete => {
            let mut scopes = Vec::new();
            let add = |part: PartitionId, _, _| scopes.push(Scope::Exported { part: part.0 });
            task.store()
                .each_completed(task.row.id, Phase::Scan, add)
                .await?;
            Ok(scopes)
        }
        Phase::Check => {
            let loose = (0..aggregates.len())
                .filter(|&output| aggregates[output].first_loose_key.is_some());
            Ok(loose
                .map(|output| Scope::Groups {
                    output,
                    range: KeyRange::default(),
                })
                .collect())
        }
        Phase::Merge => {
            // If the store has lost an earlier merge, this one would be cut in other places.
            if task.step().scans_to_target() {
                check_no_parallel_merge(task).await?;
                task.check_ledger(async |ledger| ledger.check_not_published().await)
                    .await?;
            } else {
                task.check_ledger(async |ledger| ledger.check_nothing_done().await)
                    .await?;
            }
            let blobs = task.store().proven_blobs(task.row.id).await?;
            let slots = task.coordinator.slots().await?.total.max(2) as u64;
            let fewest_groups = task.step().chunk.unwrap_or(u64::MAX).min(FEWEST_GROUPS);
            let mut scopes = Vec::new();
            for (output, aggregate) in aggregates.iter().enumerate() {
                let blobs: Vec<_> = blobs
                    .iter()
                    .filter(|blob| blob.stream == aggregate.stream)
                    .collect();
                let ranges = cut(&blobs, slots, fewest_groups);
                scopes.extend(
                    ranges
                        .into_iter()
                        .map(|range| Scope::Groups { output, range }),
                );
            }
            Ok(scopes)
        }
    }
}

/// If the store has lost a parallel merge, the job may since have been changed to an atomic one.
async fn check_no_parallel_merge(task: &StepTask) -> Result<()> {
    // In format 1, a scan that only summed had ledger rows too.
    let known = if task.step().scans_to_target() || task.row.plan_id() == Some("") {
        task.store().highest_part(task.row.id).await?
    } else {
        PartitionId::PUBLISH
    };
    task.check_ledger(async |ledger| ledger.check_nothing_above(known).await)
        .await
}

fn cut(blobs: &[&BlobRef], slots: u64, fewest_groups: u64) -> Vec<KeyRange> {
    let summaries: Vec<&Summary> = blobs.iter().map(|blob| &blob.summary).collect();
    let groups: u64 = summaries.iter().map(|summary| summary.groups).sum();
    let sorted_runs: BTreeSet<_> = blobs.iter().map(|blob| blob.sorted_run).collect();
    let blocks_per_run = (blobs.len() / sorted_runs.len().max(1)) as u64;
    let count = (blocks_per_run / BLOCKS_PER_RANGE).max(slots * 2);
    KeyRange::cut(&summaries, count.min(groups / fewest_groups).max(1))
}
