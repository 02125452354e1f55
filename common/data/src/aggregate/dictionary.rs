//! Numbers the distinct values of a key, once for all the outputs that group by it.

use std::borrow::Cow;

use hashbrown::HashMap;
use jiff::tz::TimeZone;
use prefetch_index::prefetch_index;

use super::numbering::{AT_ONCE, Found, Packed, SmallKeys, VACANT};
use super::{Key, Sameness};
use crate::calendar::Unit;
use crate::clock::Interval;
use crate::{Batch, Cell, Column, calendar, decimal, sortkey};

pub struct Dictionary {
    pub key: Key,
    /// The code of each row of the last batch.
    pub codes: Vec<u32>,
    small: SmallKeys,
    large: HashMap<Vec<u8>, u32>,
    /// The sort keys of all codes, end to end.
    keys: Vec<u8>,
    ends: Vec<usize>,
}

/// Stands for a value that is too large to pack. No table holds it.
const LARGE: Packed = (0, u64::MAX);

/// The top four bits say of which type the value is.
#[inline(always)]
fn pack(cell: Cell<'_>) -> Packed {
    let word = |tag: u64, value: i64| (value as u64, tag << 60);
    match cell {
        Cell::Null => word(0, 0),
        Cell::Bool(v) => word(1, v.into()),
        Cell::Int(v) => word(2, v),
        Cell::Date(v) => word(3, v.into()),
        Cell::Timestamp(v) => word(4, v),
        Cell::Instant(v) => word(5, v),
        Cell::Text(v) if v.len() < 16 => {
            let mut window = [0; 16];
            window[..v.len()].copy_from_slice(v.as_bytes());
            pack_text(&window, v.len())
        }
        _ => LARGE,
    }
}

/// The first `len` bytes of a window. A mask takes them, since a branch on the length would often
/// be guessed wrong.
#[inline(always)]
fn pack_text(window: &[u8; 16], len: usize) -> Packed {
    if len >= 16 {
        return LARGE;
    }
    let bytes = u128::from_le_bytes(*window) & ((1 << (len * 8)) - 1);
    (
        bytes as u64,
        6 << 60 | (len as u64) << 56 | (bytes >> 64) as u64,
    )
}

#[inline(always)]
fn pack_row(column: &Column, row: usize) -> Packed {
    match column.text_window(row) {
        Some((window, len)) => pack_text(window, len),
        None => pack(column.get(row)),
    }
}

