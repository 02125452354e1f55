//! The scan's half: groups in memory.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use prefetch_index::prefetch_index;

use super::accumulator::Accumulator;
use super::dictionary::Dictionary;
use super::numbering::Pairs;
use super::{Function, Key, Output, block};
use crate::{Batch, Cell, Kind, Order, decimal, spelling};

struct Stream {
    dictionaries: Vec<usize>,
    /// One for each key after the first.
    levels: Vec<Pairs>,
    accumulators: Vec<Accumulator>,
    groups: usize,
}

pub struct Aggregator {
    outputs: Vec<Output>,
    zone: TimeZone,
    dictionaries: Vec<Dictionary>,
    streams: Vec<Stream>,
    row_groups: Vec<u32>,
}

impl Aggregator {
    pub fn new(outputs: &[Output], zone: TimeZone) -> Self {
        let mut dictionaries = Vec::<Dictionary>::new();
        let mut streams = Vec::new();
        let mut stream = |keys: Vec<Key>, accumulators: Vec<Accumulator>| {
            let shared = |key: Key| {
                dictionaries
                    .iter()
                    .position(|known| known.key == key)
                    .unwrap_or_else(|| {
                        dictionaries.push(Dictionary::new(key));
                        dictionaries.len() - 1
                    })
            };
            let levels = (1..keys.len()).map(|_| Pairs::default()).collect();
            streams.push(Stream {
                dictionaries: keys.into_iter().map(shared).collect(),
                levels,
                accumulators,
                groups: 0,
            });
        };
        for output in outputs {
            stream(
                output.keys.clone(),
                output.parts().into_iter().map(Accumulator::new).collect(),
            );
            for key in output.distinct_keys() {
                stream([&output.keys[..], &[key]].concat(), Vec::new());
            }
        }
        Self {
            outputs: outputs.to_vec(),
            zone,
            dictionaries,
            streams,
            row_groups: Vec::new(),
        }
    }

    /// The bytes held now. A table that grows, and the sort that drains it, take about as much
    /// again.
    pub fn memory(&self) -> usize {
        let stream = |stream: &Stream| {
            stream
                .levels
                .iter()
                .map(Pairs::memory)
                .chain(stream.accumulators.iter().map(Accumulator::memory))
                .sum::<usize>()
        };
        self.dictionaries
            .iter()
            .map(Dictionary::memory)
            .chain(self.streams.iter().map(stream))
            .sum()
    }

    /// The rows that `add` would refuse, each with the cause.
    pub fn unfit_rows(&self, batch: &Batch) -> BTreeMap<usize, String> {
        let mut unfit = BTreeMap::new();
        let mut check = |column: usize, why: &str, fits: &dyn Fn(Cell<'_>) -> bool| {
            for row in 0..batch.len() {
                let cell = batch.columns[column].get(row);
                if !fits(cell) {
                    unfit.insert(
                        row,
                        format!(
                            "column {}: {} {why}",
                            batch.schema.name(column),
                            cell.brief()
                        ),
                    );
                }
            }
        };
        let mut summed = BTreeSet::new();
        for part in self.outputs.iter().flat_map(Output::parts) {
            match part.function {
                Function::Sum(column) => _ = summed.insert(column),
                Function::Min(column) | Function::Max(column) if part.order != Order::Natural => {
                    let why =
                        "has no place in the order that its type had when the step was planned";
                    check(column, why, &|cell| part.order.has(cell));
                }
                _ => {}
            }
        }
        summed.retain(|&column| batch.columns[column].integers().is_none());
        for column in summed {
            let kind = batch.schema.fields[column].kind;
            let is_number = |cell: Cell<'_>| match (cell, kind) {
                (Cell::Text(text), Kind::Money { places, .. }) => {
                    spelling::printed_money(text, places).is_some()
                }
                (Cell::Text(text), _) => decimal::is_plain(text),
                (Cell::Bytes(_) | Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_), _) => {
                    false
                }
                _ => true,
            };
            check(
                column,
                "is not a number, so it cannot be summed",
                &is_number,
            );
        }
        for Key { column, unit, .. } in self.dictionaries.iter().map(|dictionary| dictionary.key) {
            let Some(unit) = unit else { continue };
            check(column, "is not a date in the form 2024-05-31", &|cell| {
                matches!(
                    cell,
                    Cell::Null | Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_)
                ) || unit.truncate(cell, &self.zone).is_some()
            });
        }
        unfit
    }

    /// After an error the figures are incomplete, and the aggregator must be dropped.
    pub fn add(&mut self, batch: &Batch) -> Result<(), String> {
        if batch.is_empty() {
            return Ok(());
        }
        for dictionary in &mut self.dictionaries {
            dictionary.encode(batch, &self.zone)?;
        }
        let groups = &mut self.row_groups;
        for stream in &mut self.streams {
            let mut keys = stream
                .dictionaries
                .iter()
                .map(|&index| &self.dictionaries[index]);
            let first = keys.next();
            groups.clear();
            groups.extend_from_slice(first.map_or(&[], |first| &first.codes));
            groups.resize(batch.len(), 0);
            stream.groups = first.map_or(1, Dictionary::len);
            for (level, key) in stream.levels.iter_mut().zip(keys) {
                level.number((groups, stream.groups), (&key.codes, key.len()));
                stream.groups = level.pairs.len();
            }
            for accumulator in &mut stream.accumulators {
                accumulator.add(batch, groups, stream.groups)?;
            }
        }
        Ok(())
    }

    /// Empties the aggregator into one sorted run for each stream, as (stream, block).
    pub fn drain(&mut self) -> impl Iterator<Item = (usize, block::Block)> + use<> {
        let empty = Self::new(&self.outputs, self.zone.clone());
        let Self {
            mut dictionaries,
            streams,
            ..
        } = std::mem::replace(self, empty);
        let orders: Vec<Vec<u32>> = dictionaries.iter_mut().map(Dictionary::sorted).collect();
        let mut streams = streams.into_iter().enumerate();
        let mut current: Option<(usize, Stream, std::vec::IntoIter<u32>)> = None;
        std::iter::from_fn(move || {
            while current
                .as_ref()
                .is_none_or(|(_, _, groups)| groups.len() == 0)
            {
                let (index, mut stream) = streams.next()?;
                let groups = stream.sorted(&orders).into_iter();
                current = Some((index, stream, groups));
            }
            current
                .as_mut()
                .map(|(index, stream, groups)| (*index, stream.block(groups, &dictionaries)))
        })
    }
}

