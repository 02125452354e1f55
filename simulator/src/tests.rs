//! The fixed seeds that every test run tries.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::faults::Fault;
use crate::{Detail, Tally, run, workloads, workloads_of};

fn pass(seeds: impl Iterator<Item = u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let history = run(seed, Detail::Events);
        assert!(history.violation.is_none(), "{}", history.report());
        tally.add(&history.tally);
    }
    tally
}

#[test]
fn the_first_seeds_pass_with_every_workload_and_every_fault() {
    const SEEDS: Range<u64> = 0..100;
    let tally = pass(SEEDS);
    let missing = |fault: &&Fault| !tally.faults.contains_key(fault.word());
    let missing: Vec<&Fault> = Fault::ALL.iter().filter(missing).collect();
    assert!(missing.is_empty(), "{missing:?}");
    for what in ["runs failed", "runs cancelled", "steps with a split"] {
        assert!(tally.reached.contains_key(what), "{what}");
    }
    let tried: BTreeSet<_> = SEEDS.flat_map(workloads_of).collect();
    assert_eq!(tried.len(), workloads::ALL.len());
}

/// `scripts/mutants` tells when a change has given one of these seeds another history.
#[test]
fn the_seeds_that_have_found_a_fault_pass() {
    let lines = include_str!("../mutants.toml").lines();
    let seeds = lines.filter_map(|line| line.strip_prefix("seed = "));
    let tally = pass(seeds.map(|seed| seed.parse().unwrap()));
    assert!(tally.all_faults() > 0);
}

#[test]
fn a_seed_gives_the_same_trace_whatever_ran_before_it() {
    let trace = |seed| run(seed, Detail::Calls).trace;
    let mut seen = BTreeSet::new();
    let has_a_new_workload = |seed: &u64| seen.insert(workloads_of(*seed)[0]);
    let seeds = (1000..)
        .filter(has_a_new_workload)
        .take(workloads::ALL.len());
    let seeds: Vec<u64> = seeds.collect();
    let forwards: Vec<_> = seeds.iter().copied().map(trace).collect();
    // Another thread has another store, and other keys in its hash maps.
    let backwards = std::thread::spawn(move || Vec::from_iter(seeds.into_iter().rev().map(trace)));
    for (first, second) in forwards.iter().zip(backwards.join().unwrap().iter().rev()) {
        assert!(first.len() > 100, "{first:#?}");
        for (line, again) in first.iter().zip(second) {
            assert_eq!(line, again, "in the history of {}", first[0]);
        }
        assert_eq!(first.len(), second.len());
    }
    assert_ne!(forwards[0], forwards[1]);
}
