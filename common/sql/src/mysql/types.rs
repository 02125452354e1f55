//! MySQL's and MariaDB's types.

use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::packets::Column as Definition;
use partwise_base::Result;
use partwise_data::Kind;

use crate::ColumnInfo;
use crate::schema::type_size;

/// The type of a query's column, as a table would spell it, but without its size.
pub fn type_name(column: &Definition) -> String {
    use ColumnType::*;
    let has = |flag| column.flags().contains(flag);
    let integer = |name: &str| {
        if has(ColumnFlags::UNSIGNED_FLAG) {
            return format!("{name} unsigned");
        }
        name.to_owned()
    };
    let is_binary = has(ColumnFlags::BINARY_FLAG);
    let large = |size: &str| format!("{size}{}", if is_binary { "blob" } else { "text" });
    let name = match column.column_type() {
        MYSQL_TYPE_TINY if column.column_length() == 1 => "boolean",
        MYSQL_TYPE_TINY => return integer("tinyint"),
        MYSQL_TYPE_SHORT => return integer("smallint"),
        MYSQL_TYPE_INT24 => return integer("mediumint"),
        MYSQL_TYPE_LONG => return integer("int"),
        MYSQL_TYPE_LONGLONG => return integer("bigint"),
        MYSQL_TYPE_FLOAT => "float",
        MYSQL_TYPE_DOUBLE => "double",
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => "decimal",
        MYSQL_TYPE_BIT => "bit",
        MYSQL_TYPE_YEAR => "year",
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date",
        MYSQL_TYPE_TIME => "time",
        MYSQL_TYPE_DATETIME => "datetime",
        MYSQL_TYPE_TIMESTAMP => "timestamp",
        MYSQL_TYPE_STRING if is_binary => "binary",
        MYSQL_TYPE_STRING if has(ColumnFlags::ENUM_FLAG) => "enum",
        MYSQL_TYPE_STRING => "char",
        MYSQL_TYPE_VARCHAR | MYSQL_TYPE_VAR_STRING if is_binary => "varbinary",
        MYSQL_TYPE_VARCHAR | MYSQL_TYPE_VAR_STRING => "varchar",
        MYSQL_TYPE_TINY_BLOB => return large("tiny"),
        MYSQL_TYPE_BLOB => return large(""),
        MYSQL_TYPE_MEDIUM_BLOB => return large("medium"),
        MYSQL_TYPE_LONG_BLOB => return large("long"),
        MYSQL_TYPE_ENUM => "enum",
        MYSQL_TYPE_SET => "set",
        MYSQL_TYPE_JSON => "json",
        MYSQL_TYPE_GEOMETRY => "geometry",
        MYSQL_TYPE_VECTOR => "vector",
        MYSQL_TYPE_NULL => "null",
        _ => "unknown",
    };
    name.to_owned()
}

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
