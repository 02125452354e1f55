//! A running partition gives the rest of its range to a new one.

use partwise_base::{Result, bail};
use partwise_sql::Edge;

use super::claims::{IS_HELD, held_args};
use super::link::{Link, args};
use super::partitions::{highest_part, insert_partitions};
use super::steps::lock_step;
use super::{Held, Store};
use crate::ledger::way_on_after_rollback;
use crate::{PartitionId, StepId};

/// The ledger gives out the numbers of splits, and gives one out again if it has lost it.
async fn check_number_is_free(link: &mut Link, step: StepId, part: PartitionId) -> Result<()> {
    let sql = "SELECT s.name FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
               WHERE p.step = $1 AND p.part = $2";
    let Some(row) = link.rows(sql, args![step, part]).await?.pop() else {
        return Ok(());
    };
    bail!(
        Permanent[StoreBehind],
        "two partitions have got the number {part}, since the target or the state store has lost \
         commits, as in a failover. {}",
        way_on_after_rollback(&row.text("name")?)
    )
}

/// The step is locked already.
pub(super) async fn record_split(
    link: &mut Link,
    held: &mut Held,
    at: &Edge,
    child: PartitionId,
) -> Result<()> {
    let (kept, cut) = held.scope.split_at(at)?;
    let sql = format!(
        "UPDATE partwise_partition SET scope = $5, splits = splits + 1
         WHERE {IS_HELD} AND splits = $6"
    );
    let scope = serde_json::to_string(&kept)?;
    link.must_change(&sql, held_args![held, &scope, held.splits])
        .await?;
    check_number_is_free(link, held.step, child).await?;
    insert_partitions(link, held.step, held.phase, child, &[cut]).await?;
    held.scope = kept;
    held.splits += 1;
    Ok(())
}

impl Store {
    /// Ends a partition at an edge, and makes a new one of the rest. Without a ledger to number
    /// that, the store does.
    pub async fn record_split(
        &self,
        held: &mut Held,
        at: &Edge,
        child: Option<PartitionId>,
    ) -> Result<()> {
        let mut link = self.begin().await?;
        lock_step(&mut link, held.step).await?;
        let child = match child {
            Some(child) => child,
            None => highest_part(&mut link, held.step).await?.next(),
        };
        record_split(&mut link, held, at, child).await?;
        link.commit().await
    }
}
