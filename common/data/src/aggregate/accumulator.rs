//! One function's running figures for all groups, in flat arrays.

use std::cmp::Ordering;

use prefetch_index::prefetch_index;

use super::state::{State, TOO_LARGE};
use super::{Function, Part};
use crate::{Batch, Cell, Column, Kind, Order, Value, decimal, spelling};

/// Stands for a sum of no values, which is NULL.
const UNSET: i128 = i128::MIN;
/// A sum is asked for so many rows before it is needed, which hides the wait for memory.
const FETCHED_AHEAD: usize = 48;

pub enum Accumulator {
    Count {
        column: Option<usize>,
        counts: Vec<u64>,
    },
    Sum {
        column: usize,
        sums: Sums,
    },
    Extreme {
        column: usize,
        wanted: Ordering,
        order: Order,
        values: Vec<Value>,
        text_bytes: usize,
    },
}

/// Integers and decimals are summed exactly, in units of `10^-scale`; floats apart from them.
#[derive(Default)]
pub struct Sums {
    units: Vec<i128>,
    scale: u32,
    floats: Vec<Option<f64>>,
}

impl Sums {
    #[inline(always)]
    fn add_units(&mut self, group: usize, units: i128) -> Option<()> {
        let sum = &mut self.units[group];
        *sum = if *sum == UNSET {
            units
        } else {
            sum.checked_add(units)?
        };
        Some(())
    }

    fn add_all(&mut self, groups: &[u32], values: impl Iterator<Item = i128>) -> Option<()> {
        let mut overflowed = false;
        for (row, (&group, value)) in groups.iter().zip(values).enumerate() {
            if let Some(&later) = groups.get(row + FETCHED_AHEAD) {
                prefetch_index(&self.units, later as usize);
            }
            let sum = &mut self.units[group as usize];
            let (next, over) =
                std::hint::select_unpredictable(*sum == UNSET, 0, *sum).overflowing_add(value);
            *sum = next;
            overflowed |= over;
        }
        (!overflowed).then_some(())
    }

    /// The quick way, for a column of integers or of decimals with the places of the sums so far.
    /// `None` for any other, and `Some(None)` if a sum overflows.
    fn add_column(&mut self, groups: &[u32], column: &Column) -> Option<Option<()>> {
        if let Some(values) = column.integers().filter(|_| self.scale == 0) {
            return Some(self.add_all(groups, values.map(i128::from)));
        }
        let units = |row| match column.get(row) {
            Cell::Decimal(digits) => decimal::scaled(digits).filter(|it| it.1 == self.scale),
            _ => None,
        };
        let values: Vec<(i128, u32)> = (0..groups.len()).map(units).collect::<Option<_>>()?;
        Some(self.add_all(groups, values.into_iter().map(|(units, _)| units)))
    }

    fn add(&mut self, group: usize, cell: Cell<'_>) -> Result<(), &'static str> {
        let (units, scale) = match cell {
            Cell::Null => return Ok(()),
            Cell::Int(value) => (value.into(), 0),
            Cell::Bool(value) => (value.into(), 0),
            Cell::Decimal(digits) | Cell::Text(digits) if decimal::is_plain(digits) => {
                decimal::scaled(digits).ok_or(TOO_LARGE)?
            }
            Cell::Decimal(special) => {
                return self.add(group, Cell::Float(special.parse().unwrap_or(f64::NAN)));
            }
            Cell::Float(value) => {
                self.floats.resize(self.units.len(), None);
                *self.floats[group].get_or_insert(0.0) += value;
                return Ok(());
            }
            _ => return Err("is not a number, so it cannot be summed"),
        };
        if scale > self.scale {
            for sum in self.units.iter_mut().filter(|sum| **sum != UNSET) {
                *sum = decimal::rescale(*sum, scale - self.scale).ok_or(TOO_LARGE)?;
            }
            self.scale = scale;
        }
        decimal::rescale(units, self.scale - scale)
            .and_then(|units| self.add_units(group, units))
            .ok_or(TOO_LARGE)
    }
}

impl Accumulator {
    pub(super) fn new(part: Part) -> Self {
        let extreme = |column, wanted| Self::Extreme {
            column,
            wanted,
            order: part.order,
            values: Vec::new(),
            text_bytes: 0,
        };
        match part.function {
            Function::Sum(column) => Self::Sum {
                column,
                sums: Sums::default(),
            },
            Function::Min(column) => extreme(column, Ordering::Less),
            Function::Max(column) => extreme(column, Ordering::Greater),
            count => Self::Count {
                column: count.column().copied(),
                counts: Vec::new(),
            },
        }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Count { counts, .. } => counts.capacity() * 8,
            Self::Sum { sums, .. } => (sums.units.capacity() + sums.floats.capacity()) * 16,
            Self::Extreme {
                values, text_bytes, ..
            } => values.capacity() * size_of::<Value>() + text_bytes,
        }
    }

