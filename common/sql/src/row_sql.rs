//! A writer's `sql`: statements that run once for each row.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use partwise_base::{Class, Result, bail};
use partwise_data::calendar::{self, SECOND};
use partwise_data::{Batch, Cell, Value};
use partwise_syntax::{Placeholder, Statement};

use crate::change::is_time_to_send;
use crate::writer::Missed;
use crate::{Database, Dialect};

#[derive(Clone, Debug)]
pub struct RowSql {
    pub statements: Vec<Statement>,
    pub params: BTreeMap<String, Value>,
    /// Whether the database's counts show all that the statements change.
    pub is_counted: bool,
    /// Whether a row for which they change nothing is rejected, rather than ignored.
    pub rejects_missing: bool,
}

/// The offset of an instant of the row that the clocks show for the second time, in seconds.
fn second_pass(batch: &Batch, row: usize, zone: &TimeZone) -> Option<i32> {
    batch.row(row).find_map(|cell| {
        let Cell::Instant(instant) = cell else {
            return None;
        };
        let local = calendar::to_local(instant, zone);
        (calendar::from_local(local, zone) != instant).then(|| ((local - instant) / SECOND) as i32)
    })
}

impl RowSql {
    /// Adds a row's statements to `sql`. Returns, for each that it added, whether it is the user's.
    fn render(
        &self,
        batch: &Batch,
        row: usize,
        zone: &TimeZone,
        dialect: &dyn Dialect,
        follows_zone: bool,
        sql: &mut String,
    ) -> Result<Vec<bool>> {
        let offset = follows_zone
            .then(|| second_pass(batch, row, zone))
            .flatten();
        let literal = |placeholder: &Placeholder| {
            let Placeholder::Name(name) = placeholder else {
                bail!(Permanent, ":range has no meaning here")
            };
            if let Some(value) = self.params.get(name) {
                return Ok(dialect.parameter(value.cell(), zone));
            }
            let Some(column) = batch.schema.position(name) else {
                bail!(Permanent, ":{name} is no parameter and no column")
            };
            Ok(
                dialect.literal(match (batch.columns[column].get(row), offset) {
                    (Cell::Instant(instant), Some(offset)) if !calendar::is_infinite(instant) => {
                        Cell::Timestamp(instant + i64::from(offset) * SECOND)
                    }
                    (Cell::Instant(instant), _) if follows_zone => {
                        Cell::Timestamp(calendar::to_local(instant, zone))
                    }
                    (cell, _) => cell,
                }),
            )
        };
        let mut all = Vec::new();
        for statement in &self.statements {
            all.push((statement.render(literal)?, true));
        }
        if let Some((enter, leave)) = offset.and_then(|offset| dialect.zone_switch(Some(offset))) {
            all.insert(0, (enter, false));
            all.push((leave, false));
        }
        for (text, _) in &all {
            sql.extend([text, ";"]);
        }
        Ok(all.into_iter().map(|(_, is_users)| is_users).collect())
    }

    pub(crate) async fn write(
        &self,
        database: &mut Database,
        batch: &Batch,
        rows: &[usize],
        zone: &TimeZone,
    ) -> Result<Missed> {
        let mut confined = Cow::Borrowed(self);
        for (at, statement) in self.statements.iter().enumerate() {
            if let Cow::Owned(changed) = database.confine(statement)? {
                confined.to_mut().statements[at] = changed;
            }
        }
        let dialect = &*database.dialect();
        let follows_zone = dialect.zone_switch(None).is_some();
        let way_back = database.way_back_from(&self.statements).await?;
        let mut sql = String::new();
        // For each statement that is sent, the place in `rows` whose count it adds to.
        let mut owners = Vec::new();
        let mut counts = Vec::new();
        for (index, &row) in rows.iter().enumerate() {
            let added = confined.render(batch, row, zone, dialect, follows_zone, &mut sql)?;
            owners.extend(added.into_iter().map(|is_users| is_users.then_some(index)));
            // Every row begins in the same schema.
            if let Some(way_back) = &way_back {
                sql.extend([way_back, ";"]);
                owners.push(None);
            }
            if !is_time_to_send(&sql, index, &(0..rows.len())) {
                continue;
            }
            let outcome = database.execute(&std::mem::take(&mut sql)).await;
            // MySQL's rollback leaves a USE in force. PostgreSQL refuses this, and needs none.
            if let (Err(cause), Some(way_back)) = (&outcome, &way_back)
                && cause.class != Class::Outage
            {
                let _ = database.execute(way_back).await;
            }
            counts.extend(outcome?);
        }
        let mut missed = Missed::default();
        if !self.is_counted {
            return Ok(missed);
        }
        let mut changed = vec![0; rows.len()];
        for (owner, count) in owners.into_iter().zip(counts) {
            if let Some(index) = owner {
                changed[index] += count;
            }
        }
        for (&row, _) in rows.iter().zip(changed).filter(|(_, count)| *count == 0) {
            if self.rejects_missing {
                missed
                    .rejected
                    .push((row, "`sql` changed no row; see `on_missing`".into()));
            } else {
                missed.ignored.push(row);
            }
        }
        Ok(missed)
    }
}
