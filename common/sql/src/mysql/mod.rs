//! MySQL and MariaDB: streamed reads in the binary protocol, and prepared multi-row writes.

mod catalogue;
mod codec;
mod dialect;
mod errors;
mod storable;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use partwise_data::{Batch, Value};
use sqlx::mysql::{MySqlArguments, MySqlConnectOptions, MySqlConnection, MySqlRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Executor, Row};

pub(crate) use self::dialect::MySqlDialect;
use self::errors::classify;
use super::connection::{Activity, Connection, Join, Rows, first_of, hand_on, insert_literals};
use super::{Address, ColumnInfo, Consumer, Dialect, Select, Table};
use partwise_base::{Result, bail, error};

/// Values in one prepared INSERT. One size a table keeps the server's statements few.
const VALUES_PER_INSERT: usize = 2048;

/// How long a named lock is waited for. InnoDB waits as long for a row.
const LOCK_TIMEOUT: Duration = Duration::from_secs(50);

pub struct MySql {
    connection: MySqlConnection,
    dialect: Arc<dyn Dialect>,
    offset: i32,
    session: i64,
    lock_timeout: Duration,
    /// Named locks belong to the session, so the commit has to release them.
    locks: Vec<String>,
}

impl MySql {
    pub async fn connect(address: &Address) -> Result<Self> {
        let sign = if address.offset < 0 { '-' } else { '+' };
        let minutes = address.offset.abs() / 60;
        let options = address
            .url
            .parse::<MySqlConnectOptions>()
            .map_err(classify)?
            .pipes_as_concat(false)
            .charset("utf8mb4");
        let options = options.timezone(format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60));
        let connection = options
            .disable_statement_logging()
            .connect()
            .await
            .map_err(classify)?;
        let mut this = Self {
            connection,
            offset: address.offset,
            session: 0,
            dialect: address.dialect(),
            lock_timeout: address.lock_timeout.unwrap_or(LOCK_TIMEOUT),
            locks: Vec::new(),
        };
        let lock_timeout = address.lock_timeout.map(|time| {
            format!(
                ", innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}",
                time.as_secs_f64().ceil().max(1.0)
            )
        });
        // Strict, so that nothing is cut; READ COMMITTED, so that neighbouring ranges lock no gaps.
        let setup = format!(
            "SET SESSION sql_mode = CONCAT(\
                 REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', 'STRICT_ALL_TABLES'), \
                 ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'), \
             autocommit = 1, net_write_timeout = 86400, max_sort_length = 65536 {}; \
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT CONNECTION_ID()",
            lock_timeout.unwrap_or_default()
        );
        this.session = this.query(&setup).await?[0][0]
            .cell()
            .as_integer()
            .unwrap_or_default() as i64;
        Ok(this)
    }
}

fn simple_values(row: &MySqlRow) -> Result<Vec<Value>> {
    let value = |index| {
        let bytes = row
            .try_get_unchecked::<Option<Vec<u8>>, _>(index)
            .map_err(classify)?;
        Ok(bytes.map_or(Value::Null, |bytes| {
            String::from_utf8(bytes)
                .map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Text)
        }))
    };
    (0..row.len()).map(value).collect()
}

