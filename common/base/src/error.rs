//! One error type, and the one function that decides what a failure means.

use std::{fmt, io};

use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::environment;

pub(crate) const WAITED_OUT: &str = "Gave up after retry_for";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The command line or the job file is wrong.
    Usage,
    /// Trying again cannot help.
    Permanent,
    /// The fault lies in a row's values.
    BadRow,
    /// Worth another attempt.
    Transient,
    /// A lock was in the way. The chunk is tried again, free of charge.
    Contention,
    /// A server cannot be reached. It is waited for, free of charge.
    Outage,
    /// This process no longer owns the work.
    Superseded,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub class: Class,
    pub message: String,
}

/// Makes an [`Error`] of a class from a format string.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Class::$class, format!($($message)+))
    };
}

#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

impl Error {
    /// Every message passes here, so none holds a value from the environment.
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self {
            class,
            message: environment::scrub(message.into()),
        }
    }

    pub fn superseded() -> Self {
        Self::new(Class::Superseded, "another process has taken over")
    }

    pub fn classed(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// An outage that has outlasted the step's patience.
    pub fn waited_out(&self, patience: std::time::Duration) -> Self {
        error!(
            Permanent,
            "{self}. {WAITED_OUT} = {}; run again when it is back",
            crate::job::Span(patience)
        )
    }

    /// Whether the same request may simply be made again later.
    pub fn passes(&self) -> bool {
        matches!(self.class, Class::Outage | Class::Contention)
    }

    pub fn from_http(status: u16, message: String) -> Self {
        Self::new(classify(Failure::Http(status)), message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub trait Context<T> {
    /// Puts the place in front of the cause.
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn at<P: fmt::Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(Into::into)
            .map_err(|error| Error::new(error.class, format!("{}: {error}", place())))
    }
}

enum Failure<'a> {
    Postgres(&'a str),
    MySql(u16, &'a str),
    Sqlite(u32),
    Socket(io::ErrorKind),
    File(io::ErrorKind),
    Http(u16),
}

fn classify(failure: Failure<'_>) -> Class {
    use Class::{BadRow, Contention, Outage, Permanent, Transient};
    use io::ErrorKind::{Interrupted, InvalidData, StaleNetworkFileHandle, TimedOut};
    match failure {
        Failure::Postgres("40001" | "40P01" | "55P03") => Contention,
        // 25006 is a primary that has become a standby.
        Failure::Postgres("53300" | "25P03" | "25006") => Outage,
        // A value too large for its index, and RAISE EXCEPTION in a trigger.
        Failure::Postgres("54000" | "P0001") => BadRow,
        Failure::Postgres("57014") => Transient,
        Failure::Postgres(state) => match state.get(..2) {
            Some("08" | "57") => Outage,
            Some("21" | "22" | "23" | "44") => BadRow,
            Some("40" | "53" | "58" | "XX") => Transient,
            _ => Permanent,
        },
        Failure::MySql(1205 | 1213, _) => Contention,
        Failure::MySql(1040 | 1053 | 1203 | 1290 | 1836 | 1927 | 4031, _) => Outage,
        Failure::MySql(1021 | 1114 | 1317 | 1969 | 3024, _) => Transient,
        // An ambiguous column and an oversized packet share their states with other kinds.
        Failure::MySql(1052 | 1153, _) => Permanent,
        Failure::MySql(1242 | 1265 | 1366 | 1644 | 3819, _) => BadRow,
        Failure::MySql(_, state) => match state.get(..2) {
            Some("08") => Outage,
            Some("22" | "23") => BadRow,
            _ => Permanent,
        },
        Failure::Sqlite(code) => match code & 0xff {
            5 | 6 => Contention,
            18..=20 => BadRow,
            7 | 9 | 10 | 13 | 15 => Transient,
            _ => Permanent,
        },
        // TLS reports a certificate that it distrusts as invalid data.
        Failure::Socket(InvalidData) => Permanent,
        Failure::Socket(_) => Outage,
        Failure::File(Interrupted | TimedOut | StaleNetworkFileHandle) => Transient,
        Failure::File(_) | Failure::Http(401 | 403) => Permanent,
        Failure::Http(429 | 502..=504) => Outage,
        Failure::Http(408 | 500..) => Transient,
        Failure::Http(_) => BadRow,
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let server = match &error {
            sqlx::Error::Database(server) => server,
            sqlx::Error::Io(io) if io.kind() == io::ErrorKind::UnexpectedEof => {
                return error!(Outage, "the server hung up");
            }
            sqlx::Error::Io(io) => {
                return Self::new(classify(Failure::Socket(io.kind())), io.to_string());
            }
            sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => {
                return error!(Transient, "{error}");
            }
            _ => return error!(Permanent, "{error}"),
        };
        let code = server.code().unwrap_or_default();
        if let Some(postgres) = server.try_downcast_ref::<PgDatabaseError>() {
            let more = [postgres.detail(), postgres.hint()].into_iter().flatten();
            let copied = postgres
                .r#where()
                .into_iter()
                .flat_map(str::lines)
                .find(|line| line.starts_with("COPY "));
            let column = copied.and_then(|line| line.split(':').next()?.split_once(", column "));
            let start = column.map_or(String::new(), |(_, name)| format!("column {name}: "))
                + postgres.message();
            let message = more.fold(start, |all, more| {
                format!("{all}. {}", more.trim_end_matches('.'))
            });
            return Self::new(classify(Failure::Postgres(&code)), message);
        }
        let failure = match server.try_downcast_ref::<MySqlDatabaseError>() {
            Some(mysql) => Failure::MySql(mysql.number(), &code),
            None => Failure::Sqlite(code.parse().unwrap_or_default()),
        };
        Self::new(classify(failure), server.message())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(classify(Failure::File(error.kind())), error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        error!(
            Permanent,
            "stored data cannot be read ({error}); was it written by a newer Partwise?"
        )
    }
}
