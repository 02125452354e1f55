//! Writes CSV rows.

use std::fmt::Write;

use crate::{Cell, decimal};

/// How cells are written. Empty text is always `""`.
#[derive(Clone, Debug)]
pub struct Style {
    pub delimiter: char,
    pub has_decimal_comma: bool,
    pub line_end: &'static str,
    /// What NULL is written as. A value that reads the same is quoted.
    pub null: String,
    /// Whether text that a spreadsheet would run as a formula gets a leading apostrophe.
    pub escape_formulas: bool,
    /// Without a header, the rows alone must show a reader which separator they have.
    pub has_header: bool,
}

fn is_formula(text: &str) -> bool {
    let is_negative_number = text.starts_with('-') && decimal::is_plain(text);
    let has_sign = text.trim_start().starts_with(['=', '+', '-', '@']);
    (has_sign || text.starts_with(['\t', '\r'])) && !is_negative_number
}

impl Style {
    pub fn write_row<'a>(&self, cells: impl Iterator<Item = Cell<'a>>, out: &mut String) {
        // Numbers, dates and bytes have none of the usual separators in them.
        let is_plain = self.null.is_empty() && ",;\t|".contains(self.delimiter);
        for (index, cell) in cells.enumerate() {
            out.extend((index > 0).then_some(self.delimiter));
            match cell {
                Cell::Null => out.push_str(&self.null),
                Cell::Text(text) if self.escape_formulas && is_formula(text) => {
                    self.write_text(&format!("'{text}"), out)
                }
                Cell::Text(text) => self.write_text(text, out),
                Cell::Decimal(_) | Cell::Float(_) if self.has_decimal_comma => {
                    let number = cell.to_string().replace('.', ",");
                    // Beside semicolons it needs no quotes, and a spreadsheet reads it as a number.
                    if number.contains(self.delimiter) || number == self.null {
                        self.write_text(&number, out);
                    } else {
                        out.push_str(&number);
                    }
                }
                _ if is_plain => _ = write!(out, "{cell}"),
                _ => self.write_text(&cell.to_string(), out),
            }
        }
        out.push_str(self.line_end);
    }

    fn write_text(&self, text: &str, out: &mut String) {
        // Every usual separator is quoted, since a spreadsheet may split on another than ours.
        let needs_quotes = text.is_empty()
            || text.contains([self.delimiter, ',', ';', '\t', '"', '\n', '\r'])
            || text.starts_with('\u{feff}')
            || !self.has_header && text.contains('|')
            || !self.null.is_empty() && text.trim() == self.null;
        if needs_quotes {
            out.extend(["\"", &text.replace('"', "\"\""), "\""]);
        } else {
            out.push_str(text);
        }
    }
}
