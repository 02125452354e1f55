//! The two tables on the hot path, which give keys their numbers. Both are laid out so that the
//! cache misses of neighbouring rows overlap, which a general hash map cannot arrange.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};

const VACANT: u32 = u32::MAX;

/// A whole small value, so that a look-up follows no pointer.
pub type Packed = (u64, u64);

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

    #[inline(always)]
    fn find(&self, key: Packed) -> usize {
        let mut at = self.home(key);
        while self.slots[at].0 != key && self.slots[at].1 != VACANT {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    /// Brings the slots of keys that are about to be looked up into the cache, all at once.
    #[inline]
    pub fn warm(&self, keys: &[Option<Packed>]) {
        if self.memory() > 1 << 20 {
            let slots = keys
                .iter()
                .flatten()
                .map(|&key| &self.slots[self.home(key)]);
            std::hint::black_box(
                slots.fold(0, |sum, (key, number)| sum ^ key.0 ^ u64::from(*number)),
            );
        }
    }

    #[inline(always)]
    pub fn get(&self, key: Packed) -> Option<u32> {
        Some(self.slots[self.find(key)].1).filter(|&number| number != VACANT)
    }

    pub fn get_or_insert(&mut self, key: Packed, next: u32) -> u32 {
        if let Some(number) = self.get(key) {
            return number;
        }
        self.len += 1;
        let size = if self.len * 3 > self.slots.len() * 2 {
            self.slots.len() * 2
        } else {
            0
        };
        let old = if size > 0 {
            std::mem::replace(&mut self.slots, vec![((0, 0), VACANT); size])
        } else {
            Vec::new()
        };
        for slot in old
            .into_iter()
            .filter(|slot| slot.1 != VACANT)
            .chain([(key, next)])
        {
            let at = self.find(slot.0);
            self.slots[at] = slot;
        }
        next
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
