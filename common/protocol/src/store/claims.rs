//! Partitions as their owner sees them. Every write is conditional on the owner's token.

use partwise_base::{Code, Reason, Result};
use partwise_plan::{Cursor, Phase, Scope};

use super::blobs::check_blobs;
use super::link::{Link, StoreRow, args};
use super::pacing::{IS_DUE, end_outage, room_beside};
use super::partitions::{from_pending, update};
use super::processes::alive;
use super::receipts::change_receipts;
use super::splits::record_split;
use super::steps::{error_code, lock_step};
use super::{Process, StepRow, Store};
use crate::receipts::Changes;
use crate::states::Transition;
use crate::{Checkpoint, Counts, Keeper, PartitionId, PartitionState, ProcessId, StepId, Token};

/// A partition that a claim holds.
#[derive(Clone, Debug)]
pub struct Held {
    pub step: StepId,
    pub part: PartitionId,
    pub token: Token,
    pub phase: Phase,
    pub keeper: Keeper,
    /// Running, unless a stopping step has seized it.
    pub(super) state: PartitionState,
    /// Rises with every claim.
    pub attempt: i64,
    yields: i64,
    pub scope: Scope,
    /// How many splits the store has made of the scope.
    pub splits: i64,
    pub checkpoint: Checkpoint,
    /// Tries without progress since the sequence was `tried_from`.
    pub failures: i64,
    tried_from: i64,
    /// Earlier claims whose database sessions may still be open.
    pub stale: Vec<Token>,
    pub last_error: Option<String>,
    pub last_error_code: Option<Code>,
}

/// What a worker asks the store for.
pub struct Wanted<'a> {
    /// As the worker saw it. Nothing is granted if it has moved on since.
    pub step: &'a StepRow,
    pub keeper: Keeper,
    pub choice: Choice<'a>,
}

#[derive(Clone, Copy)]
pub enum Choice<'a> {
    Offered(&'a [PartitionId]),
    /// The step's next partition, if no other slot has answered its request for one yet.
    Requested,
}

/// Matches a partition's row for as long as it is held. Its values are `$1` to `$4`.
pub(super) const IS_HELD: &str = "step = $1 AND part = $2 AND token = $3 AND state = $4";

macro_rules! held_args {
    ($held:expr $(, $more:expr)* $(,)?) => {
        args![$held.step, $held.part, &$held.token, $held.state.word() $(, $more)*]
    };
}
pub(super) use held_args;

pub(super) fn counts(row: &StoreRow) -> Result<Counts> {
    Ok(Counts {
        read: row.int("rows_read")?,
        filtered: row.int("filtered")?,
        rejected: row.int("rejected")?,
        written: row.int("written")?,
        aggregated: row.int("aggregated")?,
        deleted: row.int("deleted")?,
    })
}

impl Held {
    pub(super) fn of(row: &StoreRow, keeper: Keeper) -> Result<Self> {
        let checkpoint = Checkpoint {
            sequence: row.int("seq")?,
            cursor: row.json::<Option<Cursor>>("position")?.unwrap_or_default(),
            counts: counts(row)?,
            reject_digests: row.int("reject_digests")?,
            blobs: row.int("blobs")?,
            ..Checkpoint::default()
        };
        Ok(Self {
            step: StepId(row.int("step")?),
            part: PartitionId(row.int("part")?),
            token: Token(row.text("token")?),
            phase: Phase::from_word(&row.text("phase")?)?,
            keeper,
            state: PartitionState::from_word(&row.text("state")?)?,
            attempt: row.int("attempt")?,
            yields: row.int("yields")?,
            scope: row.json("scope")?,
            splits: row.int("splits")?,
            checkpoint,
            failures: row.int("failures")?,
            tried_from: row.int("tried_from")?,
            stale: row
                .text("stale")?
                .split_whitespace()
                .map(|token| Token(token.into()))
                .collect(),
            last_error: row.get("error")?,
            last_error_code: error_code(row)?,
        })
    }

    /// The attempt as operators count it: taking turns with other work is no new try.
    pub fn try_number(&self) -> i64 {
        self.attempt - self.yields
    }
}

/// Keeps new owners out until the transaction ends.
pub(super) async fn hold(link: &mut Link, held: &Held) -> Result<()> {
    let sql = format!("UPDATE partwise_partition SET ahead = ahead WHERE {IS_HELD}");
    link.must_change(&sql, held_args![held]).await
}