    /// `groups` holds the group of each row, and `total` is how many groups there are.
    pub fn add(&mut self, batch: &Batch, groups: &[u32], total: usize) -> Result<(), String> {
        let cells = |column: usize| {
            let column = &batch.columns[column];
            groups
                .iter()
                .enumerate()
                .map(move |(row, &group)| (group as usize, column.get(row)))
        };
        match self {
            Self::Count { column, counts } => {
                counts.resize(total, 0);
                match column {
                    None => groups.iter().for_each(|&group| counts[group as usize] += 1),
                    Some(column) => cells(*column)
                        .for_each(|(group, c)| counts[group] += u64::from(!c.is_null())),
                }
            }
            Self::Sum { column, sums } => {
                sums.units.resize(total, UNSET);
                if let Some(added) = sums.add_column(groups, &batch.columns[*column]) {
                    return added.ok_or_else(|| {
                        format!("column {}: a value {TOO_LARGE}", batch.schema.name(*column))
                    });
                }
                let kind = batch.schema.fields[*column].kind;
                for (group, cell) in cells(*column) {
                    let amount = match (cell, kind) {
                        (Cell::Text(text), Kind::Money { places, .. }) => {
                            spelling::printed_money(text, places)
                        }
                        _ => None,
                    };
                    let cell = amount.as_deref().map_or(cell, Cell::Decimal);
                    sums.add(group, cell).map_err(|why| {
                        format!(
                            "column {}: {} {why}",
                            batch.schema.name(*column),
                            cell.brief()
                        )
                    })?;
                }
            }
            Self::Extreme {
                column,
                wanted,
                order,
                values,
                text_bytes,
            } => {
                values.resize(total, Value::Null);
                for (group, cell) in cells(*column).filter(|(_, cell)| !cell.is_null()) {
                    let held = values[group].cell();
                    if held.is_null() || order.compare(cell, held) == *wanted {
                        *text_bytes = *text_bytes + heap_size(cell) - heap_size(held);
                        values[group] = cell.to_value();
                    }
                }
            }
        }
        Ok(())
    }

    /// Asks the memory for what `state` will soon need.
    #[inline]
    pub fn prefetch(&self, group: usize) {
        match self {
            Self::Count { counts, .. } => prefetch_index(counts, group),
            Self::Sum { sums, .. } => prefetch_index(&sums.units, group),
            Self::Extreme { values, .. } => prefetch_index(values, group),
        }
    }

    #[inline]
    pub fn state(&self, group: usize) -> State {
        match self {
            Self::Count { counts, .. } => State::Count(counts[group]),
            Self::Sum { sums, .. } => State::Sum {
                exact: Some((sums.units[group], sums.scale)).filter(|(units, _)| *units != UNSET),
                float: sums.floats.get(group).copied().flatten(),
            },
            Self::Extreme { values, .. } => State::Extreme(values[group].clone()),
        }
    }
}

fn heap_size(cell: Cell<'_>) -> usize {
    match cell {
        Cell::Text(text) | Cell::Decimal(text) => text.len() + 16,
        Cell::Bytes(bytes) => bytes.len() + 16,
        _ => 0,
    }
}
