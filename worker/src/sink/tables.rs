//! Rows into tables, inside the chunk's transaction.

use std::collections::BTreeSet;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::{Result, failpoint};
use partwise_data::{Batch, Cell, Origin, spelling};
use partwise_job::Mode;
use partwise_plan::{Aggregate, Destination, Phase, StepPlan};
use partwise_sql::{Database, Dialect, Fate, Search, Writer};

use super::waiting::Waiting;
use super::{Left, Output, Routes, RowWriter, Tally, columns_of};

pub struct Tables {
    routes: Routes,
    zone: TimeZone,
    /// Whether a processor may add a column that has no place, which has not been warned of yet.
    may_mismatch: bool,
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
            routes: Routes::new(&plan.job, destinations, plan.step().has_free_columns()),
            zone: plan.job.job().zone.clone(),
            may_mismatch: plan.step().has_free_columns(),
            has_open_writes: false,
            checks_deferred: true,
            waiting: plan.rows_need_each_other().then(Waiting::default),
            writes_block_reads: plan
                .keyset()
                .is_some_and(|keyset| keyset.dialect.traits().reads_block_writes),
            has_warned_of_drops: false,
        }
    }

    pub fn for_staged(plan: &StepPlan, destinations: &[Destination]) -> Self {
        Self {
            // The rows that were deleted may be needed by others until all are written again.
            checks_deferred: !plan.step().replaces_rows(),
            writes_block_reads: false,
            ..Self::for_rows(plan, destinations)
        }
    }

    pub fn for_groups(plan: &StepPlan, aggregate: &Aggregate) -> Self {
        let to = aggregate.writer_of_groups();
        // Within one publish, a later writer, or a later group, may fix what an earlier one broke.
        let refers_to_itself = to.table.iter().any(|table| !table.references.is_empty());
        let is_only_change =
            plan.step().writes().len() == 1 && to.mode() != Mode::Replace && !refers_to_itself;
        Self {
            may_mismatch: false,
            waiting: None,
            checks_deferred: is_only_change || plan.phases().contains(&Phase::Merge),
            ..Self::for_rows(plan, &[to])
        }
    }

    async fn warn_of_mismatch(&mut self, batch: &Batch, output: &mut dyn Output) -> Result<()> {
        let columns = columns_of(&batch.schema);
        let mut destinations = self.routes.destinations.iter();
        if let Some(warning) = destinations.find_map(|to| to.mismatch(&columns)) {
            output.warn(&warning).await?;
            self.may_mismatch = false;
        }
        Ok(())
    }

    async fn write_or_hold(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()> {
        let Some(waiting) = &self.waiting else {
            self.write_now(batch, Pass::Search, tally, output).await?;
            return Ok(());
        };
        // Once some wait, all do, so that they keep their order.
        let may_write = waiting.batches.is_empty() && !self.writes_block_reads;
        if may_write && self.write_now(batch, Pass::IfSound, tally, output).await? == Left::Nothing
        {
            return Ok(());
        }
        let waiting = self.waiting.get_or_insert_default();
        waiting.push(batch);
        if waiting.is_full() {
            self.write_waiting(Pass::Search, tally, output).await?;
        }
        Ok(())
    }

    async fn write_waiting(
        &mut self,
        pass: Pass,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<Left> {
        let waiting = std::mem::take(self.waiting.get_or_insert_default());
        for batch in &waiting.batches {
            if self.write_now(batch, pass, tally, output).await? == Left::WaitingRows {
                self.waiting = Some(waiting);
                return Ok(Left::WaitingRows);
            }
        }
        Ok(Left::Nothing)
    }

    /// The batch in the order in which it can be written, if that is another than its own, and the
    /// rows at which it may be cut, if not all.
    fn arrange(&mut self, batch: &Batch) -> Result<(Option<Batch>, Option<Vec<usize>>)> {
        if self.waiting.is_some() {
            let (_, routes) = self.routes.of(batch)?;
            let mut writers: Vec<&Writer> = routes.iter().map(|route| route.writer).collect();
            writers.sort_by_key(|writer| std::ptr::from_ref(*writer));
            writers.dedup_by_key(|writer| std::ptr::from_ref(*writer));
            let (order, cuts) = partwise_sql::parents_first(&writers, batch);
            return Ok((Some(batch.reordered(&order)), Some(cuts)));
        }
        let has_families = batch.schema.find_origin(Origin::Family).is_some();
        let starts = batch.runs_of(Origin::Family).map(|family| family.start);
        Ok((None, has_families.then(|| starts.collect())))
    }

    async fn write_now(
        &mut self,
        batch: &Batch,
        pass: Pass,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<Left> {
        let unsaved = tally.handled.dropped.rejected.len();
        let Some(spare) = output.spare_rejects().checked_sub(unsaved) else {
            // The chunk cannot commit any more.
            return Ok(Left::Nothing);
        };
        let (reordered, cuts) = self.arrange(batch)?;
        let batch = reordered.as_ref().unwrap_or(batch);
        let search = Search {
            zone: &self.zone,
            spare,
            checks_deferred: self.checks_deferred,
            cuts: cuts.as_deref(),
            has_families: batch.schema.find_origin(Origin::Family).is_some(),
            names_drops: tally.totals.is_some() || tally.moved.is_some(),
        };
        let target = output.target().await?;
        let tables = self.routes.tables_to_lock(batch, &*target.dialect());
        lock_tables(target, &tables).await?;
        let dialect = target.dialect();
        let (writers, routes) = self.routes.of(batch)?;
        let outcome = match pass {
            Pass::Search => Some(Writer::write_all(&routes, target, batch, search).await?),
            Pass::IfSound => Writer::write_if_sound(&routes, target, batch, search).await?,
        };
        let Some(mut outcome) = outcome else {
            return Ok(Left::WaitingRows);
        };
        self.has_open_writes = true;
        for (row, cause) in &mut outcome.rejected {
            *cause = with_advice(cause, batch, *row);
        }
        let has_drops = outcome.fates.contains(&Fate::Dropped);
        if has_drops && !std::mem::replace(&mut self.has_warned_of_drops, true) {
            let warning = "a trigger, a rule or a conflict clause kept rows out of the table; they \
                           count as filtered";
            output.warn(warning).await?;
        }
        tally.count(batch, outcome)?;
        if let Some(moved) = &mut tally.moved {
            for (writer, route) in writers.into_iter().zip(&routes) {
                moved.note_copies(writer, batch, &route.rows, &self.zone, &*dialect)?;
            }
        }
        Ok(Left::Nothing)
    }
}

#[async_trait(?Send)]
impl RowWriter for Tables {
    async fn write(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()> {
        if self.may_mismatch {
            self.warn_of_mismatch(batch, output).await?;
        }
        self.write_or_hold(batch, tally, output).await?;
        failpoint::reach("after-write")
    }

    async fn end_rows(
        &mut self,
        are_last: bool,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<Left> {
        let Some(waiting) = self.waiting.as_mut().filter(|it| !it.batches.is_empty()) else {
            return Ok(Left::Nothing);
        };
        let cannot_read_on = are_last || self.writes_block_reads && self.has_open_writes;
        let pass = if cannot_read_on {
            Pass::Search
        } else if waiting.batches.len() == 1 && waiting.is_worth_a_try() {
            Pass::IfSound
        } else {
            return Ok(Left::WaitingRows);
        };
        let left = self.write_waiting(pass, tally, output).await?;
        if left == Left::WaitingRows && self.writes_block_reads {
            // The try was undone, so this commits nothing, and only gives up the lock.
            output.target().await?.commit().await?;
        }
        Ok(left)
    }

    fn keeps_order(&self) -> bool {
        self.waiting.is_some()
    }

    /// The writes hold their tables until the commit, so no type can change after this check.
    async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        if std::mem::take(&mut self.has_open_writes) {
            for pin in self.routes.destinations.iter().flat_map(|to| &to.pins) {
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
