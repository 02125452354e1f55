//! Rows into tables, inside the chunk's transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::{Result, failpoint};
use partwise_data::{Batch, Schema};
use partwise_job::Mode;
use partwise_plan::{BoundJob, Destination, StepPlan};
use partwise_protocol::Reject;
use partwise_sql::{Database, Dialect, Writer};

use super::{Handled, Output, Sink, columns_of};

pub struct Tables {
    job: Arc<BoundJob>,
    destinations: Vec<Destination>,
    /// Whether a processor may leave a column out of some rows, or add one that has no place.
    has_free_columns: bool,
    has_warned: bool,
    /// What the writers are bound to. A processor may change the columns at any time.
    schema: Schema,
    writers: Vec<Writer>,
    tables_to_lock: BTreeSet<String>,
    has_open_writes: bool,
}

/// The tables that two transactions must not write to at once, in this job or any other. Each
/// would miss the other's new rows: both would insert the same key, or neither would delete them.
pub fn tables_to_lock(to: &Destination, writer: &Writer, dialect: &dyn Dialect) -> Vec<String> {
    let changes = writer.changes().into_iter();
    let unsafe_ones = changes.filter(|change| to.mode() == Mode::Replace || change.races(dialect));
    unsafe_ones
        .map(|change| format!("table {}", change.table.identity))
        .collect()
}

/// In order of name, so that two transactions cannot each wait for the other.
pub async fn lock_tables(target: &mut Database, tables: &BTreeSet<String>) -> Result<()> {
    for name in tables {
        target.lock(name).await?;
    }
    Ok(())
}

impl Tables {
    pub fn for_rows(plan: &StepPlan, destinations: &[Destination]) -> Self {
        Self {
            job: plan.job.clone(),
            destinations: destinations.to_vec(),
            has_free_columns: plan.step().has_free_columns(),
            has_warned: false,
            schema: Schema::default(),
            writers: Vec::new(),
            tables_to_lock: BTreeSet::new(),
            has_open_writes: false,
        }
    }

    pub fn for_groups(plan: &StepPlan, to: &Destination) -> Self {
        Self {
            has_free_columns: false,
            ..Self::for_rows(plan, std::slice::from_ref(to))
        }
    }

    async fn bind(&mut self, schema: &Schema, output: &mut dyn Output) -> Result<()> {
        let columns = columns_of(schema);
        let dialect = output.target().await?.dialect();
        self.writers.clear();
        self.tables_to_lock.clear();
        for to in &self.destinations {
            let writer = to.bind(&columns, &self.job.params)?;
            self.tables_to_lock
                .extend(tables_to_lock(to, &writer, &*dialect));
            self.writers.push(writer);
        }
        self.schema = schema.clone();
        if self.has_free_columns
            && !self.has_warned
            && let Some(warning) = self
                .destinations
                .iter()
                .find_map(|to| to.mismatch(&columns))
        {
            output.warn(&warning).await?;
            self.has_warned = true;
        }
        Ok(())
    }

    /// For rows that all have the same columns.
    async fn write_alike(
        &mut self,
        batch: &Batch,
        output: &mut dyn Output,
        handled: &mut Handled,
    ) -> Result<()> {
        if self.writers.is_empty() || self.schema != batch.schema {
            self.bind(&batch.schema, output).await?;
        }
        let Some(spare) = output
            .spare_rejects()
            .checked_sub(handled.dropped.rejected.len())
        else {
            // The chunk cannot commit any more.
            return Ok(());
        };
        let target = output.target().await?;
        lock_tables(target, &self.tables_to_lock).await?;
        self.has_open_writes = true;
        let zone = &self.job.job().zone;
        let outcome = Writer::write_all(&self.writers, target, batch, zone, spare).await?;
        handled.written += outcome.written;
        handled.dropped.filtered += outcome.ignored.len();
        for (row, cause) in &outcome.rejected {
            handled
                .dropped
                .rejected
                .push(Reject::of(batch, *row, cause));
        }
        Ok(())
    }

