//! A database of a test's own, reached by the driver and not by the code under test.

use std::sync::Mutex;

use sqlx::postgres::PgConnectOptions;
use sqlx::{
    AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, Row, SqliteConnection,
};
use tempfile::TempDir;

use super::server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    MySql,
    Sqlite,
}

pub struct Db {
    pub kind: Kind,
    /// For the product. With `POOLER` set, that of a PostgreSQL database leads through PgBouncer.
    pub url: String,
    pub direct_url: String,
    pub name: String,
    /// The session of the last statement, if that was a `SELECT` in PostgreSQL.
    reader: Mutex<Option<Session>>,
    _folder: TempDir,
}

pub struct Session {
    runtime: tokio::runtime::Runtime,
    link: Link,
}

enum Link {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Session {
    pub fn open(kind: Kind, url: &str) -> sqlx::Result<Self> {
        partwise_sql::install_tls();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let link = match kind {
            Kind::Postgres => {
                // A pooler refuses that setting in a login.
                let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
                Link::Postgres(runtime.block_on(PgConnection::connect_with(&options))?)
            }
            Kind::MySql => Link::MySql(runtime.block_on(MySqlConnection::connect(url))?),
            Kind::Sqlite => Link::Sqlite(
                runtime.block_on(SqliteConnection::connect(&format!("{url}?mode=rwc")))?,
            ),
        };
        let mut session = Self { runtime, link };
        if kind == Kind::Sqlite {
            session.try_rows("PRAGMA busy_timeout = 60000")?;
        }
        Ok(session)
    }

    /// Each row as its cells' text, joined by `|`.
    pub fn try_rows(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! rows {
            ($link:expr) => {
                self.runtime
                    .block_on($link.fetch_all(AssertSqlSafe(sql)))?
                    .iter()
                    .map(|row| {
                        let cell = |at| {
                            row.try_get_unchecked::<Option<String>, _>(at)
                                .unwrap()
                                .unwrap_or("NULL".into())
                        };
                        (0..row.len()).map(cell).collect::<Vec<_>>().join("|")
                    })
                    .collect()
            };
        }
        Ok(match &mut self.link {
            Link::Postgres(link) => rows!(link),
            Link::MySql(link) => rows!(link),
            Link::Sqlite(link) => rows!(link),
        })
    }
}

fn admin_url(kind: Kind) -> String {
    server(if kind == Kind::Postgres {
        "PARTWISE_TEST_POSTGRES"
    } else {
        "PARTWISE_TEST_MYSQL"
    })
}

impl Db {
    pub fn new(kind: Kind) -> Self {
        let db = Self::on(kind, &admin_url(kind));
        match std::env::var("POOLER") {
            Ok(mode) if kind == Kind::Postgres => db.pooled(&mode),
            _ => db,
        }
    }

    /// Has the product reach it through PgBouncer, in `session` or `transaction` mode.
    pub fn pooled(mut self, mode: &str) -> Self {
        let pooler = server(&format!("PARTWISE_TEST_POOLER_{}", mode.to_uppercase()));
        self.url = self.url_at(&pooler);
        self
    }

    /// Host and port.
    pub fn host(&self) -> &str {
        self.direct_url.split(['@', '/']).nth(3).unwrap()
    }

    pub fn url_at(&self, hosts: &str) -> String {
        self.direct_url.replace(self.host(), hosts)
    }

    /// On the server of an administrator's URL. SQLite has no use for one.
    pub fn on(kind: Kind, admin: &str) -> Self {
        let name = format!("partwise_test_{:x}", fastrand::u64(..));
        let folder = TempDir::new().unwrap();
        if kind == Kind::Sqlite {
            let url = format!("sqlite://{}/app.db", folder.path().display());
            return Self {
                kind,
                direct_url: url.clone(),
                url,
                name,
                reader: Mutex::default(),
                _folder: folder,
            };
        }
        Session::open(kind, admin)
            .unwrap()
            .try_rows(&format!("CREATE DATABASE {name}"))
            .unwrap();
        // Without TLS, which has a test of its own, a connection costs a tenth as much.
        let plain = if kind == Kind::Postgres {
            "sslmode=disable"
        } else {
            "ssl-mode=disabled"
        };
        let url = format!("{}/{name}?{plain}", admin.rsplit_once('/').unwrap().0);
        Self {
            kind,
            direct_url: url.clone(),
            url,
            name,
            reader: Mutex::default(),
            _folder: folder,
        }
    }

    pub fn session(&self) -> Session {
        Session::open(self.kind, &self.direct_url).unwrap()
    }

    /// PostgreSQL starts a process for each session, which costs far more than a test's query. So
    /// `SELECT`s in a row share one. Other statements get their own, since they may set something.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let shares = self.kind == Kind::Postgres && sql.starts_with("SELECT");
        let kept = self.reader.lock().unwrap().take();
        let mut session = kept
            .filter(|_| shares)
            // The server may have crashed since.
            .and_then(|mut session| session.try_rows("SELECT 1").is_ok().then_some(session))
            .unwrap_or_else(|| self.session());
        let rows = session
            .try_rows(sql)
            .unwrap_or_else(|cause| panic!("{cause} in: {sql:.400}"));
        if shares {
            *self.reader.lock().unwrap() = Some(session);
        }
        rows
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> &Self {
        self.rows(sql);
        self
    }

