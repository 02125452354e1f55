//! One value while it is computed with.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::tz::TimeZone;
use partwise_data::clock::Interval;
use partwise_data::{Cell, Column};

use crate::interval;
use crate::number::Number;

#[derive(Clone, Debug)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Decimal(Number),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Date(i32),
    Timestamp(i64),
    Instant(i64),
    Interval(Interval),
}

/// A value, or why this row has none.
pub type Outcome = Result<Scalar<'static>, String>;

/// For an operand that the checks should have made sure of.
pub fn mistyped() -> String {
    "a value is not of the type that was planned".into()
}

/// Each gives the value of an operand whose type the checks have settled.
macro_rules! accessors {
    ($($name:ident: $variant:ident($value:pat) => $result:expr, $type:ty;)*) => {$(
        #[inline]
        pub fn $name(&self) -> Result<$type, String> {
            match self {
                Self::$variant($value) => Ok($result),
                _ => Err(mistyped()),
            }
        }
    )*};
}

impl Scalar<'_> {
    accessors! {
        truth: Bool(value) => *value, bool;
        integer: Integer(value) => *value, i64;
        decimal: Decimal(value) => value, &Number;
        float: Float(value) => *value, f64;
        text: Text(value) => value, &str;
        bytes: Bytes(value) => value, &[u8];
        date: Date(value) => *value, i32;
        interval: Interval(value) => *value, Interval;
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn owned(&self) -> Scalar<'static> {
        match self {
            Self::Null => Scalar::Null,
            Self::Bool(value) => Scalar::Bool(*value),
            Self::Integer(value) => Scalar::Integer(*value),
            Self::Decimal(value) => Scalar::Decimal(value.clone()),
            Self::Float(value) => Scalar::Float(*value),
            Self::Text(value) => Scalar::Text(value.to_string().into()),
            Self::Bytes(value) => Scalar::Bytes(value.to_vec().into()),
            Self::Date(value) => Scalar::Date(*value),
            Self::Timestamp(value) => Scalar::Timestamp(*value),
            Self::Instant(value) => Scalar::Instant(*value),
            Self::Interval(value) => Scalar::Interval(*value),
        }
    }

    /// For two values of one type. Text compares by its characters' numbers.
    #[inline]
    pub fn compare(&self, other: &Scalar<'_>, zone: &TimeZone) -> Result<Ordering, String> {
        Ok(match (self, other) {
            (Self::Integer(a), Scalar::Integer(b))
            | (Self::Timestamp(a), Scalar::Timestamp(b))
            | (Self::Instant(a), Scalar::Instant(b)) => a.cmp(b),
            (Self::Text(a), Scalar::Text(b)) => a.cmp(b),
            (Self::Decimal(a), Scalar::Decimal(b)) => a.compare(b),
            (Self::Bool(a), Scalar::Bool(b)) => a.cmp(b),
            (Self::Date(a), Scalar::Date(b)) => a.cmp(b),
            (Self::Bytes(a), Scalar::Bytes(b)) => a.cmp(b),
            // NaN equals itself, and is greater than any number.
            (Self::Float(a), Scalar::Float(b)) => {
                a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            }
            (Self::Interval(a), Scalar::Interval(b)) => a.length().cmp(&b.length()),
            (Self::Timestamp(a), Scalar::Instant(b)) => interval::instant_of(*a, zone).cmp(b),
            (Self::Instant(a), Scalar::Timestamp(b)) => a.cmp(&interval::instant_of(*b, zone)),
            _ => return Err(mistyped()),
        })
    }

    #[inline]
    pub fn push_to(&self, column: &mut Column) {
        match self {
            Self::Null => column.push(Cell::Null),
            Self::Bool(value) => column.push(Cell::Bool(*value)),
            Self::Integer(value) => column.push(Cell::Int(*value)),
            Self::Decimal(value) => column.push_decimal(|text| value.write(text)),
            Self::Float(value) => column.push(Cell::Float(*value)),
            Self::Text(value) => column.push(Cell::Text(value)),
            Self::Bytes(value) => column.push(Cell::Bytes(value)),
            Self::Date(value) => column.push(Cell::Date(*value)),
            Self::Timestamp(value) => column.push(Cell::Timestamp(*value)),
            Self::Instant(value) => column.push(Cell::Instant(*value)),
            Self::Interval(value) => column.push_text(interval::print(*value)),
        }
    }

    /// For a message.
    pub fn brief(&self) -> String {
        let mut column = Column::default();
        self.push_to(&mut column);
        column.get(0).brief()
    }
}