    /// A table's column that a row lacks keeps its value or its default, so only rows with the same
    /// columns can share a statement. Returns each run of such rows, with those columns.
    fn alike_rows(&self, batch: &Batch) -> Vec<(Vec<usize>, Vec<usize>)> {
        let present = |row: usize| -> Vec<usize> {
            (0..batch.schema.visible)
                .filter(|&at| !batch.columns[at].is_absent(row))
                .collect()
        };
        let mut rows: Vec<_> = (0..batch.len()).map(|row| (present(row), row)).collect();
        let only_inserts = |to: &Destination| to.table.is_some() && to.mode() == Mode::Insert;
        if self.destinations.iter().all(only_inserts) {
            rows.sort();
        }
        let runs = rows.chunk_by(|a, b| a.0 == b.0);
        runs.map(|run| (run.iter().map(|(_, row)| *row).collect(), run[0].0.clone()))
            .collect()
    }
}

#[async_trait(?Send)]
impl Sink for Tables {
    async fn write(&mut self, batch: &Batch, output: &mut dyn Output) -> Result<Handled> {
        let mut handled = Handled::default();
        if self.destinations.is_empty() {
            handled.written = batch.len();
            return Ok(handled);
        }
        if self.has_free_columns && self.destinations.iter().any(|to| to.table.is_some()) {
            for (rows, columns) in self.alike_rows(batch) {
                self.write_alike(&batch.select(&rows, &columns), output, &mut handled)
                    .await?;
            }
        } else {
            self.write_alike(batch, output, &mut handled).await?;
        }
        failpoint::reach("after-write")?;
        Ok(handled)
    }

    /// The writes hold their tables until the commit, so no type can change after this check.
    async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        if std::mem::take(&mut self.has_open_writes) {
            for pin in self.destinations.iter().flat_map(|to| &to.pins) {
                pin.check(output.target().await?).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use partwise_base::Code;
    use partwise_data::Cell;

    use crate::testing::{Bench, batch};

    const TABLES: &str = "CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER);
                          CREATE TABLE copy (id INTEGER CHECK (id <> 2), n INTEGER DEFAULT 7)";
    const COPY: &str = "read = { table = 'source' }\nwrite = { table = 'copy' }";

    #[tokio::test]
    async fn a_bad_row_is_set_aside_and_the_others_are_written() {
        let mut bench = Bench::new(TABLES, COPY).await;
        let rows = batch(&["id", "n"], &[&[1, 1], &[2, 2], &[3, 3]]);
        let handled = bench.sink().write(&rows, &mut bench.output).await.unwrap();
        assert_eq!(handled.written, 2);
        assert_eq!(handled.dropped.rejected.len(), 1);
        assert_eq!(handled.dropped.rejected[0].place, "id = 2");
        assert_eq!(bench.output.rows("SELECT id FROM copy").await, ["1", "3"]);
    }

    #[tokio::test]
    async fn a_column_that_a_processor_left_out_gets_its_default() {
        let mut bench = Bench::new(TABLES, &format!("{COPY}\nprocess = {{ rust = 'any' }}")).await;
        let mut rows = batch(&["id", "n"], &[&[1, 1]]);
        rows.columns[0].push(Cell::Int(3));
        rows.columns[1].push_absent();
        rows.end_row();
        bench.sink().write(&rows, &mut bench.output).await.unwrap();
        assert_eq!(
            bench.output.rows("SELECT * FROM copy ORDER BY id").await,
            ["1|1", "3|7"]
        );
    }

    #[tokio::test]
    async fn a_column_of_another_type_than_the_plans_stops_the_commit() {
        let mut bench = Bench::new(TABLES, COPY).await;
        bench
            .output
            .rows("DROP TABLE copy; CREATE TABLE copy (id INTEGER, n REAL)")
            .await;
        let mut sink = bench.sink();
        sink.write(&batch(&["id", "n"], &[&[1, 1]]), &mut bench.output)
            .await
            .unwrap();
        assert_eq!(
            sink.flush(&mut bench.output).await.unwrap_err().code,
            Code::TypeChanged
        );
    }
}
