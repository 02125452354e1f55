//! Rows as JSON Lines.

use std::fmt::Write;

use partwise_data::{Batch, Cell, Field, Kind, as_printed, decimal};

use crate::output::TextRows;

pub struct JsonRows {
    /// Each column's key, with the marks around it.
    keys: Vec<String>,
}

fn write_text(text: &str, out: &mut String) {
    let is_plain = |byte: u8| byte >= b' ' && byte != b'"' && byte != b'\\';
    if text.bytes().all(is_plain) {
        out.extend(["\"", text, "\""]);
    } else {
        _ = write!(out, "{}", serde_json::Value::from(text));
    }
}

/// Numbers keep every digit. What JSON has no type for is text, and so are NaN and the infinities.
pub fn write_value(cell: Cell<'_>, kind: Kind, out: &mut String) {
    match as_printed(cell, kind) {
        Cell::Null => out.push_str("null"),
        cell @ (Cell::Bool(_) | Cell::Int(_)) => _ = write!(out, "{cell}"),
        cell @ Cell::Float(value) if value.is_finite() => _ = write!(out, "{cell}"),
        Cell::Decimal(digits)
            if let Some((is_negative, whole, fraction)) = decimal::parts(digits) =>
        {
            // JSON has no `.5`, `5.` or `05`.
            let whole = whole.trim_start_matches('0');
            out.extend(is_negative.then_some('-'));
            out.push_str(if whole.is_empty() { "0" } else { whole });
            out.extend((!fraction.is_empty()).then_some('.'));
            out.push_str(fraction);
        }
        Cell::Text(text) if kind == Kind::Json && is_json(text) => {
            // In valid JSON, a line can end only between two tokens.
            out.extend(text.split(['\n', '\r']));
        }
        Cell::Text(text) => write_text(text, out),
        cell @ (Cell::Timestamp(_) | Cell::Instant(_)) => {
            write_text(&cell.to_string().replacen(' ', "T", 1), out)
        }
        other => write_text(&other.to_string(), out),
    }
}

fn is_json(text: &str) -> bool {
    let mut json = jiter::Jiter::new(text.as_bytes());
    json.next_skip().and_then(|()| json.finish()).is_ok()
}

impl JsonRows {
    pub fn new(fields: &[Field]) -> Self {
        let key = |(index, field): (usize, &Field)| {
            let mut key = String::from(if index == 0 { "" } else { "," });
            write_text(&field.name, &mut key);
            key + ":"
        };
        Self {
            keys: fields.iter().enumerate().map(key).collect(),
        }
    }
}

impl TextRows for JsonRows {
    fn header(&self) -> String {
        self.keys.concat()
    }

    fn refusal(&mut self, _: &Batch, _: &[usize], _: usize) -> Option<String> {
        None
    }

    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize, out: &mut String) {
        out.push('{');
        for (key, &column) in self.keys.iter().zip(columns) {
            out.push_str(key);
            write_value(
                batch.columns[column].get(row),
                batch.schema.fields[column].kind,
                out,
            );
        }
        out.push_str("}\n");
    }
}
