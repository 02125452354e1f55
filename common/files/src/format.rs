//! What a file holds: how records are read from it, and how rows are written to it.

use std::borrow::Cow;
use std::io::Write;

use partwise_base::{Result, bail, error};
use partwise_data::spelling::same_name;
use partwise_data::{Batch, Field, Kind};
use partwise_job::{FileColumn, FileField, FileFormat, FileRead};

use crate::{FileCut, InputFile, csv, fixed, json, parquet, xlsx, xml};

/// What a step wants of its files.
#[derive(Clone)]
pub struct Reading {
    pub read: FileRead,
    pub fields: Vec<FileField>,
    pub missed: Missed,
}

/// Unless the job lists them, the fields are those of the first records. A later record or file may
/// have one more. This says which of those the step would have wanted, and so must not lose.
#[derive(Clone)]
pub enum Missed {
    Named(Vec<String>),
    Any,
}

/// A column that a file has.
pub struct FoundColumn {
    pub name: String,
    /// In a format that has types.
    pub kind: Option<Kind>,
}

pub trait Format: Send + Sync {
    /// `expected` may help to tell the columns' names from a title.
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        expected: &[String],
    ) -> Result<Vec<FoundColumn>>;
    /// A reader that stands before the first record, or at a cut. It fails if the file lacks a
    /// field.
    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        from: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>>;
    /// Places between two records that part a plain file into at most so many slices.
    fn cuts(&self, _input: &InputFile, _reading: &Reading, _slices: u64) -> Result<Vec<FileCut>> {
        Ok(Vec::new())
    }
}

/// Each call does a bounded amount of work, so that the caller can be told to stop between two.
pub trait Reader {
    /// Moves to the next record. False at the end of the file.
    fn advance(&mut self) -> Result<bool>;
    fn is_blank(&self) -> bool;
    /// Where the record begins, from 1, in its format's unit. It rises with every record.
    fn line(&self) -> u64;
    /// Where the record ends. Only CSV has records of several lines.
    fn last_line(&self) -> u64 {
        self.line()
    }
    /// How much of the text that it has read lies beyond the record, where that may be much.
    fn bytes_ahead(&self) -> u64 {
        0
    }
    /// Of the record, without its line's end; before the first, of the header.
    fn checksum(&self) -> u32 {
        crc32fast::hash(self.record().trim_end().as_bytes())
    }
    /// Pushes a cell for each field. Unless the answer is a row, the caller discards them.
    fn parse(&self, into: &mut Batch) -> Parsed;
    /// What may have been misread since the last call. Each kind of doubt comes once for a file.
    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
    /// Pushes the cells as they stand, for a reject to show.
    fn push_raw(&self, into: &mut Batch);
    /// The whole record as text.
    fn record(&self) -> Cow<'_, str>;
    /// The text at any place of the record, in the formats that may have a trailer.
    fn cell(&self, _place: &FileField) -> Option<Cow<'_, str>> {
        None
    }
}

pub enum Parsed {
    Row,
    Filtered,
    /// If only some cells are bad, the row is there all the same, with NULL in their place.
    Rejected(String),
}

impl FoundColumn {
    pub(crate) fn untyped(name: String) -> Self {
        Self { name, kind: None }
    }
}

impl Missed {
    fn has(&self, name: &str) -> bool {
        match self {
            Self::Named(names) => names.iter().any(|it| same_name(it, name)),
            Self::Any => true,
        }
    }

    /// Why a record that has this value, which no field takes, cannot be a row.
    pub(crate) fn refusal(&self, name: &str) -> Option<String> {
        self.has(name).then(|| {
            format!(
                "it has `{name}`, which the first records lack and so is not read; list what to \
                 read in `columns`"
            )
        })
    }
}

impl Reading {
    pub fn format(&self, input: &InputFile) -> Result<&'static dyn Format> {
        let format = self.read.format_of(input.name());
        let fits = self.read.fits(format);
        fits.map_err(|(_, cause)| error!(Permanent, "{cause}"))?;
        Ok(match format {
            FileFormat::Csv => &csv::Csv,
            FileFormat::Jsonl => &json::JsonLines,
            FileFormat::Json => &json::Json,
            FileFormat::Parquet => &parquet::Parquet,
            FileFormat::Fixed => &fixed::Fixed,
            FileFormat::Xlsx => &xlsx::Xlsx,
            FileFormat::Xml => &xml::Xml,
        })
    }

    pub fn reader(&self, input: &InputFile) -> Result<Box<dyn Reader>> {
        self.format(input)?.reader(input, self, None)
    }

    /// Fails if one of a file's columns, which the step would have wanted, is not among the fields.
    pub(crate) fn check_none_is_missed(&self, names: &[String]) -> Result<()> {
        let is_read = |name: &str| self.fields.iter().any(|it| same_name(&it.name, name));
        let mut unread = names.iter().filter(|it| !it.is_empty() && !is_read(it));
        match unread.find(|name| self.missed.has(name)) {
            Some(name) => bail!(
                Permanent,
                "it has the column `{name}`, which the first file lacks and so is not read; list \
                 what to read in `columns`"
            ),
            None => Ok(()),
        }
    }

    pub fn has_records(&self, input: &InputFile) -> Result<bool> {
        let mut reader = self.reader(input)?;
        while reader.advance()? {
            if !reader.is_blank() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same files, for other fields.
    pub(crate) fn of_columns(read: &FileRead, columns: Vec<(String, FileColumn)>) -> Self {
        let field = |(name, column): (String, FileColumn)| FileField::new(&name, column);
        Self {
            read: read.clone(),
            fields: columns.into_iter().map(field).collect(),
            missed: Missed::Named(Vec::new()),
        }
    }
}

/// A file is made of pieces, which any number of workers may encode apart.
pub trait Encoder: Send {
    /// Why the file cannot hold some columns of a row.
    fn refusal(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Option<String>;
    /// For a row that it has not refused.
    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Result<()>;
    /// A quicker way for a whole batch. It takes every row, or else none and returns false.
    fn push_all(&mut self, _batch: &Batch, _columns: &[usize]) -> bool {
        false
    }
    fn is_empty(&self) -> bool;
    /// Whether it holds enough for a piece.
    fn is_full(&self) -> bool;
    /// The rows that it holds, with their columns. Pieces are a stored format.
    fn take_piece(&mut self) -> Result<Vec<u8>>;
}

/// Joins pieces into a file. It needs at least one, which may have no rows.
pub trait Assembler: Send {
    fn append(&mut self, piece: Vec<u8>, to: &mut dyn Write) -> Result<()>;
    fn finish(&mut self, to: &mut dyn Write) -> Result<()>;
}

/// The columns of a file that is written, for the places that only need their names.
pub(crate) fn names_of(fields: &[Field]) -> Vec<&str> {
    fields.iter().map(|field| field.name.as_str()).collect()
}
