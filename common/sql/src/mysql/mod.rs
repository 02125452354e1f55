//! MySQL and MariaDB: streamed reads in the binary protocol, and prepared multi-row writes.

mod activity;
mod catalogue;
mod creation;
mod dialect;
mod errors;
mod insert;
mod neighbours;
mod rows;
mod session;
mod storable;
mod types;
mod url;
mod values;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Value};

pub(crate) use self::dialect::MySqlDialect;
use self::errors::Flavour;
use self::rows::RowReader;
pub(crate) use self::url::MySqlUrl;
use self::wire::{Reply, StatementId, Wire};
use super::activity::{Activity, SessionId, Trace, Traffic};
use super::connection::{
    Connection, Join, RELEASE, ROLL_BACK, Rows, begin_with, hand_on, query_instant,
};
use super::{Children, ColumnInfo, Consumer, Dialect, NewTable, Select, Table, Transactions};

pub struct MySql {
    wire: Wire,
    /// The INSERTs that are prepared on the server, with the oldest first.
    inserts: Vec<(String, StatementId)>,
    dialect: Arc<MySqlDialect>,
    id: SessionId,
    most_packet_bytes: usize,
    doubt: Option<String>,
    lock_timeout: Duration,
    /// Named locks belong to the session, so the commit has to release them.
    locks: Vec<String>,
}

impl MySql {
    fn is_mariadb(&self) -> bool {
        self.wire.flavour == Flavour::MariaDb
    }
}

#[async_trait(?Send)]
impl Connection for MySql {
    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn doubt(&self) -> Option<String> {
        self.doubt.clone()
    }

    async fn fingerprint(&mut self) -> Result<String> {
        // Only MySQL gives a server a lasting name of its own.
        let names = if self.is_mariadb() {
            "'server_uid', 'hostname', 'port', 'datadir'"
        } else {
            "'server_uuid'"
        };
        let sql = format!("SHOW VARIABLES WHERE variable_name IN ({names}); SELECT DATABASE()");
        let facts = self.query(&sql).await?;
        Ok(facts
            .iter()
            .flatten()
            .map(|fact| format!("{fact} "))
            .collect())
    }

    async fn crash_stamp(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn account(&mut self) -> Result<Option<String>> {
        let account = self.query("SELECT CURRENT_USER()").await?[0][0].to_string();
        let dialect = self.dialect();
        let parts = account.rsplit_once('@');
        Ok(parts.map(|(user, host)| format!("{}@{}", dialect.text(user), dialect.text(host))))
    }

    async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.check_packet(sql.len() + 1)?;
        self.wire.send_query(sql).await?;
        let mut counts = Vec::new();
        while let Some(reply) = self.wire.next_reply().await? {
            counts.push(match reply {
                Reply::Done { matched } => matched,
                Reply::Rows(_) => 0,
            });
        }
        Ok(counts)
    }

    async fn execute_bare(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.execute(sql).await
    }

    async fn begin(&mut self, sql: &str) -> Result<Vec<u64>> {
        // A procedure may end the transaction. With autocommit, each statement after it would then
        // commit by itself, without its checkpoint.
        begin_with(self, &["SET autocommit = 0", "BEGIN"], sql).await
    }

    async fn way_back(&mut self) -> Result<Option<String>> {
        let name = self.query("SELECT DATABASE()").await?[0][0].to_string();
        Ok(Some(format!("USE {}", self.dialect.quote(&name))))
    }

    async fn forbid_writes(&mut self) -> Result<()> {
        let sql = "SET SESSION TRANSACTION READ ONLY";
        self.execute(sql).await.map(drop)
    }

    async fn check_writable(&mut self) -> Result<()> {
        session::check_writable(self).await
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        self.wire.send_query(sql).await?;
        let mut rows = Vec::new();
        while self.wire.next_reply().await?.is_some() {
            while let Some(row) = self.wire.next_row().await? {
                rows.push(rows::text_row(row)?);
            }
        }
        Ok(rows)
    }

