//! Sums rows in memory, and leaves sorted runs in the store.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_common::database::schema;
use partwise_common::progress::Reject;
use partwise_common::tenure::Tenure;
use partwise_common::{Result, error, failpoint};
use partwise_data::Batch;
use partwise_data::aggregate::{Aggregator, Key, Output};

use super::{Sink, columns_of};

/// The most work that a crash loses.
const SAVE_EVERY: Duration = Duration::from_secs(30);

pub struct Aggregates {
    inputs: Vec<String>,
    outputs: Vec<Output>,
    zone: TimeZone,
    /// Sorting and encoding a table takes as much again as the table.
    most_bytes: usize,
    aggregator: Option<Aggregator>,
    /// Runs saved since the last commit.
    spills: i64,
    since: Option<Instant>,
}

impl Aggregates {
    pub fn new(inputs: Vec<String>, outputs: Vec<Output>, zone: TimeZone, memory: usize) -> Self {
        Self {
            inputs,
            outputs,
            zone,
            most_bytes: memory / 3,
            aggregator: None,
            spills: 0,
            since: None,
        }
    }

    fn aggregator_for(&self, batch: &Batch) -> Result<Aggregator> {
        let columns = columns_of(batch);
        let place = |input: &usize| {
            schema::column(&columns, &self.inputs[*input], "what the processors give")?;
            Ok(batch.position(&self.inputs[*input]).unwrap_or_default())
        };
        let placed = |output: &Output| {
            let keys = output
                .keys
                .iter()
                .map(|key| {
                    Ok(Key {
                        column: place(&key.column)?,
                        unit: key.unit,
                    })
                })
                .collect::<Result<_>>()?;
            Ok(Output {
                keys,
                functions: output
                    .functions
                    .iter()
                    .map(|function| function.try_map(place))
                    .collect::<Result<_>>()?,
            })
        };
        Ok(Aggregator::new(
            &self
                .outputs
                .iter()
                .map(placed)
                .collect::<Result<Vec<_>>>()?,
            self.zone.clone(),
        ))
    }

    async fn spill(&mut self, tenure: &Tenure) -> Result<()> {
        for (stream, block) in self.aggregator.iter_mut().flat_map(Aggregator::drain) {
            tenure
                .store()
                .save_partial(&tenure.held, self.spills, stream, &block)
                .await?;
        }
        self.spills += 1;
        failpoint::reach("after-partials")
    }
}

#[async_trait(?Send)]
impl Sink for Aggregates {
    async fn write(&mut self, batch: &Batch, tenure: &mut Tenure) -> Result<()> {
        self.since.get_or_insert_with(Instant::now);
        let aggregator = match self.aggregator.take() {
            Some(aggregator) => aggregator,
            None => self.aggregator_for(batch)?,
        };
        let aggregator = self.aggregator.insert(aggregator);
        let unfit = aggregator.unfit_rows(batch);
        let mut fit = None;
        if !unfit.is_empty() {
            tenure
                .reject(
                    unfit
                        .iter()
                        .map(|(row, cause)| Reject::of(batch, *row, cause))
                        .collect(),
                )
                .await?;
            let fit = fit.insert(Batch::new(batch.names.clone()));
            (0..batch.len())
                .filter(|row| !unfit.contains_key(row))
                .for_each(|row| fit.push_row(batch.row(row)));
        }
        let batch = fit.as_ref().unwrap_or(batch);
        aggregator
            .add(batch)
            .map_err(|why| error!(Permanent, "{why}"))?;
        tenure.counts.aggregated += batch.len() as i64;
        if aggregator.memory() > self.most_bytes {
            self.spill(tenure).await
        } else {
            Ok(())
        }
    }

    async fn end_chunk(&mut self, tenure: &mut Tenure, must: bool) -> Result<bool> {
        let due = must
            || self.spills > 0
            || self
                .since
                .is_some_and(|since| since.elapsed() >= SAVE_EVERY);
        if due {
            self.spill(tenure).await?;
            self.spills = 0;
            self.since = None;
        }
        Ok(due)
    }
}
