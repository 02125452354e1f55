//! Groups of whole files, of about equal size.

use partwise_common::files::Pattern;
use partwise_common::job::Step;
use partwise_common::progress::{FileEntry, Scope};
use partwise_common::{Result, bail};

/// A partition's list of files is one row in the store.
const MOST_FILES_BY_DEFAULT: u64 = 10_000;

pub(super) fn cut(pattern: &Pattern, step: &Step, slots: u64) -> Result<Vec<Scope>> {
    let files = pattern.list()?;
    let Some(read) = step
        .read
        .as_ref()
        .filter(|read| !files.is_empty() || read.allow_empty)
    else {
        bail!(
            Permanent,
            "no file matches {pattern}; if that is fine, set allow_empty = true"
        );
    };
    let weight = |file: &FileEntry| {
        if read.paths.is_some() {
            1
        } else {
            file.bytes.max(1)
        }
    };
    let total: u64 = files.iter().map(weight).sum();
    let chosen = step
        .partition
        .as_ref()
        .and_then(|partition| partition.count);
    let usual = if step.aggregates() {
        (total >> 32).max(1).next_multiple_of(slots)
    } else {
        slots * 4
    };
    let count = chosen
        .unwrap_or(usual.max(files.len() as u64 / MOST_FILES_BY_DEFAULT))
        .min(files.len() as u64);
    let mut groups = vec![Vec::new(); count as usize];
    if step
        .write
        .iter()
        .any(|write| write.file.is_some() && !write.aggregates())
        || read.paths.is_some()
    {
        // Neighbours stay together, so that a file that is written keeps the order of those that are read.
        let mut before = 0;
        for file in files {
            let middle = before + weight(&file) / 2;
            before += weight(&file);
            groups[(u128::from(middle) * u128::from(count) / u128::from(total)) as usize]
                .push(file);
        }
    } else {
        let mut lightest: std::collections::BinaryHeap<_> = (0..groups.len())
            .map(|group| std::cmp::Reverse((0, group)))
            .collect();
        let mut files = files;
        files.sort_by_key(|file| std::cmp::Reverse(file.bytes));
        for file in files {
            let Some(mut group) = lightest.peek_mut() else {
                break;
            };
            group.0.0 += weight(&file);
            groups[group.0.1].push(file);
        }
        groups
            .iter_mut()
            .for_each(|files: &mut Vec<FileEntry>| files.sort_by(|a, b| a.name.cmp(&b.name)));
    }
    Ok(groups
        .into_iter()
        .filter(|files| !files.is_empty())
        .map(Scope::Files)
        .collect())
}
