//! The two sides are read at different moments, so a row of a live table may seem to differ when it
//! does not. Before one is reported or deleted, both sides are asked for it again.

use std::collections::{HashMap, HashSet};

use jiff::tz::TimeZone;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Schema};
use partwise_plan::{ComparisonPlan, TableSource};
use partwise_protocol::Reject;
use partwise_sql::keys::{self, Key};
use partwise_sql::{ColumnInfo, Counterpart, Database, Select};

use super::differ::{Differ, Finding};
use super::met::Met;
use crate::chunk::Chunk;
use crate::sink::{Output, key_in_source};
use crate::transform::Transform;
use crate::verdicts::all_rows;

/// Without an index each look scans the source, so only the first few are taken.
const MOST_SCANS: usize = 20;

/// A source that can be asked for some of its rows.
pub struct LiveSource<'a> {
    pub table: &'a TableSource,
    pub database: &'a mut Database,
    pub transforms: Vec<Box<dyn Transform>>,
}

pub struct SecondLook<'a> {
    pub differ: Differ,
    plan: &'a ComparisonPlan,
    source: Option<LiveSource<'a>>,
    zone: TimeZone,
    scans: usize,
}

/// What a second read has given, after the processors.
struct Reread {
    rows: Batch,
    rejects: Vec<Reject>,
}

impl LiveSource<'_> {
    /// `None` if the source refuses a value on the way, which says nothing of the other rows.
    async fn read(
        &mut self,
        columns: &[ColumnInfo],
        wanted: &[Key],
        chunk: &Chunk<'_>,
    ) -> Result<Option<Reread>> {
        let (items, schema) = self.table.select_list();
        let keyset = &self.table.keyset;
        let mut rows = Batch::new(schema);
        for condition in keys::conditions(&*keyset.dialect, columns, wanted) {
            let select = Select {
                items: items.clone(),
                rest: keyset.rest_where(&condition),
            };
            if !self.database.try_gather(&select, &mut rows).await? {
                return Ok(None);
            }
        }
        let mut rejects = Vec::new();
        for transform in &mut self.transforms {
            if !rows.is_empty() {
                rejects.extend(transform.apply(&mut rows, chunk.attempt()).await?.rejected);
            }
        }
        Ok(Some(Reread { rows, rejects }))
    }
}

impl<'a> SecondLook<'a> {
    pub fn new(
        differ: Differ,
        plan: &'a ComparisonPlan,
        source: Option<LiveSource<'a>>,
        zone: TimeZone,
    ) -> Self {
        Self {
            differ,
            plan,
            source,
            zone,
            scans: 0,
        }
    }

    /// `None` if the source cannot be asked for the target's keys.
    async fn read_by_key(&mut self, wanted: &[Key], chunk: &Chunk<'_>) -> Result<Option<Reread>> {
        let Some((source, key)) = self.source.as_mut().zip(self.plan.source_key.as_ref()) else {
            return Ok(None);
        };
        self.scans += wanted.len().div_ceil(keys::KEYS_PER_STATEMENT);
        if !key.is_indexed && self.scans > MOST_SCANS {
            return Ok(None);
        }
        source.read(&key.columns, wanted, chunk).await
    }

    /// The source's rows as they are now, for some that it gave before.
    async fn read_again(&mut self, old: &Batch, chunk: &Chunk<'_>) -> Result<Option<Reread>> {
        if let Some(source) = self
            .source
            .as_mut()
            .filter(|it| it.table.origin_is_unique())
        {
            let origins: Vec<Key> = (0..old.len()).map(|row| key_in_source(old, row)).collect();
            return source.read(&source.table.origin, &origins, chunk).await;
        }
        let wanted: Vec<Key> = (0..old.len())
            .map(|row| self.differ.key_of(old, row))
            .collect();
        self.read_by_key(&wanted, chunk).await
    }

