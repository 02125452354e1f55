//! Holds rows against those of a table. The database says which row a key finds, under its own
//! collation, and Partwise compares the values. So no order of keys has to agree between the sides.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use partwise_base::Result;
use partwise_data::pgcopy::Wire;
use partwise_data::{Batch, Cell, Kind, as_printed, sortkey};

use crate::keys::{self, Key};
use crate::{ColumnInfo, Database, Dialect, Select, Table, held};

/// Integer keys that fill at least this part of their span are read as one range.
const SPARSEST_RANGE: u64 = 3;

/// A table's key, and the part of the table that counts.
#[derive(Clone, Debug)]
pub struct TargetKey {
    pub table: Table,
    pub columns: Vec<ColumnInfo>,
    pub filter: Option<String>,
}

/// What the table has for one key, by its row in [`Found`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counterpart {
    None,
    One(usize),
    Several(usize),
}

pub struct Found {
    /// The key's items, whether the row is within the filter, and the other columns.
    pub rows: Batch,
    /// One for each key that was asked for.
    pub counterparts: Vec<Counterpart>,
}

impl TargetKey {
    /// The key's columns, and then for each that takes different values for equal, what it counts as.
    pub fn items(&self, dialect: &dyn Dialect) -> Vec<(String, ColumnInfo)> {
        let mut items = keys::items(dialect, &self.columns);
        for column in &self.columns {
            let folded = column.fold.iter();
            let folded = folded.map(|fold| fold.replace("{}", &dialect.quote(&column.name)));
            items.extend(folded.map(|sql| (sql, ColumnInfo::new(&column.name, Kind::Bytes))));
        }
        items
    }

    /// How many items those are.
    pub fn width(&self) -> usize {
        self.columns.len() + self.columns.iter().filter(|it| it.fold.is_some()).count()
    }

    /// Adds bytes that are the same for the rows which the table takes for one key. The batch begins
    /// with the key's items.
    #[inline]
    pub fn identify(&self, batch: &Batch, row: usize, bytes: &mut Vec<u8>) {
        let mut folded = batch.columns[self.columns.len()..].iter();
        for (column, cells) in self.columns.iter().zip(&batch.columns) {
            match column.fold.as_ref().and_then(|_| folded.next()) {
                Some(cells) => sortkey::encode(cells.get(row), bytes),
                None => held::encode(cells.get(row), column, bytes),
            }
        }
    }

    /// Adds bytes that are the same for keys which are spelled alike. `inputs` are their columns.
    #[inline]
    pub fn spell(&self, batch: &Batch, inputs: &[usize], row: usize, bytes: &mut Vec<u8>) {
        for (column, &input) in self.columns.iter().zip(inputs) {
            held::encode(batch.columns[input].get(row), column, bytes);
        }
    }

    /// The filter, if the rows outside it may have the same keys as those within.
    pub fn scope(&self) -> Option<&str> {
        self.filter
            .as_deref()
            .filter(|_| !self.table.is_unique_by(&self.names()))
    }

    /// All the keys within the filter.
    pub fn select_all(&self, dialect: &dyn Dialect) -> Select {
        let filter = self.filter.as_deref().unwrap_or("1 = 1");
        Select {
            items: self.items(dialect),
            rest: format!("FROM {} WHERE {filter}", self.table.sql),
        }
    }

    pub fn is_within(&self, found: &Found, row: usize) -> bool {
        found.rows.columns[self.width()].get(row) == Cell::Int(1)
    }

    /// Whether a key may find a row whose own is spelled in another way.
    fn is_loose(&self, dialect: &dyn Dialect) -> bool {
        let is_loose = |it: &ColumnInfo| it.fold.is_some() || dialect.respelled("", it).is_some();
        self.columns.iter().any(is_loose)
    }

