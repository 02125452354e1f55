//! Connections to the store.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryFutureExt;
use partwise_base::{Class, Code, Context, Error, Result, bail, error, lock, tasks, urls};
use partwise_sql::postgres::{PostgresUrl, Purpose, Session};
use partwise_sql::sqlite::simulated::{self, SIMULATED_SQLITE};
use partwise_syntax::Engine;
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteSynchronous};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::env::Env;

/// After this, the socket is taken for dead. The statement may still take effect later.
const PATIENCE: Duration = Duration::from_secs(30);
/// For a SQLite file's one writer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);
pub const POSTGRES_CONNECTIONS: usize = 4;
/// The heartbeat alone uses one connection, so an idle process comes down to that one.
const KEEP_IDLE: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum Options {
    Postgres(Box<PostgresUrl>),
    Sqlite(Box<SqliteConnectOptions>),
}

pub enum Connection {
    Postgres(Box<Session>),
    Sqlite(SqliteConnection),
    Simulated(Box<dyn simulated::Session>),
}

/// The driver's own pool would tie a socket to whichever slot asked first, and that may be busy.
pub struct Pool {
    options: Options,
    pub file: Option<PathBuf>,
    pub env: Arc<dyn Env>,
    home: Handle,
    /// Each with the time of its last use, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
    permits: Arc<Semaphore>,
}

fn invalid_url(_: sqlx::Error) -> Error {
    error!(Usage, "--state is not a valid URL")
}

fn postgres_url(url: &str) -> Result<PostgresUrl> {
    let url = PostgresUrl::parse(url).at(|| "--state is not a valid URL")?;
    if let Some(warning) = &url.server.warning {
        tracing::warn!("in the URL of --state, {warning}");
    }
    Ok(url)
}

fn purpose() -> Purpose {
    Purpose {
        application: "partwise store",
        defaults: vec![("jit", "off".into())],
        // A frozen process must not keep the rows that it has locked.
        settings: vec![("idle_in_transaction_session_timeout", "'3s'".into())],
        cached_statements: 100,
    }
}

/// Whatever may pass is an outage here, so that the store's trouble costs no step an attempt.
fn of_the_store(failure: Error) -> Error {
    match (failure.class, failure.code) {
        (Class::Outage, Code::ReadOnly | Code::TooManyConnections) => {
            error!(Outage, "the state store: {failure}")
        }
        (Class::Outage | Class::Transient | Class::Contention, _) => {
            error!(Outage, "the state store is unreachable: {failure}")
        }
        (class, _) => Error::new(class, format!("the state store: {failure}")),
    }
}

/// For a call of the store.
pub async fn patiently<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, call).await;
    let answer = answer.unwrap_or_else(|_| Err(error!(Outage, "no answer")));
    answer.map_err(of_the_store)
}

fn sqlite_options(options: SqliteConnectOptions) -> Result<SqliteConnectOptions> {
    let file = std::path::absolute(options.get_filename())?;
    let folder = file.parent().unwrap_or(&file);
    std::fs::create_dir_all(folder).map_err(|cause| {
        error!(
            Usage,
            "cannot make the state folder {}: {cause}; choose another with --state",
            folder.display()
        )
    })?;
    Ok(options
        .filename(&file)
        .create_if_missing(true)
        .busy_timeout(LOCK_TIMEOUT)
        .synchronous(SqliteSynchronous::Full)
        .disable_statement_logging())
}

impl Pool {
    pub fn new(url: Option<&str>, env: Arc<dyn Env>) -> Result<Self> {
        let sqlite = |options| sqlite_options(options).map(|it| Options::Sqlite(Box::new(it)));
        let options = match url.map(|url| (url, Engine::of_url(url))) {
            None => sqlite(SqliteConnectOptions::new().filename(super::Store::DEFAULT_FILE))?,
            Some((url, Some(Engine::Sqlite))) => {
                let url = urls::after_jdbc(url).unwrap_or(url);
                sqlite(url.parse().map_err(invalid_url)?)?
            }
            Some((url, Some(Engine::Postgres))) => Options::Postgres(Box::new(postgres_url(url)?)),
            Some(_) => bail!(Usage, "--state must begin with postgres:// or sqlite://"),
        };
        let file = match &options {
            Options::Postgres(_) => None,
            Options::Sqlite(options) => Some(options.get_filename().to_owned()),
        };
        let connections = match (&file, SIMULATED_SQLITE.get()) {
            (None, _) => POSTGRES_CONNECTIONS,
            (Some(_), None) => 1,
            (Some(_), Some(server)) => server.store_connections(),
        };
        Ok(Self {
            options,
            file,
            env,
            home: Handle::current(),
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(connections)),
        })
    }

    pub async fn take(self: &Arc<Self>) -> Result<(Connection, OwnedSemaphorePermit)> {
        let closed = || error!(Outage, "the state store is closed");
        let permit = self
            .permits
            .clone()
            .acquire_owned()
            .await
            .map_err(|_| closed())?;
        if let Some((connection, _)) = lock(&self.idle).pop() {
            return Ok((connection, permit));
        }
        let pool = self.clone();
        let connecting = self.home.spawn(tasks::owned(async move {
            match &pool.options {
                // Each of its hosts has a time limit of its own.
                Options::Postgres(url) => match Session::connect(url, &purpose()).await {
                    Ok(session) => Ok(Connection::Postgres(session.into())),
                    Err(cause) => Err(of_the_store(cause)),
                },
                Options::Sqlite(options) if let Some(server) = SIMULATED_SQLITE.get() => {
                    let session = server.connect(options.get_filename(), LOCK_TIMEOUT);
                    session.map(Connection::Simulated).map_err(of_the_store)
                }
                Options::Sqlite(options) => {
                    let connecting = options.connect().map_err(partwise_sql::sqlite::classify);
                    patiently(connecting).await.map(Connection::Sqlite)
                }
            }
        }));
        Ok((connecting.await.map_err(|_| closed())??, permit))
    }

    pub fn put_back(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        let unused = idle.extract_if(.., |(_, used)| used.elapsed() > KEEP_IDLE);
        for (connection, _) in unused {
            // A goodbye keeps the server's log clean.
            if let Connection::Postgres(session) = connection {
                self.home.spawn(patiently(session.close()));
            }
        }
        idle.push((connection, Instant::now()));
    }

    pub fn close_idle(&self) {
        lock(&self.idle).clear();
    }
}
