//! MySQL's types and tables.

use partwise_data::{Kind, Value};
use sqlx::{AssertSqlSafe, Column, Executor, SqlSafeStr, Statement, TypeInfo};

use super::{MySql, classify};
use crate::connection::Connection;
use crate::schema::{split_name, type_size};
use crate::{ColumnInfo, Table};
use partwise_base::Result;

/// `declared` says that the type's name carries its size; a query's columns have none.
fn column(name: &str, type_name: String, declared: bool) -> ColumnInfo {
    let base = type_name.split(['(', ' ']).next().unwrap_or_default();
    let (size, scale) = type_size(&type_name);
    let int = |bits| Kind::Int {
        bits,
        unsigned: type_name.contains("unsigned"),
    };
    let digits = size.unwrap_or(if declared { 0 } else { 6 });
    let kind = match base {
        "tinyint" | "boolean" => int(8),
        "smallint" | "year" => int(16),
        "mediumint" => int(24),
        "int" => int(32),
        "bigint" => int(64),
        "bit" => Kind::Int {
            bits: size.unwrap_or(64),
            unsigned: true,
        },
        "float" => Kind::Float32,
        "double" => Kind::Float64,
        "decimal" => Kind::Decimal(size.zip(scale)),
        "char" | "varchar" => Kind::Text(size),
        "date" => Kind::Date,
        "datetime" => Kind::Timestamp(digits),
        "timestamp" => Kind::Instant(digits),
        _ if base.ends_with("text") => Kind::Text(None),
        _ if [
            "blob",
            "binary",
            "geometry",
            "point",
            "polygon",
            "linestring",
        ]
        .iter()
        .any(|end| base.ends_with(end)) =>
        {
            Kind::Bytes
        }
        _ => Kind::Other,
    };
    let ordered = !matches!(base, "enum" | "set" | "json" | "bit");
    let places = match base {
        "float" | "double" => scale,
        "time" => Some(digits),
        _ => None,
    };
    ColumnInfo {
        ordered,
        places,
        type_name,
        ..ColumnInfo::new(name, kind)
    }
}

pub async fn describe(database: &mut MySql, query: &str) -> Result<Vec<ColumnInfo>> {
    sqlx::Connection::clear_cached_statements(&mut database.connection)
        .await
        .map_err(classify)?;
    let statement = database
        .connection
        .prepare(AssertSqlSafe(query).into_sql_str())
        .await
        .map_err(classify)?;
    let described = |info: &sqlx::mysql::MySqlColumn| {
        column(info.name(), info.type_info().name().to_lowercase(), false)
    };
    let mut columns: Vec<ColumnInfo> = statement.columns().iter().map(described).collect();
    // Text with a binary collation is described as bytes; its character set tells it apart.
    for info in columns.iter_mut().filter(|info| info.kind == Kind::Bytes) {
        let name = database.dialect.quote(&info.name);
        let sql = format!(
            "SELECT CHARSET(q.{name}) FROM (SELECT 1) AS one \
             LEFT JOIN (SELECT * FROM ({query}) AS r LIMIT 0) AS q ON 1"
        );
        if database.query(&sql).await?[0][0].to_string() != "binary" {
            info.kind = Kind::Text(None);
        }
    }
    Ok(columns)
}

pub async fn table(database: &mut MySql, name: &str) -> Result<Option<Table>> {
    let dialect = database.dialect.clone();
    let (schema, bare) = split_name(name);
    let schema = schema.map_or("DATABASE()".into(), |schema| dialect.text(schema));
    let this = format!(
        "table_schema = {schema} AND table_name = {}",
        dialect.text(bare)
    );
    let sql = format!(
        "SELECT table_schema, table_name, t.engine, transactions \
         FROM information_schema.tables t \
         LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {this}"
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(None);
    };
    let sql = format!(
        "SELECT column_name, column_type, is_nullable, column_default, extra, \
         character_set_name, collation_name \
         FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
    );
    let info = |row: &Vec<Value>| {
        let extra = row[4].to_string().to_lowercase();
        let text = format!("CONVERT({{}} USING {}) COLLATE {}", row[5], row[6]);
        let pads = !["nopad", "0900"]
            .iter()
            .any(|mark| row[6].to_string().contains(mark));
        let fold = if pads {
            format!("WEIGHT_STRING(RTRIM({text}))")
        } else {
            format!("WEIGHT_STRING({text})")
        };
        ColumnInfo {
            nullable: row[2].to_string() == "YES",
            has_default: row[3] != Value::Null || extra.contains("auto_increment"),
            generated: extra.contains("virtual") || extra.contains("stored"),
            fold: (row[6] != Value::Null).then_some(fold),
            ..column(&row[0].to_string(), row[1].to_string().to_lowercase(), true)
        }
    };
    let quoted = format!(
        "{}.{}",
        dialect.quote(&found[0].to_string()),
        dialect.quote(&found[1].to_string())
    );
    let table = Table {
        name: name.into(),
        identity: quoted.clone(),
        sql: quoted,
        columns: database.query(&sql).await?.iter().map(info).collect(),
        unsafe_because: (found[3].to_string() == "NO").then(|| {
            format!(
                "its engine, {}, has no transactions; use ALTER TABLE … ENGINE = InnoDB",
                found[2]
            )
        }),
        ..Table::default()
    };
    // An index on a column's prefix does not give the column's order.
    let sql = format!(
        "SELECT index_name, IF(sub_part IS NULL, column_name, NULL), non_unique = 0, \
         index_name = 'PRIMARY' FROM information_schema.statistics \
         WHERE {this} AND index_type <> 'FULLTEXT' ORDER BY index_name, seq_in_index"
    );
    Ok(Some(table.with_indexes(&database.query(&sql).await?)))
}
