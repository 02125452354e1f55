//! Ranges of one width or one calendar period. A stretch without rows joins the range before it.

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::Result;
use partwise_data::calendar::{self, Unit};
use partwise_data::{Batch, Cell, Value};
use partwise_job::{Cut, Step};
use partwise_sql::{Consumer, Database, Edge, Keyset, Range};

use super::Cuts;

const MOST_KEYS_AT_ONCE: u64 = 16_384;

enum Measure {
    /// With the first key, from which widths are counted.
    Width(i128, Option<i128>),
    Period(Unit, TimeZone),
}

pub(super) struct Stride {
    measure: Measure,
    /// SQLite compares dates as text, in any spelling, so only a stored one is a safe edge.
    cuts_at_keys: bool,
    cuts: Cuts,
    /// Where the latest key's period starts, and where the next one does.
    period: Option<(Value, Value)>,
    last: Option<Value>,
}

impl Stride {
    pub fn of(step: &Step, zone: &TimeZone) -> Option<Self> {
        let measure = match step.partitioning()?.cut {
            Cut::Even { .. } => return None,
            Cut::Width(width) => Measure::Width(width.into(), None),
            Cut::Period(unit) => Measure::Period(unit, zone.clone()),
        };
        Some(Self {
            measure,
            cuts_at_keys: false,
            cuts: Cuts::default(),
            period: None,
            last: None,
        })
    }

    fn period_of(&mut self, key: Cell<'_>) -> Option<(Value, Value)> {
        match &mut self.measure {
            Measure::Width(width, first) => {
                let key = key.as_integer().filter(|key| key.abs() < 1 << 120)?;
                let start = key - (key - *first.get_or_insert(key)).rem_euclid(*width);
                Some((Value::integer(start), Value::integer(start + *width)))
            }
            Measure::Period(unit, zone) => {
                let key = if let Cell::Text(text) = key {
                    calendar::parse_iso(text)?
                } else {
                    key
                };
                unit.period(key, zone)
                    .map(|(start, next)| (start.to_value(), next.to_value()))
            }
        }
    }

    /// Takes keys in order. One that has no period, such as infinity, stays with its neighbours.
    /// Returns whether the key has one.
    fn see(&mut self, key: Cell<'_>) -> Result<bool> {
        let period = self.period_of(key);
        let is_new = period.is_some() && self.period.is_some() && period != self.period;
        if self.cuts.edges.is_empty() || is_new {
            let start = period
                .as_ref()
                .filter(|_| is_new && !self.cuts_at_keys)
                .map_or_else(|| key.to_value(), |(start, _)| start.clone());
            self.cuts.push(Edge::before(vec![start]))?;
        }
        let has_period = period.is_some();
        self.period = period.or(self.period.take());
        Ok(has_period)
    }

    pub async fn cut(mut self, keyset: &Keyset, database: &mut Database) -> Result<Cuts> {
        self.cuts_at_keys =
            keyset.dialect.traits().has_loose_types && matches!(self.measure, Measure::Period(..));
        if keyset.indexed && !self.cuts_at_keys {
            self.leap(keyset, database).await?;
        } else {
            super::even::read_keys(keyset, database, &mut self).await?;
        }
        if let Some(last) = self.last.filter(|_| !self.cuts.edges.is_empty()) {
            self.cuts.push(Edge::after(vec![last]))?;
        }
        Ok(self.cuts)
    }

    /// About how many rows the latest range has after these integer keys, if it goes on as densely as
    /// it has begun.
    fn rows_beyond(&self, keys: &[Vec<Value>], last: &Value) -> Option<u64> {
        let (start, next) = self.period.as_ref()?;
        let start = start.cell().as_integer()?;
        let after_last = last.cell().as_integer()?.saturating_add(1);
        let end = next.cell().as_integer()?.min(after_last);
        let keys = keys.iter().filter_map(|key| key[0].cell().as_integer());
        let own: Vec<i128> = keys.filter(|key| *key >= start).collect();
        let latest = *own.last()?;
        let density = own.len() as f64 / (latest.checked_sub(start)? as f64 + 1.0);
        Some(((end.checked_sub(latest)? as f64 - 1.0) * density) as u64)
    }

    /// Goes along the index from period to period, reading more keys at once where periods are
    /// small.
    async fn leap(&mut self, keyset: &Keyset, database: &mut Database) -> Result<()> {
        let Some(mut last) = keyset.last_key(database, &Range::default()).await? else {
            return Ok(());
        };
        let mut left = Range {
            to: Some(Edge::after(last.clone())),
            ..Range::default()
        };
        let mut limit = 16;
        let last = last.remove(0);
        self.last = Some(last.clone());
        loop {
            let keys = keyset.keys(database, &left, &keyset.key, 0, limit).await?;
            let before = self.cuts.edges.len();
            let mut has_period = false;
            for key in &keys {
                has_period = self.see(key[0].cell())?;
            }
            let is_full = keys.len() as u64 == limit;
            if matches!(self.measure, Measure::Width(..)) {
                let leapt_over = self.rows_beyond(&keys, &last).filter(|_| is_full);
                let rows = self
                    .cuts
                    .rows
                    .unwrap_or(0)
                    .saturating_add(keys.len() as u64);
                self.cuts.rows = Some(rows.saturating_add(leapt_over.unwrap_or(0)));
            }
            let Some(latest) = keys.last().filter(|_| is_full) else {
                return Ok(());
            };
            left.from = Some(match self.period.clone().filter(|_| has_period) {
                // The next period may lie beyond what the column's type can hold.
                Some((_, next)) if next.cell().compare(last.cell()).is_gt() => return Ok(()),
                Some((_, next)) => Edge::before(vec![next]),
                None => Edge::after(latest.clone()),
            });
            limit = if !has_period || (self.cuts.edges.len() - before) as u64 * 16 > limit {
                (limit * 4).min(MOST_KEYS_AT_ONCE)
            } else {
                16
            };
        }
    }
}

#[async_trait(?Send)]
impl Consumer for Stride {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        for row in 0..batch.len() {
            self.see(batch.columns[0].get(row))?;
        }
        self.last = batch.values(batch.len() - 1).pop();
        *self.cuts.rows.get_or_insert(0) += batch.len() as u64;
        Ok(())
    }
}