impl Dictionary {
    pub fn new(key: Key) -> Self {
        let small = SmallKeys::default();
        let large = HashMap::new();
        Self {
            key,
            codes: vec![],
            small,
            large,
            keys: vec![],
            ends: vec![],
        }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn memory(&self) -> usize {
        let large = if self.large.is_empty() {
            0
        } else {
            self.keys.len() + self.large.len() * 16
        };
        self.small.memory()
            + self.large.allocation_size()
            + large
            + self.keys.capacity()
            + self.ends.capacity() * 8
    }

    pub fn sort_key(&self, code: u32) -> &[u8] {
        let code = code as usize;
        &self.keys[code.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[code]]
    }

    /// Asks the memory for the sort key of a code that comes soon, and for where that of a later
    /// one lies.
    #[inline]
    pub fn prefetch(&self, soon: u32, later: u32) {
        prefetch_index(self.sort_key(soon), 0);
        prefetch_index(&self.ends, later as usize);
    }

    /// Gives each row of a batch its code.
    pub fn encode(&mut self, batch: &Batch, zone: &TimeZone) -> Result<(), String> {
        let column = &batch.columns[self.key.column];
        let mut codes = std::mem::take(&mut self.codes);
        codes.resize(batch.len(), 0);
        match self.key.unit {
            None => self.encode_values(column, &mut codes, zone),
            Some(unit) => {
                let encoded = self.encode_periods(column, unit, &mut codes, zone);
                let name = batch.schema.name(self.key.column);
                encoded.map_err(|value| format!("column {name}: {value} is not a date"))?;
            }
        }
        self.codes = codes;
        Ok(())
    }

    fn encode_values(&mut self, column: &Column, codes: &mut [u32], zone: &TimeZone) {
        let mut packed = [LARGE; AT_ONCE];
        for (first, codes) in (0..).step_by(AT_ONCE).zip(codes.chunks_mut(AT_ONCE)) {
            let packed = &mut packed[..codes.len()];
            for (row, packed) in (first..).zip(&mut *packed) {
                *packed = pack_row(column, row);
            }
            if self.small.get_all(packed, codes) == Found::All {
                continue;
            }
            for (row, code) in (first..).zip(codes) {
                if *code == VACANT {
                    *code = self.code(column.get(row), zone);
                }
            }
        }
    }

    /// Neighbours mostly have the same date, whose period is then worked out once. The error is a
    /// value that is no date.
    fn encode_periods(
        &mut self,
        column: &Column,
        unit: Unit,
        codes: &mut [u32],
        zone: &TimeZone,
    ) -> Result<(), String> {
        let mut last_value = LARGE;
        let mut last_code = VACANT;
        for (row, code) in codes.iter_mut().enumerate() {
            let cell = column.get(row);
            let value = pack(cell);
            if value != last_value || value == LARGE {
                let period = unit.truncate(cell, zone).ok_or_else(|| cell.brief())?;
                last_value = value;
                last_code = self.code(period, zone);
            }
            *code = last_code;
        }
        Ok(())
    }

    fn code(&mut self, cell: Cell<'_>, zone: &TimeZone) -> u32 {
        let digits: Cow<'_, str>;
        let cell = match cell {
            Cell::Int(whole) if self.key.sameness == Sameness::Number => {
                digits = whole.to_string().into();
                Cell::Decimal(&digits)
            }
            Cell::Decimal(spelled) => {
                digits = decimal::canonical(spelled);
                Cell::Decimal(&digits)
            }
            // The hour that the clocks repeat joins its first pass.
            Cell::Instant(time) if self.key.sameness == Sameness::Clock => {
                Cell::Instant(calendar::from_local(calendar::to_local(time, zone), zone))
            }
            Cell::Text(text)
                if self.key.sameness == Sameness::Length
                    && let Some(interval) = Interval::parse(text) =>
            {
                digits = interval.length().to_string().into();
                Cell::Text(&digits)
            }
            // Adding zero turns -0 into 0.
            Cell::Float(value) => Cell::Float(if value.is_nan() {
                f64::NAN
            } else {
                value + 0.0
            }),
            other => other,
        };
        let next = self.ends.len() as u32;
        let start = self.keys.len();
        sortkey::encode(cell, &mut self.keys);
        let code = match pack(cell) {
            LARGE => *self.large.entry_ref(&self.keys[start..]).or_insert(next),
            packed => self.small.get_or_insert(packed, next),
        };
        if code == next {
            self.ends.push(self.keys.len());
        } else {
            self.keys.truncate(start);
        }
        code
    }

    /// Ends the adding, and gives the codes in the order of their values.
    pub fn sorted(&mut self) -> Vec<u32> {
        self.small = SmallKeys::default();
        self.large = HashMap::new();
        let prefix = |code: u32| {
            let key = self.sort_key(code);
            let mut bytes = [0; 16];
            bytes[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
            let number = u128::from_be_bytes(bytes);
            ((number >> 64) as u64, number as u64)
        };
        let mut order: Vec<_> = (0..self.len() as u32)
            .map(|code| (prefix(code), code))
            .collect();
        // As one number, two prefixes are compared with no branch. Few keys need more than that.
        order.sort_unstable_by_key(|&((high, low), _)| u128::from(high) << 64 | u128::from(low));
        for alike in order.chunk_by_mut(|a, b| a.0 == b.0) {
            alike.sort_unstable_by(|a, b| self.sort_key(a.1).cmp(self.sort_key(b.1)));
        }
        order.iter().map(|(_, code)| *code).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn texts_get_the_codes_of_a_plain_map() {
        let check = |texts: Vec<String>| {
            let mut batch = Batch::unnamed(1);
            let mut plain = HashMap::new();
            let mut wanted = Vec::new();
            for text in &texts {
                batch.push_row([Cell::Text(text)]);
                let next = plain.len() as u32;
                wanted.push(*plain.entry(text).or_insert(next));
            }
            let mut dictionary = Dictionary::new(Key {
                column: 0,
                unit: None,
                sameness: Sameness::Value,
            });
            // The second time, every value is known.
            for _ in 0..2 {
                dictionary.encode(&batch, &TimeZone::UTC).unwrap();
                prop_assert_eq!(&dictionary.codes, &wanted);
            }
            Ok(())
        };
        let texts = prop::collection::vec("(a{6}|a{13})?[a\\x00é]{0,3}", 0..400);
        crate::seeded().run(&texts, check).unwrap();
    }
}
