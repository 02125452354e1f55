//! What MySQL's and MariaDB's errors mean.

use partwise_base::{Class, Code, Error};
use sqlx::mysql::MySqlDatabaseError;

pub fn classify(cause: sqlx::Error) -> Error {
    let server = cause
        .as_database_error()
        .and_then(|it| it.try_downcast_ref::<MySqlDatabaseError>());
    let Some(server) = server else {
        return crate::connection::classify_client_error(cause);
    };
    let class = class(server.number(), server.code().unwrap_or_default());
    Error::new(class, server.message())
        .with_code(code(server.number()))
        .with_source(cause)
}

fn class(number: u16, state: &str) -> Class {
    match number {
        // 3058 is MySQL's deadlock between named locks.
        1205 | 1213 | 3058 => Class::Contention,
        1040 | 1053 | 1203 | 1290 | 1836 | 1927 | 4031 => Class::Outage,
        1021 | 1114 | 1317 | 1969 | 3024 => Class::Transient,
        // An ambiguous column and an oversized packet share their states with other kinds.
        1052 | 1153 => Class::Permanent,
        1242 | 1265 | 1366 | 1644 | 3819 => Class::BadRow,
        _ => match state.get(..2) {
            Some("08") => Class::Outage,
            Some("22" | "23") => Class::BadRow,
            _ => Class::Permanent,
        },
    }
}

fn code(number: u16) -> Code {
    match number {
        1213 => Code::Deadlock,
        1040 | 1203 => Code::TooManyConnections,
        // A column, a table or a routine.
        1054 | 1146 | 1305 => Code::MissingObject,
        _ => Code::Other,
    }
}
