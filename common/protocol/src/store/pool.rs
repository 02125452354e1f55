//! Connections to the store.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise_base::{Class, Error, Result, bail, error, lock};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteSynchronous};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::env::Env;

/// After this, the socket is taken for dead. The statement may still take effect later.
const PATIENCE: Duration = Duration::from_secs(30);
const POSTGRES_CONNECTIONS: usize = 4;

#[derive(Clone)]
enum Options {
    Postgres(Box<PgConnectOptions>),
    Sqlite(Box<SqliteConnectOptions>),
}

pub enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// The driver's own pool would tie a socket to whichever slot asked first, and that may be busy.
pub struct Pool {
    options: Options,
    pub file: Option<PathBuf>,
    pub env: Arc<dyn Env>,
    home: Handle,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

fn invalid_url(_: sqlx::Error) -> Error {
    error!(Usage, "--state is not a valid URL")
}

fn postgres_options(url: &str) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.parse().map_err(invalid_url)?;
    // A frozen process must not keep the rows that it has locked.
    let settings = [
        ("idle_in_transaction_session_timeout", "3s"),
        ("jit", "off"),
    ];
    Ok(options
        .application_name("partwise store")
        .options(settings)
        .disable_statement_logging())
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
        .busy_timeout(PATIENCE / 2)
        .synchronous(SqliteSynchronous::Full)
        .disable_statement_logging())
}

impl Pool {
    pub fn new(url: Option<&str>, env: Arc<dyn Env>) -> Result<Self> {
        let sqlite = |options| sqlite_options(options).map(|it| Options::Sqlite(Box::new(it)));
        let options = match url.map(|url| (url, partwise_syntax::Engine::of_url(url))) {
            None => sqlite(SqliteConnectOptions::new().filename(super::Store::DEFAULT_FILE))?,
            Some((url, Some(partwise_syntax::Engine::Sqlite))) => {
                sqlite(url.parse().map_err(invalid_url)?)?
            }
            Some((url, Some(partwise_syntax::Engine::Postgres))) => {
                Options::Postgres(Box::new(postgres_options(url)?))
            }
            Some(_) => bail!(Usage, "--state must begin with postgres:// or sqlite://"),
        };
        let file = match &options {
            Options::Postgres(_) => None,
            Options::Sqlite(options) => Some(options.get_filename().to_owned()),
        };
        let connections = if file.is_some() {
            1
        } else {
            POSTGRES_CONNECTIONS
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
        if let Some(connection) = lock(&self.idle).pop() {
            return Ok((connection, permit));
        }
        let pool = self.clone();
        let connecting = self.home.spawn(async move {
            match &pool.options {
                Options::Postgres(options) => pool
                    .patiently(options.connect())
                    .await
                    .map(Connection::Postgres),
                Options::Sqlite(options) => pool
                    .patiently(options.connect())
                    .await
                    .map(Connection::Sqlite),
            }
        });
        Ok((connecting.await.map_err(|_| closed())??, permit))
    }

    pub fn put_back(&self, connection: Connection) {
        lock(&self.idle).push(connection);
    }

    pub fn close_idle(&self) {
        lock(&self.idle).clear();
    }

    /// Whatever may pass is an outage here, so that the store's trouble costs no step an attempt.
    pub async fn patiently<T>(&self, call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        let failure = match tokio::time::timeout(PATIENCE, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(cause)) if self.file.is_some() => partwise_sql::sqlite::classify(cause),
            Ok(Err(cause)) => partwise_sql::postgres::classify(cause),
            Err(_) => error!(Outage, "no answer"),
        };
        Err(match failure.class {
            Class::Outage | Class::Transient | Class::Contention => {
                error!(Outage, "the state store is unreachable: {failure}")
            }
            class => Error::new(class, format!("the state store: {failure}")),
        })
    }
}
