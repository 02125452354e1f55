//! Rows for a table that refers to itself, held back because one lacks its parent so far.

use partwise_data::Batch;

/// Beyond these, a parent that has not come counts as missing.
const MOST_ROWS: usize = 500_000;
const MOST_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Waiting {
    /// In the order in which they came. Neighbours have different columns.
    pub batches: Vec<Batch>,
    /// How many rows waited when they were last tried.
    tried_with: usize,
}

impl Waiting {
    pub fn push(&mut self, batch: &Batch) {
        match self.batches.last_mut() {
            Some(last) if last.schema == batch.schema => {
                for row in 0..batch.len() {
                    last.push_from(batch, row);
                }
            }
            _ => self.batches.push(batch.clone()),
        }
    }

    fn rows(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    pub fn is_full(&self) -> bool {
        let size =
            |batch: &Batch| batch.bytes() + batch.len() * batch.columns.len() * size_of::<u128>();
        self.rows() >= MOST_ROWS || self.batches.iter().map(size).sum::<usize>() >= MOST_BYTES
    }

    /// True each time that the rows have doubled, so all the tries cost no more than twice the last.
    pub fn is_worth_a_try(&mut self) -> bool {
        let has_doubled = self.rows() >= 2 * self.tried_with;
        if has_doubled {
            self.tried_with = self.rows();
        }
        has_doubled
    }
}
