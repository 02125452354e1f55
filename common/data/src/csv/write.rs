//! Writes CSV rows.

use std::fmt::Write;

use crate::{Cell, decimal};

const BLOCK_VERSION: u8 = 1;

/// NULL is an empty field and empty text is `""`. With `guard`, text that a spreadsheet would run
/// as a formula gets a leading apostrophe.
pub fn write_row<'a>(
    cells: impl Iterator<Item = Cell<'a>>,
    delimiter: char,
    guard: bool,
    out: &mut String,
) {
    for (index, cell) in cells.enumerate() {
        out.extend((index > 0).then_some(delimiter));
        let Cell::Text(text) = cell else {
            let _ = write!(out, "{cell}");
            continue;
        };
        let formula =
            text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        let negative_number = text.starts_with('-') && decimal::is_plain(text);
        let mark = if guard && formula && !negative_number {
            "'"
        } else {
            ""
        };
        // Every usual separator is quoted, since a spreadsheet may split on another than ours.
        if text.is_empty() || text.contains([delimiter, ',', ';', '\t', '"', '\n', '\r']) {
            out.extend(["\"", mark, &text.replace('"', "\"\""), "\""]);
        } else {
            out.extend([mark, text]);
        }
    }
    out.push('\n');
}

/// A stored piece of a file: a version byte, the header's length, the header, and rows.
pub fn block(header: &str, rows: &str) -> Vec<u8> {
    [
        &[BLOCK_VERSION][..],
        &(header.len() as u32).to_be_bytes(),
        header.as_bytes(),
        rows.as_bytes(),
    ]
    .concat()
}

pub fn split_block(block: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = block.strip_prefix(&[BLOCK_VERSION])?.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*len) as usize)
}
