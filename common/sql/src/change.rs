//! Inserts, upserts and updates of rows that already fit their columns.

use std::collections::HashSet;
use std::ops::Range;

use partwise_data::{Batch, Kind, sortkey};

use super::connection::{Join, Rows};
use super::{ColumnInfo, Database, Dialect, Index, Table};
use partwise_base::Result;

/// Statements sent together. Their replies must fit the socket's buffer while we are still sending.
const STATEMENTS_PER_SEND: usize = 200;
const BYTES_PER_SEND: usize = 256 << 10;

/// How a new value meets the one that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Key,
    Replace,
    Add,
    Min,
    Max,
}

/// What to do to a table with rows of given columns.
#[derive(Clone, Debug)]
pub struct Change {
    pub table: Table,
    pub columns: Vec<ColumnInfo>,
    /// One for each column; empty for a plain insert.
    pub folds: Vec<Fold>,
    /// Whether a row that finds none is inserted.
    pub inserts: bool,
    /// Whether a NULL in the key finds a NULL, as a group's does.
    pub nulls_match: bool,
    /// What a row must meet to be found, where the key's unique index holds only such rows.
    pub condition: Option<String>,
    /// Whether a key gets the row's spelling, where its column takes several for one.
    pub respells_key: bool,
}

/// The rows that a change did not write.
#[derive(Debug, Default)]
pub struct Unwritten {
    /// Those that found no row to update.
    pub missing: Vec<usize>,
    /// How many more the table dropped by itself. It does not say which.
    pub dropped: usize,
}

impl Change {
    fn keys(&self) -> impl Iterator<Item = usize> {
        (0..self.folds.len()).filter(|&at| self.folds[at] == Fold::Key)
    }

    pub(crate) fn key_names(&self) -> Vec<String> {
        self.keys()
            .map(|at| self.columns[at].name.clone())
            .collect()
    }

