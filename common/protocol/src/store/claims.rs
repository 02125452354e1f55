//! Partitions as their owner sees them. Every write is conditional on the owner's attempt.

use std::time::Duration;

use super::link::{Link, StoreRow, args};
use super::steps::insert_partitions;
use super::{Process, Store};
use crate::progress::{Checkpoint, Counts, Position, Scope};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Held {
    pub step: i64,
    pub part: i64,
    pub attempt: i64,
    pub scope: Scope,
    pub checkpoint: Checkpoint,
    /// Tries without progress since the sequence was `tried_from`.
    pub failures: i64,
    pub tried_from: i64,
    pub stale: Vec<String>,
    pub last_error: Option<String>,
}

/// Partitions of one step, taken together.
#[derive(Debug)]
pub struct Claim {
    pub token: String,
    pub parts: Vec<Held>,
}

/// What the store says to an owner between two chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub open: bool,
    pub rate: Option<i64>,
    pub hungry: bool,
}

pub enum Ending<'a> {
    Fail(&'a str),
    Retry {
        cause: &'a str,
        failures: i64,
        after: Duration,
    },
}

pub(super) fn checkpoint(row: &StoreRow) -> Result<Checkpoint> {
    let counts = Counts {
        read: row.int("rows_read")?,
        filtered: row.int("filtered")?,
        rejected: row.int("rejected")?,
        written: row.int("written")?,
        aggregated: row.int("aggregated")?,
    };
    Ok(Checkpoint {
        sequence: row.int("seq")?,
        position: row
            .json::<Option<Position>>("position")?
            .unwrap_or_default(),
        counts,
    })
}

pub(super) fn held(row: &StoreRow) -> Result<Held> {
    Ok(Held {
        step: row.int("step")?,
        part: row.int("part")?,
        attempt: row.int("attempt")?,
        scope: row.json("scope")?,
        checkpoint: checkpoint(row)?,
        failures: row.int("failures")?,
        tried_from: row.int("tried_from")?,
        stale: row
            .get::<String>("stale")?
            .split_whitespace()
            .map(String::from)
            .collect(),
        last_error: row.get("error")?,
    })
}

/// Keeps new owners out until the transaction ends. Lock the step first, if at all.
pub(super) async fn hold(link: &mut Link, held: &Held) -> Result<()> {
    let sql = "UPDATE partwise_partition SET ahead = ahead WHERE step = $1 AND part = $2 AND attempt = $3 AND state = 'running'";
    link.must_change(sql, args![held.step, held.part, held.attempt])
        .await
}

pub(super) async fn lock_step(link: &mut Link, step: i64) -> Result<()> {
    link.execute(
        "UPDATE partwise_step SET hungry = hungry WHERE id = $1",
        args![step],
    )
    .await
    .map(drop)
}

/// SQL for what `max_running` leaves beside the running partitions `o` that match. Without a limit it is
/// NULL and counts nothing, or the store's load would grow with the square of the slots.
fn room_beside(others: &str) -> String {
    let most = "coalesce(r.max_running, s.max_running)";
    format!(
        "CASE WHEN {most} IS NOT NULL THEN {most} -
         (SELECT count(*) FROM partwise_partition o WHERE o.step = $1 AND o.state = 'running' AND {others}) END"
    )
}

async fn save(
    link: &mut Link,
    held: &Held,
    at: &Checkpoint,
    ahead: i64,
    condition: &str,
) -> Result<()> {
    let sql = format!(
        "UPDATE partwise_partition SET seq = $4, position = $5, rows_read = $6, filtered = $7, rejected = $8, written = $9,
         aggregated = $10, ahead = $11 WHERE step = $1 AND part = $2 AND attempt = $3 AND {condition}"
    );
    let position = serde_json::to_string(&at.position)?;
    let Counts {
        read,
        filtered,
        rejected,
        written,
        aggregated,
    } = at.counts;
    link.must_change(
        &sql,
        args![
            held.step,
            held.part,
            held.attempt,
            at.sequence,
            &position,
            read,
            filtered,
            rejected,
            written,
            aggregated,
            ahead
        ],
    )
    .await
}

