//! `rejects --replay`: new partitions that read a run's rejected rows again.
//! Everything that can be checked is checked first, so a replay that cannot start changes nothing.

use std::collections::BTreeMap;

use partwise_base::{Class, Context, Notice, Result, bail, error};
use partwise_data::Value;
use partwise_files::seal::{self, RejectedLines};
use partwise_files::{InputFile, Pattern, check_trailer, stored_name};
use partwise_plan::{FileSource, Scope, Sessions, StepPlan};
use partwise_protocol::ledger::StepLedger;
use partwise_protocol::store::{Reopening, Replay, Replayable, Run, StepRow, Store};
use partwise_protocol::{RunId, RunState, StepState};

use crate::databases::{self, OtherSource};
use crate::inbox;

const KEYS_PER_PARTITION: usize = 500;

#[derive(Default)]
pub struct Replaying {
    /// How many rows will be tried. With none, the run is as it was.
    pub rows: i64,
    /// How many cannot be found again for sure.
    pub left_out: i64,
    pub warnings: Vec<String>,
}

pub async fn replay(store: &Store, id: RunId) -> Result<Replaying> {
    let row = store.run_row(id).await?;
    if !matches!(row.state, RunState::Completed | RunState::Failed) {
        bail!(
            Usage,
            "run {id} is {}; only the rejects of a completed or failed run can be replayed. \
             `partwise rejects {id} --csv` has their rows",
            row.state
        );
    }
    let run = store.run(id).await?.with_secrets()?;
    databases::recognize(store, id, None, OtherSource::Refuse).await?;
    let status = store.status(id).await?;
    let mut replaying = Replaying::default();
    let mut replays = Vec::new();
    let mut compared_anew = Vec::new();
    let mut skip = run.skip.clone();
    for (position, (step, shown)) in store.steps(id).await?.iter().zip(&status.steps).enumerate() {
        if shown.counts.rejected <= 0 {
            continue;
        }
        let name = &step.name;
        let definition = run.job.step(position);
        if definition.compares() {
            // Its rejects do not say which rows are extra now, and comparing again repeats no write.
            compared_anew.push((step.id, store.possible_commits(step.id).await?));
            replaying.rows += shown.counts.rejected;
            skip.retain(|skipped| skipped != name);
            continue;
        }
        if definition.since().is_some() && definition.scans_to_blobs() {
            bail!(
                Usage,
                "step {name} writes aggregates or a file, which a replay cannot add to; fix the \
                 rows so that they lie beyond the mark, and the next run takes them"
            );
        }
        if definition.is_a_move() && definition.scans_to_blobs() {
            bail!(
                Usage,
                "step {name} writes a file, which a replay cannot add to; its rejects are still in \
                 their table, and the next run takes them"
            );
        }
        if definition.replaces_rows() {
            bail!(
                Usage,
                "step {name} replaces all its rows or none; fix them, and run it again"
            );
        }
        if definition.once().is_some() && definition.scans_to_blobs() {
            bail!(
                Usage,
                "step {name} writes aggregates or a file, which a replay cannot add to; take the \
                 rows from `partwise rejects {id} --csv`, and deliver them corrected as a new file"
            );
        }
        if definition.aggregates() && definition.scans_to_target() {
            bail!(
                Usage,
                "step {name} writes rows and their totals, and a replay cannot add to the totals; \
                 fix the rows, take out what the step has written, and use `run --redo {name}`"
            );
        }
        if definition.scans_to_blobs() {
            bail!(
                Usage,
                "step {name} writes aggregates or a file, which a replay cannot add to; fix the \
                 rows and use `run --redo {name}`, or `run --again` for the whole job"
            );
        }
        if step.state != StepState::Completed {
            bail!(
                Usage,
                "step {name} has not completed; `partwise resume {id}` first"
            );
        }
        let rejects = store.replayable(step.id).await?;
        replaying.rows += rejects.origins.len() as i64;
        replaying.left_out += shown.counts.rejected - rejects.origins.len() as i64;
        if !rejects.origins.is_empty() {
            let through = rejects.through;
            let scopes = prepare(
                store,
                &run.seen_by(step),
                position,
                step,
                rejects,
                &mut replaying.warnings,
            )
            .await;
            // It had completed before --skip named it, and would now be skipped in earnest.
            skip.retain(|skipped| skipped != name);
            replays.push(Replay {
                step: step.id,
                scopes: scopes.at(|| format!("step {name}"))?,
                through,
            });
        }
    }
    if !replays.is_empty() || !compared_anew.is_empty() {
        let reopening = Reopening {
            file: &run.job.file,
            skip: &skip,
            discard: &compared_anew,
            replays: &replays,
            rewinds: &[],
            redone: &[],
        };
        match store.reopen(&row, reopening).await {
            Err(cause) if cause.class == Class::Superseded => {
                bail!(
                    Usage,
                    "run {id} was resumed or replayed meanwhile; try again when it has ended"
                )
            }
            outcome => outcome?,
        }
    }
    Ok(replaying)
}

