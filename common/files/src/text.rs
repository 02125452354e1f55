//! A file's bytes as text, strictly decoded; and that text as lines.

use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use partwise_base::{Result, bail};
use partwise_job::FileFormat;

use crate::InputFile;
use crate::input::READ_BYTES;

pub const LONGEST_RECORD: usize = 16 << 20;
/// Enough for a signature, a byte order mark, or XML's declaration.
const START_BYTES: u64 = 256;

/// What a file is, if its first bytes show that it is no text.
pub fn signature(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0x1f, 0x8b, 8, ..] => "gzip; end its name in .gz",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd; end its name in .zst",
        [b'P', b'K', 3, 4, ..] => "a zip or an xlsx workbook; end its name in .zip or .xlsx",
        [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..] => "Parquet; end its name in .parquet",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "an xls workbook, or one with a password; save it as plain xlsx"
        }
        [b'%', b'P', b'D', b'F', b'-', ..] => "a PDF; ask for the data itself",
        _ => return None,
    })
}

/// A file whose first bytes have been looked at.
pub struct Start {
    /// Without a byte order mark.
    pub bytes: Vec<u8>,
    /// A byte order mark says more surely than the job what the encoding is.
    pub marked: Option<&'static Encoding>,
    rest: Box<dyn Read + Send>,
}

impl Start {
    pub fn of(input: &InputFile, format: FileFormat) -> Result<Self> {
        let mut rest = input.stream()?;
        let mut bytes = Vec::new();
        rest.by_ref().take(START_BYTES).read_to_end(&mut bytes)?;
        if let Some(what) = signature(&bytes) {
            bail!(Permanent, "it is not {format}, but {what}");
        }
        let mark = Encoding::for_bom(&bytes);
        bytes.drain(..mark.map_or(0, |(_, len)| len));
        let lower = bytes.trim_ascii_start().to_ascii_lowercase();
        if lower.starts_with(b"<!doctype html") || lower.starts_with(b"<html") {
            bail!(
                Permanent,
                "it is not {format}, but a web page, as a failed download leaves; fetch it again"
            );
        }
        if format != FileFormat::Xml && lower.starts_with(b"<?xml ") {
            bail!(
                Permanent,
                "it is not {format}, but XML; set format = \"xml\""
            );
        }
        Ok(Self {
            bytes,
            marked: mark.map(|(encoding, _)| encoding),
            rest,
        })
    }

    pub fn decode(self, encoding: &'static Encoding) -> Decoding {
        Decoding::new(
            Box::new(io::Cursor::new(self.bytes).chain(self.rest)),
            encoding,
        )
    }
}

pub struct Decoding {
    bytes: Box<dyn Read + Send>,
    decoder: Decoder,
    buffer: Vec<u8>,
    /// Whether all of the file has been decoded.
    pub is_done: bool,
}

impl Decoding {
    pub fn new(bytes: Box<dyn Read + Send>, encoding: &'static Encoding) -> Self {
        Self {
            bytes,
            decoder: encoding.new_decoder_without_bom_handling(),
            buffer: vec![0; READ_BYTES],
            is_done: false,
        }
    }

    /// From an offset on, at which a line begins.
    pub fn from(input: &InputFile, offset: u64, encoding: &'static Encoding) -> Result<Self> {
        Ok(Self::new(input.range(offset..input.entry.bytes)?, encoding))
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.decoder.encoding()
    }

    /// Appends to a text, which begins on `line`.
    pub fn append(&mut self, text: &mut String, line: u64) -> Result<()> {
        let len = self.bytes.read(&mut self.buffer)?;
        self.is_done = len == 0;
        text.reserve(len * 3 + 16);
        let (result, _) = self.decoder.decode_to_string_without_replacement(
            &self.buffer[..len],
            text,
            self.is_done,
        );
        if result != DecoderResult::InputEmpty {
            let line = line + count_lines(text.as_bytes());
            let name = self.encoding().name();
            bail!(
                Permanent,
                "line {line} is not valid {name}; \
                 set `encoding` in `read` to the one that the file was saved in"
            );
        }
        Ok(())
    }
}

