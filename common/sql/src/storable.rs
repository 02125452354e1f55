//! Refuses what a database would take and then change without a word.

use partwise_data::{Cell, Kind, calendar, decimal};

use super::{ColumnInfo, Dialect};

/// The value has been coerced to the column's kind.
#[inline]
pub fn storable(cell: Cell<'_>, info: &ColumnInfo, dialect: Dialect) -> Result<(), String> {
    let why = match dialect {
        _ if info
            .places
            .is_some_and(|places| longest_fraction(cell, info.kind) > places as usize) =>
        {
            Some("would be rounded: the column keeps fewer digits after the point")
        }
        Dialect::Postgres => None,
        Dialect::MySql { .. } => in_mysql(cell, &info.type_name),
        Dialect::Sqlite => in_sqlite(cell, info),
    };
    why.map_or(Ok(()), |why| Err(format!("{} {why}", cell.brief())))
}

fn longest_fraction(cell: Cell<'_>, kind: Kind) -> usize {
    let text = match cell {
        Cell::Float(value) if kind == Kind::Float32 => (value as f32).to_string(),
        Cell::Float(value) => value.to_string(),
        _ => cell.to_string(),
    };
    let digits = |rest: &str| {
        rest.split(|c: char| !c.is_ascii_digit())
            .next()
            .unwrap_or("")
            .trim_end_matches('0')
            .len()
    };
    text.split('.').skip(1).map(digits).max().unwrap_or(0)
}

#[inline]
fn in_mysql(cell: Cell<'_>, type_name: &str) -> Option<&'static str> {
    const YEARS: &str = "is outside MySQL's years, 1 to 9999";
    let beyond = |date: i32| {
        !(calendar::days(1, 1, 1)..=calendar::days(9999, 12, 31)).contains(&date.into())
    };
    let lists = || type_name.starts_with("enum(") || type_name.starts_with("set(");
    Some(match cell {
        Cell::Int(1..100) if type_name.starts_with("year") => {
            "would be given a century in a YEAR column"
        }
        Cell::Float(value) if !value.is_finite() => "is not a number that MySQL can store",
        Cell::Date(date) if beyond(date) => YEARS,
        Cell::Timestamp(time) | Cell::Instant(time) if beyond(calendar::date_of(time)) => YEARS,
        Cell::Text(text) if text.ends_with(' ') && type_name.starts_with("char") => {
            "would lose its trailing space in a CHAR column"
        }
        Cell::Text(text)
            if lists()
                && text.trim().parse::<u64>().is_ok()
                && !type_name.contains(&format!("'{text}'")) =>
        {
            "is not in the column's list, and would be taken for a position in it"
        }
        Cell::Bytes(bytes)
            if type_name.starts_with("binary(")
                && type_name != format!("binary({})", bytes.len()) =>
        {
            "would be padded or cut in a BINARY column of another length"
        }
        _ => return None,
    })
}

#[inline]
fn in_sqlite(cell: Cell<'_>, info: &ColumnInfo) -> Option<&'static str> {
    // A type that SQLite does not know, such as STRING or UUID, prefers numbers.
    let converts = info.kind == Kind::Any && !matches!(&*info.type_name, "" | "blob" | "any");
    let text = match cell {
        Cell::Float(value) if value.is_nan() => return Some("would become NULL in SQLite"),
        Cell::Text(text) if converts => text,
        Cell::Decimal(digits) if converts => decimal::normalize(digits),
        _ => return None,
    };
    let number = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|_| text.contains(|c: char| c.is_ascii_digit()))?;
    let kept = text.parse::<i64>().map_or_else(
        |_| number.to_string() == text && text.len() <= 16,
        |whole| whole.to_string() == text,
    );
    (!kept).then_some("would be turned into a number by SQLite; declare the column as TEXT")
}
