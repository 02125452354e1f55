//! Rows that were set aside, and the seals of the files that they came from.

use std::collections::BTreeMap;

use partwise_base::Result;
use partwise_data::Value;

use super::claims::hold;
use super::link::{Link, args};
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

/// Drops the rejects of chunks that never committed. The store's copy of the checkpoint must not
/// have been brought up to date yet.
///
/// A store that has gone back may hold a dead try's rejects under a sequence number that a later
/// try committed, and a replay would write those rows twice. So the rejects beyond the store's copy
/// stay only if their digests add up. If true ones go with them, the step fails as it closes.
pub(super) async fn drop_unproven_rejects(link: &mut Link, held: &Held) -> Result<()> {
    let sql = "DELETE FROM partwise_reject WHERE step = $1 AND part = $2
               AND seq > (SELECT seq FROM partwise_partition WHERE step = $1 AND part = $2)
               AND (seq > $3 OR $4 <> (SELECT coalesce(sum(digest), 0) FROM partwise_reject
                                       WHERE step = $1 AND part = $2 AND seq <= $3))";
    let checkpoint = &held.checkpoint;
    let values = args![
        held.step,
        held.part,
        checkpoint.sequence,
        checkpoint.reject_digests
    ];
    let dropped = link.execute(sql, values).await?;
    let sql = "UPDATE partwise_step SET rejects = rejects - $2 WHERE id = $1";
    link.execute(sql, args![held.step, dropped as i64]).await?;
    Ok(())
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

    /// How many of the rejects that a step's partitions have counted are not in the store.
    pub async fn missing_rejects(&self, step: StepId) -> Result<i64> {
        // A replay reads rows that were counted as rejected once already.
        let sql = "SELECT (SELECT CAST(coalesce(sum(rejected - rows_read * replay), 0) AS BIGINT)
                           FROM partwise_partition WHERE step = $1)
                        - (SELECT count(*) FROM partwise_reject
                           WHERE step = $1 AND replayed_by IS NULL) AS missing";
        self.row(sql, args![step]).await?.int("missing")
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
