//! SQLite, where types belong to values and one connection writes at a time.

mod catalogue;
mod creation;
mod dialect;
mod errors;
pub mod simulated;
mod transaction;
mod wire;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use partwise_data::{Batch, Value};
use sqlx::sqlite::SqliteConnectOptions;

pub(crate) use self::dialect::SqliteDialect;
pub use self::errors::{classify, classify_answer};
use self::transaction::Journal;
use self::wire::Wire;
use super::activity::{Activity, SessionId, Trace, Traffic};
use super::connection::{
    Connection, Join, RELEASE, ROLL_BACK, Rows, SAVEPOINT, begin_with, insert_literals,
    query_instant,
};
use super::{
    Address, Children, ColumnInfo, Consumer, Dialect, NewTable, Select, Table, Transactions,
};
use partwise_base::{Class, Result, bail, urls};

const SQL: &dyn Dialect = &SqliteDialect;

/// A transaction that reads first could not wait for the lock later.
const BEGIN: &str = "BEGIN IMMEDIATE";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Sqlite {
    wire: Wire,
    address: Address,
    file: PathBuf,
    journal: Option<Journal>,
    id: SessionId,
}

impl Sqlite {
    pub async fn connect(address: &Address) -> Result<Box<dyn Connection>> {
        let url = urls::after_jdbc(&address.url).unwrap_or(&address.url);
        let options: SqliteConnectOptions = url.parse().map_err(classify)?;
        let file = address.folder.join(options.get_filename());
        if address.url.contains(":memory:") || address.url.contains("mode=memory") {
            bail!(
                Usage,
                "a database in memory is not shared between connections; name a file"
            );
        }
        let stands_in = address.may_stand_in && !file.exists();
        if !address.create && !stands_in && !file.exists() {
            bail!(
                Permanent[MissingObject],
                "there is no file {}",
                file.display()
            );
        }
        let options = options
            .filename(if stands_in {
                ":memory:".as_ref()
            } else {
                file.as_path()
            })
            .create_if_missing(address.create)
            .row_buffer_size(1024)
            .statement_cache_capacity(0);
        let options = match address.admits_readers {
            true => options.pragma("cache_spill", "OFF"),
            false => options,
        };
        let lock_timeout = address.lock_timeout.unwrap_or(BUSY_TIMEOUT);
        Ok(Box::new(Self {
            wire: Wire::connect(options, lock_timeout).await?,
            address: address.clone(),
            file,
            journal: None,
            id: SessionId::default(),
        }))
    }

    async fn run(&mut self, sql: &str) -> Result<Vec<u64>> {
        let name = &self.address.name;
        match self.wire.execute(sql).await {
            Err(cause) if cause.class == Class::Contention => {
                bail!(
                    Contention,
                    "another connection holds the lock on database {name}"
                )
            }
            outcome => outcome,
        }
    }
}

