//! Rows that were set aside.

use partwise_data::Value;
use serde::Serialize;

use super::claims::{hold, next_part};
use super::link::args;
use super::steps::insert_partitions;
use super::{Held, Store};
use crate::Result;
use crate::progress::{Reject, Scope};

const REPLAYS_PER_PARTITION: i64 = 500;

#[derive(Debug, Serialize)]
pub struct RejectStatus {
    #[serde(skip)]
    pub id: i64,
    pub step: String,
    pub partition: i64,
    pub place: String,
    pub cause: String,
    pub row: serde_json::Value,
}

impl Store {
    /// Saves rejects for the partition's next chunk, which reserves them against the step's limit.
    /// If they would pass it, saves none and returns how many there was room for.
    pub async fn save_rejects(
        &self,
        held: &Held,
        rejects: &[Reject],
        limit: i64,
    ) -> Result<Option<usize>> {
        let row = |reject: &Reject| {
            Ok([
                reject.place.clone(),
                reject.cause.clone(),
                serde_json::to_string(&reject.origin)?,
                reject.row.to_string(),
            ])
        };
        let rows = serde_json::to_string(&rejects.iter().map(row).collect::<Result<Vec<_>>>()?)?;
        let mut link = self.begin().await?;
        let count = rejects.len() as i64;
        let sql = "UPDATE partwise_step SET rejects = rejects + $2 WHERE id = $1 RETURNING rejects";
        let total = link
            .row(sql, args![held.step, count])
            .await?
            .int("rejects")?;
        hold(&mut link, held).await?;
        if total > limit {
            return Ok(Some((limit - (total - count)).max(0) as usize));
        }
        let sql = "INSERT INTO partwise_reject (step, part, seq, place, cause, origin, cells)
                   SELECT $2, $3, $4, value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM {each}($1)";
        link.execute(
            sql,
            args![&rows, held.step, held.part, held.checkpoint.sequence + 1],
        )
        .await?;
        link.commit().await?;
        Ok(None)
    }

    /// A page of the rejects whose chunks are known to have committed.
    pub async fn rejects(&self, run: i64, after: i64, limit: i64) -> Result<Vec<RejectStatus>> {
        let sql = "SELECT j.id, s.name, j.part, j.place, j.cause, j.cells FROM partwise_reject j
                   JOIN partwise_step s ON s.id = j.step JOIN partwise_partition p ON p.step = j.step AND p.part = j.part
                   WHERE s.run = $1 AND j.id > $2 AND j.seq <= p.seq ORDER BY j.id LIMIT $3";
        let rows = self
            .link()
            .await?
            .rows(sql, args![run, after, limit])
            .await?;
        let status = |row: &super::link::StoreRow| {
            let id = row.int("id")?;
            let step = row.get("name")?;
            let partition = row.int("part")?;
            Ok(RejectStatus {
                id,
                step,
                partition,
                place: row.get("place")?,
                cause: row.get("cause")?,
                row: row.json("cells")?,
            })
        };
        rows.iter().map(status).collect()
    }

    /// Turns the rejects of a completed step into new partitions, and reopens it. Returns how many.
    pub async fn plan_replay(&self, run: i64, step: i64) -> Result<usize> {
        let mut link = self.begin().await?;
        // The run is reopened here too, so that a crash cannot leave it completed with work to do.
        link.must_change(
            "UPDATE partwise_run SET state = 'running', ended = NULL WHERE id = $1 AND state <> 'cancelled'",
            args![run],
        )
        .await?;
        link.must_change(
            "UPDATE partwise_step SET state = 'pending' WHERE id = $1 AND state = 'completed'",
            args![step],
        )
        .await?;
        let mut total = 0;
        let mut after = 0;
        loop {
            let sql = "SELECT id, origin FROM partwise_reject WHERE step = $1 AND id > $2 AND origin <> '[]' ORDER BY id LIMIT $3";
            let rows = link
                .rows(sql, args![step, after, REPLAYS_PER_PARTITION])
                .await?;
            let Some(last) = rows.last().map(|row| row.int("id")).transpose()? else {
                break;
            };
            let origins = rows
                .iter()
                .map(|row| row.json("origin"))
                .collect::<Result<Vec<Vec<Value>>>>()?;
            let part = next_part(&mut link, step).await?;
            insert_partitions(&mut link, step, part, &[Scope::Replay(origins)]).await?;
            let sql = "UPDATE partwise_reject SET replayed_by = $2 WHERE step = $1 AND id > $3 AND id <= $4 AND origin <> '[]'";
            link.execute(sql, args![step, part, after, last]).await?;
            total = total + rows.len();
            after = last;
        }
        link.commit().await?;
        Ok(total)
    }
}
