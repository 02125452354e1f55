//! The types of expressions, and which of them pass for another without a CAST.

use std::fmt;

use partwise_data::{Family, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    Integer,
    Decimal,
    Float,
    Text,
    Bytes,
    Date,
    /// A file's timestamp may have an offset. Such a value behaves as an instant.
    Timestamp,
    Instant,
    Interval,
    /// A type that can be handed on, tested for NULL, and made text.
    Other(Kind),
    /// NULL, or a string in quotes. It becomes the type that its place calls for.
    Literal,
    /// A column whose values each have their own type. Its place says how they are read.
    Untyped,
}

impl Type {
    pub fn of(kind: Kind) -> Self {
        match (kind, kind.family()) {
            // MySQL's BOOLEAN serves as a condition and as a number.
            (Kind::Flag | Kind::Any, _) => Self::Untyped,
            (Kind::Instant(_), _) => Self::Instant,
            (Kind::BitField(_), _) | (_, Family::Integer) => Self::Integer,
            (_, Family::Boolean) => Self::Bool,
            (_, Family::Decimal | Family::Money) => Self::Decimal,
            (_, Family::Float) => Self::Float,
            (_, Family::Text) => Self::Text,
            (_, Family::Bytes) => Self::Bytes,
            (_, Family::Date) => Self::Date,
            (_, Family::Timestamp) => Self::Timestamp,
            (_, Family::Interval) => Self::Interval,
            _ => Self::Other(kind),
        }
    }

    /// Of a column that holds such results.
    pub fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::Integer => Kind::BIGINT,
            Self::Decimal => Kind::Decimal(None),
            Self::Float => Kind::Float64,
            Self::Text | Self::Literal => Kind::Text(None),
            Self::Bytes => Kind::Bytes,
            Self::Date => Kind::Date,
            Self::Timestamp => Kind::Timestamp(6),
            Self::Instant => Kind::Instant(6),
            Self::Interval => Kind::Interval,
            Self::Other(kind) => kind,
            Self::Untyped => Kind::Any,
        }
    }

    pub fn is_known(self) -> bool {
        !matches!(self, Self::Literal | Self::Untyped)
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float)
    }

    /// Whether it may stand where `wanted` is called for.
    pub fn passes_for(self, wanted: Self) -> bool {
        self == wanted
            || !self.is_known()
            || matches!(
                (self, wanted),
                (Self::Integer, Self::Decimal | Self::Float)
                    | (Self::Decimal, Self::Float)
                    | (Self::Date, Self::Timestamp | Self::Instant)
                    | (Self::Timestamp, Self::Instant)
                    | (Self::Other(Kind::Enum), Self::Text)
            )
    }
}

/// As CAST spells it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "boolean",
            Self::Integer => "integer",
            Self::Decimal => "decimal",
            Self::Float => "float",
            Self::Text | Self::Literal => "text",
            Self::Bytes => "bytea",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Instant => "timestamptz",
            Self::Interval => "interval",
            Self::Untyped => "untyped",
            Self::Other(kind) => {
                return f.write_str(&format!("{:?}", kind.family()).to_lowercase());
            }
        })
    }
}
