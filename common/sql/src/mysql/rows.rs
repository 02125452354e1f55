//! The rows of a reply, as text or in the binary form.

use mysql_common::constants::ColumnType;
use mysql_common::packets::Column as Definition;
use partwise_base::{Result, error};
use partwise_data::calendar::{self, DAY, SECOND, UNIX_TO_2000};
use partwise_data::{Batch, Cell, Column, Kind, Value, decimal};

use super::MySqlDialect;
use super::wire::{garbled, take_bytes};
use crate::ColumnInfo;

/// What to select, so that the value arrives in a form that [`RowReader`] reads.
pub fn expression(sql: &str, info: &ColumnInfo, dialect: &MySqlDialect) -> String {
    match info.kind {
        Kind::BitField(_) => format!("CAST({sql} AS UNSIGNED)"),
        // A query does not tell whether it is signed.
        Kind::Flag => format!("CAST({sql} AS SIGNED)"),
        // As a local time, the hour that the clocks repeat would be two instants in one.
        Kind::Instant(_) if dialect.follows_zone => format!("CAST(UNIX_TIMESTAMP({sql}) AS CHAR)"),
        Kind::Json if info.base_type != "json" => sql.into(),
        Kind::Duration(_)
        | Kind::Enum
        | Kind::Uuid
        | Kind::Address { .. }
        | Kind::Json
        | Kind::Other => format!("CAST({sql} AS CHAR)"),
        _ => sql.into(),
    }
}

pub fn text_row(mut packet: &[u8]) -> Result<Vec<Value>> {
    const NULL: u8 = 0xfb;
    let mut values = Vec::new();
    while !packet.is_empty() {
        if let [NULL, rest @ ..] = packet {
            values.push(Value::Null);
            packet = rest;
            continue;
        }
        let bytes = take_bytes(&mut packet).ok_or_else(garbled)?;
        values.push(match std::str::from_utf8(bytes) {
            Ok(text) => Value::Text(text.into()),
            Err(_) => Value::Bytes(bytes.into()),
        });
    }
    Ok(values)
}

/// How one column's bytes become cells. It is chosen once for a reply, and not for each value.
#[derive(Clone, Copy)]
enum Reading {
    Integer {
        bytes: usize,
        unsigned: bool,
    },
    Float32,
    Float64,
    Decimal,
    Text,
    Bytes,
    Date,
    Timestamp {
        digits: u8,
    },
    /// A local time, at this many seconds from UTC.
    Instant {
        digits: u8,
        offset: i32,
    },
    /// Seconds from 1970, as text.
    UnixTime,
    /// The column has another type than the plan knows, so it is read only where it is NULL.
    Unfit,
}

impl Reading {
    fn choose(kind: Kind, sent: &Definition, dialect: &MySqlDialect) -> Self {
        use ColumnType::*;
        let integer_bytes = match sent.column_type() {
            MYSQL_TYPE_TINY => Some(1),
            MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => Some(2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => Some(4),
            MYSQL_TYPE_LONGLONG => Some(8),
            _ => None,
        };
        if let Some(bytes) = integer_bytes {
            let unsigned = match kind {
                Kind::Int { unsigned, .. } => unsigned,
                Kind::Flag => false,
                Kind::BitField(_) => true,
                _ => return Self::Unfit,
            };
            return Self::Integer { bytes, unsigned };
        }
        let digits = sent.decimals().min(6);
        match (sent.column_type(), kind) {
            (MYSQL_TYPE_FLOAT, Kind::Float32 | Kind::Float64) => Self::Float32,
            (MYSQL_TYPE_DOUBLE, Kind::Float32 | Kind::Float64) => Self::Float64,
            (MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE, Kind::Date) => Self::Date,
            (MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP, Kind::Timestamp(_)) => {
                Self::Timestamp { digits }
            }
            (MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP, Kind::Instant(_)) => Self::Instant {
                digits,
                offset: dialect.clock.offset,
            },
            (
                MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE
                | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIME,
                _,
            ) => Self::Unfit,
            // Every other type comes as bytes after their count.
            (_, Kind::Instant(_)) if dialect.follows_zone => Self::UnixTime,
            (_, Kind::Decimal(_)) => Self::Decimal,
            (_, Kind::Bytes | Kind::Binary { .. }) => Self::Bytes,
            (_, Kind::Int { .. } | Kind::Flag | Kind::BitField(_)) => Self::Unfit,
            (_, Kind::Float32 | Kind::Float64) => Self::Unfit,
            (_, Kind::Date | Kind::Timestamp(_) | Kind::Instant(_)) => Self::Unfit,
            _ => Self::Text,
        }
    }

    /// Takes one value from the front of a row.
    #[inline(always)]
    fn read(self, row: &mut &[u8], into: &mut Column) -> Option<()> {
        match self {
            Self::Integer { bytes, unsigned } => {
                match integer(row.split_off(..bytes)?, unsigned)? {
                    large @ ..0 if unsigned => {
                        into.push(Value::integer((large as u64).into()).cell())
                    }
                    value => into.push(Cell::Int(value)),
                }
            }
            Self::Float32 => {
                let value = f32::from_le_bytes(row.split_off(..4)?.try_into().ok()?);
                into.push(Cell::Float(value.into()));
            }
            Self::Float64 => {
                let value = f64::from_le_bytes(row.split_off(..8)?.try_into().ok()?);
                into.push(Cell::Float(value));
            }
            Self::Decimal => into.push(Cell::Decimal(take_text(row)?)),
            Self::Text => into.push(Cell::Text(take_text(row)?)),
            Self::Bytes => into.push(Cell::Bytes(take_bytes(row)?)),
            Self::Date => {
                let moment = Moment::take(row)?;
                match moment.date() {
                    Some(date) => into.push(Cell::Date(date)),
                    None => into.push_text(moment.date_as_text()),
                }
            }
            Self::Timestamp { digits } | Self::Instant { digits, .. } => {
                let moment = Moment::take(row)?;
                match (moment.timestamp(), self) {
                    (Some(time), Self::Instant { offset, .. }) => {
                        into.push(Cell::Instant(time - i64::from(offset) * SECOND))
                    }
                    (Some(time), _) => into.push(Cell::Timestamp(time)),
                    (None, _) => into.push_text(moment.as_text(digits)),
                }
            }
            Self::UnixTime => {
                let (units, scale) = decimal::scaled(take_text(row)?)?;
                match decimal::rescale(units, 6u32.checked_sub(scale)?)? as i64 {
                    0 => into.push(Cell::Text("0000-00-00 00:00:00")),
                    micros => into.push(Cell::Instant(micros - UNIX_TO_2000)),
                }
            }
            Self::Unfit => return None,
        }
        Some(())
    }
}

#[inline(always)]
fn take_text<'a>(row: &mut &'a [u8]) -> Option<&'a str> {
    std::str::from_utf8(take_bytes(row)?).ok()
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

