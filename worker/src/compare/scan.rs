//! The writer of a comparison's scan.

use async_trait::async_trait;
use partwise_base::{Result, failpoint};
use partwise_data::{Batch, Origin};
use partwise_plan::{Flow, StepPlan};
use partwise_protocol::{MOST_DIFFERENCES, Reject};
use partwise_sql::{Fate, Outcome};

use super::DOUBTFUL_ROWS;
use super::differ::{Differ, Finding, unfit_among};
use super::met::Met;
use crate::row_blobs::blob_of_rows;
use crate::sink::{Output, RowWriter, Tally};

const BLOB_BYTES: usize = 1 << 20;
/// A slot puts off so many refused rows. More are a sign that no later try would help.
const MOST_PUT_OFF: usize = 10_000;

pub struct Comparing {
    differ: Differ,
    mirrors: bool,
    met: Met,
    /// How many rows it has left for the sweep.
    put_off: usize,
    most_reported: usize,
}

/// The rows of the families that have one for which the test holds.
pub fn families_with(batch: &Batch, test: impl Fn(usize) -> bool) -> Vec<usize> {
    let families = batch.runs_of(Origin::Family);
    families
        .filter(|family| family.clone().any(&test))
        .flatten()
        .collect()
}

impl Comparing {
    pub fn new(plan: &StepPlan, flow: &Flow) -> Result<Self> {
        Ok(Self {
            differ: Differ::new(plan, flow)?,
            mirrors: plan.step().mirrors(),
            met: Met::default(),
            put_off: 0,
            most_reported: plan.step().skip_limit as usize + MOST_DIFFERENCES as usize,
        })
    }

    /// A refused row is tried again after the deletes, since an extra row may hold its unique value.
    /// Returns those rows too.
    async fn mirror(
        &mut self,
        batch: &Batch,
        findings: &[Finding],
        output: &mut dyn Output,
    ) -> Result<(Outcome, Vec<usize>)> {
        let room = MOST_PUT_OFF - self.put_off;
        let spare = output.spare_rejects().saturating_add(room);
        let target = output.target().await?;
        let fixing = self
            .differ
            .fix(batch, findings, spare, target, &mut self.met);
        let (mut outcome, refused) = fixing.await?;
        failpoint::reach("after-write")?;
        if refused.len() > room {
            outcome.rejected.extend(refused);
            return Ok((outcome, Vec::new()));
        }
        self.put_off += refused.len();
        let mut is_refused = vec![false; batch.len()];
        refused.iter().for_each(|(row, _)| is_refused[*row] = true);
        let later = families_with(batch, |row| is_refused[row]);
        later
            .iter()
            .for_each(|&row| outcome.fates[row] = Fate::PassedOver);
        Ok((outcome, later))
    }

    /// Returns the rows that need a second look too.
    fn verify(&mut self, batch: &Batch, mut findings: Vec<Finding>) -> (Outcome, Vec<usize>) {
        // So many fill the report by themselves, and more would only fill the store.
        if self.put_off > self.most_reported {
            for (row, finding) in findings.iter_mut().enumerate() {
                if let Some(cause) = self.differ.cause(finding, batch, row) {
                    *finding = Finding::Unfit(cause);
                }
            }
        }
        let outcome = unfit_among(batch, &findings);
        let differs = |row: usize| {
            matches!(findings[row], Finding::Missing | Finding::Different(_))
                && outcome.fates[row] != Fate::Rejected
        };
        let doubtful = families_with(batch, differs);
        self.put_off += doubtful.len();
        (outcome, doubtful)
    }

    async fn save_met(&mut self, output: &mut dyn Output) -> Result<()> {
        match self.met.take_blob() {
            Some(blob) => output.save_blob(blob).await,
            None => Ok(()),
        }
    }
}

#[async_trait(?Send)]
impl RowWriter for Comparing {
    /// A doubtful row counts as filtered, as an equal one does, until the sweep knows better.
    async fn write(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()> {
        let target = output.target().await?;
        let key = &self.differ.key;
        // Two chunks could otherwise each find a key missing, and both insert it.
        if self.mirrors && !key.table.is_unique_by(&key.names()) {
            target
                .lock(&format!("table {}", key.table.identity))
                .await?;
        }
        let findings = self.differ.examine(batch, target, &mut self.met).await?;
        let (outcome, doubtful) = if self.mirrors {
            self.mirror(batch, &findings, output).await?
        } else {
            self.verify(batch, findings)
        };
        if !doubtful.is_empty() {
            output
                .save_blob(blob_of_rows(batch, &doubtful, DOUBTFUL_ROWS)?)
                .await?;
        }
        if self.met.bytes() >= BLOB_BYTES {
            self.save_met(output).await?;
        }
        tally.count(batch, outcome)
    }

    async fn hear_of(&mut self, rejects: &[Reject], output: &mut dyn Output) -> Result<()> {
        self.differ
            .spare(rejects, output.target().await?, &mut self.met)
            .await
    }

    async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        for pin in self
            .differ
            .routes
            .destinations
            .iter()
            .flat_map(|to| &to.pins)
        {
            pin.check(output.target().await?).await?;
        }
        self.save_met(output).await
    }
}
