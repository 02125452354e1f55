//! How many connections a job may have open at once, so that a server or a pool can be sized.

use std::collections::BTreeMap;

use partwise_job::{Job, Step};

/// A slot or a planner that waits for a slow statement asks the server about it, on one more.
const FOR_THE_WATCHDOG: usize = 1;

/// By the name of the database.
pub type Connections = BTreeMap<String, usize>;

fn for_one_slot(step: &Step) -> Connections {
    let paused_by = step.pause_while.as_ref().map(|query| &*query.database);
    let mut connections = Connections::new();
    for name in step.databases().chain(paused_by) {
        *connections.entry(name.into()).or_insert(FOR_THE_WATCHDOG) += 1;
    }
    connections
}

/// Those of a step's slots. `slots` is the number of all workers' together.
pub fn of_step(step: &Step, slots: usize) -> Connections {
    // Slots take turns, and one that has had its turn keeps its sessions for a moment. So
    // `max_running` is no limit here.
    let is_one_task = step.rows().is_none() && step.partitioning().is_none();
    let slots = if is_one_task { 1 } else { slots };
    let mut connections = for_one_slot(step);
    connections.values_mut().for_each(|count| *count *= slots);
    connections
}

/// No more steps than this can run side by side: one of the longest chain, and all others.
fn most_steps_at_once(job: &Job) -> usize {
    let mut depths = vec![0; job.steps.len()];
    for &position in &job.order {
        let before = job.steps[position].after.iter().map(|&it| depths[it]);
        depths[position] = before.max().unwrap_or(0) + 1;
    }
    job.steps.len() + 1 - depths.into_iter().max().unwrap_or(1)
}

/// Those of all slots, and of the coordinator, which plans and closes each step on its own.
pub fn of_job(job: &Job, slots: usize, runs_at_once: usize) -> Connections {
    let mut most = Connections::new();
    for (name, count) in job.steps.iter().flat_map(for_one_slot) {
        let known = most.entry(name).or_default();
        *known = count.max(*known);
    }
    let users = slots + most_steps_at_once(job) * runs_at_once;
    most.values_mut().for_each(|count| *count *= users);
    most
}
