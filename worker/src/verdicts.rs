//! Which rows of a batch go on, and how the others count.
//!
//! The rows that a processor has made of one are a family, and count as that one row: it is rejected
//! if any of them is, and filtered only if all of them are.

use partwise_data::{Batch, Origin};
use partwise_expr::Failures;
use partwise_protocol::Reject;

use crate::chunk::Dropped;

pub struct Verdicts {
    /// For each row, whether it goes on unless it is rejected.
    pub kept: Vec<bool>,
    pub failures: Failures,
}

impl Verdicts {
    pub fn keeping_all(batch: &Batch) -> Self {
        Self {
            kept: vec![true; batch.len()],
            failures: Failures::new(),
        }
    }

    pub fn keeping(rows: &[usize], batch: &Batch, failures: Failures) -> Self {
        let mut kept = vec![false; batch.len()];
        for &row in rows {
            kept[row] = true;
        }
        Self { kept, failures }
    }

    /// Returns, for each row, whether it goes on.
    pub fn settle(mut self, batch: &Batch) -> (Vec<bool>, Dropped) {
        let mut dropped = Dropped::default();
        if self.failures.is_empty() && batch.schema.find_origin(Origin::Family).is_none() {
            dropped.filtered = self.kept.iter().filter(|is_kept| !**is_kept).count();
            return (self.kept, dropped);
        }
        for family in batch.runs_of(Origin::Family) {
            if let Some((&row, cause)) = self.failures.range(family.clone()).next() {
                dropped.rejected.push(Reject::of(batch, row, cause));
                self.kept[family].fill(false);
            } else if !self.kept[family].contains(&true) {
                dropped.filtered += 1;
            }
        }
        (self.kept, dropped)
    }

    /// Takes the other rows out of the batch.
    pub fn apply(self, batch: &mut Batch) -> Dropped {
        let (kept, dropped) = self.settle(batch);
        if kept.contains(&false) {
            batch.retain(&kept);
        }
        dropped
    }
}

pub fn all_rows(batch: &Batch) -> Vec<usize> {
    (0..batch.len()).collect()
}
