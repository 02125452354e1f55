//! CSV and TSV.

mod cuts;
mod doubts;
mod header;
mod parser;
mod records;
mod writer;

use std::borrow::Cow;

use doubts::Doubts;
use header::Header;
use parser::Parser;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Cell};
use partwise_job::{FileField, FileFormat, FileRead, Packing};
use records::Records;
pub use writer::CsvRows;

use crate::header::{ROWS_SEARCHED, guess_names, places};
use crate::text::{Decoding, Start};
use crate::{FileCut, Format, FoundColumn, InputFile, Parsed, Reader, Reading};

/// In a file with no header near its top, so many rows are looked at before any work begins.
const ROWS_CHECKED_AT_ONCE: usize = 100_000;

fn is_tsv(name: &str) -> bool {
    Packing::of(name).1.to_lowercase().ends_with(".tsv")
}

pub struct Csv;

fn decoding(input: &InputFile, read: &FileRead) -> Result<Decoding> {
    let start = Start::of(input, FileFormat::Csv)?;
    let solid = start.bytes.iter().filter(|it| !it.is_ascii_whitespace());
    let first: Vec<u8> = solid.take(3).copied().collect();
    if read.header
        && read.format.is_none()
        && matches!(first[..], [b'{', b'"', _] | [b'[', b'{', b'"'])
    {
        bail!(
            Permanent,
            "it is not CSV, but JSON; set format = \"json\" or \"jsonl\""
        );
    }
    let encoding = start.marked.unwrap_or(read.encoding);
    Ok(start.decode(encoding))
}

/// The records after the header. Without a header, the file must hold nothing.
fn open(input: &InputFile, reading: &Reading) -> Result<(Records, Option<Header>)> {
    let Reading { read, fields, .. } = reading;
    let mut records = Records::new(decoding(input, read)?, read);
    let header = Header::find(&mut records, input.name(), read, fields)?;
    records.set_row_width(header.as_ref().map_or(0, |header| header.width));
    Ok((records, header))
}

/// The checksum of so many bytes of a file's text, which a cursor of format 1 has.
pub fn checksum_of_start(input: &InputFile, read: &FileRead, bytes: u64) -> Result<u32> {
    let mut decoding = decoding(input, read)?;
    let mut checksum = crc32fast::Hasher::new();
    let mut left = bytes as usize;
    while left > 0 && !decoding.is_done {
        let mut text = String::new();
        decoding.append(&mut text, 1)?;
        let len = left.min(text.len());
        checksum.update(&text.as_bytes()[..len]);
        left -= len;
    }
    Ok(checksum.finalize())
}

impl Format for Csv {
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        expected: &[String],
    ) -> Result<Vec<FoundColumn>> {
        let mut records = Records::new(decoding(input, read)?, read);
        let rows = header::candidates(&mut records, input.name(), read)?;
        let names = guess_names(&rows, expected).into_iter();
        Ok(names.map(FoundColumn::untyped).collect())
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        from: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        let (mut records, header) = open(input, reading)?;
        if let Some(cut) = from {
            let rest = Decoding::from(input, cut.offset, records.decoding.encoding())?;
            records = records.elsewhere(rest, cut.line);
        }
        // Only a warning, since jobs that load such files have always completed.
        let missed = header
            .as_ref()
            .map(|it| reading.check_none_is_missed(&it.names));
        let mut reader = CsvReader {
            missed_column: missed.and_then(Result::err).map(|it| it.to_string()),
            records,
            parser: Parser::new(reading, header.as_ref())?,
            header,
            doubts: Doubts::new(&reading.read),
        };
        if reader.header.is_none() {
            // Whatever hid the first row, such as an unclosed quote, is reported as it is read.
            for _ in 0..ROWS_CHECKED_AT_ONCE {
                if !reader.advance()? {
                    break;
                }
            }
        }
        Ok(Box::new(reader))
    }

    fn cuts(&self, input: &InputFile, reading: &Reading, slices: u64) -> Result<Vec<FileCut>> {
        match open(input, reading)? {
            (records, Some(_)) => cuts::find(input, records, slices),
            (_, None) => Ok(Vec::new()),
        }
    }
}

struct CsvReader {
    records: Records,
    /// Without one, the file must hold nothing.
    header: Option<Header>,
    parser: Parser,
    doubts: Doubts,
    missed_column: Option<String>,
}

impl Reader for CsvReader {
    fn advance(&mut self) -> Result<bool> {
        let found = self.records.advance()?;
        match &self.header {
            Some(header) if found => self.doubts.look_at(&self.records, header),
            None if found && !self.records.is_blank() => bail!(
                Permanent,
                "there is no header in the first {ROWS_SEARCHED} rows"
            ),
            _ => {}
        }
        Ok(found)
    }

    fn bytes_ahead(&self) -> u64 {
        self.records.bytes_ahead() as u64
    }

    fn is_blank(&self) -> bool {
        self.records.is_blank()
    }

    fn line(&self) -> u64 {
        self.records.line
    }

    fn last_line(&self) -> u64 {
        self.records.next_line - 1
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        match &self.header {
            Some(header) => self.parser.parse(&self.records, header, into),
            None => Parsed::Filtered,
        }
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = self.doubts.take();
        warnings.extend(self.missed_column.take());
        warnings
    }

    fn push_raw(&self, into: &mut Batch) {
        let places = self.header.iter().flat_map(|header| &header.places);
        for (&place, column) in places.zip(&mut into.columns) {
            column.push(Cell::Text(&self.records.cell(place)));
        }
    }

    fn record(&self) -> Cow<'_, str> {
        self.records.raw().into()
    }

    fn cell(&self, place: &FileField) -> Option<Cow<'_, str>> {
        let index = crate::header::fixed_place(place)
            .or_else(|| places(place, &self.header.as_ref()?.names).pop())?;
        Some(self.records.cell(index))
    }
}