    async fn first_row(&mut self, sql: &str) -> Result<(Vec<Value>, u64)> {
        self.wire.send_query(sql).await?;
        let mut first = Vec::new();
        let mut count = 0;
        while self.wire.next_reply().await?.is_some() {
            while let Some(row) = self.wire.next_row().await? {
                if count == 0 {
                    first = rows::text_row(row)?;
                }
                count += 1;
            }
        }
        Ok((first, count))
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

    fn definition(&self, table: &NewTable) -> Result<Vec<String>> {
        Ok(vec![self.table_definition(table)])
    }

    async fn children(&mut self, table: &Table) -> Result<Children> {
        neighbours::children(self, table).await
    }

    /// The table does that by itself.
    async fn count_on(&mut self, _: &Table, _: &str) -> Result<()> {
        Ok(())
    }

    async fn now(&mut self) -> Result<i64> {
        let sql = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
        query_instant(self, sql).await
    }

    async fn open_transactions(&mut self, _: &Table) -> Result<Transactions> {
        neighbours::open_transactions(self).await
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
            .map(|(sql, info)| rows::expression(sql, info, &self.dialect))
            .collect::<Vec<_>>();
        let sql = format!("SELECT {} {}", items.join(", "), select.rest);
        // Only a prepared statement's rows come in the binary form.
        let (statement, _) = self.wire.prepare(&sql).await?;
        self.wire.send_execute(statement, &[]).await?;
        self.wire.close_statement(statement);
        let Some(Reply::Rows(sent)) = self.wire.next_reply().await? else {
            return Err(wire::garbled());
        };
        let reader = RowReader::new(&select.items, &sent, &self.dialect)?;
        while let Some(row) = self.wire.next_row().await? {
            reader.add(row, batch)?;
            if batch.is_full() {
                hand_on(batch, to).await?;
            }
        }
        self.wire.skip_replies().await
    }

    /// Nothing in MySQL drops a row without an error.
    async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<usize> {
        let count = rows.range.len();
        self.insert_rows(rows, ending).await?;
        Ok(count)
    }

    /// No column has a `narrowing`.
    async fn check_sizes(&mut self, _: Rows<'_>) -> Result<()> {
        Ok(())
    }

    /// MySQL defers no constraint.
    async fn check_deferred(&mut self) -> Result<()> {
        Ok(())
    }

    async fn undo(&mut self) -> Result<()> {
        const NOT_ROLLED_BACK: i128 = 1196;
        // The failure may have come while the session was at another offset.
        let switch = self.dialect.zone_switch(None);
        let leave = switch.map(|(_, leave)| leave + ";").unwrap_or_default();
        let warnings = self
            .query(&format!("{leave} {ROLL_BACK}; SHOW WARNINGS; {RELEASE}"))
            .await?;
        if warnings
            .iter()
            .any(|row| row[1].cell().as_integer() == Some(NOT_ROLLED_BACK))
        {
            bail!(
                Permanent,
                "the rows beside it cannot be rolled back, and trying them again would repeat them: \
                 a trigger, a routine or a view has written to a table without transactions; \
                 check that table, and give it ENGINE = InnoDB"
            );
        }
        Ok(())
    }

    async fn update(&mut self, _: Rows<'_>, _: &Join) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    async fn lock(&mut self, name: uuid::Uuid) -> Result<()> {
        let name = self.dialect().text(&format!("partwise {name}"));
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
        let mut sql = String::from("COMMIT; SET autocommit = 1");
        for name in self.locks.drain(..) {
            sql += &format!("; DO RELEASE_LOCK({name})");
        }
        let committed = self.execute(&sql).await;
        if committed.is_err() {
            // Autocommit is still off, so a later statement would seem to commit, and be lost.
            self.wire.abandon();
        }
        committed.map(drop)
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
        self.wire.quit().await
    }

    fn id(&self) -> &SessionId {
        &self.id
    }

    fn traffic(&self) -> Traffic {
        self.wire.traffic.clone()
    }

    async fn activity(&mut self, of: Trace) -> Result<Activity> {
        match of {
            Trace::Process(session) => activity::activity(self, session).await,
            Trace::Lock(_) | Trace::None => Ok(Activity::Working),
        }
    }
}
