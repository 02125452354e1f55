//! MySQL's and MariaDB's types.

use partwise_base::Result;
use partwise_data::Kind;

use crate::ColumnInfo;
use crate::schema::type_size;

/// `declared` says that the type's name carries its size; a query's columns have none.
pub fn column(name: &str, spelled: &str, declared: bool) -> Result<ColumnInfo> {
    let type_name = spelled.to_lowercase();
    let base = type_name.split(['(', ' ']).next().unwrap_or_default();
    let (size, scale) = type_size(&type_name);
    let int = |bits| Kind::Int {
        bits,
        unsigned: type_name.contains("unsigned"),
    };
    let digits = size.unwrap_or(if declared { 0 } else { 6 });
    let is_shape = ["geometry", "point", "polygon", "linestring", "collection"]
        .iter()
        .any(|end| base.ends_with(end));
    let kind = match (base, size) {
        ("boolean", _) | ("tinyint", Some(1)) => Kind::Flag,
        ("tinyint", _) => int(8),
        ("smallint" | "year", _) => int(16),
        ("mediumint", _) => int(24),
        ("int", _) => int(32),
        ("bigint", _) => int(64),
        ("bit", _) => Kind::BitField(size),
        ("float", _) => Kind::Float32,
        ("double", _) => Kind::Float64,
        ("decimal", _) => Kind::Decimal(size.zip(scale)),
        ("char", Some(_)) => Kind::Padded(size),
        ("char" | "varchar", _) => Kind::Text(size),
        ("enum" | "set", _) => Kind::Enum,
        ("binary" | "varbinary", Some(length)) => Kind::Binary {
            length,
            varying: base == "varbinary",
        },
        ("binary" | "varbinary" | "vector", _) => Kind::Bytes,
        ("date", _) => Kind::Date,
        ("datetime", _) => Kind::Timestamp(digits),
        ("timestamp", _) => Kind::Instant(digits),
        ("time", _) => Kind::Duration(digits),
        ("uuid", _) => Kind::Uuid,
        ("inet4" | "inet6", _) => Kind::Address { mask: false },
        ("json", _) => Kind::Json,
        // The type of a bare NULL.
        ("null", _) => Kind::Any,
        _ if base.ends_with("text") => Kind::Text(None),
        _ if base.ends_with("blob") || is_shape => Kind::Bytes,
        _ => Kind::Other,
    };
    let mut column = ColumnInfo::new(name, kind);
    column.ordered = !matches!(base, "enum" | "set" | "json" | "bit");
    if kind == Kind::Enum {
        column.labels = partwise_syntax::quoted_texts(spelled)?;
    }
    if matches!(kind, Kind::Float32 | Kind::Float64) {
        column.places = scale;
    }
    column.base_type = base.into();
    column.type_name = type_name;
    Ok(column)
}
