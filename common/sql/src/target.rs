//! A writer's table: fits a batch's values to its columns, and writes them.

use jiff::tz::TimeZone;
use partwise_base::{Context, Result, bail, error};
use partwise_data::{Batch, Cell, Column, Kind, calendar};

use crate::writer::Missed;
use crate::{Change, ColumnInfo, Database, Dialect, Fold, TargetKey, keys};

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
    /// If given, a row is bad unless it is within this key's filter once it is written.
    pub within: Option<TargetKey>,
}

/// The rows of a batch that fit a table, as it will hold them.
pub struct Shaped {
    pub batch: Batch,
    /// Where each came from.
    pub rows: Vec<usize>,
    pub unfit: Vec<(usize, String)>,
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

    /// The same for those of the rows that fit. Returns which those are, and the others with the cause.
    pub fn shape_fitting(
        &self,
        batch: &Batch,
        rows: &[usize],
        zone: &TimeZone,
        dialect: &dyn Dialect,
    ) -> Shaped {
        let mut shaped = Shaped {
            batch: Batch::unnamed(self.inputs.len()),
            rows: Vec::new(),
            unfit: Vec::new(),
        };
        let mut untried = vec![rows];
        while let Some(some) = untried.pop() {
            match (self.shape(batch, some.iter().copied(), zone, dialect), some) {
                (Ok(fitting), _) => {
                    shaped.batch.append(fitting);
                    shaped.rows.extend_from_slice(some);
                }
                (Err(cause), [row]) => {
                    let table = &self.change.table.name;
                    shaped.unfit.push((*row, format!("table {table}: {cause}")));
                }
                (Err(_), _) => untried.extend(some.chunks(some.len().div_ceil(2)).rev()),
            }
        }
        shaped
    }

    /// The places of some of the table's columns among those that are written.
    pub fn places_of(&self, columns: &[ColumnInfo]) -> Vec<usize> {
        let written = &self.change.columns;
        let place = |column: &ColumnInfo| written.iter().position(|it| it.name == column.name);
        columns.iter().filter_map(place).collect()
    }

    /// Only the database can tell, since the condition may need a default or a collation.
    async fn check_within(&self, shaped: &Batch, database: &mut Database) -> Result<()> {
        let Some((key, filter)) = self
            .within
            .as_ref()
            .and_then(|it| Some((it, it.filter.as_ref()?)))
        else {
            return Ok(());
        };
        let rows: Vec<usize> = (0..shaped.len()).collect();
        let cells = shaped.select(&rows, &self.places_of(&key.columns));
        let written: Vec<_> = rows.iter().map(|&row| cells.values(row)).collect();
        let mut within = 0;
        for condition in keys::conditions(&*database.dialect(), &key.columns, &written) {
            let table = &key.table.sql;
            let sql = format!("SELECT count(*) FROM {table} WHERE {condition} AND ({filter})");
            within += database.integer(&sql).await?;
        }
        if within < written.len() as i64 {
            bail!(BadRow, "the row lies outside the writer's `where`");
        }
        Ok(())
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
        self.check_within(&shaped, database).await?;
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