    fn fills(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Whether two chunks at once could each miss a key, and both insert it.
    pub fn races(&self, dialect: &dyn Dialect) -> bool {
        // No unique index keeps out a second NULL.
        let may_be_null = self.nulls_match && self.keys().any(|at| self.columns[at].nullable);
        self.inserts && !self.folds.is_empty() && (may_be_null || !self.upserts_natively(dialect))
    }

    /// Whether the database's own upsert finds rows by exactly our key.
    fn upserts_natively(&self, dialect: &dyn Dialect) -> bool {
        if self.table.refuses_on_conflict {
            return false;
        }
        // It checks NOT NULL before it looks for the row, even where an update would do.
        let mut required = self
            .table
            .columns
            .iter()
            .filter(|column| column.is_required());
        if !required.all(|column| self.fills(&column.name)) {
            return false;
        }
        let key = self.key_names();
        let is_key = |index: &Index| {
            index.columns.len() == key.len() && index.columns.iter().all(|name| key.contains(name))
        };
        let unique = || self.table.indexes.iter().filter(|index| index.unique);
        let may_fire_on_another = dialect.traits().upserts_on_any_index
            && unique().any(|index| !is_key(index) && !self.never_collides(index));
        (unique().any(is_key) || self.condition.is_some()) && !may_fire_on_another
    }

    /// Whether the index is on an id that the table counts up itself.
    fn never_collides(&self, index: &Index) -> bool {
        let [name] = &index.columns[..] else {
            return false;
        };
        let counts_up = |id: &ColumnInfo| id.counts_up;
        index.primary && !self.fills(name) && self.table.find(name).is_some_and(counts_up)
    }

    /// `new` gives the SQL for a column's new value, from its position and its quoted name.
    fn assignments(
        &self,
        dialect: &dyn Dialect,
        new: impl Fn(usize, &str) -> String,
    ) -> Vec<String> {
        let mut assignments = Vec::new();
        for (at, (column, fold)) in self.columns.iter().zip(&self.folds).enumerate() {
            let name = dialect.quote(&column.name);
            let old = dialect.existing(&name);
            let new = new(at, &name);
            let unless_null = |folded: String| format!("COALESCE({folded}, {old}, {new})");
            let extreme = |sign| {
                let [left, right] = [&new, &old].map(|value| dialect.comparable(value, column));
                format!("CASE WHEN {left} {sign} {right} THEN {new} ELSE {old} END")
            };
            let value = match fold {
                Fold::Key if self.respells_key && column.fold.is_some() => new.clone(),
                Fold::Key => continue,
                Fold::Replace => new.clone(),
                Fold::Add => unless_null(dialect.add(&old, &new, column.kind)),
                Fold::Min => unless_null(extreme('<')),
                Fold::Max => unless_null(extreme('>')),
            };
            assignments.push(format!("{name} = {value}"));
        }
        assignments
    }

    /// The SET list of an UPDATE, which cannot be empty.
    fn set_list(&self, dialect: &dyn Dialect, new: impl Fn(usize, &str) -> String) -> String {
        let assignments = self.assignments(dialect, &new);
        if !assignments.is_empty() {
            return assignments.join(", ");
        }
        let first = dialect.quote(&self.columns[0].name);
        format!("{first} = {}", new(0, &first))
    }

    fn rows<'a>(&'a self, batch: &'a Batch, range: Range<usize>) -> Rows<'a> {
        Rows {
            table: &self.table,
            columns: &self.columns,
            batch,
            range,
        }
    }

    /// Returns how many of the rows the table dropped.
    async fn insert(&self, database: &mut Database, rows: Rows<'_>, ending: &str) -> Result<usize> {
        let given = rows.range.len();
        let taken = database.insert(rows, ending).await?;
        let is_counted =
            !(self.table.beneath.is_view && database.dialect().traits().counts_nothing_in_views);
        Ok(if is_counted {
            given.saturating_sub(taken)
        } else {
            0
        })
    }

    pub async fn apply(&self, database: &mut Database, batch: &Batch) -> Result<Unwritten> {
        database
            .check_sizes(self.rows(batch, 0..batch.len()))
            .await?;
        let has_instants = self
            .columns
            .iter()
            .any(|column| matches!(column.kind, Kind::Instant(_)));
        let Some((enter, leave)) = database
            .dialect()
            .zone_switch(None)
            .filter(|_| has_instants)
        else {
            return self.write(database, batch).await;
        };
        database.execute(&enter).await?;
        let unwritten = self.write(database, batch).await?;
        database.execute(&leave).await?;
        Ok(unwritten)
    }

    async fn write(&self, database: &mut Database, batch: &Batch) -> Result<Unwritten> {
        let mut unwritten = Unwritten::default();
        if self.folds.is_empty() {
            unwritten.dropped = self
                .insert(database, self.rows(batch, 0..batch.len()), "")
                .await?;
            return Ok(unwritten);
        }
        let dialect = &*database.dialect();
        let key: Vec<String> = self
            .key_names()
            .iter()
            .map(|name| dialect.quote(name))
            .collect();
        let mut start = 0;
        while start < batch.len() {
            let round = self.round(batch, start);
            let has_null_key = self.has_null_key(batch, start);
            start = round.end;
            if self.inserts && !has_null_key && self.upserts_natively(dialect) {
                let assignments = self.assignments(dialect, |_, name| dialect.proposed(name));
                let ending = dialect.on_conflict(&key, self.condition.as_deref(), &assignments);
                let dropped = self
                    .insert(database, self.rows(batch, round), &ending)
                    .await?;
                // With nothing to set, a row that is there already is not counted, and yet is right.
                if !assignments.is_empty() {
                    unwritten.dropped += dropped;
                }
                continue;
            }
            let mut not_found = None;
            // In a join, the names in a condition could mean either table.
            if !has_null_key && self.condition.is_none() {
                let join = self.join(dialect, &key);
                not_found = database
                    .update(self.rows(batch, round.clone()), &join)
                    .await?;
            }
            let not_found = match not_found {
                Some(not_found) => not_found,
                None => self.update_each(database, batch, round).await?,
            };
            if !self.inserts {
                unwritten.missing.extend(not_found);
                continue;
            }
            for adjacent in not_found.chunk_by(|a, b| a + 1 == *b) {
                let range = adjacent[0]..adjacent[0] + adjacent.len();
                unwritten.dropped += self.insert(database, self.rows(batch, range), "").await?;
            }
        }
        Ok(unwritten)
    }

    fn join(&self, dialect: &dyn Dialect, key: &[String]) -> Join {
        let terms: Vec<String> = key
            .iter()
            .map(|name| format!("old.{name} = new.{name}"))
            .collect();
        Join {
            set: self.set_list(dialect, |_, name| format!("new.{name}")),
            matching: terms.join(" AND "),
            by_index: self.table.is_unique_by(&self.key_names()),
        }
    }

    /// Whether `=` cannot find a group's row: its key holds a NULL, or it has no key at all.
    fn has_null_key(&self, batch: &Batch, row: usize) -> bool {
        let is_null = |at: usize| batch.columns[at].get(row).is_null();
        self.nulls_match && (self.keys().next().is_none() || self.keys().any(is_null))
    }

    /// The next rows that one statement can take: no key twice, and NULL keys in all or in none.
    fn round(&self, batch: &Batch, start: usize) -> Range<usize> {
        let mut rest = start..batch.len();
        let end = if self.nulls_match {
            // Groups are distinct already.
            let first = self.has_null_key(batch, start);
            rest.find(|&row| self.has_null_key(batch, row) != first)
        } else {
            let mut seen = HashSet::new();
            rest.find(|&row| {
                let mut key = Vec::new();
                for at in self.keys() {
                    sortkey::encode(batch.columns[at].get(row), &mut key);
                }
                !seen.insert(key)
            })
        };
        start..end.unwrap_or(batch.len())
    }

    /// Returns the rows that found none.
    async fn update_each(
        &self,
        database: &mut Database,
        batch: &Batch,
        range: Range<usize>,
    ) -> Result<Vec<usize>> {
        let dialect = &*database.dialect();
        let table = format!("{}{}", self.table.sql, dialect.traits().update_alias);
        let mut sql = String::new();
        let mut counts = Vec::new();
        for row in range.clone() {
            let value = |at: usize| dialect.comparand(batch.columns[at].get(row));
            let set = self.set_list(dialect, |at, _| value(at));
            let condition = self.condition.as_deref().unwrap_or("1 = 1");
            sql += &format!("UPDATE {table} SET {set} WHERE ({condition})");
            for at in self.keys() {
                let column = &self.columns[at];
                let name = dialect.quote(&column.name);
                let key = batch.columns[at].get(row);
                if self.nulls_match && key.is_null() {
                    sql += &format!(" AND {name} IS NULL");
                } else {
                    sql += &format!(" AND {name} = {}", dialect.comparand_for(column, key));
                }
            }
            sql.push(';');
            if is_time_to_send(&sql, row, &range) {
                counts.extend(database.execute(&std::mem::take(&mut sql)).await?);
            }
        }
        let not_found = range.zip(counts).filter(|(_, count)| *count == 0);
        Ok(not_found.map(|(row, _)| row).collect())
    }
}

/// Statements for single rows go out together, up to and with this row's.
pub(super) fn is_time_to_send(sql: &str, row: usize, rows: &Range<usize>) -> bool {
    row + 1 == rows.end
        || sql.len() > BYTES_PER_SEND
        || (row + 1).is_multiple_of(STATEMENTS_PER_SEND)
}
