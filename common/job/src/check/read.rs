//! The checks of `read` and `partition`.

use super::{At, Checked, check_database, check_query, check_template, file_read};
use crate::MOST_PARTITIONS;
use crate::keys::{JobKeys, PartitionKeys, ReadKeys, StepKeys, listed};

pub(super) fn check_read(job: &JobKeys, step: &StepKeys, read: &ReadKeys, at: &At) -> Checked {
    at.one_of("`read`", keys!(read; table, query, files, paths))?;
    if read.files.is_none() {
        at.none_of(
            keys!(read; encoding, delimiter, decimal, trim, header, null, quote, escape, lines),
            "needs `files`",
        )?;
        at.none_of(
            keys!(read; format, records, sheet, widths, length, trailer, once, move_to, settle),
            "needs `files`",
        )?;
        let columns = [("columns", !read.columns.is_empty())];
        at.none_of(&columns, "needs `files`; for a table, use `select`")?;
    }
    if read.query.is_some() {
        let of_tables = [
            ("select", read.select.is_some()),
            ("where", read.filter.is_some()),
        ];
        at.none_of(
            &of_tables,
            "needs `table` or `files`; put it in the query, or in `process`",
        )?;
    }
    if let Some(pattern) = read.pattern() {
        check_template(job, pattern, at)?;
        return file_read::check_files(job, step, read, at);
    }
    check_database(job, job.source(step), at)?;
    let has_key = step
        .partition
        .as_ref()
        .is_some_and(|partition| partition.by.is_some());
    let cause = "a `query` needs `partition.by`, one of its output columns";
    at.refuse_if(read.query.is_some() && !has_key, cause)?;
    let mut texts = listed(&read.select)
        .iter()
        .chain(&read.filter)
        .chain(&read.query);
    texts.try_for_each(|text| check_query(job, job.source(step), text, at))
}

pub(super) fn check_partition(
    job: &JobKeys,
    step: &StepKeys,
    partition: &PartitionKeys,
    at: &At,
) -> Checked {
    let cuts = keys!(partition; count, size, every)
        .iter()
        .filter(|(_, present)| *present)
        .count();
    at.refuse_if(cuts > 1, "give only one of `count`, `size` and `every`")?;
    let is_outside = partition
        .count
        .is_some_and(|count| !(1..=MOST_PARTITIONS).contains(&count));
    at.key("count")
        .refuse_if(is_outside, format!("`count` is 1 to {MOST_PARTITIONS}"))?;
    at.key("size")
        .refuse_if(partition.size == Some(0), "`size` must be at least 1")?;
    let is_empty = partition.by.as_ref().is_some_and(|by| by.list().is_empty());
    at.key("by").refuse_if(is_empty, "`by` names no column")?;

    let Some(read) = &step.read else {
        at.refuse_if(
            step.sql.is_none(),
            "only steps with `read` or `sql` have partitions",
        )?;
        at.refuse_if(
            partition.table.is_none(),
            "name the `table` that :range walks",
        )?;
        let mut filter = partition.filter.iter();
        return filter.try_for_each(|text| check_query(job, job.source(step), text, at));
    };
    let of_sql = [
        ("table", partition.table.is_some()),
        ("where", partition.filter.is_some()),
    ];
    at.none_of(&of_sql, "goes in `read`")?;
    if read.pattern().is_some() {
        at.none_of(
            keys!(partition; by, size, every),
            "does not apply to files; `count` does",
        )?;
    }
    Ok(())
}
