//! What a file holds: how records are read from it, and how rows are written to it.

use std::borrow::Cow;
use std::path::Path;

use partwise_base::Result;
use partwise_data::Batch;
use partwise_job::FileField;

pub trait Format: Send + Sync {
    /// The names of a file's columns. `expected` may help to tell them from a title.
    fn column_names(&self, path: &Path, expected: &[String]) -> Result<Vec<String>>;
    /// A reader that stands before the first record. It fails if the file lacks a field.
    fn reader(&self, path: &Path, fields: &[FileField]) -> Result<Box<dyn Reader>>;
}

/// Each call does a bounded amount of work, so that the caller can be told to stop between two.
pub trait Reader {
    /// Moves to the next record. False at the end of the file.
    fn advance(&mut self) -> Result<bool>;
    fn is_blank(&self) -> bool;
    /// Where the record begins, from 1.
    fn line(&self) -> u64;
    /// Of the record, without its line's end; before the first, of the header. Zero for none, as
    /// after a seek.
    fn checksum(&self) -> u32;
    /// Pushes a cell for each field. Unless the answer is a row, the caller discards them.
    fn parse(&self, into: &mut Batch) -> Parsed;
    /// What may have been misread since the last call. Each kind of doubt comes once for a file.
    fn take_warnings(&mut self) -> Vec<String>;
    /// Pushes the cells as they stand, for a reject to show.
    fn push_raw(&self, into: &mut Batch);
    /// The place after the record.
    fn bookmark(&self) -> Bookmark;
    fn seek(&mut self, to: Bookmark) -> Result<Seek>;
}

pub enum Parsed {
    Row,
    Filtered,
    Rejected(String),
}

/// A place between two records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bookmark {
    pub offset: u64,
    pub line: u64,
    /// Of all that comes before it.
    pub crc: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Seek {
    /// Call again.
    Underway,
    Arrived,
    /// What comes before the bookmark is not what it was.
    Changed,
}

/// A file is its header and then its rows, which any number of workers may encode apart.
pub trait Encoder {
    fn header(&self, names: &[&str]) -> String;
    /// Fails if the file cannot hold these names.
    fn check_names(&self, names: &[&str]) -> Result<()>;
    /// Why the file cannot hold some columns of a row.
    fn refusal(&self, batch: &Batch, columns: &[usize], row: usize) -> Option<String>;
    fn push_row(&self, batch: &Batch, columns: &[usize], row: usize, out: &mut String);
    /// The bytes that come before the rows, which may leave the header out.
    fn start(&self, header: &str) -> Vec<u8>;
    /// The bytes for some rows, none of which it has refused.
    fn bytes<'t>(&self, text: &'t str) -> Cow<'t, [u8]>;
}