impl Store {
    /// Takes those of the partitions that are free, as far as `max_running` allows.
    pub async fn claim(
        &self,
        process: &Process,
        token: &str,
        step: i64,
        revision: i64,
        parts: &[i64],
    ) -> Result<Claim> {
        let mut link = self.begin().await?;
        lock_step(&mut link, step).await?;
        let sql = format!(
            "SELECT {} AS room FROM partwise_step s JOIN partwise_run r ON r.id = s.run
             WHERE s.id = $1 AND s.state = 'running' AND r.state = 'running' AND r.revision = $2",
            room_beside("1 = 1")
        );
        let room = match link.rows(&sql, args![step, revision]).await?.pop() {
            Some(row) => row
                .get::<Option<i64>>("room")?
                .map_or(parts.len(), |room| room.clamp(0, 1) as usize),
            None => 0,
        };
        let parts = &parts[..room.min(parts.len())];
        let sql = "UPDATE partwise_partition SET state = 'running', attempt = attempt + 1, owner = $3, worker = $4, token = $5,
                   started = {now}, ended = NULL
                   WHERE step = $2 AND part BETWEEN $6 AND $7 AND part IN (SELECT CAST(CAST(value AS TEXT) AS BIGINT) FROM {each}($1))
                   AND state = 'pending' AND not_before <= {now} RETURNING *";
        let list = serde_json::to_string(parts)?;
        let least = parts.iter().min().copied();
        let most = parts.iter().max().copied();
        let rows = link
            .rows(
                sql,
                args![&list, step, &process.id, &process.name, token, least, most],
            )
            .await?;
        if !rows.is_empty() {
            link.execute("UPDATE partwise_step SET waiting = NULL WHERE id = $1 AND outage_since IS NULL AND waiting IS NOT NULL", args![step]).await?;
        }
        link.commit().await?;
        let mut parts = rows.iter().map(held).collect::<Result<Vec<_>>>()?;
        parts.sort_by_key(|held| held.part);
        Ok(Claim {
            token: token.into(),
            parts,
        })
    }

    /// The partitions that a claim still holds.
    pub async fn confirm(&self, step: i64, token: &str) -> Result<Vec<i64>> {
        let sql = "SELECT part FROM partwise_partition WHERE step = $1 AND state = 'running' AND token = $2";
        self.link()
            .await?
            .rows(sql, args![step, token])
            .await?
            .iter()
            .map(|row| row.int("part"))
            .collect()
    }

    /// Records the true checkpoint of a partition that others had before, and drops what they saved beyond it.
    pub async fn adopt(&self, held: &Held) -> Result<()> {
        let mut link = self.begin().await?;
        let at = &held.checkpoint;
        lock_step(&mut link, held.step).await?;
        save(&mut link, held, at, 0, "state <> 'completed'").await?;
        let sql = "UPDATE partwise_partition SET tried_from = seq, stale = '', failures = $3 WHERE step = $1 AND part = $2";
        link.execute(sql, args![held.step, held.part, held.failures])
            .await?;
        let beyond = args![held.step, held.part, at.sequence];
        link.execute(
            "DELETE FROM partwise_partial WHERE step = $1 AND part = $2 AND seq > $3",
            beyond,
        )
        .await?;
        let dropped = link
            .execute(
                "DELETE FROM partwise_reject WHERE step = $1 AND part = $2 AND seq > $3",
                beyond,
            )
            .await?;
        link.execute(
            "UPDATE partwise_step SET rejects = rejects - $2 WHERE id = $1",
            args![held.step, dropped as i64],
        )
        .await?;
        link.commit().await
    }

