//! Users' databases.

mod change;
mod connection;
mod dialect;
mod keyset;
pub mod ledger;
mod mysql;
mod postgres;
pub mod schema;
mod sqlite;
mod statement;
mod storable;
mod watchdog;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
pub use change::{Change, Fold};
use connection::{Connection, Join, Rows};
pub use connection::{Consumer, Select};
pub use dialect::Dialect;
pub use keyset::{Chunk, Keyset};
use partwise_data::{Batch, Value};
pub use schema::{ColumnInfo, Index, Table};
pub use statement::{Placeholder, Statement};
pub use watchdog::Notice;
use watchdog::Watchdog;
pub use writer::{OnMissing, Outcome, TableTarget, Writer};

use crate::job::suggest;
use crate::{Class, Context, Error, Result, bail, error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// All that it takes to open a session. It holds a secret, so it is never printed.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub name: String,
    pub url: String,
    pub folder: PathBuf,
    pub zone: String,
    /// The zone's distance from UTC when the run was created, in seconds.
    pub offset: i32,
    pub lock_timeout: Option<Duration>,
    /// Whether a SQLite file that is not there may be made.
    pub create: bool,
}

pub fn dialect_of(name: &str, url: &str, offset: i32) -> Result<Dialect> {
    Dialect::of(url, offset).ok_or_else(|| {
        error!(
            Usage,
            "the URL of database {name} must begin with postgres://, mysql:// or sqlite://"
        )
    })
}

/// Host and port. A password with a bare `/`, `?` or `#` in it would pass for them, so then there are none.
fn server_of(url: &str) -> Option<&str> {
    let after_scheme = url
        .split_once("://")
        .filter(|(scheme, _)| *scheme != "sqlite")?
        .1;
    let (authority, rest) = after_scheme
        .split_once(['/', '?', '#'])
        .unwrap_or((after_scheme, ""));
    let (_, server) = authority.rsplit_once('@')?;
    Some(server).filter(|server| !server.is_empty() && !rest.contains('@'))
}

impl Address {
    /// The file, if this is SQLite.
    pub fn file(&self) -> Option<PathBuf> {
        let options: sqlx::sqlite::SqliteConnectOptions = self
            .url
            .starts_with("sqlite:")
            .then(|| self.url.parse().ok())??;
        Some(self.folder.join(options.get_filename()))
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let connecting = async {
            Ok(match dialect_of(&self.name, &self.url, self.offset)? {
                Dialect::Postgres => {
                    Box::new(postgres::Postgres::connect(self).await?) as Box<dyn Connection>
                }
                Dialect::MySql { .. } => Box::new(mysql::MySql::connect(self).await?),
                Dialect::Sqlite => Box::new(sqlite::Sqlite::connect(self).await?),
            })
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        connected
            .unwrap_or_else(|_| Err(error!(Outage, "no answer")))
            .map_err(|cause: Error| {
                let class = if cause.class == Class::Transient {
                    Class::Outage
                } else {
                    cause.class
                };
                let advice = if cause.passes() {
                    ""
                } else {
                    "; check its URL"
                };
                let server = server_of(&self.url)
                    .map(|server| format!(" at {server}"))
                    .unwrap_or_default();
                Error::new(
                    class,
                    format!(
                        "cannot connect to database {}{server}: {cause}{advice}",
                        self.name
                    ),
                )
            })
    }
}

/// One session. Every call is watched, so none waits in silence.
pub struct Database {
    connection: Box<dyn Connection>,
    watchdog: Watchdog,
    in_transaction: bool,
}

struct Gather(Vec<Vec<Value>>);

#[async_trait(?Send)]
impl Consumer for Gather {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.0.extend((0..batch.len()).map(|row| batch.values(row)));
        Ok(())
    }
}

impl Database {
    pub async fn open(address: &Address, notice: &Notice) -> Result<Self> {
        let connection = address.connect().await?;
        let watchdog = Watchdog::new(address.clone(), connection.session(), notice.clone());
        Ok(Self {
            connection,
            watchdog,
            in_transaction: false,
        })
    }

