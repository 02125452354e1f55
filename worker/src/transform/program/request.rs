//! What a program is sent: for each batch a line about it, and then a line for each row.

use std::io::Write;
use std::ops::Range;

use partwise_data::{Batch, Cell, Column, Family, Kind};
use serde_json::{Value as Json, json};

/// The version of the protocol. Within one, fields are only ever added.
const PROTOCOL: u32 = 1;

/// A column of no declared type has that of its values, if they agree.
fn type_name(kind: Kind, column: &Column) -> &'static str {
    let of_cell = |row| match column.get(row) {
        Cell::Null => None,
        Cell::Bool(_) => Some("boolean"),
        Cell::Int(_) => Some("integer"),
        Cell::Float(_) => Some("float"),
        Cell::Decimal(_) => Some("decimal"),
        Cell::Text(_) => Some("text"),
        Cell::Bytes(_) => Some("bytes"),
        Cell::Date(_) => Some("date"),
        Cell::Timestamp(_) | Cell::Instant(_) => Some("timestamp"),
    };
    match (kind, kind.family()) {
        (Kind::BitField(_), _) | (_, Family::Integer) => "integer",
        (_, Family::Boolean) => "boolean",
        (_, Family::Decimal) => "decimal",
        (_, Family::Float) => "float",
        (_, Family::Bytes) => "bytes",
        (_, Family::Date) => "date",
        (_, Family::Timestamp) => "timestamp",
        (_, Family::Any) => {
            let names = (0..column.len()).filter_map(of_cell);
            let agreed = names.reduce(|so_far, next| match (so_far, next) {
                _ if so_far == next => so_far,
                ("integer", "decimal") | ("decimal", "integer") => "decimal",
                _ => "any",
            });
            agreed.unwrap_or("any")
        }
        _ => "text",
    }
}

/// Writing to memory cannot fail.
fn push_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    _ = serde_json::to_writer(out, value);
}

/// As `to_json` has it, without making a value of each cell.
fn push_cell(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Null => out.extend(b"null"),
        Cell::Bool(truth) => push_json(out, &truth),
        Cell::Int(whole) => push_json(out, &whole),
        Cell::Float(float) if float.is_finite() => push_json(out, &float),
        Cell::Text(text) | Cell::Decimal(text) => push_json(out, text),
        Cell::Bytes(_) | Cell::Float(_) => push_json(out, &cell.to_string()),
        Cell::Date(_) => _ = write!(out, "\"{cell}\""),
        Cell::Timestamp(_) | Cell::Instant(_) => {
            let start = out.len();
            _ = write!(out, "\"{cell}\"");
            if let Some(space) = out[start..].iter_mut().find(|byte| **byte == b' ') {
                *space = b'T';
            }
        }
    }
}

/// Writes the batches of one source's batch.
pub struct Requests<'a> {
    batch: &'a Batch,
    /// What is the same for all of them.
    header: Json,
    /// Each column's name as JSON, with its colon.
    keys: Vec<String>,
    pub bytes: Vec<u8>,
}

impl<'a> Requests<'a> {
    pub fn new(batch: &'a Batch, params: &Json, timezone: &str) -> Self {
        let fields = batch.schema.visible_fields();
        let columns = fields.iter().zip(&batch.columns).map(
            |(field, column)| json!({ "name": field.name, "type": type_name(field.kind, column) }),
        );
        Self {
            batch,
            header: json!({
                "protocol": PROTOCOL,
                "batch": 0,
                "rows": 0,
                "columns": columns.collect::<Json>(),
                "params": params,
                "timezone": timezone,
            }),
            keys: fields
                .iter()
                .map(|it| format!("{}:", json!(it.name)))
                .collect(),
            bytes: Vec::new(),
        }
    }

    /// A row's id is its place in the source's batch, plus `first_id`.
    pub fn push(&mut self, number: u64, rows: Range<usize>, first_id: u64) {
        self.header["batch"] = number.into();
        self.header["rows"] = rows.len().into();
        let out = &mut self.bytes;
        push_json(out, &self.header);
        out.push(b'\n');
        for row in rows {
            out.extend(b"{\"id\":");
            push_json(out, &(first_id + row as u64));
            out.extend(b",\"row\":{");
            let columns = self.keys.iter().zip(&self.batch.columns);
            for (index, (key, column)) in columns.filter(|(_, it)| !it.is_absent(row)).enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                out.extend(key.as_bytes());
                push_cell(out, column.get(row));
            }
            out.extend(b"}}\n");
        }
    }
}
