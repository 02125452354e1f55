//! PostgreSQL: binary COPY both ways.

mod activity;
mod catalogue;
mod creation;
mod dialect;
mod errors;
mod login;
mod neighbours;
mod rows;
mod session;
mod tunnel;
mod types;
mod url;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::ready;
use futures::{Stream, TryStreamExt};
use partwise_base::{Result, bail, error};
use partwise_data::pgcopy::{self, Encoder, Wire};
use partwise_data::{Batch, Value};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, Executor, Row, SqlSafeStr, Statement};

pub use self::creation::LONGEST_NAME;
pub(crate) use self::dialect::PostgresDialect;
use self::rows::{as_table, check_sizes};
pub use self::session::{Purpose, Session};
use self::session::{counts, lock_number};
pub use self::url::PostgresUrl;
use super::activity::{Activity, SessionId, Trace, Traffic};
use super::connection::{
    Connection, Join, RELEASE, ROLL_BACK, Rows, classify_client_error, first_of, hand_on,
    query_instant,
};
use super::{
    Address, Children, ColumnInfo, Consumer, Dialect, NewTable, Select, Table, Transactions,
    UpdateRules,
};

const SQL: &dyn Dialect = &PostgresDialect;
/// The server stores these while the next are encoded.
const ROWS_PER_SEND: usize = 1024;

/// Text as it stands in a statement.
pub fn text_literal(text: &str) -> String {
    SQL.text(text)
}

pub(crate) struct Postgres {
    session: Session,
    traffic: Traffic,
    buffer: Vec<u8>,
    has_prepared_types: bool,
}

fn purpose(address: &Address) -> Purpose {
    let mut settings = vec![
        ("TimeZone", SQL.text(address.clock.zone_name())),
        ("IntervalStyle", "postgres".into()),
        ("extra_float_digits", "3".into()),
        ("array_nulls", "on".into()),
        ("gin_fuzzy_search_limit", "0".into()),
    ];
    if let Some(time) = address.lock_timeout {
        settings.push(("lock_timeout", time.as_millis().max(1).to_string()));
    }
    Purpose {
        application: "partwise",
        defaults: vec![
            ("jit", "off".into()),
            // A chunk's transaction waits while its rows are read and processed. If its process
            // has frozen, the next owner ends it.
            ("idle_in_transaction_session_timeout", "0".into()),
        ],
        settings,
        // A cached statement would describe the tables as they once were.
        cached_statements: 0,
    }
}

impl Postgres {
    pub async fn connect(url: &PostgresUrl, address: &Address) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Self {
            session: Session::connect(url, &purpose(address)).await?,
            traffic: Traffic::default(),
            buffer: Vec::new(),
            has_prepared_types: false,
        }))
    }

    fn rows(&mut self, sql: &str) -> impl Stream<Item = Result<PgRow>> + use<'_> {
        self.traffic.sending(sql.len());
        let replies = self.session.run(sql);
        replies.try_filter_map(|reply| ready(Ok(reply.right())))
    }

    async fn describe_pinned(&mut self, query: &str) -> Result<Vec<ColumnInfo>> {
        let classify = self.session.classifier();
        self.traffic.sending(query.len());
        let connection = self.session.connection();
        let statement = connection.prepare(AssertSqlSafe(query).into_sql_str());
        let statement = statement.await.map_err(classify)?;
        Ok(statement.columns().iter().map(types::described).collect())
    }

    /// The inner error is the server's, which has then ended the COPY. After the outer one, the
    /// connection is in the middle of it, and of no more use.
    async fn copy_out(
        &mut self,
        copy: &str,
        wires: &[Wire],
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<Result<()>> {
        let classify = self.session.classifier();
        self.traffic.sending(copy.len());
        let mut messages = match self.session.connection().copy_out_raw(copy).await {
            Ok(messages) => messages,
            Err(cause) => return Ok(Err(classify(cause))),
        };
        loop {
            let message = match messages.try_next().await {
                Ok(Some(message)) => message,
                ended => return Ok(ended.map(drop).map_err(classify)),
            };
            self.traffic.heard();
            pgcopy::decode_message(&message, wires, batch).ok_or_else(|| {
                error!(
                    Permanent[TypeChanged],
                    "a column's type changed during the step; run again to go on"
                )
            })?;
            if batch.is_full() {
                hand_on(batch, to).await?;
            }
        }
    }

    /// Returns how many of the rows the table took.
    async fn copy_in(&mut self, rows: Rows<'_>) -> Result<usize> {
        let wires: Option<Vec<Wire>> = rows.columns.iter().map(|column| column.wire).collect();
        let sql = format!(
            "COPY {} ({}) FROM STDIN (FORMAT {})",
            rows.table.sql,
            SQL.column_list(rows.columns),
            if wires.is_some() { "binary" } else { "text" }
        );
        let classify = self.session.classifier();
        self.traffic.sending(sql.len());
        let copy = self.session.connection().copy_in_raw(&sql).await;
        let mut copy = copy.map_err(classify)?;
        let mut sent = 0;
        let mut encoder = Encoder::new(rows.batch, rows.range.clone(), wires.as_deref());
        while !encoder.is_done() {
            self.buffer.clear();
            encoder.next_piece(ROWS_PER_SEND, &mut self.buffer);
            // All of it may still be on its way when the reply is waited for.
            sent += self.buffer.len();
            self.traffic.sending(sent);
            copy.send(&self.buffer[..]).await.map_err(classify)?;
        }
        Ok(copy.finish().await.map_err(classify)? as usize)
    }
}

