//! MySQL and MariaDB: streamed reads in the binary protocol, and prepared multi-row writes.

mod catalogue;
mod codec;

use async_trait::async_trait;
use futures::TryStreamExt;
use partwise_data::{Batch, Value};
use sqlx::mysql::{MySqlArguments, MySqlConnectOptions, MySqlConnection, MySqlRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Executor, Row};

use super::connection::{Activity, Connection, Rows, hand_on, insert_literals};
use super::{Address, ColumnInfo, Consumer, Dialect, Select, Table};
use crate::{Result, error};

/// Values in one prepared INSERT. One size a table keeps the server's statements few.
const VALUES_PER_INSERT: usize = 2048;

pub struct MySql {
    connection: MySqlConnection,
    offset: i32,
    session: i64,
}

impl MySql {
    pub async fn connect(address: &Address) -> Result<Self> {
        let sign = if address.offset < 0 { '-' } else { '+' };
        let minutes = address.offset.abs() / 60;
        let options = address
            .url
            .parse::<MySqlConnectOptions>()?
            .pipes_as_concat(false)
            .charset("utf8mb4");
        let options = options.timezone(format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60));
        let connection = options.disable_statement_logging().connect().await?;
        let mut this = Self {
            connection,
            offset: address.offset,
            session: 0,
        };
        let lock_timeout = address.lock_timeout.map(|time| {
            format!(
                ", innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}",
                time.as_secs_f64().ceil().max(1.0)
            )
        });
        // Strict, so that nothing is cut; READ COMMITTED, so that neighbouring ranges lock no gaps.
        let setup = format!(
            "SET SESSION sql_mode = CONCAT(REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', 'STRICT_ALL_TABLES'), \
             ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'), autocommit = 1, net_write_timeout = 86400, \
             max_sort_length = 65536 {}; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT CONNECTION_ID()",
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
        let bytes = row.try_get_unchecked::<Option<Vec<u8>>, _>(index)?;
        Ok(bytes.map_or(Value::Null, |bytes| {
            String::from_utf8(bytes)
                .map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Text)
        }))
    };
    (0..row.len()).map(value).collect()
}

#[async_trait(?Send)]
impl Connection for MySql {
    fn dialect(&self) -> Dialect {
        Dialect::MySql {
            offset: self.offset,
        }
    }

    async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        let results = self.connection.execute_many(AssertSqlSafe(sql));
        Ok(results
            .map_ok(|result| result.rows_affected())
            .try_collect()
            .await?)
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        self.connection
            .fetch_all(AssertSqlSafe(sql))
            .await?
            .iter()
            .map(simple_values)
            .collect()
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
        while let Some(result) = results.try_next().await? {
            let Either::Right(row) = result else { continue };
            for (index, ((_, info), column)) in
                select.items.iter().zip(&mut batch.columns).enumerate()
            {
                codec::decode(&row, index, info.kind, self.offset, column).ok_or_else(|| {
                    error!(
                        Permanent,
                        "column {} changed its type during the step", info.name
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
        let names = rows.names(self.dialect());
        let sql = format!(
            "INSERT INTO {} ({names}) VALUES {} {ending}",
            rows.table.sql,
            vec![row; count].join(",")
        );
        let mut bind = || {
            let whole = rows.range.len() >= count;
            let mut values = MySqlArguments::default();
            for row in rows.range.by_ref().take(if whole { count } else { 0 }) {
                rows.batch
                    .row(row)
                    .try_for_each(|cell| codec::bind(cell, self.offset, &mut values))?;
            }
            Result::<_>::Ok(whole.then_some(values))
        };
        let mut next = bind()?;
        while let Some(values) = next {
            // The next rows are bound while the server inserts these.
            let insert = self
                .connection
                .execute(sqlx::query_with(AssertSqlSafe(&*sql), values));
            let (inserted, bound) = futures::future::join(insert, async { bind() }).await;
            inserted?;
            next = bound?;
        }
        insert_literals(self, rows, ending).await
    }

    async fn label(&mut self, label: &str) -> Result<()> {
        let name = self.dialect().text(&format!("partwise {label}"));
        self.execute(&format!("DO RELEASE_ALL_LOCKS(); DO GET_LOCK({name}, 0)"))
            .await
            .map(drop)
    }

    async fn evict(&mut self, label: &str) -> Result<()> {
        let name = self.dialect().text(&format!("partwise {label}"));
        let holder = self.query(&format!("SELECT IS_USED_LOCK({name})")).await?;
        if let Some(session) = holder[0][0].cell().as_integer() {
            self.execute(&format!("KILL CONNECTION {session}")).await?;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        Ok(sqlx::Connection::close(self.connection).await?)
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
                 JOIN information_schema.innodb_trx b ON b.trx_id = w.blocking_trx_id WHERE r.trx_mysql_thread_id = {session}"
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