    fn select(&self, others: &[ColumnInfo], condition: &str, dialect: &dyn Dialect) -> Select {
        let mut items = self.items(dialect);
        let filter = self.filter.as_deref().unwrap_or("1 = 1");
        let flag = ColumnInfo {
            wire: Some(Wire::Int4),
            ..ColumnInfo::new("", Kind::BIGINT)
        };
        items.push((format!("CASE WHEN ({filter}) THEN 1 ELSE 0 END"), flag));
        items.extend(
            others
                .iter()
                .map(|it| (dialect.quote(&it.name), it.clone())),
        );
        let scope = self.scope().unwrap_or("1 = 1");
        Select {
            items,
            rest: format!("FROM {} WHERE {condition} AND ({scope})", self.table.sql),
        }
    }

    /// The condition for integers that lie close together, which costs less than their list.
    fn range(&self, batch: &Batch, inputs: &[usize], dialect: &dyn Dialect) -> Option<String> {
        let ([column], [input]) = (&self.columns[..], inputs) else {
            return None;
        };
        let least = batch.columns[*input].integers()?.min()?;
        let greatest = batch.columns[*input].integers()?.max()?;
        let is_dense = greatest.abs_diff(least) / SPARSEST_RANGE < batch.len() as u64;
        let name = dialect.quote(&column.name);
        is_dense.then(|| format!("{name} BETWEEN {least} AND {greatest}"))
    }

    /// Looks up the keys of some rows, which have been fitted to the table. `inputs` are the key's
    /// columns among theirs, and `others` the table's columns to read beside it.
    pub async fn find(
        &self,
        batch: &Batch,
        inputs: &[usize],
        others: &[ColumnInfo],
        database: &mut Database,
    ) -> Result<Found> {
        let dialect = &*database.dialect();
        let key_of = |row: usize| -> Key {
            let cells = inputs.iter().map(|&input| batch.columns[input].get(row));
            cells.map(Cell::to_value).collect()
        };
        let conditions = match self.range(batch, inputs, dialect) {
            Some(range) => vec![range],
            None => {
                let mut keys: Vec<Key> = (0..batch.len()).map(key_of).collect();
                let mut seen = hashbrown::HashSet::new();
                keys.retain(|key| seen.insert(keys::encode(key)));
                keys::conditions(dialect, &self.columns, &keys)
            }
        };
        let mut rows = Batch::unnamed(self.width() + 1 + others.len());
        let mut is_whole = true;
        let mut ends = Vec::new();
        for condition in conditions {
            let select = self.select(others, &condition, dialect);
            is_whole &= database.try_gather(&select, &mut rows).await?;
            ends.push(rows.len());
        }
        let is_loose = self.is_loose(dialect);
        let counterparts = self.pair(batch, inputs, &rows, &ends, is_loose);
        let mut found = Found { rows, counterparts };
        if is_whole && !is_loose {
            return Ok(found);
        }

        // Only the database knows which row such a key finds. Halving leads to each that finds one.
        let lacks_one = |row: &usize| found.counterparts[*row] == Counterpart::None;
        let unpaired: Vec<usize> = (0..batch.len()).filter(lacks_one).collect();
        let mut unasked: Vec<&[usize]> = unpaired.chunks(keys::KEYS_PER_STATEMENT).collect();
        while let Some(some) = unasked.pop() {
            let keys: Vec<Key> = some.iter().map(|&row| key_of(row)).collect();
            let select = self.select(
                others,
                &keys::condition(dialect, &self.columns, &keys),
                dialect,
            );
            let mut rows = Batch::unnamed(select.items.len());
            let is_taken = database.try_gather(&select, &mut rows).await?;
            match (some, rows.len()) {
                ([_], 0) => {}
                ([row], count) => {
                    let first = found.rows.len();
                    found.counterparts[*row] = match count {
                        1 => Counterpart::One(first),
                        _ => Counterpart::Several(first),
                    };
                    found.rows.append(rows);
                }
                (_, 0) if is_taken => {}
                _ => unasked.extend(some.chunks(some.len().div_ceil(2))),
            }
        }
        Ok(found)
    }

