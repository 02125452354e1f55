//! Reads a move's chunk whole before any of it is written, since the same connection may do both.

use std::collections::HashMap;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::{Batch, Spool};
use partwise_plan::{MovePlan, TableSource};
use partwise_protocol::Reject;
use partwise_sql::keys::{self, Key};
use partwise_sql::{Consumer, Database, Range, Select};

use crate::chunk::Dropped;
use crate::sink::key_in_source;
use crate::source::Emit;

/// The rows of one chunk, as far as they still meet the step's `where`.
pub enum Selection {
    Page(Range),
    Keys(Vec<Key>),
}

impl Selection {
    /// Queries of the table itself, each from FROM on.
    pub fn in_table(&self, plan: &MovePlan) -> Vec<String> {
        let keyset = &plan.keyset;
        match self {
            Self::Page(range) => vec![keyset.rest(range)],
            Self::Keys(wanted) => {
                let conditions = keys::conditions(&*keyset.dialect, &keyset.primary, wanted);
                conditions.iter().map(|it| keyset.rest_where(it)).collect()
            }
        }
    }
}

pub struct ChunkRows {
    spool: Spool,
    keys: Vec<Key>,
    batch: Batch,
    /// The rows that have children, by their encoded keys, each with a child's table.
    parents: HashMap<Vec<u8>, String>,
}

struct Gather<'a>(&'a mut Spool, &'a mut Vec<Key>);

#[async_trait(?Send)]
impl Consumer for Gather<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.1
            .extend((0..batch.len()).map(|row| key_in_source(batch, row)));
        Ok(self.0.push(batch)?)
    }
}

impl ChunkRows {
    /// Locks the rows first, so that they stay as they were read until the transaction ends.
    pub async fn lock_and_read(
        wanted: &Selection,
        plan: &MovePlan,
        source: &TableSource,
        database: &mut Database,
    ) -> Result<Self> {
        database.begin().await?;
        let dialect = &*database.dialect();
        let order = dialect.column_list(&plan.keyset.order);
        let locking =
            |rest: String| format!("{rest} ORDER BY {order}{}", dialect.traits().for_update);
        let queries: Vec<String> = wanted.in_table(plan).into_iter().map(locking).collect();
        if source.keyset.from == plan.keyset.from {
            return Self::of(queries, plan, source, database).await;
        }
        // No lock is sure to reach through the query that `select` makes.
        let mut locked = Vec::new();
        for rest in queries {
            let items = plan.keyset.items(&plan.keyset.primary);
            locked.extend(database.rows(&Select { items, rest }).await?);
        }
        Self::read(&locked, plan, source, database).await
    }

    pub async fn read(
        wanted: &[Key],
        plan: &MovePlan,
        source: &TableSource,
        database: &mut Database,
    ) -> Result<Self> {
        let keyset = &source.keyset;
        let order = keyset.dialect.column_list(&keyset.order);
        let conditions = keys::conditions(&*keyset.dialect, &keyset.primary, wanted);
        let query =
            |condition: &String| format!("{} ORDER BY {order}", keyset.rest_where(condition));
        Self::of(
            conditions.iter().map(query).collect(),
            plan,
            source,
            database,
        )
        .await
    }

    async fn of(
        queries: Vec<String>,
        plan: &MovePlan,
        source: &TableSource,
        database: &mut Database,
    ) -> Result<Self> {
        let (items, schema) = source.select_list();
        let mut batch = Batch::new(schema);
        let mut spool = Spool::default();
        let mut keys = Vec::new();
        for rest in queries {
            let select = Select {
                items: items.clone(),
                rest,
            };
            database
                .scan(&select, &mut batch, &mut Gather(&mut spool, &mut keys))
                .await?;
        }
        source.pin.check(database).await?;
        spool.rewind()?;
        let deletion = plan.deletion();
        let parents = deletion.parents(database, &keys).await?.into_iter();
        Ok(Self {
            parents: parents.map(|(key, child)| (key, child.into())).collect(),
            spool,
            keys,
            batch,
        })
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Sets aside the rows that have children, and sends the others.
    pub async fn send(mut self, to: &mut dyn Emit) -> Result<()> {
        loop {
            self.batch.clear();
            while !self.batch.is_full() && self.spool.pop(&mut self.batch)? {}
            if self.batch.is_empty() {
                return Ok(());
            }
            to.drop_rows(self.take_out_parents()).await?;
            if !self.batch.is_empty() {
                to.take(&self.batch).await?;
            }
        }
    }

    fn take_out_parents(&mut self) -> Dropped {
        let mut dropped = Dropped::default();
        if self.parents.is_empty() {
            return dropped;
        }
        let mut are_kept = Vec::new();
        for row in 0..self.batch.len() {
            let child = self
                .parents
                .get(&keys::encode(&key_in_source(&self.batch, row)));
            are_kept.push(child.is_none());
            let cause =
                child.map(|child| format!("it still has children in {child}; move those first"));
            dropped
                .rejected
                .extend(cause.map(|cause| Reject::of(&self.batch, row, &cause)));
        }
        self.batch.retain(&are_kept);
        dropped
    }
}
