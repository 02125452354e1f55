//! Reads a table or a query, by key.

use async_trait::async_trait;
use partwise_common::database::{ColumnInfo, Consumer, Database, Dialect, Select};
use partwise_common::plan::{Plan, TableSource};
use partwise_common::progress::{Edge, Position, Range, Scope, TIED};
use partwise_common::{Result, bail};
use partwise_data::{Batch, Cell, Kind, Spool, Value};

use super::{Source, keys_left, misfit};
use crate::pipeline::Feed;

pub struct Table<'a> {
    source: &'a TableSource,
    items: Vec<(String, ColumnInfo)>,
    batch: Batch,
    dense: bool,
    /// Whether the rows are only summed, in any order and with no transaction to keep short.
    summed: bool,
    cursor: Option<Cursor>,
}

/// The rest of a range that has no index, read once: each row, then its key, then its key's rank.
struct Cursor {
    spool: Spool,
    /// The next row, if there is one.
    row: Batch,
}

impl Cursor {
    /// The database's word on which keys are equal.
    fn rank(&self) -> Option<i128> {
        self.row
            .columns
            .last()
            .filter(|_| !self.row.is_empty())?
            .get(0)
            .as_integer()
    }
}

impl<'a> Table<'a> {
    pub fn new(plan: &Plan, source: &'a TableSource, dense: bool) -> Self {
        let (items, batch) = source.shape();
        let step = plan.step();
        Self {
            source,
            items,
            batch,
            dense,
            summed: step.aggregates() && step.process.is_empty() && step.rate.is_none(),
            cursor: None,
        }
    }

    /// How many columns come before the one that says whether a row's key is shared, if there is one.
    fn before_flag(&self) -> usize {
        self.items.len() - usize::from(self.batch.names.last().is_some_and(|name| name == TIED))
    }

    fn flag(&mut self, tied: bool) {
        let at = self.before_flag();
        self.batch.columns[at..]
            .iter_mut()
            .for_each(|column| column.push(Cell::Int(tied.into())));
    }

    fn select(&self, range: &Range) -> Select {
        let keyset = &self.source.keyset;
        let order = self.source.keyset.order_of(range);
        let order = if self.summed || order.is_empty() {
            String::new()
        } else {
            format!("ORDER BY {}", keyset.list(order, ""))
        };
        Select {
            items: self.items.clone(),
            rest: format!("{} {order}", keyset.rest(range)),
        }
    }

    async fn scan(
        &mut self,
        database: &mut Database,
        select: &Select,
        to: &mut Feed<'_>,
    ) -> Result<()> {
        // A SQLite reader that stays open would keep the chunk's own writes from going through.
        if self.summed || self.source.keyset.dialect != Dialect::Sqlite {
            return database.scan(select, &mut self.batch, to).await;
        }
        let mut spool = Spool::default();
        database.scan(select, &mut self.batch, &mut spool).await?;
        spool.rewind()?;
        while spool.pop(&mut self.batch)? {
            self.hand_on(to, false).await?;
        }
        self.hand_on(to, true).await
    }

    async fn hand_on(&mut self, to: &mut Feed<'_>, all: bool) -> Result<()> {
        if self.batch.is_full() || all && !self.batch.is_empty() {
            to.take(&self.batch).await?;
            self.batch.clear();
        }
        Ok(())
    }

    async fn open_cursor(&self, database: &mut Database, left: &Range) -> Result<Cursor> {
        let keyset = &self.source.keyset;
        let mut select = self.select(left);
        let rank = ColumnInfo {
            wire: Some(partwise_data::pgcopy::Wire::Int8),
            ..ColumnInfo::new("rank", Kind::BIGINT)
        };
        select.items.extend(keyset.items(&keyset.order));
        select.items.push((
            format!(
                "dense_rank() OVER (ORDER BY {})",
                keyset.list(&keyset.order, "")
            ),
            rank,
        ));
        let mut cursor = Cursor {
            spool: Spool::default(),
            row: Batch::new(vec![String::new(); select.items.len()]),
        };
        database
            .scan(&select, &mut cursor.row, &mut cursor.spool)
            .await?;
        cursor.spool.rewind()?;
        cursor.spool.pop(&mut cursor.row)?;
        Ok(cursor)
    }

