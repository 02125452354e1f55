//! Numbers the distinct values of a key, once for all the outputs that group by it.

use std::borrow::Cow;

use hashbrown::HashMap;
use jiff::tz::TimeZone;

use super::numbering::{Packed, SmallKeys};
use super::{Key, Sameness};
use crate::clock::Interval;
use crate::{Batch, Cell, calendar, decimal, sortkey};

/// Rows whose slots are fetched together; few enough to stay in the nearest cache.
const WARMED: usize = 128;

pub struct Dictionary {
    pub key: Key,
    /// The code of each row of the last batch.
    pub codes: Vec<u32>,
    small: SmallKeys,
    large: HashMap<Vec<u8>, u32>,
    /// The sort keys of all codes, end to end.
    keys: Vec<u8>,
    ends: Vec<usize>,
    packed: Vec<Option<Packed>>,
}

#[inline(always)]
fn pack(cell: Cell<'_>) -> Option<Packed> {
    let word = |tag: u64, value: i64| Some((value as u64, tag << 60));
    match cell {
        Cell::Null => word(0, 0),
        Cell::Bool(v) => word(1, v.into()),
        Cell::Int(v) => word(2, v),
        Cell::Date(v) => word(3, v.into()),
        Cell::Timestamp(v) => word(4, v),
        Cell::Instant(v) => word(5, v),
        Cell::Text(v) if v.len() < 16 => {
            // Two loads that overlap cover any length; a copy of unknown length would be a call.
            let bytes = v.as_bytes();
            let (low, high) = match (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
                (Some(first), Some(last)) => {
                    (u64::from_le_bytes(*first), u64::from_le_bytes(*last) >> 8)
                }
                _ => match (bytes.first_chunk::<4>(), bytes.last_chunk::<4>()) {
                    (Some(a), Some(b)) => {
                        (u32::from_le_bytes(*a).into(), u32::from_le_bytes(*b).into())
                    }
                    _ => (bytes.iter().fold(0, |word, &b| word << 8 | u64::from(b)), 0),
                },
            };
            Some((low, 6 << 60 | (bytes.len() as u64) << 56 | high))
        }
        _ => None,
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
            packed: vec![],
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

    pub fn encode(&mut self, batch: &Batch, zone: &TimeZone) -> Result<(), String> {
        let column = &batch.columns[self.key.column];

        let mut packed = std::mem::take(&mut self.packed);
        packed.clear();
        packed.extend((0..batch.len()).map(|row| pack(column.get(row))));
        self.codes.clear();
        let mut last = (None, 0);
        for (row, &input) in packed.iter().enumerate() {
            if row.is_multiple_of(WARMED) {
                self.small
                    .warm(&packed[row..packed.len().min(row + WARMED)]);
            }
            let code = match self.key.unit {
                None => match input.and_then(|input| self.small.get(input)) {
                    Some(code) => code,
                    None => self.code(column.get(row), zone),
                },
                Some(_) if input.is_some() && input == last.0 => last.1,
                Some(unit) => self.code(
                    unit.truncate(column.get(row), zone).ok_or_else(|| {
                        format!(
                            "column {}: {} is not a date",
                            batch.schema.name(self.key.column),
                            column.get(row).brief()
                        )
                    })?,
                    zone,
                ),
            };
            last = (input, code);
            self.codes.push(code);
        }
        self.packed = packed;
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
            Some(packed) => self.small.get_or_insert(packed, next),
            None => *self.large.entry_ref(&self.keys[start..]).or_insert(next),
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
        (self.small, self.large) = Default::default();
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
        order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0)
                .then_with(|| self.sort_key(a.1).cmp(self.sort_key(b.1)))
        });
        order.iter().map(|(_, code)| *code).collect()
    }
}
