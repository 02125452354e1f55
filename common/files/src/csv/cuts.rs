//! Where a CSV file can be cut. A line may begin inside a quoted cell, so each cut needs a proof.
//!
//! Where a line begins, the scanner is in one of two states: before a record, or inside quotes.
//! There are three proofs, tried from the cheapest:
//!
//! 1. No quote stands between the last cut and the line.
//! 2. Read on from both states, the records come to begin on the same line. From there on it does
//!    not matter which state was the true one. One quoted cell is usually enough for that.
//! 3. The records are read from the last cut on.

use std::collections::BTreeSet;
use std::io::{Cursor, Read};

use encoding_rs::UTF_8;
use partwise_base::{Class, Result};
use partwise_data::csv::{Scanned, Scanner};

use super::records::Records;
use crate::text::Decoding;
use crate::{FileCut, InputFile, cuts};

/// How far the second proof looks.
const WINDOW_BYTES: u64 = 256 << 10;

/// The lines, from 0, on which the records of a text begin, if one begins on its line `first`.
fn record_starts(file: &Records, text: &str, first: u64) -> BTreeSet<u64> {
    let decoding = Decoding::new(Box::new(Cursor::new(text.to_owned())), UTF_8);
    let mut records = file.elsewhere(decoding, first);
    let mut starts = BTreeSet::new();
    // The text may end in the middle of a record, of which nothing is known then.
    while records.advance().unwrap_or(false) {
        starts.insert(records.line);
    }
    starts
}

/// The second proof: how many lines after the one at `offset` a record surely begins.
fn where_both_agree(input: &InputFile, file: &Records, offset: u64) -> Result<Option<u64>> {
    let mut bytes = Vec::new();
    let end = input.entry.bytes.min(offset + WINDOW_BYTES);
    input.range(offset..end)?.read_to_end(&mut bytes)?;
    bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1));
    let encoding = file.decoding.encoding();
    let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(&bytes) else {
        return Ok(None);
    };
    // If this record turns out to have a stray quote, its lines are read again as records. Those
    // come to `offset` in one of the same two states.
    let in_quotes = format!("\"{text}");
    let scanned = Scanner::new(file.syntax()).record(in_quotes.as_bytes(), 0, false, &mut vec![]);
    let Scanned::Record { end, lines, .. } = scanned else {
        return Ok(None);
    };
    let if_outside = record_starts(file, &text, 0);
    let if_inside = record_starts(file, &in_quotes[end..], lines);
    Ok(if_outside.intersection(&if_inside).next().copied())
}

/// The third proof. `None` if the file ends first, or has a fault that its reader will report.
fn read_until(records: &mut Records, line: u64) -> Result<Option<u64>> {
    while records.next_line < line {
        match records.advance() {
            Ok(true) => {}
            Err(cause) if cause.class != Class::Permanent => return Err(cause),
            _ => return Ok(None),
        }
    }
    Ok(Some(records.next_line))
}

/// `file` stands after the header.
pub fn find(input: &InputFile, mut file: Records, slices: u64) -> Result<Vec<FileCut>> {
    let syntax = file.syntax();
    let encoding = file.decoding.encoding();
    let mut found: Vec<FileCut> = Vec::new();
    // Lines are found by their bytes.
    if !encoding.is_ascii_compatible() || syntax.lone_return_ends {
        return Ok(found);
    }
    let starts = cuts::even_starts(input, slices, syntax.escape)?;
    let mut line = 1;
    for (stretch, &offset) in cuts::look_before(input, &starts)?.iter().zip(&starts) {
        line += stretch.lines;
        if stretch.has_stray_return {
            break;
        }
        if line <= found.last().map_or(file.next_line, |cut| cut.line) {
            continue;
        }
        let further = if !syntax.quotes || !stretch.has_quote {
            Some(0)
        } else if let Some(lines) = where_both_agree(input, &file, offset)? {
            Some(lines)
        } else {
            if let Some(last) = found.last() {
                file = file.elsewhere(Decoding::from(input, last.offset, encoding)?, last.line);
            }
            read_until(&mut file, line)?.map(|start| start - line)
        };
        let Some(further) = further else { break };
        let Some(start) = cuts::after_lines(input, offset, further)? else {
            break;
        };
        if cuts::look_at(input, offset..input.entry.bytes.min(start + 1))?.has_stray_return {
            break;
        }
        found.push(FileCut::at(start, line + further));
    }
    Ok(found)
}
