//! Sums rows in memory, and leaves sorted runs of groups in the store.

use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::{Result, error, failpoint};
use partwise_data::aggregate::{self, Aggregator};
use partwise_data::{Batch, Schema};
use partwise_plan::Aggregate;
use partwise_protocol::Reject;
use partwise_protocol::store::NewBlob;
use partwise_sql::schema;
use tokio::time::Instant;

use super::{Handled, Output, Sink, columns_of};

/// The most work that a crash loses.
const SAVE_EVERY: Duration = Duration::from_secs(30);

pub struct Aggregates {
    /// The names of the columns that `outputs` count from.
    inputs: Vec<String>,
    outputs: Vec<aggregate::Output>,
    zone: TimeZone,
    most_bytes: usize,
    aggregator: Option<Aggregator>,
    /// Sorted runs saved since the last commit.
    spills: i64,
    oldest_row: Option<Instant>,
}

impl Aggregates {
    pub fn new(inputs: &[String], aggregates: &[Aggregate], zone: TimeZone, memory: usize) -> Self {
        Self {
            inputs: inputs.to_vec(),
            outputs: aggregates
                .iter()
                .map(|aggregate| aggregate.output.clone())
                .collect(),
            zone,
            // Growing the tables, and then sorting them, each take as much again.
            most_bytes: memory / 3,
            aggregator: None,
            spills: 0,
            oldest_row: None,
        }
    }

    /// Later batches may have more columns, but these keep their places.
    fn aggregator_for(&self, schema: &Schema) -> Result<Aggregator> {
        let columns = columns_of(schema);
        let place = |input: &usize| {
            schema::find(&columns, &self.inputs[*input], "what the processors give")
        };
        let mut outputs = self.outputs.clone();
        for output in &mut outputs {
            for key in &mut output.keys {
                key.column = place(&key.column)?;
            }
            for function in &mut output.functions {
                *function = function.try_map(place)?;
            }
        }
        Ok(Aggregator::new(&outputs, self.zone.clone()))
    }

    async fn spill(&mut self, output: &mut dyn Output) -> Result<()> {
        for (stream, block) in self.aggregator.iter_mut().flat_map(Aggregator::drain) {
            let (bytes, summary) = block.finish();
            output
                .save_blob(NewBlob {
                    stream,
                    spill: self.spills,
                    bytes,
                    summary,
                })
                .await?;
        }
        self.spills += 1;
        failpoint::reach("after-partials")
    }
}

#[async_trait(?Send)]
impl Sink for Aggregates {
    async fn write(&mut self, batch: &Batch, output: &mut dyn Output) -> Result<Handled> {
        self.oldest_row.get_or_insert_with(Instant::now);
        let aggregator = match self.aggregator.take() {
            Some(aggregator) => aggregator,
            None => self.aggregator_for(&batch.schema)?,
        };
        let aggregator = self.aggregator.insert(aggregator);

        let mut handled = Handled::default();
        let unfit = aggregator.unfit_rows(batch);
        let added = if unfit.is_empty() {
            aggregator.add(batch)
        } else {
            let rejects = unfit
                .iter()
                .map(|(row, cause)| Reject::of(batch, *row, cause));
            handled.dropped.rejected = rejects.collect();
            let rows: Vec<usize> = (0..batch.len())
                .filter(|row| !unfit.contains_key(row))
                .collect();
            let columns: Vec<usize> = (0..batch.schema.visible).collect();
            aggregator.add(&batch.select(&rows, &columns))
        };
        added.map_err(|why| error!(Permanent, "{why}"))?;
        handled.aggregated = batch.len() - unfit.len();
        if aggregator.memory() > self.most_bytes {
            self.spill(output).await?;
        }
        Ok(handled)
    }

    async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        self.spill(output).await?;
        self.spills = 0;
        self.oldest_row = None;
        Ok(())
    }

    fn is_due(&self) -> bool {
        self.oldest_row
            .is_some_and(|time| time.elapsed() >= SAVE_EVERY)
    }
}

#[cfg(test)]
mod tests {
    use partwise_data::Cell;

    use crate::testing::{Bench, batch};

    const TABLES: &str = "CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER)";
    const SUMS: &str = "read = { table = 'source' }
                        write = { file = 'a.csv', group_by = 'id', aggregate = { n = 'sum(n)' } }";

    #[tokio::test]
    async fn sums_stay_in_memory_until_the_flush() {
        let mut bench = Bench::new(TABLES, SUMS).await;
        let mut sink = bench.sink();
        let mut rows = batch(&["id", "n"], &[&[1, 10], &[2, 20], &[1, 30]]);
        rows.push_row([Cell::Int(3), Cell::Text("many")]);
        let handled = sink.write(&rows, &mut bench.output).await.unwrap();
        assert_eq!(handled.aggregated, 3);
        assert_eq!(handled.dropped.rejected[0].place, "id = 3");
        assert!(!sink.is_due() && bench.output.blobs.is_empty());

        sink.flush(&mut bench.output).await.unwrap();
        let groups: Vec<u64> = bench
            .output
            .blobs
            .iter()
            .map(|blob| blob.summary.groups)
            .collect();
        assert_eq!(groups, [2]);
    }

    #[tokio::test]
    async fn each_spill_under_pressure_is_a_sorted_run_of_its_own() {
        let mut bench = Bench::new(TABLES, SUMS).await;
        let mut sink = bench.sink_with_memory(1);
        for _ in 0..2 {
            sink.write(&batch(&["id", "n"], &[&[1, 10]]), &mut bench.output)
                .await
                .unwrap();
        }
        let spills: Vec<i64> = bench.output.blobs.iter().map(|blob| blob.spill).collect();
        assert_eq!(spills, [0, 1]);
    }
}