    /// Pairs the keys that are spelled alike. `ends` says where each statement's rows end, since two
    /// statements may each have found one row.
    fn pair(
        &self,
        batch: &Batch,
        inputs: &[usize],
        rows: &Batch,
        ends: &[usize],
        is_loose: bool,
    ) -> Vec<Counterpart> {
        let own_inputs: Vec<usize> = (0..self.columns.len()).collect();
        let spellings = Spellings::of(rows.len(), |row, bytes| {
            self.spell(rows, &own_inputs, row, bytes)
        });
        let folded = is_loose
            .then(|| Spellings::of(rows.len(), |row, bytes| self.identify(rows, row, bytes)));
        let identities = folded.as_ref().unwrap_or(&spellings);
        let may_repeat = !self.table.is_unique_by(&self.names());
        let mut by_spelling = HashMap::with_capacity(rows.len());
        let mut start = 0;
        for &end in ends {
            let mut counts = HashMap::<&[u8], usize>::new();
            for row in (start..end).filter(|_| may_repeat) {
                *counts.entry(identities.get(row)).or_default() += 1;
            }
            for row in start..end {
                let counterpart = match counts.get(identities.get(row)) {
                    Some(2..) => Counterpart::Several(row),
                    _ => Counterpart::One(row),
                };
                by_spelling.insert(spellings.get(row), counterpart);
            }
            start = end;
        }
        let mut bytes = Vec::new();
        let counterpart = |row| {
            bytes.clear();
            self.spell(batch, inputs, row, &mut bytes);
            by_spelling
                .get(&bytes[..])
                .copied()
                .unwrap_or(Counterpart::None)
        };
        (0..batch.len()).map(counterpart).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|it| it.name.clone()).collect()
    }
}

/// Some bytes for each row, in one buffer.
struct Spellings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Spellings {
    fn of(rows: usize, spell: impl Fn(usize, &mut Vec<u8>)) -> Self {
        let mut bytes = Vec::new();
        let mut starts = vec![0];
        for row in 0..rows {
            spell(row, &mut bytes);
            starts.push(bytes.len());
        }
        Self { bytes, starts }
    }

    fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.starts[row]..self.starts[row + 1]]
    }
}

/// Rows that have been fitted to a table's columns, beside the table's own.
pub struct Comparison {
    pub found: Found,
    /// The rows whose counterpart has other values, each with those as (column, the table's value).
    pub differences: BTreeMap<usize, Vec<(usize, String)>>,
}

impl Comparison {
    /// `columns` are the table's for those of the batch, and `inputs` the places of its key.
    pub async fn of(
        key: &TargetKey,
        batch: &Batch,
        columns: &[ColumnInfo],
        inputs: &[usize],
        database: &mut Database,
    ) -> Result<Self> {
        let is_other = |at: &usize| !inputs.contains(at);
        let others: Vec<usize> = (0..columns.len()).filter(is_other).collect();
        let infos: Vec<ColumnInfo> = others.iter().map(|&at| columns[at].clone()).collect();
        let found = key.find(batch, inputs, &infos, database).await?;
        let places = inputs
            .iter()
            .zip(0..)
            .chain(others.iter().zip(key.width() + 1..));
        let mut differences = BTreeMap::<usize, Vec<_>>::new();
        for (&at, place) in places {
            let column = &columns[at];
            let mut unlike = Vec::new();
            for (row, counterpart) in found.counterparts.iter().enumerate() {
                let Counterpart::One(theirs) = *counterpart else {
                    continue;
                };
                let given = batch.columns[at].get(row);
                let held = found.rows.columns[place].get(theirs);
                if !held::are_same(given, held, column) {
                    unlike.push((row, given, held));
                }
            }
            let texts = unlike.iter().filter_map(|(_, given, _)| match given {
                Cell::Text(text) => Some(*text),
                _ => None,
            });
            let texts: Vec<&str> = texts.collect();
            let mut spellings = held::respell(&texts, column, database).await?.into_iter();
            for (row, given, held) in unlike {
                let spelling = match given {
                    Cell::Text(_) => spellings.next().flatten(),
                    _ => None,
                };
                if spelling.is_none_or(|it| Cell::Text(&it) != held) {
                    differences
                        .entry(row)
                        .or_default()
                        .push((at, as_printed(held, column.kind).brief()));
                }
            }
        }
        Ok(Self { found, differences })
    }
}
