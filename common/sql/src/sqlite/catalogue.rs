//! SQLite's declared types and tables.

use partwise_data::{Kind, Value};

use sqlx::{AssertSqlSafe, Column, Executor, SqlSafeStr, Statement};

use super::{SQL, Sqlite, classify};
use crate::connection::Connection;
use crate::schema::{split_name, type_size};
use crate::{ColumnInfo, Index, Table};
use partwise_base::Result;

/// SQLite's own rules for affinity, in its order.
fn kind(declared: &str) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match declared {
        _ if has(&["int"]) => Kind::BIGINT,
        _ if has(&["char", "clob", "text"]) => Kind::Text(None),
        _ if has(&["real", "floa", "doub"]) => Kind::Float64,
        _ if has(&["dec", "num", "money"]) => Kind::Numeric(type_size(declared).1),
        _ if has(&["bool"]) => Kind::Bool,
        _ => Kind::Any,
    }
}

pub async fn describe(database: &mut Sqlite, query: &str) -> Result<Vec<ColumnInfo>> {
    let statement = database
        .connection
        .prepare(AssertSqlSafe(query).into_sql_str())
        .await
        .map_err(classify)?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let mut info = ColumnInfo::new(column.name(), Kind::Any);
        if let Some(origin) = column.origin().table_column()
            && let Some(table) = table(database, &origin.table).await?
            && let Some(declared) = table.find(&origin.name)
        {
            info.kind = declared.kind;
            info.type_name = declared.type_name.clone();
        }
        columns.push(info);
    }
    Ok(columns)
}

fn fold(collations: &[(String, String)], column: &str) -> Option<String> {
    let (_, collation) = collations
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(column))?;
    match collation.to_lowercase().as_str() {
        "nocase" => Some("lower({})".into()),
        "rtrim" => Some("rtrim({})".into()),
        _ => None,
    }
}

pub async fn table(database: &mut Sqlite, name: &str) -> Result<Option<Table>> {
    let bare = SQL.text(split_name(name).1);
    let sql = format!(
        "SELECT name, sql FROM sqlite_schema \
         WHERE type IN ('table', 'view') AND name = {bare} COLLATE NOCASE"
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(None);
    };
    let sql = format!(
        "SELECT name, lower(type), \"notnull\", dflt_value, pk, hidden \
         FROM pragma_table_xinfo({bare}) WHERE hidden <> 1"
    );
    let rows = database.query(&sql).await?;
    // No pragma gives a column's collation, so it is read from the table's definition.
    let collations = partwise_syntax::column_collations(&found[1].to_string())?;
    let info = |row: &Vec<Value>| ColumnInfo {
        type_name: row[1].to_string(),
        nullable: row[2] == Value::Int(0),
        has_default: row[3] != Value::Null,
        generated: row[5] != Value::Int(0),
        fold: fold(&collations, &row[0].to_string()),
        ..ColumnInfo::new(row[0].to_string(), kind(&row[1].to_string()))
    };
    let columns = rows.iter().map(info).collect();
    let table = Table {
        name: name.into(),
        sql: SQL.quote(&found[0].to_string()),
        identity: found[0].to_string(),
        columns,
        ..Table::default()
    };
    let sql = format!(
        "SELECT l.name, i.name, l.\"unique\", l.origin = 'pk' \
         FROM pragma_index_list({bare}) l, pragma_index_info(l.name) i \
         WHERE NOT l.partial ORDER BY l.name, i.seqno"
    );
    let mut table = table.with_indexes(&database.query(&sql).await?);
    // An INTEGER PRIMARY KEY is the row's id, and has no index of its own.
    if let Some(at) = rows
        .iter()
        .position(|row| row[4] == Value::Int(1))
        .filter(|_| table.primary_key().is_empty())
    {
        let id = &mut table.columns[at];
        id.nullable = false;
        id.has_default = true;
        table.indexes.push(Index {
            columns: vec![id.name.clone()],
            unique: true,
            primary: true,
        });
    }
    Ok(Some(table))
}