    /// Says goodbye, which keeps the server's log clean. Dropping a session ends it just as surely.
    pub async fn close(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.connection.close()).await;
    }

    pub fn reporting_to(mut self, notice: &Notice) -> Self {
        self.watchdog.notice = notice.clone();
        self
    }

    /// Holds until the next commit.
    pub fn expect_a_lock(&mut self) {
        self.watchdog.expect_a_lock(true);
    }

    pub fn address(&self) -> &Address {
        &self.watchdog.address
    }

    pub fn dialect(&self) -> Dialect {
        self.connection.dialect()
    }

    pub async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.watchdog.watch(self.connection.execute(sql)).await
    }

    /// Runs statements in the transaction, which begins with them if it has not yet.
    pub async fn transact(&mut self, sql: &str) -> Result<Vec<u64>> {
        if std::mem::replace(&mut self.in_transaction, true) {
            return self.execute(sql).await;
        }
        let begin = self.dialect().begin();
        let counts = self.execute(&format!("{begin}; {sql}")).await?;
        Ok(counts.into_iter().skip(begin.split(';').count()).collect())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.watchdog.expect_a_lock(false);
        self.execute("COMMIT").await.map(drop)
    }

    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        self.watchdog.watch(self.connection.query(sql)).await
    }

    /// Answers `assert` and `pause_while`: the one value of a query, and whether it is true.
    pub async fn truth(&mut self, query: &str) -> Result<(bool, String)> {
        let rows = self.query(query).await?;
        let value = match &rows[..] {
            [] => return Ok((false, "no row".into())),
            [row] if row.len() == 1 => row[0].cell(),
            _ => bail!(
                Permanent,
                "the query must give one value, but gave {} rows of {}",
                rows.len(),
                rows[0].len()
            ),
        };
        let spelled = || partwise_data::spelling::boolean(&value.to_string());
        let truth = value
            .as_integer()
            .map(|number| number != 0)
            .or_else(spelled);
        Ok((truth.unwrap_or(false), value.brief()))
    }

    pub async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>> {
        self.watchdog.watch(self.connection.describe(query)).await
    }

    pub async fn find_table(&mut self, name: &str) -> Result<Option<Table>> {
        self.watchdog.watch(self.connection.table(name)).await
    }

    pub async fn table(&mut self, name: &str) -> Result<Table> {
        if let Some(table) = self.find_table(name).await? {
            return Ok(table);
        }
        let known = self.watchdog.watch(self.connection.table_names()).await?;
        let known: Vec<String> = known.iter().map(|row| row[0].to_string()).collect();
        let advice = suggest(
            name,
            known
                .iter()
                .map(String::as_str)
                .filter(|name| *name != ledger::TABLE),
        );
        bail!(
            Permanent,
            "database {} has no table `{name}` that this account can see; {advice}",
            self.address().name
        )
    }

    pub async fn scan(
        &mut self,
        select: &Select,
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()> {
        self.watchdog
            .watch(
                self.connection
                    .scan(select, batch, &mut self.watchdog.pausing(to)),
            )
            .await?;
        if batch.is_empty() {
            Ok(())
        } else {
            connection::hand_on(batch, to).await
        }
    }

    pub async fn rows(&mut self, select: &Select) -> Result<Vec<Vec<Value>>> {
        let mut all = Gather(Vec::new());
        self.scan(
            select,
            &mut Batch::new(vec![String::new(); select.items.len()]),
            &mut all,
        )
        .await?;
        Ok(all.0)
    }

    pub async fn label(&mut self, label: &str) -> Result<()> {
        self.watchdog.watch(self.connection.label(label)).await
    }

    /// Ends the sessions of earlier owners, and with them their locks.
    pub async fn evict(&mut self, label: &str) -> Result<()> {
        match self
            .watchdog
            .watch(self.connection.evict(label))
            .await
            .at(|| "ending an earlier owner's session")
        {
            // The ledger keeps that session from committing; only its locks stay, and a stall names them.
            Err(error) if error.class == Class::Permanent => tracing::warn!("{error}"),
            other => other?,
        }
        Ok(())
    }

    async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<()> {
        self.watchdog
            .watch(self.connection.insert(rows, ending))
            .await
    }

    async fn update(&mut self, rows: Rows<'_>, join: &Join) -> Result<Option<Vec<usize>>> {
        self.watchdog
            .watch(self.connection.update(rows, join))
            .await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_server_is_named_without_any_of_a_password() {
        for (url, server) in [
            (
                "postgres://app:se@cret@db:5432/app?sslmode=require",
                Some("db:5432"),
            ),
            ("mysql://app@db", Some("db")),
            ("postgres://app:12@34/cret@db/app", None),
            ("postgres://app:secret/app", None),
            ("sqlite://my@file.db", None),
        ] {
            assert_eq!(super::server_of(url), server);
        }
    }
}
