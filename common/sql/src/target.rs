//! A writer's table: fits a batch's values to its columns, and writes them.

use jiff::tz::TimeZone;
use partwise_base::{Context, Result, error};
use partwise_data::{Batch, Cell, Column, Kind, calendar};

use crate::writer::Missed;
use crate::{Change, ColumnInfo, Database, Dialect, Fold};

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

impl ColumnInfo {
    /// Pushes a value as the column will hold it, or says why it would not arrive whole.
    pub fn fit(
        &self,
        cell: Cell<'_>,
        from: Kind,
        zone: &TimeZone,
        dialect: &dyn Dialect,
        into: &mut Column,
    ) -> Result<(), String> {
        let zero_date = match cell {
            Cell::Text(text) if self.kind.is_time() => calendar::time_of_zero_date(text),
            _ => None,
        };
        let Some(time_of_day) = zero_date else {
            return self.kind.coerce(cell, from, zone, into);
        };
        let shown = cell.brief();
        if !dialect.traits().has_zero_dates {
            return Err(format!(
                "{shown} is a date that only MySQL has; make it NULL, with NULLIF in `select` or `null` in read"
            ));
        }
        // Its time of day must fit as that of any other date would.
        let fits = self.kind.coerce(
            Cell::Timestamp(time_of_day),
            from,
            zone,
            &mut Column::default(),
        );
        fits.map_err(|_| format!("{shown} has a time of day that the column would cut"))?;
        into.push(cell);
        Ok(())
    }
}

impl TableTarget {
    /// The values of one of the table's columns, as it will hold them.
    fn shape_column(
        &self,
        at: usize,
        batch: &Batch,
        rows: impl ExactSizeIterator<Item = usize>,
        zone: &TimeZone,
        dialect: &dyn Dialect,
    ) -> Result<Column, String> {
        let info = &self.change.columns[at];
        let given = &batch.columns[self.inputs[at]];
        let from = batch.schema.fields[self.inputs[at]].kind;
        let count = rows.len();
        let mut column = Column::default();
        if count == batch.len() && (0..count).all(|row| info.kind.holds(given.get(row))) {
            column.clone_from(given);
        } else {
            for row in rows {
                info.fit(given.get(row), from, zone, dialect, &mut column)?;
            }
        }
        let mut cells = (0..count).map(|row| column.get(row));
        let is_group_key = self.change.nulls_match
            && self
                .change
                .folds
                .get(at)
                .is_none_or(|fold| *fold == Fold::Key);
        if is_group_key && info.counts_up && cells.clone().any(Cell::is_null) {
            return Err("NULL would be given the next number, and pass for another group".into());
        }
        // A value in its binary form is stored bit for bit.
        if info.wire.is_some() && info.most_bytes.is_none() {
            return Ok(column);
        }
        let refusal = |cell: Cell<'_>| {
            let why = match (cell, info.most_bytes) {
                (Cell::Text(text), Some(most)) if text.len() as u64 > most => {
                    format!(
                        "is too long: {} bytes, and the column takes {most}",
                        text.len()
                    )
                }
                _ => dialect.would_change(cell, info)?.into(),
            };
            Some(format!("{} {why}", cell.brief()))
        };
        match cells.find_map(refusal) {
            Some(why) => Err(why),
            None => Ok(column),
        }
    }

    /// Some rows of a batch, which ascend, as the table will hold them.
    pub fn shape(
        &self,
        batch: &Batch,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        zone: &TimeZone,
        dialect: &dyn Dialect,
    ) -> Result<Batch> {
        let mut columns = Vec::new();
        for (at, info) in self.change.columns.iter().enumerate() {
            let shaped = self.shape_column(at, batch, rows.clone(), zone, dialect);
            columns.push(shaped.map_err(|why| error!(BadRow, "column {}: {why}", info.name))?);
        }
        Ok(Batch::of(columns, rows.len()))
    }

    pub(crate) async fn write(
        &self,
        database: &mut Database,
        batch: &Batch,
        rows: &[usize],
        zone: &TimeZone,
    ) -> Result<Missed> {
        let dialect = &*database.dialect();
        let shaped = self.shape(batch, rows.iter().copied(), zone, dialect)?;
        let unwritten = self.change.apply(database, &shaped).await?;
        let missing = unwritten.missing.into_iter().map(|index| rows[index]);
        let mut missed = Missed {
            dropped: unwritten.dropped,
            ..Missed::default()
        };
        match &self.on_missing {
            OnMissing::Ignore => missed.ignored.extend(missing),
            OnMissing::Reject => {
                let table = &self.change.table.name;
                let cause = format!("table {table}: no row has this key; see `on_missing`");
                missed
                    .rejected
                    .extend(missing.map(|row| (row, cause.clone())));
            }
            OnMissing::Divert(other) if missing.len() > 0 => {
                let shaped = other.shape(batch, missing, zone, dialect)?;
                let applied = other.change.apply(database, &shaped).await;
                missed.dropped += applied.at(|| &other.change.table.name)?.dropped;
            }
            OnMissing::Divert(_) => {}
        }
        Ok(missed)
    }
}
