//! What docs/guarantees.md promises of every job. Each workload adds what it promises of its data.

use std::collections::BTreeMap;

use partwise_protocol::status::{RunStatus, StepStatus};
use partwise_protocol::{RunState, StepState};

use crate::audit::{SeenRun, has_ledger};
use crate::edges::Place;
use crate::faults::Fault;
use crate::nemesis::has_struck;
use crate::setup::Start;
use crate::trace::{reached, violation};
use crate::workloads::{Finding, StepEnd, Workload, expect, files_in};
use crate::world::world;

/// Words of the error that asks a person whether some files were delivered.
pub const NEEDS_A_PERSON: &str = "--published";

fn report(workload: &dyn Workload, finding: Finding) {
    if let Err(text) = finding {
        violation(format_args!("{}: {text}", workload.name()));
    }
}

pub fn has_gone_back() -> bool {
    has_struck(Fault::StoreGoesBack) || has_struck(Fault::TargetGoesBack)
}

pub fn check_invariants() {
    for workload in &world().workloads {
        report(&**workload, workload.check_always());
    }
}

/// A process must not tell of a rollback that has not happened, since its advice is to undo work.
pub fn check_blame(log: &str) {
    let blames_store = log.contains("gone back in time, as after a restore");
    let blames_target = log.contains("If it has lost commits");
    // To a store that has gone back, a target may seem to have.
    if blames_store && !has_struck(Fault::StoreGoesBack) || blames_target && !has_gone_back() {
        violation(format_args!("that has not gone back, and yet: {log}"));
    }
}

/// A chunk has committed. Once a successor has fenced a partition, no earlier owner may.
pub fn check_owner(committer: &str, fenced_by: Option<&str>) {
    if let Some(successor) = fenced_by.filter(|name| *name != committer) {
        violation(format_args!(
            "{committer} has committed after the fence of {successor}"
        ));
    }
}

/// A chunk has committed to a step of a run, or a file has got its name.
pub fn check_may_commit(run: &str, step: Option<i64>, what: &str) {
    // Then the store does not know of every owner, and cannot shut it out.
    if world().audit.set_back.borrow().iter().any(|it| it == run) {
        return;
    }
    let open_steps = Place::Store.rows(
        "SELECT r.uuid, s.id FROM partwise_step s JOIN partwise_run r ON r.id = s.run
         WHERE s.state IN ('pending', 'running', 'stopping') OR s.unfenced IS NOT NULL
            OR s.warnings LIKE '%might still publish%'",
    );
    let is_its_step = |row: &String| match step {
        Some(step) => *row == format!("{run},{step}"),
        None => row.starts_with(run),
    };
    if !open_steps.iter().any(is_its_step) && !was_warned_of(run, step) {
        violation(format_args!("a step that has ended has committed {what}"));
    }
}

fn is_unfenced(step: &StepStatus) -> bool {
    let says = |words| step.warnings.iter().any(|it| it.contains(words));
    says("could not be fenced") || says("might still publish")
}

/// At the last end of its run, which may have been pruned since.
fn was_warned_of(run: &str, step: Option<i64>) -> bool {
    let world = world();
    let ends = world.audit.ends.borrow();
    let last = ends.iter().rfind(|(uuid, _)| uuid == run);
    let mut steps = last.into_iter().flat_map(|(_, status)| &status.steps);
    steps.any(|it| step.is_none_or(|step| step == it.id.0) && is_unfenced(it))
}

/// No more runs are active than `overlap` and `at_once` allow.
pub fn check_turns(runs: &[SeenRun]) {
    let setup = &world().setup;
    let mut active = BTreeMap::<i64, i64>::new();
    for run in runs.iter().filter(|run| run.is_active) {
        *active.entry(run.set).or_default() += 1;
    }
    for (set, count) in active {
        let most = match (set, setup.overlap) {
            (0, true) => i64::MAX,
            (0, false) => 1,
            _ => setup.at_once,
        };
        if count > most {
            violation(format_args!("{count} runs are active, and {most} may be"));
        }
    }
}

/// Whether the faults so far are a reason to fail with this error.
fn is_explained(error: &str) -> bool {
    let says = |words: &str| error.contains(words);
    let says_any = |list: &[&str]| list.iter().any(|words| error.contains(words));
    let setup = &world().setup;
    let runs_may_meet = setup.days > 1 || has_gone_back();
    // A schedule's next day comes by a step of the clock.
    let has_clock_stepped =
        has_struck(Fault::ClockStep) || matches!(setup.start, Start::Schedule { .. });
    // Nearly any fault can cost a process its lease, or a try its draft.
    let has_any_struck = world().trace.tally.borrow().all_faults() > 0 || has_clock_stepped;
    let of_any_fault = [
        "attempts without progress: its process",
        "attempts without progress: the state store is unreachable",
        "attempts without progress: cannot connect",
        "another connection holds the lock",
        "the connection is broken",
        "its hidden draft has been removed",
        NEEDS_A_PERSON,
    ];
    let of_another_run = [
        "another run",
        "meanwhile; run again",
        "is giving its files their names",
        "the file is gone",
        ".csv: No such file",
        "the file changed while it was read",
    ];
    let of_the_store = [
        "gone back in time",
        "so the merge would be wrong",
        "is missing; --scratch",
        "this step has not published it",
    ];
    let of_the_target = [
        "If it has lost commits",
        "no such table: partwise_checkpoint",
        "two partitions have got the number",
    ];
    says_any(&of_any_fault) && has_any_struck
        || says("the storage has failed") && has_struck(Fault::StorageError)
        || says_any(&of_another_run) && runs_may_meet
        || says_any(&of_the_store) && has_struck(Fault::StoreGoesBack)
        || says_any(&of_the_target) && has_gone_back()
        || says("Gave up after retry_for") && has_clock_stepped
}

