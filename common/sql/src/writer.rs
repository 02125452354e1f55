//! Writes batches through all of a step's writers, and halves a batch to find its bad rows.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::tz::TimeZone;
use partwise_base::{Class, Context, Result, bail, error};
use partwise_data::{Batch, Column, Value};
use partwise_syntax::{Placeholder, Statement};

use crate::change::is_time_to_send;
use crate::{Change, ColumnInfo, Database, Dialect};

#[derive(Clone, Debug)]
pub enum OnMissing {
    Reject,
    Ignore,
    Divert(Box<TableTarget>),
}

/// A change, and which column of a batch feeds each of its columns.
#[derive(Clone, Debug)]
pub struct TableTarget {
    pub change: Change,
    pub inputs: Vec<usize>,
    pub on_missing: OnMissing,
}

#[derive(Clone, Debug)]
pub enum Writer {
    Table(TableTarget),
    /// Statements to run for each row, with the run's parameters.
    Sql(Vec<Statement>, BTreeMap<String, Value>),
}

/// What became of a batch's rows.
#[derive(Default)]
pub struct Outcome {
    pub written: usize,
    pub rejected: Vec<(usize, String)>,
    pub ignored: Vec<usize>,
}

/// Refuses what the database would take and then change without a word.
fn check_storable(
    column: &Column,
    rows: usize,
    info: &ColumnInfo,
    dialect: &dyn Dialect,
) -> Result<(), String> {
    for cell in (0..rows).map(|row| column.get(row)) {
        let why = if info.would_round(cell) {
            Some("would be rounded: the column keeps fewer digits after the point")
        } else {
            dialect.would_change(cell, info)
        };
        if let Some(why) = why {
            return Err(format!("{} {why}", cell.brief()));
        }
    }
    Ok(())
}

impl TableTarget {
    /// The rows' values, coerced to the table's columns.
    fn shape(
        &self,
        batch: &Batch,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        zone: &TimeZone,
        dialect: &dyn Dialect,
    ) -> Result<Batch> {
        let count = rows.len();
        let shape = |given: &Column, info: &ColumnInfo| -> Result<Column, String> {
            let mut column = Column::default();
            if count == batch.len() && (0..count).all(|row| info.kind.holds(given.get(row))) {
                column.clone_from(given);
            } else {
                for row in rows.clone() {
                    info.kind.coerce(given.get(row), zone, &mut column)?;
                }
            }
            // A value in its binary form is stored bit for bit.
            if info.wire.is_none() {
                check_storable(&column, count, info, dialect)?;
            }
            Ok(column)
        };
        let mut columns = Vec::new();
        for (&input, info) in self.inputs.iter().zip(&self.change.columns) {
            let shaped = shape(&batch.columns[input], info);
            columns.push(shaped.map_err(|why| error!(BadRow, "column {}: {why}", info.name))?);
        }
        Ok(Batch::of(columns, count))
    }

    async fn write(
        &self,
        database: &mut Database,
        batch: &Batch,
        rows: Range<usize>,
        zone: &TimeZone,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let dialect = &*database.dialect();
        let shaped = self.shape(batch, rows.clone(), zone, dialect)?;
        let missing = self.change.apply(database, &shaped).await?;
        let missing = missing.into_iter().map(|row| rows.start + row);
        match &self.on_missing {
            OnMissing::Ignore => outcome.ignored.extend(missing),
            OnMissing::Reject => {
                let cause = format!(
                    "table {}: no row has this key; see `on_missing`",
                    self.change.table.name
                );
                outcome
                    .rejected
                    .extend(missing.map(|row| (row, cause.clone())));
            }
            OnMissing::Divert(other) if missing.len() > 0 => {
                let shaped = other.shape(batch, missing, zone, dialect)?;
                let applied = other.change.apply(database, &shaped).await;
                applied.at(|| &other.change.table.name)?;
            }
            OnMissing::Divert(_) => {}
        }
        Ok(())
    }
}

