//! MySQL's tables, and the columns of its queries.

use partwise_base::{Class, Result};
use partwise_data::{Kind, Value};
use partwise_syntax::{Engine, Sources};

use super::MySql;
use super::types::{column, type_name};
use crate::connection::Connection;
use crate::schema::split_name;
use crate::{ColumnInfo, Table};

/// The engines that commit together with the ledger, for sure.
const TRUSTED_ENGINES: &[&str] = &["innodb", "rocksdb", "tokudb", "ndbcluster"];

pub async fn describe(database: &mut MySql, query: &str) -> Result<Vec<ColumnInfo>> {
    let (statement, sent) = database.wire.prepare(query).await?;
    database.wire.close_statement(statement);
    let mut columns = Vec::new();
    for definition in &sent {
        columns.push(column(
            &definition.name_str(),
            &type_name(definition),
            false,
        )?);
    }
    // Text with a binary collation is described as bytes; its character set tells it apart.
    for info in columns.iter_mut().filter(|info| info.kind == Kind::Bytes) {
        let name = database.dialect().quote(&info.name);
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
    table_within(database, name, &[]).await
}

/// `views` are those that lead here. One that reads itself, through a WITH, ends the search.
async fn table_within(database: &mut MySql, name: &str, views: &[String]) -> Result<Option<Table>> {
    let dialect = database.dialect();
    let (schema, bare) = split_name(name);
    let schema = schema.map_or("DATABASE()".into(), |schema| dialect.text(&schema));
    let own_name = dialect.text(&bare);
    let this = format!("table_schema = {schema} AND table_name = {own_name}");
    let sql = format!(
        "SELECT table_schema, table_name, t.engine, transactions, table_type \
         FROM information_schema.tables t \
         LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {this}"
    );
    let Some(found) = database.query(&sql).await?.pop() else {
        return Ok(None);
    };
    let quoted = [&found[0], &found[1]]
        .map(|part| dialect.quote(&part.to_string()))
        .join(".");
    if views.contains(&quoted) {
        return Ok(None);
    }
    let mut table = Table {
        name: name.into(),
        identity: quoted.clone(),
        sql: quoted,
        ..Table::default()
    };
    add_columns(database, &mut table, &this).await?;
    if found[4].to_string() == "VIEW" {
        look_through_view(database, &mut table, &this, views).await?;
        return Ok(Some(table));
    }
    let engine = found[2].to_string();
    if found[3].to_string() == "NO" {
        table.unsafe_because = Some(format!(
            "the engine of {bare}, {engine}, has no transactions; use ALTER TABLE … ENGINE = InnoDB"
        ));
    } else if !TRUSTED_ENGINES.contains(&&*engine.to_lowercase()) {
        table.write_doubts.push(format!(
            "Partwise does not know whether the engine of {bare}, {engine}, commits together with \
             its ledger, so a crash may repeat rows"
        ));
    }
    mark_json(database, &mut table, &schema, &own_name).await?;
    let sql = format!(
        "SELECT trigger_name, action_statement, event_manipulation \
         FROM information_schema.triggers \
         WHERE event_object_schema = {schema} AND event_object_table = {own_name}"
    );
    for row in database.query(&sql).await? {
        table.note_trigger(
            &row[0].to_string(),
            &row[1].to_string(),
            &bare,
            row[2].to_string() == "UPDATE",
            Engine::MySql,
        );
    }

    // An index on a column's prefix does not give the column's order.
    let sql = format!(
        "SELECT index_name, IF(sub_part IS NULL, column_name, NULL), non_unique = 0, \
         index_name = 'PRIMARY', NULL FROM information_schema.statistics \
         WHERE {this} AND index_type <> 'FULLTEXT' ORDER BY index_name, seq_in_index"
    );
    let table = table.with_indexes(&database.query(&sql).await?);
    let sql = format!(
        "SELECT constraint_name, column_name, referenced_column_name \
         FROM information_schema.key_column_usage WHERE {this} \
           AND referenced_table_schema = table_schema AND referenced_table_name = table_name \
         ORDER BY constraint_name, ordinal_position"
    );
    Ok(Some(table.with_references(&database.query(&sql).await?)))
}

async fn add_columns(database: &mut MySql, table: &mut Table, this: &str) -> Result<()> {
    let sql = format!(
        "SELECT column_name, column_type, is_nullable, column_default, extra, \
         character_set_name, collation_name, character_octet_length \
         FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
    );
    for row in database.query(&sql).await? {
        let extra = row[4].to_string().to_lowercase();
        let mut info = column(&row[0].to_string(), &row[1].to_string(), true)?;
        info.nullable = row[2].to_string() == "YES";
        info.counts_up = extra.contains("auto_increment");
        info.has_default = row[3] != Value::Null || info.counts_up;
        info.generated = extra.contains("virtual") || extra.contains("stored");
        if row[6] != Value::Null {
            info.collation = Some(row[6].to_string());
            info.fold = Some(fold(&row[5].to_string(), &row[6].to_string()));
        } else if matches!(info.kind, Kind::Address { .. } | Kind::Json) {
            info.fold = Some(format!("CAST(CAST({{}} AS {}) AS CHAR)", info.base_type));
        }
        // Spaces beyond a TEXT column's end are cut with no error.
        if info.kind == Kind::Text(None) && row[5].to_string().starts_with("utf8") {
            info.most_bytes = row[7].cell().as_integer().map(|bytes| bytes as u64);
        }
        if extra.contains("on update") {
            table.beneath.set_on_update.push(info.name.clone());
        }
        table.columns.push(info);
    }
    Ok(())
}

fn fold(charset: &str, collation: &str) -> String {
    let text = format!("CONVERT({{}} USING {charset}) COLLATE {collation}");
    if ["nopad", "0900"]
        .iter()
        .any(|mark| collation.contains(mark))
    {
        format!("WEIGHT_STRING({text})")
    } else {
        format!("WEIGHT_STRING(RTRIM({text}))")
    }
}

/// MariaDB's JSON is LONGTEXT with a check.
async fn mark_json(
    database: &mut MySql,
    table: &mut Table,
    schema: &str,
    name: &str,
) -> Result<()> {
    if !database.is_mariadb() || !table.columns.iter().any(|it| it.base_type == "longtext") {
        return Ok(());
    }
    let sql = format!(
        "SELECT check_clause FROM information_schema.check_constraints \
         WHERE constraint_schema = {schema} AND table_name = {name}"
    );
    let checks = database.query(&sql).await?;
    for column in &mut table.columns {
        let check = format!("json_valid({})", database.dialect().quote(&column.name));
        if column.base_type == "longtext" && checks.iter().any(|row| row[0].to_string() == check) {
            column.kind = Kind::Json;
        }
    }
    Ok(())
}

async fn look_through_view(
    database: &mut MySql,
    view: &mut Table,
    this: &str,
    views: &[String],
) -> Result<()> {
    view.beneath.is_view = true;
    let sql = format!("SELECT view_definition FROM information_schema.views WHERE {this}");
    let definition = match database.query(&sql).await {
        Err(cause) if cause.class == Class::Permanent => String::new(),
        rows => rows?
            .pop()
            .map(|row| row[0].to_string())
            .unwrap_or_default(),
    };
    let sources = Sources::of(&definition, Engine::MySql)?;
    let views = [views, std::slice::from_ref(&view.identity)].concat();
    let mut bases = Vec::new();
    for name in &sources.tables {
        bases.extend(Box::pin(table_within(database, name, &views)).await?);
    }
    view.beneath.note_query(&sources);
    if bases.is_empty() {
        view.write_doubts.push(format!(
            "this account cannot see what the view {} rests on, so Partwise cannot be sure that \
             it rolls back; grant SHOW VIEW on it, and SELECT on its tables",
            view.name
        ));
    }
    // In a join, the table without transactions may be one that is only read.
    let are_all_unsafe = bases.iter().all(|base| base.unsafe_because.is_some());
    for base in bases {
        view.rest_on(&base);
        match base.unsafe_because {
            Some(why) if are_all_unsafe => view.unsafe_because = Some(why),
            Some(why) => view
                .write_doubts
                .push(format!("a crash may repeat rows in {}: {why}", view.name)),
            None => {}
        }
    }
    Ok(())
}
