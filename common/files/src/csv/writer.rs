//! Rows as the text of a CSV file.

use partwise_base::{Result, bail};
use partwise_data::csv::Style;
use partwise_data::{Batch, Cell, Field, as_printed};
use partwise_job::{Charset, FileWrite};

use crate::output::{TextRows, can_spell, unspellable};

pub struct CsvRows {
    style: Style,
    charset: Charset,
    header: String,
}

impl CsvRows {
    /// Fails if the file cannot hold the columns' names.
    pub fn new(write: &FileWrite, fields: &[Field]) -> Result<Self> {
        let usual = if super::is_tsv(&write.path) {
            '\t'
        } else {
            ','
        };
        let style = Style {
            delimiter: write.delimiter.unwrap_or(usual),
            has_decimal_comma: write.has_decimal_comma,
            line_end: write.line_end.text(),
            null: write.null.clone(),
            escape_formulas: write.escape_formulas,
            has_header: write.header,
        };
        let mut header = String::new();
        style.write_row(fields.iter().map(|it| Cell::Text(&it.name)), &mut header);
        for text in [&header, &style.null] {
            if !can_spell(write.charset, text) {
                bail!(
                    Permanent,
                    "the file's `encoding` cannot spell {:?}; use other names, or utf-8",
                    text.trim_end()
                );
            }
        }
        Ok(Self {
            style,
            charset: write.charset,
            header,
        })
    }
}

impl TextRows for CsvRows {
    fn header(&self) -> String {
        self.header.clone()
    }

    #[inline]
    fn refusal(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Option<String> {
        unspellable(self.charset, batch, columns, row)
    }

    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize, out: &mut String) {
        let cell = |&column: &usize| {
            as_printed(
                batch.columns[column].get(row),
                batch.schema.fields[column].kind,
            )
        };
        self.style.write_row(columns.iter().map(cell), out);
    }
}
