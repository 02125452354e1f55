//! Rows into tables, inside the chunk's transaction.

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_common::Result;
use partwise_common::database::{Writer, ledger};
use partwise_common::plan::Destination;
use partwise_common::progress::Reject;
use partwise_common::tenure::Tenure;
use partwise_data::Batch;

use super::{Sink, columns_of};

pub struct Tables {
    destinations: Vec<Destination>,
    zone: TimeZone,
    /// The columns that `writers` were bound to. A processor may add more at any time.
    names: Vec<String>,
    writers: Vec<Writer>,
    warned: bool,
}

impl Tables {
    pub fn new(destinations: Vec<Destination>, zone: TimeZone) -> Self {
        Self {
            destinations,
            zone,
            names: Vec::new(),
            writers: Vec::new(),
            warned: false,
        }
    }
}

#[async_trait(?Send)]
impl Sink for Tables {
    async fn write(&mut self, batch: &Batch, tenure: &mut Tenure) -> Result<()> {
        if self.destinations.is_empty() {
            tenure.counts.written += batch.len() as i64;
            return Ok(());
        }
        if self.names != batch.names {
            let columns = columns_of(batch);
            self.writers = self
                .destinations
                .iter()
                .map(|to| to.bind(&columns, &tenure.run.params))
                .collect::<Result<_>>()?;
            self.names.clone_from(&batch.names);
            if tenure.step().has_free_columns()
                && !self.warned
                && let Some(warning) = self
                    .destinations
                    .iter()
                    .find_map(|to| to.mismatch(&columns))
            {
                tenure.store().warn(tenure.held.step, &warning).await?;
                self.warned = true;
            }
        }
        let spare = tenure.spare();
        let dialect = tenure.target()?.dialect();
        if self
            .writers
            .iter()
            .any(|writer| writer.needs_turns(dialect))
        {
            let run = tenure.run.clone();
            let step = tenure.held.step;
            ledger::take_turn(tenure.target()?, &run, step).await?;
        }
        let outcome =
            Writer::write_all(&self.writers, tenure.target()?, batch, &self.zone, spare).await?;
        tenure
            .reject(
                outcome
                    .rejected
                    .iter()
                    .map(|(row, cause)| Reject::of(batch, *row, cause))
                    .collect(),
            )
            .await?;
        tenure.counts.filtered += outcome.ignored.len() as i64;
        tenure.counts.written += outcome.written as i64;
        partwise_common::failpoint::reach("after-write")
    }
}