#[async_trait(?Send)]
impl Connection for Sqlite {
    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(SqliteDialect)
    }

    fn doubt(&self) -> Option<String> {
        None
    }

    /// A file that is moved stays the same, and a copy is another.
    async fn fingerprint(&mut self) -> Result<String> {
        if self.address.may_stand_in && !self.file.exists() {
            return Ok(String::new());
        }
        let file = std::fs::metadata(&self.file)?;
        Ok(format!("{} {:?}", file.ino(), file.created().ok()))
    }

    async fn crash_stamp(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn account(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        let counts = self.run(sql).await?;
        if sql.starts_with(BEGIN) {
            self.journal = self.journal_if_needed().await?;
        }
        if let Some(journal) = &mut self.journal {
            // Other statements give the count of the last one that changed rows.
            let changes_rows = ![BEGIN, SAVEPOINT, RELEASE, ROLL_BACK]
                .iter()
                .any(|it| sql.starts_with(it));
            journal.push((sql.into(), changes_rows.then(|| counts.clone())));
        }
        Ok(counts)
    }

    async fn execute_bare(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.execute(sql).await
    }

    async fn begin(&mut self, sql: &str) -> Result<Vec<u64>> {
        begin_with(self, &[BEGIN], sql).await
    }

    async fn way_back(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn forbid_writes(&mut self) -> Result<()> {
        self.execute("PRAGMA query_only = ON").await.map(drop)
    }

    /// Only a write would show that the file is read-only.
    async fn check_writable(&mut self) -> Result<()> {
        Ok(())
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        self.wire.query(sql).await
    }

    async fn first_row(&mut self, sql: &str) -> Result<(Vec<Value>, u64)> {
        self.wire.first_row(sql).await
    }

    async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>> {
        catalogue::describe(self, query).await
    }

    async fn table(&mut self, name: &str) -> Result<Option<Table>> {
        catalogue::table(self, name).await
    }

    async fn table_names(&mut self) -> Result<Vec<Vec<Value>>> {
        self.query("SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')")
            .await
    }

    async fn column_types(&mut self, table: &Table) -> Result<Vec<Vec<Value>>> {
        let name = SQL.text(&table.identity);
        self.query(&format!(
            "SELECT name, type FROM pragma_table_xinfo({name})"
        ))
        .await
    }

    async fn may_create_tables(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn definition(&self, table: &NewTable) -> Result<Vec<String>> {
        Ok(vec![creation::definition(table)])
    }

    async fn children(&mut self, table: &Table) -> Result<Children> {
        catalogue::children(self, table).await
    }

    /// The table does that by itself.
    async fn count_on(&mut self, _: &Table, _: &str) -> Result<()> {
        Ok(())
    }

    async fn now(&mut self) -> Result<i64> {
        let sql = "SELECT CAST(unixepoch('subsec') * 1e6 AS INTEGER)";
        query_instant(self, sql).await
    }

    /// With one writer at a time, no row commits after a later one. But that writer may be changing a
    /// row within the second of the mark, so it is waited for here, where the file may be locked.
    async fn open_transactions(&mut self, _: &Table) -> Result<Transactions> {
        match self.execute("BEGIN IMMEDIATE; ROLLBACK").await {
            Err(cause) if cause.class == Class::Permanent => {
                Ok(Transactions::Hidden("this account may not lock its file"))
            }
            locked => locked.map(|_| Transactions::Open(Vec::new())),
        }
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
            .map(|(sql, _)| sql.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        let sql = format!("SELECT {items} {}", select.rest);
        let kinds: Vec<_> = select.items.iter().map(|(_, info)| info.kind).collect();
        self.wire.scan(&sql, &kinds, batch, to).await
    }

    async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<usize> {
        insert_literals(self, SQL, rows, ending).await
    }

    /// No column has a size.
    async fn check_sizes(&mut self, _: Rows<'_>) -> Result<()> {
        Ok(())
    }

    async fn check_deferred(&mut self) -> Result<()> {
        if self.wire.status().await?.has_broken_keys {
            bail!(BadRow, "FOREIGN KEY constraint failed");
        }
        Ok(())
    }

    async fn undo(&mut self) -> Result<()> {
        self.restore_transaction().await?;
        self.execute(&format!("{ROLL_BACK}; {RELEASE}"))
            .await
            .map(drop)
    }

    async fn update(&mut self, _: Rows<'_>, _: &Join) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    /// The open transaction has the whole database to itself already.
    async fn lock(&mut self, _: uuid::Uuid) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.journal = None;
        self.execute("COMMIT").await.map(drop)
    }

    /// There are no sessions to label or to end: a lock goes only with its process.
    async fn label(&mut self, _label: &str) -> Result<()> {
        Ok(())
    }

    async fn evict(&mut self, _label: &str) -> Result<()> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.wire.close().await
    }

    fn id(&self) -> &SessionId {
        &self.id
    }

    /// There is no line that could be dead.
    fn traffic(&self) -> Traffic {
        Traffic::default()
    }

    async fn activity(&mut self, _: Trace) -> Result<Activity> {
        Ok(Activity::Working)
    }
}
