//! Rows that wait in blobs, so that the publish task can write them all at once.

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::Result;
use partwise_data::{Batch, Origin};
use partwise_plan::{Destination, StepPlan};
use partwise_sql::{Fate, Outcome, Writer};

use super::{Output, Routes, RowWriter, Tally};
use crate::row_blobs::blob_of_rows;

/// The stream of the rows of `replace`. Those of a step's totals come after it.
pub const STAGED_ROWS: usize = 0;

/// Gives the whole of each family that has a rejected row that fate.
pub fn reject_families(batch: &Batch, outcome: &mut Outcome) {
    for (row, _) in &outcome.rejected {
        outcome.fates[*row] = Fate::Rejected;
    }
    if outcome.rejected.is_empty() {
        return;
    }
    for family in batch.runs_of(Origin::Family) {
        if outcome.fates[family.clone()].contains(&Fate::Rejected) {
            outcome.fates[family].fill(Fate::Rejected);
        }
    }
}

/// Stands in for the tables during the scan. It finds the values that do not fit, but no broken
/// constraint.
pub struct Staging {
    routes: Routes,
    zone: TimeZone,
}

impl Staging {
    pub fn new(plan: &StepPlan, destinations: &[Destination]) -> Self {
        Self {
            routes: Routes::new(&plan.job, destinations, plan.step().has_free_columns()),
            zone: plan.job.job().zone.clone(),
        }
    }
}

#[async_trait(?Send)]
impl RowWriter for Staging {
    async fn write(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()> {
        let dialect = &*output.dialect()?;
        let mut outcome = Outcome {
            fates: vec![Fate::PassedOver; batch.len()],
            rejected: Vec::new(),
        };
        for route in self.routes.of(batch)?.1 {
            route
                .rows
                .iter()
                .for_each(|&row| outcome.fates[row] = Fate::Written);
            if let Writer::Table(target) = route.writer {
                let shaped = target.shape_fitting(batch, &route.rows, &self.zone, dialect);
                outcome.rejected.extend(shaped.unfit);
            }
        }
        reject_families(batch, &mut outcome);
        let is_taken = |row: &usize| outcome.fates[*row] == Fate::Written;
        let rows: Vec<usize> = (0..batch.len()).filter(is_taken).collect();
        if !rows.is_empty() {
            output
                .save_blob(blob_of_rows(batch, &rows, STAGED_ROWS)?)
                .await?;
        }
        tally.count(batch, outcome)
    }

    async fn flush(&mut self, _: &mut dyn Output) -> Result<()> {
        Ok(())
    }

    /// Only one partition keeps the rows of a table that refers to itself in their order.
    fn keeps_order(&self) -> bool {
        let mut tables = self.routes.destinations.iter().flat_map(|to| &to.table);
        tables.any(|table| !table.references.is_empty())
    }
}