    /// For each of some rows that differed, what there is to report of it now.
    pub async fn at_rows(
        &mut self,
        old: &Batch,
        met: &mut Met,
        chunk: &mut Chunk<'_>,
    ) -> Result<Vec<Option<String>>> {
        let reread = self.read_again(old, chunk).await?;
        let target = chunk.target().await?;
        let of_old = self.differ.examine(old, target, met).await?;
        // A row that is rejected now is no proof that the old one was right.
        let Some(Reread { rows: new, .. }) = reread.filter(|it| it.rejects.is_empty()) else {
            let causes = of_old.iter().enumerate();
            return Ok(causes
                .map(|(row, it)| self.differ.cause(it, old, row))
                .collect());
        };
        let mut now = HashMap::new();
        if !new.is_empty() {
            let findings = self.differ.examine(&new, target, met).await?;
            for (row, finding) in findings
                .iter()
                .enumerate()
                .filter(|it| *it.1 != Finding::PassedOver)
            {
                let cause = self.differ.cause(finding, &new, row);
                let known: &mut Option<String> = now
                    .entry(keys::encode(&self.differ.key_of(&new, row)))
                    .or_default();
                *known = known.take().or(cause);
            }
        }
        let cause = |(row, finding): (usize, &Finding)| match now
            .get(&keys::encode(&self.differ.key_of(old, row)))
        {
            Some(cause) => cause.clone(),
            // It has left the source.
            None if matches!(finding, Finding::Missing | Finding::PassedOver) => None,
            None => Some(self.extra(&self.differ.describe_key(old, row))),
        };
        Ok(of_old.iter().enumerate().map(cause).collect())
    }

    pub fn extra(&self, key: &str) -> String {
        format!(
            "extra: only table {} has the row {key}",
            self.plan.key.table.name
        )
    }

    /// Leaves those of some extra keys that the target still has, and the source still lacks.
    pub async fn at_extras(&mut self, extras: &mut Batch, chunk: &mut Chunk<'_>) -> Result<()> {
        let key = &self.plan.key;
        let mut met = Met::default();
        if let Some(wanted) = self.as_keys_of_source(extras)
            && let Some(Reread { rows, rejects }) = self.read_by_key(&wanted, chunk).await?
        {
            let target = chunk.target().await?;
            self.differ.spare(&rejects, target, &mut met).await?;
            if !rows.is_empty() {
                let findings = self.differ.examine(&rows, target, &mut met).await?;
                let missing = findings.iter().position(|it| *it == Finding::Missing);
                // A plain mirror has inserted it in its own spelling, and this one would only delete it.
                if let Some(row) = missing.filter(|_| self.differ.ignores_missing) {
                    bail!(
                        Permanent,
                        "table {} spells the key {} in another way than Partwise would write it. Nothing was \
                         deleted; mirror whole rows once, without `on_missing`",
                        key.table.name,
                        self.differ.describe_key(&rows, row)
                    );
                }
            }
        }
        let in_source: HashSet<&[u8]> = met.identities().collect();
        let inputs: Vec<usize> = (0..key.columns.len()).collect();
        let found = key
            .find(extras, &inputs, &[], chunk.target().await?)
            .await?;
        let is_extra = |row: usize| {
            let mut identity = Vec::new();
            key.identify(extras, row, &mut identity);
            let is_there = match found.counterparts[row] {
                Counterpart::None => false,
                Counterpart::One(theirs) | Counterpart::Several(theirs) => {
                    key.is_within(&found, theirs)
                }
            };
            is_there && !in_source.contains(&identity[..])
        };
        let are_extra: Vec<bool> = (0..extras.len()).map(is_extra).collect();
        extras.retain(&are_extra);
        Ok(())
    }

    /// A key that the source's columns could not hold is left out.
    fn as_keys_of_source(&self, extras: &Batch) -> Option<Vec<Key>> {
        let (source, own) = self.source.as_ref().zip(self.plan.source_key.as_ref())?;
        let columns = &self.plan.key.columns;
        let mut named = extras.select(&all_rows(extras), &Vec::from_iter(0..columns.len()));
        named.schema = Schema::new(columns.iter().map(ColumnInfo::field));
        let dialect = &*source.table.keyset.dialect;
        let (fitted, _) = keys::fit(&own.columns, &named, &all_rows(extras), &self.zone, dialect);
        Some((0..fitted.len()).map(|row| fitted.values(row)).collect())
    }
}
