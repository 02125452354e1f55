//! One line of a program's answer, and its values as cells.

use std::borrow::Cow;
use std::fmt;

use partwise_data::{Cell, Column, Family, Kind, calendar, decimal, spelling};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line<'a> {
    pub id: Option<u64>,
    #[serde(borrow)]
    pub rows: Option<Vec<AnsweredRow<'a>>>,
    /// Rejects the row.
    pub error: Option<String>,
    /// Fails the chunk.
    pub fatal: Option<String>,
    /// Ends the batch of this number.
    pub done: Option<u64>,
}

/// Text that is borrowed from the line unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Its values are read only once their columns are known.
pub struct AnsweredRow<'a>(pub Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaggedBytes<'a> {
    #[serde(rename = "$bytes")]
    digits: &'a str,
}

impl<'de: 'a, 'a> Deserialize<'de> for AnsweredRow<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Entries;

        impl<'de> Visitor<'de> for Entries {
            type Value = AnsweredRow<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a row, as an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut entries = Vec::with_capacity(16);
                while let Some(entry) = map.next_entry()? {
                    entries.push(entry);
                }
                Ok(AnsweredRow(entries))
            }
        }

        from.deserialize_map(Entries)
    }
}

/// JSON has fewer types than a row, so a value is read as the type that its column had, if it can be.
pub fn family_before(value: &RawValue, kind: Kind, column: &Column, row: usize) -> Family {
    // The old cell is long out of the cache, so it is looked at only where its kind does not tell:
    // in SQLite, after a program, and for a file's bytes.
    let may_be_bytes = value.get().starts_with(r#""\\x"#);
    if !matches!(kind, Kind::Any | Kind::Numeric(_)) && !may_be_bytes {
        return kind.family();
    }
    match column.get(row) {
        Cell::Null => kind.family(),
        Cell::Float(_) => Family::Float,
        Cell::Decimal(_) => Family::Decimal,
        Cell::Bytes(_) => Family::Bytes,
        Cell::Date(_) => Family::Date,
        Cell::Timestamp(_) | Cell::Instant(_) => Family::Timestamp,
        Cell::Bool(_) | Cell::Int(_) | Cell::Text(_) => Family::Any,
    }
}

fn push_string(text: &str, before: Family, into: &mut Column) {
    match before {
        Family::Decimal if decimal::is_plain(text) || decimal::is_special(text) => {
            into.push(Cell::Decimal(text))
        }
        Family::Float if decimal::is_special(text) => {
            into.push(text.parse().map_or(Cell::Text(text), Cell::Float))
        }
        Family::Bytes if let Some(bytes) = spelling::bytes(text) => into.push(Cell::Bytes(&bytes)),
        // MySQL's 0000-00-00 stays text.
        Family::Date | Family::Timestamp if !text.starts_with("0000") => {
            into.push(calendar::parse_printed(text).unwrap_or(Cell::Text(text)))
        }
        _ => into.push(Cell::Text(text)),
    }
}

fn push_number(digits: &str, before: Family, into: &mut Column) {
    let float = || digits.parse::<f64>().ok().filter(|it| it.is_finite());
    match before {
        Family::Float if let Some(float) = float() => into.push(Cell::Float(float)),
        _ if before != Family::Decimal
            && let Ok(whole) = digits.parse() =>
        {
            into.push(Cell::Int(whole))
        }
        _ => match spelling::number(digits, Some('.'), false) {
            Ok(plain) => into.push(Cell::Decimal(&plain)),
            Err(_) => into.push(Cell::Text(digits)),
        },
    }
}

pub fn push_value(value: &RawValue, before: Family, into: &mut Column) -> serde_json::Result<()> {
    match value.get() {
        "null" => into.push(Cell::Null),
        "true" => into.push(Cell::Bool(true)),
        "false" => into.push(Cell::Bool(false)),
        json if json.starts_with('"') && !json.contains('\\') => {
            push_string(&json[1..json.len() - 1], before, into)
        }
        json if json.starts_with('"') => {
            push_string(&serde_json::from_str::<String>(json)?, before, into)
        }
        json if json.starts_with(['{', '[']) => {
            let tagged = serde_json::from_str::<TaggedBytes<'_>>(json).ok();
            match tagged.filter(|_| json.starts_with('{')) {
                Some(TaggedBytes { digits }) => {
                    let bytes = hex::decode(digits).map_err(serde::de::Error::custom)?;
                    into.push(Cell::Bytes(&bytes));
                }
                None => into.push(Cell::Text(json)),
            }
        }
        digits => push_number(digits, before, into),
    }
    Ok(())
}
