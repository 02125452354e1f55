//! Cuts files into partitions of about equal size: a large file into slices, and small ones into
//! groups.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use partwise_base::{Context, Result, bail};
use partwise_files::{FileEntry, InputFile, Pattern, Slice, check_trailer, in_parallel};
use partwise_job::{Cut, FileFormat, Read, Step};
use partwise_plan::{FileSlice, FileSource, Scope, StepPlan};

/// A partition's list of files is one row in the store.
const MOST_FILES_BY_DEFAULT: u64 = 10_000;
/// A smaller slice is not worth its start, unless the job asks for so many partitions.
const LEAST_SLICE_BYTES: u64 = 8 << 20;
const LEAST_ASKED_SLICE_BYTES: u64 = 1 << 10;
/// Parquet has about so many times the rows of a text file of its size.
const PARQUET_DENSITY: u64 = 8;

pub fn check_any(pattern: &Pattern, files: &[FileEntry], step: &Step) -> Result<()> {
    let set = step.rows().map(|rows| &rows.read).and_then(Read::files);
    let may_be_empty = step.once().is_some() || set.is_some_and(|set| set.allow_empty);
    if files.is_empty() && !may_be_empty {
        bail!(
            Permanent[MissingFiles],
            "no file matches {pattern}; if that is fine, set allow_empty = true"
        );
    }
    Ok(())
}

fn count_for(plan: &StepPlan, files: usize, bytes: u64, slots: u64) -> u64 {
    let step = plan.step();
    let usual = if step.only_aggregates() {
        // About 4 GB each, since each partition adds its own groups to the merge.
        (bytes >> 32).max(1).next_multiple_of(slots)
    } else {
        slots * 4
    };
    // Yesterday's delivery and today's may both be waiting, and today's must win.
    let is_in_order = step.depends_on_order() && step.has_an_inbox();
    let chosen = super::chosen_count(plan).or(is_in_order.then_some(1));
    chosen.unwrap_or(usual.max(files as u64 / MOST_FILES_BY_DEFAULT))
}

pub(super) fn cut_paths(pattern: &Pattern, plan: &StepPlan, slots: u64) -> Result<Vec<Scope>> {
    let files = pattern.list()?;
    check_any(pattern, &files, plan.step())?;
    let count = count_for(plan, files.len(), 0, slots);
    Ok(in_order(files, count, |_| 1)
        .into_iter()
        .map(Scope::Files)
        .collect())
}

fn weight(slice: &FileSlice) -> u64 {
    let bytes = slice.bytes();
    (bytes.end - bytes.start).max(1)
}

/// `files` has each file's slices. One that is whole and has no receipt yet may be cut.
pub async fn cut(
    source: &FileSource,
    files: Vec<Vec<FileSlice>>,
    plan: &StepPlan,
    slots: u64,
) -> Result<Vec<Scope>> {
    let step = plan.step();
    let total: u64 = files.iter().flatten().map(weight).sum();
    let count = count_for(plan, files.len(), total, slots);
    let is_asked = matches!(
        step.partitioning().map(|it| it.cut),
        Some(Cut::Even { count: Some(_) })
    );
    let may_cut = is_asked || !step.depends_on_order();

    let reading = source.reading.clone();
    let folder = source.pattern.base.clone();
    let prepare = move |slices: Vec<FileSlice>| {
        let Some(first) = slices.first() else {
            return Ok(slices);
        };
        let input = InputFile::new(&folder, &first.file);
        check_trailer(&input, &reading).at(|| input.name())?;
        let least = match reading.read.format_of(input.name()) {
            _ if is_asked => LEAST_ASKED_SLICE_BYTES,
            FileFormat::Parquet => LEAST_SLICE_BYTES / PARQUET_DENSITY,
            _ => LEAST_SLICE_BYTES,
        };
        let share = (u128::from(weight(first)) * u128::from(count) / u128::from(total)) as u64;
        let wanted = share.min(weight(first) / least);
        if wanted < 2 || !may_cut || first.receipt.is_some() || input.is_packed() {
            return Ok(slices);
        }
        let cuts = reading
            .format(&input)
            .and_then(|it| it.cuts(&input, &reading, wanted));
        let slice = |slice| FileSlice {
            slice,
            ..first.clone()
        };
        Ok(Slice::between(&cuts.at(|| input.name())?)
            .into_iter()
            .map(slice)
            .collect())
    };
    let slices: Vec<FileSlice> = in_parallel(files, prepare)
        .await?
        .into_iter()
        .flatten()
        .collect();

    // A file that is written keeps the order of those that are read.
    let keeps_order = step.writes_files() && step.writes_rows() || count == 1;
    let groups = match keeps_order {
        true => in_order(slices, count, weight),
        false => balanced(slices, count),
    };
    Ok(groups.into_iter().map(Scope::Slices).collect())
}

/// Neighbours stay together.
fn in_order<T>(items: Vec<T>, count: u64, weight: fn(&T) -> u64) -> Vec<Vec<T>> {
    let count = count.min(items.len() as u64);
    let total: u64 = items.iter().map(weight).sum();
    let mut groups: Vec<Vec<T>> = (0..count).map(|_| Vec::new()).collect();
    let mut before = 0;
    for item in items {
        let middle = before + weight(&item) / 2;
        before += weight(&item);
        let group = u128::from(middle) * u128::from(count) / u128::from(total);
        groups[group as usize].push(item);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// The largest that is left joins the lightest group.
fn balanced(mut slices: Vec<FileSlice>, count: u64) -> Vec<Vec<FileSlice>> {
    let count = count.min(slices.len() as u64) as usize;
    let mut groups = vec![Vec::new(); count];
    let mut lightest: BinaryHeap<_> = (0..count).map(|group| Reverse((0, group))).collect();
    slices.sort_by_key(|slice| Reverse(weight(slice)));
    for slice in slices {
        let Some(Reverse((load, group))) = lightest.pop() else {
            break;
        };
        lightest.push(Reverse((load + weight(&slice), group)));
        groups[group].push(slice);
    }
    let place = |it: &FileSlice| (it.file.name.clone(), it.slice.first_line());
    for slices in &mut groups {
        slices.sort_by_cached_key(place);
    }
    if groups.iter().flatten().any(|it| !it.slice.is_whole()) {
        // So that the partitions of a large file are listed from its top down.
        groups.sort_by_cached_key(|slices| slices.first().map(place));
    }
    groups
}
