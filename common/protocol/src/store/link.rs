//! Statements on one connection to the store. In their SQL, `{now}` is the store's clock in
//! milliseconds, and `{each}($1)` the items of a JSON array, in a column named `value`.

use std::sync::Arc;

use partwise_base::{Class, Error, Result, error};
use tokio::sync::OwnedSemaphorePermit;

use super::pool::{Connection, Pool, patiently};
pub use super::row::StoreRow;
use super::wire::{self, Call};
use crate::{PartitionId, ProcessId, RunId, SetId, StepId, Token};

#[derive(Clone, Copy)]
pub enum Arg<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
}

macro_rules! arg_from {
    ($($value:ident: $type:ty => $arg:expr,)+) => {$(
        impl<'a> From<$type> for Arg<'a> {
            fn from($value: $type) -> Self {
                $arg
            }
        }
    )+};
}

arg_from! {
    number: i64 => Arg::Int(Some(number)),
    number: Option<i64> => Arg::Int(number),
    flag: bool => Arg::Int(Some(flag.into())),
    text: &'a str => Arg::Text(Some(text)),
    text: &'a String => Arg::Text(Some(text)),
    text: Option<&'a str> => Arg::Text(text),
    bytes: &'a [u8] => Arg::Bytes(bytes),
    id: RunId => id.0.into(),
    id: SetId => id.0.into(),
    id: StepId => id.0.into(),
    id: PartitionId => id.0.into(),
    id: &'a ProcessId => (&id.0).into(),
    token: &'a Token => (&token.0).into(),
    span: std::time::Duration => (span.as_millis() as i64).into(),
}

macro_rules! args {
    ($($value:expr),* $(,)?) => { &[$($crate::store::link::Arg::from($value)),*] };
}
pub(super) use args;

/// A borrowed connection. Dropped in a call or a transaction, it is closed, which rolls back.
pub struct Link {
    connection: Option<Connection>,
    pool: Arc<Pool>,
    in_transaction: bool,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| !self.in_transaction) {
            self.pool.put_back(connection);
        }
    }
}

impl Link {
    pub async fn take(pool: &Arc<Pool>) -> Result<Self> {
        let (connection, permit) = pool.take().await?;
        Ok(Self {
            connection: Some(connection),
            pool: pool.clone(),
            in_transaction: false,
            _permit: permit,
        })
    }

    pub fn is_postgres(&self) -> bool {
        self.pool.file.is_none()
    }

    fn translate(&self, sql: &str, args: &mut Vec<Arg<'_>>) -> String {
        if self.is_postgres() {
            // `extract` would give a numeric, which is slow where it is worked out for each row.
            return sql
                .replace(
                    "{now}",
                    "CAST(date_part('epoch', clock_timestamp()) * 1000 AS BIGINT)",
                )
                .replace("{each}($1)", "json_array_elements(CAST($1 AS json))");
        }
        if sql.contains("{now}") {
            args.push(self.pool.env.now().as_millisecond().into());
        }
        sql.replace("{now}", &format!("${}", args.len()))
            .replace("{each}($1)", "json_each($1)")
    }

    /// Returns how many rows changed, and those that came back.
    async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<(u64, Vec<StoreRow>)> {
        let mut args = args.to_vec();
        let sql = self.translate(sql, &mut args);
        self.call(Call::Statement(&sql, &args)).await
    }

    async fn call(&mut self, call: Call<'_>) -> Result<(u64, Vec<StoreRow>)> {
        let lost = || error!(Outage, "the state store is unreachable");
        let mut connection = self.connection.take().ok_or_else(lost)?;
        let result = patiently(Box::pin(wire::send(&mut connection, call))).await;
        match &result {
            // Whatever broke this connection has probably broken the idle ones.
            Err(cause) if cause.class == Class::Outage => self.pool.close_idle(),
            _ => self.connection = Some(connection),
        }
        result
    }

    pub async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        let (changed, _) = self.run(sql, args).await?;
        Ok(changed)
    }

    /// For an update that proves ownership.
    pub async fn must_change(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<()> {
        if self.execute(sql, args).await? == 0 {
            Err(Error::superseded())
        } else {
            Ok(())
        }
    }

    pub async fn rows(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<StoreRow>> {
        let (_, rows) = self.run(sql, args).await?;
        Ok(rows)
    }

    /// A row that another process may have removed.
    pub async fn row(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<StoreRow> {
        self.rows(sql, args)
            .await?
            .pop()
            .ok_or_else(Error::superseded)
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        self.call(Call::Begin).await.map(drop)
    }

    pub async fn roll_back(mut self) -> Result<()> {
        self.call(Call::End("ROLLBACK")).await?;
        self.in_transaction = false;
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        self.call(Call::End("COMMIT")).await?;
        self.in_transaction = false;
        Ok(())
    }
}
