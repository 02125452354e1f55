//! PostgreSQL's types and tables.

use partwise_data::pgcopy::Wire;
use partwise_data::{Kind, Value};
use sqlx::postgres::{PgColumn, PgTypeKind};
use sqlx::{Column, TypeInfo};

use super::{Postgres, SQL};
use crate::connection::Connection;
use crate::schema::{split_name, type_size};
use crate::{ColumnInfo, Table};
use partwise_base::Result;

const JSON: u32 = 114;

fn column(name: &str, oid: u32, full_type: &str) -> ColumnInfo {
    let wire = Wire::of(oid);
    let size = type_size(full_type);
    let int = |bits| Kind::Int {
        bits,
        unsigned: false,
    };
    let kind = match wire {
        Some(Wire::Bool) => Kind::Bool,
        Some(Wire::Int2) => int(16),
        Some(Wire::Int4) => int(32),
        Some(Wire::Int8) => int(64),
        Some(Wire::Float4) => Kind::Float32,
        Some(Wire::Float8) => Kind::Float64,
        Some(Wire::Numeric) => {
            Kind::Decimal(size.0.map(|precision| (precision, size.1.unwrap_or(0))))
        }
        Some(Wire::Text) if full_type == "name" => Kind::Text(Some(63)),
        Some(Wire::Text) if oid != JSON => Kind::Text(size.0),
        Some(Wire::Bytes) => Kind::Bytes,
        Some(Wire::Date) => Kind::Date,
        Some(Wire::Timestamp) => Kind::Timestamp(size.0.unwrap_or(6)),
        Some(Wire::Instant) => Kind::Instant(size.0.unwrap_or(6)),
        _ => Kind::Other,
    };
    let places = match full_type.split(['(', '[', ' ']).next() {
        _ if kind != Kind::Other => None,
        Some("time" | "timestamp" | "interval") => size.0,
        Some("numeric") => size.0.map(|_| size.1.unwrap_or(0)),
        Some("money") => Some(2),
        _ => None,
    };
    ColumnInfo {
        wire,
        places,
        ordered: oid != JSON,
        ..ColumnInfo::new(name, kind)
    }
}

pub fn described(described: &PgColumn) -> ColumnInfo {
    let mut info = described.type_info();
    while let PgTypeKind::Domain(base) = info.kind() {
        info = base;
    }
    let type_name = info.name().to_lowercase();
    ColumnInfo {
        type_name,
        ..column(described.name(), info.oid().map_or(0, |oid| oid.0), "")
    }
}

pub async fn table(database: &mut Postgres, name: &str) -> Result<Option<Table>> {
    let (schema, bare) = split_name(name);
    let exact = schema
        .into_iter()
        .chain([bare])
        .map(|part| SQL.quote(part))
        .collect::<Vec<_>>()
        .join(".");
    let sql = format!(
        "SELECT oid, oid::regclass::text,
                relkind IN ('r', 'p') AND NOT relrowsecurity AND NOT relhasrules, relkind = 'f'
         FROM pg_class WHERE oid = coalesce(to_regclass({}), to_regclass({}))
           AND relkind IN ('r', 'p', 'v', 'm', 'f')",
        SQL.text(&exact),
        SQL.text(&exact.to_lowercase())
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(None);
    };
    let oid = &found[0];
    let yes = Value::Bool(true);
    let sql = format!(
        "SELECT attname, CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END,
                CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
                     ELSE format_type(atttypid, atttypmod) END,
                format_type(atttypid, -1), attnotnull,
                atthasdef OR attidentity <> '' OR typdefault IS NOT NULL,
                attgenerated <> '',
                CASE WHEN typname = 'citext' OR NOT collisdeterministic THEN 'lower({{}})'
                     WHEN typname = 'bpchar' THEN 'rtrim({{}})' END
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
         LEFT JOIN pg_collation c ON c.oid = attcollation
         WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let info = |row: &Vec<Value>| ColumnInfo {
        type_name: row[3].to_string(),
        nullable: row[4] != yes,
        has_default: row[5] == yes,
        generated: row[6] == yes,
        fold: (row[7] != Value::Null).then(|| row[7].to_string()),
        ..column(
            &row[0].to_string(),
            row[1].cell().as_integer().unwrap_or(0) as u32,
            &row[2].to_string(),
        )
    };
    let table = Table {
        name: name.into(),
        sql: found[1].to_string(),
        identity: oid.to_string(),
        columns: database.query(&sql).await?.iter().map(info).collect(),
        indexes: Vec::new(),
        takes_copy: found[2] == yes,
        unsafe_because: (found[3] == yes)
            .then(|| "it is a foreign table, which commits on its own server".into()),
    };
    let sql = format!(
        "SELECT indexrelid, attname, indisunique, indisprimary
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam
         CROSS JOIN unnest(indkey) WITH ORDINALITY AS k(number, place)
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
         WHERE indrelid = {oid} AND indisvalid AND indpred IS NULL
           AND amname = 'btree' AND place <= indnkeyatts
         ORDER BY indexrelid, place"
    );
    Ok(Some(table.with_indexes(&database.query(&sql).await?)))
}