    /// The commit of a chunk whose step has no target database.
    pub async fn checkpoint(&self, held: &Held, next: &Checkpoint) -> Result<()> {
        save(
            &mut self.link().await?,
            held,
            next,
            0,
            "state = 'running' AND seq = $4 - 1",
        )
        .await
    }

    /// Shows an owner's progress, and ends its step's outage.
    pub async fn show_progress(&self, held: &Held, ahead: i64) -> Result<()> {
        let mut link = self.link().await?;
        save(
            &mut link,
            held,
            &held.checkpoint,
            ahead,
            "state = 'running'",
        )
        .await?;
        end_outage(&mut link, held.step).await
    }

    pub async fn gate(&self, held: &Held, revision: i64) -> Result<Gate> {
        let sql = format!(
            "SELECT s.state AS step, r.state AS run, r.revision, coalesce(r.rate, s.rate) AS rate, s.hungry, {} AS room
             FROM partwise_partition p JOIN partwise_step s ON s.id = p.step JOIN partwise_run r ON r.id = s.run
             WHERE p.step = $1 AND p.part = $2 AND p.attempt = $3 AND p.state = 'running'",
            room_beside("o.part < $2 AND o.token <> p.token")
        );
        let row = self
            .link()
            .await?
            .row(&sql, args![held.step, held.part, held.attempt])
            .await?;
        let running = |column| Ok::<_, Error>(row.get::<String>(column)? == "running");
        let has_room = row.get::<Option<i64>>("room")?.is_none_or(|room| room > 0);
        let open =
            running("step")? && running("run")? && row.int("revision")? == revision && has_room;
        Ok(Gate {
            open,
            rate: row.get("rate")?,
            hungry: row.int("hungry")? > 0,
        })
    }

    /// Books `cost` microseconds of the step's rate, or gives some back. Returns how far off they begin.
    pub async fn reserve(&self, step: i64, cost: i64) -> Result<Duration> {
        let sql = "UPDATE partwise_step SET rate_clock = $2 + CASE WHEN rate_clock > {now} * 1000 OR $2 < 0 THEN rate_clock ELSE {now} * 1000 END
                   WHERE id = $1 RETURNING rate_clock - $2 - {now} * 1000 AS wait";
        Ok(Duration::from_micros(
            self.link()
                .await?
                .row(sql, args![step, cost])
                .await?
                .int("wait")?
                .max(0) as u64,
        ))
    }

    pub async fn show_waiting(
        &self,
        process: &str,
        token: &str,
        reason: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE partwise_partition SET waiting = $3 WHERE owner = $1 AND state = 'running' AND token = $2";
        self.link()
            .await?
            .execute(sql, args![process, token, reason])
            .await
            .map(drop)
    }

    /// Shrinks a partition to `kept` and makes `cut` a new one. False if no slot waits for it any more.
    pub async fn split(&self, held: &Held, kept: &Scope, cut: Scope) -> Result<bool> {
        let mut link = self.begin().await?;
        let wanted = link
            .execute(
                "UPDATE partwise_step SET hungry = hungry - 1 WHERE id = $1 AND hungry > 0",
                args![held.step],
            )
            .await?
            == 1;
        if wanted {
            let sql = "UPDATE partwise_partition SET scope = $4 WHERE step = $1 AND part = $2 AND attempt = $3 AND state = 'running'";
            link.must_change(
                sql,
                args![
                    held.step,
                    held.part,
                    held.attempt,
                    &serde_json::to_string(kept)?
                ],
            )
            .await?;
            let next = next_part(&mut link, held.step).await?;
            insert_partitions(&mut link, held.step, next, &[cut]).await?;
        }
        link.commit().await?;
        Ok(wanted)
    }

