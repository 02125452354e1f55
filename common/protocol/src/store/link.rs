//! Connections to the store. In SQL, `{now}` is its clock and `{each}($1)` the items of a JSON array.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Decode, Either, Executor, Postgres, Sqlite, Type};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Class, Error, Result, bail, error};

/// After this, the socket is taken for dead.
const PATIENCE: Duration = Duration::from_secs(30);
const POSTGRES_CONNECTIONS: usize = 4;

#[derive(Clone)]
enum Options {
    Postgres(Box<PgConnectOptions>),
    Sqlite(Box<SqliteConnectOptions>),
}

enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// The driver's own pool would tie a socket to whichever slot asked first, and that slot may be busy.
pub struct Pool {
    options: Options,
    pub file: Option<PathBuf>,
    home: Handle,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

fn blame_store(cause: Error) -> Error {
    match cause.class {
        Class::Outage | Class::Transient | Class::Contention => {
            error!(Outage, "the state store is unreachable: {cause}")
        }
        class => Error::new(class, format!("the state store: {cause}")),
    }
}

async fn patiently<T>(call: impl Future<Output = Result<T, sqlx::Error>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, call).await;
    answer
        .map_or_else(|_| Err(error!(Outage, "no answer")), |result| Ok(result?))
        .map_err(blame_store)
}

impl Pool {
    pub fn new(url: Option<&str>) -> Result<Self> {
        let wrong = |_| error!(Usage, "--state is not a valid URL");
        let (options, file) = match url.map(|url| (url, url.split(':').next())) {
            Some((url, Some("postgres" | "postgresql"))) => {
                let options = url
                    .parse::<PgConnectOptions>()
                    .map_err(wrong)?
                    .application_name("partwise store");
                // A frozen process must not keep the rows that it has locked.
                let options = options.options([
                    ("idle_in_transaction_session_timeout", "3s"),
                    ("jit", "off"),
                ]);
                (
                    Options::Postgres(Box::new(options.disable_statement_logging())),
                    None,
                )
            }
            None | Some((_, Some("sqlite"))) => {
                let default =
                    || Ok(SqliteConnectOptions::new().filename(super::Store::DEFAULT_FILE));
                let options = url.map_or_else(default, |url| url.parse()).map_err(wrong)?;
                let file = std::path::absolute(options.get_filename())?;
                let folder = file.parent().unwrap_or(&file);
                std::fs::create_dir_all(folder).map_err(|cause| {
                    error!(
                        Usage,
                        "cannot make the state folder {}: {cause}; choose another with --state",
                        folder.display()
                    )
                })?;
                let options = options
                    .filename(&file)
                    .create_if_missing(true)
                    .busy_timeout(PATIENCE / 2);
                (
                    Options::Sqlite(Box::new(
                        options
                            .synchronous(SqliteSynchronous::Full)
                            .disable_statement_logging(),
                    )),
                    Some(file),
                )
            }
            _ => bail!(Usage, "--state must begin with postgres:// or sqlite://"),
        };
        let permits = Arc::new(Semaphore::new(if file.is_some() {
            1
        } else {
            POSTGRES_CONNECTIONS
        }));
        Ok(Self {
            options,
            file,
            home: Handle::current(),
            idle: Mutex::default(),
            permits,
        })
    }

    pub async fn link(self: &Arc<Self>) -> Result<Link> {
        let closed = || error!(Outage, "the state store is closed");
        let permit = self
            .permits
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| closed())?;
        let idle = self
            .idle
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .pop();
        let options = self.options.clone();
        let connect = async move {
            match options {
                Options::Postgres(options) => options.connect().await.map(Connection::Postgres),
                Options::Sqlite(options) => options.connect().await.map(Connection::Sqlite),
            }
        };
        let connection = match idle {
            Some(connection) => connection,
            None => self
                .home
                .spawn(patiently(connect))
                .await
                .map_err(|_| closed())??,
        };
        Ok(Link {
            connection: Some(connection),
            pool: self.clone(),
            in_transaction: false,
            _permit: permit,
        })
    }
}

pub enum Arg<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
}

macro_rules! arg_from {
    ($($type:ty => $make:expr),+) => {$(
        impl<'a> From<$type> for Arg<'a> {
            fn from(value: $type) -> Self {
                ($make)(value)
            }
        }
    )+};
}

