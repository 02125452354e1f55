//! What PostgreSQL's errors mean.

use partwise_base::{Class, Code, Error};
use sqlx::postgres::PgDatabaseError;

pub fn classify(cause: sqlx::Error) -> Error {
    let server = cause
        .as_database_error()
        .and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    let Some(server) = server else {
        return crate::connection::classify_client_error(cause);
    };
    let state = server.code();
    Error::new(class(state), message(server))
        .with_code(code(state))
        .with_source(cause)
}

fn class(state: &str) -> Class {
    match state {
        "40001" | "40P01" | "55P03" => Class::Contention,
        // 25006 is a primary that has become a standby.
        "53300" | "25P03" | "25006" => Class::Outage,
        // A value too large for its index, and RAISE EXCEPTION in a trigger.
        "54000" | "P0001" => Class::BadRow,
        "57014" => Class::Transient,
        _ => match state.get(..2) {
            Some("08" | "57") => Class::Outage,
            Some("21" | "22" | "23" | "44") => Class::BadRow,
            Some("40" | "53" | "58" | "XX") => Class::Transient,
            _ => Class::Permanent,
        },
    }
}

fn code(state: &str) -> Code {
    match state {
        "40P01" => Code::Deadlock,
        "53300" => Code::TooManyConnections,
        // A schema, a table, a column, a type or a function.
        "3F000" | "42P01" | "42703" | "42704" | "42883" => Code::MissingObject,
        _ => Code::Other,
    }
}

fn message(server: &PgDatabaseError) -> String {
    // Only the context of a COPY names the column that refused a value.
    let context = server.r#where().unwrap_or_default();
    let copy = context.lines().find(|line| line.starts_with("COPY "));
    let column = copy.and_then(|line| line.split(':').next()?.split_once(", column "));
    let mut message = match column {
        Some((_, name)) => format!("column {name}: {}", server.message()),
        None => server.message().to_owned(),
    };
    for more in [server.detail(), server.hint()].into_iter().flatten() {
        message.extend([". ", more.trim_end_matches('.')]);
    }
    message
}
