//! One partition, chunk by chunk.

use partwise_base::Result;
use partwise_plan::{Cursor, Scope};
use partwise_protocol::stopwatch::Activity;
use partwise_protocol::{Claim, Parting};
use partwise_sql::Database;
use partwise_sql::ledger::Flush;
use tokio::time::Instant;

use crate::chunk::Chunk;
use crate::pace::{Next, Pace};
use crate::task::{Equipment, Request, Task};
use crate::turns::Turns;

/// Works on the partition in hand. Returns how it is to be handed back, unless it is done.
pub async fn run(
    claim: &mut Claim,
    equipment: &mut Equipment,
    source: Option<&mut Database>,
    pace: &mut Pace,
    turns: &mut Turns,
) -> Result<Option<Parting>> {
    // The cursor runs ahead of the checkpoint while a task holds its rows' sums in memory.
    let mut cursor = claim.held().checkpoint.cursor.clone();
    if cursor == Cursor::Done {
        return Ok(None);
    }
    let mut scope = claim.held().scope.clone();
    let mut task = equipment.task(&scope, source)?;
    // Only a commit shows that the trouble which ended the last try is over.
    let mut must_commit = claim.held().last_error.is_some();
    pace.start_partition();

    while cursor != Cursor::Done {
        turns.keep_slot(task.keeps_slot());
        let rows = match pace.next_chunk(claim, turns).await? {
            Next::Chunk { rows } => rows,
            Next::HandBack(parting) => {
                if cursor != claim.held().checkpoint.cursor {
                    commit(claim, &mut *task, &cursor, Flush::Now).await?;
                }
                return Ok(Some(parting));
            }
        };
        split_if_wanted(claim, &mut *task, pace, &mut scope, &cursor).await?;

        let began = Instant::now();
        let request = Request {
            scope: &scope,
            from: &cursor,
            rows,
            is_limited: pace.is_limited(),
        };
        let mut chunk = Chunk::new(claim, pace.writing());
        // Until the task says otherwise.
        chunk.spend_time_on(Activity::Writing);
        let advance = task.run_chunk(request, &mut chunk).await?;
        cursor = advance.cursor;
        if cursor == Cursor::Done || must_commit || task.is_due() || claim.has_open_blobs() {
            // The store hears of a partition's last checkpoint only when the claim ends, unless
            // the slot reports it while it waits for a rate.
            let is_reported_later = cursor == Cursor::Done && !pace.is_limited();
            let flush = if is_reported_later && task.stays_in_target() && claim.can_share_a_flush()
            {
                Flush::Later
            } else {
                Flush::Now
            };
            commit(claim, &mut *task, &cursor, flush).await?;
            must_commit = false;
        }
        claim.stopwatch.switch_to(Activity::Other);
        pace.chunk_took(claim, turns, advance.rows, began.elapsed(), &cursor)
            .await?;
    }
    Ok(None)
}

async fn commit(
    claim: &mut Claim,
    task: &mut dyn Task,
    cursor: &Cursor,
    flush: Flush,
) -> Result<()> {
    claim.stopwatch.switch_to(Activity::Writing);
    task.flush(&mut Chunk::ending(claim)).await?;
    claim.commit(cursor.clone(), flush).await?;
    task.committed().await
}

/// Cuts the unread half off a slow partition, for a slot that has nothing to do.
async fn split_if_wanted(
    claim: &mut Claim,
    task: &mut dyn Task,
    pace: &mut Pace,
    scope: &mut Scope,
    cursor: &Cursor,
) -> Result<()> {
    let Some(least_rows) = pace.rows_worth_splitting() else {
        return Ok(());
    };
    let Ok(left) = scope.keys_left(cursor) else {
        return Ok(());
    };
    match task
        .middle(&left, least_rows, claim.target.as_mut())
        .await?
    {
        Some(middle) => {
            claim.split(middle).await?;
            *scope = claim.held().scope.clone();
        }
        None => pace.stop_splitting(),
    }
    Ok(())
}
