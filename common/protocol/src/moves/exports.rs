//! A move into files. The scan notes each row's key with a digest of its values, and only when the
//! files are published are those rows deleted which still have that digest.

use std::collections::HashMap;

use async_trait::async_trait;
use partwise_base::{Result, bail, failpoint};
use partwise_data::{Batch, sortkey};
use partwise_sql::keys::{self, Key};
use partwise_sql::{ColumnInfo, Consumer, Database, Deletion, Select};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::look_up;
use crate::notes::{Notebook, Noted, SourceId};
use crate::store::Store;

/// One chunk's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exported {
    pub plan: String,
    /// That of the plan's `Baseline`.
    pub generation: i64,
    pub source: SourceId,
    pub table: String,
    pub key: Vec<String>,
    /// Those that the digests are of.
    pub columns: Vec<String>,
    pub rows: Vec<(Key, u64)>,
}

/// What became of them.
pub struct Departure {
    pub key: Vec<ColumnInfo>,
    pub deleted: u64,
    /// Each with the cause.
    pub staying: Vec<(Key, String)>,
}

impl Noted for Exported {
    fn state(&self) -> &str {
        &self.plan
    }

    fn generation(&self) -> i64 {
        self.generation
    }
}

struct Digests {
    key_columns: usize,
    rows: Vec<(Key, u64)>,
}

#[async_trait(?Send)]
impl Consumer for Digests {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        let mut bytes = Vec::new();
        for row in 0..batch.len() {
            bytes.clear();
            batch
                .row(row)
                .for_each(|cell| sortkey::encode(cell, &mut bytes));
            let (high, low) = Uuid::new_v5(&Uuid::NAMESPACE_OID, &bytes).as_u64_pair();
            let key = batch
                .row(row)
                .take(self.key_columns)
                .map(|cell| cell.to_value());
            self.rows.push((key.collect(), high ^ low));
        }
        Ok(())
    }
}

/// Each row's key, and a digest of some columns. `rest` is the query from FROM on.
pub async fn digests(
    source: &mut Database,
    key: &[ColumnInfo],
    columns: &[ColumnInfo],
    rest: String,
) -> Result<Vec<(Key, u64)>> {
    let items = keys::items(&*source.dialect(), &[key, columns].concat());
    let mut batch = Batch::unnamed(items.len());
    let mut digests = Digests {
        key_columns: key.len(),
        rows: Vec::new(),
    };
    source
        .scan(&Select { items, rest }, &mut batch, &mut digests)
        .await?;
    Ok(digests.rows)
}

impl Exported {
    /// Commits. A row that is gone counts as deleted, so this may be done twice.
    pub async fn delete(&self, source: &mut Database) -> Result<Departure> {
        if !self.source.is(source).await? {
            bail!(
                Permanent,
                "rows that are in files have yet to be deleted from another database than {} is \
                 now; run the job on that one first",
                source.address().name
            );
        }
        let (table, key) = look_up(source, &self.table, &self.key).await?;
        let columns = self
            .columns
            .iter()
            .filter_map(|name| table.find(name).cloned());
        let columns: Vec<ColumnInfo> = columns.collect();
        let deletion = Deletion {
            referrers: &source.children(&table).await?.referrers,
            table: &table,
            key: &key,
            filter: None,
        };
        let all: Vec<Key> = self.rows.iter().map(|(key, _)| key.clone()).collect();
        let then: HashMap<_, _> = self
            .rows
            .iter()
            .map(|it| (keys::encode(&it.0), it.1))
            .collect();
        let present = deletion.lock(source, &all).await?;
        let parents = deletion.parents(source, &present).await?;
        let mut going = Vec::new();
        let mut staying = Vec::new();
        for condition in keys::conditions(&*source.dialect(), &key, &present) {
            let rest = format!("FROM {} WHERE {condition}", table.sql);
            for (row, now) in digests(source, &key, &columns, rest).await? {
                let encoded = keys::encode(&row);
                let what = match parents.get(&encoded) {
                    _ if then.get(&encoded) != Some(&now) => "changed".into(),
                    Some(child) => format!("got children in {child}"),
                    None => {
                        going.push(row);
                        continue;
                    }
                };
                let name = &table.name;
                staying.push((
                    row,
                    format!(
                        "it has {what} since it went into the file, and stays in table {name} too"
                    ),
                ));
            }
        }
        deletion.delete_all(source, &going).await?;
        failpoint::reach("before-source-commit")?;
        source.commit().await?;
        failpoint::reach("after-source-commit")?;
        Ok(Departure {
            deleted: (all.len() - staying.len()) as u64,
            key,
            staying,
        })
    }
}

impl Notebook {
    /// Forgets the rows of the plans that can never publish. Those of the one that did must be gone.
    pub async fn forget_exports(&self, store: &Store, generation: i64) -> Result<()> {
        store.forget_notes(&self.0, generation).await
    }
}
