//! `resume --rewind`: after a database has lost commits, a run goes on from what it still has.
//!
//! A chunk's rows and its checkpoint are one transaction, so they are lost together, and the ledger
//! says exactly what is missing. The store is set back to that. It is refused wherever doing the
//! lost work again might not give the rows that were lost.

use partwise_base::{Error, Notice, Result, bail, error};
use partwise_job::{Step, When, Work};
use partwise_plan::Phase;
use partwise_protocol::ledger::StepLedger;
use partwise_protocol::store::{Reopening, Rewind, Run, StepRow, Store};
use partwise_protocol::{Keeper, PartitionId, RunId, RunState, StepState};
use partwise_sql::{Database, ledger};

use crate::databases::{self, OtherSource};
use crate::launch::{self, Launch};

/// What a step's ledger has, beside what the store believes.
#[derive(Default)]
struct Loss {
    /// Whether even the step's planning is gone.
    lacks_mark: bool,
    /// The partitions that are behind, each with the number of its splits that the ledger knows.
    behind: Vec<(PartitionId, i64)>,
    lost_phases: Vec<Phase>,
    /// The phases of which any chunk is still there.
    kept_phases: Vec<Phase>,
    /// Whether the store has every partition as completed.
    had_ended: bool,
    /// Whether rows that a replay has written since would be read again by the scan.
    reaches_behind_a_replay: bool,
}

enum Remedy {
    Nothing,
    PlanAnew,
    GoBack(Rewind),
}

fn refusal(step: &Step, why: &str) -> Error {
    error!(Usage, "--rewind: step {} {why}", step.name)
}

async fn find_loss(store: &Store, run: &Run, step: &Step, row: &StepRow) -> Result<Loss> {
    let Some(name) = step.ledger().filter(|_| row.names_its_plan()) else {
        return Ok(Loss::default());
    };
    let mut target = Database::open(&run.job.address(name)?, &Notice::default()).await?;
    // A standby that has not been promoted may only be late.
    ledger::create_if_missing(&mut target).await?;
    let mut ledger = StepLedger {
        target: &mut target,
        run,
        step: row.id,
        name: &row.name,
    };
    let closed = ledger.closed_through().await?;
    let checkpoints = ledger.checkpoints().await?;
    target.close().await;

    let partitions = store.progress_of(row.id).await?;
    let mut loss = Loss {
        lacks_mark: closed.is_none(),
        had_ended: partitions.iter().all(|it| it.is_completed),
        ..Loss::default()
    };
    let has_replay = partitions.iter().any(|it| it.is_replay);
    for known in partitions {
        if Keeper::of(step, known.phase) != Keeper::Ledger {
            continue;
        }
        // Its row has made way for the closed mark, which committed after it.
        if Some(known.part) <= closed {
            loss.kept_phases.push(known.phase);
            continue;
        }
        let kept = checkpoints.get(&known.part);
        let sequence = kept.map_or(0, |it| it.sequence);
        let splits = kept.map_or(0, |it| it.splits.len() as i64);
        if sequence > 0 {
            loss.kept_phases.push(known.phase);
        }
        if sequence < known.sequence || splits < known.splits {
            loss.behind.push((known.part, splits));
            loss.lost_phases.push(known.phase);
            loss.reaches_behind_a_replay |= has_replay && !known.is_replay;
        }
    }
    Ok(loss)
}

async fn remedy(store: &Store, step: &Step, row: &StepRow, loss: Loss) -> Result<Remedy> {
    let name = &step.name;
    let Some(&phase) = loss.lost_phases.iter().min() else {
        return Ok(match loss.lacks_mark {
            true => Remedy::PlanAnew,
            false => Remedy::Nothing,
        });
    };
    if step.is_a_move() {
        return Err(refusal(
            step,
            "has deleted the lost rows from its source. If that has kept the deletes, put the rows \
             back from the old primary or a backup. Then `run --fresh` moves what is left",
        ));
    }
    if loss.had_ended && step.file_read().is_some_and(|read| read.move_to.is_some()) {
        return Err(refusal(
            step,
            "has moved its files away. Put them back; with `once`, `run --fresh` then loads only \
             what is missing",
        ));
    }
    // A mirror that starts over repeats nothing.
    if loss.kept_phases.is_empty() || step.mirrors() {
        return Ok(Remedy::PlanAnew);
    }
    let has_blobs = !step.scans_to_blobs()
        || row.phase == Phase::Scan
        || !loss.had_ended
        || store.has_blobs(row.id).await?;
    let has_later_work = loss.kept_phases.iter().any(|kept| *kept > phase);
    if !has_blobs || has_later_work || loss.reaches_behind_a_replay {
        return Err(refusal(
            step,
            &format!(
                "has lost only a part of what it wrote, and that part cannot be done again \
                 alone. Take its rows out, and use `run --redo {name}`"
            ),
        ));
    }
    Ok(Remedy::GoBack(Rewind {
        step: row.id,
        phase,
        parts: loss.behind,
    }))
}

