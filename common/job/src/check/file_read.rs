//! The checks of a `read` of files.

use partwise_base::suggest;

use super::{At, Checked, check_delimiter, check_output_path};
use crate::keys::{JobKeys, ReadKeys, StepKeys};
use crate::{
    FileColumn, FileFormat, FileSet, HeaderPlace, MergeMode, Positions, Trailer, Type, build,
};

pub(super) fn check_files(job: &JobKeys, step: &StepKeys, read: &ReadKeys, at: &At) -> Checked {
    let files = FileSet {
        pattern: String::new(),
        allow_empty: false,
        filter: None,
    };
    let built = build::file_read(read, files).map_err(|error| at.key("encoding").fault(error))?;
    let format = read.known_format();
    if let Some(Err((key, cause))) = format.map(|format| built.fits(format)) {
        return Err(at.key(key).fault(cause));
    }
    check_delimiter(read.delimiter, at)?;
    check_decimal_mark(read.decimal, at)?;
    let is_unfit = |mark: char| !mark.is_ascii_punctuation() || "\",;|".contains(mark);
    at.key("escape").refuse_if(
        read.escape
            .is_some_and(|mark| is_unfit(mark) || read.delimiter == Some(mark)),
        "`escape` is one ASCII mark, usually '\\', other than a separator or a quote; a doubled \
         quote needs none",
    )?;
    check_pattern("lines", &read.lines, &at.key("lines"))?;
    for (name, column) in &read.columns {
        check_column(read, column, &at.key("columns").key(name))?;
    }
    let has_no_names = read.header == Some(false) && read.columns.is_empty();
    at.key("header")
        .refuse_if(has_no_names, "`header = false` needs `columns`")?;
    at.key("header").refuse_if(
        read.header == Some(true) && format == Some(FileFormat::Fixed),
        "fixed width has no header; say which lines are rows with `lines`",
    )?;
    if let Some(trailer) = &read.trailer {
        check_trailer(read, trailer, &at.key("trailer"))?;
    }
    check_inbox(job, step, read, at)
}

pub(super) fn check_decimal_mark(mark: Option<char>, at: &At) -> Checked {
    let is_known = matches!(mark, None | Some('.' | ','));
    at.key("decimal")
        .refuse_if(!is_known, "`decimal` is \".\" or \",\"")
}

fn check_pattern(key: &str, pattern: &Option<String>, at: &At) -> Checked {
    match pattern.as_deref().map(regex::Regex::new) {
        Some(Err(error)) => Err(at.fault(format!("`{key}` is not a pattern: {error}"))),
        _ => Ok(()),
    }
}

pub(super) fn check_positions(positions: Option<Positions>, at: &At) -> Checked {
    at.refuse_if(
        positions.is_some_and(|Positions(first, last)| first > last),
        "`at` is the first position and then the last, not a start and a length",
    )
}

fn check_column(read: &ReadKeys, column: &FileColumn, at: &At) -> Checked {
    let has_position = matches!(column.from, Some(HeaderPlace::Position(_))) || column.at.is_some();
    let cause = "with `header = false`, `from` is a position, counted from 1";
    at.refuse_if(read.header == Some(false) && !has_position, cause)?;
    let is_time = matches!(column.kind(), Type::Date | Type::Timestamp);
    let cause = "`format` needs `type = \"date\"` or \"timestamp\"";
    at.refuse_if(column.format.is_some() && !is_time, cause)?;
    let cause = "`places` needs `type = \"decimal\"`";
    at.refuse_if(
        column.places.is_some() && column.kind() != Type::Decimal,
        cause,
    )?;
    check_positions(column.at, at)?;
    if let (Some(positions), Some(length)) = (column.at, read.length) {
        at.refuse_if(
            positions.1 > length,
            "`at` ends after the record's `length`",
        )?;
    }
    check_pattern("above", &column.above, at)?;
    check_pattern("keep", &column.keep, at)
}

fn check_trailer(read: &ReadKeys, trailer: &Trailer, at: &At) -> Checked {
    check_pattern("line", &Some(trailer.line.clone()), at)?;
    let fields = trailer.fields().map_err(|key| {
        at.fault(format!(
            "a trailer cannot check {key:?}; write \"count(*)\" or \"sum(column)\", with `lines` \
             for only some lines"
        ))
    })?;
    let is_fixed = read.known_format() == Some(FileFormat::Fixed);
    for (summed, field) in fields {
        at.refuse_if(
            field.at.is_some() != is_fixed || field.from.is_some() == is_fixed,
            "a trailer's field is found by `at` in fixed width, and by `from` in CSV",
        )?;
        check_positions(field.at, at)?;
        check_pattern("lines", &field.lines, at)?;
        let is_unknown =
            |name: &&str| !read.columns.is_empty() && !read.columns.contains_key(*name);
        if let Some(name) = summed.filter(is_unknown) {
            let advice = suggest(name, read.columns.keys());
            return Err(at.fault(format!("`columns` has no `{name}` to sum; {advice}")));
        }
    }
    Ok(())
}

fn check_inbox(job: &JobKeys, step: &StepKeys, read: &ReadKeys, at: &At) -> Checked {
    if let Some(folder) = &read.move_to {
        check_output_path(job, folder, &at.key("move_to"))?;
    } else if read.once.is_none() {
        at.none_of(keys!(read; settle), "needs `once` or `move_to`")?;
    }
    if read.once.is_none() {
        return Ok(());
    }
    let moves_them = |other: &StepKeys| {
        let mut reads = other.read.iter().filter(|_| other.name != step.name);
        reads.any(|it| it.move_to.is_some() && it.files == read.files)
    };
    at.key("once").refuse_if(
        job.steps.iter().any(moves_them),
        "another step moves these files away, perhaps before this one has seen them; let this one \
         read that step's `move_to` folder",
    )?;
    at.key("once").refuse_if(
        step.merge == Some(MergeMode::Parallel),
        "with `merge = \"parallel\"` a cancelled run may leave half of a file's totals, which no \
         later run could finish; take `merge` out",
    )
}
