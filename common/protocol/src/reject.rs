//! A row that is set aside.

use partwise_base::environment::scrub;
use partwise_data::{Batch, Cell, Origin, Schema, Value};
use partwise_sql::ColumnInfo;

/// A long value is cut, since the reject says where the whole is.
const LONGEST_VALUE: usize = 1000;
const LONGEST_CAUSE: usize = 2000;

#[derive(Clone, Debug)]
pub struct Reject {
    pub place: String,
    pub cause: String,
    /// What a replay finds the row by; nothing, if that might find one that was written.
    pub origin: Vec<Value>,
    pub row: serde_json::Value,
    /// The record as its file has it; or else the row as JSON, if `row` has a value cut short.
    pub whole: Option<String>,
    /// The row with its types, unless its record could not be cut into cells. It is not stored.
    pub cells: Option<Batch>,
}

/// The visible cells, with so many characters of each.
fn shown_row(batch: &Batch, row: usize, longest: usize) -> serde_json::Value {
    let names = batch
        .schema
        .visible_fields()
        .iter()
        .map(|it| it.name.clone());
    names
        .zip(batch.row(row).map(|cell| shown(cell, longest)))
        .collect()
}

fn shown(cell: Cell<'_>, longest: usize) -> serde_json::Value {
    match cell {
        Cell::Null => serde_json::Value::Null,
        Cell::Int(value) => value.into(),
        _ => cell
            .to_string()
            .chars()
            .take(longest)
            .collect::<String>()
            .into(),
    }
}

impl Reject {
    /// Tells it from other rows. Stored checkpoints hold sums of these.
    pub fn digest(&self) -> i64 {
        // `place` cuts long keys short, and `origin` may be empty.
        let both = format!("{} {:?}", self.place, self.origin);
        crc32fast::hash(both.as_bytes()).into()
    }
    /// For a row of which only the key is at hand.
    pub fn of_key(columns: &[ColumnInfo], key: &[Value], cause: &str) -> Self {
        let mut schema = Schema::new(columns.iter().map(ColumnInfo::field));
        schema.origin = (0..columns.len()).map(|at| (at, Origin::Key)).collect();
        let mut batch = Batch::new(schema);
        batch.push_row(key.iter().map(Value::cell));
        Self::of(&batch, 0, cause)
    }

    pub fn of(batch: &Batch, row: usize, cause: &str) -> Self {
        let mut place = Vec::new();
        let mut origin = Vec::new();
        let mut is_shared = false;
        let mut whole = None;
        for &(column, role) in &batch.schema.origin {
            let cell = batch.columns[column].get(row);
            match role {
                Origin::Key => {
                    place.push(format!("{} = {}", batch.schema.name(column), cell.brief()))
                }
                Origin::File => place.push(cell.to_string()),
                Origin::Line => place.push(format!("{} {cell}", batch.schema.name(column))),
                Origin::SharedKey => is_shared = cell.as_integer() == Some(1),
                Origin::Checksum => {}
                Origin::Record => {
                    whole = Some(cell.to_string());
                    continue;
                }
                Origin::Contents | Origin::Tie | Origin::Family | Origin::Member => continue,
            }
            if role != Origin::SharedKey {
                origin.push(cell.to_value());
            }
        }
        let shown = shown_row(batch, row, LONGEST_VALUE);
        let uncut = || Some(shown_row(batch, row, usize::MAX)).filter(|it| *it != shown);
        Self {
            place: scrub(place.join(", ")),
            cause: scrub(cause.chars().take(LONGEST_CAUSE).collect()),
            origin: if is_shared { Vec::new() } else { origin },
            whole: whole.or_else(|| uncut().map(|it| it.to_string())),
            row: shown,
            cells: Some(batch.select(&[row], &Vec::from_iter(0..batch.schema.visible))),
        }
    }
}
