//! Writes batches through all of a step's writers, and halves a batch to find its bad rows.

use std::ops::Range;

use jiff::tz::TimeZone;
use partwise_base::{Class, Context, Error, Result, bail};
use partwise_data::Batch;

use crate::connection::{RELEASE, SAVEPOINT};
use crate::{Change, Database, OnMissing, RowSql, TableTarget};

#[derive(Clone, Debug)]
pub enum Writer {
    Table(Box<TableTarget>),
    Sql(RowSql),
}

/// A writer, and the rows of a batch that it takes, in order.
pub struct Route<'a> {
    pub writer: &'a Writer,
    pub rows: Vec<usize>,
}

/// The rows that one writer did not write.
#[derive(Default)]
pub(crate) struct Missed {
    pub rejected: Vec<(usize, String)>,
    pub ignored: Vec<usize>,
    /// How many more its table dropped. It does not say which.
    pub dropped: usize,
}

/// What became of a row. Where its writers differ, the last of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// The search ended before it, so the chunk cannot commit.
    Untried,
    /// No writer's `if` is true of it.
    PassedOver,
    /// There was no row for it to change.
    Ignored,
    /// A trigger, a rule or a conflict clause kept it out.
    Dropped,
    Written,
    Rejected,
}

/// What became of a batch's rows.
pub struct Outcome {
    /// One for each row.
    pub fates: Vec<Fate>,
    pub rejected: Vec<(usize, String)>,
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
    /// Whether some rows were made of one, and so count as one reject.
    pub has_families: bool,
    /// Whether it matters which rows a table drops, and not only how many.
    pub names_drops: bool,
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

impl Route<'_> {
    fn within(&self, range: &Range<usize>) -> &[usize] {
        let start = self.rows.partition_point(|row| *row < range.start);
        let end = self.rows.partition_point(|row| *row < range.end);
        &self.rows[start..end]
    }
}

/// The fates of a range of rows, while the writers' reports are put together.
struct Fates {
    first_row: usize,
    fates: Vec<Fate>,
}

/// Rows of which a table has dropped some and not all. It does not say which.
struct PartlyDropped {
    rows: Vec<usize>,
    count: usize,
}

impl Fates {
    fn raise(&mut self, rows: &[usize], fate: Fate) {
        for row in rows {
            let known = &mut self.fates[row - self.first_row];
            *known = fate.max(*known);
        }
    }

    fn are_all_written(&self, rows: &[usize]) -> bool {
        rows.iter()
            .all(|row| self.fates[row - self.first_row] == Fate::Written)
    }

    /// Takes one writer's report, and returns what that leaves open.
    fn note(&mut self, taken: &[usize], missed: &Missed) -> Option<PartlyDropped> {
        let rejected: Vec<usize> = missed.rejected.iter().map(|(row, _)| *row).collect();
        self.raise(&rejected, Fate::Rejected);
        self.raise(&missed.ignored, Fate::Ignored);
        let mut unsent = [&rejected[..], &missed.ignored].concat();
        unsent.sort_unstable();
        let mut rows = taken.to_vec();
        rows.retain(|row| unsent.binary_search(row).is_err());
        match missed.dropped {
            0 => self.raise(&rows, Fate::Written),
            count if count >= rows.len() => self.raise(&rows, Fate::Dropped),
            count => return Some(PartlyDropped { rows, count }),
        }
        None
    }
}