async fn save_checkpoint(
    link: &mut Link,
    held: &Held,
    at: &Checkpoint,
    condition: &str,
) -> Result<()> {
    let sql = format!(
        "UPDATE partwise_partition SET seq = $5, position = $6, rows_read = $7, filtered = $8,
             rejected = $9, written = $10, aggregated = $11, blobs = $12, reject_digests = $13,
                deleted = $14, ahead = 0
         WHERE {IS_HELD} AND {condition}"
    );
    let cursor = serde_json::to_string(&at.cursor)?;
    let Counts {
        read,
        filtered,
        rejected,
        written,
        aggregated,
        deleted,
    } = at.counts;
    let values = held_args![
        held,
        at.sequence,
        &cursor,
        read,
        filtered,
        rejected,
        written,
        aggregated,
        at.blobs,
        at.reject_digests,
        deleted
    ];
    link.must_change(&sql, values).await
}

/// Brings the store's copy of a ledger's checkpoint up to date. The store's own checkpoints are
/// never copied from memory: if the store had gone back, that would hide the loss of their blobs.
pub(super) async fn copy_checkpoint(link: &mut Link, held: &Held) -> Result<()> {
    match held.keeper {
        Keeper::Ledger => save_checkpoint(link, held, &held.checkpoint, "1 = 1").await,
        Keeper::Store => hold(link, held).await,
    }
}

/// The partitions of the choice that `max_running` leaves room for, if the step is as the caller
/// saw it and the caller's lease is alive. The step is locked already.
async fn claimable(
    link: &mut Link,
    process: &ProcessId,
    wanted: &Wanted<'_>,
) -> Result<Vec<PartitionId>> {
    let step = wanted.step;
    // A process whose lease has ended, as after a step of the clock, must renew it first. Until
    // then each claim would be taken back at once, at the cost of an attempt.
    let sql = format!(
        "SELECT {} AS room, s.wants_slot FROM partwise_step s JOIN partwise_run r ON r.id = s.run
         WHERE s.id = $1 AND s.state = 'running' AND s.phase = $2 AND s.plan_id = $3
           AND s.catalogue IS NOT NULL AND r.state = 'running' AND r.revision = $4 AND {}",
        room_beside("1 = 1"),
        alive("$5")
    );
    let phase = step.phase.word();
    let values = args![step.id, phase, step.plan_id(), step.revision, process];
    let Some(row) = link.rows(&sql, values).await?.pop() else {
        return Ok(Vec::new());
    };
    let mut parts = match wanted.choice {
        Choice::Offered(parts) => parts.to_vec(),
        Choice::Requested if row.flag("wants_slot")? => {
            let sql = format!("SELECT part {} LIMIT 1", from_pending(IS_DUE));
            let next = link.rows(&sql, args![step.id]).await?;
            next.iter()
                .map(|row| row.int("part").map(PartitionId))
                .collect::<Result<_>>()?
        }
        Choice::Requested => Vec::new(),
    };
    // Under a limit, partitions are claimed one by one.
    if let Some(room) = row.get::<Option<i64>>("room")? {
        parts.truncate(room.clamp(0, 1) as usize);
    }
    Ok(parts)
}

impl Store {
    /// Takes those of the partitions that are free, in order of their numbers.
    pub async fn claim(
        &self,
        process: &Process,
        token: &Token,
        wanted: &Wanted<'_>,
    ) -> Result<Vec<Held>> {
        let step = wanted.step.id;
        let mut link = self.begin().await?;
        lock_step(&mut link, step).await?;
        let parts = claimable(&mut link, &process.id, wanted).await?;
        // BETWEEN lets the planner use the index, whatever it believes of the list.
        let sql = update(
            Transition::Claim,
            "attempt = attempt + 1, owner = $3, worker = $4, token = $5,
             started = {now}, ended = NULL",
            &format!(
                "step = $2 AND part BETWEEN $6 AND $7 AND {IS_DUE}
                 AND part IN (SELECT CAST(CAST(value AS TEXT) AS BIGINT) FROM {{each}}($1))
                 RETURNING *"
            ),
        );
        let list = serde_json::to_string(&parts)?;
        let least = parts.iter().map(|part| part.0).min();
        let most = parts.iter().map(|part| part.0).max();
        let values = args![&list, step, &process.id, &process.name, token, least, most];
        let rows = link.rows(&sql, values).await?;
        if !rows.is_empty() {
            let sql = "UPDATE partwise_step SET served = {now}, wants_slot = 0,
                           waiting = CASE WHEN outage_since IS NOT NULL THEN waiting END
                       WHERE id = $1";
            link.execute(sql, args![step]).await?;
        }
        link.commit().await?;
        let mut held = rows
            .iter()
            .map(|row| Held::of(row, wanted.keeper))
            .collect::<Result<Vec<_>>>()?;
        held.sort_by_key(|held| held.part);
        Ok(held)
    }

