//! Which rows a move has written, and under which keys.

use jiff::tz::TimeZone;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Origin};
use partwise_plan::MovePlan;
use partwise_sql::keys::{self, Key};
use partwise_sql::{ColumnInfo, Dialect, Fate};

/// The primary key that a row was read with.
pub fn key_in_source(batch: &Batch, row: usize) -> Key {
    let origins = batch.schema.origin.iter();
    let columns = origins.filter(|(_, role)| *role == Origin::Key);
    columns
        .map(|(at, _)| batch.columns[*at].get(row).to_value())
        .collect()
}

pub struct Moved {
    /// Their keys in the source.
    pub rows: Vec<Key>,
    /// For each writer: its table's key for each row that it wrote, with that row's place in `rows`.
    pub copies: Vec<Vec<(usize, Key)>>,
    copy_keys: Vec<Vec<ColumnInfo>>,
    /// For each row of the last batch, its place in `rows` if it was written.
    places: Vec<Option<usize>>,
}

impl Moved {
    pub fn new(plan: &MovePlan) -> Self {
        Self::with_keys(plan.copy_keys.clone())
    }

    fn with_keys(copy_keys: Vec<Vec<ColumnInfo>>) -> Self {
        Self {
            rows: Vec::new(),
            copies: vec![Vec::new(); copy_keys.len()],
            copy_keys,
            places: Vec::new(),
        }
    }

    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::with_keys(self.copy_keys.clone()))
    }

    pub(super) fn note(&mut self, batch: &Batch, fates: &[Fate]) {
        self.places = vec![None; batch.len()];
        for family in batch.runs_of(Origin::Family) {
            let own = &fates[family.clone()];
            if !own.contains(&Fate::Written) || own.contains(&Fate::Rejected) {
                continue;
            }
            for row in family.clone().filter(|&row| fates[row] == Fate::Written) {
                self.places[row] = Some(self.rows.len());
            }
            self.rows.push(key_in_source(batch, family.start));
        }
    }

    /// Comes after `note`, for the rows that one writer has taken of the same batch.
    pub(super) fn note_copies(
        &mut self,
        writer: usize,
        batch: &Batch,
        taken: &[usize],
        zone: &TimeZone,
        dialect: &dyn Dialect,
    ) -> Result<()> {
        let Some(key) = self.copy_keys.get(writer) else {
            return Ok(());
        };
        let mut written = taken.to_vec();
        written.retain(|&row| self.places[row].is_some());
        let (fitted, rows) = keys::fit(key, batch, &written, zone, dialect);
        if rows.len() < written.len() {
            bail!(
                Permanent,
                "a row has no value for {}, by which the move would find its copy again",
                key[0].name
            );
        }
        let places = rows.iter().filter_map(|&row| self.places[row]);
        let copies = places
            .enumerate()
            .map(|(at, place)| (place, fitted.values(at)));
        self.copies[writer].extend(copies);
        Ok(())
    }
}
