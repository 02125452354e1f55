//! What the text formats share when they are written: their pieces, and their encodings.

use std::borrow::Cow;
use std::io::Write;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use partwise_base::Result;
use partwise_data::{Batch, Cell};
use partwise_job::{Charset, FileFormat, FileWrite};

use super::{PIECE_BYTES, foreign_piece, other_columns};
use crate::{Assembler, Encoder};

/// One format's spelling of rows.
pub trait TextRows: Send {
    /// Names the columns. Only CSV has it in the file.
    fn header(&self) -> String;
    fn refusal(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Option<String>;
    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize, out: &mut String);
}

pub fn encode(charset: Charset, text: &str) -> Cow<'_, [u8]> {
    // The library reads UTF-16, but writes UTF-8 in its place.
    match charset.encoding {
        it if it == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        it if it == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        it => it.encode(text).0,
    }
}

/// Whether text reads back as it is. An encoder puts a look-alike or `&#…;` for what it lacks.
pub fn can_spell(charset: Charset, text: &str) -> bool {
    let bytes = encode(charset, text);
    let read = charset.encoding.decode_without_bom_handling(&bytes).0;
    read == text && text.chars().all(|letter| letter <= charset.highest)
}

/// Why an encoding cannot hold some columns of a row.
#[inline]
pub fn unspellable(
    charset: Charset,
    batch: &Batch,
    columns: &[usize],
    row: usize,
) -> Option<String> {
    if charset.encoding == UTF_8 {
        return None;
    }
    columns.iter().find_map(|&column| {
        let cell = batch.columns[column].get(row);
        matches!(cell, Cell::Text(text) if !can_spell(charset, text)).then(|| {
            format!(
                "column {}: {} has a character that the file's `encoding` lacks",
                batch.schema.name(column),
                cell.brief()
            )
        })
    })
}

/// The first byte of a piece. Then come its header's length, its header and its rows, in UTF-8.
fn tag(format: FileFormat) -> u8 {
    match format {
        FileFormat::Jsonl => 2,
        FileFormat::Fixed => 3,
        _ => 1,
    }
}

pub struct TextEncoder<R> {
    spelling: R,
    tag: u8,
    rows: String,
}

impl<R: TextRows + 'static> TextEncoder<R> {
    pub fn boxed(spelling: R, format: FileFormat) -> Box<dyn Encoder> {
        Box::new(Self {
            spelling,
            tag: tag(format),
            rows: String::new(),
        })
    }
}

impl<R: TextRows> Encoder for TextEncoder<R> {
    fn refusal(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Option<String> {
        self.spelling.refusal(batch, columns, row)
    }

    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Result<()> {
        self.spelling.push_row(batch, columns, row, &mut self.rows);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn is_full(&self) -> bool {
        self.rows.len() >= PIECE_BYTES
    }

    fn take_piece(&mut self) -> Result<Vec<u8>> {
        let header = self.spelling.header();
        let length = (header.len() as u32).to_be_bytes();
        let piece = [
            &[self.tag][..],
            &length,
            header.as_bytes(),
            self.rows.as_bytes(),
        ]
        .concat();
        self.rows.clear();
        Ok(piece)
    }
}

pub struct TextAssembler {
    tag: u8,
    charset: Charset,
    writes_header: bool,
    /// Of the first piece.
    header: Option<String>,
}

impl TextAssembler {
    pub fn new(write: &FileWrite) -> Self {
        Self {
            tag: tag(write.format),
            charset: write.charset,
            writes_header: write.format == FileFormat::Csv && write.header,
            header: None,
        }
    }

    fn split<'p>(&self, piece: &'p [u8]) -> Option<(&'p str, &'p str)> {
        let (length, rest) = piece.strip_prefix(&[self.tag])?.split_first_chunk()?;
        let text = std::str::from_utf8(rest).ok()?;
        text.split_at_checked(u32::from_be_bytes(*length) as usize)
    }
}

impl Assembler for TextAssembler {
    fn append(&mut self, piece: Vec<u8>, to: &mut dyn Write) -> Result<()> {
        let (header, rows) = self.split(&piece).ok_or_else(foreign_piece)?;
        match &self.header {
            Some(first) if first == header => {}
            Some(_) => return Err(other_columns()),
            None => {
                let mark = if self.charset.has_mark {
                    "\u{feff}"
                } else {
                    ""
                };
                let line = if self.writes_header { header } else { "" };
                to.write_all(&encode(self.charset, &format!("{mark}{line}")))?;
                self.header = Some(header.into());
            }
        }
        Ok(to.write_all(&encode(self.charset, rows))?)
    }

    fn finish(&mut self, _: &mut dyn Write) -> Result<()> {
        Ok(())
    }
}
