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
    // A record that went on beyond an escaped line feed would be judged by a part of its lines.
    let escape = file.syntax().escape;
    let ends_a_record = |&at: &usize| {
        let last = bytes[..at].iter().rfind(|byte| **byte != b'\r');
        escape.is_none() || last.copied() != escape
    };
    let line_end = memchr::memrchr_iter(b'\n', &bytes).find(ends_a_record);
    bytes.truncate(line_end.map_or(0, |at| at + 1));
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

#[cfg(test)]
mod tests {
    use partwise_job::JobFile;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, TestRunner};

    use crate::{InputFile, Missed, Offsets, Pass, Reading, Slice, stat};

    fn reading(keys: &str) -> Reading {
        let job = format!(
            "[[step]]\nname = 'a'\nwrite = {{ file = 'b' }}\n[step.read]\nfiles = 'a.csv'\n\
             columns = {{ a = {{}}, b = {{}} }}\n{keys}"
        );
        let file = JobFile::parse(&job, "job.toml".as_ref(), "/job.toml".into()).unwrap();
        let read = file.job.steps[0].file_read().unwrap().clone();
        Reading {
            fields: read.fields.clone(),
            read,
            missed: Missed::Named(Vec::new()),
        }
    }

    /// Each record with its line, and whether the reading then fails.
    fn records(input: &InputFile, reading: &Reading, slice: &Slice) -> (Vec<(u64, String)>, bool) {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let opening = Pass::open(input, reading, slice, Offsets::Hold, false);
        let mut pass = runtime.unwrap().block_on(opening).unwrap();
        let mut records = Vec::new();
        loop {
            match pass.advance() {
                Ok(true) => records.push((pass.line, pass.reader.record().into())),
                Ok(false) => return (records, false),
                Err(cause) if cause.message.contains("cut inside") => panic!("{cause}"),
                Err(_) => return (records, true),
            }
        }
    }

    #[test]
    fn the_slices_of_any_text_hold_just_the_records_of_the_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.csv");
        let readings = ["", "trim = false", "escape = '\\'", "quote = false"].map(reading);
        let cuts_made = std::cell::Cell::new(0);
        let check = |(parts, slices, syntax): (Vec<&str>, u64, usize)| {
            std::fs::write(&path, format!("a,b\n{}", parts.concat())).unwrap();
            let input = InputFile::new(folder.path(), &stat(&path).unwrap().unwrap());
            let reading = &readings[syntax];
            let cuts = reading
                .format(&input)
                .unwrap()
                .cuts(&input, reading, slices)
                .unwrap();
            cuts_made.set(cuts_made.get() + cuts.len());
            let mut joined = (Vec::new(), false);
            for slice in Slice::between(&cuts) {
                let (found, has_failed) = records(&input, reading, &slice);
                joined.0.extend(found);
                joined.1 |= has_failed;
            }
            prop_assert_eq!(joined, records(&input, reading, &Slice::default()));
            Ok(())
        };
        let part = prop_oneof![
            12 => prop::sample::select(vec!["1,2\n", "1,2\r\n", "\n", "x", ",", "책"]),
            4 => prop::sample::select(vec!["\"", "\"\"", ",\"", "\",", "\"\n", " \"", "\"a\nb\","]),
            1 => prop::sample::select(vec!["\\", "\\\n", " ", "x\r", "\r\r\n", "\r"]),
        ];
        let inputs = (
            prop::collection::vec(part, 0..60),
            2..12u64,
            0..readings.len(),
        );
        let seeded = TestRunner::deterministic().new_rng();
        TestRunner::new_with_rng(Config::with_cases(2000), seeded)
            .run(&inputs, check)
            .unwrap();
        assert!(cuts_made.get() > 4000, "{}", cuts_made.get());
    }
}
