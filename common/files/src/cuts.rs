//! Where a file of lines can be cut, and the number of the line at each cut.

use std::io::{BufRead, Read};
use std::ops::Range;

use memchr::memmem;
use partwise_base::Result;

use crate::input::READ_BYTES;
use crate::text::count_lines;
use crate::{FileCut, InputFile, parallel};

/// What lies between the starts of two lines.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    pub lines: u64,
    pub has_quote: bool,
    /// A line begins with a carriage return that ends no line. CSV counts that as a line too.
    pub has_stray_return: bool,
}

/// The start of the first line after an offset, unless the file ends first. A line feed after
/// `escape` may end no line, and is passed over.
pub fn next_line(input: &InputFile, offset: u64, escape: Option<u8>) -> Result<Option<u64>> {
    let size = input.entry.bytes;
    let bytes = std::io::BufReader::new(input.range(offset..size)?).bytes();
    let mut previous = escape;
    for (byte, start) in bytes.zip(offset + 1..size) {
        let byte = byte?;
        if byte == b'\n' && (escape.is_none() || previous != escape) {
            return Ok(Some(start));
        }
        previous = Some(byte);
    }
    Ok(None)
}

/// The start of the line that is so many after the one at an offset, unless the file ends first.
pub fn after_lines(input: &InputFile, offset: u64, lines: u64) -> Result<Option<u64>> {
    let size = input.entry.bytes;
    let mut bytes = std::io::BufReader::new(input.range(offset..size)?);
    let mut start = offset;
    for _ in 0..lines {
        start += bytes.skip_until(b'\n')? as u64;
    }
    Ok(Some(start).filter(|start| *start < size))
}

/// The starts of lines that part a file into about equal stretches.
pub fn even_starts(input: &InputFile, slices: u64, escape: Option<u8>) -> Result<Vec<u64>> {
    let mut starts: Vec<u64> = Vec::new();
    for slice in 1..slices {
        let wanted =
            (u128::from(input.entry.bytes) * u128::from(slice) / u128::from(slices)) as u64;
        if starts.last().is_some_and(|last| wanted < *last) {
            continue;
        }
        match next_line(input, wanted, escape)? {
            Some(start) => starts.push(start),
            None => break,
        }
    }
    Ok(starts)
}

pub fn look_at(input: &InputFile, range: Range<u64>) -> Result<Stretch> {
    let mut bytes = input.range(range)?;
    let mut stretch = Stretch::default();
    let returns = memmem::Finder::new(b"\n\r");
    let mut buffer = vec![0; READ_BYTES];
    // Whether the line so far is empty, or has only carriage returns.
    let mut open_returns = Some(0);
    loop {
        let len = bytes.read(&mut buffer)?;
        let block = &buffer[..len];
        if block.is_empty() {
            return Ok(stretch);
        }
        stretch.lines += count_lines(block);
        stretch.has_quote = stretch.has_quote || memchr::memchr(b'"', block).is_some();
        let carried = open_returns.take().map(|before| (0, before));
        let found = returns.find_iter(block).map(|at| (at + 1, 0));
        for (start, before) in carried.into_iter().chain(found) {
            let count = block[start..].iter().take_while(|it| **it == b'\r').count();
            match block.get(start + count) {
                None => open_returns = Some(before + count),
                Some(next) => stretch.has_stray_return |= before + count > 0 && *next != b'\n',
            }
        }
        if block.ends_with(b"\n") {
            open_returns = Some(0);
        }
    }
}

/// What lies before each of some starts, from the one before it.
pub fn look_before(input: &InputFile, starts: &[u64]) -> Result<Vec<Stretch>> {
    let ranges = [0].iter().chain(starts).zip(starts);
    let ranges: Vec<Range<u64>> = ranges.map(|(from, to)| *from..*to).collect();
    let mut stretches = Vec::new();
    for range in ranges {
        let parts = parallel::side_by_side(parts_of(input, range)?, |part| look_at(input, part))?;
        stretches.push(Stretch {
            lines: parts.iter().map(|it| it.lines).sum(),
            has_quote: parts.iter().any(|it| it.has_quote),
            has_stray_return: parts.iter().any(|it| it.has_stray_return),
        });
    }
    Ok(stretches)
}

/// Parts of a range that each begin a line, and are worth a thread.
fn parts_of(input: &InputFile, range: Range<u64>) -> Result<Vec<Range<u64>>> {
    const LEAST_BYTES: u64 = 4 << 20;
    let len = range.end - range.start;
    let count = (len / LEAST_BYTES).min(parallel::THREADS as u64);
    let mut edges = vec![range.start];
    for part in 1..count {
        let start = next_line(input, range.start + len / count * part, None)?;
        edges.extend(start.filter(|it| edges.last() < Some(it) && *it < range.end));
    }
    edges.push(range.end);
    Ok(edges.windows(2).map(|pair| pair[0]..pair[1]).collect())
}

/// For formats in which every line is a record.
pub fn between_lines(input: &InputFile, slices: u64) -> Result<Vec<FileCut>> {
    let starts = even_starts(input, slices, None)?;
    let mut line = 1;
    let cut = |(stretch, offset): (Stretch, &u64)| {
        line += stretch.lines;
        FileCut::at(*offset, line)
    };
    Ok(look_before(input, &starts)?
        .into_iter()
        .zip(&starts)
        .map(cut)
        .collect())
}