/// A row is written if any writer wrote it. `tries` has the rows that each writer took.
fn judge(tries: Vec<(&[usize], Missed)>, rows: Range<usize>, search: Search<'_>) -> Result<Tried> {
    let is_alone = tries.len() == 1 && !search.has_families;
    let mut rejections = tries.iter().flat_map(|(_, missed)| &missed.rejected);
    if let Some((_, cause)) = rejections.next().filter(|_| !is_alone) {
        // What else has been written of that row, or of its family, must not stay.
        return Ok(Tried::Failed(Error::new(Class::BadRow, cause)));
    }
    let mut fates = Fates {
        first_row: rows.start,
        fates: vec![Fate::PassedOver; rows.len()],
    };
    let mut open = Vec::new();
    let mut rejected = Vec::new();
    for (taken, missed) in tries {
        open.extend(fates.note(taken, &missed));
        rejected.extend(missed.rejected);
    }
    open.retain(|dropped| !fates.are_all_written(&dropped.rows));
    for dropped in open {
        if is_alone && !search.names_drops {
            // These fates are right only as counts, which is all that is asked for.
            let (some, others) = dropped.rows.split_at(dropped.count);
            fates.raise(some, Fate::Dropped);
            fates.raise(others, Fate::Written);
        } else if search.middle(&rows).is_some() {
            return Ok(Tried::Unclear);
        } else if search.names_drops {
            bail!(
                Permanent,
                "a table has dropped some of the rows that must be written together, and does not \
                 say which, so the totals would be wrong; leave those rows out with `where`"
            );
        } else {
            // They stand or fall together, and some are written.
            fates.raise(&dropped.rows, Fate::Written);
        }
    }
    Ok(Tried::Kept(Outcome {
        fates: fates.fates,
        rejected,
    }))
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

    /// Writes each row through all its writers or through none, in the database's open transaction.
    pub async fn write_all(
        routes: &[Route<'_>],
        database: &mut Database,
        batch: &Batch,
        search: Search<'_>,
    ) -> Result<Outcome> {
        let mut outcome = Outcome {
            fates: vec![Fate::Untried; batch.len()],
            rejected: Vec::new(),
        };
        // At least so many rows will be set aside.
        let mut rejects = 0;
        let mut untried = Vec::from_iter((!batch.is_empty()).then_some(0..batch.len()));
        while let Some(rows) = untried.pop().filter(|_| rejects <= search.spare) {
            let tried = Self::try_rows(routes, database, batch, rows.clone(), search).await?;
            match (tried, search.middle(&rows)) {
                (Tried::Kept(kept), _) => {
                    outcome.fates[rows].copy_from_slice(&kept.fates);
                    rejects += kept.rejected.len();
                    outcome.rejected.extend(kept.rejected);
                }
                (_, Some(middle)) => untried.extend([middle..rows.end, rows.start..middle]),
                (Tried::Failed(cause), None) => {
                    outcome.fates[rows.clone()].fill(Fate::Rejected);
                    rejects += if search.has_families { 1 } else { rows.len() };
                    let causes = rows.map(|row| (row, cause.message.clone()));
                    outcome.rejected.extend(causes);
                }
                (Tried::Unclear, None) => unreachable!("only rows that can be halved are unclear"),
            }
        }
        Ok(outcome)
    }

    /// Writes all the rows if none is bad, and otherwise none.
    pub async fn write_if_sound(
        routes: &[Route<'_>],
        database: &mut Database,
        batch: &Batch,
        search: Search<'_>,
    ) -> Result<Option<Outcome>> {
        Ok(
            match Self::try_rows(routes, database, batch, 0..batch.len(), search).await? {
                Tried::Kept(outcome) => Some(outcome),
                Tried::Failed(_) | Tried::Unclear => None,
            },
        )
    }

    /// Unless the rows are kept, it leaves nothing of them.
    async fn try_rows(
        routes: &[Route<'_>],
        database: &mut Database,
        batch: &Batch,
        rows: Range<usize>,
        search: Search<'_>,
    ) -> Result<Tried> {
        database.transact(SAVEPOINT).await?;
        let tried = match Self::write_through(routes, database, batch, &rows, search).await {
            Ok(tries) => judge(tries, rows, search)?,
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

    async fn write_through<'r>(
        routes: &'r [Route<'_>],
        database: &mut Database,
        batch: &Batch,
        rows: &Range<usize>,
        search: Search<'_>,
    ) -> Result<Vec<(&'r [usize], Missed)>> {
        let mut tries = Vec::new();
        for route in routes {
            let taken = route.within(rows);
            let missed = match route.writer {
                _ if taken.is_empty() => continue,
                Self::Table(target) => {
                    let written = target.write(database, batch, taken, search.zone).await;
                    written.at(|| format!("table {}", target.change.table.name))?
                }
                Self::Sql(sql) => sql.write(database, batch, taken, search.zone).await?,
            };
            tries.push((taken, missed));
        }
        // After all writers, since a later one may write the parent of an earlier one's row.
        if search.checks_deferred {
            database.check_deferred().await?;
        }
        Ok(tries)
    }
}
