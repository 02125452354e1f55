//! What SQLite's errors mean.

use partwise_base::{Class, Code, Error};

pub fn classify(cause: sqlx::Error) -> Error {
    let Some(server) = cause.as_database_error() else {
        return crate::connection::classify_client_error(cause);
    };
    let extended: u32 = server
        .code()
        .unwrap_or_default()
        .parse()
        .unwrap_or_default();
    classify_answer(extended, server.message()).with_source(cause)
}

/// By SQLite's extended result code.
pub fn classify_answer(extended: u32, message: &str) -> Error {
    let class = match extended & 0xff {
        // BUSY and LOCKED.
        5 | 6 => Class::Contention,
        // TOOBIG, CONSTRAINT and MISMATCH.
        18..=20 => Class::BadRow,
        // NOMEM, INTERRUPT, IOERR, FULL and PROTOCOL.
        7 | 9 | 10 | 13 | 15 => Class::Transient,
        _ => Class::Permanent,
    };
    // SQLite has one number for a missing table and for bad syntax. Only its words differ.
    let is_missing = message.starts_with("no such ") || message.contains(" has no column named ");
    let code = if is_missing {
        Code::MissingObject
    } else {
        Code::Other
    };
    Error::new(class, message).with_code(code)
}
