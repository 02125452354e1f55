//! Values as a column holds them. Two that it gives back alike are the same, and no others are.

use partwise_base::Result;
use partwise_data::{Cell, Kind, decimal, sortkey};

use crate::{ColumnInfo, Database};

const RESPELLED_AT_ONCE: usize = 200;

fn encode_number(digits: &str, bytes: &mut Vec<u8>) {
    let digits = decimal::canonical(digits);
    match digits.parse() {
        Ok(whole) => sortkey::encode(Cell::Int(whole), bytes),
        Err(_) => sortkey::encode(Cell::Decimal(&digits), bytes),
    }
}

/// For a column of SQLite that has no type. Times and decimals go there as text.
fn encode_untyped(cell: Cell<'_>, column: &ColumnInfo, bytes: &mut Vec<u8>) {
    // These keep a text and a number apart. Any other turns one into the other.
    let converts = !matches!(&*column.type_name, "" | "blob" | "any");
    match cell {
        Cell::Bytes(_) => sortkey::encode(cell, bytes),
        Cell::Int(_) | Cell::Float(_) if !converts => encode_number(&cell.to_string(), bytes),
        Cell::Decimal(digits) if converts => {
            let digits = decimal::normalize(digits);
            match (digits.parse(), digits.parse()) {
                (Ok(whole), _) => encode_untyped(Cell::Int(whole), column, bytes),
                (_, Ok(float)) => encode_untyped(Cell::Float(float), column, bytes),
                _ => sortkey::encode(Cell::Text(digits), bytes),
            }
        }
        _ => sortkey::encode(Cell::Text(&cell.to_string()), bytes),
    }
}

/// Adds bytes that are the same for a value which was fitted to the column, and for what the column
/// gives back for it. That holds unless the database respells it: see [`respell`].
#[inline]
pub fn encode(cell: Cell<'_>, column: &ColumnInfo, bytes: &mut Vec<u8>) {
    match (cell, column.kind) {
        (Cell::Null, _) => sortkey::encode(cell, bytes),
        (Cell::Bool(truth), _) => encode(Cell::Int(truth.into()), column, bytes),
        (_, Kind::Any) => encode_untyped(cell, column, bytes),
        (Cell::Decimal(digits), _) => encode_number(digits, bytes),
        (Cell::Float(value), Kind::Float32) => encode_number(&(value as f32).to_string(), bytes),
        (Cell::Float(value), _) => encode_number(&value.to_string(), bytes),
        (Cell::Text(text), Kind::Padded(_)) => {
            sortkey::encode(Cell::Text(text.trim_end_matches(' ')), bytes)
        }
        (Cell::Text(text), Kind::Enum) if column.base_type == "set" => {
            let mut members: Vec<&str> = text.split(',').collect();
            members.sort_unstable();
            members.dedup();
            sortkey::encode(Cell::Text(&members.join(",")), bytes)
        }
        // One of MySQL's zero dates, with as many places as its column has.
        (Cell::Text(text), kind) if kind.is_time() => {
            let text = text.trim_end_matches(['0', ':', '.', ' ']);
            sortkey::encode(Cell::Text(text), bytes)
        }
        _ => sortkey::encode(cell, bytes),
    }
}

#[inline]
pub fn are_same(given: Cell<'_>, held: Cell<'_>, column: &ColumnInfo) -> bool {
    let encoded = |cell| {
        let mut bytes = Vec::new();
        encode(cell, column, &mut bytes);
        bytes
    };
    given == held || encoded(given) == encoded(held)
}

/// Asks how a column would spell some texts, as it does `1 day` or `{"a": 1}`. The answer is `None`
/// for one that it would refuse, and for all if it keeps every text as it is.
pub async fn respell(
    texts: &[&str],
    column: &ColumnInfo,
    database: &mut Database,
) -> Result<Vec<Option<String>>> {
    let dialect = &*database.dialect();
    let mut spellings = vec![None; texts.len()];
    let starts = (0..texts.len()).step_by(RESPELLED_AT_ONCE);
    let some = |start: usize| start..texts.len().min(start + RESPELLED_AT_ONCE);
    let mut unasked: Vec<_> = starts.map(some).collect();
    while let Some(range) = unasked.pop() {
        let item = |text: &&str| dialect.respelled(&dialect.text(text), column);
        let Some(items): Option<Vec<_>> = texts[range.clone()].iter().map(item).collect() else {
            break;
        };
        match database
            .try_query(&format!("SELECT {}", items.join(", ")))
            .await?
        {
            Some(answers) => {
                for (at, answer) in range.zip(answers.concat()) {
                    spellings[at] = (!answer.cell().is_null()).then(|| answer.to_string());
                }
            }
            None if range.len() == 1 => {}
            None => {
                let middle = range.start + range.len() / 2;
                unasked.extend([range.start..middle, middle..range.end]);
            }
        }
    }
    Ok(spellings)
}
