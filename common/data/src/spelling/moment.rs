//! Dates and times as people write them.

use jiff::fmt::strtime::{self, BrokenDownTime};

use crate::{Cell, calendar};

/// A date, a timestamp or an instant, by a `strftime` format or else in any spelling with one
/// meaning.
#[inline]
pub fn moment(text: &str, format: Option<&str>) -> Result<Cell<'static>, String> {
    match format {
        Some(format) => by_format(text, format),
        None => calendar::parse_iso(text)
            .or_else(|| calendar::parse_printed(text))
            .map_or_else(|| free_form(text), Ok),
    }
}

fn by_format(text: &str, format: &str) -> Result<Cell<'static>, String> {
    let misfit = || format!("does not match the format {format:?}");
    let Ok(parsed) = strtime::parse(format, text) else {
        // ISO 8601 is read under any format that does not contradict it.
        let iso = calendar::parse_iso(text).filter(|_| !format.starts_with("%Y-%d"));
        return iso.ok_or_else(misfit);
    };
    if let Some(why) = loose_fit(text, format, &parsed) {
        return Err(format!("{}: {why}", misfit()));
    }
    if let Ok(instant) = parsed.to_timestamp() {
        return Ok(Cell::Instant(calendar::from_instant(instant)));
    }
    if parsed.iana_time_zone().is_some() {
        let zoned = parsed.to_zoned_datetime().map_err(|_| misfit())?;
        return Ok(Cell::Instant(calendar::from_instant(zoned.timestamp())));
    }
    let time = parsed.to_datetime().map_err(|_| misfit())?;
    Ok(Cell::Timestamp(calendar::from_civil(time)))
}

/// What the parser forgives, and so reads as another time than was written.
fn loose_fit(text: &str, format: &str, parsed: &BrokenDownTime) -> Option<&'static str> {
    let has = |fields: &[&str]| fields.iter().any(|field| format.contains(field));
    let longest_number = |text: &str| {
        let numbers = text.split(|letter: char| !letter.is_ascii_digit());
        numbers.map(str::len).max()
    };
    let is_number = |field: &u8| b"YymdjHIMS".contains(field);
    let is_packed =
        |pair: &[u8]| matches!(pair, [b'%', a, b'%', b] if is_number(a) && is_number(b));
    if parsed.subsec_nanosecond().unwrap_or(0) % 1000 != 0 {
        return Some("it is finer than a microsecond");
    }
    if let Some(year) = parsed.year()
        && year < 1000
        && !text.contains(&format!("{year:04}"))
    {
        return Some("%Y is a year of four digits, and %y one of two");
    }
    if parsed.second() == Some(59)
        && text.matches("59").count() <= usize::from(parsed.minute() == Some(59))
    {
        return Some("a minute has no second 60");
    }
    if has(&["%I", "%l", "%-I"]) && !has(&["%p", "%P"]) {
        return Some("%I needs %p to tell the morning from the afternoon");
    }
    if format.as_bytes().windows(4).any(is_packed) && !has(&["f"]) {
        let written = parsed.to_string(format).unwrap_or_default();
        if longest_number(&written) != longest_number(text) {
            return Some("fields with nothing between them need their leading zeros");
        }
    }
    None
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

