//! Joins the keys that the scan has met with all of the target's, within a budget of memory.

use async_trait::async_trait;
use hashbrown::HashMap;
use partwise_base::Result;
use partwise_data::buckets::{Buckets, entries};
use partwise_data::{Batch, Spool, sortkey};
use partwise_sql::{Consumer, Database, TargetKey};

use super::met::{Meeting, Met, keys_of_blob};
use crate::row_blobs::foreign_blob;

/// What a key takes while its bucket is joined, with room for a long one.
const BYTES_PER_KEY: usize = 200;
/// Small buckets stay in the processor's cache.
const KEYS_PER_BUCKET: usize = 50_000;
const KEYS_PER_PAGE: usize = 5000;

/// Rows of a target's key items, put aside.
pub struct KeyList {
    spool: Spool,
    width: usize,
    pub count: u64,
}

impl KeyList {
    pub fn new(key: &TargetKey) -> Self {
        Self {
            spool: Spool::default(),
            width: key.width(),
            count: 0,
        }
    }

    pub fn push(&mut self, keys: &Batch) -> Result<()> {
        self.count += keys.len() as u64;
        Ok(self.spool.push(keys)?)
    }

    /// Ends the writing.
    pub fn rewound(mut self) -> Result<Self> {
        self.spool.rewind()?;
        Ok(self)
    }

    pub fn next_page(&mut self) -> Result<Option<Batch>> {
        let mut page = Batch::unnamed(self.width);
        while page.len() < KEYS_PER_PAGE && self.spool.pop(&mut page)? {}
        Ok((!page.is_empty()).then_some(page))
    }
}

pub struct Leftovers {
    /// The target's rows that no row of the source has met.
    pub extra: KeyList,
    /// Those that several have.
    pub shared: KeyList,
    /// How many rows the target had before the step.
    pub old_rows: u64,
}

pub struct Join<'a> {
    key: &'a TargetKey,
    met: Buckets,
    target: Buckets,
    inserted: u64,
    target_rows: u64,
    /// Whether a rejected row's key is not known.
    pub has_unreadable_key: bool,
}

impl<'a> Join<'a> {
    /// `keys` is how many the scan has met.
    pub fn new(key: &'a TargetKey, keys: u64, memory: usize) -> Result<Self> {
        let per_bucket = (memory / 2 / BYTES_PER_KEY).clamp(1, KEYS_PER_BUCKET);
        let [met, target] = Buckets::pair(keys as usize / per_bucket + 1, memory / 2)?;
        Ok(Self {
            key,
            met,
            target,
            inserted: 0,
            target_rows: 0,
            has_unreadable_key: false,
        })
    }

    pub fn add_blob(&mut self, blob: &[u8]) -> Result<()> {
        for (identity, how) in keys_of_blob(blob)? {
            self.inserted += u64::from(how == [Meeting::Inserted as u8]);
            self.has_unreadable_key |= how == [Meeting::Unreadable as u8];
            self.met.push(identity, how)?;
        }
        Ok(())
    }

    /// For the keys that a second look has met, which the scan may have too.
    pub fn spare(&mut self, met: &Met) -> Result<()> {
        for identity in met.identities() {
            self.met.push(identity, &[Meeting::Spared as u8])?;
        }
        Ok(())
    }

    pub async fn finish(mut self, target: &mut Database) -> Result<Leftovers> {
        let select = self.key.select_all(&*target.dialect());
        let mut batch = Batch::unnamed(select.items.len());
        target.scan(&select, &mut batch, &mut self).await?;
        let mut extra = KeyList::new(self.key);
        let mut shared = KeyList::new(self.key);
        for number in 0..self.met.count() {
            // The slot must stay able to stop.
            tokio::task::yield_now().await;
            let met: Vec<Vec<u8>> = self.met.take(number).collect::<Result<_, _>>()?;
            let mut rows_of_source = HashMap::<&[u8], u32>::new();
            for (identity, how) in met.iter().flat_map(|block| entries(block)) {
                *rows_of_source.entry(identity).or_default() +=
                    u32::from(how != [Meeting::Spared as u8]);
            }
            for block in self.target.take(number) {
                for (identity, cells) in entries(&block?) {
                    match rows_of_source.get(identity) {
                        None => extra.push(decode(cells, &mut batch)?)?,
                        Some(2..) => shared.push(decode(cells, &mut batch)?)?,
                        Some(_) => {}
                    }
                }
            }
        }
        Ok(Leftovers {
            extra: extra.rewound()?,
            shared: shared.rewound()?,
            old_rows: self.target_rows.saturating_sub(self.inserted),
        })
    }
}

fn decode<'b>(mut cells: &[u8], batch: &'b mut Batch) -> Result<&'b Batch> {
    batch.clear();
    for column in &mut batch.columns {
        sortkey::decode(&mut cells, column).ok_or_else(foreign_blob)?;
    }
    batch.end_row();
    Ok(batch)
}

#[async_trait(?Send)]
impl Consumer for Join<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        let mut identity = Vec::new();
        let mut cells = Vec::new();
        for row in 0..batch.len() {
            identity.clear();
            cells.clear();
            self.key.identify(batch, row, &mut identity);
            batch
                .row(row)
                .for_each(|cell| sortkey::encode(cell, &mut cells));
            self.target.push(&identity, &cells)?;
        }
        self.target_rows += batch.len() as u64;
        Ok(())
    }
}