/// How many line feeds it has.
pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// The text of a file that is not read by lines, as UTF-8.
pub struct Utf8 {
    decoding: Decoding,
    text: String,
    taken: usize,
    /// On which `text` begins.
    line: u64,
}

impl Utf8 {
    pub fn new(decoding: Decoding) -> Self {
        Self {
            decoding,
            text: String::new(),
            taken: 0,
            line: 1,
        }
    }

    /// The line that the reading has come to.
    pub fn line(&self) -> u64 {
        self.line + count_lines(&self.text.as_bytes()[..self.taken])
    }
}

impl io::BufRead for Utf8 {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.taken == self.text.len() && !self.decoding.is_done {
            self.line = self.line();
            self.text.clear();
            self.taken = 0;
            self.decoding.append(&mut self.text, self.line)?;
        }
        Ok(&self.text.as_bytes()[self.taken..])
    }

    fn consume(&mut self, len: usize) {
        self.taken += len;
    }
}

impl Read for Utf8 {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = io::BufRead::fill_buf(self)?.read(into)?;
        self.taken += len;
        Ok(len)
    }
}

/// What parts one line from the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Mark(u8),
    /// Nothing does: each has so many characters.
    After(usize),
}

pub struct Lines {
    decoding: Decoding,
    pub ending: Ending,
    text: String,
    current: Range<usize>,
    next: usize,
    /// Of the current line.
    pub number: u64,
}

impl Lines {
    /// `first` is the number of the first line.
    pub fn new(decoding: Decoding, first: u64) -> Self {
        Self {
            decoding,
            ending: Ending::Mark(b'\n'),
            text: String::new(),
            current: 0..0,
            next: 0,
            number: first - 1,
        }
    }

    /// From a file's start, where it shows how its lines end.
    pub fn of_file(decoding: Decoding) -> Result<Self> {
        let mut lines = Self::new(decoding, 1);
        while lines.text.len() < READ_BYTES && !lines.decoding.is_done {
            lines.decoding.append(&mut lines.text, 1)?;
        }
        if !lines.text.contains('\n') && lines.text.trim_end().contains('\r') {
            lines.ending = Ending::Mark(b'\r');
        }
        Ok(lines)
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.decoding.encoding()
    }

    /// The text that has been read ahead.
    pub fn ahead(&self) -> &str {
        &self.text[self.next..]
    }

    /// False at the end of the file.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        let mut searched = 0;
        loop {
            let rest = self.ahead();
            let ends = match self.ending {
                Ending::Mark(mark) => memchr::memchr(mark, &rest.as_bytes()[searched..])
                    .map(|at| (searched + at, searched + at + 1)),
                Ending::After(letters) => rest.char_indices().nth(letters).map(|it| (it.0, it.0)),
            };
            let last =
                (self.decoding.is_done && !rest.is_empty()).then_some((rest.len(), rest.len()));
            if let Some((end, next)) = ends.or(last) {
                let len = rest[..end].trim_end_matches(['\r', '\n']).len();
                self.current = self.next..self.next + len;
                self.next += next;
                self.number += 1;
                return Ok(true);
            }
            if self.decoding.is_done {
                return Ok(false);
            }
            if rest.len() > LONGEST_RECORD {
                bail!(
                    Permanent,
                    "line {} passes the limit of 16 MB; check the file's `format`",
                    self.number + 1
                );
            }
            searched = rest.len();
            self.text.drain(..self.next);
            self.current = 0..0;
            self.next = 0;
            self.decoding.append(&mut self.text, self.number + 1)?;
        }
    }

    /// Without its end.
    #[inline]
    pub fn current(&self) -> &str {
        &self.text[self.current.clone()]
    }

    /// Whether the file stops in the current line, with no end to it.
    pub fn is_unended(&self) -> bool {
        self.decoding.is_done && self.current.end == self.text.len()
    }
}
