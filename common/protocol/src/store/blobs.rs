//! Blobs: what a scan leaves in the store for a later phase. Each is a block of a sorted run of
//! groups, or a piece of a file.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use partwise_base::{Error, Result, error};
use partwise_data::aggregate::Summary;

use super::claims::{copy_checkpoint, hold};
use super::link::{Link, StoreRow, args};
use super::{Held, Store};
use crate::{Keeper, PartitionId, RunId, StepId};

/// A few at a time, so that heartbeats get their turn.
const DROPPED_AT_ONCE: u64 = 64;
/// Less free space than this is not worth rewriting a SQLite file for.
const WORTH_SHRINKING_BYTES: i64 = 4 << 20;

pub struct NewBlob {
    /// Which of the step's outputs, or of their `count(distinct x)`s, it belongs to.
    pub stream: usize,
    /// The same for the blocks of one sorted run, within one chunk.
    pub spill: i64,
    pub bytes: Vec<u8>,
    pub summary: Summary,
}

pub struct BlobRef {
    id: i64,
    checksum: Option<i64>,
    /// Its name in the run's scratch folder, if it is kept there.
    location: Option<String>,
    step: StepId,
    pub part: PartitionId,
    pub stream: usize,
    /// The same for the blocks of one sorted run.
    pub sorted_run: (PartitionId, i64, i64),
    pub summary: Summary,
}

impl BlobRef {
    fn of(row: &StoreRow) -> Result<Self> {
        let part = PartitionId(row.int("part")?);
        Ok(Self {
            id: row.int("id")?,
            checksum: row.get("checksum")?,
            location: row.get("location")?,
            step: StepId(row.int("step")?),
            part,
            stream: row.int("stream")? as usize,
            sorted_run: (part, row.int("seq")?, row.int("spill")?),
            summary: Summary {
                groups: row.int("group_count")? as u64,
                samples: row.json("samples")?,
            },
        })
    }
}

fn lacks_input(part: PartitionId, what: &str) -> Error {
    error!(
        Permanent[LostPartials],
        "the state store has {what} the results of partition {part}, so the merge would be wrong. \
         Run again to read the source anew; if that is refused or ends the same way, take out what \
         the step has written, and start over with --fresh"
    )
}

fn compare_counts(part: PartitionId, found: i64, counted: i64) -> Result<()> {
    match found.cmp(&counted) {
        Ordering::Less => Err(lacks_input(part, "lost some of")),
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(lacks_input(part, "more than")),
    }
}

/// Fails unless a partition has just the blobs that its checkpoint counts.
pub(super) async fn check_blobs(link: &mut Link, held: &Held) -> Result<()> {
    let sql = "SELECT count(*) AS found, CAST(coalesce(sum(checksum), 0) AS BIGINT) AS digests
               FROM partwise_partial WHERE step = $1 AND part = $2";
    let row = link.row(sql, args![held.step, held.part]).await?;
    compare_counts(held.part, row.int("found")?, held.checkpoint.blobs)?;
    if held.keeper == Keeper::Ledger && row.int("digests")? != held.checkpoint.blob_digests {
        return Err(lacks_input(held.part, "lost some of"));
    }
    Ok(())
}

impl Store {
    /// The blob counts once the partition's next chunk has committed. Returns its checksum.
    pub async fn save_blob(&self, held: &Held, blob: &NewBlob) -> Result<i64> {
        let sql = "INSERT INTO partwise_partial
                       (step, part, seq, spill, stream, block, checksum, group_count, samples,
                        location)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
        // Before its row, so that every row has its blob.
        let location = self.put_in_scratch(held.step, &blob.bytes).await?;
        let block = if location.is_some() {
            &[][..]
        } else {
            &blob.bytes[..]
        };
        let checksum = i64::from(crc32fast::hash(&blob.bytes));
        let samples = serde_json::to_string(&blob.summary.samples)?;
        let values = args![
            held.step,
            held.part,
            held.checkpoint.sequence + 1,
            blob.spill,
            blob.stream as i64,
            block,
            checksum,
            blob.summary.groups as i64,
            &samples,
            location.as_deref(),
        ];
        let mut link = self.begin().await?;
        link.execute(sql, values).await?;
        // Last, so that a process that freezes in the long upload holds no lock that matters.
        hold(&mut link, held).await?;
        link.commit().await?;
        Ok(checksum)
    }

