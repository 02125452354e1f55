//! Blocks that partitions leave for the merge.

use super::claims::hold;
use super::link::args;
use super::{Held, Store};
use crate::Result;

pub struct Partial {
    pub id: i64,
    pub stream: usize,
    /// The same for the blocks of one sorted run.
    pub run: (i64, i64, i64),
}

impl Store {
    /// The block counts once the partition's next chunk has committed.
    pub async fn save_partial(
        &self,
        held: &Held,
        spill: i64,
        stream: usize,
        block: &[u8],
    ) -> Result<()> {
        let mut link = self.begin().await?;
        let sql = "INSERT INTO partwise_partial (step, part, seq, spill, stream, block) VALUES ($1, $2, $3, $4, $5, $6)";
        link.execute(
            sql,
            args![
                held.step,
                held.part,
                held.checkpoint.sequence + 1,
                spill,
                stream as i64,
                block
            ],
        )
        .await?;
        // Last, so that a process that freezes in the long upload holds no lock that a successor needs.
        hold(&mut link, held).await?;
        link.commit().await
    }

    /// By partition, and then in the order in which they were saved.
    pub async fn partials(&self, step: i64) -> Result<Vec<Partial>> {
        let sql = "SELECT b.id, b.stream, b.part, b.seq, b.spill FROM partwise_partial b
                   JOIN partwise_partition p ON p.step = b.step AND p.part = b.part WHERE b.step = $1 AND b.seq <= p.seq ORDER BY b.part, b.id";
        let rows = self.link().await?.rows(sql, args![step]).await?;
        let partial = |row: &super::link::StoreRow| {
            let run = (row.int("part")?, row.int("seq")?, row.int("spill")?);
            Ok(Partial {
                id: row.int("id")?,
                stream: row.int("stream")? as usize,
                run,
            })
        };
        rows.iter().map(partial).collect()
    }

    pub async fn block(&self, id: i64) -> Result<Vec<u8>> {
        self.link()
            .await?
            .row(
                "SELECT block FROM partwise_partial WHERE id = $1",
                args![id],
            )
            .await?
            .get("block")
    }

    /// A few at a time, so that heartbeats get their turn.
    pub async fn drop_partials(&self, step: i64) -> Result<()> {
        let sql = "DELETE FROM partwise_partial WHERE id IN (SELECT id FROM partwise_partial WHERE step = $1 LIMIT 64)";
        while self.link().await?.execute(sql, args![step]).await? == 64 {}
        Ok(())
    }
}
