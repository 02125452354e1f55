//! The values that MySQL would take and then change without a word, even in strict mode.

use partwise_data::{Cell, calendar};

#[inline]
pub fn would_change(cell: Cell<'_>, type_name: &str) -> Option<&'static str> {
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
