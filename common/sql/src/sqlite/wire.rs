//! How statements reach a SQLite file, and how its values come back.

use std::time::Duration;

use futures::TryStreamExt;
use libsqlite3_sys::{SQLITE_DBSTATUS_DEFERRED_FKS, sqlite3_db_status, sqlite3_get_autocommit};
use partwise_base::{Result, error};
use partwise_data::{Batch, Cell, Column, Kind, Value, decimal};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, Decode, Executor, Row, SqlSafeStr, Statement,
    TypeInfo, ValueRef,
};

use super::classify;
use super::simulated::{ResultColumn, SIMULATED_SQLITE, Session, Status};
use crate::Consumer;
use crate::activity::Traffic;
use crate::connection::{first_of, hand_on};

pub(super) enum Wire {
    Driver(SqliteConnection),
    Simulated(Box<dyn Session>),
}

fn cell(row: &SqliteRow, index: usize) -> Result<Cell<'_>> {
    let raw = row.try_get_raw(index).map_err(classify)?;
    let class = raw
        .type_info()
        .name()
        .as_bytes()
        .first()
        .copied()
        .filter(|_| !raw.is_null());
    let cell = match class {
        None => Ok(Cell::Null),
        Some(b'I') => <i64 as Decode<sqlx::Sqlite>>::decode(raw).map(Cell::Int),
        Some(b'R') => <f64 as Decode<sqlx::Sqlite>>::decode(raw).map(Cell::Float),
        Some(b'T') => <&str as Decode<sqlx::Sqlite>>::decode(raw).map(Cell::Text),
        Some(_) => <&[u8] as Decode<sqlx::Sqlite>>::decode(raw).map(Cell::Bytes),
    };
    cell.map_err(|cause| error!(Permanent, "a value cannot be read: {cause}"))
}

fn push(cell: Cell<'_>, kind: Kind, into: &mut Column) {
    match (cell, kind) {
        // A float in a DECIMAL column stands for the shortest digits that give it, so sums are
        // exact.
        (Cell::Float(value), Kind::Numeric(_))
            if value.is_finite() && decimal::is_plain(&value.to_string()) =>
        {
            into.push(Cell::Decimal(&value.to_string()));
        }
        (cell, _) => into.push(cell),
    }
}

fn values(row: &SqliteRow) -> Result<Vec<Value>> {
    let value = |index| Ok(cell(row, index)?.to_value());
    (0..row.len()).map(value).collect()
}

async fn end_row(batch: &mut Batch, to: &mut dyn Consumer) -> Result<()> {
    batch.end_row();
    if batch.is_full() {
        hand_on(batch, to).await?;
    }
    Ok(())
}

/// SQLite tells this only through its C interface.
#[allow(unsafe_code)]
async fn status(connection: &mut SqliteConnection) -> Result<Status> {
    let mut locked = connection.lock_handle().await.map_err(classify)?;
    let handle = locked.as_raw_handle().as_ptr();
    let mut broken = 0;
    let mut highest = 0;
    // SAFETY: the handle is open, and no other thread uses it while it is locked. Both calls
    // only read its state, and the first writes to two integers that outlive it.
    let autocommit = unsafe {
        sqlite3_db_status(
            handle,
            SQLITE_DBSTATUS_DEFERRED_FKS,
            &mut broken,
            &mut highest,
            0,
        );
        sqlite3_get_autocommit(handle)
    };
    Ok(Status {
        is_in_transaction: autocommit == 0,
        has_broken_keys: broken != 0,
    })
}

impl Wire {
    pub async fn connect(options: SqliteConnectOptions, lock_timeout: Duration) -> Result<Self> {
        if let Some(server) = SIMULATED_SQLITE.get() {
            let session = server.connect(options.get_filename(), lock_timeout)?;
            return Ok(Self::Simulated(session));
        }
        let options = options
            .busy_timeout(lock_timeout)
            .disable_statement_logging();
        Ok(Self::Driver(options.connect().await.map_err(classify)?))
    }

    /// Returns how many rows each statement has changed.
    pub async fn execute(&mut self, sql: &str) -> Result<Vec<u64>> {
        match self {
            Self::Driver(connection) => {
                let results = connection.execute_many(AssertSqlSafe(sql));
                let counts = results.map_ok(|result| result.rows_affected());
                counts.try_collect().await.map_err(classify)
            }
            Self::Simulated(session) => Ok(session.call(sql, Vec::new()).await?.counts),
        }
    }

    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        match self {
            Self::Driver(connection) => {
                let rows = connection.fetch_all(AssertSqlSafe(sql)).await;
                rows.map_err(classify)?.iter().map(values).collect()
            }
            Self::Simulated(session) => Ok(session.call(sql, Vec::new()).await?.rows),
        }
    }

    pub async fn first_row(&mut self, sql: &str) -> Result<(Vec<Value>, u64)> {
        let Self::Driver(connection) = self else {
            let rows = self.query(sql).await?;
            return Ok((rows.first().cloned().unwrap_or_default(), rows.len() as u64));
        };
        let rows = connection.fetch(AssertSqlSafe(sql));
        let (first, count) = first_of(rows.map_err(classify), &Traffic::default()).await?;
        Ok((first.as_ref().map_or(Ok(Vec::new()), values)?, count))
    }

    /// Hands on each batch as it fills. `kinds` are those of the query's columns.
    pub async fn scan(
        &mut self,
        sql: &str,
        kinds: &[Kind],
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()> {
        let Self::Driver(connection) = self else {
            for row in self.query(sql).await? {
                for (index, column) in batch.columns[..kinds.len()].iter_mut().enumerate() {
                    push(row[index].cell(), kinds[index], column);
                }
                end_row(batch, to).await?;
            }
            return Ok(());
        };
        let mut rows = connection.fetch(AssertSqlSafe(sql));
        while let Some(row) = rows.try_next().await.map_err(classify)? {
            for (index, (kind, column)) in kinds.iter().zip(&mut batch.columns).enumerate() {
                push(cell(&row, index)?, *kind, column);
            }
            end_row(batch, to).await?;
        }
        Ok(())
    }

    pub async fn describe(&mut self, query: &str) -> Result<Vec<ResultColumn>> {
        let connection = match self {
            Self::Driver(connection) => connection,
            Self::Simulated(session) => return session.describe(query),
        };
        let preparing = connection.prepare(AssertSqlSafe(query).into_sql_str());
        let statement = preparing.await.map_err(classify)?;
        let columns = statement.columns().iter().map(|column| {
            let origin = column.origin();
            let origin = origin.table_column();
            ResultColumn {
                name: column.name().into(),
                origin: origin.map(|it| (it.table.to_string(), it.name.to_string())),
            }
        });
        Ok(columns.collect())
    }

    pub async fn status(&mut self) -> Result<Status> {
        match self {
            Self::Driver(connection) => status(connection).await,
            Self::Simulated(session) => session.status(),
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Self::Driver(connection) => sqlx::Connection::close(connection).await.map_err(classify),
            Self::Simulated(_) => Ok(()),
        }
    }
}
