//! Holds back the last rows of a batch while the next may begin with the same partition key.

use partwise_base::{Result, bail};
use partwise_data::{Batch, Origin};
use partwise_protocol::Reject;

const MOST_ROWS: usize = 1_000_000;
const MOST_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct LastTie(Option<Batch>);

impl LastTie {
    /// Returns the rows whose ties are whole, if there are any.
    pub fn push(&mut self, batch: &Batch) -> Result<Option<Batch>> {
        let (Some(ranks), Some(last)) = (
            batch.schema.find_origin(Origin::Tie),
            batch.runs_of(Origin::Tie).last(),
        ) else {
            return Ok(None);
        };
        let empty = || Batch::new(batch.schema.clone());
        let held = self.0.get_or_insert_with(empty);
        let rank = batch.columns[ranks].get(last.start);
        let goes_on = held.is_empty() || !rank.is_null() && held.columns[ranks].get(0) == rank;
        let mut whole = None;
        if last.start > 0 || !goes_on {
            (0..last.start).for_each(|row| held.push_from(batch, row));
            whole = Some(std::mem::replace(held, empty()));
        }
        last.for_each(|row| held.push_from(batch, row));
        if held.len() > MOST_ROWS || held.bytes() > MOST_BYTES {
            bail!(
                Permanent,
                "more than {MOST_ROWS} rows or 256 MB share the partition key of {}, and a program \
                 must get them in one batch; partition by a finer key",
                Reject::of(held, 0, "").place
            );
        }
        Ok(whole)
    }

    /// A source stops only between two keys.
    pub fn finish(&mut self) -> Option<Batch> {
        self.0.take()
    }
}