arg_from! {
    i64 => |value| Arg::Int(Some(value)),
    bool => |value| Arg::Int(Some(i64::from(value))),
    Option<i64> => Arg::Int,
    &'a str => |value| Arg::Text(Some(value)),
    &'a String => |value: &'a String| Arg::Text(Some(value)),
    Option<&'a str> => Arg::Text,
    &'a [u8] => Arg::Bytes
}

macro_rules! args {
    ($($value:expr),*) => { &[$($crate::store::link::Arg::from($value)),*] };
}
pub(super) use args;

pub enum StoreRow {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

impl StoreRow {
    pub fn get<T>(&self, column: &str) -> Result<T>
    where
        T: Type<Postgres>
            + Type<Sqlite>
            + for<'r> Decode<'r, Postgres>
            + for<'r> Decode<'r, Sqlite>,
    {
        use sqlx::Row;
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?,
            Self::Sqlite(row) => row.try_get_unchecked(column)?,
        })
    }

    pub fn int(&self, column: &str) -> Result<i64> {
        self.get(column)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T> {
        Ok(serde_json::from_str(
            self.get::<Option<String>>(column)?
                .as_deref()
                .unwrap_or("null"),
        )?)
    }
}

/// A borrowed connection. Dropped in a call or a transaction, it is closed, which rolls back.
pub struct Link {
    connection: Option<Connection>,
    pool: Arc<Pool>,
    in_transaction: bool,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Link {
    fn drop(&mut self) {
        let reusable = self.connection.take().filter(|_| !self.in_transaction);
        self.pool
            .idle
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(reusable);
    }
}

impl Link {
    pub fn is_postgres(&self) -> bool {
        self.pool.file.is_none()
    }

    async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<(u64, Vec<StoreRow>)> {
        let (now, each) = match self.is_postgres() {
            true => (
                "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
                "json_array_elements(CAST($1 AS json))",
            ),
            false => (
                "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
                "json_each($1)",
            ),
        };
        let sql = AssertSqlSafe(sql.replace("{now}", now).replace("{each}($1)", each));
        macro_rules! run {
            ($connection:expr, $row:expr) => {{
                let results = if args.is_empty() {
                    $connection.fetch_many(sql)
                } else {
                    $connection.fetch_many(args.iter().fold(
                        sqlx::query(sql),
                        |query, arg| match arg {
                            Arg::Int(value) => query.bind(*value),
                            Arg::Text(value) => query.bind(*value),
                            Arg::Bytes(value) => query.bind(*value),
                        },
                    ))
                };
                patiently(
                    results.try_fold((0, Vec::new()), |(mut count, mut rows), result| {
                        match result {
                            Either::Left(done) => count += done.rows_affected(),
                            Either::Right(row) => rows.push($row(row)),
                        }
                        std::future::ready(Ok((count, rows)))
                    }),
                )
                .await
            }};
        }
        let mut connection = self
            .connection
            .take()
            .ok_or_else(|| error!(Outage, "the state store is unreachable"))?;
        let result = match &mut connection {
            Connection::Postgres(connection) => run!(connection, StoreRow::Postgres),
            Connection::Sqlite(connection) => run!(connection, StoreRow::Sqlite),
        };
        match &result {
            // Whatever broke this connection has probably broken the idle ones.
            Err(cause) if cause.class == Class::Outage => self
                .pool
                .idle
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .clear(),
            _ => self.connection = Some(connection),
        }
        result
    }

    pub async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        Ok(self.run(sql, args).await?.0)
    }

    /// For an update that proves ownership.
    pub async fn must_change(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<()> {
        if self.execute(sql, args).await? == 0 {
            Err(Error::superseded())
        } else {
            Ok(())
        }
    }

    pub async fn rows(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<StoreRow>> {
        Ok(self.run(sql, args).await?.1)
    }

    /// A row that another process may have removed.
    pub async fn row(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<StoreRow> {
        self.rows(sql, args)
            .await?
            .pop()
            .ok_or_else(Error::superseded)
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        self.execute(
            if self.is_postgres() {
                "BEGIN"
            } else {
                "BEGIN IMMEDIATE"
            },
            &[],
        )
        .await
        .map(drop)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.execute("COMMIT", &[]).await?;
        self.in_transaction = false;
        Ok(())
    }
}
