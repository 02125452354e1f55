//! Rows that were set aside, and the seals of the files that they came from.

use std::collections::BTreeMap;

use partwise_base::Result;
use partwise_data::Value;

use super::claims::hold;
use super::link::args;
use super::{Held, Store};
use crate::{Reject, StepId};

const REJECTS_PER_PAGE: i64 = 5000;

/// A step's rejects that a replay can find again.
#[derive(Default)]
pub struct Replayable {
    pub origins: Vec<Vec<Value>>,
    /// The id of the last of them.
    pub through: i64,
    /// By file.
    pub seals: BTreeMap<String, u64>,
}

impl Store {
    /// Saves rejects for the partition's next chunk, which reserves them against the step's limit.
    /// Returns how many there is room for. Unless that is all of them, none is saved.
    pub async fn save_rejects(&self, held: &Held, rejects: &[Reject], limit: i64) -> Result<usize> {
        let mut rows = Vec::new();
        for reject in rejects {
            let origin = serde_json::to_string(&reject.origin)?;
            let cells = reject.row.to_string();
            rows.push((&reject.place, &reject.cause, origin, cells, reject.digest()));
        }
        let rows = serde_json::to_string(&rows)?;
        let count = rejects.len() as i64;

        let mut link = self.begin().await?;
        let sql = "UPDATE partwise_step SET rejects = rejects + $2 WHERE id = $1 RETURNING rejects";
        let total = link
            .row(sql, args![held.step, count])
            .await?
            .int("rejects")?;
        hold(&mut link, held).await?;
        if total > limit {
            return Ok((limit - (total - count)).max(0) as usize);
        }
        let sql = "INSERT INTO partwise_reject
                       (step, part, seq, place, cause, origin, cells, digest)
                   SELECT $2, $3, $4, value ->> 0, value ->> 1, value ->> 2, value ->> 3,
                          CAST(value ->> 4 AS BIGINT)
                   FROM {each}($1)";
        let sequence = held.checkpoint.sequence + 1;
        link.execute(sql, args![&rows, held.step, held.part, sequence])
            .await?;
        link.commit().await?;
        Ok(rejects.len())
    }

    /// The seal counts once the partition's next chunk has committed.
    pub async fn save_seal(&self, held: &Held, file: &str, seal: u64) -> Result<()> {
        let mut link = self.begin().await?;
        let sql = "INSERT INTO partwise_seal (step, part, seq, file, seal)
                   VALUES ($1, $2, $3, $4, $5)";
        let sequence = held.checkpoint.sequence + 1;
        link.execute(
            sql,
            args![held.step, held.part, sequence, file, seal as i64],
        )
        .await?;
        hold(&mut link, held).await?;
        link.commit().await
    }

    /// Whether the step's rejects are just those that its checkpoints count. A store that has gone
    /// back may have lost some. It may also hold a dead try's again, whose rows a later try wrote.
    pub async fn has_true_rejects(&self, step: StepId) -> Result<bool> {
        // Earlier partitions than a replay's were checked before it, and their rejects are going.
        let sql = "SELECT coalesce(max(replayed_by), 0) AS first FROM partwise_reject
                   WHERE step = $1";
        let first = self.row(sql, args![step]).await?.int("first")?;
        let totals = async |count: &str, digests: &str, table: &str| -> Result<(i64, i64)> {
            let sql = format!(
                "SELECT CAST(coalesce(sum({count}), 0) AS BIGINT) AS rejects,
                        CAST(coalesce(sum({digests}), 0) AS BIGINT) AS digests
                 FROM {table} WHERE step = $1 AND part >= $2"
            );
            let row = self.row(&sql, args![step, first]).await?;
            Ok((row.int("rejects")?, row.int("digests")?))
        };
        let counted = totals("rejected", "reject_digests", "partwise_partition").await?;
        let stored = totals("1", "digest", "partwise_reject").await?;
        Ok(counted == stored)
    }

    /// For a step that has completed, so that every chunk of it has committed.
    pub async fn replayable(&self, step: StepId) -> Result<Replayable> {
        let mut found = Replayable::default();
        let sql = "SELECT id, origin FROM partwise_reject
                   WHERE step = $1 AND id > $2 AND origin <> '[]' ORDER BY id LIMIT $3";
        loop {
            let rows = self
                .rows(sql, args![step, found.through, REJECTS_PER_PAGE])
                .await?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                found.through = row.int("id")?;
                found.origins.push(row.json("origin")?);
            }
        }
        let sql = "SELECT file, seal FROM partwise_seal WHERE step = $1 ORDER BY id";
        for row in self.rows(sql, args![step]).await? {
            found
                .seals
                .insert(row.text("file")?, row.int("seal")? as u64);
        }
        Ok(found)
    }
}
