//! What PostgreSQL's errors mean. The states are those of the server's `errcodes.txt`.

use partwise_base::{Class, Code, Error};
use sqlx::postgres::PgDatabaseError;

use crate::connection::classify_client_error;
use crate::server::Role;

/// PgBouncer gives this state to all of its own errors, so only their words tell them apart.
const PROTOCOL_VIOLATION: &str = "08P01";
const POOLER_REFUSES: &[&str] = &[
    "authentication failed",
    "does not exist",
    "login rejected",
    "no such database",
    "no such user",
    "ssl required",
    "unsupported startup parameter",
];
const POOLER_IS_FULL: &[&str] = &["no more connections allowed", "query_wait_timeout"];
const POOLER_TIMES_OUT: &[&str] = &["idle transaction timeout", "query timeout", "query_timeout"];
const POOLS_STATEMENTS: &[&str] = &["statement pooling mode"];

pub fn classify_login(cause: sqlx::Error) -> Error {
    classify(cause, Role::default())
}

pub fn classify(cause: sqlx::Error, role: Role) -> Error {
    let server = cause
        .as_database_error()
        .and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    let Some(server) = server else {
        return classify_client_error(cause);
    };
    meaning(server.code(), message(server), role).with_source(cause)
}

fn meaning(state: &str, message: String, role: Role) -> Error {
    let words = message.to_lowercase();
    let says = |any: &[&str]| any.iter().any(|it| words.contains(it));
    let advised = |class, advice: &str| Error::new(class, format!("{message}; {advice}"));
    match state {
        PROTOCOL_VIOLATION if says(POOLER_REFUSES) => Error::new(Class::Permanent, message),
        PROTOCOL_VIOLATION if says(POOLS_STATEMENTS) => advised(
            Class::Permanent,
            "Partwise needs a pool in transaction or session mode",
        ),
        PROTOCOL_VIOLATION if says(POOLER_IS_FULL) => advised(
            Class::Outage,
            "the pooler is full, so raise its limits or lower --slots",
        )
        .with_code(Code::TooManyConnections),
        PROTOCOL_VIOLATION if says(POOLER_TIMES_OUT) => advised(
            Class::Transient,
            "raise that limit of the pooler, or lower `chunk`",
        ),
        // A standby takes no locks of its own, so this is its recovery, which a retry meets again.
        "40001" | "40P01" if role.is_standby => advised(
            Class::Transient,
            "turn the standby's hot_standby_feedback on, raise its max_standby_streaming_delay, \
             or lower `chunk`",
        ),
        // A primary that was read-only at the login is so by somebody's choice.
        "25006" if role.is_read_only && !role.is_standby => advised(
            Class::Permanent,
            "the database, the account or this session is set to be read-only",
        )
        .with_code(Code::ReadOnly),
        "25006" => advised(
            Class::Outage,
            "the server is read-only, as a standby is until it is promoted",
        )
        .with_code(Code::ReadOnly),
        _ => Error::new(class(state), message).with_code(code(state)),
    }
}

fn class(state: &str) -> Class {
    match state {
        // A serialization failure, a deadlock, and a lock timeout.
        "40001" | "40P01" | "55P03" => Class::Contention,
        "53300" => Class::Outage,
        // Limits on the time of a statement, of a transaction, of a pause in one, and of a snapshot.
        "57014" | "25P04" | "25P03" | "72000" => Class::Transient,
        // An object that another session is using.
        "55006" => Class::Transient,
        // A value too large for its index.
        "54000" => Class::BadRow,
        // What a trigger raises for a row: EXCEPTION, ASSERT, and STRICT's no row or too many.
        "P0001" | "P0002" | "P0003" | "P0004" => Class::BadRow,
        // A sequence that has run out, a bad LIMIT, OFFSET or sample: every row would be rejected.
        "2200H" | "2201W" | "2201X" | "2202G" | "2202H" => Class::Permanent,
        // A limit such as temp_file_limit, a dropped database, and damaged data or a damaged index.
        "53400" | "57P04" | "XX001" | "XX002" => Class::Permanent,
        _ => match state.get(..2) {
            // Connections, and an operator's intervention.
            Some("08" | "57") => Class::Outage,
            // Cardinality, data, constraints, and a view's check.
            Some("21" | "22" | "23" | "44") => Class::BadRow,
            // Rollbacks, resources, the system, and internal errors.
            Some("40" | "53" | "58" | "XX") => Class::Transient,
            _ => Class::Permanent,
        },
    }
}

fn code(state: &str) -> Code {
    match state {
        "40P01" => Code::Deadlock,
        "53300" => Code::TooManyConnections,
        "28000" | "28P01" | "42501" => Code::Denied,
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
