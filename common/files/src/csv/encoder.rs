//! Rows as the text of a CSV file, and that text in the file's encoding.

use std::borrow::Cow;
use std::path::Path;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use partwise_base::{Result, bail};
use partwise_data::csv::Style;
use partwise_data::{Batch, Cell, as_printed};
use partwise_job::{Charset, FileWrite};

use crate::Encoder;

pub struct CsvEncoder {
    style: Style,
    charset: Charset,
}

impl CsvEncoder {
    pub fn new(write: &FileWrite) -> Self {
        let usual = if super::is_tsv(Path::new(&write.path)) {
            '\t'
        } else {
            ','
        };
        Self {
            style: Style {
                delimiter: write.delimiter.unwrap_or(usual),
                null: write.null.clone(),
                escape_formulas: write.escape_formulas,
                has_header: write.header,
            },
            charset: write.charset,
        }
    }

    /// Whether text reads back as it is. An encoder puts a look-alike or `&#…;` for what it lacks.
    fn keeps(&self, text: &str) -> bool {
        let bytes = self.bytes(text);
        let read = self.charset.encoding.decode_without_bom_handling(&bytes).0;
        read == text && text.chars().all(|letter| letter <= self.charset.highest)
    }
}

impl Encoder for CsvEncoder {
    fn header(&self, names: &[&str]) -> String {
        let mut line = String::new();
        let cells = names.iter().map(|name| Cell::Text(name));
        self.style.write_row(cells, &mut line);
        line
    }

    fn check_names(&self, names: &[&str]) -> Result<()> {
        for text in [self.header(names), self.style.null.clone()] {
            if !self.keeps(&text) {
                bail!(
                    Permanent,
                    "the file's `encoding` cannot spell {:?}; use other names, or utf-8",
                    text.trim_end()
                );
            }
        }
        Ok(())
    }

    #[inline]
    fn refusal(&self, batch: &Batch, columns: &[usize], row: usize) -> Option<String> {
        if self.charset.encoding == UTF_8 {
            return None;
        }
        columns.iter().find_map(|&column| {
            let cell = batch.columns[column].get(row);
            matches!(cell, Cell::Text(text) if !self.keeps(text)).then(|| {
                format!(
                    "column {}: {} has a character that the file's `encoding` lacks",
                    batch.schema.name(column),
                    cell.brief()
                )
            })
        })
    }

    fn push_row(&self, batch: &Batch, columns: &[usize], row: usize, out: &mut String) {
        let cell = |&column: &usize| {
            as_printed(
                batch.columns[column].get(row),
                batch.schema.fields[column].kind,
            )
        };
        self.style.write_row(columns.iter().map(cell), out);
    }

    fn start(&self, header: &str) -> Vec<u8> {
        let mark = if self.charset.has_mark {
            "\u{feff}"
        } else {
            ""
        };
        let header = if self.style.has_header { header } else { "" };
        self.bytes(&format!("{mark}{header}")).into_owned()
    }

    fn bytes<'t>(&self, text: &'t str) -> Cow<'t, [u8]> {
        // The library reads UTF-16, but writes UTF-8 in its place.
        match self.charset.encoding {
            it if it == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            it if it == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            it => it.encode(text).0,
        }
    }
}