    /// Completes partitions, each given with how many milliseconds ago it began and ended.
    pub async fn complete(&self, parts: &[(Held, u64, u64)]) -> Result<()> {
        let Some(((first, ..), (last, ..))) = parts.first().zip(parts.last()) else {
            return Ok(());
        };
        let row = |(held, began, ended): &(Held, u64, u64)| {
            let Checkpoint {
                sequence,
                counts: c,
                ..
            } = &held.checkpoint;
            [
                held.part,
                held.attempt,
                *sequence,
                c.read,
                c.filtered,
                c.rejected,
                c.written,
                c.aggregated,
                *began as i64,
                *ended as i64,
            ]
        };
        let items: String = (0..10)
            .map(|at| format!(", CAST(value ->> {at} AS BIGINT) AS n{at}"))
            .collect();
        let sql = format!(
            "UPDATE partwise_partition SET state = 'completed', position = $5, seq = n2, rows_read = n3, filtered = n4, rejected = n5,
             written = n6, aggregated = n7, started = {{now}} - n8, ended = {{now}} - n9, ahead = 0, waiting = NULL
             FROM (SELECT 0 AS zero{items} FROM {{each}}($1)) AS done
             WHERE step = $2 AND part BETWEEN $3 AND $4 AND part = n0 AND attempt = n1 AND state = 'running'"
        );
        let rows = serde_json::to_string(&parts.iter().map(row).collect::<Vec<_>>())?;
        let mut link = self.link().await?;
        link.execute(
            &sql,
            args![
                &rows,
                first.step,
                first.part,
                last.part,
                &serde_json::to_string(&Position::Done)?
            ],
        )
        .await?;
        end_outage(&mut link, first.step).await
    }

    pub async fn give_up(&self, held: &Held, ending: Ending<'_>) -> Result<()> {
        let (state, cause, failures, after) = match ending {
            Ending::Fail(cause) => ("failed", cause, held.failures + 1, Duration::ZERO),
            Ending::Retry {
                cause,
                failures,
                after,
            } => ("pending", cause, failures, after),
        };
        let mut link = self.link().await?;
        save(&mut link, held, &held.checkpoint, 0, "state = 'running'").await?;
        let sql = "UPDATE partwise_partition SET state = $4, error = $5, failures = $6, tried_from = seq, not_before = {now} + $7,
                   ended = {now}, waiting = NULL, stale = stale || ' ' || token WHERE step = $1 AND part = $2 AND attempt = $3 AND state = 'running'";
        link.must_change(
            sql,
            args![
                held.step,
                held.part,
                held.attempt,
                state,
                cause,
                failures,
                after.as_millis() as i64
            ],
        )
        .await
    }

    /// Frees what is left of a claim, at no cost.
    pub async fn hand_back(&self, process: &str, token: &str) -> Result<()> {
        let sql = "UPDATE partwise_partition SET state = 'pending', waiting = NULL, ahead = 0, stale = stale || ' ' || token
                   WHERE owner = $1 AND state = 'running' AND token = $2";
        self.link()
            .await?
            .execute(sql, args![process, token])
            .await
            .map(drop)
    }

    /// Holds the step's partitions back for a moment. Returns how long its outage has lasted.
    pub async fn note_outage(&self, step: i64, reason: &str, rest: Duration) -> Result<Duration> {
        let sql = "UPDATE partwise_step SET outage_since = coalesce(outage_since, {now}), waiting = $2, not_before = {now} + $3
                   WHERE id = $1 RETURNING {now} - outage_since AS lasted";
        let row = self
            .link()
            .await?
            .row(sql, args![step, reason, rest.as_millis() as i64])
            .await?;
        Ok(Duration::from_millis(row.int("lasted")?.max(0) as u64))
    }
}

async fn end_outage(link: &mut Link, step: i64) -> Result<()> {
    let sql = "UPDATE partwise_step SET outage_since = NULL, waiting = NULL WHERE id = $1 AND outage_since IS NOT NULL";
    link.execute(sql, args![step]).await.map(drop)
}

pub(super) async fn next_part(link: &mut Link, step: i64) -> Result<i64> {
    link.row(
        "SELECT coalesce(max(part), 0) + 1 AS next FROM partwise_partition WHERE step = $1",
        args![step],
    )
    .await?
    .int("next")
}
