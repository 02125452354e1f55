//! A row that is set aside.

use std::sync::LazyLock;

use partwise_base::environment::scrub;
use partwise_data::{Batch, Cell, Origin, Schema, Value};
use partwise_sql::ColumnInfo;
use regex::{Captures, Regex};

/// A long value is cut, since the reject says where the whole is.
const LONGEST_VALUE: usize = 1000;
const LONGEST_CAUSE: usize = 2000;
const LONGEST_PATTERN: usize = 300;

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

fn pattern_of(cause: &str) -> String {
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        let names = r#"(?i:constraint|relation|column|table|index|for key) ["'`][^"'`]*["'`]"#;
        let kept = format!(r"(?<kept>{names}|HTTP \d+|(?:column|table|decimal\() ?\d[\w, ]*[:)])");
        let rows = r"(?<row>=|contains )\(.*\)";
        let texts = r#""(?:[^"\\]|\\.)*"|\B'[^']*'"#;
        let numbers = r"-?\b(?:[0-9a-f]{8}(?:-[0-9a-f]+){4}|\d(?:[\w.:+-]*\w)?)";
        Regex::new(&format!("{kept}|{rows}|{texts}|{numbers}")).expect("a fixed pattern")
    });
    let replacement = |found: &Captures<'_>| match (found.name("kept"), found.name("row")) {
        (Some(kept), _) => kept.as_str().to_owned(),
        (_, Some(before)) => format!("{}(…)", before.as_str()),
        _ => "…".to_owned(),
    };
    let pattern = VALUE.replace_all(cause, replacement);
    pattern.chars().take(LONGEST_PATTERN).collect()
}

impl Reject {
    /// Tells it from other rows. Stored checkpoints hold sums of these.
    pub fn digest(&self) -> i64 {
        // `place` cuts long keys short, and `origin` may be empty.
        let both = format!("{} {:?}", self.place, self.origin);
        crc32fast::hash(both.as_bytes()).into()
    }

    /// The cause without the row's own values, so that rejects for one reason can be counted together.
    pub fn pattern(&self) -> String {
        pattern_of(&self.cause)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_names_and_loses_values() {
        for (cause, pattern) in [
            (
                r#"column qty2: "a \"b\"" is not an integer"#,
                "column qty2: … is not an integer",
            ),
            (
                "column 3: -12.50 is outside the column's range",
                "column 3: … is outside the column's range",
            ),
            (
                "column day: 2024-02-30 doesn't exist",
                "column day: … doesn't exist",
            ),
            (
                "Duplicate entry '17' for key 'PRIMARY'",
                "Duplicate entry … for key 'PRIMARY'",
            ),
            (
                r#"violates unique constraint "loan_pkey": Key (id)=(7, (x)) already exists"#,
                r#"violates unique constraint "loan_pkey": Key (id)=(…) already exists"#,
            ),
            (
                "the service answered HTTP 404 for 17",
                "the service answered HTTP 404 for …",
            ),
            (
                "no row with id = f81d4fae-7dec-11d0-a765-00a0c91e6bf6",
                "no row with id = …",
            ),
        ] {
            assert_eq!(pattern_of(cause), pattern);
        }
    }
}
