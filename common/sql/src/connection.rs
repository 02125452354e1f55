//! What a driver supplies. Paging, the ledger, halving and retry are written once, above it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::{Error, Result, error};
use partwise_data::{Batch, Value, calendar};

use crate::activity::{Activity, SessionId, Trace, Traffic};
use crate::{Children, ColumnInfo, Dialect, NewTable, Table};

/// Comes before each try at writing some rows.
pub(super) const SAVEPOINT: &str = "SAVEPOINT partwise";
pub(super) const RELEASE: &str = "RELEASE SAVEPOINT partwise";
pub(super) const ROLL_BACK: &str = "ROLLBACK TO SAVEPOINT partwise";

/// Takes a full batch. The reader clears it afterwards.
#[async_trait(?Send)]
pub trait Consumer {
    async fn take(&mut self, batch: &Batch) -> Result<()>;
}

#[async_trait(?Send)]
impl Consumer for partwise_data::Spool {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        Ok(self.push(batch)?)
    }
}

/// A read whose columns are known.
#[derive(Clone, Debug)]
pub struct Select {
    /// Each expression, with what it gives.
    pub items: Vec<(String, ColumnInfo)>,
    /// From FROM on.
    pub rest: String,
}

/// A transaction of another session.
#[derive(Clone, Debug)]
pub struct OpenTransaction {
    /// It changes when a transaction of MySQL begins to write. A prepared one of PostgreSQL has none.
    pub id: Option<String>,
    /// For a message.
    pub session: String,
    /// Whether it has begun to write to the table, as far as the server tells tables apart.
    pub is_writer: bool,
    /// Whether it has drawn a number from any sequence, which may become an id in the table.
    pub has_drawn_id: bool,
    /// The instant that its rows would be stamped with, if this account may see that.
    pub began: Option<i64>,
}

pub enum Transactions {
    Open(Vec<OpenTransaction>),
    /// With the reason.
    Hidden(&'static str),
}

#[async_trait(?Send)]
pub(super) trait Connection {
    fn dialect(&self) -> Arc<dyn Dialect>;
    /// A warning, if the session is not set up as the job asks.
    fn doubt(&self) -> Option<String>;
    /// The same for one database at any address, and another for any other.
    async fn fingerprint(&mut self) -> Result<String>;
    /// Changes whenever the server empties its unlogged tables.
    async fn crash_stamp(&mut self) -> Result<Option<String>>;
    /// The session's account as GRANT spells it, if the database has accounts.
    async fn account(&mut self) -> Result<Option<String>>;

    /// Runs statements, and returns how many rows each matched.
    async fn execute(&mut self, sql: &str) -> Result<Vec<u64>>;

    /// The same, outside any transaction, even one that a pooler would need for our settings.
    async fn execute_bare(&mut self, sql: &str) -> Result<Vec<u64>>;

    /// Begins a transaction with some statements, which may be none, and returns their counts.
    async fn begin(&mut self, sql: &str) -> Result<Vec<u64>>;

    /// A statement that brings the session back to the schemas and the role that it has now.
    async fn way_back(&mut self) -> Result<Option<String>>;

    /// Keeps the session from changing anything.
    async fn forbid_writes(&mut self) -> Result<()>;

    /// Fails if the server would refuse every chunk that writes, whatever its table.
    async fn check_writable(&mut self) -> Result<()>;

    /// For small results of simple types.
    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>>;

    /// The first row of a query, and how many it gave. The others are not kept.
    async fn first_row(&mut self, sql: &str) -> Result<(Vec<Value>, u64)>;
    async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>>;
    async fn table(&mut self, name: &str) -> Result<Option<Table>>;
    async fn table_names(&mut self) -> Result<Vec<Vec<Value>>>;
    /// Rows that begin with a column's name and its type. Every chunk asks, so it must be cheap.
    async fn column_types(&mut self, table: &Table) -> Result<Vec<Vec<Value>>>;
    async fn may_create_tables(&mut self) -> Result<bool>;
    /// The statements that make a table whose columns lose nothing of these.
    fn definition(&self, table: &NewTable) -> Result<Vec<String>>;
    /// The foreign keys that refer to a table, its own among them.
    async fn children(&mut self, table: &Table) -> Result<Children>;
    /// Makes a column that counts up go on above the values that were put into it.
    async fn count_on(&mut self, table: &Table, column: &str) -> Result<()>;
    /// The server's time, as an instant.
    async fn now(&mut self) -> Result<i64>;
    /// Those that may yet add rows to a table.
    async fn open_transactions(&mut self, table: &Table) -> Result<Transactions>;

