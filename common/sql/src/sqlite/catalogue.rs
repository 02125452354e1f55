//! SQLite's declared types and tables.

use partwise_data::{Kind, Value};
use partwise_syntax::{Engine, Sources};

use super::{SQL, Sqlite};
use crate::connection::Connection;
use crate::schema::{split_name, type_size};
use crate::{Children, ColumnInfo, Index, Table};
use partwise_base::Result;

/// SQLite's own rules for affinity, in its order.
fn kind(declared: &str) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match declared {
        // These have "int" in them by chance, and hold text.
        "interval" | "point" => Kind::Any,
        _ if has(&["int"]) => Kind::BIGINT,
        _ if has(&["char", "clob", "text"]) => Kind::Text(None),
        _ if has(&["real", "floa", "doub"]) => Kind::Float64,
        _ if has(&["dec", "num", "money"]) => Kind::Numeric(type_size(declared).1),
        _ if has(&["bool"]) => Kind::Bool,
        _ => Kind::Any,
    }
}

pub async fn describe(database: &mut Sqlite, query: &str) -> Result<Vec<ColumnInfo>> {
    let mut columns = Vec::new();
    for column in database.wire.describe(query).await? {
        let mut info = ColumnInfo::new(&column.name, Kind::Any);
        if let Some((table_name, column_name)) = &column.origin
            && let Some(table) = table(database, table_name).await?
            && let Some(declared) = table.find(column_name)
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
    table_within(database, name, &[]).await
}

/// `views` are those that lead here. One that reads itself, through a WITH, ends the search.
async fn table_within(
    database: &mut Sqlite,
    name: &str,
    views: &[String],
) -> Result<Option<Table>> {
    let bare = SQL.text(&split_name(name).1);
    let sql = format!(
        "SELECT name, sql, type FROM sqlite_schema \
         WHERE type IN ('table', 'view') AND name = {bare} COLLATE NOCASE"
    );
    let found = database.query(&sql).await?.pop();
    let Some(found) = found.filter(|row| !views.contains(&row[0].to_string())) else {
        return Ok(None);
    };
    let sql = format!(
        "SELECT name, lower(type), \"notnull\", dflt_value, pk, hidden \
         FROM pragma_table_xinfo({bare}) WHERE hidden <> 1"
    );
    let rows = database.query(&sql).await?;
    // No pragma gives a column's collation, so it is read from the table's definition.
    let definition = found[1].to_string();
    let mut collations = partwise_syntax::column_collations(&definition)?;
    let sql = format!(
        "SELECT i.name, i.coll FROM pragma_index_list({bare}) l, pragma_index_xinfo(l.name) i \
         WHERE l.\"unique\" AND i.key AND i.coll <> 'BINARY' COLLATE NOCASE"
    );
    let of_indexes = database.query(&sql).await?;
    collations.splice(
        ..0,
        of_indexes
            .iter()
            .map(|row| (row[0].to_string(), row[1].to_string())),
    );
    let info = |row: &Vec<Value>| ColumnInfo {
        type_name: row[1].to_string(),
        nullable: row[2] == Value::Int(0),
        has_default: row[3] != Value::Null,
        generated: row[5] != Value::Int(0),
        fold: fold(&collations, &row[0].to_string()),
        ..ColumnInfo::new(row[0].to_string(), kind(&row[1].to_string()))
    };
    let columns = rows.iter().map(info).collect();
    let mut table = Table {
        name: name.into(),
        sql: SQL.quote(&found[0].to_string()),
        identity: found[0].to_string(),
        columns,
        ..Table::default()
    };
    let words: Vec<String> = definition
        .split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_uppercase)
        .collect();
    if words
        .windows(3)
        .any(|three| three == ["ON", "CONFLICT", "REPLACE"])
    {
        table.write_doubts.push(format!(
            "{name} has ON CONFLICT REPLACE, so a row that counts as written may replace another, \
             or get a default for its NULL"
        ));
    }
    if found[2].to_string() == "view" {
        look_through_view(database, &mut table, &definition, views).await?;
    }
    let sql = format!(
        "SELECT name, sql FROM sqlite_schema \
         WHERE type = 'trigger' AND tbl_name = {bare} COLLATE NOCASE"
    );
    for row in database.query(&sql).await? {
        let body = row[1].to_string();
        // The event comes before the first ON.
        let mut words = body
            .split_whitespace()
            .take_while(|word| !word.eq_ignore_ascii_case("ON"));
        let is_on_update = words.any(|word| word.eq_ignore_ascii_case("UPDATE"));
        table.note_trigger(
            &row[0].to_string(),
            &body,
            &split_name(name).1,
            is_on_update,
            Engine::Sqlite,
        );
    }

    let sql = format!(
        "SELECT l.name, i.name, l.\"unique\", l.origin = 'pk', \
                (SELECT sql FROM sqlite_schema WHERE name = l.name AND l.partial) \
         FROM pragma_index_list({bare}) l, pragma_index_info(l.name) i ORDER BY l.name, i.seqno"
    );
    let mut indexes = database.query(&sql).await?;
    for row in &mut indexes {
        if let Value::Text(definition) = &row[4] {
            row[4] = partwise_syntax::index_condition(definition)?.map_or(Value::Null, Value::Text);
        }
    }
    let mut table = table.with_indexes(&indexes);
    // An INTEGER PRIMARY KEY is the row's id, and has no index of its own.
    if let Some(at) = rows
        .iter()
        .position(|row| row[4] == Value::Int(1))
        .filter(|_| table.primary_key().is_empty())
    {
        let id = &mut table.columns[at];
        id.nullable = false;
        id.has_default = true;
        id.counts_up = true;
        table.indexes.push(Index {
            columns: vec![id.name.clone()],
            unique: true,
            primary: true,
        });
    }
    let sql = format!(
        "SELECT id, \"from\", \"to\" FROM pragma_foreign_key_list({bare}) \
         WHERE \"table\" = {bare} COLLATE NOCASE ORDER BY id, seq"
    );
    Ok(Some(table.with_references(&database.query(&sql).await?)))
}