fn simple_values(row: &PgRow) -> Result<Vec<Value>> {
    let value = |column: &sqlx::postgres::PgColumn| {
        let Some(text) = row
            .try_get_unchecked::<Option<&str>, _>(column.ordinal())
            .map_err(classify_client_error)?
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
        self.traffic.sending(sql.len());
        counts(self.session.run(sql)).await
    }

    async fn execute_bare(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.traffic.sending(sql.len());
        self.session.execute_bare(sql).await
    }

    async fn begin(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.traffic.sending(sql.len());
        counts(self.session.begin(sql)).await
    }

    async fn way_back(&mut self) -> Result<Option<String>> {
        let is_local = self.session.is_pooled();
        let mut calls = Vec::new();
        // In this order, since the first resets the second.
        for name in ["session_authorization", "role", "search_path"] {
            let value = self.query(&format!("SHOW {name}")).await?;
            let value = SQL.text(&value[0][0].to_string());
            calls.push(format!("set_config('{name}', {value}, {is_local})"));
        }
        Ok(Some(format!("SELECT {}", calls.join(", "))))
    }

    async fn forbid_writes(&mut self) -> Result<()> {
        self.session.forbid_writes().await
    }

    async fn check_writable(&mut self) -> Result<()> {
        if self.session.role.is_standby {
            bail!(
                Outage[ReadOnly],
                "it is a read-only standby; promote it, or put the primary in its URL"
            );
        }
        if self.session.role.is_read_only {
            bail!(
                Permanent[ReadOnly],
                "it is read-only, by default_transaction_read_only; turn that off for this account, \
                 or take it out of the URL"
            );
        }
        Ok(())
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        let rows: Vec<PgRow> = self.rows(sql).try_collect().await?;
        rows.iter().map(simple_values).collect()
    }

    async fn first_row(&mut self, sql: &str) -> Result<(Vec<Value>, u64)> {
        let traffic = self.traffic.clone();
        let (first, count) = first_of(self.rows(sql), &traffic).await?;
        Ok((first.as_ref().map_or(Ok(Vec::new()), simple_values)?, count))
    }

    async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>> {
        let is_pinned = self.session.pin().await?;
        let described = self.describe_pinned(query).await;
        let mut columns = self.session.release(is_pinned, described).await?;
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
        let select = |table: &str| {
            format!(
                "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
                 WHERE attrelid = to_regclass({table}) AND attnum > 0 AND NOT attisdropped"
            )
        };
        let name = SQL.text(&table.sql);
        if self.session.is_pooled() {
            return self.query(&select(&name)).await;
        }
        // Prepared, since planning it would cost more than running it.
        let mut sql = String::new();
        if !std::mem::replace(&mut self.has_prepared_types, true) {
            sql = format!("PREPARE partwise_types(text) AS {};", select("$1"));
        }
        sql += &format!("EXECUTE partwise_types({name})");
        self.query(&sql).await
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
        let is_pinned = self.session.pin().await?;
        let copied = self.copy_out(&copy, &wires, batch, to).await?;
        self.session.release(is_pinned, copied).await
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
        if rows.range.is_empty() {
            return Ok(0);
        }
        let is_pinned = self.session.pin().await?;
        let copied = self.copy_in(rows).await;
        self.session.release(is_pinned, copied).await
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
        if rows.table.update_rules != UpdateRules::Returning {
            return Ok(None);
        }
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
        let number = lock_number(name);
        self.execute(&format!("SELECT pg_advisory_xact_lock({number})"))
            .await
            .map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.traffic.sending(0);
        self.session.end("COMMIT").await
    }

    async fn label(&mut self, label: &str) -> Result<()> {
        self.session.label(label).await
    }

    async fn evict(&mut self, label: &str) -> Result<()> {
        activity::evict(self, label).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.session.close().await
    }

    fn id(&self) -> &SessionId {
        &self.session.id
    }

    fn traffic(&self) -> Traffic {
        self.traffic.clone()
    }

    async fn activity(&mut self, of: Trace) -> Result<Activity> {
        activity::activity(self, of).await
    }
}