    /// The partitions that a claim still holds.
    pub async fn confirm(&self, step: StepId, token: &Token) -> Result<Vec<PartitionId>> {
        let sql = "SELECT part FROM partwise_partition
                   WHERE step = $1 AND state = 'running' AND token = $2";
        let rows = self.rows(sql, args![step, token]).await?;
        rows.iter()
            .map(|row| row.int("part").map(PartitionId))
            .collect()
    }

    /// Makes the store agree with a partition's true checkpoint: it learns of the splits that only
    /// the ledger knows, and drops what earlier owners saved for chunks that never committed.
    pub async fn adopt(&self, held: &mut Held) -> Result<()> {
        let sequence = held.checkpoint.sequence;
        if sequence > held.tried_from {
            held.failures = 0;
            held.tried_from = sequence;
        }
        let mut link = self.begin().await?;
        lock_step(&mut link, held.step).await?;
        copy_checkpoint(&mut link, held).await?;
        for split in held
            .checkpoint
            .splits
            .clone()
            .iter()
            .skip(held.splits as usize)
        {
            record_split(&mut link, held, &split.at, split.child).await?;
        }
        let sql = format!(
            "UPDATE partwise_partition SET tried_from = seq, stale = '', failures = $5
             WHERE {IS_HELD}"
        );
        link.execute(&sql, held_args![held, held.failures]).await?;

        let beyond = args![held.step, held.part, sequence];
        let delete =
            |table| format!("DELETE FROM {table} WHERE step = $1 AND part = $2 AND seq > $3");
        link.execute(&delete("partwise_partial"), beyond).await?;
        link.execute(&delete("partwise_seal"), beyond).await?;
        let rejects = link.execute(&delete("partwise_reject"), beyond).await?;
        let sql = "UPDATE partwise_step SET rejects = rejects - $2 WHERE id = $1";
        link.execute(sql, args![held.step, rejects as i64]).await?;
        // With a blob gone, no chunk of the partition could ever commit.
        let may_have_blobs = held.keeper == Keeper::Store || held.checkpoint.blobs > 0;
        if may_have_blobs && held.state == PartitionState::Running {
            check_blobs(&mut link, held).await?;
        }
        link.commit().await
    }

    /// The commit of a chunk whose checkpoint the store keeps. It holds only if the store still has
    /// all that the owner saved before: the last checkpoint, every split and every blob.
    pub async fn commit_checkpoint(
        &self,
        held: &Held,
        next: &Checkpoint,
        receipts: Option<&Changes>,
    ) -> Result<()> {
        let condition = format!(
            "seq = $5 - 1 AND splits = {}
             AND $12 = (SELECT count(*) FROM partwise_partial b WHERE b.step = $1 AND b.part = $2)",
            held.splits
        );
        if let Some(receipts) = receipts {
            let mut link = self.begin().await?;
            save_checkpoint(&mut link, held, next, &condition).await?;
            change_receipts(&mut link, receipts).await?;
            link.commit().await?;
            return end_outage(&mut self.link().await?, held.step).await;
        }
        let mut link = self.link().await?;
        save_checkpoint(&mut link, held, next, &condition).await?;
        end_outage(&mut link, held.step).await
    }

    /// `ahead` is how many rows have been read since the checkpoint, and `bytes` how far into its
    /// files the partition has come.
    pub async fn show_progress(&self, held: &Held, ahead: i64, bytes: u64) -> Result<()> {
        let mut link = self.link().await?;
        if bytes > 0 {
            let sql = format!("UPDATE partwise_partition SET bytes_read = $5 WHERE {IS_HELD}");
            link.execute(&sql, held_args![held, bytes as i64]).await?;
        }
        if held.keeper == Keeper::Ledger {
            copy_checkpoint(&mut link, held).await?;
            if held.checkpoint.sequence > held.tried_from {
                end_outage(&mut link, held.step).await?;
            }
            return Ok(());
        }
        let sql = format!("UPDATE partwise_partition SET ahead = $5 WHERE {IS_HELD}");
        link.must_change(&sql, held_args![held, ahead]).await
    }

    pub async fn show_waiting(
        &self,
        process: &ProcessId,
        token: &Token,
        reason: Option<&Reason>,
    ) -> Result<()> {
        let text = reason.map(|reason| reason.text.as_str());
        let wait = reason.map(|reason| reason.wait.word());
        let sql = "UPDATE partwise_partition SET waiting = $3, wait = coalesce($4, wait)
                   WHERE owner = $1 AND state = 'running' AND token = $2";
        self.execute(sql, args![process, token, text, wait])
            .await
            .map(drop)
    }
}
