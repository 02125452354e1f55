//! A session with PostgreSQL, whether it is reached directly or through a pooler.
//!
//! Behind a pooler, the server process is ours for one transaction, and serves other clients before
//! and after. So there each transaction begins with a *prelude*, which makes our settings for that
//! transaction alone, and nothing is ever prepared under a name. Statements outside a transaction
//! are sent in one message with the prelude, which the server runs as one transaction.
//!
//! A pooler does not tell its mode, so session mode is treated the same, unless the URL names it.

use futures::future::ready;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use partwise_base::{Class, Result, error};
use sqlx::postgres::{PgConnection, PgQueryResult, PgRow};
use sqlx::{AssertSqlSafe, Either, Executor, Row};
use uuid::Uuid;

use super::errors::{classify, classify_login};
use super::url::PoolMode;
use super::{PostgresUrl, SQL, login};
use crate::activity::{Instance, SessionId, Trace};
use crate::server::Role;

/// A pooler sets a client's name with SET, where a direct login makes it the session's default.
const QUESTIONS: &str = "SET LOCAL application_name TO DEFAULT;
    SELECT current_setting('application_name'), pg_backend_pid()::bigint, pg_is_in_recovery(),
           current_setting('transaction_read_only')::boolean,
           concat(inet_server_addr(), ' ', current_setting('port')),
           (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint,
           (extract(epoch FROM clock_timestamp()) * 1e6)::bigint,
           current_setting('standard_conforming_strings')::boolean";
const READ_ONLY: &str = "default_transaction_read_only";
/// What is left of the 63 bytes of an application's name, beside the longest label.
const LONGEST_APPLICATION: usize = 25;

/// A row, or the end of a statement.
pub type Reply = Either<PgQueryResult, PgRow>;

/// What a session is for.
pub struct Purpose {
    /// As the server's list of sessions shows it.
    pub application: &'static str,
    /// Names, and values in SQL. The URL may override the first list, but not the second.
    pub defaults: Vec<(&'static str, String)>,
    pub settings: Vec<(&'static str, String)>,
    /// How many statements the driver keeps prepared, where there is no pooler.
    pub cached_statements: usize,
}

pub struct Session {
    connection: PgConnection,
    pub(super) id: SessionId,
    pub(super) role: Role,
    application: String,
    /// Behind a pooler, the statements that set a transaction up. Otherwise there are none.
    prelude: Vec<String>,
    /// Behind a pooler, the lock that shows whose work a transaction is.
    label: Option<i64>,
    in_transaction: bool,
}

/// The number of the advisory lock that stands for a name.
pub(super) fn lock_number(name: Uuid) -> i64 {
    (name.as_u64_pair().0 >> 1) as i64
}

pub(super) fn label_number(label: &str) -> i64 {
    lock_number(Uuid::new_v5(&Uuid::NAMESPACE_DNS, label.as_bytes()))
}

fn read_only_setting(url: &PostgresUrl) -> Option<&str> {
    let (_, value) = url.settings.iter().rfind(|(name, _)| name == READ_ONLY)?;
    Some(value)
}

/// The statements that make the settings, for the session or for the open transaction.
fn setup(url: &PostgresUrl, purpose: &Purpose, is_pooled: bool) -> Vec<String> {
    let scope = if is_pooled { "LOCAL" } else { "SESSION" };
    let set = |(name, value): &(&str, String)| format!("SET {scope} {name} = {value}");
    let mut statements = vec![match is_pooled {
        true => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED".to_owned(),
        false => "SET default_transaction_isolation = 'read committed'".to_owned(),
    }];
    // A default comes too late for the transaction that has begun. Its own mode must be set before
    // any SELECT, so also before `set_config`.
    if is_pooled && let Some(value) = read_only_setting(url) {
        let value = SQL.text(value);
        statements.push(format!("SET LOCAL transaction_read_only = {value}"));
    }
    statements.extend(purpose.defaults.iter().map(set));
    for (name, value) in &url.settings {
        let name = SQL.text(name);
        let value = SQL.text(value);
        statements.push(format!("SELECT set_config({name}, {value}, {is_pooled})"));
    }
    statements.extend(purpose.settings.iter().map(set));
    statements
}

impl Session {
    pub async fn connect(url: &PostgresUrl, purpose: &Purpose) -> Result<Self> {
        let connect = |host| Self::connect_to(url, host, purpose);
        let mut session = url.server.find(connect).await?;
        if let Some(value) = read_only_setting(url) {
            let is_off = ["off", "false", "no", "0"].contains(&&*value.to_lowercase());
            session.role.is_read_only = session.role.is_standby || !is_off;
        }
        Ok(session)
    }

    async fn connect_to(url: &PostgresUrl, host: usize, purpose: &Purpose) -> Result<(Self, Role)> {
        let server = &url.server;
        let logging_in = login::log_in(
            url,
            &server.hosts[host],
            purpose.application,
            purpose.cached_statements,
        );
        let connection = server.in_time(logging_in).await?;
        let setting_up = Self::set_up(connection, url, host, purpose);
        // A pooler answers a login by itself, and only then looks for a server process.
        let Ok(session) = tokio::time::timeout(server.connect_timeout, setting_up).await else {
            return Err(error!(
                Outage[TooManyConnections],
                "it takes the login, but then answers nothing, as a pooler does whose server \
                 connections are all in use, or whose server is down"
            ));
        };
        // Nothing here has to do with a row.
        let session = session.map_err(partwise_base::Error::bad_row_is_permanent)?;
        let role = session.role;
        Ok((session, role))
    }

    async fn set_up(
        mut connection: PgConnection,
        url: &PostgresUrl,
        host: usize,
        purpose: &Purpose,
    ) -> Result<Self> {
        let answers = connection.fetch_all(QUESTIONS).await;
        let answers = answers.map_err(classify_login)?.remove(0);
        let is_pooled = match url.pool_mode {
            Some(mode) => mode == PoolMode::Transaction,
            None => answers.get::<&str, _>(0) != purpose.application,
        };
        let mut application = url.application.as_deref().unwrap_or(purpose.application);
        application = &application[..application.floor_char_boundary(LONGEST_APPLICATION)];
        let mut session = Self {
            connection,
            id: SessionId {
                host,
                server: Instance {
                    name: answers.get(4),
                    started: answers.get(5),
                },
                began: answers.get(6),
                trace: match is_pooled {
                    true => Trace::Lock(lock_number(Uuid::new_v4())),
                    false => Trace::Process(answers.get(1)),
                },
            },
            role: Role {
                is_standby: answers.get(2),
                is_read_only: answers.get(3),
            },
            application: application.to_owned(),
            prelude: Vec::new(),
            label: None,
            in_transaction: false,
        };
        let mut statements = setup(url, purpose, is_pooled);
        if url.application.is_some() {
            let scope = if is_pooled { "LOCAL" } else { "SESSION" };
            let name = SQL.text(application);
            statements.push(format!("SET {scope} application_name = {name}"));
        }
        // A message is parsed whole before its prelude runs, so this one cannot be a part of that.
        // Poolers keep it apart for each client.
        if !answers.get::<bool, _>(7) {
            let sql = "SET standard_conforming_strings = on";
            session.execute_bare(sql).await?;
        }
        if is_pooled {
            session.prelude = statements;
            return Ok(session);
        }
        // A session waits for long while its step reads elsewhere.
        if session.connection.server_version_num() >= Some(140_000) {
            statements.insert(0, "SET idle_session_timeout = 0".into());
        }
        session.execute_bare(&statements.join("; ")).await?;
        Ok(session)
    }

    pub fn is_pooled(&self) -> bool {
        matches!(self.id.trace, Trace::Lock(_))
    }

    /// Behind a pooler, use it only within a transaction, and prepare nothing under a name.
    pub fn connection(&mut self) -> &mut PgConnection {
        &mut self.connection
    }

    /// What an error means depends on whether the server is a standby.
    pub fn classifier(&self) -> impl Fn(sqlx::Error) -> partwise_base::Error + Copy + use<> {
        let role = self.role;
        move |cause| classify(cause, role)
    }

    /// Marks the session, or behind a pooler each of its transactions, as a claim's.
    pub(super) async fn label(&mut self, label: &str) -> Result<()> {
        if self.is_pooled() {
            self.label = Some(label_number(label));
            return Ok(());
        }
        let name = SQL.text(&format!("{} {label}", self.application));
        let sql = format!("SET application_name = {name}");
        self.execute_bare(&sql).await.map(drop)
    }

    pub(super) async fn forbid_writes(&mut self) -> Result<()> {
        self.role.is_read_only = true;
        if self.is_pooled() {
            self.prelude.push("SET TRANSACTION READ ONLY".into());
            return Ok(());
        }
        let sql = format!("SET {READ_ONLY} = on");
        self.execute_bare(&sql).await.map(drop)
    }

    /// What a new transaction begins with. By its locks, another session can find it.
    fn opening(&self) -> Vec<String> {
        let Trace::Lock(own) = self.id.trace else {
            return Vec::new();
        };
        let locks = [own].into_iter().chain(self.label);
        let locks: Vec<String> = locks
            .map(|number| format!("pg_advisory_xact_lock_shared({number})"))
            .collect();
        let mut statements = self.prelude.clone();
        statements.push(format!("SELECT {}", locks.join(", ")));
        statements
    }

    /// Sends one message, and leaves out the replies to the statements that come `before`.
    fn send(&mut self, before: &[String], sql: &str) -> BoxStream<'_, Result<Reply>> {
        let classify = self.classifier();
        let mut unended = before.len();
        let mut message: String = before.iter().flat_map(|it| [it, "; "]).collect();
        message += sql;
        let is_wanted = move |reply: &Reply| {
            let is_wanted = unended == 0;
            if reply.is_left() {
                unended = unended.saturating_sub(1);
            }
            ready(is_wanted)
        };
        let replies = self.connection.fetch_many(AssertSqlSafe(message));
        replies.try_filter(is_wanted).map_err(classify).boxed()
    }

    /// Runs statements in the open transaction, or else as one of their own.
    pub fn run(&mut self, sql: &str) -> BoxStream<'_, Result<Reply>> {
        let before = match self.in_transaction {
            true => Vec::new(),
            false => self.opening(),
        };
        self.send(&before, sql)
    }

    /// Begins a transaction with some statements, which may be none.
    pub fn begin(&mut self, sql: &str) -> BoxStream<'_, Result<Reply>> {
        self.in_transaction = true;
        let mut before = self.opening();
        before.insert(0, "BEGIN".into());
        self.send(&before, sql)
    }

    /// With `COMMIT` or `ROLLBACK`.
    pub async fn end(&mut self, how: &'static str) -> Result<()> {
        self.in_transaction = false;
        self.execute_bare(how).await.map(drop)
    }

    /// With no prelude, for what cannot run in a transaction.
    pub(super) async fn execute_bare(&mut self, sql: &str) -> Result<Vec<u64>> {
        counts(self.send(&[], sql)).await
    }

    /// For an exchange of several messages: keeps the server process until [`Session::release`].
    /// Returns whether that took a transaction.
    pub(super) async fn pin(&mut self) -> Result<bool> {
        if !self.is_pooled() || self.in_transaction {
            return Ok(false);
        }
        counts(self.begin("")).await?;
        Ok(true)
    }

    /// Ends the transaction that [`Session::pin`] began, as the exchange's outcome has it.
    pub(super) async fn release<T>(&mut self, is_pinned: bool, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) if is_pinned => self.end("COMMIT").await?,
            Err(cause) if is_pinned && cause.class != Class::Outage => {
                // The first error says more than a second would.
                let _ = self.end("ROLLBACK").await;
            }
            _ => {}
        }
        outcome
    }

    pub async fn close(self) -> Result<()> {
        let classify = self.classifier();
        let closed = sqlx::Connection::close(self.connection).await;
        closed.map_err(classify)
    }
}

/// How many rows each statement matched.
pub(super) async fn counts(replies: BoxStream<'_, Result<Reply>>) -> Result<Vec<u64>> {
    let count = |reply: Reply| ready(Ok(reply.left().map(|done| done.rows_affected())));
    replies.try_filter_map(count).try_collect().await
}