fn free_form(text: &str) -> Result<Cell<'static>, String> {
    const UNKNOWN: &str = "is not a date; give the column a format, such as \"%d/%m/%Y\"";
    let lower = text.to_lowercase();
    // Any other letter may mean "afternoon" or name an era, and a leading minus is a year BC.
    let is_unknown = |letter: char| {
        letter.is_alphanumeric() && !letter.is_ascii() && !"년월일年月日".contains(letter)
    };
    if lower.contains(is_unknown) || lower.starts_with('-') {
        return Err(UNKNOWN.into());
    }
    let clock_at = lower
        .find(':')
        .and_then(|colon| lower[..colon].rfind([' ', 't']));
    let (date, clock) = clock_at.map_or((&*lower, None), |at| {
        (&lower[..at], Some(lower[at + 1..].trim()))
    });
    let words: Vec<&str> = date
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|w| !w.is_empty())
        .collect();
    let int = |word: &str| word.parse::<u16>().ok().map(i64::from);
    let month = |word: &str| {
        MONTHS
            .iter()
            .position(|name| word.len() >= 3 && name.starts_with(word))
            .map(|index| index as i64 + 1)
    };
    let (year, month, day) = match words[..] {
        [all] if all.len() == 8 => (int(&all[..4]), int(&all[4..6]), int(&all[6..])),
        [y, m, d] if y.len() == 4 && int(y).is_some() => (int(y), month(m).or(int(m)), int(d)),
        [a, b, y] if y.len() == 4 => match (int(a), int(b)) {
            (None, _) => (int(y), month(a), int(b)),
            (_, None) => (int(y), month(b), int(a)),
            // Dots put the day first wherever they are used.
            (Some(d), Some(m)) if date.contains('.') || d > 12 || d == m => {
                (int(y), Some(m), Some(d))
            }
            (Some(m), Some(d)) if d > 12 => (int(y), Some(m), Some(d)),
            _ => {
                return Err(
                    "is ambiguous: day first or month first? Give the column a format, \
                            \"%d/%m/%Y\" or \"%m/%d/%Y\""
                        .into(),
                );
            }
        },
        _ => (None, None, None),
    };
    let date = (|| calendar::checked_days(year?, month?, day?))().ok_or(UNKNOWN)?;
    match clock {
        Some(clock) => calendar::at_time(date, clock).ok_or_else(|| UNKNOWN.into()),
        None => Ok(Cell::Date(date)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_have_one_reading_or_none() {
        for text in [
            "2024/4/23",
            "23.04.2024",
            "4/23/2024",
            "23-Apr-2024",
            "April 23, 2024",
            "2024년 4월 23일",
        ] {
            assert_eq!(
                moment(text, None).unwrap().to_string(),
                "2024-04-23",
                "{text}"
            );
        }
        assert_eq!(
            moment("4/23/2024 12:05 AM", None).unwrap().to_string(),
            "2024-04-23 00:05:00"
        );
        assert!(
            moment("03/04/2024", None)
                .unwrap_err()
                .contains("ambiguous")
        );
        assert_eq!(
            moment("03/04/2024", Some("%d/%m/%Y")).unwrap().to_string(),
            "2024-04-03 00:00:00"
        );
    }

    #[test]
    fn what_fits_its_format_only_loosely_is_refused() {
        for (text, format) in [
            ("03/04/24", "%d/%m/%Y"),
            ("2024111", "%Y%m%d"),
            ("2024-01-01 23:59:60", "%F %T"),
            ("2024-01-01 10:00:00.1234567", "%F %T%.f"),
            ("2024-01-01 03:00", "%F %I:%M"),
            ("2024-01-13", "%Y-%d-%m"),
            ("Mon 2024-01-02", "%a %F"),
        ] {
            assert!(moment(text, Some(format)).is_err(), "{text}");
        }
        for (text, format, read) in [
            ("3/4/2024", "%d/%m/%Y", "2024-04-03 00:00:00"),
            ("00240403", "%Y%m%d", "0024-04-03 00:00:00"),
            ("2024-01-01 23:59:59", "%F %T", "2024-01-01 23:59:59"),
            (
                "2024-01-01 9:00 Asia/Seoul",
                "%F %H:%M %Q",
                "2024-01-01 00:00:00+00:00",
            ),
        ] {
            assert_eq!(moment(text, Some(format)).unwrap().to_string(), read);
        }
    }

    #[test]
    fn no_word_of_a_date_is_passed_over() {
        for text in [
            "2024년 4월 23일 오후 3:00",
            "-2024/04/23",
            "23.04.2024 15:00 CET",
        ] {
            assert!(moment(text, None).is_err(), "{text}");
        }
        let read = moment("23 Apr 2024 15:00:00 GMT", None).unwrap();
        assert_eq!(read.to_string(), "2024-04-23 15:00:00+00:00");
    }
}
