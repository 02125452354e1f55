//! The two tables on the hot path, which give keys their numbers. Both are laid out so that the
//! cache misses of neighbouring rows overlap, which a general hash map cannot arrange.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use prefetch_index::prefetch_index;

pub const VACANT: u32 = u32::MAX;
/// Keys whose slots are fetched together; few enough to stay in the nearest cache.
pub const AT_ONCE: usize = 128;
/// A table up to this size stays in a near cache.
const CACHED_BYTES: usize = 1 << 20;

/// A whole small value, so that a look-up follows no pointer.
pub type Packed = (u64, u64);

#[derive(PartialEq)]
pub enum Found {
    All,
    NotAll,
}

/// Open addressing, at most two thirds full.
pub struct SmallKeys {
    slots: Vec<(Packed, u32)>,
    len: usize,
    hasher: DefaultHashBuilder,
}

impl Default for SmallKeys {
    fn default() -> Self {
        Self {
            slots: vec![((0, 0), VACANT); 16],
            len: 0,
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl SmallKeys {
    pub fn memory(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    #[inline(always)]
    fn home(&self, (low, high): Packed) -> usize {
        self.hasher
            .hash_one(u128::from(high) << 64 | u128::from(low)) as usize
            & (self.slots.len() - 1)
    }

    /// The slot that has a key, or the vacant one where it belongs.
    #[inline(always)]
    fn find(&self, key: Packed, home: usize) -> usize {
        let mut at = home;
        while self.slots[at].0 != key && self.slots[at].1 != VACANT {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    /// Looks up `AT_ONCE` keys or fewer. One that has no number gets `VACANT`.
    pub fn get_all(&self, keys: &[Packed], numbers: &mut [u32]) -> Found {
        let mut homes = [0; AT_ONCE];
        let homes = &mut homes[..keys.len()];
        for (home, key) in homes.iter_mut().zip(keys) {
            *home = self.home(*key);
            // The next slot too, since this one may reach into its line, or hold another key.
            prefetch_index(&self.slots, *home);
            prefetch_index(&self.slots, *home + 1);
        }
        // No branch here depends on a slot, so all of them are fetched at once. A key that is not
        // at home is noted, and looked for afterwards.
        let mut strays = [0; AT_ONCE + 1];
        let mut stray_count = 0;
        for (index, (key, number)) in keys.iter().zip(&mut *numbers).enumerate() {
            let (found, its_number) = self.slots[homes[index]];
            *number = its_number;
            strays[stray_count] = index;
            let differs = (found.0 ^ key.0) | (found.1 ^ key.1) != 0;
            stray_count += usize::from(differs | (its_number == VACANT));
        }
        let mut found = Found::All;
        for &index in &strays[..stray_count] {
            numbers[index] = self.slots[self.find(keys[index], homes[index])].1;
            if numbers[index] == VACANT {
                found = Found::NotAll;
            }
        }
        found
    }

    pub fn get_or_insert(&mut self, key: Packed, next: u32) -> u32 {
        let at = self.find(key, self.home(key));
        if self.slots[at].1 != VACANT {
            return self.slots[at].1;
        }
        self.slots[at] = (key, next);
        self.len += 1;
        // While room is cheap, more of it keeps nearly every key at home.
        let is_crowded = if self.memory() * 2 <= CACHED_BYTES {
            self.len * 8 > self.slots.len()
        } else {
            self.len * 3 > self.slots.len() * 2
        };
        if is_crowded {
            self.grow();
        }
        next
    }

    fn grow(&mut self) {
        let larger = vec![((0, 0), VACANT); self.slots.len() * 2];
        for (key, number) in std::mem::replace(&mut self.slots, larger) {
            if number != VACANT {
                let at = self.find(key, self.home(key));
                self.slots[at] = (key, number);
            }
        }
    }
}

/// Numbers each pair of a group so far and the code of one more key.
#[derive(Default)]
pub struct Pairs {
    pub pairs: Vec<(u32, u32)>,
    /// While most pairs occur: a row for each group, `1 << shift` codes wide.
    grid: Vec<u32>,
    shift: u32,
    /// Otherwise.
    sparse: Option<HashMap<(u32, u32), u32>>,
}

impl Pairs {
    pub fn memory(&self) -> usize {
        self.sparse.as_ref().map_or(0, HashMap::allocation_size)
            + self.grid.capacity() * 4
            + self.pairs.capacity() * 8
    }

    /// Ends the numbering, and keeps the pairs.
    pub fn close(&mut self) {
        self.grid = Vec::new();
        self.sparse = None;
    }

    fn make_room(&mut self, groups: usize, codes: usize, rows: usize) {
        let shift = codes.next_power_of_two().trailing_zeros();
        // Two thresholds, so that it does not swing between the forms.
        let cells_per_pair = if self.sparse.is_some() { 8 } else { 16 };
        if groups << shift > (self.pairs.len() + rows) * cells_per_pair {
            self.grid = Vec::new();
            self.sparse
                .get_or_insert_with(|| self.pairs.iter().copied().zip(0..).collect());
        } else if self.sparse.take().is_some() || shift > self.shift {
            self.grid = vec![VACANT; groups << shift];
            self.shift = shift;
            for (&(group, code), number) in self.pairs.iter().zip(0..) {
                self.grid[(group as usize) << shift | code as usize] = number;
            }
        } else {
            self.grid.resize(groups << shift, VACANT);
        }
    }

    /// Replaces each row's group with its pair's number. Each slice comes with how many numbers
    /// there are.
    pub fn number(
        &mut self,
        (rows, groups): (&mut [u32], usize),
        (row_codes, codes): (&[u32], usize),
    ) {
        self.make_room(groups, codes, rows.len());
        for (group, &code) in rows.iter_mut().zip(row_codes) {
            let number = match &mut self.sparse {
                Some(numbers) => numbers.entry((*group, code)).or_insert(VACANT),
                None => &mut self.grid[(*group as usize) << self.shift | code as usize],
            };
            if *number == VACANT {
                *number = self.pairs.len() as u32;
                self.pairs.push((*group, code));
            }
            *group = *number;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn numbers_are_those_of_a_plain_map() {
        let check = |(rows, spread): (Vec<(u32, u32)>, u32)| {
            let mut plain = HashMap::new();
            let mut small = SmallKeys::default();
            let mut pairs = Pairs::default();
            for (batch, limit) in rows.chunks(20).zip(1..) {
                // Both counts grow, so the grid is widened, and with a wide spread given up.
                let most = limit * spread;
                let (mut groups, codes): (Vec<u32>, Vec<u32>) =
                    batch.iter().map(|(a, b)| (a % most, b % limit)).unzip();
                let keys: Vec<Packed> = groups
                    .iter()
                    .zip(&codes)
                    .map(|(&a, &b)| (a.into(), b.into()))
                    .collect();
                pairs.number((&mut groups, most as usize), (&codes, limit as usize));
                for (key, group) in keys.into_iter().zip(groups) {
                    let next = plain.len() as u32;
                    let wanted = *plain.entry(key).or_insert(next);
                    prop_assert_eq!((small.get_or_insert(key, next), group), (wanted, wanted));
                }
            }
            Ok(())
        };
        crate::seeded()
            .run(
                &(prop::collection::vec((0..60u32, 0..9u32), 0..300), 1..40u32),
                check,
            )
            .unwrap();
    }
}
