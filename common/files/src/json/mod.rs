//! JSON Lines, and JSON documents that hold an array of records.

mod cursor;
mod document;
mod record;
mod writer;

use std::borrow::Cow;

use cursor::Fault;
use document::Document;
use partwise_base::{Result, bail};
use partwise_data::Batch;
use partwise_job::{FileFormat, FileRead};
use record::{Picker, Sample};
pub use writer::{JsonRows, write_value};

use crate::cells::{Cells, RowFilter};
use crate::text::{Decoding, Ending, Lines, Start, Utf8};
use crate::{FileCut, Format, FoundColumn, InputFile, Parsed, Reader, Reading, cuts};

/// So many records show what columns a file has.
const RECORDS_SAMPLED: usize = 1000;

pub struct JsonLines;
pub struct Json;

/// The texts of a file's records.
trait Texts {
    fn advance(&mut self) -> Result<bool>;
    fn current(&self) -> &str;
    fn number(&self) -> u64;
    /// Fails if a fault in the current record is one of the whole file.
    fn check_fault(&self, fault: &Fault) -> Result<()>;
}

impl Texts for Lines {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        Lines::advance(self)
    }

    #[inline]
    fn current(&self) -> &str {
        Lines::current(self)
    }

    fn number(&self) -> u64 {
        self.number
    }

    fn check_fault(&self, fault: &Fault) -> Result<()> {
        let text = self.current().trim();
        if self.number == 1 && (text == "{" || text.starts_with('[')) {
            bail!(
                Permanent,
                "it is not JSON Lines, with an object on each line; if it is one document, set \
                 format = \"json\""
            );
        }
        if fault.is_cut_short && self.is_unended() {
            bail!(
                Permanent,
                "it ends in the middle of line {}, so it is cut short; fetch the file again",
                self.number
            );
        }
        Ok(())
    }
}

fn decoding(input: &InputFile, read: &FileRead, format: FileFormat) -> Result<Decoding> {
    let start = Start::of(input, format)?;
    let encoding = start.marked.unwrap_or(read.encoding);
    Ok(start.decode(encoding))
}

fn lines(input: &InputFile, read: &FileRead) -> Result<Lines> {
    let lines = Lines::of_file(decoding(input, read, FileFormat::Jsonl)?)?;
    let has_object = |line: &str| line.trim_start().starts_with(['{', '[']);
    if !lines.ahead().trim().is_empty() && !lines.ahead().lines().any(has_object) {
        bail!(
            Permanent,
            "it is not JSON Lines: no line near its top begins with {{; set `format`"
        );
    }
    Ok(lines)
}

fn document(input: &InputFile, read: &FileRead) -> Result<Document> {
    let text = Utf8::new(decoding(input, read, FileFormat::Json)?);
    Document::open(text, read.records.as_deref())
}

fn sample(mut texts: impl Texts, read: &FileRead) -> Result<Vec<FoundColumn>> {
    let rows = RowFilter::new(read)?;
    let mut sample = Sample::default();
    for _ in 0..RECORDS_SAMPLED {
        if !texts.advance()? {
            break;
        }
        if rows.passes(|| texts.current())
            && let Err(fault) = sample.add(texts.current())
        {
            texts.check_fault(&fault)?;
        }
    }
    Ok(sample.columns())
}

impl Format for JsonLines {
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        _: &[String],
    ) -> Result<Vec<FoundColumn>> {
        sample(lines(input, read)?, read)
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        from: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        let mut lines = lines(input, &reading.read)?;
        if let Some(cut) = from {
            lines = Lines::new(
                Decoding::from(input, cut.offset, lines.encoding())?,
                cut.line,
            );
        }
        JsonReader::boxed(lines, reading)
    }

    fn cuts(&self, input: &InputFile, reading: &Reading, slices: u64) -> Result<Vec<FileCut>> {
        let lines = lines(input, &reading.read)?;
        if lines.ending != Ending::Mark(b'\n') || !lines.encoding().is_ascii_compatible() {
            return Ok(Vec::new());
        }
        cuts::between_lines(input, slices)
    }
}

impl Format for Json {
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        _: &[String],
    ) -> Result<Vec<FoundColumn>> {
        sample(document(input, read)?, read)
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        _: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        JsonReader::boxed(document(input, &reading.read)?, reading)
    }
}

/// What the current record is.
enum Record {
    Blank,
    Filtered,
    Picked,
    Faulty(String),
}

struct JsonReader<T> {
    texts: T,
    rows: RowFilter,
    picker: Picker,
    cells: Cells,
    record: Record,
    has_ended: bool,
}

impl<T: Texts + 'static> JsonReader<T> {
    fn boxed(texts: T, reading: &Reading) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Self {
            texts,
            rows: RowFilter::new(&reading.read)?,
            picker: Picker::new(reading),
            cells: Cells::new(reading, FileFormat::Jsonl)?,
            record: Record::Blank,
            has_ended: false,
        }))
    }
}

impl<T: Texts> Reader for JsonReader<T> {
    fn advance(&mut self) -> Result<bool> {
        if !self.texts.advance()? {
            self.has_ended = true;
            return Ok(false);
        }
        let text = self.texts.current();
        self.record = if !text.starts_with('{') && matches!(text.trim(), "" | "null") {
            Record::Blank
        } else if !self.rows.passes(|| text) {
            Record::Filtered
        } else if let Err(fault) = self.picker.pick(text) {
            self.texts.check_fault(&fault)?;
            Record::Faulty(fault.cause)
        } else {
            Record::Picked
        };
        Ok(true)
    }

    fn is_blank(&self) -> bool {
        matches!(self.record, Record::Blank)
    }

    fn line(&self) -> u64 {
        self.texts.number()
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        match &self.record {
            Record::Blank | Record::Filtered => Parsed::Filtered,
            Record::Faulty(cause) => Parsed::Rejected(cause.clone()),
            Record::Picked => {
                let text = self.texts.current();
                self.cells
                    .parse(|field| self.picker.found(text, field), into)
            }
        }
    }

    fn take_warnings(&mut self) -> Vec<String> {
        if !std::mem::take(&mut self.has_ended) {
            return Vec::new();
        }
        self.picker.sightings.warnings(&self.cells.fields)
    }

    fn push_raw(&self, into: &mut Batch) {
        let text = self.texts.current();
        self.cells
            .push_raw(|field| self.picker.found(text, field), into);
    }

    fn record(&self) -> Cow<'_, str> {
        self.texts.current().into()
    }
}
