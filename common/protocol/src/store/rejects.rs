//! Rows that were set aside, and the seals of the files that they came from.

use std::collections::BTreeMap;

use partwise_base::Result;
use partwise_data::Value;

use super::claims::hold;
use super::link::{StoreRow, args};
use super::{Held, Store};
use crate::{PartitionId, Reject, RunId, StepId};

pub(super) const REJECTS_PER_PAGE: i64 = 5000;

/// A step's rejects that a replay can find again.
#[derive(Default)]
pub struct Replayable {
    pub origins: Vec<Vec<Value>>,
    /// The id of the last of them.
    pub through: i64,
    /// By file.
    pub seals: BTreeMap<String, u64>,
}

/// Of a file, or of the slice of it that a partition has read.
pub struct Seal {
    pub part: PartitionId,
    pub file: String,
    pub first_line: u64,
    pub seal: u64,
    is_of_replay: bool,
}

/// A reject as a file of rejects has it.
pub struct WholeReject {
    pub place: String,
    pub cause: String,
    pub row: String,
}

/// Matches the rejects `j` of the step `$1` whose chunks are known to have committed.
const HAS_COMMITTED: &str = "j.step = $1 AND j.seq <= (
    SELECT seq FROM partwise_partition p WHERE p.step = $1 AND p.part = j.part)";

impl Store {
    /// Oldest first.
    pub async fn seals(&self, step: StepId) -> Result<Vec<Seal>> {
        let sql = "SELECT s.part, s.file, s.first_line, s.seal, p.replay FROM partwise_seal s
                   JOIN partwise_partition p ON p.step = s.step AND p.part = s.part
                   WHERE s.step = $1 ORDER BY s.id";
        let seal = |row: &StoreRow| {
            Ok(Seal {
                part: PartitionId(row.int("part")?),
                file: row.text("file")?,
                first_line: row.int("first_line")? as u64,
                seal: row.int("seal")? as u64,
                is_of_replay: row.flag("replay")?,
            })
        };
        self.rows(sql, args![step])
            .await?
            .iter()
            .map(seal)
            .collect()
    }

    /// In the order of the ids.
    pub async fn whole_rejects(&self, ids: &[i64]) -> Result<Vec<WholeReject>> {
        let sql = "SELECT j.place, j.cause, j.cells, j.whole FROM {each}($1) AS wanted
                   JOIN partwise_reject j ON j.id = CAST(wanted.value ->> 1 AS BIGINT)
                   ORDER BY CAST(wanted.value ->> 0 AS BIGINT)";
        let wanted = serde_json::to_string(&ids.iter().enumerate().collect::<Vec<_>>())?;
        let reject = |row: &StoreRow| {
            Ok(WholeReject {
                place: row.text("place")?,
                cause: row.text("cause")?,
                row: row
                    .json::<Option<String>>("whole")?
                    .unwrap_or(row.text("cells")?),
            })
        };
        self.rows(sql, args![&wanted])
            .await?
            .iter()
            .map(reject)
            .collect()
    }

    pub async fn has_rejects(&self, step: StepId) -> Result<bool> {
        let sql = format!("SELECT j.id FROM partwise_reject j WHERE {HAS_COMMITTED} LIMIT 1");
        Ok(!self.rows(&sql, args![step]).await?.is_empty())
    }

    /// The same step in its job's other runs, where it has rejects. Oldest first.
    pub async fn others_with_rejects(&self, step: StepId) -> Result<Vec<(RunId, StepId)>> {
        let sql = "SELECT s.run, s.id FROM partwise_step own
                   JOIN partwise_run mine ON mine.id = own.run
                   JOIN partwise_run r ON r.job = mine.job
                   JOIN partwise_step s ON s.run = r.id AND s.name = own.name
                   WHERE own.id = $1 AND s.id <> $1
                     AND EXISTS (SELECT 1 FROM partwise_reject j WHERE j.step = s.id)
                   ORDER BY s.run";
        let ids = |row: &StoreRow| Ok((RunId(row.int("run")?), StepId(row.int("id")?)));
        self.rows(sql, args![step]).await?.iter().map(ids).collect()
    }

    /// Saves rejects for the partition's next chunk, which reserves them against the step's limit.
    /// Returns how many there is room for. Unless that is all of them, none is saved.
    pub async fn save_rejects(&self, held: &Held, rejects: &[Reject], limit: i64) -> Result<usize> {
        let mut rows = Vec::new();
        for reject in rejects {
            let origin = serde_json::to_string(&reject.origin)?;
            let cells = reject.row.to_string();
            // As JSON, since it may have a NUL.
            let whole = serde_json::to_string(&reject.whole)?;
            rows.push((
                &reject.place,
                &reject.cause,
                origin,
                cells,
                reject.digest(),
                whole,
                reject.pattern(),
            ));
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
                       (step, part, seq, place, cause, origin, cells, digest, whole, pattern)
                   SELECT $2, $3, $4, value ->> 0, value ->> 1, value ->> 2, value ->> 3,
                          CAST(value ->> 4 AS BIGINT), value ->> 5, value ->> 6
                   FROM {each}($1)";
        let sequence = held.checkpoint.sequence + 1;
        link.execute(sql, args![&rows, held.step, held.part, sequence])
            .await?;
        link.commit().await?;
        Ok(rejects.len())
    }

    /// The seal counts once the partition's next chunk has committed.
    pub async fn save_seal(
        &self,
        held: &Held,
        file: &str,
        first_line: u64,
        seal: u64,
    ) -> Result<()> {
        let mut link = self.begin().await?;
        let sql = "INSERT INTO partwise_seal (step, part, seq, file, first_line, seal)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        let sequence = held.checkpoint.sequence + 1;
        link.execute(
            sql,
            args![
                held.step,
                held.part,
                sequence,
                file,
                first_line as i64,
                seal as i64
            ],
        )
        .await?;
        hold(&mut link, held).await?;
        link.commit().await
    }

    /// Whether the step's rejects are just those that its checkpoints count. A store that has gone
    /// back may have lost some. It may also hold a dead try's again, whose rows a later try wrote.
    pub async fn has_true_rejects(&self, step: StepId) -> Result<bool> {
        // Earlier partitions than a replay's were checked before it, and their rejects are going.
        // After a rewind of a replay that had completed, they have gone, and all were checked.
        let sql = "SELECT coalesce(
                       (SELECT max(replayed_by) FROM partwise_reject WHERE step = $1),
                       (SELECT max(part) + 1 FROM partwise_partition WHERE step = $1 AND replay = 1),
                       0) AS first";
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
        // A file's seal is the sum of its slices', until a replay has read all of it again.
        let mut of_slices = BTreeMap::<String, BTreeMap<u64, u64>>::new();
        for seal in self.seals(step).await? {
            let slices = of_slices.entry(seal.file).or_default();
            if seal.is_of_replay {
                slices.clear();
            }
            slices.insert(seal.first_line, seal.seal);
        }
        for (file, slices) in of_slices {
            found
                .seals
                .insert(file, slices.into_values().fold(0, u64::wrapping_add));
        }
        Ok(found)
    }
}
