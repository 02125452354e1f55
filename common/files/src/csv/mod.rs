//! CSV and TSV.

mod cells;
mod doubts;
mod encoder;
mod header;
mod keep;
mod records;
mod typed;

use std::path::Path;

use cells::Parser;
use doubts::Doubts;
pub use encoder::CsvEncoder;
use header::{Header, ROWS_SEARCHED};
use partwise_base::{Result, bail};
use partwise_data::{Batch, Cell};
use partwise_job::{FileField, FileRead};
use records::Records;

use crate::{Bookmark, Format, Parsed, Reader, Seek, storage};

/// In a file with no header near its top, so many rows are looked at before any work begins.
const ROWS_CHECKED_AT_ONCE: usize = 100_000;

fn is_tsv(path: &Path) -> bool {
    path.to_string_lossy()
        .to_lowercase()
        .trim_end_matches(".gz")
        .ends_with(".tsv")
}

pub struct CsvFormat {
    read: FileRead,
}

impl CsvFormat {
    pub fn new(read: &FileRead) -> Self {
        Self { read: read.clone() }
    }

    fn records(&self, path: &Path) -> Result<Records> {
        Ok(Records::new(storage(path).read(path)?, &self.read))
    }
}

impl Format for CsvFormat {
    fn column_names(&self, path: &Path, expected: &[String]) -> Result<Vec<String>> {
        header::guess_names(&mut self.records(path)?, path, &self.read, expected)
    }

    fn reader(&self, path: &Path, fields: &[FileField]) -> Result<Box<dyn Reader>> {
        let mut records = self.records(path)?;
        let header = Header::find(&mut records, path, &self.read, fields)?;
        let parser = Parser::new(&self.read, fields, header.as_ref())?;
        records.set_row_width(header.as_ref().map_or(0, |header| header.width));
        let mut reader = CsvReader {
            records,
            header,
            parser,
            doubts: Doubts::new(&self.read),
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
}

struct CsvReader {
    records: Records,
    /// Without one, the file must hold nothing.
    header: Option<Header>,
    parser: Parser,
    doubts: Doubts,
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

    fn is_blank(&self) -> bool {
        self.records.is_blank()
    }

    fn line(&self) -> u64 {
        self.records.line
    }

    fn checksum(&self) -> u32 {
        self.records.record_crc()
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        match &self.header {
            Some(header) => self.parser.parse(&self.records, header, into),
            None => Parsed::Filtered,
        }
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.doubts.take()
    }

    fn push_raw(&self, into: &mut Batch) {
        let places = self.header.iter().flat_map(|header| &header.places);
        for (&place, column) in places.zip(&mut into.columns) {
            column.push(Cell::Text(&self.records.cell(place)));
        }
    }

    fn bookmark(&self) -> Bookmark {
        self.records.bookmark()
    }

    fn seek(&mut self, to: Bookmark) -> Result<Seek> {
        self.records.seek(to)
    }
}
