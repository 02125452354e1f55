//! The keys of a batch's rows, as the columns of a lookup's table would hold them.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Cell, Column, Kind, decimal, sortkey};
use partwise_plan::LookupPlan;
use partwise_sql::{ColumnInfo, Dialect};
use partwise_syntax::Engine;

use super::time_spellings::Spelling;

pub struct Keys {
    /// NULL where the value cannot be in its column, and so matches nothing.
    columns: Vec<Column>,
    /// Each row's key as bytes, end to end, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// Adds one column's value to a key, so that equal values give equal bytes.
#[inline]
pub fn extend_key(key: &mut Vec<u8>, cell: Cell<'_>, kind: Kind) {
    match (cell, kind) {
        (Cell::Decimal(digits), _) => sortkey::encode(Cell::Text(&decimal::canonical(digits)), key),
        // SQLite gives a BOOLEAN as a number.
        (Cell::Bool(truth), _) => sortkey::encode(Cell::Int(truth.into()), key),
        (Cell::Text(text), Kind::Padded(_)) => {
            sortkey::encode(Cell::Text(text.trim_end_matches(' ')), key)
        }
        _ => sortkey::encode(cell, key),
    }
}

fn fitted(column: &Column, from: Kind, to: Kind, zone: &TimeZone) -> Column {
    let ignores_padding = [from, to].iter().any(|it| matches!(it, Kind::Padded(_)));
    // A text that is longer than its column may still equal a value there, under some collations.
    let to = if to.is_text() { Kind::Text(None) } else { to };
    let mut fitted = Column::default();
    for row in 0..column.len() {
        let cell = match column.get(row) {
            Cell::Text(text) if ignores_padding => Cell::Text(text.trim_end_matches(' ')),
            cell => cell,
        };
        if to.coerce(cell, from, zone, &mut fitted).is_err() {
            fitted.push(Cell::Null);
        }
    }
    fitted
}

impl Keys {
    pub fn of_batch(batch: &Batch, plan: &LookupPlan, zone: &TimeZone) -> Result<Self> {
        let mut columns = Vec::new();
        for (name, info) in &plan.keys {
            let Some(position) = batch.schema.position(name) else {
                bail!(Permanent, "what the processors give has no column `{name}`");
            };
            let kind = batch.schema.fields[position].kind;
            columns.push(fitted(&batch.columns[position], kind, info.kind, zone));
        }
        let mut bytes = Vec::new();
        let mut ends = Vec::with_capacity(batch.len());
        for row in 0..batch.len() {
            for (column, (_, info)) in columns.iter().zip(&plan.keys) {
                extend_key(&mut bytes, column.get(row), info.kind);
            }
            ends.push(bytes.len());
        }
        Ok(Self {
            columns,
            bytes,
            ends,
        })
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn of(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[row]]
    }

    pub fn has_null(&self, row: usize) -> bool {
        self.columns.iter().any(|column| column.get(row).is_null())
    }

    /// A row's number with its key as SQL, once for each way in which the table may spell that key.
    pub fn questions(
        &self,
        row: usize,
        plan: &LookupPlan,
        spellings: &[Vec<Spelling>],
        dialect: &dyn Dialect,
        zone: &TimeZone,
    ) -> Vec<String> {
        let mut questions = vec![row.to_string()];
        for (index, (_, info)) in plan.keys.iter().enumerate() {
            let cell = self.columns[index].get(row);
            let literals = literals(cell, info, &spellings[index], dialect, zone);
            let longer = questions
                .iter()
                .flat_map(|start| literals.iter().map(move |it| format!("{start}, {it}")));
            questions = longer.collect();
        }
        questions
    }
}

/// Empty if the database would refuse the value.
fn literals(
    cell: Cell<'_>,
    column: &ColumnInfo,
    spellings: &[Spelling],
    dialect: &dyn Dialect,
    zone: &TimeZone,
) -> BTreeSet<String> {
    if dialect.engine() == Engine::Postgres
        && let Cell::Text(text) = cell
    {
        let has_labels = column.kind == Kind::Enum && !column.labels.is_empty();
        if text.contains('\0') || has_labels && !column.labels.iter().any(|it| it == text) {
            return BTreeSet::new();
        }
    }
    let mut literals = BTreeSet::from([dialect.comparand(cell)]);
    let spelled = spellings.iter().filter_map(|it| it.spell(cell, zone));
    literals.extend(spelled.map(|text| dialect.comparand(Cell::Text(&text))));
    literals
}