fn ranks(order: &[u32]) -> Vec<u32> {
    let mut ranks = vec![0; order.len()];
    order
        .iter()
        .zip(0..)
        .for_each(|(&number, rank)| ranks[number as usize] = rank);
    ranks
}

impl Stream {
    /// Sorts by ranks, level by level, so that no value is compared again.
    fn sorted(&mut self, orders: &[Vec<u32>]) -> Vec<u32> {
        let Some((&first, rest)) = self.dictionaries.split_first() else {
            return vec![0; self.groups];
        };
        self.levels.iter_mut().zip(rest).fold(
            orders[first].clone(),
            |order, (level, &dictionary)| {
                level.close();
                let left = ranks(&order);
                let right = ranks(&orders[dictionary]);
                let rank = |&(a, b): &(u32, u32)| {
                    u64::from(left[a as usize]) << 32 | u64::from(right[b as usize])
                };
                let mut ranked: Vec<(u64, u32)> = level.pairs.iter().map(rank).zip(0..).collect();
                ranked.sort_unstable_by_key(|(rank, _)| *rank);
                ranked.iter().map(|(_, number)| *number).collect()
            },
        )
    }

    /// In the order of their keys, groups lie all over the memory. So each is asked for early.
    #[inline]
    fn prefetch(&self, coming: &[u32], dictionaries: &[Dictionary]) {
        // How many groups ahead. What is fetched for `later` tells what to fetch for `soon`.
        const SOON: usize = 12;
        const LATER: usize = 2 * SOON;
        let (Some(&soon), Some(&later)) = (coming.get(SOON), coming.get(LATER)) else {
            return;
        };
        for accumulator in &self.accumulators {
            accumulator.prefetch(later as usize);
        }
        match self.levels.last() {
            Some(level) => prefetch_index(&level.pairs, later as usize),
            // With one key, a group's number is its code.
            None => dictionaries[self.dictionaries[0]].prefetch(soon, later),
        }
    }

    fn block(
        &self,
        groups: &mut std::vec::IntoIter<u32>,
        dictionaries: &[Dictionary],
    ) -> block::Block {
        let mut block = block::Block::default();
        let mut key = Vec::new();
        let mut codes = Vec::new();
        while !block.is_full()
            && let Some(group) = groups.next()
        {
            self.prefetch(groups.as_slice(), dictionaries);
            let first = self.levels.iter().rev().fold(group, |number, level| {
                let (before, code) = level.pairs[number as usize];
                codes.push(code);
                before
            });
            codes.push(first);
            key.clear();
            for (&dictionary, code) in self.dictionaries.iter().zip(codes.drain(..).rev()) {
                key.extend_from_slice(dictionaries[dictionary].sort_key(code));
            }
            block.put_key(&key);
            self.accumulators
                .iter()
                .for_each(|sums| sums.state(group as usize).encode(&mut block.bytes));
        }
        block
    }
}