    async fn read_cursor(
        &mut self,
        cursor: &mut Cursor,
        rows: u64,
        to: &mut Feed<'_>,
    ) -> Result<Position> {
        let mut taken = 0;
        let mut last = Vec::new();
        let mut ties_previous = false;
        while !cursor.row.is_empty() && (taken < rows || ties_previous) {
            let rank = cursor.rank();
            self.batch
                .push_row(cursor.row.row(0).take(self.before_flag()));
            taken += 1;
            if taken >= rows {
                last = cursor
                    .row
                    .row(0)
                    .skip(self.items.len())
                    .map(Cell::to_value)
                    .collect();
            }
            cursor.row.clear();
            cursor.spool.pop(&mut cursor.row)?;
            let ties_next = cursor.rank() == rank;
            self.flag(std::mem::replace(&mut ties_previous, ties_next) || ties_next);
            self.hand_on(to, false).await?;
        }
        self.hand_on(to, true).await?;
        last.pop();
        Ok(if cursor.row.is_empty() {
            Position::Done
        } else {
            Position::Key(Edge::after(last))
        })
    }

    async fn replay(
        &mut self,
        database: &mut Database,
        origins: &[Vec<Value>],
        to: &mut Feed<'_>,
    ) -> Result<()> {
        let keyset = &self.source.keyset;
        let term = |(column, value): (&ColumnInfo, &Value)| match value {
            Value::Null => format!("{} IS NULL", keyset.dialect.quote(&column.name)),
            _ => format!(
                "{} = {}",
                keyset.dialect.quote(&column.name),
                keyset.dialect.comparand(value.cell())
            ),
        };
        let before = to.tenure.counts.read;
        for origin in origins {
            let terms: Vec<String> = self
                .source
                .origin
                .iter()
                .zip(origin)
                .map(term)
                .chain(keyset.filter.iter().map(|sql| format!("({sql})")))
                .collect();
            let found = database
                .rows(&Select {
                    items: self.items.clone(),
                    rest: format!("FROM {} WHERE {} LIMIT 2", keyset.from, terms.join(" AND ")),
                })
                .await?;
            if found.len() > 1 {
                let key = origin
                    .iter()
                    .map(|value| value.cell().brief())
                    .collect::<Vec<_>>()
                    .join(", ");
                bail!(
                    Permanent,
                    "several rows have the key {key}, so a replay cannot tell which was rejected; write those with a job of their own"
                );
            }
            if let Some(row) = found.first() {
                self.batch
                    .push_row(row.iter().map(Value::cell).take(self.before_flag()));
                self.flag(false);
            }
            self.hand_on(to, false).await?;
        }
        self.hand_on(to, true).await?;
        // A row that was deleted, or no longer matches, has been dealt with too.
        let gone = origins.len() as i64 - (to.tenure.counts.read - before);
        to.tenure.counts.read += gone;
        to.tenure.counts.filtered += gone;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Source for Table<'_> {
    async fn read_chunk(
        &mut self,
        database: Option<&mut Database>,
        from: &Position,
        rows: u64,
        to: &mut Feed<'_>,
    ) -> Result<Position> {
        let database = database.ok_or_else(misfit)?;
        let keyset = &self.source.keyset;
        if let Scope::Replay(origins) = &to.tenure.held.scope {
            self.replay(database, &origins.clone(), to).await?;
            return Ok(Position::Done);
        }
        let left = keys_left(&to.tenure.held.scope, from)?;
        if keyset.pages(&left) {
            let chunk = keyset.next_chunk(database, &left, rows, self.dense).await?;
            self.scan(database, &self.select(&chunk.range), to).await?;
            return Ok(super::after(&chunk));
        }
        if self.summed || left.nulls {
            self.scan(database, &self.select(&left), to).await?;
            return Ok(Position::Done);
        }
        let mut cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            None => self.open_cursor(database, &left).await?,
        };
        let next = self.read_cursor(&mut cursor, rows, to).await;
        self.cursor = Some(cursor);
        next
    }
}
