//! The values that MySQL would take and then change without a word, even in strict mode.

use partwise_data::{Cell, Kind, as_printed, calendar, decimal, spelling};
use serde_json::Value as Json;

use crate::ColumnInfo;

fn is_beyond_the_years(date: i32) -> bool {
    !(calendar::days(1, 1, 1)..=calendar::days(9999, 12, 31)).contains(&date.into())
}

/// MySQL would also take a label in another case, or a number for a position in the list.
fn is_listed(text: &str, column: &ColumnInfo) -> bool {
    let is_label = |text: &str| column.labels.iter().any(|label| label == text);
    match &*column.base_type {
        "set" => text.is_empty() || text.split(',').all(is_label),
        _ => is_label(text),
    }
}

fn has_more_places(value: f64, places: u32, kind: Kind) -> bool {
    // MySQL rounds the fraction apart from the whole number, and so keeps 1.14 as
    // 1.1400000000000001. A value that this leaves as it is loses nothing.
    let scale = 10_f64.powi(places as i32);
    let fraction = ((value - value.floor()) * scale).round_ties_even() / scale;
    if value.floor() + fraction == value {
        return false;
    }
    let Cell::Float(value) = as_printed(Cell::Float(value), kind) else {
        return false;
    };
    decimal::parts(&value.to_string())
        .is_some_and(|(_, _, fraction)| fraction.len() > places as usize)
}

/// MySQL's own JSON keeps a number as a 64-bit integer or a float. MariaDB's keeps the text.
fn keeps_numbers(json: &Json) -> bool {
    match json {
        Json::Number(number) if !number.is_i64() && !number.is_u64() => {
            let digits = spelling::number(number.as_str(), Some('.'), false);
            let kept = number.as_f64().map(|value| value.to_string());
            digits.is_ok_and(|digits| {
                kept.is_some_and(|kept| decimal::compare(&digits, &kept).is_eq())
            })
        }
        Json::Array(items) => items.iter().all(keeps_numbers),
        Json::Object(members) => members.values().all(keeps_numbers),
        _ => true,
    }
}

#[inline]
pub fn would_change(cell: Cell<'_>, column: &ColumnInfo) -> Option<&'static str> {
    const YEARS: &str = "is outside MySQL's years, 1 to 9999";
    const NOT_FINITE: &str = "is not a number that MySQL can store";
    Some(match (cell, column.kind) {
        (Cell::Null, Kind::Instant(_)) if !column.nullable => {
            "would become the present time in a TIMESTAMP that is NOT NULL"
        }
        (Cell::Int(1..100), _) if column.base_type == "year" => {
            "would be given a century in a YEAR column"
        }
        (Cell::Float(value), _) if !value.is_finite() => NOT_FINITE,
        (Cell::Decimal("NaN" | "Infinity" | "-Infinity"), Kind::Decimal(_)) => NOT_FINITE,
        (Cell::Float(value), kind)
            if column
                .places
                .is_some_and(|places| has_more_places(value, places, kind)) =>
        {
            "would be rounded: the column keeps fewer digits after the point"
        }
        (Cell::Date(date), _) if is_beyond_the_years(date) => YEARS,
        (Cell::Timestamp(time) | Cell::Instant(time), _)
            if is_beyond_the_years(calendar::date_of(time)) =>
        {
            YEARS
        }
        (Cell::Text(text), Kind::Padded(_)) if text.ends_with(' ') => {
            "would lose its trailing space in a CHAR column"
        }
        (Cell::Text(text), Kind::Enum) if !is_listed(text, column) => {
            "is not in the column's list, where neither a position nor another letter case counts"
        }
        (Cell::Text(text), Kind::Json)
            if column.base_type == "json"
                && serde_json::from_str(text).is_ok_and(|json| !keeps_numbers(&json)) =>
        {
            "has a number that would be rounded in MySQL's JSON"
        }
        _ => return None,
    })
}
