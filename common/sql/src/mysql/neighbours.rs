//! What else has to do with a table: the tables that refer to it, and the sessions that write to it.

use std::time::Duration;

use partwise_base::{Class, Result, bail};
use partwise_data::Value;
use partwise_data::calendar::SECOND;

use super::MySql;
use crate::connection::Connection;
use crate::schema::split_name;
use crate::{Children, OpenTransaction, Table, Transactions};

/// InnoDB makes its list of transactions anew only when nobody has asked for it for this long.
const LIST_RESTS: Duration = Duration::from_millis(110);
const MOST_TRIES: u32 = 60;

/// MariaDB opens every table of the server to look for a foreign key, unless it is told the schemas.
async fn schemas_with_children(database: &mut MySql, own: &str) -> Result<Option<String>> {
    let sql = "SELECT DISTINCT SUBSTRING_INDEX(for_name, '/', 1), SUBSTRING_INDEX(ref_name, '/', 1) \
               FROM information_schema.innodb_sys_foreign";
    let pairs = match database.query(sql).await {
        Err(cause) if cause.class == Class::Permanent => return Ok(None),
        pairs => pairs?,
    };
    // Such as `@002d` for a hyphen, in the name of a folder.
    let is_escaped = |pair: &Vec<Value>| pair.iter().any(|it| it.to_string().contains('@'));
    let apart = || pairs.iter().filter(|pair| pair[0] != pair[1]);
    let has_others =
        apart().any(|it| is_escaped(it) || it[1].to_string().eq_ignore_ascii_case(own));
    Ok((!has_others).then(|| format!("table_schema = {}", database.dialect().text(own))))
}

/// The catalogue shows only the tables on which the account has a privilege.
async fn sees_all_tables(database: &mut MySql, schema: &str) -> Result<bool> {
    let of_schema = format!(" ON {}.* ", database.dialect().quote(schema));
    let grants = database.query("SHOW GRANTS").await?;
    Ok(grants.iter().any(|row| {
        let grant = row[0].to_string().replace("\\_", "_");
        let reads = grant.contains("ALL PRIVILEGES") || grant.contains("SELECT");
        reads && (grant.contains(" ON *.* ") || grant.contains(&of_schema))
    }))
}

pub async fn children(database: &mut MySql, table: &Table) -> Result<Children> {
    let dialect = database.dialect();
    let (schema, bare) = split_name(&table.sql);
    let schema = schema.unwrap_or_default();
    let schemas = schemas_with_children(database, &schema).await?;
    let sql = format!(
        "SELECT constraint_name, table_schema, table_name, column_name, referenced_column_name \
         FROM information_schema.key_column_usage \
         WHERE {} AND BINARY referenced_table_schema = {} AND BINARY referenced_table_name = {} \
         ORDER BY table_schema, table_name, constraint_name, ordinal_position",
        schemas.as_deref().unwrap_or("1 = 1"),
        dialect.text(&schema),
        dialect.text(&bare)
    );
    let mut rows = database.query(&sql).await?;
    for row in &mut rows {
        let child = [&row[1], &row[2]].map(|part| dialect.quote(&part.to_string()));
        row.splice(1..3, [Value::Text(child.join("."))]);
        // MySQL defers no constraint, so a row with children cannot go, whatever the rule.
        row.push(Value::Int(1));
    }
    let doubt = (!sees_all_tables(database, &schema).await?).then(|| {
        format!(
            "this account does not see all tables of {schema}, so a delete from {} could cascade to \
             one that is hidden; grant it SELECT on {schema}.*",
            table.name
        )
    });
    Ok(Children {
        doubt,
        ..Children::of(&rows)
    })
}

/// `None` if the list is an old one. A new one shows this very query.
async fn fresh_writers(database: &mut MySql) -> Result<Option<Vec<OpenTransaction>>> {
    let stamp = uuid::Uuid::new_v4().simple().to_string();
    let sql = format!(
        "SELECT INSTR(trx_query, '{stamp}') > 0, trx_mysql_thread_id, \
                CONCAT(trx_id, ' ', trx_started), trx_rows_modified + trx_lock_structs > 0 \
         FROM information_schema.innodb_trx"
    );
    database
        .execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        .await?;
    let listed = database.query(&sql).await;
    database.execute("COMMIT").await?;
    let rows = listed?;
    let is_true = |value: &Value| value.cell().as_integer() == Some(1);
    let writer = |row: &Vec<Value>| OpenTransaction {
        id: Some(format!("{} {}", row[1], row[2])),
        has_drawn_id: false,
        session: format!("session {}", row[1]),
        is_writer: true,
        began: None,
    };
    let writers = rows.iter().filter(|row| is_true(&row[3])).map(writer);
    Ok(rows
        .iter()
        .any(|row| is_true(&row[0]))
        .then(|| writers.collect()))
}

/// A statement has its time from its start, also while it waits for its table, or reads.
async fn running_statements(database: &mut MySql) -> Result<Vec<OpenTransaction>> {
    let now = database.now().await?;
    let sql = "SELECT id, time FROM information_schema.processlist \
               WHERE id <> CONNECTION_ID() AND (state LIKE 'Waiting for%lock' AND info NOT LIKE 'SELECT%' \
               OR LOWER(info) REGEXP '^[[:space:]]*(/[*].*[*]/[[:space:]]*)?(insert|replace|update|load|call)')";
    let statement = |row: &Vec<Value>| OpenTransaction {
        id: Some(row[0].to_string()),
        has_drawn_id: false,
        session: format!("session {}", row[0]),
        is_writer: false,
        began: row[1]
            .cell()
            .as_integer()
            .map(|it| now - (it as i64 + 1) * SECOND),
    };
    Ok(database.query(sql).await?.iter().map(statement).collect())
}

/// The server does not say which tables a transaction has written to, so each writer counts.
pub async fn open_transactions(database: &mut MySql) -> Result<Transactions> {
    let is_read_only = database.query("SELECT @@read_only + 0").await?;
    if is_read_only[0][0].cell().as_integer() != Some(0) {
        return Ok(Transactions::Hidden(
            "it is read-only, as a replica is, which does not know the transactions of its primary",
        ));
    }
    let mut open = running_statements(database).await?;
    for tries in 1..=MOST_TRIES {
        match fresh_writers(database).await {
            Err(cause) if cause.class == Class::Permanent => {
                return Ok(Transactions::Hidden(
                    "this account lacks the privilege PROCESS",
                ));
            }
            Err(cause) => return Err(cause),
            Ok(Some(writers)) => {
                open.extend(writers);
                return Ok(Transactions::Open(open));
            }
            // At random, or several that ask would keep the list old for each other.
            Ok(None) => {
                let share = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 255.0;
                let pause = LIST_RESTS.mul_f64(1.0 + share * f64::from(tries.min(10)));
                tokio::time::sleep(pause).await;
            }
        }
    }
    bail!(
        Transient,
        "the server's list of transactions stays old, since something reads \
         information_schema.innodb_trx ten times a second; have that ask less often"
    )
}
