//! Groups of whole files, of about equal size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use partwise_base::{Result, bail};
use partwise_files::{FileEntry, Pattern};
use partwise_job::Read;
use partwise_plan::{Scope, StepPlan};

/// A partition's list of files is one row in the store.
const MOST_FILES_BY_DEFAULT: u64 = 10_000;

type Weight = fn(&FileEntry) -> u64;

pub(super) fn cut(pattern: &Pattern, plan: &StepPlan, slots: u64) -> Result<Vec<Scope>> {
    let step = plan.step();
    let files = pattern.list()?;
    let read = step.rows().map(|rows| &rows.read);
    if files.is_empty()
        && !read
            .and_then(Read::files)
            .is_some_and(|files| files.allow_empty)
    {
        bail!(
            Permanent[MissingFiles],
            "no file matches {pattern}; if that is fine, set allow_empty = true"
        );
    }
    let lists_paths = matches!(read, Some(Read::Paths(_)));
    let weight: Weight = if lists_paths {
        |_| 1
    } else {
        |file| file.bytes.max(1)
    };
    let total: u64 = files.iter().map(weight).sum();
    let usual = if step.only_aggregates() {
        // About 4 GB each, since each partition adds its own groups to the merge.
        (total >> 32).max(1).next_multiple_of(slots)
    } else {
        slots * 4
    };
    let usual = usual.max(files.len() as u64 / MOST_FILES_BY_DEFAULT);
    let count = super::chosen_count(plan)
        .unwrap_or(usual)
        .min(files.len() as u64) as usize;

    // A file that is written keeps the order of those that are read.
    let keeps_order = lists_paths || step.writes_files() && step.writes_rows();
    let groups = if keeps_order {
        in_order(files, count, weight)
    } else {
        balanced(files, count, weight)
    };
    Ok(groups
        .into_iter()
        .filter(|files| !files.is_empty())
        .map(Scope::Files)
        .collect())
}

/// Neighbours stay together.
fn in_order(files: Vec<FileEntry>, count: usize, weight: Weight) -> Vec<Vec<FileEntry>> {
    let total: u64 = files.iter().map(weight).sum();
    let mut groups = vec![Vec::new(); count];
    let mut before = 0;
    for file in files {
        let middle = before + weight(&file) / 2;
        before += weight(&file);
        let group = u128::from(middle) * count as u128 / u128::from(total);
        groups[group as usize].push(file);
    }
    groups
}

/// The largest file that is left joins the lightest group.
fn balanced(mut files: Vec<FileEntry>, count: usize, weight: Weight) -> Vec<Vec<FileEntry>> {
    let mut groups = vec![Vec::new(); count];
    let mut lightest: BinaryHeap<_> = (0..count).map(|group| Reverse((0, group))).collect();
    files.sort_by_key(|file| Reverse(file.bytes));
    for file in files {
        let Some(Reverse((load, group))) = lightest.pop() else {
            break;
        };
        lightest.push(Reverse((load + weight(&file), group)));
        groups[group].push(file);
    }
    for files in &mut groups {
        files.sort_by(|a: &FileEntry, b| a.name.cmp(&b.name));
    }
    groups
}