    /// Hands on each batch as it fills. The last rows stay in the batch.
    async fn scan(
        &mut self,
        select: &Select,
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()>;

    /// Inserts rows that have been coerced to their columns. `ending` may make it an upsert.
    /// Returns how many the table took, since a trigger or a rule may drop some.
    async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<usize>;

    /// Fails if a column's `narrowing` would change a value of these rows.
    async fn check_sizes(&mut self, rows: Rows<'_>) -> Result<()>;
    /// Fails now, for a row, if a deferred constraint would fail the commit.
    async fn check_deferred(&mut self) -> Result<()>;
    /// Rolls back to [`SAVEPOINT`], and releases it.
    async fn undo(&mut self) -> Result<()>;

    /// Updates rows with distinct keys in one statement, if the dialect can, and returns those that
    /// found no row.
    async fn update(&mut self, rows: Rows<'_>, join: &Join) -> Result<Option<Vec<usize>>>;

    /// Waits for a lock of this name, and holds it until the open transaction ends.
    async fn lock(&mut self, name: uuid::Uuid) -> Result<()>;
    async fn commit(&mut self) -> Result<()>;

    /// Marks the session, so that a successor can end it.
    async fn label(&mut self, label: &str) -> Result<()>;

    async fn evict(&mut self, label: &str) -> Result<()>;

    async fn close(self: Box<Self>) -> Result<()>;

    fn id(&self) -> &SessionId;

    fn traffic(&self) -> Traffic;

    /// What another session of this server does.
    async fn activity(&mut self, of: Trace) -> Result<Activity>;
}

/// How an update meets its table. The table is `old` and the rows are `new` in both clauses.
pub(super) struct Join {
    pub set: String,
    pub matching: String,
    /// Whether a unique index finds each row.
    pub by_index: bool,
}

#[derive(Clone)]
pub(super) struct Rows<'a> {
    pub table: &'a Table,
    pub columns: &'a [ColumnInfo],
    pub batch: &'a Batch,
    pub range: Range<usize>,
}

pub(super) fn unknown_login(name: &str) -> Error {
    error!(
        Permanent,
        "Partwise does not have this account's way to log in ({name}); use one with a plain password"
    )
}

/// For a failure that is not the server's answer.
pub(super) fn classify_client_error(cause: sqlx::Error) -> Error {
    // The driver has one kind of error for a garbled reply and for a login that it does not know.
    const UNKNOWN_LOGINS: [&str; 2] = ["unknown authentication", "unsupported auth"];
    match cause {
        sqlx::Error::Io(cause) => Error::from_socket(cause),
        sqlx::Error::Protocol(words) if UNKNOWN_LOGINS.iter().any(|it| words.starts_with(it)) => {
            unknown_login(&words)
        }
        sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => {
            error!(Transient, "{cause}").with_source(cause)
        }
        _ => error!(Permanent, "{cause}").with_source(cause),
    }
}

/// Sends the statements that open a transaction together with its first, and returns the counts
/// of the latter.
pub(super) async fn begin_with(
    connection: &mut dyn Connection,
    opening: &[&str],
    sql: &str,
) -> Result<Vec<u64>> {
    let mut statements = opening.to_vec();
    if !sql.is_empty() {
        statements.push(sql);
    }
    let counts = connection.execute(&statements.join("; ")).await?;
    Ok(counts.into_iter().skip(opening.len()).collect())
}

/// Keeps the first of a stream's rows, and counts them all.
pub(super) async fn first_of<Row>(
    rows: impl futures::Stream<Item = Result<Row>>,
    traffic: &Traffic,
) -> Result<(Option<Row>, u64)> {
    let mut rows = std::pin::pin!(rows);
    let mut first = None;
    let mut count = 0;
    while let Some(row) = futures::TryStreamExt::try_next(&mut rows).await? {
        traffic.heard();
        first.get_or_insert(row);
        count += 1;
    }
    Ok((first, count))
}

pub(super) async fn hand_on(batch: &mut Batch, to: &mut dyn Consumer) -> Result<()> {
    to.take(batch).await?;
    batch.clear();
    Ok(())
}

pub(super) async fn insert_literals(
    connection: &mut dyn Connection,
    dialect: &dyn Dialect,
    rows: Rows<'_>,
    ending: &str,
) -> Result<usize> {
    const STATEMENT_BYTES: usize = 256 << 10;
    let mut inserted = 0;
    let names = dialect.column_list(rows.columns);
    let start = format!("INSERT INTO {} ({names}) VALUES ", rows.table.sql);
    let mut sql = start.clone();
    for row in rows.range.clone() {
        for (index, cell) in rows.batch.row(row).enumerate() {
            sql.push(if index == 0 { '(' } else { ',' });
            dialect.push_literal(cell, &mut sql);
        }
        if sql.len() < STATEMENT_BYTES && row + 1 < rows.range.end {
            sql += "),";
        } else {
            let counts = connection.execute(&format!("{sql}) {ending}")).await?;
            inserted += counts.iter().sum::<u64>() as usize;
            sql.truncate(start.len());
        }
    }
    Ok(inserted)
}

/// An instant, from a query's microseconds since 1970.
pub(super) fn instant_of(micros: &Value) -> Option<i64> {
    Some(micros.cell().as_integer()? as i64 - calendar::UNIX_TO_2000)
}

pub(super) async fn query_instant(connection: &mut dyn Connection, sql: &str) -> Result<i64> {
    let rows = connection.query(sql).await?;
    instant_of(&rows[0][0]).ok_or_else(|| error!(Transient, "the server did not tell its time"))
}
