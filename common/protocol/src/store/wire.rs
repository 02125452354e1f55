//! How the store's statements reach each kind of connection.

use std::fmt::Write;

use futures::{Stream, TryStreamExt};
use partwise_base::Result;
use partwise_data::Value;
use partwise_sql::postgres::text_literal;
use sqlx::{AssertSqlSafe, Either, Executor};

use super::link::Arg;
use super::pool::Connection;
use super::row::StoreRow;

#[derive(Clone, Copy)]
pub enum Call<'a> {
    Begin,
    Statement(&'a str, &'a [Arg<'a>]),
    /// `COMMIT` or `ROLLBACK`.
    End(&'static str),
}

/// A macro, since the two drivers share no type that a function could take.
macro_rules! prepared {
    ($sql:expr, $args:expr) => {{
        let mut query = sqlx::query(AssertSqlSafe($sql));
        for arg in $args {
            query = match *arg {
                Arg::Int(value) => query.bind(value),
                Arg::Text(value) => query.bind(value),
                Arg::Bytes(value) => query.bind(value),
            };
        }
        query
    }};
}

/// Puts each value in the place of its `$1`, with the type that binding it would give. The driver
/// prepares and binds in two exchanges, which a pooler may give to two server processes.
fn with_literals(sql: &str, args: &[Arg<'_>]) -> String {
    let mut pieces = sql.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number: usize = piece[..piece.len() - rest.len()]
            .parse()
            .expect("in the store's SQL, every $ begins a parameter");
        let (literal, kind) = match args[number - 1] {
            Arg::Int(number) => (number.map(|it| format!("'{it}'")), "BIGINT"),
            Arg::Text(text) => (text.map(text_literal), "TEXT"),
            Arg::Bytes(bytes) => (Some(format!(r"E'\\x{}'", hex::encode(bytes))), "BYTEA"),
        };
        let literal = literal.as_deref().unwrap_or("NULL");
        let _ = write!(text, "CAST({literal} AS {kind}){rest}");
    }
    text
}

fn value(arg: &Arg<'_>) -> Value {
    match *arg {
        Arg::Int(number) => number.map_or(Value::Null, Value::Int),
        Arg::Text(text) => text.map_or(Value::Null, |text| Value::Text(text.into())),
        Arg::Bytes(bytes) => Value::Bytes(bytes.into()),
    }
}

async fn gather<Done, Row>(
    replies: impl Stream<Item = Result<Either<Done, Row>>>,
    changed_by: fn(&Done) -> u64,
    wrap: fn(Row) -> StoreRow,
) -> Result<(u64, Vec<StoreRow>)> {
    let mut replies = std::pin::pin!(replies);
    let mut changed = 0;
    let mut rows = Vec::new();
    while let Some(reply) = replies.try_next().await? {
        match reply {
            Either::Left(done) => changed += changed_by(&done),
            Either::Right(row) => rows.push(wrap(row)),
        }
    }
    Ok((changed, rows))
}

/// Returns how many rows changed, and those that came back.
pub async fn send(connection: &mut Connection, call: Call<'_>) -> Result<(u64, Vec<StoreRow>)> {
    match connection {
        Connection::Postgres(session) => {
            let replies = match call {
                Call::Begin => session.begin(""),
                Call::End(how) => return session.end(how).await.map(|()| (0, Vec::new())),
                Call::Statement(sql, []) => session.run(sql),
                Call::Statement(sql, args) if session.is_pooled() => {
                    session.run(&with_literals(sql, args))
                }
                Call::Statement(sql, args) => {
                    let classify = session.classifier();
                    let replies = session.connection().fetch_many(prepared!(sql, args));
                    Box::pin(replies.map_err(classify))
                }
            };
            gather(replies, |done| done.rows_affected(), StoreRow::Postgres).await
        }
        Connection::Sqlite(file) => {
            let replies = match call {
                Call::Begin => file.fetch_many("BEGIN IMMEDIATE"),
                Call::End(how) => file.fetch_many(how),
                Call::Statement(sql, []) => file.fetch_many(AssertSqlSafe(sql)),
                Call::Statement(sql, args) => file.fetch_many(prepared!(sql, args)),
            };
            let replies = replies.map_err(partwise_sql::sqlite::classify);
            gather(replies, |done| done.rows_affected(), StoreRow::Sqlite).await
        }
        Connection::Simulated(session) => {
            let (sql, args) = match call {
                Call::Begin => ("BEGIN IMMEDIATE", &[][..]),
                Call::End(how) => (how, &[][..]),
                Call::Statement(sql, args) => (sql, args),
            };
            let reply = session.call(sql, args.iter().map(value).collect()).await?;
            let row = |values| StoreRow::Simulated(reply.columns.clone(), values);
            let rows = reply.rows.into_iter().map(row).collect();
            Ok((reply.counts.iter().sum(), rows))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_read_as_a_parameter_or_as_sql() {
        let args = [Arg::Text(Some("$2'")), Arg::Int(None), Arg::Bytes(b"\0")];
        assert_eq!(
            with_literals("$1, $2 + $3", &args),
            r"CAST(E'$2''' AS TEXT), CAST(NULL AS BIGINT) + CAST(E'\\x00' AS BYTEA)"
        );
    }
}
