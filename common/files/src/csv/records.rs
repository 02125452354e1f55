//! The records of one file, decoded as a stream.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use partwise_base::{Result, bail, error};
use partwise_data::csv::{CellRange, MOST_CELLS, Scanned, Scanner};

use crate::{Bookmark, Seek};

/// How much is searched for the header, after the first line.
const HEAD_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 256 << 10;
const LONGEST_RECORD: usize = 16 << 20;

pub struct Records {
    input: Box<dyn Read>,
    decoder: Decoder,
    raw: Vec<u8>,
    text: String,
    /// Where in `text` the current record, and the next, begin.
    current: usize,
    next: usize,
    /// The length and checksum of the text before `text`.
    dropped: u64,
    crc: crc32fast::Hasher,
    whole: bool,
    scanner: Scanner,
    fields: Vec<CellRange>,
    /// The line on which the current record, and the next, begin.
    pub line: u64,
    next_line: u64,
}

impl Records {
    pub fn new(input: Box<dyn Read>, encoding: &'static Encoding) -> Self {
        Self {
            input,
            decoder: encoding.new_decoder_with_bom_removal(),
            raw: vec![0; READ_BYTES],
            text: String::new(),
            current: 0,
            next: 0,
            dropped: 0,
            crc: crc32fast::Hasher::new(),
            whole: false,
            scanner: Scanner::new(b','),
            fields: Vec::new(),
            line: 0,
            next_line: 1,
        }
    }

    fn read_more(&mut self) -> Result<()> {
        self.crc.update(&self.text.as_bytes()[..self.next]);
        self.dropped += self.next as u64;
        self.text.drain(..self.next);
        self.current = 0;
        self.next = 0;
        self.scanner.reset();
        let len = self
            .input
            .read(&mut self.raw)
            .map_err(|cause| match cause.kind() {
                std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::InvalidInput => {
                    error!(
                        Permanent,
                        "the gzip data is cut short or damaged ({cause}); fetch the file again"
                    )
                }
                _ => cause.into(),
            })?;
        self.whole = len == 0;
        self.text.reserve(len * 3 + 16);
        let (result, _) = self.decoder.decode_to_string_without_replacement(
            &self.raw[..len],
            &mut self.text,
            self.whole,
        );
        if result != DecoderResult::InputEmpty {
            let line = self.next_line + self.text.matches('\n').count() as u64;
            let name = self.decoder.encoding().name();
            bail!(
                Permanent,
                "line {line} is not valid {name}; \
                 set `encoding` in `read` to the one that the file was saved in"
            );
        }
        Ok(())
    }

    /// The start of the file, and whether that is all of it. Call before any record is read.
    pub(super) fn head(&mut self) -> Result<(&str, bool)> {
        let mut first_line = 0;
        while !self.whole && first_line < LONGEST_RECORD {
            let rest = self.text.as_bytes()[first_line..].iter();
            first_line += rest
                .take_while(|byte| !matches!(byte, b'\n' | b'\r'))
                .count();
            if self.text.len() >= first_line + HEAD_BYTES {
                break;
            }
            self.read_more()?;
        }
        Ok((&self.text, self.whole))
    }

    pub(super) fn set_delimiter(&mut self, delimiter: u8) {
        self.scanner = Scanner::new(delimiter);
    }

    /// Moves to the next record. False at the end of the file.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            match self.scanner.record(
                self.text.as_bytes(),
                self.next,
                self.whole,
                &mut self.fields,
            ) {
                Scanned::Record { end, lines } => {
                    self.current = self.next;
                    self.next = end;
                    self.line = self.next_line;
                    self.next_line += lines;
                    return Ok(true);
                }
                Scanned::End => return Ok(false),
                Scanned::UnclosedQuote => {
                    bail!(
                        Permanent,
                        "line {}: a quote opens and never closes; mend the file",
                        self.next_line
                    )
                }
                Scanned::NeedsMore if self.text.len() - self.next > LONGEST_RECORD => {
                    bail!(
                        Permanent,
                        "line {}: a record passes the limit of 16 MB; \
                         look for a quote that never closes",
                        self.next_line
                    )
                }
                Scanned::NeedsMore => self.read_more()?,
            }
        }
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    #[inline]
    pub fn cell(&self, index: usize) -> Cow<'_, str> {
        self.fields
            .get(index)
            .map_or(Cow::Borrowed(""), |field| field.text(&self.text))
    }

    /// Whether every cell from one on is empty.
    #[inline]
    pub fn is_blank_from(&self, index: usize) -> bool {
        let delimiter = self.scanner.delimiter();
        (index..self.width()).all(|index| trimmed(&self.cell(index), index, delimiter).is_empty())
    }

    /// Whether the record is empty, or holds only separators.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.text
            .as_bytes()
            .get(self.current)
            .is_none_or(|first| !first.is_ascii_alphanumeric())
            && self.is_blank_from(0)
    }

    /// Zero where the record is not known, as after a seek.
    pub fn record_crc(&self) -> u32 {
        crc32fast::hash(self.text[self.current..self.next].trim_end().as_bytes())
    }

    pub fn bookmark(&self) -> Bookmark {
        let mut crc = self.crc.clone();
        crc.update(&self.text.as_bytes()[..self.next]);
        Bookmark {
            offset: self.dropped + self.next as u64,
            line: self.next_line,
            crc: crc.finalize(),
        }
    }

    pub fn seek(&mut self, to: Bookmark) -> Result<Seek> {
        if self.dropped + (self.text.len() as u64) < to.offset && !self.whole {
            self.next = self.text.len();
            self.read_more()?;
            return Ok(Seek::Underway);
        }
        let next = to
            .offset
            .checked_sub(self.dropped)
            .map(|next| next as usize);
        let Some(next) = next.filter(|&next| self.text.is_char_boundary(next)) else {
            return Ok(Seek::Changed);
        };
        self.current = next;
        self.next = next;
        self.next_line = to.line;
        Ok(if self.bookmark().crc == to.crc {
            Seek::Arrived
        } else {
            Seek::Changed
        })
    }
}

/// The last cell of a very wide record is all the rest of it, separators included.
#[inline]
pub(super) fn trimmed(cell: &str, index: usize, delimiter: u8) -> &str {
    if index < MOST_CELLS {
        return cell.trim();
    }
    cell.trim_matches(|letter: char| letter == char::from(delimiter) || letter.is_whitespace())
}
