//! Writes batches through all of a step's writers, and halves a batch to find its bad rows.

use std::ops::Range;

use jiff::tz::TimeZone;
use partwise_base::{Class, Context, Error, Result};
use partwise_data::Batch;

use crate::connection::{RELEASE, SAVEPOINT};
use crate::{Change, Database, OnMissing, RowSql, TableTarget};

#[derive(Clone, Debug)]
pub enum Writer {
    Table(Box<TableTarget>),
    Sql(RowSql),
}

/// The rows that one writer did not write.
#[derive(Default)]
pub(crate) struct Missed {
    pub rejected: Vec<(usize, String)>,
    /// In order.
    pub ignored: Vec<usize>,
    /// How many more its table dropped. It does not say which.
    pub dropped: usize,
}

/// What became of a batch's rows.
#[derive(Default)]
pub struct Outcome {
    pub written: usize,
    pub rejected: Vec<(usize, String)>,
    /// How many no writer had a use for, and how many the tables dropped by themselves.
    pub ignored: usize,
    pub dropped: usize,
}

/// How a batch's bad rows are looked for.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub zone: &'a TimeZone,
    /// It ends once more rows than this are bad, since the chunk cannot commit then.
    pub spare: usize,
    /// If not, a deferred constraint is left for the commit, where no row can be blamed.
    pub checks_deferred: bool,
    /// The rows at which the batch may be cut, if not all. Those between two need each other.
    pub cuts: Option<&'a [usize]>,
}

/// What a try at some rows came to.
enum Tried {
    Kept(Outcome),
    Failed(Error),
    /// The writers' counts do not tell which rows none of them wrote.
    Unclear,
}

impl Search<'_> {
    /// Where to halve some rows, if they can be.
    fn middle(&self, rows: &Range<usize>) -> Option<usize> {
        let Some(cuts) = self.cuts else {
            return (rows.len() > 1).then(|| rows.start + rows.len() / 2);
        };
        let first = cuts.partition_point(|cut| *cut <= rows.start);
        let inside = &cuts[first..cuts.partition_point(|cut| *cut < rows.end).max(first)];
        inside.get(inside.len() / 2).copied()
    }
}

/// A row is written if any writer wrote it. `can_halve` says whether a closer look is possible.
fn judge(mut missed: Vec<Missed>, rows: usize, can_halve: bool) -> Tried {
    let mut outcome = Outcome::default();
    let unwritten = |it: &Missed| it.ignored.len() + it.dropped;
    if let [only] = &mut missed[..] {
        outcome.rejected = std::mem::take(&mut only.rejected);
        outcome.ignored = only.ignored.len();
        outcome.dropped = only.dropped;
    } else if let Some((_, cause)) = missed.iter().flat_map(|it| &it.rejected).next() {
        // A row that one writer missed must not stay in the others.
        return Tried::Failed(Error::new(Class::BadRow, cause));
    } else if missed.iter().all(|it| it.dropped == 0) {
        let is_in_all = |row: &&usize| {
            missed
                .iter()
                .all(|it| it.ignored.binary_search(row).is_ok())
        };
        outcome.ignored = missed[0].ignored.iter().filter(is_in_all).count();
    } else if missed.iter().all(|it| unwritten(it) == rows) {
        outcome.dropped = rows;
    } else if can_halve && missed.iter().all(|it| unwritten(it) > 0) {
        return Tried::Unclear;
    }
    outcome.written = rows - outcome.rejected.len() - outcome.ignored - outcome.dropped;
    Tried::Kept(outcome)
}

impl Writer {
    /// Every change that it may make to a table.
    pub fn changes(&self) -> Vec<&Change> {
        let Self::Table(target) = self else {
            return Vec::new();
        };
        match &target.on_missing {
            OnMissing::Divert(other) => vec![&target.change, &other.change],
            _ => vec![&target.change],
        }
    }

    /// Writes each row through all writers or through none, in the database's open transaction.
    pub async fn write_all(
        writers: &[Self],
        database: &mut Database,
        batch: &Batch,
        search: Search<'_>,
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let mut untried = Vec::from_iter((!batch.is_empty()).then_some(0..batch.len()));
        while let Some(rows) = untried
            .pop()
            .filter(|_| outcome.rejected.len() <= search.spare)
        {
            let tried = Self::try_rows(writers, database, batch, rows.clone(), search).await?;
            match (tried, search.middle(&rows)) {
                (Tried::Kept(kept), _) => {
                    outcome.written += kept.written;
                    outcome.ignored += kept.ignored;
                    outcome.dropped += kept.dropped;
                    outcome.rejected.extend(kept.rejected);
                }
                (_, Some(middle)) => untried.extend([middle..rows.end, rows.start..middle]),
                (Tried::Failed(cause), None) => outcome
                    .rejected
                    .extend(rows.map(|row| (row, cause.message.clone()))),
                (Tried::Unclear, None) => unreachable!("only rows that can be halved are unclear"),
            }
        }
        Ok(outcome)
    }

    /// Writes all the rows if none is bad, and otherwise none.
    pub async fn write_if_sound(
        writers: &[Self],
        database: &mut Database,
        batch: &Batch,
        search: Search<'_>,
    ) -> Result<Option<Outcome>> {
        Ok(
            match Self::try_rows(writers, database, batch, 0..batch.len(), search).await? {
                Tried::Kept(outcome) => Some(outcome),
                Tried::Failed(_) | Tried::Unclear => None,
            },
        )
    }

    /// Unless the rows are kept, it leaves nothing of them.
    async fn try_rows(
        writers: &[Self],
        database: &mut Database,
        batch: &Batch,
        rows: Range<usize>,
        search: Search<'_>,
    ) -> Result<Tried> {
        database.transact(SAVEPOINT).await?;
        let tried = match Self::write_through(writers, database, batch, rows.clone(), search).await
        {
            Ok(missed) => judge(missed, rows.len(), search.middle(&rows).is_some()),
            Err(error) if error.class == Class::BadRow => Tried::Failed(error),
            Err(error) => return Err(error),
        };
        match &tried {
            Tried::Kept(_) => _ = database.execute(RELEASE).await?,
            Tried::Failed(cause) => database.undo().await.at(|| cause)?,
            Tried::Unclear => database.undo().await?,
        }
        Ok(tried)
    }

    async fn write_through(
        writers: &[Self],
        database: &mut Database,
        batch: &Batch,
        rows: Range<usize>,
        search: Search<'_>,
    ) -> Result<Vec<Missed>> {
        let mut missed = Vec::new();
        for writer in writers {
            missed.push(match writer {
                Self::Table(target) => {
                    let written = target
                        .write(database, batch, rows.clone(), search.zone)
                        .await;
                    written.at(|| format!("table {}", target.change.table.name))?
                }
                Self::Sql(sql) => {
                    sql.write(database, batch, rows.clone(), search.zone)
                        .await?
                }
            });
        }
        // After all writers, since a later one may write the parent of an earlier one's row.
        if search.checks_deferred {
            database.check_deferred().await?;
        }
        Ok(missed)
    }
}
