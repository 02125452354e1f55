//! One session with a database.

mod catalogue;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use partwise_base::{Class, Context, Notice, Result, bail, error};
use partwise_data::{Batch, Value, spelling};
use partwise_syntax::Statement;
use tokio::time::Instant;
use uuid::Uuid;

use crate::activity::Trace;
use crate::connection::{self, Connection, Join, Rows, SAVEPOINT};
use crate::watchdog::Watchdog;
use crate::{Address, Consumer, Dialect, Select, Table};

/// A connection that has been idle for this long may have been dropped by something on the way.
const CHECK_AFTER: Duration = Duration::from_secs(1);

/// Every call is watched, so none waits in silence.
pub struct Database {
    connection: Box<dyn Connection>,
    dialect: Arc<dyn Dialect>,
    watchdog: Watchdog,
    in_transaction: bool,
    /// The named locks that the open transaction holds.
    locks: Vec<String>,
    /// Whether the open transaction has made temporary tables that must go with it.
    pub(crate) has_temporary_tables: bool,
    /// Whether it has made commits that a crash of the server could still undo.
    pub(crate) has_unflushed_commits: bool,
    /// What a new connection would need in order to take this one's place, if one may.
    renewal: Option<Renewal>,
    last_used: Instant,
}

#[derive(Clone, Default)]
struct Renewal {
    label: Option<String>,
    is_read_only: bool,
}

/// Makes a call of the driver. A macro, since the call borrows the connection beside the watchdog.
macro_rules! watched {
    ($database:ident.$call:ident($($argument:expr),*)) => {{
        $database.renew_if_dropped().await?;
        let call = $database.connection.$call($($argument),*);
        let outcome = $database.watchdog.watch(call).await;
        $database.last_used = tokio::time::Instant::now();
        outcome
    }};
}
use watched;

/// The answer to an `assert` or a `pause_while`.
pub struct Truth {
    pub holds: bool,
    /// The value, for a message.
    pub shown: String,
}

struct Gather(Vec<Vec<Value>>);

#[async_trait(?Send)]
impl Consumer for Gather {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.0.extend((0..batch.len()).map(|row| batch.values(row)));
        Ok(())
    }
}

struct Append(Batch);

#[async_trait(?Send)]
impl Consumer for Append {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.0.append(batch.clone());
        Ok(())
    }
}

impl Database {
    pub async fn open(address: &Address, notice: &Notice) -> Result<Self> {
        let connection = address.connect().await?;
        let watchdog = Watchdog::new(address.clone(), &*connection, notice.clone());
        Ok(Self {
            dialect: connection.dialect(),
            connection,
            watchdog,
            in_transaction: false,
            locks: Vec::new(),
            has_temporary_tables: false,
            has_unflushed_commits: false,
            renewal: Some(Renewal::default()),
            last_used: Instant::now(),
        })
    }

    /// A balancer or a firewall drops a connection that is idle while its step reads elsewhere, and
    /// would do so at every try. Between two transactions, a new one to the same server is as good.
    async fn renew_if_dropped(&mut self) -> Result<()> {
        // A new connection would hide a crash, and the loss of what the old one had not flushed.
        let has_open_work = self.in_transaction || self.has_unflushed_commits;
        let is_idle = !has_open_work && self.last_used.elapsed() > CHECK_AFTER;
        match self.renewal.as_ref().filter(|_| is_idle).cloned() {
            // Boxed, or every call's future would have room for a connection's.
            Some(renewal) => self.ping_or_renew(renewal).boxed_local().await,
            None => Ok(()),
        }
    }

    async fn ping_or_renew(&mut self, renewal: Renewal) -> Result<()> {
        let lost = match self.watchdog.watch(self.connection.query("SELECT 1")).await {
            Err(cause) if cause.class == Class::Outage => cause,
            answer => return answer.map(drop),
        };
        let address = self.address().clone();
        let mut new = address.connect().await?;
        // After a failover, what has been read so far may no longer be true.
        if new.id().server != self.connection.id().server {
            return Err(lost);
        }
        let watchdog = Watchdog::new(address, &*new, self.watchdog.notice.clone());
        if let Some(label) = &renewal.label {
            watchdog.watch(new.label(label)).await?;
        }
        if renewal.is_read_only {
            watchdog.watch(new.forbid_writes()).await?;
        }
        self.connection = new;
        self.watchdog = watchdog;
        Ok(())
    }

