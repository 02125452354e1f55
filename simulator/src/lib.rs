//! Runs the real coordinator, worker and store SQL in one thread, on a simulated clock, from a seed.
//!
//! A *history* is all that one seed leads to. The seed chooses its `Setup`: a job made of one or two
//! `workloads/`, a laptop or a cluster, and some kinds of faults. Then it has three parts:
//!
//! 1. **The storm.** The `operator` starts a run for each of a few days and sees to them, while the
//!    `nemesis` strikes and an application writes.
//! 2. **The calm.** The faults stop, and every run must come to its end.
//! 3. **The last day.** One more run must complete, and bring everything in step. Then all is pruned.
//!
//! Only `edges/` is simulated: which task runs when, and how calls, messages and files get through.
//! Behind those are real SQLite databases and real files. No part of the protocol is written
//! again here, but `nodes` and `commands` call it as the command line does.
//!
//! The `audit` looks after every commit, and holds what it sees against docs/guarantees.md.
//!
//! To repeat, a history must take nothing from outside its seed: no real time, no thread, and no
//! order of a hash map. A test runs seeds twice to see that this holds.

mod application;
mod audit;
mod commands;
mod edges;
mod faults;
mod history;
mod nemesis;
mod nodes;
mod operator;
mod random;
mod setup;
#[cfg(test)]
mod tests;
mod trace;
mod verdicts;
mod workloads;
mod world;

pub use history::{History, run, workloads_of};
pub use trace::{Detail, Tally};
pub use workloads::workload_names;
