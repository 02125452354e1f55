//! One value, borrowed from a batch or owned.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{calendar, decimal};

/// Dates count days, and times microseconds, from 2000-01-01. `MIN` and `MAX` are the infinities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Digits with an optional sign and point, or `NaN` and the infinities.
    Decimal(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    Date(i32),
    /// A date and time without a zone.
    Timestamp(i64),
    Instant(i64),
}

/// An owned [`Cell`]. Its JSON form is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(#[serde(with = "float_bits")] f64),
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
    Date(i32),
    Timestamp(i64),
    Instant(i64),
}

/// JSON has no NaN or infinity, and a key must come back to the bit.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
        u64::deserialize(from).map(f64::from_bits)
    }
}

impl Value {
    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Bool(v) => Cell::Bool(*v),
            Self::Int(v) => Cell::Int(*v),
            Self::Float(v) => Cell::Float(*v),
            Self::Decimal(v) => Cell::Decimal(v),
            Self::Text(v) => Cell::Text(v),
            Self::Bytes(v) => Cell::Bytes(v),
            Self::Date(v) => Cell::Date(*v),
            Self::Timestamp(v) => Cell::Timestamp(*v),
            Self::Instant(v) => Cell::Instant(*v),
        }
    }

    /// Integers past 64 bits are decimals.
    pub fn integer(value: i128) -> Self {
        i64::try_from(value).map_or_else(|_| Self::Decimal(value.to_string()), Self::Int)
    }
}

impl Cell<'_> {
    pub fn to_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(v) => Value::Bool(v),
            Self::Int(v) => Value::Int(v),
            Self::Float(v) => Value::Float(v),
            Self::Decimal(v) => Value::Decimal(v.into()),
            Self::Text(v) => Value::Text(v.into()),
            Self::Bytes(v) => Value::Bytes(v.into()),
            Self::Date(v) => Value::Date(v),
            Self::Timestamp(v) => Value::Timestamp(v),
            Self::Instant(v) => Value::Instant(v),
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    /// The whole number that this is, whatever its type.
    pub fn as_integer(self) -> Option<i128> {
        match self {
            Self::Bool(v) => Some(v.into()),
            Self::Int(v) => Some(v.into()),
            Self::Float(v) => (v.fract() == 0.0 && v.abs() < 1e30).then_some(v as i128),
            Self::Decimal(v) | Self::Text(v) => decimal::scaled(decimal::normalize(v))
                .filter(|(_, scale)| *scale == 0)
                .map(|(units, _)| units),
            _ => None,
        }
    }

    fn as_float(self) -> Option<f64> {
        match self {
            Self::Int(v) => Some(v as f64),
            Self::Float(v) => Some(v),
            Self::Decimal(v) => v.parse().ok(),
            _ => None,
        }
    }

    /// Numbers compare by size, text by its characters.
    pub fn compare(self, other: Cell<'_>) -> Ordering {
        match (self, other) {
            (Self::Int(a), Cell::Int(b))
            | (Self::Timestamp(a), Cell::Timestamp(b))
            | (Self::Instant(a), Cell::Instant(b)) => a.cmp(&b),
            (Self::Bool(a), Cell::Bool(b)) => a.cmp(&b),
            (Self::Date(a), Cell::Date(b)) => a.cmp(&b),
            (Self::Text(a), Cell::Text(b)) => a.cmp(b),
            (Self::Bytes(a), Cell::Bytes(b)) => a.cmp(b),
            (Self::Decimal(a), Cell::Decimal(b))
                if decimal::is_plain(a) && decimal::is_plain(b) =>
            {
                decimal::compare(a, b)
            }
            _ => match (self.as_float(), other.as_float()) {
                (Some(a), Some(b)) => a.total_cmp(&b),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => self.to_string().cmp(&other.to_string()),
            },
        }
    }

    /// The value for a message: quoted if it is text, and never long.
    pub fn brief(self) -> String {
        let full = if self.is_null() {
            "NULL".into()
        } else {
            self.to_string()
        };
        let mut short: String = full.chars().take(80).collect();
        if short.len() < full.len() {
            short.push('…');
        }
        if matches!(self, Self::Text(_)) {
            format!("{short:?}")
        } else {
            short
        }
    }
}

/// The spelling that PostgreSQL reads. NULL is empty.
impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => Ok(()),
            Self::Bool(v) => v.fmt(f),
            Self::Int(v) => f.write_str(itoa::Buffer::new().format(v)),
            Self::Float(v) if v.is_infinite() => {
                f.write_str(if v > 0.0 { "Infinity" } else { "-Infinity" })
            }
            Self::Float(v) if v != 0.0 && !(1e-7..1e21).contains(&v.abs()) => write!(f, "{v:e}"),
            Self::Float(v) => v.fmt(f),
            Self::Decimal(v) | Self::Text(v) => f.write_str(v),
            Self::Bytes(v) => write!(f, "\\x{}", hex::encode(v)),
            Self::Date(v) => calendar::write_date(f, v),
            Self::Timestamp(v) => calendar::write_time(f, v, ""),
            Self::Instant(v) => calendar::write_time(f, v, "+00:00"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cell().fmt(f)
    }
}