#[async_trait(?Send)]
impl Connection for MySql {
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
        catalogue::describe(self, query).await
    }

    async fn table(&mut self, name: &str) -> Result<Option<Table>> {
        catalogue::table(self, name).await
    }

    async fn table_names(&mut self) -> Result<Vec<Vec<Value>>> {
        self.query(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()",
        )
        .await
    }

    async fn column_types(&mut self, table: &Table) -> Result<Vec<Vec<Value>>> {
        self.query(&format!("SHOW COLUMNS FROM {}", table.sql))
            .await
    }

    async fn may_create_tables(&mut self) -> Result<bool> {
        let grants = self.query("SHOW GRANTS").await?;
        let mut grants = grants.iter().map(|row| row[0].to_string());
        Ok(grants.any(|grant| grant.contains("ALL PRIVILEGES") || grant.contains("CREATE")))
    }

    async fn scan(
        &mut self,
        select: &Select,
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()> {
        let items = select
            .items
            .iter()
            .map(|(sql, info)| codec::expression(sql, info))
            .collect::<Vec<_>>();
        let sql = format!("SELECT {} {}", items.join(", "), select.rest);
        let mut results = self
            .connection
            .fetch_many(sqlx::query(AssertSqlSafe(sql)).persistent(false));
        while let Some(result) = results.try_next().await.map_err(classify)? {
            let Either::Right(row) = result else { continue };
            for (index, ((_, info), column)) in
                select.items.iter().zip(&mut batch.columns).enumerate()
            {
                codec::decode(&row, index, info.kind, self.offset, column).ok_or_else(|| {
                    error!(
                        Permanent[TypeChanged],
                        "column {} changed its type during the step; run again to go on", info.name
                    )
                })?;
            }
            batch.end_row();
            if batch.is_full() {
                hand_on(batch, to).await?;
            }
        }
        Ok(())
    }

    async fn insert(&mut self, mut rows: Rows<'_>, ending: &str) -> Result<()> {
        let count = (VALUES_PER_INSERT / rows.columns.len())
            .max(1)
            .next_power_of_two();
        let row = format!("({})", vec!["?"; rows.columns.len()].join(","));
        let dialect = self.dialect.clone();
        let names = dialect.column_list(rows.columns);
        let sql = format!(
            "INSERT INTO {} ({names}) VALUES {} {ending}",
            rows.table.sql,
            vec![row; count].join(",")
        );
        let mut bind = || -> Result<Option<MySqlArguments>> {
            if rows.range.len() < count {
                return Ok(None);
            }
            let mut values = MySqlArguments::default();
            for row in rows.range.by_ref().take(count) {
                for cell in rows.batch.row(row) {
                    codec::bind(cell, self.offset, &mut values)?;
                }
            }
            Ok(Some(values))
        };
        let mut next = bind()?;
        while let Some(values) = next {
            // The next rows are bound while the server inserts these.
            let insert = self
                .connection
                .execute(sqlx::query_with(AssertSqlSafe(&*sql), values));
            let (inserted, bound) = futures::future::join(insert, async { bind() }).await;
            inserted.map_err(classify)?;
            next = bound?;
        }
        insert_literals(self, &*dialect, rows, ending).await
    }

    async fn update(&mut self, _: Rows<'_>, _: &Join) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    async fn lock(&mut self, name: uuid::Uuid) -> Result<()> {
        let name = self.dialect.text(&format!("partwise {name}"));
        let seconds = self.lock_timeout.as_secs_f64().ceil();
        let granted = self
            .query(&format!("SELECT GET_LOCK({name}, {seconds})"))
            .await?;
        if granted[0][0].cell().as_integer() != Some(1) {
            bail!(Contention, "another chunk holds the lock on the table");
        }
        self.locks.push(name);
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        let mut sql = String::from("COMMIT");
        for name in self.locks.drain(..) {
            sql += &format!("; DO RELEASE_LOCK({name})");
        }
        self.execute(&sql).await.map(drop)
    }

    async fn label(&mut self, label: &str) -> Result<()> {
        let name = self.dialect.text(&format!("partwise {label}"));
        self.execute(&format!("DO RELEASE_ALL_LOCKS(); DO GET_LOCK({name}, 0)"))
            .await
            .map(drop)
    }

    async fn evict(&mut self, label: &str) -> Result<()> {
        let name = self.dialect.text(&format!("partwise {label}"));
        let holder = self.query(&format!("SELECT IS_USED_LOCK({name})")).await?;
        if let Some(session) = holder[0][0].cell().as_integer() {
            self.execute(&format!("KILL CONNECTION {session}")).await?;
        }
        Ok(())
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
        let sql = format!(
            "SELECT command, state FROM information_schema.processlist WHERE id = {session}"
        );
        let found = self
            .query(&sql)
            .await?
            .pop()
            .map(|row| format!("{} {}", row[0], row[1]));
        let Some(state) = found.filter(|state| {
            !["Sleep", "to net", "to client"]
                .iter()
                .any(|idle| state.contains(idle))
        }) else {
            return Ok(Activity::Silent);
        };
        // MariaDB and MySQL keep this in different places, and both need a privilege for it.
        let holders = [
            format!(
                "SELECT b.trx_mysql_thread_id FROM information_schema.innodb_lock_waits w \
                 JOIN information_schema.innodb_trx r ON r.trx_id = w.requesting_trx_id \
                 JOIN information_schema.innodb_trx b ON b.trx_id = w.blocking_trx_id \
                 WHERE r.trx_mysql_thread_id = {session}"
            ),
            format!("SELECT blocking_pid FROM sys.innodb_lock_waits WHERE waiting_pid = {session}"),
        ];
        for sql in holders {
            if let Some(row) = self.query(&sql).await.unwrap_or_default().pop() {
                return Ok(Activity::Blocked {
                    by: format!("session {}", row[0]),
                });
            }
        }
        Ok(if state.contains("lock") {
            Activity::Blocked {
                by: "another session".into(),
            }
        } else {
            Activity::Working
        })
    }
}
