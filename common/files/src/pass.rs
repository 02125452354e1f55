//! One pass over a file, or over a slice of one, and how a later pass goes on where it stopped.
//!
//! A slice is a range of lines. An offset is only a short way to its first line, and holds for one
//! version of the file. So after a bad line has been corrected, every record is still in one slice.

use partwise_base::{Error, Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::seal::{self, RECORDS_PER_TURN};
use crate::{InputFile, Reader, Reading};

/// A place between two records. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileCut {
    pub offset: u64,
    /// Of the record after it.
    pub line: u64,
    /// The nearest line above it for each of the columns' `above` patterns, by its offset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub above: Vec<Option<u64>>,
}

/// With no cut, it is the whole file. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub from: Option<FileCut>,
    pub to: Option<FileCut>,
}

/// How far a slice has been read. Its JSON is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Of the last record. `None` once the slice has ended.
    pub line: Option<u64>,
    /// Of the records up to there. Sums alone take none.
    pub seal: Option<u64>,
}

/// Whether a slice's offsets are those of the version that is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offsets {
    Hold,
    AreOutdated,
}

impl FileCut {
    pub(crate) fn at(offset: u64, line: u64) -> Self {
        Self {
            offset,
            line,
            above: Vec::new(),
        }
    }
}

impl Slice {
    pub fn between(cuts: &[FileCut]) -> Vec<Self> {
        let edges = || cuts.iter().cloned().map(Some);
        let starts = [None].into_iter().chain(edges());
        let both = starts.zip(edges().chain([None]));
        both.map(|(from, to)| Self { from, to }).collect()
    }

    pub fn is_whole(&self) -> bool {
        self.from.is_none() && self.to.is_none()
    }

    pub fn first_line(&self) -> u64 {
        self.from.as_ref().map_or(0, |cut| cut.line)
    }

    fn end_line(&self) -> u64 {
        self.to.as_ref().map_or(u64::MAX, |cut| cut.line)
    }

    /// In a file of this size.
    pub fn bytes(&self, size: u64) -> std::ops::Range<u64> {
        let offset = |cut: &Option<FileCut>| cut.as_ref().map(|cut| cut.offset);
        offset(&self.from).unwrap_or(0)..offset(&self.to).unwrap_or(size)
    }

    fn has_changed(&self, line: Option<u64>) -> Error {
        let place = line.map_or(String::new(), |line| format!(" up to line {line},"));
        if self.is_whole() {
            return error!(
                Permanent,
                "the file has changed{place} in rows that are written; put those back as they were"
            );
        }
        error!(
            Permanent,
            "the file has changed in rows that are written, or they have moved. It is loaded in \
             slices, so fix a bad line in place, adding and removing none (leave a line empty to \
             drop its row)"
        )
    }
}

pub struct Pass {
    pub reader: Box<dyn Reader>,
    slice: Slice,
    end_line: u64,
    offsets: Offsets,
    /// Whether the records' checksums are taken.
    is_sealed: bool,
    pub seal: Option<u64>,
    pub line: u64,
    pub is_blank: bool,
    /// Of the record that the reader stands at, and of the one before.
    pub checksum: u32,
    pub previous_checksum: u32,
    /// Whether the reader stands at a record that `advance` has yet to give.
    is_ahead: bool,
}

impl Pass {
    pub async fn open(
        input: &InputFile,
        reading: &Reading,
        slice: &Slice,
        offsets: Offsets,
        is_sealed: bool,
    ) -> Result<Self> {
        let cut = slice.from.as_ref().filter(|_| offsets == Offsets::Hold);
        let mut reader = reading.format(input)?.reader(input, reading, cut)?;
        let checksum = if slice.from.is_none() {
            reader.checksum()
        } else {
            0
        };
        let first_seal = if slice.from.is_none() {
            seal::of_header(&*reader)
        } else {
            0
        };
        let mut is_ahead = false;
        if slice.from.is_some() && cut.is_none() {
            while !is_ahead && reader.advance()? {
                is_ahead = reader.line() >= slice.first_line();
                if reader.line() % RECORDS_PER_TURN == 0 {
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(Self {
            reader,
            slice: slice.clone(),
            end_line: slice.end_line(),
            offsets,
            is_sealed,
            seal: is_sealed.then_some(first_seal),
            line: 0,
            is_blank: false,
            checksum,
            previous_checksum: 0,
            is_ahead,
        })
    }

    /// No cut is made that could fail this. If one did, rows would be lost or repeated.
    fn check_cut(&self, is_inside_a_record: bool) -> Result<()> {
        if is_inside_a_record && self.offsets == Offsets::Hold {
            bail!(
                Permanent,
                "the file was cut inside a record, at line {}; set partition.count = 1, and report \
                 this",
                self.end_line
            );
        }
        Ok(())
    }

    /// False at the end of the slice.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if !std::mem::take(&mut self.is_ahead) && !self.reader.advance()? {
            // The file's last record may be the one that was cut.
            self.check_cut(self.line < self.end_line && self.reader.last_line() >= self.end_line)?;
            return Ok(false);
        }
        self.line = self.reader.line();
        if self.line >= self.end_line {
            self.check_cut(self.line > self.end_line)?;
            return Ok(false);
        }
        self.is_blank = self.reader.is_blank();
        if self.is_sealed {
            self.previous_checksum = self.checksum;
            self.checksum = self.reader.checksum();
            if let Some(seal) = self.seal.as_mut().filter(|_| !self.is_blank) {
                *seal = seal.wrapping_add(seal::share(self.line, self.checksum));
            }
        }
        Ok(true)
    }

    /// Reads past what an earlier pass has read, and fails if that is not what it was.
    pub async fn skip(&mut self, line: u64, seal: Option<u64>) -> Result<()> {
        let mut records = 0;
        while self.line < line && self.advance()? {
            records += 1;
            if records % RECORDS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
        let has_other_seal = self
            .seal
            .zip(seal)
            .is_some_and(|(ours, theirs)| ours != theirs);
        if self.line != line || has_other_seal {
            return Err(self.slice.has_changed(Some(line)));
        }
        Ok(())
    }

    /// The same, for a cursor of format 1, which has the line after its last record.
    pub async fn skip_until(&mut self, next_line: u64) -> Result<()> {
        let mut before = self.seal;
        while self.advance()? && self.line < next_line {
            before = self.seal;
            if self.line.is_multiple_of(RECORDS_PER_TURN) {
                tokio::task::yield_now().await;
            }
        }
        if self.line >= next_line {
            self.is_ahead = true;
            self.seal = before;
            self.checksum = self.previous_checksum;
        }
        Ok(())
    }
}

/// Before a changed file is read on: fails unless all that its slices have read is as it was.
/// They are in order.
pub fn check_as_read(
    input: &InputFile,
    reading: &Reading,
    read: &[(Slice, Progress)],
) -> Result<()> {
    if read.is_empty() {
        return Ok(());
    }
    let mut reader = reading.reader(input)?;
    let of_header = seal::of_header(&*reader);
    let mut has_record = reader.advance()?;
    for (slice, progress) in read {
        let mut seal = if slice.from.is_none() { of_header } else { 0 };
        let last = progress.line.unwrap_or(slice.end_line() - 1);
        while has_record && reader.line() <= last {
            if reader.line() >= slice.first_line() && !reader.is_blank() {
                seal = seal.wrapping_add(seal::share(reader.line(), reader.checksum()));
            }
            has_record = reader.advance()?;
        }
        if progress.seal != Some(seal) {
            return Err(slice.has_changed(progress.line));
        }
    }
    Ok(())
}