async fn prepare(
    store: &Store,
    run: &Run,
    position: usize,
    row: &StepRow,
    rejects: Replayable,
    warnings: &mut Vec<String>,
) -> Result<Vec<Scope>> {
    let mut sessions = Sessions::open(&run.job, run.job.step(position), &Notice::default()).await?;
    let (plan, _) =
        StepPlan::compile(&run.job, position, row.layout.as_ref(), &mut sessions).await?;
    if let Some(target) = &mut sessions.target {
        let highest = store.highest_part(row.id).await?;
        let mut ledger = StepLedger {
            target,
            run,
            step: row.id,
            name: &row.name,
        };
        let plan_id = row.plan_id().unwrap_or_default();
        ledger.check_replayable(plan_id, highest).await?;
    }
    let Some(source) = plan.file_source() else {
        sessions.close().await;
        let groups = rejects.origins.chunks(KEYS_PER_PARTITION);
        return Ok(groups
            .map(|origins| Scope::Replay(origins.to_vec()))
            .collect());
    };
    let mut scopes = by_file(rejects);
    let mut corrected = Vec::new();
    for scope in &mut scopes {
        for (name, lines) in FileSource::rejected_lines(scope)? {
            let (file, place) = find_corrected(store, &plan, source, row, &name, &lines)
                .await
                .at(|| &name)?;
            if let Scope::Lines { moved_to, .. } = scope {
                *moved_to = place;
            }
            // The line that was rejected may have had its share in the totals, or have been dropped.
            if let Err(cause) = check_trailer(&file, &source.reading) {
                warnings.push(format!("{name}, as it is corrected: {cause}"));
            }
            corrected.push((name.clone(), file));
            if lines.seal_of_rest.is_none() {
                warnings.push(format!(
                    "{name} was loaded without a seal, so only the line before each rejected one \
                     shows that no line has moved"
                ));
            }
        }
    }
    if plan.step().has_an_inbox() && plan.step().depends_on_order() {
        warnings.push(format!(
            "step {}: the replayed rows replace what later files have written for the same keys",
            row.name
        ));
    }
    inbox::note_corrected(store, run, row.id, &plan, corrected, &mut sessions).await?;
    sessions.close().await;
    Ok(scopes)
}

/// The file whose other lines are as they were, with its name in `move_to` if it is there.
async fn find_corrected(
    store: &Store,
    plan: &StepPlan,
    source: &FileSource,
    row: &StepRow,
    name: &str,
    lines: &RejectedLines,
) -> Result<(InputFile, Option<String>)> {
    let verified = async |pattern: &Pattern, name: &str| {
        let gone = || {
            error!(
                Permanent,
                "{} is gone; put it back",
                pattern.base.join(name).display()
            )
        };
        let file = InputFile::new(&pattern.base, &pattern.find(name)?.ok_or_else(gone)?);
        lines.verify(&mut *source.reading.reader(&file)?).await?;
        Result::<_>::Ok(file)
    };
    let moved_to = store.moved_to(row.id, stored_name(name)).await?;
    let Some(moved_to) = moved_to.filter(|_| source.reading.read.move_to.is_some()) else {
        return Ok((verified(&source.pattern, name).await?, None));
    };
    // With `once`, a corrected copy that was delivered again is left in the inbox for this.
    if plan.step().once().is_some()
        && let Ok(file) = verified(&source.pattern, name).await
    {
        return Ok((file, None));
    }
    let new_name = name.replacen(stored_name(name), &moved_to, 1);
    Ok((
        verified(&source.moved(&plan.job)?, &new_name).await?,
        Some(moved_to),
    ))
}

/// One partition for each file, so that each is read a fixed number of times.
fn by_file(rejects: Replayable) -> Vec<Scope> {
    let mut files = BTreeMap::<String, Vec<Vec<Value>>>::new();
    for origin in rejects.origins {
        files.entry(origin[0].to_string()).or_default().push(origin);
    }
    let scope = |(file, origins): (String, Vec<Vec<Value>>)| match rejects
        .seals
        .get(&file)
        .and_then(|seal| sealed_lines(*seal, &origins))
    {
        Some(RejectedLines {
            lines,
            seal_of_rest: Some(seal_of_rest),
        }) => Scope::Lines {
            file,
            lines: lines.into_keys().collect(),
            seal_of_rest,
            moved_to: None,
        },
        _ => Scope::Replay(origins),
    };
    files.into_iter().map(scope).collect()
}

/// `None` if a reject is of format 1, which kept no checksum of the row itself.
pub(crate) fn sealed_lines(mut seal_of_rest: u64, origins: &[Vec<Value>]) -> Option<RejectedLines> {
    let mut lines = BTreeMap::new();
    for origin in origins {
        let [_, Value::Int(line), _, Value::Int(checksum)] = origin[..] else {
            return None;
        };
        seal_of_rest = seal_of_rest.wrapping_sub(seal::share(line as u64, checksum as u32));
        lines.insert(line as u64, 0);
    }
    Some(RejectedLines {
        lines,
        seal_of_rest: Some(seal_of_rest),
    })
}
