//! Values in MySQL's binary protocol.

use partwise_data::calendar::{self, DAY, SECOND};
use partwise_data::{Cell, Column, Kind, Value};
use sqlx::mysql::MySqlRow;
use sqlx::{Row, ValueRef};

use crate::database::ColumnInfo;

/// What to select, so that the value arrives in a form that [`cell`] reads.
pub fn expression(sql: &str, info: &ColumnInfo) -> String {
    match info.kind {
        _ if info.type_name.starts_with("bit") => format!("CAST({sql} AS UNSIGNED)"),
        Kind::Other => format!("CAST({sql} AS CHAR)"),
        _ => sql.into(),
    }
}

#[inline]
pub fn cell(row: &MySqlRow, index: usize, kind: Kind, offset: i32, into: &mut Column) -> Option<()> {
    let raw = row.try_get_raw(index).ok()?;
    // The driver calls a zero date NULL, but still gives its bytes.
    let Ok(bytes) = <&[u8] as sqlx::Decode<sqlx::MySql>>::decode(raw.clone()) else {
        return raw.is_null().then(|| into.push(Cell::Null));
    };
    match kind {
        Kind::Int { unsigned, .. } => {
            let mut wide = [if !unsigned && *bytes.last()? >= 128 { 255 } else { 0 }; 8];
            wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
            match i64::from_le_bytes(wide) {
                value if unsigned && value < 0 => into.push(Value::integer((value as u64).into()).cell()),
                value => into.push(Cell::Int(value)),
            }
        }
        Kind::Float32 | Kind::Float64 => into.push(Cell::Float(match bytes.try_into() {
            Ok(narrow) => f32::from_le_bytes(narrow).into(),
            Err(_) => f64::from_le_bytes(bytes.try_into().ok()?),
        })),
        Kind::Decimal(_) => into.push(Cell::Decimal(std::str::from_utf8(bytes).ok()?)),
        Kind::Bytes => into.push(Cell::Bytes(bytes)),
        Kind::Date | Kind::Timestamp(_) | Kind::Instant(_) => time(bytes.get(1..)?, kind, offset, into)?,
        _ => into.push(Cell::Text(std::str::from_utf8(bytes).ok()?)),
    }
    Some(())
}

/// Year, month, day, hour, minute, second and microsecond; parts that are zero are left off the end.
fn time(bytes: &[u8], kind: Kind, offset: i32, into: &mut Column) -> Option<()> {
    let mut all = [0; 11];
    all.get_mut(..bytes.len())?.copy_from_slice(bytes);
    let year = i64::from(u16::from_le_bytes([all[0], all[1]]));
    let [month, day, hour, minute, second] = [2, 3, 4, 5, 6].map(|at| i64::from(all[at]));
    let micros = i64::from(u32::from_le_bytes([all[7], all[8], all[9], all[10]]));
    let clock = ((hour * 60 + minute) * 60 + second) * SECOND + micros;
    match (calendar::checked_days(year, month, day).filter(|_| year > 0), kind) {
        (Some(date), Kind::Date) => into.push(Cell::Date(date)),
        (Some(date), Kind::Timestamp(_)) => into.push(Cell::Timestamp(i64::from(date) * DAY + clock)),
        (Some(date), _) => {
            into.push(Cell::Instant(i64::from(date) * DAY + clock - i64::from(offset) * SECOND))
        }
        // No calendar has it, so it goes on as text, and a date column refuses it by name.
        (None, Kind::Date) => into.push_text(format_args!("{year:04}-{month:02}-{day:02}")),
        (None, _) => {
            into.push_text(format_args!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}"))
        }
    }
    Some(())
}
