//! Writes batches through all of a step's writers, and halves a batch to find its bad rows.

use std::ops::Range;

use jiff::tz::TimeZone;
use partwise_data::{Batch, Column};

use super::change::{BYTES_PER_SEND, STATEMENTS_PER_SEND};
use super::storable::storable;
use super::{Change, ColumnInfo, Database, Dialect, Placeholder, Statement};
use crate::job::Params;
use crate::{Class, Context, Result, bail, error};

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
    Sql(Vec<Statement>, Params),
}

/// What became of a batch's rows.
#[derive(Default)]
pub struct Outcome {
    pub written: usize,
    pub rejected: Vec<(usize, String)>,
    pub ignored: Vec<usize>,
}

impl TableTarget {
    fn shape(
        &self,
        batch: &Batch,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        zone: &TimeZone,
        database: &Database,
    ) -> Result<Batch> {
        let dialect = database.dialect();
        let count = rows.len();
        let shape = |input: usize, info: &ColumnInfo| {
            let given = &batch.columns[input];
            let mut column = Column::default();
            if count == batch.len() && (0..count).all(|row| info.kind.holds(given.get(row))) {
                column.clone_from(given);
            } else {
                rows.clone()
                    .try_for_each(|row| info.kind.coerce(given.get(row), zone, &mut column))?;
            }
            if info.wire.is_none() {
                (0..count).try_for_each(|row| storable(column.get(row), info, dialect))?;
            }
            Ok(column)
        };
        let columns = self
            .inputs
            .iter()
            .zip(&self.change.columns)
            .map(|(input, info)| {
                shape(*input, info)
                    .map_err(|why: String| error!(BadRow, "column {}: {why}", info.name))
            });
        Ok(Batch::of(columns.collect::<Result<_>>()?, count))
    }

    async fn write(
        &self,
        database: &mut Database,
        batch: &Batch,
        rows: Range<usize>,
        zone: &TimeZone,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let shaped = self.shape(batch, rows.clone(), zone, database)?;
        let missing = self
            .change
            .apply(database, &shaped, 0..shaped.len())
            .await?;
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
                let shaped = other.shape(batch, missing, zone, database)?;
                other
                    .change
                    .apply(database, &shaped, 0..shaped.len())
                    .await
                    .at(|| &other.change.table.name)?;
            }
            OnMissing::Divert(_) => {}
        }
        Ok(())
    }
}

async fn run_for_each(
    statements: &[Statement],
    params: &Params,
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
                let cell = params
                    .get(name)
                    .or_else(|| Some(batch.columns[batch.position(name)?].get(row)));
                Ok(dialect.literal(
                    cell.ok_or_else(|| error!(Permanent, ":{name} is no parameter and no column"))?,
                ))
            })?;
            sql.push(';');
        }
        if row + 1 == rows.end
            || sql.len() > BYTES_PER_SEND
            || (row + 1).is_multiple_of(STATEMENTS_PER_SEND)
        {
            database.execute(&std::mem::take(&mut sql)).await?;
        }
    }
    Ok(())
}

impl Writer {
    /// Whether the step's chunks must write one after another.
    pub fn needs_turns(&self, dialect: Dialect) -> bool {
        let Self::Table(target) = self else {
            return false;
        };
        target.change.races(dialect)
            || matches!(&target.on_missing, OnMissing::Divert(other) if other.change.races(dialect))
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
        let mut waiting: Vec<Range<usize>> = std::iter::once(0..batch.len())
            .filter(|all| !all.is_empty())
            .collect();
        while let Some(rows) = waiting.pop().filter(|_| outcome.rejected.len() <= spare) {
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
            match rows.start + rows.len() / 2 {
                middle if rows.len() > 1 => waiting.extend([middle..rows.end, rows.start..middle]),
                row => outcome.rejected.push((row, cause)),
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