/// A date with its time. One that no calendar has, such as 0000-00-00, goes on as text, which only
/// MySQL's own date columns take.
#[derive(Default)]
struct Moment {
    year: u16,
    month: u8,
    day: u8,
    clock: [u8; 3],
    micros: u32,
}

impl Moment {
    /// The server leaves out the parts at the end that are zero.
    #[inline(always)]
    fn take(row: &mut &[u8]) -> Option<Self> {
        let mut moment = Self::default();
        let Some((&[low, high, month, day], time)) = take_bytes(row)?.split_first_chunk() else {
            return Some(moment);
        };
        moment.year = u16::from_le_bytes([low, high]);
        moment.month = month;
        moment.day = day;
        if let Some((clock, fraction)) = time.split_first_chunk() {
            moment.clock = *clock;
            moment.micros = fraction.try_into().map_or(0, u32::from_le_bytes);
        }
        Some(moment)
    }

    #[inline(always)]
    fn date(&self) -> Option<i32> {
        let date = calendar::checked_days(self.year.into(), self.month.into(), self.day.into());
        date.filter(|_| self.year > 0)
    }

    fn timestamp(&self) -> Option<i64> {
        let [hour, minute, second] = self.clock.map(i64::from);
        let seconds = (hour * 60 + minute) * 60 + second;
        Some(i64::from(self.date()?) * DAY + seconds * SECOND + i64::from(self.micros))
    }

    fn date_as_text(&self) -> String {
        format!("{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }

    /// As the server spells it, with a column's digits of a second.
    fn as_text(&self, digits: u8) -> String {
        let [hour, minute, second] = self.clock;
        let mut text = format!("{} {hour:02}:{minute:02}:{second:02}", self.date_as_text());
        if digits > 0 {
            text.push('.');
            text += &format!("{:06}", self.micros)[..digits.into()];
        }
        text
    }
}

/// Adds rows in the binary form to a batch.
pub struct RowReader<'a> {
    columns: Vec<(Reading, &'a str)>,
}

impl<'a> RowReader<'a> {
    pub fn new(
        items: &'a [(String, ColumnInfo)],
        sent: &[Definition],
        dialect: &MySqlDialect,
    ) -> Result<Self> {
        if items.len() != sent.len() {
            return Err(garbled());
        }
        let mut columns = Vec::new();
        for ((_, info), sent) in items.iter().zip(sent) {
            columns.push((Reading::choose(info.kind, sent, dialect), &*info.name));
        }
        Ok(Self { columns })
    }

    /// A row is a zero, two unused bits and a bit for each NULL, and then the other values.
    #[inline]
    pub fn add(&self, packet: &[u8], batch: &mut Batch) -> Result<()> {
        let values_start = 1 + (self.columns.len() + 2).div_ceil(8);
        let (nulls, mut values) = packet.split_at_checked(values_start).ok_or_else(garbled)?;
        let columns = self.columns.iter().zip(&mut batch.columns);
        for (bit, ((reading, name), column)) in (8 + 2..).zip(columns) {
            if nulls[bit / 8] >> (bit % 8) & 1 == 1 {
                column.push(Cell::Null);
            } else if reading.read(&mut values, column).is_none() {
                return Err(error!(
                    Permanent[TypeChanged],
                    "column {name} changed its type during the step; run again to go on"
                ));
            }
        }
        batch.end_row();
        Ok(())
    }
}
