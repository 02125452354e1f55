//! What a dialect supplies. Paging, the ledger, halving and retry are written once, above it.

use std::ops::Range;

use async_trait::async_trait;
use partwise_data::{Batch, Value};

use super::{ColumnInfo, Dialect, Table};
use crate::Result;

/// Takes a full batch. The reader clears it afterwards.
#[async_trait(?Send)]
pub trait Consumer {
    async fn take(&mut self, batch: &Batch) -> Result<()>;
}

#[async_trait(?Send)]
impl Consumer for partwise_data::Spool {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        Ok(self.push(batch)?)
    }
}

/// A read whose columns are known.
#[derive(Clone, Debug)]
pub struct Select {
    /// Each expression, with what it gives.
    pub items: Vec<(String, ColumnInfo)>,
    /// From FROM on.
    pub rest: String,
}

/// What the server says of another session.
pub enum Activity {
    Working,
    Blocked {
        by: String,
    },
    /// Gone, or waiting for its client.
    Silent,
}

#[async_trait(?Send)]
pub(super) trait Connection {
    fn dialect(&self) -> Dialect;

    /// Runs statements, and returns how many rows each matched.
    async fn execute(&mut self, sql: &str) -> Result<Vec<u64>>;

    /// For small results of simple types.
    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Value>>>;

    async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>>;

    async fn table(&mut self, name: &str) -> Result<Option<Table>>;

    async fn table_names(&mut self) -> Result<Vec<Vec<Value>>>;

    /// Hands on each batch as it fills. The last rows stay in the batch.
    async fn scan(
        &mut self,
        select: &Select,
        batch: &mut Batch,
        to: &mut dyn Consumer,
    ) -> Result<()>;

    /// Inserts rows that have been coerced to their columns. `ending` may make it an upsert.
    async fn insert(&mut self, rows: Rows<'_>, ending: &str) -> Result<()> {
        insert_literals(self, rows, ending).await
    }

    /// Updates rows with distinct keys in one statement, if the dialect can, and returns those that
    /// found no row.
    async fn update(&mut self, _rows: Rows<'_>, _join: &Join) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    /// Marks the session, so that a successor can end it.
    async fn label(&mut self, label: &str) -> Result<()>;

    async fn evict(&mut self, label: &str) -> Result<()>;

    async fn close(self: Box<Self>) -> Result<()>;

    fn session(&self) -> i64;

    async fn activity(&mut self, session: i64) -> Result<Activity>;
}

/// How an update meets its table. The table is `old` and the rows are `new` in both clauses.
pub(super) struct Join {
    pub set: String,
    pub matching: String,
    /// Whether a unique index finds each row.
    pub by_index: bool,
}

#[derive(Clone)]
pub(super) struct Rows<'a> {
    pub table: &'a Table,
    pub columns: &'a [ColumnInfo],
    pub batch: &'a Batch,
    pub range: Range<usize>,
}

impl Rows<'_> {
    pub fn names(&self, dialect: Dialect) -> String {
        self.columns
            .iter()
            .map(|column| dialect.quote(&column.name))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

pub(super) async fn hand_on(batch: &mut Batch, to: &mut dyn Consumer) -> Result<()> {
    to.take(batch).await?;
    batch.clear();
    Ok(())
}

pub(super) async fn insert_literals<C: Connection + ?Sized>(
    connection: &mut C,
    rows: Rows<'_>,
    ending: &str,
) -> Result<()> {
    const STATEMENT_BYTES: usize = 512 << 10;
    let dialect = connection.dialect();
    let start = format!(
        "INSERT INTO {} ({}) VALUES ",
        rows.table.sql,
        rows.names(dialect)
    );
    let mut sql = start.clone();
    for row in rows.range.clone() {
        for (index, cell) in rows.batch.row(row).enumerate() {
            sql.push(if index == 0 { '(' } else { ',' });
            dialect.push_literal(cell, &mut sql);
        }
        if sql.len() < STATEMENT_BYTES && row + 1 < rows.range.end {
            sql += "),";
        } else {
            connection.execute(&format!("{sql}) {ending}")).await?;
            sql.truncate(start.len());
        }
    }
    Ok(())
}
