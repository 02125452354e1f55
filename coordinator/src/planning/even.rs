//! Ranges with about equal numbers of rows, however sparse or skewed the key.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::{Batch, Value};
use partwise_sql::{Consumer, Database, Edge, Keyset, Range};

use super::Cuts;

/// Up to this many cuts are each found by a look along the index; more, by reading the keys once.
const MOST_PROBES: u64 = 256;
const WINDOWS: i128 = 32;
const WINDOW_WIDTH: i128 = 2000;

/// `count` says how many ranges are wanted for a number of rows.
pub(super) async fn cut(
    keyset: &Keyset,
    database: &mut Database,
    count: impl Fn(u64) -> u64,
) -> Result<Cuts> {
    if !keyset.indexed {
        return by_sample(keyset, database, count(0)).await;
    }
    let all = Range::default();
    let mut cuts = Cuts::default();
    let first = keyset.keys(database, &all, &keyset.key, 0, 1).await?.pop();
    let Some((first, last)) = first.zip(keyset.last_key(database, &all).await?) else {
        return Ok(cuts);
    };
    let start = Edge::before(first);
    let end = Edge::after(last);
    let mut left = Range::between(start.clone(), end.clone());
    cuts.push(start)?;
    if let Some((low, high)) = keyset.integers(&left)
        && let Some(rows) = evenly_filled(keyset, database, low, high).await?
    {
        let parts = i128::from(count(rows).min(rows));
        for part in 1..parts {
            cuts.push(Edge::after(vec![Value::integer(
                low - 1 + (high - low + 1) * part / parts,
            )]))?;
        }
        cuts.rows = Some(rows);
        cuts.dense = true;
    } else {
        let rows = keyset.count(database, &left).await?;
        let parts = count(rows).min(rows);
        let dense = keyset
            .integers(&left)
            .is_some_and(|(low, high)| high - low < i128::from(rows) * 5 / 4);
        if parts > MOST_PROBES {
            return Ok(Cuts {
                dense,
                ..by_sample(keyset, database, parts).await?
            });
        }
        for part in 1..parts {
            let step = rows * part / parts - rows * (part - 1) / parts;
            let Some(key) = keyset
                .keys(database, &left, &keyset.key, step - 1, 1)
                .await?
                .pop()
            else {
                break;
            };
            let edge = Edge::after(key);
            left = left.starting_at(edge.clone());
            cuts.push(edge)?;
        }
        cuts.rows = Some(rows);
        cuts.dense = dense;
    }
    cuts.push(end)?;
    Ok(cuts)
}

/// An estimate of the rows, if windows all over a wide span of integers are filled well and alike.
/// That spares counting a huge table; what the windows miss, a split evens out.
async fn evenly_filled(
    keyset: &Keyset,
    database: &mut Database,
    low: i128,
    high: i128,
) -> Result<Option<u64>> {
    let width = high - low + 1;
    if width < WINDOWS * WINDOW_WIDTH * 4 {
        return Ok(None);
    }
    let mut counts = Vec::new();
    let edge = |at| Edge::before(vec![Value::integer(at)]);
    for window in 0..WINDOWS {
        let from = low + (width - WINDOW_WIDTH - 1) * window / (WINDOWS - 1);
        let range = Range::between(edge(from), edge(from + WINDOW_WIDTH));
        let count = i128::from(keyset.count(database, &range).await?);
        counts.push(count);
        if count * 4 < WINDOW_WIDTH || counts.iter().any(|other| (other - count).abs() * 5 > count)
        {
            return Ok(None);
        }
    }
    Ok(Some(
        (counts.iter().sum::<i128>() * width / (WINDOWS * WINDOW_WIDTH)) as u64,
    ))
}

/// Every `stride`th key. The stride doubles whenever there are too many, so one pass is enough.
struct Sample {
    keys: Vec<Vec<Value>>,
    most: usize,
    stride: u64,
    rows: u64,
    ends: Option<(Vec<Value>, Vec<Value>)>,
}

#[async_trait(?Send)]
impl Consumer for Sample {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        for row in 0..batch.len() {
            self.rows += 1;
            if self.rows.is_multiple_of(self.stride) {
                self.keys.push(batch.values(row));
            }
            if self.keys.len() == self.most {
                self.keys = self.keys.drain(..).skip(1).step_by(2).collect();
                self.stride *= 2;
            }
        }
        let first = self
            .ends
            .take()
            .map_or_else(|| batch.values(0), |(first, _)| first);
        self.ends = Some((first, batch.values(batch.len() - 1)));
        Ok(())
    }
}

pub(super) async fn read_keys(
    keyset: &Keyset,
    database: &mut Database,
    to: &mut dyn Consumer,
) -> Result<()> {
    let select = keyset.select_sorted(&Range::default(), &keyset.key);
    database
        .scan(&select, &mut Batch::unnamed(keyset.key.len()), to)
        .await
}

async fn by_sample(keyset: &Keyset, database: &mut Database, parts: u64) -> Result<Cuts> {
    let mut sample = Sample {
        keys: Vec::new(),
        most: (parts as usize * 8).max(4096),
        stride: 1,
        rows: 0,
        ends: None,
    };
    read_keys(keyset, database, &mut sample).await?;
    let mut cuts = Cuts {
        rows: Some(sample.rows),
        ..Cuts::default()
    };
    let Some((first, last)) = sample.ends else {
        return Ok(cuts);
    };
    let kept = sample.keys.len();
    let parts = sample.keys.len().min(parts as usize);
    cuts.push(Edge::before(first))?;
    for part in 1..parts {
        cuts.push(Edge::after(sample.keys[kept * part / parts - 1].clone()))?;
    }
    cuts.push(Edge::after(last))?;
    Ok(cuts)
}