    /// Whether its server process serves other clients between two transactions.
    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.connection.id().trace, Trace::Lock(_))
    }

    /// Whether it can commit with [`Flush::Later`](crate::ledger::Flush::Later). A pooler would hide a crash.
    pub fn can_defer_flush(&self) -> bool {
        self.dialect.traits().defer_flush.is_some() && !self.is_pooled()
    }

    /// Keeps the session from changing anything.
    pub async fn forbid_writes(&mut self) -> Result<()> {
        watched!(self.forbid_writes())?;
        if let Some(renewal) = &mut self.renewal {
            renewal.is_read_only = true;
        }
        Ok(())
    }

    /// Fails if the server would refuse every chunk that writes, whatever its table.
    pub async fn check_writable(&mut self) -> Result<()> {
        let checked = self.connection.check_writable();
        let name = &self.watchdog.address.name;
        // The inner error is an answer, and no lost connection.
        let checked = self.watchdog.watch(async { Ok(checked.await) }).await?;
        checked.at(|| format!("cannot write to database {name}"))
    }

    /// What to run after some statements, so that the ledger and the step's tables are found again.
    pub async fn way_back_from(&mut self, statements: &[Statement]) -> Result<Option<String>> {
        if !statements.iter().any(Statement::may_change_namespace) {
            return Ok(None);
        }
        watched!(self.way_back())
    }

    /// Runs one of a step's statements outside any transaction.
    pub async fn execute_outside(&mut self, statement: &Statement, sql: &str) -> Result<Vec<u64>> {
        // No ledger fences these, so an owner whose session has been ended must stay out.
        self.renewal = None;
        self.check_outside(statement)?;
        if !statement.commits_by_itself() {
            return self.execute(sql).await;
        }
        let call = self.connection.execute_bare(sql);
        self.watchdog.watch_bare(call).await
    }

    /// Says goodbye, which keeps the server's log clean. Dropping a session ends it just as surely.
    pub async fn close(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.connection.close()).await;
    }

    pub fn report_to(&mut self, notice: &Notice) {
        self.watchdog.notice = notice.clone();
    }

    /// Has a wait for a lock looked into early, until the next commit.
    pub fn expect_a_lock(&mut self) {
        self.watchdog.look_early();
    }

    pub fn address(&self) -> &Address {
        &self.watchdog.address
    }

    pub fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    /// Runs statements, and returns how many rows each matched.
    pub async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        watched!(self.execute(sql))
    }

    /// Runs statements in the transaction, which begins with them if it has not yet.
    pub async fn transact(&mut self, sql: &str) -> Result<Vec<u64>> {
        if self.in_transaction {
            return self.execute(sql).await;
        }
        self.renew_if_dropped().await?;
        self.in_transaction = true;
        watched!(self.begin(sql))
    }

    /// Unless the transaction has begun already.
    pub async fn begin(&mut self) -> Result<()> {
        if !self.in_transaction {
            self.transact("").await?;
        }
        Ok(())
    }

    /// Makes every other transaction that locks this name wait until this one ends.
    /// Lock before writing: MySQL finds no deadlock between a named lock and a row's.
    pub async fn lock(&mut self, name: &str) -> Result<()> {
        if self.locks.iter().any(|held| held == name) {
            return Ok(());
        }
        self.begin().await?;
        let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes());
        watched!(self.lock(id))?;
        self.locks.push(name.into());
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_temporary_tables) {
            self.execute("DISCARD TEMP").await?;
        }
        self.locks.clear();
        self.watchdog.look_as_usual();
        // While it counts as open, its connection is not renewed. A new one would commit nothing.
        let committed = watched!(self.commit());
        self.in_transaction = false;
        committed
    }

    pub async fn commit_if_open(&mut self) -> Result<()> {
        if self.in_transaction {
            self.commit().await?;
        }
        Ok(())
    }

    /// For small results of simple types.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        watched!(self.query(sql))
    }

    /// The answer to a query that gives one whole number.
    pub async fn integer(&mut self, sql: &str) -> Result<i64> {
        let rows = self.query(sql).await?;
        let number = rows.first().and_then(|row| row[0].cell().as_integer());
        number
            .map(|number| number as i64)
            .ok_or_else(|| error!(Transient, "a count gave no number"))
    }

    /// The first row of a query, and how many it gave.
    pub async fn first_row(&mut self, query: &str) -> Result<(Vec<Value>, u64)> {
        watched!(self.first_row(query))
    }

    pub async fn truth(&mut self, query: &str) -> Result<Truth> {
        let (row, count) = self.first_row(query).await?;
        let value = match (count, &row[..]) {
            (0, _) => {
                return Ok(Truth {
                    holds: false,
                    shown: "no row".into(),
                });
            }
            (1, [value]) => value.cell(),
            _ => bail!(
                Permanent,
                "the query must give one value, but gave {count} rows of {}",
                row.len()
            ),
        };
        let holds = match value.as_integer() {
            Some(number) => number != 0,
            None => spelling::boolean(&value.to_string()).unwrap_or(false),
        };
        Ok(Truth {
            holds,
            shown: value.brief(),
        })
    }

    /// Makes a column that counts up go on above the values that were put into it.
    pub async fn count_on(&mut self, table: &Table, column: &str) -> Result<()> {
        watched!(self.count_on(table, column))
    }

    /// A warning, if the session is not set up as the job asks.
    pub fn doubt(&self) -> Option<String> {
        self.connection.doubt()
    }

    /// Fails now if a deferred constraint would fail the commit.
    pub async fn check_deferred(&mut self) -> Result<()> {
        if !self.in_transaction {
            return Ok(());
        }
        watched!(self.check_deferred())
    }

    pub(crate) async fn check_sizes(&mut self, rows: Rows<'_>) -> Result<()> {
        watched!(self.check_sizes(rows))
    }

    pub(crate) async fn undo(&mut self) -> Result<()> {
        watched!(self.undo())
    }

    /// A query that gives `None` if the database refuses a value in it. The transaction goes on.
    pub async fn try_query(&mut self, sql: &str) -> Result<Option<Vec<Vec<Value>>>> {
        if self.in_transaction {
            self.execute(SAVEPOINT).await?;
        }
        let rows = match self.query(sql).await {
            Err(cause) if cause.class == Class::BadRow => None,
            rows => Some(rows?),
        };
        if self.in_transaction {
            self.undo().await?;
        }
        Ok(rows)
    }

    /// Adds a query's rows to a batch, however many they are. Returns false, and adds none, if the
    /// database refuses a value in the query. The transaction goes on.
    pub async fn try_gather(&mut self, select: &Select, into: &mut Batch) -> Result<bool> {
        if self.in_transaction {
            self.execute(SAVEPOINT).await?;
        }
        let mut batch = Batch::unnamed(select.items.len());
        let mut all = Append(Batch::unnamed(select.items.len()));
        let is_taken = match self.scan(select, &mut batch, &mut all).await {
            Err(cause) if cause.class == Class::BadRow => false,
            scanned => scanned.map(|()| true)?,
        };
        if self.in_transaction {
            self.undo().await?;
        }
        if is_taken {
            into.append(all.0);
        }
        Ok(is_taken)
    }

    /// Reads into the batch, and hands it on whenever it is full and at the end.
    pub async fn scan(
        &mut self,
        select: &Select,
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()> {
        // Before the consumer is tied to the watchdog, which a new connection replaces.
        self.renew_if_dropped().await?;
        {
            let mut watched = self.watchdog.pausing(to);
            let scan = self.connection.scan(select, batch, &mut watched);
            self.watchdog.watch(scan).await?;
        }
        self.last_used = Instant::now();
        if !batch.is_empty() {
            connection::hand_on(batch, to).await?;
        }
        Ok(())
    }

    pub async fn rows(&mut self, select: &Select) -> Result<Vec<Vec<Value>>> {
        let mut all = Gather(Vec::new());
        let mut batch = Batch::unnamed(select.items.len());
        self.scan(select, &mut batch, &mut all).await?;
        Ok(all.0)
    }

    /// Marks the session, so that a successor can end it.
    pub async fn label(&mut self, label: &str) -> Result<()> {
        match watched!(self.label(label)).at(|| "marking a session for a successor to end") {
            // As with evicting, the ledger does not depend on it.
            Err(error) if error.class == Class::Permanent => {
                tracing::warn!("{error}");
                return Ok(());
            }
            other => other?,
        }
        if let Some(renewal) = &mut self.renewal {
            renewal.label = Some(label.into());
        }
        Ok(())
    }

    /// Ends the sessions of earlier owners, and with them their locks.
    pub async fn evict(&mut self, label: &str) -> Result<()> {
        let evicted = watched!(self.evict(label));
        match evicted.at(|| "ending an earlier owner's session") {
            // The ledger keeps that session from committing. Only its locks stay.
            Err(error) if error.class == Class::Permanent => tracing::warn!("{error}"),
            other => other?,
        }
        Ok(())
    }

    pub(crate) async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<usize> {
        watched!(self.insert(rows, ending))
    }

    pub(crate) async fn update(
        &mut self,
        rows: Rows<'_>,
        join: &Join,
    ) -> Result<Option<Vec<usize>>> {
        watched!(self.update(rows, join))
    }
}
