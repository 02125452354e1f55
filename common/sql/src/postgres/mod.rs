//! PostgreSQL: binary COPY both ways.

mod catalogue;
mod creation;
mod dialect;
mod errors;
mod neighbours;
mod rows;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use partwise_data::pgcopy::{self, Wire};
use partwise_data::{Batch, Value};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Executor, Row, SqlSafeStr, Statement};

pub use self::creation::LONGEST_NAME;
pub(crate) use self::dialect::PostgresDialect;
pub use self::errors::classify;
use self::rows::{as_table, check_sizes};
use super::connection::{
    Activity, Connection, Join, RELEASE, ROLL_BACK, Rows, first_of, hand_on, query_instant,
};
use super::{
    Address, Children, ColumnInfo, Consumer, Dialect, NewTable, Select, Table, Transactions,
};
use partwise_base::{Result, error};

const SQL: &dyn Dialect = &PostgresDialect;

pub(crate) struct Postgres {
    connection: PgConnection,
    session: i64,
    buffer: Vec<u8>,
}

impl Postgres {
    pub async fn connect(address: &Address) -> Result<Self> {
        let options = address
            .url
            .parse::<PgConnectOptions>()
            .map_err(classify)?
            .application_name("partwise");
        let connection = options
            .disable_statement_logging()
            .connect()
            .await
            .map_err(classify)?;
        let mut this = Self {
            connection,
            session: 0,
            buffer: Vec::new(),
        };
        let lock_timeout = address
            .lock_timeout
            .map(|time| format!("SET lock_timeout = {};", time.as_millis().max(1)));
        let setup = format!(
            "SET TIME ZONE {}; SET standard_conforming_strings = on; \
             SET IntervalStyle = postgres; SET default_transaction_isolation = 'read committed'; \
             SET array_nulls = on; SET gin_fuzzy_search_limit = 0; \
             SET jit = off; {} SELECT pg_backend_pid()",
            SQL.text(address.clock.zone_name()),
            lock_timeout.unwrap_or_default()
        );
        this.session = this.query(&setup).await?[0][0]
            .cell()
            .as_integer()
            .unwrap_or_default() as i64;
        Ok(this)
    }
}

fn simple_values(row: &PgRow) -> Result<Vec<Value>> {
    let value = |column: &sqlx::postgres::PgColumn| {
        let Some(text) = row
            .try_get_unchecked::<Option<&str>, _>(column.ordinal())
            .map_err(classify)?
        else {
            return Ok(Value::Null);
        };
        Ok(
            match column.type_info().oid().and_then(|oid| Wire::of(oid.0)) {
                Some(Wire::Bool) => Value::Bool(text == "t"),
                _ => Value::Text(text.into()),
            },
        )
    };
    row.columns().iter().map(value).collect()
}

