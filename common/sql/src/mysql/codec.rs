//! Values in MySQL's binary protocol, both ways.

use partwise_data::calendar::{self, SECOND, UNIX_TO_2000};
use partwise_data::{Cell, Column, Kind, Value, decimal};
use sqlx::mysql::{MySqlArguments, MySqlRow};
use sqlx::{Arguments, Row};

use super::MySqlDialect;
use crate::ColumnInfo;
use partwise_base::{Result, error};

/// What to select, so that the value arrives in a form that [`decode`] reads. Dates come as numbers
/// and times as text: sqlx 0.9.1 formats an unused error for each one that comes in its own type.
pub fn expression(sql: &str, info: &ColumnInfo, dialect: &MySqlDialect) -> String {
    match info.kind {
        Kind::Date | Kind::BitField(_) => format!("CAST({sql} AS UNSIGNED)"),
        // A query does not tell whether it is signed.
        Kind::Flag => format!("CAST({sql} AS SIGNED)"),
        // As a local time, the hour that the clocks repeat would be two instants in one.
        Kind::Instant(_) if dialect.follows_zone => format!("CAST(UNIX_TIMESTAMP({sql}) AS CHAR)"),
        Kind::Json if info.base_type != "json" => sql.into(),
        Kind::Timestamp(_)
        | Kind::Instant(_)
        | Kind::Duration(_)
        | Kind::Enum
        | Kind::Uuid
        | Kind::Address { .. }
        | Kind::Json
        | Kind::Other => format!("CAST({sql} AS CHAR)"),
        _ => sql.into(),
    }
}

#[inline(always)]
fn integer(bytes: &[u8], unsigned: bool) -> Option<i64> {
    let (value, bits) = match *bytes {
        [a] => (a.into(), 8),
        [a, b] => (u16::from_le_bytes([a, b]).into(), 16),
        [a, b, c, d] => (u32::from_le_bytes([a, b, c, d]).into(), 32),
        _ => (i64::from_le_bytes(bytes.try_into().ok()?), 64),
    };
    Some(if unsigned {
        value
    } else {
        value << (64 - bits) >> (64 - bits)
    })
}

/// A date that no calendar has, such as 0000-00-00, goes on as text, which only MySQL's own
/// date columns take.
#[inline]
pub fn decode(
    row: &MySqlRow,
    index: usize,
    kind: Kind,
    dialect: &MySqlDialect,
    into: &mut Column,
) -> Option<()> {
    let Some(bytes) = row.try_get_unchecked::<Option<&[u8]>, _>(index).ok()? else {
        into.push(Cell::Null);
        return Some(());
    };
    match kind {
        Kind::Int {
            unsigned: false, ..
        }
        | Kind::Flag => into.push(Cell::Int(integer(bytes, false)?)),
        Kind::Int { .. } | Kind::BitField(_) => match integer(bytes, true)? {
            value @ 0.. => into.push(Cell::Int(value)),
            value => into.push(Value::integer((value as u64).into()).cell()),
        },
        Kind::Float32 | Kind::Float64 => into.push(Cell::Float(match bytes.try_into() {
            Ok(narrow) => f32::from_le_bytes(narrow).into(),
            Err(_) => f64::from_le_bytes(bytes.try_into().ok()?),
        })),
        Kind::Decimal(_) => into.push(Cell::Decimal(std::str::from_utf8(bytes).ok()?)),
        Kind::Bytes | Kind::Binary { .. } => into.push(Cell::Bytes(bytes)),
        Kind::Date => {
            let digits = integer(bytes, true)?;
            let year = digits / 10_000;
            let month = digits / 100 % 100;
            let day = digits % 100;
            match calendar::checked_days(year, month, day).filter(|_| year > 0) {
                Some(date) => into.push(Cell::Date(date)),
                None => into.push_text(format_args!("{year:04}-{month:02}-{day:02}")),
            }
        }
        Kind::Instant(_) if dialect.follows_zone => {
            let (units, scale) = decimal::scaled(std::str::from_utf8(bytes).ok()?)?;
            into.push(
                match decimal::rescale(units, 6u32.checked_sub(scale)?)? as i64 {
                    0 => Cell::Text("0000-00-00 00:00:00"),
                    micros => Cell::Instant(micros - UNIX_TO_2000),
                },
            );
        }
        Kind::Timestamp(_) | Kind::Instant(_) => {
            let text = std::str::from_utf8(bytes).ok()?;
            into.push(
                match (
                    calendar::parse_iso(text).filter(|_| !text.starts_with("0000")),
                    kind,
                ) {
                    (Some(Cell::Timestamp(time)), Kind::Instant(_)) => {
                        Cell::Instant(time - i64::from(dialect.clock.offset) * SECOND)
                    }
                    (time, _) => time.unwrap_or(Cell::Text(text)),
                },
            );
        }
        _ => into.push(Cell::Text(std::str::from_utf8(bytes).ok()?)),
    }
    Some(())
}

/// Binds a value that has been coerced to its column.
pub fn bind(cell: Cell<'_>, offset: i32, to: &mut MySqlArguments) -> Result<()> {
    let bound = match cell {
        Cell::Null => to.add(None::<&str>),
        Cell::Bool(value) => to.add(value),
        Cell::Int(value) => to.add(value),
        Cell::Float(value) => to.add(value),
        // A BIT column would take the digits for its bytes.
        Cell::Decimal(digits) if let Ok(value) = digits.parse::<u64>() => to.add(value),
        Cell::Decimal(text) | Cell::Text(text) => to.add(text),
        Cell::Bytes(bytes) => to.add(bytes),
        Cell::Date(_) | Cell::Timestamp(_) => to.add(cell.to_string()),
        Cell::Instant(time) => {
            to.add(Cell::Timestamp(time + i64::from(offset) * SECOND).to_string())
        }
    };
    bound.map_err(|cause| error!(BadRow, "{cause}"))
}
