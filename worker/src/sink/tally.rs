//! Counts what the row writers have made of each row, and sums the rows that are left.

use partwise_base::Result;
use partwise_data::{Batch, Origin};
use partwise_protocol::Reject;
use partwise_sql::{Fate, Outcome};

use super::aggregates::Aggregates;
use super::{Handled, Moved};

pub struct Tally {
    pub(super) totals: Option<Aggregates>,
    /// Since the sink last reported.
    pub(super) handled: Handled,
    pub(super) moved: Option<Moved>,
}

impl Tally {
    pub(super) fn new(totals: Option<Aggregates>) -> Self {
        Self {
            totals,
            handled: Handled::default(),
            moved: None,
        }
    }

    pub(super) fn count_without_writers(&mut self, batch: &Batch) -> Result<()> {
        let fate = match &mut self.totals {
            // The usual way of a large job, which needs no look at each row.
            Some(totals) if totals.takes_batches_whole() => {
                self.handled.aggregated += batch.len();
                return totals.add_whole(batch);
            }
            Some(_) => Fate::PassedOver,
            // With no writer at all, a row's processors are all that was wanted of it.
            None => Fate::Written,
        };
        let outcome = Outcome {
            fates: vec![fate; batch.len()],
            rejected: Vec::new(),
        };
        self.count(batch, outcome)
    }

    pub fn count(&mut self, batch: &Batch, outcome: Outcome) -> Result<()> {
        let Outcome { fates, rejected } = outcome;
        if let Some(moved) = &mut self.moved {
            moved.note(batch, &fates);
        }
        let causes: partwise_expr::Failures = rejected.into_iter().collect();
        let mut to_sum = Vec::new();
        let has_totals = self.totals.is_some();
        for family in batch.runs_of(Origin::Family) {
            let fates = &fates[family.clone()];
            if fates.contains(&Fate::Rejected) {
                let cause = causes.range(family).next();
                let reject = cause.map(|(&row, cause)| Reject::of(batch, row, cause));
                self.handled.dropped.rejected.extend(reject);
                continue;
            }
            // It counts as nothing, so that the step could never complete without it.
            if fates.contains(&Fate::Untried) {
                continue;
            }
            let is_written = fates.contains(&Fate::Written);
            let mut is_summed = false;
            if let Some(totals) = &self.totals {
                for (row, fate) in family.zip(fates) {
                    if matches!(fate, Fate::Written | Fate::PassedOver) && totals.takes(batch, row)
                    {
                        to_sum.push(row);
                        is_summed = true;
                    }
                }
            }
            let is_used = is_written || is_summed;
            self.handled.written += usize::from(is_written);
            self.handled.aggregated += usize::from(is_used && has_totals);
            self.handled.dropped.filtered += usize::from(!is_used);
        }
        match &mut self.totals {
            Some(totals) => totals.add(batch, &to_sum),
            None => Ok(()),
        }
    }
}
