//! SQL that finds rows by their keys.

use jiff::tz::TimeZone;
use partwise_data::{Batch, Cell, Kind, Value};

use crate::{ColumnInfo, Dialect};

/// So many keys go into one statement.
pub const KEYS_PER_STATEMENT: usize = 1000;
/// Fewer integers in a row are shorter as a list.
const SHORTEST_RUN: usize = 8;

pub type Key = Vec<Value>;

/// As in `id = 7`, for a message.
pub fn describe(columns: &[ColumnInfo], key: &[Value]) -> String {
    let each = columns.iter().zip(key);
    let each = each.map(|(column, value)| format!("{} = {}", column.name, value.cell().brief()));
    each.collect::<Vec<_>>().join(", ")
}

/// In a balanced tree, since SQLite limits an expression's depth.
fn any_of(terms: &[String]) -> String {
    match terms {
        [] => "1 = 0".into(),
        [only] => only.clone(),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            format!("({} OR {})", any_of(left), any_of(right))
        }
    }
}

fn equality(dialect: &dyn Dialect, columns: &[ColumnInfo], key: &[Value]) -> String {
    let term = |(column, value): (&ColumnInfo, &Value)| {
        let name = dialect.quote(&column.name);
        match (value.cell(), dialect.comparand_type(column)) {
            (Cell::Null, _) => format!("{name} IS NULL"),
            (cell, Some(_)) => format!("{name} = {}", dialect.comparand_for(column, cell)),
            (cell, None) => dialect.comparison(&name, "=", cell),
        }
    };
    let terms: Vec<String> = columns.iter().zip(key).map(term).collect();
    format!("({})", terms.join(" AND "))
}

/// SQL that is true for the rows with one of these keys. Here a NULL finds a NULL.
pub fn condition(dialect: &dyn Dialect, columns: &[ColumnInfo], keys: &[Key]) -> String {
    let column = match columns {
        [only] if dialect.comparand_type(only).is_none() => only,
        _ => {
            let terms = keys.iter().map(|key| equality(dialect, columns, key));
            return any_of(&terms.collect::<Vec<_>>());
        }
    };
    let name = dialect.quote(&column.name);
    // In SQLite any column may hold a fraction between two integers.
    let is_whole = matches!(column.kind, Kind::Int { .. }) && !dialect.traits().has_loose_types;
    let follows = |a: &Key, b: &Key| match (&a[0], &b[0]) {
        (Value::Int(a), Value::Int(b)) => is_whole && a.checked_add(1) == Some(*b),
        _ => false,
    };
    let mut terms = Vec::new();
    let mut listed = Vec::new();
    for run in keys.chunk_by(follows) {
        if run.len() >= SHORTEST_RUN {
            let first = &run[0][0];
            let last = &run[run.len() - 1][0];
            terms.push(format!("{name} BETWEEN {first} AND {last}"));
            continue;
        }
        for key in run {
            match key[0].cell() {
                Cell::Null | Cell::Instant(_) => terms.push(equality(dialect, columns, key)),
                cell => listed.push(dialect.comparand(cell)),
            }
        }
    }
    if !listed.is_empty() {
        terms.push(format!("{name} IN ({})", listed.join(", ")));
    }
    any_of(&terms)
}

/// One condition for each statement's worth of keys.
pub fn conditions(dialect: &dyn Dialect, columns: &[ColumnInfo], keys: &[Key]) -> Vec<String> {
    let each = keys.chunks(KEYS_PER_STATEMENT);
    each.map(|keys| condition(dialect, columns, keys)).collect()
}

/// Tells keys apart by their exact values.
pub fn encode(key: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in key {
        partwise_data::sortkey::encode(value.cell(), &mut bytes);
    }
    bytes
}

/// The items that select some columns as they are stored, which is how a key must hold them.
pub fn items(dialect: &dyn Dialect, columns: &[ColumnInfo]) -> Vec<(String, ColumnInfo)> {
    let item = |column: &ColumnInfo| {
        let mut stored = column.clone();
        if dialect.traits().has_loose_types {
            stored.kind = Kind::Any;
        }
        (dialect.quote(&column.name), stored)
    };
    columns.iter().map(item).collect()
}

/// The keys of those rows whose columns of these names fit the table's, and which rows those are.
/// A key with a NULL in it finds no row, and so does not fit.
pub fn fit(
    columns: &[ColumnInfo],
    batch: &Batch,
    rows: &[usize],
    zone: &TimeZone,
    dialect: &dyn Dialect,
) -> (Batch, Vec<usize>) {
    let mut keys = Batch::unnamed(columns.len());
    let mut fitting = Vec::new();
    let inputs = columns
        .iter()
        .map(|column| batch.schema.position(&column.name));
    let Some(inputs): Option<Vec<usize>> = inputs.collect() else {
        return (keys, fitting);
    };
    for &row in rows {
        let mut each = columns.iter().zip(&inputs).zip(&mut keys.columns);
        let fits = each.all(|((column, &input), into)| {
            let cell = batch.columns[input].get(row);
            let from = batch.schema.fields[input].kind;
            !cell.is_null() && column.fit(cell, from, zone, dialect, into).is_ok()
        });
        if fits {
            keys.end_row();
            fitting.push(row);
        } else {
            keys.discard_row();
        }
    }
    (keys, fitting)
}
