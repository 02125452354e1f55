//! Inserts, upserts and updates of rows that already fit their columns.

use std::collections::HashSet;
use std::ops::Range;

use partwise_data::{Batch, Kind, sortkey};

use super::connection::{Join, Rows};
use super::{ColumnInfo, Database, Dialect, Table};
use crate::Result;

/// Statements sent together. Their replies must fit the socket's buffer while we are still sending.
pub(super) const STATEMENTS_PER_SEND: usize = 200;
pub(super) const BYTES_PER_SEND: usize = 512 << 10;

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
}

impl Change {
    fn keys(&self) -> impl Iterator<Item = usize> {
        (0..self.folds.len()).filter(|&at| self.folds[at] == Fold::Key)
    }

    fn has_unique_key(&self) -> bool {
        self.table.is_unique_by(
            &self
                .keys()
                .map(|at| self.columns[at].name.clone())
                .collect::<Vec<_>>(),
        )
    }

    /// Whether two chunks at once could each miss a key, and both insert it.
    pub fn races(&self, dialect: Dialect) -> bool {
        self.inserts && !self.folds.is_empty() && !self.upserts_natively(dialect)
    }

    /// Whether the database's own upsert finds rows by exactly our key.
    fn upserts_natively(&self, dialect: Dialect) -> bool {
        let key: Vec<&String> = self.keys().map(|at| &self.columns[at].name).collect();
        let is_key = |index: &super::Index| {
            index.columns.len() == key.len() && index.columns.iter().all(|c| key.contains(&c))
        };
        // MySQL's fires on any unique index. Only an id that it counts up itself never collides.
        let counts_up = |index: &super::Index| match &index.columns[..] {
            [id] if index.primary && self.columns.iter().all(|ours| ours.name != *id) => self
                .table
                .find(id)
                .is_some_and(|id| id.has_default && matches!(id.kind, Kind::Int { .. })),
            _ => false,
        };
        let unique = || self.table.indexes.iter().filter(|index| index.unique);
        let required =
            |column: &&ColumnInfo| !column.nullable && !column.has_default && !column.generated;
        // It checks NOT NULL before it looks for the row, even where an update would do.
        let whole = self
            .table
            .columns
            .iter()
            .filter(required)
            .all(|c| self.columns.iter().any(|ours| ours.name == c.name));
        whole
            && unique().any(is_key)
            && !(dialect.is_mysql() && unique().any(|index| !counts_up(index) && !is_key(index)))
    }

    fn assignments(&self, dialect: Dialect, new: impl Fn(usize, &str) -> String) -> Vec<String> {
        let assignment = |(at, (column, fold)): (usize, (&ColumnInfo, &Fold))| {
            let name = dialect.quote(&column.name);
            let old = if dialect == Dialect::Postgres {
                format!("old.{name}")
            } else {
                name.clone()
            };
            let new = new(at, &name);
            let folded = match (fold, column.kind) {
                (Fold::Key, _) => return None,
                (Fold::Replace, _) => return Some(format!("{name} = {new}")),
                (Fold::Add, Kind::Numeric(_) | Kind::Int { .. }) if dialect == Dialect::Sqlite => {
                    exact_in_sqlite(&format!("({old} + {new})"), column.kind)
                }
                (Fold::Add, _) => format!("{old} + {new}"),
                (Fold::Min, _) => format!("CASE WHEN {new} < {old} THEN {new} ELSE {old} END"),
                (Fold::Max, _) => format!("CASE WHEN {new} > {old} THEN {new} ELSE {old} END"),
            };
            Some(format!("{name} = COALESCE({folded}, {old}, {new})"))
        };
        self.columns
            .iter()
            .zip(&self.folds)
            .enumerate()
            .filter_map(assignment)
            .collect()
    }

    /// The SET list of an UPDATE, which cannot be empty.
    fn set_list(&self, dialect: Dialect, new: impl Fn(usize, &str) -> String) -> String {
        let assignments = self.assignments(dialect, &new);
        let first = dialect.quote(&self.columns[0].name);
        if assignments.is_empty() {
            format!("{first} = {}", new(0, &first))
        } else {
            assignments.join(", ")
        }
    }