pub fn judge_end(run: &SeenRun, status: &RunStatus) {
    reached(match run.state {
        RunState::Completed => "runs completed",
        RunState::Failed => "runs failed",
        _ => "runs cancelled",
    });
    for (workload, step) in world().workloads.iter().zip(&status.steps) {
        if let Some(error) = step.error.as_ref().filter(|it| !is_explained(it)) {
            violation(format_args!("no fault explains this failure: {error}"));
        }
        if run.state == RunState::Completed && step.state != StepState::Completed {
            violation(format_args!("step {} is {}", step.name, step.state));
        }
        let partitions = step.partitions;
        if step.state == StepState::Completed && partitions.completed < partitions.total {
            violation(format_args!(
                "step {} has completed with {partitions:?}",
                step.name
            ));
        }
        let sql = format!(
            "SELECT coalesce(sum(splits), 0) FROM partwise_partition WHERE step = {}",
            step.id
        );
        if Place::Store.number(&sql) > 0 {
            reached("steps with a split");
        }
        // A run that does not complete never looks for what its target has lost.
        let may_have_lost = run.state != RunState::Completed && has_struck(Fault::TargetGoesBack);
        let is_completed = step.state == StepState::Completed && !may_have_lost;
        let end = StepEnd {
            day: &run.day,
            id: step.id,
            is_completed,
            counts: (is_completed || !has_gone_back() && !is_unfenced(step)).then_some(step.counts),
        };
        report(&**workload, workload.check_end(&end));
    }
}

/// Each end of a run has been told, and none under two keys.
pub fn check_notifications() {
    let world = world();
    let news = |day: &str, state: RunState| format!("{day} {state}");
    let mut heard: Vec<String> = world.webhook.heard.borrow().values().cloned().collect();
    heard.sort();
    // A firing that faults keep from making its run for long is told of too, without a day.
    if world.trace.tally.borrow().all_faults() > 0 {
        heard.retain(|text| *text != news("", RunState::Failed));
    }
    if has_struck(Fault::StoreGoesBack) {
        for run in world.audit.runs() {
            let news = news(&run.day, run.state);
            if run.state != RunState::Cancelled && !heard.contains(&news) {
                violation(format_args!("nobody was told of {news}"));
            }
        }
        return;
    }
    let ends = world.audit.ends.borrow();
    let told = ends.iter().filter(|it| it.1.state != RunState::Cancelled);
    let mut due: Vec<String> = told
        .map(|(_, end)| news(end.params["day"].as_str().unwrap_or_default(), end.state))
        .collect();
    due.sort();
    if let Err(text) = expect("the notifications", heard, due) {
        violation(text);
    }
}

/// After the last day's run.
pub fn check_in_step() {
    let world = world();
    let ends = world.audit.ends.borrow();
    let last_ends: BTreeMap<_, _> = ends.iter().map(|(uuid, end)| (uuid, end)).collect();
    for (position, workload) in world.workloads.iter().enumerate() {
        let steps = || last_ends.values().map(|end| &end.steps[position]);
        let is_exact = !has_gone_back() && !steps().any(is_unfenced);
        let written = is_exact.then(|| steps().map(|step| step.counts.written).sum());
        report(&**workload, workload.check_last(written));
    }
    let blobs = "SELECT count(*) FROM partwise_partial b JOIN partwise_step s ON s.id = b.step
                 JOIN partwise_run r ON r.id = s.run WHERE r.pruning = 0";
    // A store may lose their removal and keep the end of their run. They go with `prune` then.
    if Place::Store.number(blobs) > 0 && !has_struck(Fault::StoreGoesBack) {
        violation("every run has ended for good, and the store still has blobs");
    }
}

/// After everything has been pruned.
pub fn check_nothing_is_left() {
    let tables = [
        "run",
        "step",
        "partition",
        "reject",
        "partial",
        "seal",
        "file",
        "database",
        "member",
        "clock",
        "timesheet",
        "notification",
    ];
    for table in tables {
        if Place::Store.number(&format!("SELECT count(*) FROM partwise_{table}")) > 0 {
            violation(format_args!("rows are left in partwise_{table}"));
        }
    }
    // What a store has forgotten, it cannot clean up.
    if has_struck(Fault::StoreGoesBack) {
        return;
    }
    // A `prune` that cannot reach a ledger warns that its marks stay, and a process that wakes after
    // its run was pruned makes an empty row before it finds that out.
    let least_sequence = i64::from(has_struck(Fault::Prune));
    for place in [Place::App, Place::Other] {
        let sql = format!(
            "SELECT run, step, part, seq, progress FROM partwise_checkpoint
             WHERE run <> job_identity AND seq >= {least_sequence}
                OR store IN ('open', 'in doubt', 'withdrawn', 'marker')"
        );
        if let Some(row) = has_ledger(place).then(|| place.rows(&sql).pop()).flatten() {
            violation(format_args!("the ledger of {place} still has {row}"));
        }
    }
    for (path, _) in files_in("") {
        if path.ends_with(".partial") || path.starts_with("scratch/") {
            violation(format_args!("{path} is left"));
        }
    }
}
