//! Runs SQL on a SQLite handle, with the answers that the product's own driver would give.

use partwise_base::{Error, Result, error};
use partwise_data::{Cell, Value};
use partwise_sql::sqlite::classify_answer;
use partwise_sql::sqlite::simulated::{Reply, ResultColumn};
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Batch, Connection, Statement};

pub struct Outcome {
    pub reply: Result<Reply>,
    /// Whether any statement has run that may change something.
    pub has_written: bool,
    /// Whether nothing has run, because another session holds the lock.
    pub must_wait: bool,
}

fn classify(cause: rusqlite::Error) -> Error {
    match cause {
        rusqlite::Error::SqliteFailure(error, Some(msg))
        | rusqlite::Error::SqlInputError { error, msg, .. } => {
            classify_answer(error.extended_code as u32, &msg)
        }
        other => error!(Permanent, "{other}"),
    }
}

fn value(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Float(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
    }
}

fn argument(value: &Value) -> ToSqlOutput<'_> {
    ToSqlOutput::Borrowed(match value.cell() {
        Cell::Int(number) => ValueRef::Integer(number),
        Cell::Text(text) => ValueRef::Text(text.as_bytes()),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
        Cell::Null => ValueRef::Null,
        other => unreachable!("the store binds no {other:?}"),
    })
}

struct Call<'a> {
    handle: &'a Connection,
    arguments: &'a [Value],
    reply: Reply,
    has_written: bool,
}

impl Call<'_> {
    fn run_one(&mut self, statement: &mut Statement<'_>) -> rusqlite::Result<()> {
        // SQLite numbers `$2` by where it first stands, and the product means its name.
        for place in 1..=statement.parameter_count() {
            let name = statement.parameter_name(place).unwrap_or_default();
            let number: usize = name[1..].parse().expect("a parameter like $1");
            statement.raw_bind_parameter(place, argument(&self.arguments[number - 1]))?;
        }
        let writes = !statement.readonly();
        let width = statement.column_count();
        let changes_before = self.handle.total_changes();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let values = (0..width).map(|at| value(row.get_ref_unwrap(at)));
            self.reply.rows.push(values.collect());
        }
        drop(rows);
        if !self.reply.rows.is_empty() {
            let names = statement.column_names();
            self.reply.columns = names.into_iter().map(String::from).collect();
        }
        self.has_written |= writes;
        // After one that changes no row, `changes` may still be that of an earlier history.
        let has_changed = self.handle.total_changes() > changes_before;
        let changed = if has_changed {
            self.handle.changes()
        } else {
            0
        };
        self.reply.counts.push(changed);
        Ok(())
    }

    fn run_all(&mut self, sql: &str) -> rusqlite::Result<()> {
        // Most are single, and come again and again.
        if !sql.contains(';') {
            return self.run_one(&mut *self.handle.prepare_cached(sql)?);
        }
        let mut statements = Batch::new(self.handle, sql);
        while let Some(mut statement) = statements.next()? {
            self.run_one(&mut statement)?;
        }
        Ok(())
    }
}

pub fn run(handle: &Connection, sql: &str, arguments: &[Value]) -> Outcome {
    let mut call = Call {
        handle,
        arguments,
        reply: Reply::default(),
        has_written: false,
    };
    let failure = call.run_all(sql).err();
    let code = failure.as_ref().and_then(|it| it.sqlite_error_code());
    Outcome {
        has_written: call.has_written,
        must_wait: code == Some(rusqlite::ErrorCode::DatabaseBusy) && call.reply.counts.is_empty(),
        reply: failure.map_or(Ok(call.reply), |cause| Err(classify(cause))),
    }
}

pub fn describe(handle: &Connection, query: &str) -> Result<Vec<ResultColumn>> {
    let statement = handle.prepare(query).map_err(classify)?;
    let columns = statement.columns_with_metadata();
    let described = columns.map(|column| {
        let origin = column.table_name().zip(column.origin_name());
        ResultColumn {
            name: column.name().into(),
            origin: origin.map(|(table, name)| (table.into(), name.into())),
        }
    });
    Ok(described.collect())
}