/// Whether doing it again leaves nothing twice, and doing it has taken nothing away.
fn only_reads(step: &Step) -> bool {
    let is_a_command = matches!(step.work, Work::Command(_));
    step.ledger().is_none() && !is_a_command && !step.has_side_effects() && !step.takes_rows_once()
}

/// For a step that follows one which is set back. It may have read too few rows, or have removed
/// those that must now be read again.
fn remedy_of_follower(step: &Step, row: &StepRow, loss: &Loss) -> Result<Remedy> {
    let has_left_nothing =
        step.ledger().is_some() && loss.kept_phases.is_empty() && !step.has_side_effects();
    if row.layout.is_none() {
        return Ok(Remedy::Nothing);
    }
    if only_reads(step) || has_left_nothing {
        return Ok(Remedy::PlanAnew);
    }
    Err(refusal(
        step,
        "follows a step that has lost commits, and has done work that is still there. Undo both, \
         and use `run --redo` with the earlier one",
    ))
}

pub async fn rewind(store: &Store, id: RunId) -> Result<Launch> {
    let seen = store.run_row(id).await?;
    if !seen.has_ended || seen.state == RunState::Cancelled {
        bail!(
            Usage,
            "--rewind: run {id} is {}, and only a failed or completed run can go back",
            seen.state
        );
    }
    databases::recognize(store, id, None, OtherSource::Accept).await?;
    let run = store.run(id).await?.with_secrets()?;
    let job = run.job.job();
    let rows = store.steps(id).await?;
    // For each step: whether it or one before it is set back, and whether such a one had ended.
    let mut goes_back = vec![false; rows.len()];
    let mut had_ended = vec![false; rows.len()];
    let mut skip = run.skip.clone();
    let mut discard = Vec::new();
    let mut rewinds = Vec::new();
    let mut warnings = Vec::new();
    for &position in &job.order {
        let step = &job.steps[position];
        let row = &rows[position];
        let commits = store.possible_commits(row.id).await?;
        let loss = find_loss(store, &run, step, row).await?;
        let follows_a_loss = step.after.iter().any(|&earlier| goes_back[earlier]);
        let follows_a_lost_end = step.after.iter().any(|&earlier| had_ended[earlier]);
        // A clean-up after a failure has run as it does before any resume. One after what seemed
        // a success may have removed the rows that are needed again.
        let is_affected = match step.when {
            When::Success => follows_a_loss,
            When::Always => follows_a_lost_end,
            When::Failure => false,
        };
        let has_ended = loss.had_ended;
        let of_follower = match is_affected {
            true => remedy_of_follower(step, row, &loss)?,
            false => Remedy::Nothing,
        };
        let remedy = match (remedy(store, step, row, loss).await?, of_follower) {
            (Remedy::Nothing, of_follower) => of_follower,
            (own, _) => own,
        };
        let is_set_back = !matches!(remedy, Remedy::Nothing);
        goes_back[position] = follows_a_loss || is_set_back;
        had_ended[position] = follows_a_lost_end || is_set_back && has_ended;
        // A step may be on that list though it had completed, and must not be left out now.
        if is_set_back && row.state != StepState::Skipped {
            skip.retain(|name| *name != step.name);
        }
        let name = &step.name;
        match remedy {
            Remedy::Nothing => {}
            Remedy::PlanAnew => {
                warnings.push(format!("step {name} starts again"));
                discard.push((row.id, commits));
            }
            Remedy::GoBack(rewind) => {
                let count = rewind.parts.len();
                warnings.push(format!(
                    "step {name} has lost work of {count} partitions, which is done again"
                ));
                clear_fences(&run, step, row).await?;
                rewinds.push(rewind);
            }
        }
    }
    if warnings.is_empty() {
        tracing::warn!("--rewind: no step of run {id} has lost a commit");
        return launch::resume(store, id, None, &[]).await;
    }
    let reopening = Reopening {
        file: &run.job.file,
        skip: &skip,
        discard: &discard,
        replays: &[],
        rewinds: &rewinds,
        redone: &[],
    };
    store.reopen(&seen, reopening).await?;
    Ok(Launch::Continued(id, warnings))
}

/// A later phase's tasks will be made anew, and an empty row from before would shut them out.
async fn clear_fences(run: &Run, step: &Step, row: &StepRow) -> Result<()> {
    let Some(name) = step.ledger() else {
        return Ok(());
    };
    let mut target = Database::open(&run.job.address(name)?, &Notice::default()).await?;
    run.ledger()
        .delete_unused(&mut target, row.id.0, -1)
        .await?;
    target.close().await;
    Ok(())
}
