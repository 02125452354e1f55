//! The types of columns, as far as Partwise must know them to keep values whole.

use serde::{Deserialize, Serialize};

/// What a column holds. Its JSON is a stored format.
///
/// A kind that has no [`Cell`](crate::Cell) of its own travels as text, in its database's spelling.
/// That text is what a file, a program or a text column gets. The kind says what it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Bool,
    Int {
        bits: u32,
        unsigned: bool,
    },
    /// MySQL's BOOLEAN, which is a small integer.
    Flag,
    Float32,
    Float64,
    /// With its precision and scale, where they are declared.
    Decimal(Option<(u32, u32)>),
    /// SQLite's NUMERIC, which keeps a number as a 64-bit integer or a float.
    Numeric(Option<u32>),
    /// The database's locale gives it its places and its decimal mark.
    Money {
        places: u32,
        point: char,
    },
    /// PostgreSQL's strings of bits.
    Bits {
        length: Option<u32>,
        varying: bool,
    },
    /// MySQL's BIT, which travels as a number. A query does not tell its width.
    BitField(Option<u32>),
    /// With the most characters that fit.
    Text(Option<u32>),
    /// CHAR, whose trailing spaces have no meaning.
    Padded(Option<u32>),
    /// MySQL's SET counts as one too. The labels are in the column's description.
    Enum,
    Bytes,
    /// Bytes with a declared length.
    Binary {
        length: u32,
        varying: bool,
    },
    Date,
    /// With the digits kept after the second.
    Timestamp(u32),
    Instant(u32),
    Time(u32),
    ZonedTime(u32),
    /// MySQL's TIME, which may be negative or longer than a day.
    Duration(u32),
    Interval,
    Uuid,
    /// An IP address, and whether the type keeps a network's mask with it.
    Address {
        mask: bool,
    },
    /// A hardware address of so many bytes.
    Mac(u32),
    Json,
    Array,
    /// A type that only its database understands.
    Other,
    /// Each value has its own type: in SQLite, or after a processor.
    Any,
}

/// Kinds that convert alike. They are the rows and columns of the table of conversions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Boolean,
    Integer,
    Decimal,
    Float,
    Money,
    Bits,
    Text,
    Enum,
    Bytes,
    Date,
    Timestamp,
    Time,
    ZonedTime,
    Interval,
    Uuid,
    Address,
    Mac,
    Json,
    Array,
    Other,
    Any,
}

impl Kind {
    pub const BIGINT: Self = Self::Int {
        bits: 64,
        unsigned: false,
    };

    pub fn family(self) -> Family {
        match self {
            Self::Bool => Family::Boolean,
            Self::Int { .. } | Self::Flag => Family::Integer,
            Self::Float32 | Self::Float64 => Family::Float,
            Self::Decimal(_) | Self::Numeric(_) => Family::Decimal,
            Self::Money { .. } => Family::Money,
            Self::Bits { .. } | Self::BitField(_) => Family::Bits,
            Self::Text(_) | Self::Padded(_) => Family::Text,
            Self::Enum => Family::Enum,
            Self::Bytes | Self::Binary { .. } => Family::Bytes,
            Self::Date => Family::Date,
            Self::Timestamp(_) | Self::Instant(_) => Family::Timestamp,
            Self::Time(_) => Family::Time,
            Self::ZonedTime(_) => Family::ZonedTime,
            Self::Duration(_) | Self::Interval => Family::Interval,
            Self::Uuid => Family::Uuid,
            Self::Address { .. } => Family::Address,
            Self::Mac(_) => Family::Mac,
            Self::Json => Family::Json,
            Self::Array => Family::Array,
            Self::Other => Family::Other,
            Self::Any => Family::Any,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(
            self.family(),
            Family::Integer | Family::Decimal | Family::Float
        )
    }

    pub fn is_text(self) -> bool {
        self.family() == Family::Text
    }

    /// Whether it has a date.
    pub fn is_time(self) -> bool {
        matches!(self.family(), Family::Date | Family::Timestamp)
    }

    /// Whether its cells are text.
    pub fn travels_as_text(self) -> bool {
        let has_cells_of_its_own = self.is_number()
            || self.is_time()
            || matches!(self, Self::Bool | Self::BitField(_) | Self::Any)
            || self.family() == Family::Bytes;
        !has_cells_of_its_own
    }

    /// Whether a column that an earlier plan called `older` gives the cells that it gave then.
    /// Format 1 knew fewer kinds, and not always their sizes.
    pub fn has_cells_of(self, older: Self) -> bool {
        match (self, older) {
            (Self::Flag | Self::BitField(_), Self::Int { .. }) => true,
            (Self::Binary { .. }, Self::Bytes) => true,
            (_, Self::Other | Self::Text(_)) => self.travels_as_text(),
            _ => std::mem::discriminant(&self) == std::mem::discriminant(&older),
        }
    }
}
