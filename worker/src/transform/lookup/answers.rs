//! What a lookup remembers of its table: for each key, the values of its match.

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use partwise_data::Batch;

/// A key's place in a table that may have to grow, and the allocator's share of its bytes.
pub const BYTES_PER_KEY: usize = 80;
const BYTES_PER_CELL: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    NoMatch,
    /// By its row in `Answers::values`.
    Match(u32),
    SeveralMatches,
}

pub struct Answers {
    by_key: HashMap<Box<[u8]>, Answer>,
    pub values: Batch,
    key_bytes: usize,
}

impl Answers {
    pub fn new(columns: usize, keys: usize) -> Self {
        Self {
            by_key: HashMap::with_capacity(keys),
            values: Batch::unnamed(columns),
            key_bytes: 0,
        }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Answer> {
        self.by_key.get(key).copied()
    }

    pub fn note_no_match(&mut self, key: &[u8]) {
        self.key_bytes += key.len();
        self.by_key.insert(key.into(), Answer::NoMatch);
    }

    /// The match's values are the first cells of a row.
    pub fn note_match(&mut self, key: &[u8], batch: &Batch, row: usize) {
        let answer = match self.by_key.entry_ref(key) {
            EntryRef::Occupied(known) => known.into_mut(),
            EntryRef::Vacant(place) => {
                self.key_bytes += key.len();
                place.insert_with_key(key.into(), Answer::NoMatch)
            }
        };
        if *answer != Answer::NoMatch {
            *answer = Answer::SeveralMatches;
            return;
        }
        *answer = Answer::Match(self.values.len() as u32);
        self.values.push_row(batch.row(row));
    }

    /// With room for what has grown by doubling.
    pub fn bytes(&self) -> usize {
        let cells = self.values.len() * self.values.columns.len();
        let of_keys = self.by_key.len() * BYTES_PER_KEY + self.key_bytes;
        of_keys + cells * BYTES_PER_CELL + 2 * self.values.bytes()
    }
}
