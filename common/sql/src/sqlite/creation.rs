//! New tables.

use partwise_data::Kind;
use partwise_syntax::Engine;

use super::SQL;
use crate::{ColumnInfo, NewTable};

/// The decimal digits that a float holds for sure.
const FLOAT_DIGITS: u32 = 15;

fn type_of(column: &ColumnInfo, table: &NewTable) -> String {
    let is_a_word = |letter: char| letter.is_ascii_alphanumeric() || " (),".contains(letter);
    if table.source == Some(Engine::Sqlite)
        && matches!(column.kind, Kind::Any | Kind::Numeric(_))
        && column.type_name.chars().all(is_a_word)
    {
        return column.type_name.to_uppercase();
    }
    match column.kind {
        Kind::Bool => "BOOLEAN".into(),
        Kind::Int {
            bits: 64,
            unsigned: true,
        }
        | Kind::BitField(None | Some(64)) => "TEXT".into(),
        // A primary key of the type INTEGER would put a number of its own in the place of a NULL.
        Kind::Int { .. } if table.key == [&*column.name] && !column.counts_up => "BIGINT".into(),
        Kind::Int { .. } | Kind::Flag | Kind::BitField(_) => "INTEGER".into(),
        Kind::Float32 | Kind::Float64 => "REAL".into(),
        Kind::Decimal(Some((digits @ ..=FLOAT_DIGITS, places))) => {
            format!("DECIMAL({digits}, {places})")
        }
        Kind::Bytes | Kind::Binary { .. } => "BLOB".into(),
        Kind::Date => "DATE".into(),
        Kind::Timestamp(_) | Kind::Instant(_) => "DATETIME".into(),
        _ => "TEXT".into(),
    }
}

pub fn definition(table: &NewTable) -> String {
    table.statement(SQL, |column| type_of(column, table))
}