    /// Returns the rows that found none to update and were not inserted.
    pub async fn apply(
        &self,
        database: &mut Database,
        batch: &Batch,
        range: Range<usize>,
    ) -> Result<Vec<usize>> {
        let rows = |range| Rows {
            table: &self.table,
            columns: &self.columns,
            batch,
            range,
        };
        if self.folds.is_empty() {
            database.insert(rows(range), "").await?;
            return Ok(Vec::new());
        }
        let dialect = database.dialect();
        let key: Vec<String> = self
            .keys()
            .map(|at| dialect.quote(&self.columns[at].name))
            .collect();
        let mut missing = Vec::new();
        let mut start = range.start;
        while start < range.end {
            let (round, has_null) = self.round(batch, start..range.end);
            start = round.end;
            if self.inserts && !has_null && self.upserts_natively(dialect) {
                let assignments = self.assignments(dialect, |_, name| dialect.proposed(name));
                database
                    .insert(rows(round), &dialect.on_conflict(&key, &assignments))
                    .await?;
                continue;
            }
            let matching = key
                .iter()
                .map(|name| format!("old.{name} = new.{name}"))
                .collect::<Vec<_>>()
                .join(" AND ");
            let set = self.set_list(dialect, |_, name| format!("new.{name}"));
            let join = Join {
                set,
                matching,
                by_index: self.has_unique_key(),
            };
            let at_once = if has_null {
                None
            } else {
                database.update(rows(round.clone()), &join).await?
            };
            let not_found = match at_once {
                Some(not_found) => not_found,
                None => self.update_each(database, batch, round).await?,
            };
            for run in not_found
                .chunk_by(|a, b| a + 1 == *b)
                .filter(|_| self.inserts)
            {
                database
                    .insert(rows(run[0]..run[0] + run.len()), "")
                    .await?;
            }
            missing.extend(not_found.into_iter().filter(|_| !self.inserts));
        }
        Ok(missing)
    }

    /// The leading rows that one statement can take: no key twice, and NULL keys in all or in none.
    fn round(&self, batch: &Batch, range: Range<usize>) -> (Range<usize>, bool) {
        let has_null = |row| {
            self.nulls_match
                && (self.keys().next().is_none()
                    || self.keys().any(|at| batch.columns[at].get(row).is_null()))
        };
        let first = has_null(range.start);
        let mut seen = HashSet::new();
        let ends = |&row: &usize| {
            let mut key = Vec::new();
            // Groups are distinct already.
            self.keys()
                .filter(|_| !self.nulls_match)
                .for_each(|at| sortkey::encode(batch.columns[at].get(row), &mut key));
            has_null(row) != first || !self.nulls_match && !seen.insert(key)
        };
        (
            range.start..range.clone().find(ends).unwrap_or(range.end),
            first,
        )
    }

    async fn update_each(
        &self,
        database: &mut Database,
        batch: &Batch,
        range: Range<usize>,
    ) -> Result<Vec<usize>> {
        let dialect = database.dialect();
        let alias = if dialect == Dialect::Postgres {
            " AS old"
        } else {
            ""
        };
        let mut sql = String::new();
        let mut counts = Vec::new();
        for row in range.clone() {
            let value = |at: usize, _: &str| dialect.comparand(batch.columns[at].get(row));
            let term = |at: usize| match (
                dialect.quote(&self.columns[at].name),
                batch.columns[at].get(row),
            ) {
                (name, cell) if cell.is_null() && self.nulls_match => {
                    format!(" AND {name} IS NULL")
                }
                (name, cell) => format!(" AND {name} = {}", dialect.comparand(cell)),
            };
            let matching: String = self.keys().map(term).collect();
            sql += &format!(
                "UPDATE {}{alias} SET {} WHERE 1 = 1{matching};",
                self.table.sql,
                self.set_list(dialect, value)
            );
            if row + 1 == range.end
                || sql.len() > BYTES_PER_SEND
                || (row + 1).is_multiple_of(STATEMENTS_PER_SEND)
            {
                counts.extend(database.execute(&std::mem::take(&mut sql)).await?);
            }
        }
        Ok(range
            .zip(counts)
            .filter(|(_, count)| *count == 0)
            .map(|(row, _)| row)
            .collect())
    }
}

/// SQLite adds decimals, and integers that overflow, as floats, which hold 15 digits.
fn exact_in_sqlite(sum: &str, kind: Kind) -> String {
    let limit = if let Kind::Numeric(places) = kind {
        15 - places.unwrap_or(2) as i32
    } else {
        15
    };
    // Outside a trigger, a bad JSON path is the one way to fail with words of our own.
    format!(
        "CASE WHEN typeof({sum}) <> 'real' THEN {sum} WHEN abs({sum}) < 1e{limit} THEN CAST(printf('%.15g', {sum}) AS REAL) \
         ELSE json_extract('0', 'a sum has more digits than SQLite can add exactly') END"
    )
}