    /// Before a partition whose checkpoint is in the ledger completes: fails unless the store has
    /// just its blobs, and else notes their number for the merge.
    pub async fn vouch_for_blobs(&self, held: &Held) -> Result<()> {
        let mut link = self.begin().await?;
        copy_checkpoint(&mut link, held).await?;
        check_blobs(&mut link, held).await?;
        link.commit().await
    }

    /// All of a step's blobs: by partition, and then in the order in which they were saved.
    /// It fails unless the scan is complete, and each partition has the blobs that it counted.
    pub async fn proven_blobs(&self, step: StepId) -> Result<Vec<BlobRef>> {
        let sql = "SELECT b.id, b.checksum, b.part, b.seq, b.spill, b.stream, b.group_count,
                          b.samples, b.step, b.location
                   FROM partwise_partial b
                   JOIN partwise_partition p ON p.step = b.step AND p.part = b.part
                   WHERE b.step = $1 AND b.seq <= p.seq ORDER BY b.part, b.id";
        let rows = self.rows(sql, args![step]).await?;
        let blobs = rows.iter().map(BlobRef::of).collect::<Result<Vec<_>>>()?;
        let by_partition = blobs.chunk_by(|a, b| a.part == b.part);
        let mut found: BTreeMap<_, _> = by_partition
            .map(|some| (some[0].part, some.len()))
            .collect();

        let sql = "SELECT part, state, blobs FROM partwise_partition
                   WHERE step = $1 AND phase = 'scan' AND (blobs > 0 OR state <> 'completed')";
        for row in self.rows(sql, args![step]).await? {
            let part = PartitionId(row.int("part")?);
            let count = found.remove(&part).unwrap_or(0) as i64;
            if row.text("state")? != "completed" {
                return Err(lacks_input(part, "lost some of"));
            }
            compare_counts(part, count, row.int("blobs")?)?;
        }
        match found.into_keys().next() {
            Some(part) => Err(lacks_input(part, "more than")),
            None => Ok(blobs),
        }
    }

    pub async fn has_blobs(&self, step: StepId) -> Result<bool> {
        let sql = "SELECT id FROM partwise_partial WHERE step = $1 LIMIT 1";
        Ok(!self.rows(sql, args![step]).await?.is_empty())
    }

    pub async fn read_blob(&self, blob: &BlobRef) -> Result<Vec<u8>> {
        let bytes = match &blob.location {
            Some(name) => self.get_from_scratch(blob.step, name).await?,
            None => {
                let sql = "SELECT block FROM partwise_partial WHERE id = $1";
                let row = self.rows(sql, args![blob.id]).await?.pop();
                row.ok_or_else(|| lacks_input(blob.part, "lost some of"))?
                    .get("block")?
            }
        };
        if blob
            .checksum
            .is_some_and(|saved| saved != i64::from(crc32fast::hash(&bytes)))
        {
            return Err(lacks_input(blob.part, "damaged"));
        }
        Ok(bytes)
    }

    /// Drops the blobs that nothing can need any more: those of the run's completed steps, or all
    /// of them if it is cancelled.
    pub async fn drop_spent_blobs(&self, run: RunId) -> Result<()> {
        let sql = "DELETE FROM partwise_partial WHERE id IN (
                       SELECT b.id FROM partwise_run r JOIN partwise_step s ON s.run = r.id
                       JOIN partwise_partial b ON b.step = s.id
                       WHERE r.id = $1 AND (s.state = 'completed' OR r.state = 'cancelled')
                       LIMIT $2)";
        while self
            .execute(sql, args![run, DROPPED_AT_ONCE as i64])
            .await?
            == DROPPED_AT_ONCE
        {}
        Ok(())
    }

    /// Gives a SQLite store's free space back to the disk. PostgreSQL sees to that by itself.
    pub async fn shrink(&self) -> Result<()> {
        if self.file().is_none() {
            return Ok(());
        }
        let sql = "SELECT freelist_count * page_size AS free, page_count * page_size AS size
                   FROM pragma_freelist_count, pragma_page_count, pragma_page_size";
        let row = self.row(sql, &[]).await?;
        // It rewrites all that is in use, while every other process waits.
        if row.int("free")? > WORTH_SHRINKING_BYTES.max(row.int("size")? / 2) {
            self.execute("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)", &[])
                .await?;
        }
        Ok(())
    }
}
