//! Rows that wait in blobs, for a later task to write or to look at again.

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::{Error, Result, error};
use partwise_data::aggregate::Summary;
use partwise_data::{Batch, Origin, sortkey};
use partwise_plan::{Destination, StepPlan};
use partwise_protocol::store::NewBlob;
use partwise_sql::{Fate, Outcome, Writer};

use super::{Output, Routes, RowWriter, Tally};

/// The stream of the rows of `replace`. Those of a step's totals come after it.
pub const STAGED_ROWS: usize = 0;
/// The first byte of a blob. Then come its schema's length, its schema, and its rows.
const TAG: u8 = 5;
/// Stands for a cell that a program has left out. No encoded cell begins with it.
const ABSENT: u8 = u8::MAX;

/// Some rows with all their hidden columns, so that they can go on as if they had just been read.
pub fn blob_of_rows(batch: &Batch, rows: &[usize], stream: usize) -> Result<NewBlob> {
    let schema = serde_json::to_vec(&batch.schema)?;
    let mut bytes = [&[TAG][..], &(schema.len() as u32).to_be_bytes(), &schema].concat();
    for &row in rows {
        for column in &batch.columns {
            match column.is_absent(row) {
                true => bytes.push(ABSENT),
                false => sortkey::encode(column.get(row), &mut bytes),
            }
        }
    }
    Ok(NewBlob {
        stream,
        spill: 0,
        bytes,
        summary: Summary::default(),
    })
}

pub fn foreign_blob() -> Error {
    error!(
        Permanent,
        "a partial result is not of this step's kind; start over with --fresh"
    )
}

pub fn rows_of_blob(blob: &[u8]) -> Result<Batch> {
    let split = || {
        let (length, rest) = blob.strip_prefix(&[TAG])?.split_first_chunk()?;
        rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    };
    let (schema, mut cells) = split().ok_or_else(foreign_blob)?;
    let mut batch = Batch::new(serde_json::from_slice(schema)?);
    while !cells.is_empty() {
        for column in &mut batch.columns {
            match cells.strip_prefix(&[ABSENT]) {
                Some(rest) => {
                    column.push_absent();
                    cells = rest;
                }
                None => sortkey::decode(&mut cells, column).ok_or_else(foreign_blob)?,
            }
        }
        batch.end_row();
    }
    Ok(batch)
}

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
