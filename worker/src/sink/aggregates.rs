//! Sums rows in memory, and leaves sorted runs of groups in the store.

use std::time::Duration;

use jiff::tz::TimeZone;
use partwise_base::{Result, error, failpoint};
use partwise_data::aggregate::{self, Aggregator};
use partwise_data::{Batch, Schema};
use partwise_expr::Failures;
use partwise_plan::{Flow, StepPlan};
use partwise_protocol::store::NewBlob;
use partwise_sql::schema;
use tokio::time::Instant;

use super::{Output, columns_of, is_taken, taken_rows};

/// The most work that a crash loses.
const SAVE_EVERY: Duration = Duration::from_secs(30);

/// The aggregates that take the same rows, and so share the work on their keys.
struct Part {
    /// Their `if`, by its place among the derived columns.
    condition: Option<usize>,
    outputs: Vec<aggregate::Output>,
    /// For each of the aggregator's streams, its number in the step.
    streams: Vec<usize>,
    aggregator: Aggregator,
}

pub struct Aggregates {
    /// What the outputs count their columns in: each a name, or a place among the derived columns.
    inputs: Vec<(String, Option<usize>)>,
    parts: Vec<Part>,
    feeding: Feeding,
    zone: TimeZone,
    most_bytes: usize,
    /// Sorted runs saved since the last commit.
    spills: i64,
    oldest_row: Option<Instant>,
}

/// Which columns the aggregators are given.
#[derive(Clone, Copy, PartialEq)]
enum Feeding {
    /// A copy of the inputs, for the rows that each takes.
    Inputs,
    /// The batches themselves, since every row is summed and the columns never move. The
    /// aggregators are pointed to their places when the first has come.
    Batches { is_known: bool },
}

impl Aggregates {
    pub fn new(plan: &StepPlan, flow: &Flow, memory: usize) -> Self {
        let zone = plan.job.job().zone.clone();
        let mut conditions: Vec<_> = flow.aggregates.iter().map(|it| it.to.condition).collect();
        conditions.sort_unstable();
        conditions.dedup();
        let step = plan.step();
        let feeding = match conditions[..] {
            [None] if step.only_aggregates() && !step.has_free_columns() => {
                Feeding::Batches { is_known: false }
            }
            _ => Feeding::Inputs,
        };
        let part = |condition| {
            let own = || {
                flow.aggregates
                    .iter()
                    .filter(move |it| it.to.condition == condition)
            };
            let outputs: Vec<_> = own().map(|it| it.output.clone()).collect();
            Part {
                condition,
                streams: own().flat_map(|it| it.streams()).collect(),
                aggregator: Aggregator::new(&outputs, zone.clone()),
                outputs,
            }
        };
        let inputs = flow.aggregate_inputs.iter();
        Self {
            inputs: inputs
                .map(|it| (it.column.name.clone(), it.derived))
                .collect(),
            parts: conditions.into_iter().map(part).collect(),
            feeding,
            zone,
            // Growing the tables, and then sorting them, each take as much again.
            most_bytes: memory / 3,
            spills: 0,
            oldest_row: None,
        }
    }

    fn positions(&self, schema: &Schema) -> Result<Vec<usize>> {
        let columns = columns_of(schema);
        let position = |(name, derived): &(String, Option<usize>)| match derived {
            Some(index) => Ok(schema.derived(*index)),
            None => schema::find(&columns, name, "what the processors give"),
        };
        self.inputs.iter().map(position).collect()
    }

    fn inputs_of(&self, batch: &Batch, rows: &[usize]) -> Result<Batch> {
        Ok(batch.select(rows, &self.positions(&batch.schema)?))
    }

    /// The one aggregator that takes the batches themselves.
    fn aggregator_of_batches(&mut self, schema: &Schema) -> Result<&mut Aggregator> {
        if self.feeding == (Feeding::Batches { is_known: false }) {
            let positions = self.positions(schema)?;
            let part = &mut self.parts[0];
            for output in &mut part.outputs {
                for key in &mut output.keys {
                    key.column = positions[key.column];
                }
                for function in &mut output.functions {
                    *function = function.try_map(|input| Result::<_>::Ok(positions[*input]))?;
                }
            }
            part.aggregator = Aggregator::new(&part.outputs, self.zone.clone());
            self.feeding = Feeding::Batches { is_known: true };
        }
        Ok(&mut self.parts[0].aggregator)
    }

    pub fn takes_batches_whole(&self) -> bool {
        self.feeding != Feeding::Inputs
    }

    /// Whether any aggregate's `if` is true of a row.
    pub fn takes(&self, batch: &Batch, row: usize) -> bool {
        self.parts
            .iter()
            .any(|part| is_taken(part.condition, batch, row))
    }

    /// The rows that cannot be summed, each with the cause.
    pub fn unfit_rows(&mut self, batch: &Batch) -> Result<Failures> {
        if self.takes_batches_whole() {
            return Ok(self.aggregator_of_batches(&batch.schema)?.unfit_rows(batch));
        }
        let mut failures = Failures::new();
        for part in &self.parts {
            let rows = taken_rows(part.condition, batch);
            if !rows.is_empty() {
                let unfit = part.aggregator.unfit_rows(&self.inputs_of(batch, &rows)?);
                failures.extend(unfit.into_iter().map(|(index, cause)| (rows[index], cause)));
            }
        }
        Ok(failures)
    }

    pub fn add_whole(&mut self, batch: &Batch) -> Result<()> {
        self.oldest_row.get_or_insert_with(Instant::now);
        let added = self.aggregator_of_batches(&batch.schema)?.add(batch);
        added.map_err(|why| error!(Permanent, "{why}"))
    }

    /// Adds some rows to each aggregate whose `if` is true of them.
    pub fn add(&mut self, batch: &Batch, rows: &[usize]) -> Result<()> {
        self.oldest_row.get_or_insert_with(Instant::now);
        for index in 0..self.parts.len() {
            let mut rows = rows.to_vec();
            rows.retain(|&row| is_taken(self.parts[index].condition, batch, row));
            if !rows.is_empty() {
                let inputs = self.inputs_of(batch, &rows)?;
                let added = self.parts[index].aggregator.add(&inputs);
                added.map_err(|why| error!(Permanent, "{why}"))?;
            }
        }
        Ok(())
    }

    async fn spill(&mut self, output: &mut dyn Output) -> Result<()> {
        for part in &mut self.parts {
            for (stream, block) in part.aggregator.drain() {
                let (bytes, summary) = block.finish();
                let blob = NewBlob {
                    stream: part.streams[stream],
                    spill: self.spills,
                    bytes,
                    summary,
                };
                output.save_blob(blob).await?;
            }
        }
        self.spills += 1;
        failpoint::reach("after-partials")
    }

    pub async fn spill_if_full(&mut self, output: &mut dyn Output) -> Result<()> {
        let held: usize = self.parts.iter().map(|part| part.aggregator.memory()).sum();
        if held > self.most_bytes {
            self.spill(output).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        self.spill(output).await?;
        self.spills = 0;
        self.oldest_row = None;
        Ok(())
    }

    pub fn is_due(&self) -> bool {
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