#[async_trait(?Send)]
impl Connection for Postgres {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(PostgresDialect)
    }

    fn doubt(&self) -> Option<String> {
        None
    }

    async fn fingerprint(&mut self) -> Result<String> {
        // A tenant may be a schema. Some hosts keep the cluster's own number from their users.
        let sql = "SELECT oid, current_setting('search_path'),
                          to_regnamespace(quote_ident(current_user))::oid,
                          has_function_privilege('pg_control_system()', 'EXECUTE')
                   FROM pg_database WHERE datname = current_database()";
        let mut facts = self.query(sql).await?;
        if facts[0][3] == Value::Bool(true) {
            facts.extend(
                self.query("SELECT system_identifier FROM pg_control_system()")
                    .await?,
            );
        }
        Ok(facts
            .iter()
            .flatten()
            .map(|fact| format!("{fact} "))
            .collect())
    }

    async fn crash_stamp(&mut self) -> Result<Option<String>> {
        // Recovery throws the statistics away, and a clean restart keeps them.
        let sql = "SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver";
        Ok(Some(self.query(sql).await?[0][0].to_string()))
    }

    async fn account(&mut self) -> Result<Option<String>> {
        Ok(Some(
            self.query("SELECT quote_ident(current_user)").await?[0][0].to_string(),
        ))
    }

    async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        let results = self.connection.execute_many(AssertSqlSafe(sql));
        let counts = results.map_ok(|result| result.rows_affected());
        counts.try_collect().await.map_err(classify)
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        let rows = self.connection.fetch_all(AssertSqlSafe(sql)).await;
        rows.map_err(classify)?.iter().map(simple_values).collect()
    }

    async fn first_row(&mut self, sql: &str) -> Result<(Vec<Value>, u64)> {
        let rows = self.connection.fetch(AssertSqlSafe(sql));
        let (first, count) = first_of(rows).await.map_err(classify)?;
        Ok((first.as_ref().map_or(Ok(Vec::new()), simple_values)?, count))
    }

    async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>> {
        // A cached statement would describe the tables as they once were.
        sqlx::Connection::clear_cached_statements(&mut self.connection)
            .await
            .map_err(classify)?;
        let statement = self
            .connection
            .prepare(AssertSqlSafe(query).into_sql_str())
            .await
            .map_err(classify)?;
        let mut columns: Vec<_> = statement.columns().iter().map(types::described).collect();
        types::localize(self, &mut columns).await?;
        Ok(columns)
    }

    async fn table(&mut self, name: &str) -> Result<Option<Table>> {
        catalogue::table(self, name).await
    }

    async fn table_names(&mut self) -> Result<Vec<Vec<Value>>> {
        let sql = "SELECT table_name FROM information_schema.tables
                   WHERE table_schema = ANY (current_schemas(false))";
        self.query(sql).await
    }

    async fn column_types(&mut self, table: &Table) -> Result<Vec<Vec<Value>>> {
        // Prepared, since planning it would cost more than running it.
        let sql = "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
                   WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = self
            .connection
            .fetch_all(sqlx::query(sql).bind(&table.sql))
            .await;
        rows.map_err(classify)?.iter().map(simple_values).collect()
    }

    async fn may_create_tables(&mut self) -> Result<bool> {
        let rows = self
            .query("SELECT has_schema_privilege(current_schema(), 'CREATE')")
            .await?;
        Ok(rows == [[Value::Bool(true)]])
    }

    fn definition(&self, table: &NewTable) -> Result<Vec<String>> {
        creation::definition(table)
    }

    async fn children(&mut self, table: &Table) -> Result<Children> {
        neighbours::children(self, table).await
    }

    async fn count_on(&mut self, table: &Table, column: &str) -> Result<()> {
        creation::count_on(self, table, column).await
    }

    async fn now(&mut self) -> Result<i64> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint";
        query_instant(self, sql).await
    }

    async fn open_transactions(&mut self, table: &Table) -> Result<Transactions> {
        neighbours::open_transactions(self, table).await
    }

    async fn scan(
        &mut self,
        select: &Select,
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()> {
        let wires: Vec<Wire> = select
            .items
            .iter()
            .map(|(_, info)| info.wire.unwrap_or(Wire::Text))
            .collect();
        let item = |(sql, info): &(String, ColumnInfo)| match info.wire {
            Some(_) => sql.clone(),
            // Under a name of its own, so that ORDER BY still means the column.
            None => format!("({sql})::text AS partwise_text"),
        };
        let items = select.items.iter().map(item).collect::<Vec<_>>().join(", ");
        let copy = format!(
            "COPY (SELECT {items} {}) TO STDOUT (FORMAT binary)",
            select.rest
        );
        let mut messages = self
            .connection
            .copy_out_raw(&copy)
            .await
            .map_err(classify)?;
        while let Some(message) = messages.try_next().await.map_err(classify)? {
            pgcopy::decode_message(&message, &wires, batch).ok_or_else(|| {
                error!(
                    Permanent[TypeChanged],
                    "a column's type changed during the step; run again to go on"
                )
            })?;
            if batch.is_full() {
                hand_on(batch, to).await?;
            }
        }
        Ok(())
    }

    async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<usize> {
        let table = &rows.table.sql;
        let names = SQL.column_list(rows.columns);
        if !ending.is_empty() || !rows.table.takes_copy {
            let new = as_table(&rows)?;
            let sql = format!(
                "INSERT INTO {table} AS old ({names}) OVERRIDING SYSTEM VALUE \
                 SELECT {names} FROM {new} {ending}"
            );
            return Ok(self.execute(&sql).await?.iter().sum::<u64>() as usize);
        }
        let wires: Option<Vec<Wire>> = rows.columns.iter().map(|column| column.wire).collect();
        let format = if wires.is_some() { "binary" } else { "text" };
        self.buffer.clear();
        match &wires {
            Some(wires) => pgcopy::encode(rows.batch, rows.range, wires, &mut self.buffer),
            None => pgcopy::encode_text(rows.batch, rows.range, &mut self.buffer),
        }
        let sql = format!("COPY {table} ({names}) FROM STDIN (FORMAT {format})");
        let mut copy = self.connection.copy_in_raw(&sql).await.map_err(classify)?;
        copy.send(&self.buffer[..]).await.map_err(classify)?;
        Ok(copy.finish().await.map_err(classify)? as usize)
    }

    async fn check_sizes(&mut self, rows: Rows<'_>) -> Result<()> {
        check_sizes(self, &rows).await
    }

    async fn check_deferred(&mut self) -> Result<()> {
        let sql = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED";
        self.execute(sql).await.map(drop)
    }

    async fn undo(&mut self) -> Result<()> {
        self.execute(&format!("{ROLL_BACK}; {RELEASE}"))
            .await
            .map(drop)
    }

    async fn update(&mut self, rows: Rows<'_>, join: &Join) -> Result<Option<Vec<usize>>> {
        let table = &rows.table.sql;
        let new = as_table(&rows)?;
        let Join { set, matching, .. } = join;
        let sql = format!(
            "WITH found AS (UPDATE {table} AS old SET {set} FROM {new} WHERE {matching} \
             RETURNING new.partwise_row) \
             SELECT generate_series(1, {}) EXCEPT SELECT * FROM found ORDER BY 1",
            rows.range.len()
        );
        let number =
            |row: &Vec<Value>| Some(rows.range.start + row[0].cell().as_integer()? as usize - 1);
        // The planner would scan the whole table for each batch, until the table is very large.
        let joins =
            |to| format!("SET LOCAL enable_hashjoin = {to}; SET LOCAL enable_mergejoin = {to}");
        let sql = if join.by_index {
            format!("{}; {sql}; {}", joins("off"), joins("DEFAULT"))
        } else {
            sql
        };
        Ok(Some(
            self.query(&sql).await?.iter().filter_map(number).collect(),
        ))
    }

    async fn lock(&mut self, name: uuid::Uuid) -> Result<()> {
        let number = name.as_u64_pair().0 >> 1;
        self.execute(&format!("SELECT pg_advisory_xact_lock({number})"))
            .await
            .map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT").await.map(drop)
    }

    async fn label(&mut self, label: &str) -> Result<()> {
        self.execute(&format!(
            "SET application_name = {}",
            SQL.text(&format!("partwise {label}"))
        ))
        .await
        .map(drop)
    }

    async fn evict(&mut self, label: &str) -> Result<()> {
        let name = SQL.text(&format!("partwise {label}"));
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = {name}"
        );
        self.execute(&sql).await.map(drop)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        sqlx::Connection::close(self.connection)
            .await
            .map_err(classify)
    }

    fn session(&self) -> i64 {
        self.session
    }

    async fn activity(&mut self, session: i64) -> Result<Activity> {
        // The holder's statement is left out: it may hold other people's data.
        let sql = format!(
            "SELECT coalesce(wait_event_type = 'Client', false), (
                 SELECT string_agg(concat('session ', pid, ' (', 
                    concat_ws(', ', usename, nullif(application_name, ''), state), ')'), ' and ')
                 FROM pg_stat_activity WHERE pid = ANY (pg_blocking_pids({session})))
             FROM pg_stat_activity WHERE pid = {session}"
        );
        Ok(match self.query(&sql).await?.pop().as_deref() {
            Some([_, Value::Text(by)]) => Activity::Blocked { by: by.clone() },
            Some([Value::Bool(false), _]) => Activity::Working,
            _ => Activity::Silent,
        })
    }
}
