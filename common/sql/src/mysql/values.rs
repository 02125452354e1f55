//! Rows as the values of a prepared statement.

use std::ops::Range;

use mysql_common::constants::ColumnType;
use mysql_common::io::BufMutExt;
use partwise_data::calendar::{self, SECOND};
use partwise_data::{Batch, Cell};

const SIGNED: u8 = 0x00;
const UNSIGNED: u8 = 0x80;

/// A bit for each NULL, a byte that says that types follow, two bytes for each type, and the other
/// values. The rows have been coerced to their columns. `offset` is that of the session's zone.
pub fn encode(batch: &Batch, rows: Range<usize>, offset: i32) -> Vec<u8> {
    let count = rows.len() * batch.columns.len();
    let types_start = count.div_ceil(8) + 1;
    let mut out = vec![0; types_start + 2 * count];
    out[types_start - 1] = 1;
    let mut index = 0;
    for row in rows {
        for cell in batch.row(row) {
            out[index / 8] |= u8::from(cell.is_null()) << (index % 8);
            let (kind, sign) = put(cell, offset, &mut out);
            out[types_start + 2 * index] = kind as u8;
            out[types_start + 2 * index + 1] = sign;
            index += 1;
        }
    }
    out
}

/// Returns the type as which the value went.
#[inline]
fn put(cell: Cell<'_>, offset: i32, out: &mut Vec<u8>) -> (ColumnType, u8) {
    let kind = match cell {
        Cell::Null => ColumnType::MYSQL_TYPE_VAR_STRING,
        Cell::Bool(value) => {
            out.push(value.into());
            ColumnType::MYSQL_TYPE_TINY
        }
        Cell::Int(value) => {
            out.extend(value.to_le_bytes());
            ColumnType::MYSQL_TYPE_LONGLONG
        }
        Cell::Float(value) => {
            out.extend(value.to_le_bytes());
            ColumnType::MYSQL_TYPE_DOUBLE
        }
        // A BIT column would take the digits for its bytes.
        Cell::Decimal(digits) if let Ok(value) = digits.parse::<u64>() => {
            out.extend(value.to_le_bytes());
            return (ColumnType::MYSQL_TYPE_LONGLONG, UNSIGNED);
        }
        Cell::Decimal(text) | Cell::Text(text) => put_text(text, out),
        Cell::Bytes(bytes) => {
            out.put_lenenc_str(bytes);
            ColumnType::MYSQL_TYPE_BLOB
        }
        Cell::Date(date) => match calendar::civil(date.into()) {
            (year @ 1..=9999, month, day) => {
                let [low, high] = (year as u16).to_le_bytes();
                out.put_lenenc_str(&[low, high, month as u8, day as u8]);
                ColumnType::MYSQL_TYPE_DATE
            }
            _ => put_text(&cell.to_string(), out),
        },
        Cell::Timestamp(_) => put_text(&cell.to_string(), out),
        Cell::Instant(time) => {
            let local = Cell::Timestamp(time + i64::from(offset) * SECOND);
            put_text(&local.to_string(), out)
        }
    };
    (kind, SIGNED)
}

fn put_text(text: &str, out: &mut Vec<u8>) -> ColumnType {
    out.put_lenenc_str(text.as_bytes());
    ColumnType::MYSQL_TYPE_VAR_STRING
}
