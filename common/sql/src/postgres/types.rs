//! PostgreSQL's types.

use partwise_base::Result;
use partwise_data::Kind;
use partwise_data::pgcopy::Wire;
use sqlx::postgres::{PgColumn, PgTypeInfo, PgTypeKind};
use sqlx::{Column, TypeInfo};

use super::Postgres;
use crate::ColumnInfo;
use crate::connection::Connection;
use crate::schema::{split_name, type_size};

pub const ONE_BYTE_CHAR: &str = "\"char\"";

/// A column's type, as it is under any domains and arrays.
pub struct BaseType {
    pub oid: u32,
    /// As `pg_type` has it.
    pub name: String,
    /// With its size, as SQL spells it. Empty for a column of a query, whose size is not known.
    pub sized: String,
    pub labels: Option<Vec<String>>,
    pub is_in_array: bool,
}

impl BaseType {
    fn kind(&self) -> Kind {
        let (size, scale) = type_size(&self.sized);
        let digits = size.unwrap_or(6);
        let int = |bits, unsigned| Kind::Int { bits, unsigned };
        let bits = |varying| Kind::Bits {
            length: size,
            varying: varying || size.is_none(),
        };
        // By number, since a user's own type may have the name of one of these.
        match self.oid {
            16 => Kind::Bool,
            17 => Kind::Bytes,
            18 | 19 | 25 => Kind::Text(None),
            20 => int(64, false),
            21 => int(16, false),
            23 => int(32, false),
            26 => int(32, true),
            114 | 3802 => Kind::Json,
            650 | 869 => Kind::Address { mask: true },
            700 => Kind::Float32,
            701 => Kind::Float64,
            774 => Kind::Mac(8),
            790 => Kind::Money {
                places: 2,
                point: '.',
            },
            829 => Kind::Mac(6),
            1042 => Kind::Padded(size),
            1043 => Kind::Text(size),
            1082 => Kind::Date,
            1083 => Kind::Time(digits),
            1114 => Kind::Timestamp(digits),
            1184 => Kind::Instant(digits),
            1186 => Kind::Interval,
            1266 => Kind::ZonedTime(digits),
            1560 => bits(false),
            1562 => bits(true),
            // A negative scale is left to the database's own check.
            1700 => Kind::Decimal(size.zip(scale)),
            2950 => Kind::Uuid,
            _ if self.labels.is_some() => Kind::Enum,
            _ if self.name == "citext" => Kind::Text(None),
            _ => Kind::Other,
        }
    }

    pub fn column(self, name: &str) -> ColumnInfo {
        let kind = self.kind();
        let mut column = ColumnInfo::new(name, kind);
        if self.is_in_array {
            column.kind = Kind::Array;
            column.element = Some(kind);
        } else {
            column.wire = Wire::of(self.oid);
            column.ordered = self.name != "json";
            column.labels = self.labels.unwrap_or_default();
            // The type `name`.
            column.most_bytes = (self.oid == 19).then_some(63);
        }
        column.base_type = match self.oid {
            18 => ONE_BYTE_CHAR.into(),
            _ => self.name,
        };
        column
    }
}

/// What is under a described type's domains and arrays.
fn base_of(mut info: &PgTypeInfo) -> BaseType {
    let mut is_in_array = false;
    loop {
        info = match info.kind() {
            PgTypeKind::Domain(base) => base,
            PgTypeKind::Array(element) => {
                is_in_array = true;
                element
            }
            kind => {
                return BaseType {
                    oid: info.oid().map_or(0, |oid| oid.0),
                    name: split_name(info.name()).1.to_lowercase(),
                    sized: String::new(),
                    labels: match kind {
                        PgTypeKind::Enum(labels) => Some(labels.to_vec()),
                        _ => None,
                    },
                    is_in_array,
                };
            }
        };
    }
}

pub fn described(described: &PgColumn) -> ColumnInfo {
    let mut info = described.type_info();
    while let PgTypeKind::Domain(base) = info.kind() {
        info = base;
    }
    ColumnInfo {
        type_name: info.name().to_lowercase(),
        ..base_of(info).column(described.name())
    }
}

/// Gives money the places and the decimal mark of the session's locale.
pub async fn localize(database: &mut Postgres, columns: &mut [ColumnInfo]) -> Result<()> {
    for column in columns {
        if let Kind::Money { places, point } = &mut column.kind {
            let sql = r"SELECT scale(1::money::numeric), substring(1::money::text FROM '1(\D)0')";
            let row = database.query(sql).await?.remove(0);
            *places = row[0].cell().as_integer().unwrap_or(0) as u32;
            *point = row[1].to_string().chars().next().unwrap_or('.');
        }
    }
    Ok(())
}
