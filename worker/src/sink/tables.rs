//! Rows into tables, inside the chunk's transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::{Result, failpoint};
use partwise_data::{Batch, Cell, Origin, Schema, spelling};
use partwise_job::Mode;
use partwise_plan::{BoundJob, Destination, Phase, StepPlan};
use partwise_protocol::Reject;
use partwise_sql::{Database, Dialect, Search, Writer};

use super::waiting::Waiting;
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
    /// If not, deferred constraints are left for the commit.
    checks_deferred: bool,
    /// `None` unless a table refers to itself, so that a row may need a later one as its parent.
    waiting: Option<Waiting>,
    /// Whether an open transaction may keep the source from reading on, as in one SQLite file.
    writes_block_reads: bool,
    has_warned_of_drops: bool,
}

#[derive(Clone, Copy)]
enum Pass {
    /// Writes the good rows, and finds the bad ones.
    Search,
    /// Writes the rows only if none is bad.
    IfSound,
}

/// What a pass leaves for a later one.
#[derive(PartialEq)]
enum Left {
    Nothing,
    AllRows,
}

/// A file's cell that is read as text meets its column's type only here.
fn with_advice(cause: &str, batch: &Batch, row: usize) -> String {
    let is_from_a_file = batch.schema.find_origin(Origin::Line).is_some();
    let word = batch.row(row).take(batch.schema.visible).find(|cell| {
        matches!(cell, Cell::Text(text) if spelling::may_mean_null(text) && cause.contains(&cell.brief()))
    });
    match word.filter(|_| is_from_a_file) {
        Some(word) => format!("{cause}; if it means NULL, list it in read: null = ['', '{word}']"),
        None => cause.into(),
    }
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
            checks_deferred: true,
            waiting: plan.rows_need_each_other().then(Waiting::default),
            writes_block_reads: plan
                .keyset()
                .is_some_and(|keyset| keyset.dialect.traits().reads_block_writes),
            has_warned_of_drops: false,
        }
    }

    pub fn for_groups(plan: &StepPlan, to: &Destination) -> Self {
        // Within one publish, a later writer, or a later group, may mend what an earlier one broke.
        let refers_to_itself = to.table.iter().any(|table| !table.references.is_empty());
        let is_only_change =
            plan.step().writes().len() == 1 && to.mode() != Mode::Replace && !refers_to_itself;
        Self {
            has_free_columns: false,
            checks_deferred: is_only_change || plan.phases().contains(&Phase::Merge),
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
    async fn take_alike(
        &mut self,
        batch: &Batch,
        output: &mut dyn Output,
        handled: &mut Handled,
    ) -> Result<()> {
        let Some(waiting) = &self.waiting else {
            self.write_alike(batch, Pass::Search, output, handled)
                .await?;
            return Ok(());
        };
        // Once some wait, all do, so that they keep their order.
        let may_write = waiting.batches.is_empty() && !self.writes_block_reads;
        if may_write
            && self
                .write_alike(batch, Pass::IfSound, output, handled)
                .await?
                == Left::Nothing
        {
            return Ok(());
        }
        let waiting = self.waiting.get_or_insert_default();
        waiting.push(batch);
        if waiting.is_full() {
            self.write_waiting(Pass::Search, output, handled).await?;
        }
        Ok(())
    }

    async fn write_waiting(
        &mut self,
        pass: Pass,
        output: &mut dyn Output,
        handled: &mut Handled,
    ) -> Result<Left> {
        let waiting = std::mem::take(self.waiting.get_or_insert_default());
        for batch in &waiting.batches {
            if self.write_alike(batch, pass, output, handled).await? == Left::AllRows {
                self.waiting = Some(waiting);
                return Ok(Left::AllRows);
            }
        }
        Ok(Left::Nothing)
    }

    async fn write_alike(
        &mut self,
        batch: &Batch,
        pass: Pass,
        output: &mut dyn Output,
        handled: &mut Handled,
    ) -> Result<Left> {
        if self.writers.is_empty() || self.schema != batch.schema {
            self.bind(&batch.schema, output).await?;
        }
        let Some(spare) = output
            .spare_rejects()
            .checked_sub(handled.dropped.rejected.len())
        else {
            // The chunk cannot commit any more.
            return Ok(Left::Nothing);
        };
        let target = output.target().await?;
        lock_tables(target, &self.tables_to_lock).await?;
        let sorted = self.waiting.is_some().then(|| {
            let (order, cuts) = partwise_sql::parents_first(&self.writers, batch);
            (batch.reordered(&order), cuts)
        });
        let batch = sorted.as_ref().map_or(batch, |(batch, _)| batch);
        let search = Search {
            zone: &self.job.job().zone,
            spare,
            checks_deferred: self.checks_deferred,
            cuts: sorted.as_ref().map(|(_, cuts)| &cuts[..]),
        };
        let outcome = match pass {
            Pass::Search => Some(Writer::write_all(&self.writers, target, batch, search).await?),
            Pass::IfSound => Writer::write_if_sound(&self.writers, target, batch, search).await?,
        };
        let Some(outcome) = outcome else {
            return Ok(Left::AllRows);
        };
        self.has_open_writes = true;
        handled.written += outcome.written;
        handled.dropped.filtered += outcome.ignored + outcome.dropped;
        for (row, cause) in &outcome.rejected {
            let reject = Reject::of(batch, *row, &with_advice(cause, batch, *row));
            handled.dropped.rejected.push(reject);
        }
        if outcome.dropped > 0 && !std::mem::replace(&mut self.has_warned_of_drops, true) {
            let warning = "a trigger, a rule or a conflict clause kept rows out of the table; they \
                           count as filtered";
            output.warn(warning).await?;
        }
        Ok(Left::Nothing)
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
        if self.destinations.iter().all(only_inserts) && self.waiting.is_none() {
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
                self.take_alike(&batch.select(&rows, &columns), output, &mut handled)
                    .await?;
            }
        } else {
            self.take_alike(batch, output, &mut handled).await?;
        }
        failpoint::reach("after-write")?;
        Ok(handled)
    }

    async fn end_rows(
        &mut self,
        are_last: bool,
        output: &mut dyn Output,
    ) -> Result<Option<Handled>> {
        let mut handled = Handled::default();
        let Some(waiting) = self.waiting.as_mut().filter(|it| !it.batches.is_empty()) else {
            return Ok(Some(handled));
        };
        let cannot_read_on = are_last || self.writes_block_reads && self.has_open_writes;
        let pass = if cannot_read_on {
            Pass::Search
        } else if waiting.batches.len() == 1 && waiting.is_worth_a_try() {
            Pass::IfSound
        } else {
            return Ok(None);
        };
        if self.write_waiting(pass, output, &mut handled).await? == Left::Nothing {
            return Ok(Some(handled));
        }
        if self.writes_block_reads {
            // The try was undone, so this commits nothing, and only gives up the lock.
            output.target().await?.commit().await?;
        }
        Ok(None)
    }

    fn keeps_order(&self) -> bool {
        self.waiting.is_some()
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
