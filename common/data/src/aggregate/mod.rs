//! Aggregation in two halves: workers sum rows into sorted runs, and a merge joins the runs.
//!
//! Each output is one *stream* of groups, plus one for each `count(distinct x)`, whose key ends in
//! `x`.

mod accumulator;
mod aggregator;
mod block;
mod dictionary;
mod merge;
mod numbering;
mod range;
mod state;

pub use aggregator::Aggregator;
pub use block::Summary;
pub use merge::{Merge, SortedRuns};
pub use range::KeyRange;

use crate::Order;
use crate::calendar::Unit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub column: usize,
    pub unit: Option<Unit>,
    pub sameness: Sameness,
}

/// When two values of a key are one group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sameness {
    #[default]
    Value,
    /// Instants that the job's clocks show alike, for a target that keeps no zone.
    Clock,
    /// Intervals of one length. The group's key is then that length, so this is only for counting.
    Length,
    /// For a column in which a program may give 1 as well as 1.0. Its integers are kept as
    /// decimals, to sort among the others, and its whole numbers come out as integers.
    Number,
}

/// A function of a column, given as its name in a job and as its position in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function<C = usize> {
    CountRows,
    Count(C),
    CountDistinct(C),
    Sum(C),
    Min(C),
    Max(C),
    Avg(C),
}

impl<C> Function<C> {
    pub fn column(&self) -> Option<&C> {
        match self {
            Self::CountRows => None,
            Self::Count(c)
            | Self::CountDistinct(c)
            | Self::Sum(c)
            | Self::Min(c)
            | Self::Max(c)
            | Self::Avg(c) => Some(c),
        }
    }

    pub fn try_map<D, E>(&self, map: impl FnOnce(&C) -> Result<D, E>) -> Result<Function<D>, E> {
        Ok(match self {
            Self::CountRows => Function::CountRows,
            Self::Count(c) => Function::Count(map(c)?),
            Self::CountDistinct(c) => Function::CountDistinct(map(c)?),
            Self::Sum(c) => Function::Sum(map(c)?),
            Self::Min(c) => Function::Min(map(c)?),
            Self::Max(c) => Function::Max(map(c)?),
            Self::Avg(c) => Function::Avg(map(c)?),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    /// Whether distinct values are counted by [`Sameness::Number`].
    pub has_mixed_numbers: bool,
    pub keys: Vec<Key>,
    pub functions: Vec<Function>,
    /// For each function, how its column's values compare.
    pub orders: Vec<Order>,
}

/// One running figure of a group. A mean has two, and a distinct count has a stream instead.
#[derive(Clone, Debug)]
struct Part {
    function: Function,
    order: Order,
}

impl Output {
    /// What the main stream keeps for each group, in stored order.
    fn parts(&self) -> Vec<Part> {
        let mut parts = Vec::new();
        for (function, order) in self.functions.iter().zip(&self.orders) {
            let functions = match *function {
                Function::CountDistinct(_) => vec![],
                Function::Avg(column) => vec![Function::Sum(column), Function::Count(column)],
                other => vec![other],
            };
            parts.extend(functions.into_iter().map(|function| Part {
                function,
                order: order.clone(),
            }));
        }
        parts
    }

    /// The key that each distinct count adds to those of the group.
    fn distinct_keys(&self) -> impl Iterator<Item = Key> {
        let functions = self.functions.iter().zip(&self.orders);
        functions.filter_map(|(function, order)| match *function {
            Function::CountDistinct(column) => Some(Key {
                column,
                unit: None,
                sameness: match order {
                    Order::Length => Sameness::Length,
                    _ if self.has_mixed_numbers => Sameness::Number,
                    _ => Sameness::Value,
                },
            }),
            _ => None,
        })
    }

    pub fn streams(&self) -> usize {
        1 + self.distinct_keys().count()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;
    use crate::{Batch, Cell, Value};

    type Row = (Option<i64>, String, Option<i64>);

    fn engine(rows: &[Row], run_length: usize, ranges: u64) -> Vec<Vec<Value>> {
        use Function::*;
        let output = Output {
            has_mixed_numbers: false,
            keys: [0, 1]
                .map(|column| Key {
                    column,
                    unit: None,
                    sameness: Sameness::Value,
                })
                .into(),
            orders: vec![Order::Natural; 6],
            functions: vec![
                CountRows,
                CountDistinct(2),
                Sum(2),
                Min(2),
                Max(2),
                Count(2),
            ],
        };
        let mut aggregator = Aggregator::new(std::slice::from_ref(&output), TimeZone::UTC);
        let mut blocks = Vec::new();
        for (run, rows) in rows.chunks(run_length).enumerate() {
            let mut batch = Batch::unnamed(3);
            let int = |value: &Option<i64>| value.map_or(Cell::Null, Cell::Int);
            rows.iter()
                .for_each(|(a, b, c)| batch.push_row([int(a), Cell::Text(b), int(c)]));
            aggregator.add(&batch).unwrap();
            for (stream, block) in aggregator.drain() {
                let (bytes, summary) = block.finish();
                blocks.push((stream, run as u64, bytes, summary));
            }
        }
        let main: Vec<_> = blocks
            .iter()
            .filter(|block| block.0 == 0)
            .map(|block| &block.3)
            .collect();
        let mut merged = Batch::unnamed(8);
        for range in KeyRange::cut(&main, ranges) {
            // Three groups at a time, each time from nothing but the next key, as after a crash.
            let mut next = Some(range.from.clone());
            while let Some(from) = next {
                let left = KeyRange {
                    from,
                    ..range.clone()
                };
                let mut runs = SortedRuns::new().unwrap();
                for (stream, run, bytes, summary) in &blocks {
                    if summary.may_overlap(&left) {
                        runs.append(*stream, *run, bytes).unwrap();
                    }
                }
                let mut merge = Merge::new(&mut runs, 0, &output, vec![None; 6], left).unwrap();
                let most_rows = merged.len() + 3;
                merge.fill(&mut merged, most_rows).unwrap();
                next = merge.next_key().map(Vec::from);
            }
        }
        (0..merged.len()).map(|row| merged.values(row)).collect()
    }

    fn plain(rows: &[Row]) -> Vec<Vec<Value>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        rows.iter()
            .for_each(|(a, b, c)| groups.entry((*a, b.clone())).or_default().push(*c));
        let int = |value: Option<i128>| value.map_or(Value::Null, Value::integer);
        let row = |((a, b), all): ((Option<i64>, String), Vec<Option<i64>>)| {
            let known = || all.iter().flatten().map(|&value| i128::from(value));
            let count = |count: usize| Value::Int(count as i64);
            vec![
                int(a.map(i128::from)),
                Value::Text(b),
                count(all.len()),
                count(known().collect::<BTreeSet<_>>().len()),
                int(known().reduce(|a, b| a + b)),
                int(known().min()),
                int(known().max()),
                count(known().count()),
            ]
        };
        groups.into_iter().map(row).collect()
    }

    #[test]
    fn any_split_into_runs_and_ranges_gives_the_plain_answer() {
        let number = prop::option::of(prop_oneof![-2..3i64, Just(i64::MAX), Just(i64::MIN)]);
        let rows = prop::collection::vec((number.clone(), "(x{150})?[aA ]?", number), 0..200);
        let check = |(rows, run_length, ranges): (Vec<Row>, usize, u64)| {
            prop_assert_eq!(engine(&rows, run_length, ranges), plain(&rows));
            Ok(())
        };
        crate::seeded()
            .run(&(rows, prop_oneof![1..3usize, 3..200usize], 1..9u64), check)
            .unwrap();
    }
}
