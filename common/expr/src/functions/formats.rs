//! `to_char`, `to_date` and `to_timestamp`, with the fields that are numbers.

use std::fmt::Write;

use jiff::tz::TimeZone;
use partwise_data::calendar::{self, DAY, SECOND};

use super::text::checked_text;
use super::times::{make_date, on_the_clocks};
use super::{Arguments, Signature, signature};
use crate::interval;
use crate::scalar::{Outcome, Scalar};
use crate::types::Type::{Date, Instant, Text, Timestamp};

/// Each with its digits, in the order in which a time's numbers are kept below.
const FIELDS: [(&str, usize); 6] = [
    ("YYYY", 4),
    ("MM", 2),
    ("DD", 2),
    ("HH24", 2),
    ("MI", 2),
    ("SS", 2),
];

pub enum Piece<'a> {
    /// By its place in `FIELDS`.
    Field(usize),
    Text(&'a str),
}

pub fn pieces(format: &str) -> Result<Vec<Piece<'_>>, String> {
    let unknown = || {
        format!(
            "the format {format:?} has more than YYYY, MM, DD, HH24, MI and SS; put other letters \
             in double quotes"
        )
    };
    // In PostgreSQL these are other fields, and not two of ours.
    if ["DDD", "SSSS"]
        .iter()
        .any(|it| format.to_uppercase().contains(it))
    {
        return Err(unknown());
    }
    let mut pieces = Vec::new();
    let mut rest = format;
    while let Some(first) = rest.chars().next() {
        let is_next = |(name, _): &(&str, usize)| {
            rest.starts_with(name) || rest.starts_with(&name.to_lowercase())
        };
        let length = if let Some(field) = FIELDS.iter().position(is_next) {
            pieces.push(Piece::Field(field));
            FIELDS[field].0.len()
        } else if first == '"' {
            let (quoted, _) = rest[1..].split_once('"').ok_or_else(unknown)?;
            pieces.push(Piece::Text(quoted));
            quoted.len() + 2
        } else if first.is_ascii_alphanumeric() || first == '\\' {
            return Err(unknown());
        } else {
            pieces.push(Piece::Text(&rest[..first.len_utf8()]));
            first.len_utf8()
        };
        rest = &rest[length..];
    }
    Ok(pieces)
}

pub fn pieces_to_read(format: &str) -> Result<Vec<Piece<'_>>, String> {
    let pieces = pieces(format)?;
    let count = |wanted| {
        let is_it = |piece: &&Piece<'_>| matches!(piece, Piece::Field(field) if *field == wanted);
        pieces.iter().filter(is_it).count()
    };
    if count(0) == 0 || (0..FIELDS.len()).any(|field| count(field) > 1) {
        return Err(format!(
            "the format {format:?} needs YYYY, and no field twice"
        ));
    }
    Ok(pieces)
}

fn to_char(values: Arguments<'_, '_>, zone: &TimeZone) -> Outcome {
    let (local, _) = on_the_clocks(values[0], zone)?;
    let format = values[1].text()?;
    if format.is_empty() {
        return Ok(Scalar::Null);
    }
    let (year, month, day) = calendar::civil(local.div_euclid(DAY));
    let year = if year > 0 { year } else { 1 - year };
    let seconds = local.rem_euclid(DAY) / SECOND;
    let numbers = [
        year,
        month,
        day,
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
    ];
    let mut text = String::new();
    for piece in pieces(format)? {
        match piece {
            Piece::Field(field) => _ = write!(text, "{:01$}", numbers[field], FIELDS[field].1),
            Piece::Text(plain) => text += plain,
        }
    }
    checked_text(text)
}

/// Stricter than PostgreSQL, which takes 24 for a year and any mark for any other.
fn read_numbers(text: &str, pieces: &[Piece<'_>]) -> Option<[i64; 6]> {
    let mut numbers = [1, 1, 1, 0, 0, 0];
    let mut rest = text.trim_ascii();
    for (at, piece) in pieces.iter().enumerate() {
        let field = match piece {
            Piece::Field(field) => *field,
            Piece::Text(plain) => {
                rest = rest.strip_prefix(plain)?;
                continue;
            }
        };
        let width = FIELDS[field].1;
        let digits = rest
            .bytes()
            .take(width)
            .take_while(u8::is_ascii_digit)
            .count();
        // A number may lack its leading zero only where marks show both of its ends.
        let is_field = |at: usize| matches!(pieces.get(at), Some(Piece::Field(_)));
        let needs_all = field == 0 || is_field(at + 1) || at > 0 && is_field(at - 1);
        if needs_all && digits < width {
            return None;
        }
        numbers[field] = rest[..digits].parse().ok()?;
        rest = &rest[digits..];
    }
    rest.is_empty().then_some(numbers)
}

/// The time on the clocks that a text gives.
fn read_time(values: Arguments<'_, '_>) -> Result<i64, String> {
    let format = values[1].text()?;
    let numbers = read_numbers(values[0].text()?, &pieces_to_read(format)?);
    let Some(
        [
            year,
            month,
            day,
            hour @ 0..24,
            minute @ 0..60,
            second @ 0..60,
        ],
    ) = numbers
    else {
        return Err(format!(
            "{} is not in the format {format:?}",
            values[0].brief()
        ));
    };
    let date = make_date(year, month, day)?;
    Ok(i64::from(date) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND)
}

#[rustfmt::skip]
pub const SIGNATURES: &[Signature] = &[
    signature("to_char", &[Timestamp, Text], Text, to_char),
    signature("to_char", &[Instant, Text], Text, to_char),
    signature("to_date", &[Text, Text], Date, |v, _| Ok(Scalar::Date(calendar::date_of(read_time(v)?)))),
    signature("to_timestamp", &[Text, Text], Instant, |v, zone| {
        Ok(Scalar::Instant(interval::instant_of(read_time(v)?, zone)))
    }),
];
