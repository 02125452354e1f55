//! How a claim lets go of its partitions: completed, failed, or free for another slot.

use std::time::Duration;

use partwise_base::{Error, Result};
use partwise_plan::Cursor;
use tokio::time::Instant;

use super::claims::{IS_HELD, copy_checkpoint, held_args};
use super::link::args;
use super::pacing::end_outage;
use super::partitions::update;
use super::{Held, Store, tries};
use crate::states::Transition;
use crate::{Counts, Keeper, PartitionId, ProcessId, Token};

pub struct Finished {
    pub held: Held,
    pub began: Instant,
    pub ended: Instant,
}

pub enum Ending {
    Fail,
    Retry { failures: i64, after: Duration },
}

impl Store {
    /// Completes partitions of one claim, and returns those that it could. A store that has lost a
    /// split, or a checkpoint that has blobs or is its own, completes nothing: the next owner finds
    /// the truth.
    pub async fn complete(&self, parts: &[Finished]) -> Result<Vec<PartitionId>> {
        let (Some(first), Some(last)) = (parts.first(), parts.last()) else {
            return Ok(Vec::new());
        };
        const COLUMNS: [&str; 13] = [
            "part",
            "splits",
            "seq",
            "read",
            "filtered",
            "rejected",
            "written",
            "aggregated",
            "deleted",
            "digests",
            "blobs",
            "began",
            "ended",
        ];
        let ago = |time: &Instant| time.elapsed().as_millis() as i64;
        let values = |Finished { held, began, ended }: &Finished| {
            let Counts {
                read,
                filtered,
                rejected,
                written,
                aggregated,
                deleted,
            } = held.checkpoint.counts;
            let sequence = held.checkpoint.sequence;
            [
                held.part.0,
                held.splits,
                sequence,
                read,
                filtered,
                rejected,
                written,
                aggregated,
                deleted,
                held.checkpoint.reject_digests,
                held.checkpoint.blobs,
                ago(began),
                ago(ended),
            ]
        };
        let item = |(at, name)| format!("CAST(value ->> {at} AS BIGINT) AS its_{name}");
        let items: Vec<String> = COLUMNS.iter().enumerate().map(item).collect();
        let sql = update(
            Transition::Complete,
            &format!(
                "position = $6, seq = its_seq, rows_read = its_read, filtered = its_filtered,
                 rejected = its_rejected, written = its_written, aggregated = its_aggregated,
                 deleted = its_deleted, reject_digests = its_digests,
                 started = {{now}} - its_began, ended = {{now}} - its_ended, ahead = 0
                 FROM (SELECT {} FROM {{each}}($1)) AS finished",
                items.join(", ")
            ),
            "step = $2 AND part BETWEEN $3 AND $4 AND part = its_part AND token = $5
             AND splits = its_splits AND (seq = its_seq OR $7 = 1 AND its_blobs = 0)
             RETURNING part",
        );
        let list = serde_json::to_string(&parts.iter().map(values).collect::<Vec<_>>())?;
        let done = serde_json::to_string(&Cursor::Done)?;
        let held = &first.held;
        let is_a_copy = held.keeper == Keeper::Ledger;
        let values = args![
            &list,
            held.step,
            held.part,
            last.held.part,
            &held.token,
            &done,
            is_a_copy
        ];
        let mut link = self.link().await?;
        let rows = link.rows(&sql, values).await?;
        end_outage(&mut link, held.step).await?;
        rows.iter()
            .map(|row| row.int("part").map(PartitionId))
            .collect()
    }

    pub async fn give_up(&self, held: &Held, cause: &Error, ending: Ending) -> Result<()> {
        let (transition, failures, after) = match ending {
            Ending::Fail => (Transition::Fail, held.failures + 1, Duration::ZERO),
            Ending::Retry { failures, after } => (Transition::Release, failures, after),
        };
        let mut link = self.link().await?;
        copy_checkpoint(&mut link, held).await?;
        let sql = update(
            transition,
            &format!(
                "error = $5, error_code = $6, failures = $7, tried_from = seq, ahead = 0,
                 not_before = {{now}} + $8, ended = {{now}}, stale = stale || ' ' || token, {}",
                tries::note("$5")
            ),
            IS_HELD,
        );
        link.must_change(
            &sql,
            held_args![held, &cause.message, cause.code.word(), failures, after],
        )
        .await
    }

    /// Frees what is left of a claim, at no cost. Its sessions may be in the middle of anything,
    /// so the next owner ends them.
    pub async fn release(&self, process: &ProcessId, token: &Token) -> Result<()> {
        let sql = update(
            Transition::Release,
            "ahead = 0, stale = stale || ' ' || token",
            "owner = $1 AND token = $2",
        );
        self.execute(&sql, args![process, token]).await.map(drop)
    }

    /// The same, for a claim whose sessions are idle and whose checkpoints the store has.
    pub async fn hand_back(&self, process: &ProcessId, token: &Token) -> Result<()> {
        let sql = update(
            Transition::Release,
            "ahead = 0, yields = yields + 1",
            "owner = $1 AND token = $2",
        );
        self.execute(&sql, args![process, token]).await.map(drop)
    }
}
