//! Writes CSV rows.

use std::fmt::Write;

use crate::{Cell, decimal};

/// NULL is an empty field and empty text is `""`. With `guard`, text that a spreadsheet would run
/// as a formula gets a leading apostrophe.
pub fn write_row<'a>(cells: impl Iterator<Item = Cell<'a>>, delimiter: char, guard: bool, out: &mut String) {
    for (index, cell) in cells.enumerate() {
        out.extend((index > 0).then_some(delimiter));
        let Cell::Text(text) = cell else {
            let _ = write!(out, "{cell}");
            continue;
        };
        let formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        let negative_number = text.starts_with('-') && decimal::is_plain(text);
        let mark = if guard && formula && !negative_number { "'" } else { "" };
        // Every usual separator is quoted, since a spreadsheet may split on another than ours.
        if text.is_empty() || text.contains([delimiter, ',', ';', '\t', '"', '\n', '\r']) {
            out.extend(["\"", mark, &text.replace('"', "\"\""), "\""]);
        } else {
            out.extend([mark, text]);
        }
    }
    out.push('\n');
}