async fn run_for_each(
    statements: &[Statement],
    params: &BTreeMap<String, Value>,
    database: &mut Database,
    batch: &Batch,
    rows: Range<usize>,
) -> Result<()> {
    let dialect = database.dialect();
    let mut sql = String::new();
    for row in rows.clone() {
        for statement in statements {
            sql += &statement.render(|placeholder| {
                let Placeholder::Name(name) = placeholder else {
                    bail!(Permanent, ":range has no meaning here")
                };
                let cell = match (params.get(name), batch.schema.position(name)) {
                    (Some(value), _) => value.cell(),
                    (None, Some(column)) => batch.columns[column].get(row),
                    (None, None) => bail!(Permanent, ":{name} is no parameter and no column"),
                };
                Ok(dialect.literal(cell))
            })?;
            sql.push(';');
        }
        if is_time_to_send(&sql, row, &rows) {
            database.execute(&std::mem::take(&mut sql)).await?;
        }
    }
    Ok(())
}

impl Writer {
    /// Every change that it may make to a table.
    pub fn changes(&self) -> Vec<&Change> {
        match self {
            Self::Table(TableTarget {
                change,
                on_missing: OnMissing::Divert(other),
                ..
            }) => vec![change, &other.change],
            Self::Table(target) => vec![&target.change],
            Self::Sql(..) => Vec::new(),
        }
    }

    /// Writes each row through all writers or through none, in the database's open transaction.
    /// The search ends once more than `spare` rows are bad, since the chunk cannot commit then.
    pub async fn write_all(
        writers: &[Self],
        database: &mut Database,
        batch: &Batch,
        zone: &TimeZone,
        spare: usize,
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if batch.is_empty() {
            return Ok(outcome);
        }
        let all_rows = 0..batch.len();
        let mut waiting = vec![all_rows];
        while let Some(rows) = waiting.pop() {
            if outcome.rejected.len() > spare {
                break;
            }
            database.transact("SAVEPOINT partwise").await?;
            let cause = match Self::try_rows(writers, database, batch, rows.clone(), zone).await {
                // A row that one writer missed must not stay in the others.
                Ok(mut missed) if writers.len() > 1 && !missed.rejected.is_empty() => {
                    missed.rejected.remove(0).1
                }
                Ok(missed) => {
                    database.execute("RELEASE SAVEPOINT partwise").await?;
                    // With several writers, a row that one ignores is still written by the others.
                    let ignored = if writers.len() == 1 {
                        missed.ignored
                    } else {
                        Vec::new()
                    };
                    outcome.written += rows.len() - missed.rejected.len() - ignored.len();
                    outcome.rejected.extend(missed.rejected);
                    outcome.ignored.extend(ignored);
                    continue;
                }
                Err(error) if error.class == Class::BadRow => error.message,
                Err(error) => return Err(error),
            };
            database
                .execute("ROLLBACK TO SAVEPOINT partwise; RELEASE SAVEPOINT partwise")
                .await
                .at(|| &cause)?;
            if rows.len() == 1 {
                outcome.rejected.push((rows.start, cause));
            } else {
                let middle = rows.start + rows.len() / 2;
                waiting.extend([middle..rows.end, rows.start..middle]);
            }
        }
        Ok(outcome)
    }

    async fn try_rows(
        writers: &[Self],
        database: &mut Database,
        batch: &Batch,
        rows: Range<usize>,
        zone: &TimeZone,
    ) -> Result<Outcome> {
        let mut missed = Outcome::default();
        for writer in writers {
            match writer {
                Self::Table(target) => {
                    let written = target
                        .write(database, batch, rows.clone(), zone, &mut missed)
                        .await;
                    written.at(|| format!("table {}", target.change.table.name))?;
                }
                Self::Sql(statements, params) => {
                    run_for_each(statements, params, database, batch, rows.clone()).await?
                }
            }
        }
        Ok(missed)
    }
}