    #[track_caller]
    pub fn one(&self, sql: &str) -> String {
        self.rows(sql).join("\n")
    }

    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.one(&format!("SELECT count(*) FROM {from}"))
            .parse()
            .unwrap()
    }

    /// The path of a SQLite database.
    pub fn file(&self) -> &str {
        self.url.strip_prefix("sqlite://").unwrap()
    }

    pub fn is_mariadb(&self) -> bool {
        self.kind == Kind::MySql && self.one("SELECT version()").contains("MariaDB")
    }

    pub fn pick<'a>(&self, postgres: &'a str, mysql: &'a str, sqlite: &'a str) -> &'a str {
        [postgres, mysql, sqlite][self.kind as usize]
    }

    #[track_caller]
    pub fn insert(&self, table: &str, rows: impl IntoIterator<Item = String>) -> &Self {
        let rows: Vec<String> = rows.into_iter().collect();
        rows.chunks(20_000).fold(self, |db, rows| {
            db.run(&format!(
                "INSERT INTO {table} VALUES ({})",
                rows.join("), (")
            ))
        })
    }

    /// `source` with ids from 1 and `n = 0`, and an empty `copy` with no key.
    pub fn with_source(&self, rows: i64) -> &Self {
        self.run(
            "CREATE TABLE source (id BIGINT NOT NULL PRIMARY KEY, n INTEGER); CREATE TABLE \
            copy (id BIGINT, n INTEGER)",
        );
        self.insert("source", (1..=rows).map(|id| format!("{id}, 0")))
    }

    #[track_caller]
    pub fn assert_copied_once(&self) {
        let figures = |table| {
            self.one(&format!(
                "SELECT count(*), count(DISTINCT id), sum(id) FROM {table}"
            ))
        };
        assert_eq!(
            figures("copy"),
            figures("source"),
            "rows, distinct ids and their sum in {:?}",
            self.kind
        );
    }

    #[track_caller]
    pub fn assert_incremented(&self, times: i64) {
        assert_eq!(
            self.one("SELECT min(n), max(n) FROM source"),
            format!("{times}|{times}"),
            "in {:?}",
            self.kind
        );
    }

    /// Copies the tables of a PostgreSQL state store aside, as they are at one moment.
    pub fn back_up(&self) {
        let copy = |table| format!("CREATE TABLE backup.{table} AS TABLE {table};");
        let copies: String = self.store_tables().into_iter().map(copy).collect();
        self.run(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE SCHEMA backup; {copies} COMMIT"
        ));
    }

    /// Goes back to that moment, as a failover to a standby that lags does. Ids are used again.
    pub fn restore(&self) {
        let tables = self.store_tables();
        let mut sql = format!("TRUNCATE {} RESTART IDENTITY;", tables.join(", "));
        for table in &tables {
            sql += &format!("INSERT INTO {table} TABLE backup.{table};");
        }
        for name in ["run", "step", "reject", "partial"] {
            sql +=
                &format!("SELECT setval('partwise_{name}_id_seq', max(id)) FROM partwise_{name};");
        }
        // It may lose a deadlock to a process that is at work.
        super::until("the restore", || self.session().try_rows(&sql).is_ok());
    }

    /// In the order of their making, so each follows those that it refers to.
    fn store_tables(&self) -> Vec<String> {
        self.rows(
            "SELECT relname FROM pg_class
             WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace ORDER BY oid",
        )
    }

    /// The URL for another account, which is made with some rights.
    pub fn account(&self, rights: &str, tables: &[&str]) -> String {
        let user = self.name.replace("partwise_test", "u");
        let (account, secret) = match self.kind {
            Kind::Postgres => (user.clone(), "PASSWORD"),
            _ => (format!("{user}@'%'"), "IDENTIFIED BY"),
        };
        self.run(&format!("CREATE USER {account} {secret} 'limited'"));
        if self.kind == Kind::Postgres {
            // Before version 15, every account has this right.
            self.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
        }
        tables
            .iter()
            .for_each(|table| _ = self.run(&format!("GRANT {rights} ON {table} TO {account}")));
        format!(
            "{}://{user}:limited@{}",
            self.url.split_once(':').unwrap().0,
            self.url.split_once('@').unwrap().1
        )
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        // The private servers are thrown away whole, which is quicker.
        if self.kind == Kind::Sqlite || std::env::var("PARTWISE_TEST_SERVERS").is_ok() {
            return;
        }
        let Ok(mut admin) = Session::open(self.kind, &admin_url(self.kind)) else {
            return;
        };
        let _ = admin.try_rows(&format!(
            "DROP DATABASE {} {}",
            self.name,
            self.pick("WITH (FORCE)", "", "")
        ));
        let _ = admin.try_rows(&format!(
            "DROP USER IF EXISTS {}",
            self.name.replace("partwise_test", "u")
        ));
    }
}
