//! The checks of `read` and `partition`.

use super::{At, Checked, check_database, check_delimiter, check_query, check_template};
use crate::keys::{JobKeys, PartitionKeys, ReadKeys, StepKeys, listed};
use crate::{Charset, FileColumn, HeaderPlace, MOST_PARTITIONS, Type};

pub(super) fn check_read(job: &JobKeys, step: &StepKeys, read: &ReadKeys, at: &At) -> Checked {
    at.one_of("`read`", keys!(read; table, query, files, paths))?;
    if read.files.is_none() {
        at.none_of(
            keys!(read; encoding, delimiter, decimal, trim, header, null, quote, escape, lines),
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
        return check_files(read, at);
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

fn check_files(read: &ReadKeys, at: &At) -> Checked {
    Charset::named(read.encoding.as_deref()).map_err(|error| at.key("encoding").fault(error))?;
    check_delimiter(read.delimiter, at)?;
    let is_mark = matches!(read.decimal, None | Some('.' | ','));
    at.key("decimal")
        .refuse_if(!is_mark, "`decimal` is \".\" or \",\"")?;
    let is_unfit = |mark: char| !mark.is_ascii_punctuation() || "\",;|".contains(mark);
    at.key("escape").refuse_if(
        read.escape
            .is_some_and(|mark| is_unfit(mark) || read.delimiter == Some(mark)),
        "`escape` is one ASCII mark, usually '\\', other than a separator or a quote; a doubled \
         quote needs none",
    )?;
    if let Some(Err(error)) = read.lines.as_deref().map(regex::Regex::new) {
        return Err(at
            .key("lines")
            .fault(format!("`lines` is not a pattern: {error}")));
    }
    for (name, column) in &read.columns {
        check_column(read, column, &at.key("columns").key(name))?;
    }
    let has_no_names = read.header == Some(false) && read.columns.is_empty();
    at.key("header")
        .refuse_if(has_no_names, "`header = false` needs `columns`")
}

fn check_column(read: &ReadKeys, column: &FileColumn, at: &At) -> Checked {
    let has_position = matches!(column.from, Some(HeaderPlace::Position(_)));
    let cause = "with `header = false`, `from` is a position, counted from 1";
    at.refuse_if(read.header == Some(false) && !has_position, cause)?;
    let is_time = matches!(column.kind, Type::Date | Type::Timestamp);
    let cause = "`format` needs `type = \"date\"` or \"timestamp\"";
    at.refuse_if(column.format.is_some() && !is_time, cause)?;
    if let Some(Err(error)) = column.keep.as_deref().map(regex::Regex::new) {
        return Err(at.fault(format!("`keep` is not a pattern: {error}")));
    }
    Ok(())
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
