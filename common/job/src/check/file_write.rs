//! The checks of the files that a step writes.

use indexmap::IndexMap;

use super::file_read::{check_decimal_mark, check_positions};
use super::{At, Checked, check_delimiter, check_names, check_output_path};
use crate::keys::{JobKeys, StepKeys, WriteKeys};
use crate::{Align, FileFormat, FileWrite, FixedColumn, Packing, Widths, build};

pub(super) fn check_file(
    job: &JobKeys,
    step: &StepKeys,
    keys: &WriteKeys,
    path: &str,
    at: &At,
) -> Checked {
    let write = build::file_write(job, keys, path).map_err(|it| at.key("encoding").fault(it))?;
    // Any other name is a column's. That of a `set` which the step does not follow is not.
    let is_known = |name: &str| job.params.contains_key(name) || !job.has_value(name);
    check_names(path, is_known, &at.key("file"))?;
    at.key("file").refuse_if(
        write.by_partition && keys.aggregates(),
        "aggregates have no partitions; for several files, name a key of `group_by` in `file`",
    )?;
    check_packing(path, &at.key("file"))?;
    let of_csv = keys!(keys; delimiter, decimal, escape_formulas, null, header);
    let format = write.format;
    if format != FileFormat::Csv {
        at.none_of(of_csv, &format!("is for CSV, not {format}"))?;
    }
    if format != FileFormat::Fixed {
        let of_fixed = [
            ("widths", keys.widths.is_some()),
            ("columns", !write.layout.is_empty()),
        ];
        at.none_of(&of_fixed, "in this form is for fixed width")?;
    }
    match format {
        FileFormat::Csv => check_csv(keys, at)?,
        FileFormat::Fixed => check_fixed(&write, at)?,
        FileFormat::Jsonl | FileFormat::Parquet => {
            at.none_of(
                keys!(keys; encoding),
                &format!("does not apply: {format} is UTF-8"),
            )?;
            at.none_of(keys!(keys; line_end), "is for CSV and fixed width")?;
            at.key("file").refuse_if(
                format == FileFormat::Parquet && Packing::of(path).0.is_some(),
                "Parquet is compressed inside, and its readers do not unpack it; end the name in \
                 .parquet",
            )?;
        }
        FileFormat::Json | FileFormat::Xlsx | FileFormat::Xml => {
            return Err(at.key("file").fault(format!(
                "{format} is read but not written; end the name in .csv, .jsonl or .parquet, or set \
                 `format` to one of those"
            )));
        }
    }
    let writers = step.write.iter().filter(|other| other.file == keys.file);
    at.refuse_if(writers.count() > 1, "two writers share this file")
}

fn check_packing(path: &str, at: &At) -> Checked {
    at.refuse_if(
        Packing::of(path).0 == Some(Packing::Zip),
        "a zip is read but not written; end the name in .gz or .zst",
    )
}

fn check_csv(keys: &WriteKeys, at: &At) -> Checked {
    check_delimiter(keys.delimiter, at)?;
    check_decimal_mark(keys.decimal, at)?;
    let marks = [keys.delimiter.unwrap_or(','), '\t', '"', '\n', '\r'];
    at.key("null").refuse_if(
        keys.null
            .as_ref()
            .is_some_and(|null| null.contains(marks) || null.trim() != null),
        "`null` is written without quotes, so it cannot hold a separator, a quote or a line end, \
         or have space around it",
    )
}

fn check_fixed(write: &FileWrite, at: &At) -> Checked {
    at.key("columns").refuse_if(
        write.layout.is_empty(),
        "fixed width needs each column's place, as in columns.id = { at = [1, 8] }",
    )?;
    at.key("widths").refuse_if(
        write.widths == Widths::Bytes && !write.charset.encoding.is_ascii_compatible(),
        "this `encoding` has no one byte for a space, so its widths count characters",
    )?;
    check_layout(&write.layout, &at.key("columns"))
}

fn check_layout(layout: &IndexMap<String, FixedColumn>, at: &At) -> Checked {
    for (index, (name, column)) in layout.iter().enumerate() {
        let at = at.key(name);
        check_positions(Some(column.at), &at)?;
        let overlaps = |other: &FixedColumn| other.at.0 <= column.at.1 && column.at.0 <= other.at.1;
        if let Some((other, _)) = layout.iter().take(index).find(|(_, it)| overlaps(it)) {
            return Err(at.fault(format!("`{name}` overlaps `{other}`")));
        }
        at.refuse_if(
            column.pad.is_some_and(|pad| pad != ' ' && pad != '0'),
            "`pad` is \" \" or \"0\"",
        )?;
        at.refuse_if(
            column.pad == Some('0') && column.align == Some(Align::Left),
            "zeros after a value would change it; use align = \"right\"",
        )?;
        at.refuse_if(
            column.places.is_some() && column.format.is_some(),
            "`places` is for numbers and `format` for dates; give one",
        )?;
    }
    Ok(())
}

pub(super) fn check_rejects(job: &JobKeys, step: &StepKeys, path: &str, at: &At) -> Checked {
    check_output_path(job, path, at)?;
    check_packing(path, at)?;
    at.refuse_if(
        FileFormat::of_name(path).is_some_and(|format| format != FileFormat::Csv),
        "a file of rejects is CSV; end its name in .csv",
    )?;
    at.refuse_if(
        step.write.iter().any(|it| it.file.as_deref() == Some(path)),
        "a writer has this file too",
    )
}
