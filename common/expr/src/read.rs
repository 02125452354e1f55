//! A column's cell as a value of the type that was planned. Nothing is rounded here: a cell that
//! SQLite or a program gave another type is read only if it stays the same value.

use jiff::tz::TimeZone;
use partwise_data::clock::Interval;
use partwise_data::{Cell, Column, Kind, as_printed, calendar, spelling};

use crate::number::Number;
use crate::scalar::Scalar;
use crate::types::Type;

/// With the type that the cell itself has.
pub fn as_it_is(cell: Cell<'_>) -> Scalar<'_> {
    match cell {
        Cell::Null => Scalar::Null,
        Cell::Bool(value) => Scalar::Bool(value),
        Cell::Int(value) => Scalar::Integer(value),
        Cell::Float(value) => Scalar::Float(value),
        Cell::Decimal(digits) => {
            Number::parse(digits).map_or(Scalar::Text(digits.into()), Scalar::Decimal)
        }
        Cell::Text(text) => Scalar::Text(text.into()),
        Cell::Bytes(bytes) => Scalar::Bytes(bytes.into()),
        Cell::Date(date) => Scalar::Date(date),
        Cell::Timestamp(time) => Scalar::Timestamp(time),
        Cell::Instant(time) => Scalar::Instant(time),
    }
}

/// `kind` is the column's.
#[inline]
pub fn as_type<'a>(cell: Cell<'a>, kind: Kind, to: Type, zone: &TimeZone) -> Option<Scalar<'a>> {
    Some(match (to, cell) {
        (_, Cell::Null) => Scalar::Null,
        (Type::Integer, Cell::Int(value)) => Scalar::Integer(value),
        (Type::Text, Cell::Text(text)) if matches!(kind, Kind::Padded(_)) => {
            Scalar::Text(text.trim_end_matches(' ').into())
        }
        (Type::Text | Type::Other(_), Cell::Text(text)) => Scalar::Text(text.into()),
        (Type::Decimal, Cell::Decimal(digits)) => Scalar::Decimal(Number::parse(digits)?),
        (Type::Decimal, Cell::Int(value)) => Scalar::Decimal(value.into()),
        (Type::Untyped | Type::Literal, _)
        | (Type::Bool, Cell::Bool(_))
        | (Type::Float, Cell::Float(_))
        | (Type::Bytes, Cell::Bytes(_))
        | (Type::Date, Cell::Date(_))
        | (Type::Timestamp, Cell::Timestamp(_))
        | (Type::Timestamp | Type::Instant, Cell::Instant(_)) => as_it_is(cell),
        _ => return converted(cell, kind, to, zone),
    })
}

/// If the text is a time with an offset.
pub fn instant_in(text: &str) -> Option<Scalar<'static>> {
    match calendar::parse_printed(text)? {
        Cell::Instant(time) => Some(Scalar::Instant(time)),
        _ => None,
    }
}

fn converted(cell: Cell<'_>, kind: Kind, to: Type, zone: &TimeZone) -> Option<Scalar<'static>> {
    match (to, cell) {
        // As text, 10 would sort before 9.
        (Type::Text | Type::Bytes | Type::Other(_), _) => None,
        (Type::Interval, Cell::Text(text)) => Interval::parse(text).map(Scalar::Interval),
        (Type::Interval, _) => None,
        (Type::Decimal, Cell::Text(text)) if let Kind::Money { places, .. } = kind => {
            Number::parse(&spelling::printed_money(text, places)?).map(Scalar::Decimal)
        }
        (Type::Decimal, Cell::Text(_) | Cell::Float(_)) => {
            Number::parse(&as_printed(cell, kind).to_string()).map(Scalar::Decimal)
        }
        (Type::Timestamp, Cell::Text(text)) if let Some(instant) = instant_in(text) => {
            Some(instant)
        }
        _ => {
            let mut column = Column::default();
            to.kind().coerce(cell, kind, zone, &mut column).ok()?;
            match (to, column.get(0)) {
                (Type::Decimal, Cell::Decimal(digits)) => {
                    Number::parse(digits).map(Scalar::Decimal)
                }
                (_, fitted) => Some(as_it_is(fitted).owned()),
            }
        }
    }
}