async fn look_through_view(
    database: &mut Sqlite,
    view: &mut Table,
    definition: &str,
    views: &[String],
) -> Result<()> {
    let sources = Sources::of(definition, Engine::Sqlite)?;
    let views = [views, std::slice::from_ref(&view.identity)].concat();
    view.beneath.is_view = true;
    view.beneath.note_query(&sources);
    for name in &sources.tables {
        if let Some(base) = Box::pin(table_within(database, name, &views)).await? {
            view.rest_on(&base);
        }
    }
    view.write_doubts.push(format!(
        "{} is a view, and SQLite does not count what its triggers do, so every row that goes to \
         it counts as written",
        view.name
    ));
    Ok(())
}

pub async fn children(database: &mut Sqlite, table: &Table) -> Result<Children> {
    let sql = format!(
        "SELECT f.id, t.name, f.\"from\", f.\"to\", f.on_delete NOT IN ('NO ACTION', 'RESTRICT'), f.seq \
         FROM sqlite_schema t, pragma_foreign_key_list(t.name) f \
         WHERE t.type = 'table' AND f.\"table\" = {} COLLATE NOCASE ORDER BY t.name, f.id, f.seq",
        SQL.text(&table.identity)
    );
    let mut rows = database.query(&sql).await?;
    for row in &mut rows {
        row[1] = Value::Text(SQL.quote(&row[1].to_string()));
        // A foreign key may leave its parent's columns to the primary key.
        let place = row[5].cell().as_integer().unwrap_or_default() as usize;
        if let (Value::Null, Some(name)) = (&row[3], table.primary_key().get(place)) {
            row[3] = Value::Text(name.clone());
        }
    }
    Ok(Children::of(&rows))
}
