//! Times of day, offsets and lengths of time, as text and as microseconds.

use std::fmt::Write;

use crate::calendar::{DAY, HOUR, SECOND};

const MINUTE: i64 = 60 * SECOND;

/// Digits alone: `str::parse` would take a sign too.
fn digits(text: &str) -> Option<i64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}

/// `H:MM`, `H:MM:SS` or `H:MM:SS.ffffff`, with any number of hours. Finer fractions would be cut,
/// so they are not read.
fn hours_and_minutes(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut parts = clock.split(':');
    let hour = digits(parts.next()?)?;
    let minute = digits(parts.next()?)?;
    let second = match parts.next() {
        Some(second) => digits(second)?,
        // `10:30.5` may be minutes and seconds.
        None if !fraction.is_empty() => return None,
        None => 0,
    };
    let fraction = fraction.trim_end_matches('0');
    if minute > 59 || second > 59 || fraction.len() > 6 || parts.next().is_some() {
        return None;
    }
    let micros = match fraction {
        "" => 0,
        _ => digits(fraction)? * 10i64.pow(6 - fraction.len() as u32),
    };
    hour.checked_mul(HOUR)?
        .checked_add(minute * MINUTE + second * SECOND + micros)
}

/// A time before midnight, on a clock of 24 hours, or of 12 with `am` or `pm`.
pub fn parse_clock(text: &str) -> Option<i64> {
    let (clock, half) = text.split_at_checked(text.len().saturating_sub(2))?;
    let is_afternoon = half.eq_ignore_ascii_case("pm");
    if !is_afternoon && !half.eq_ignore_ascii_case("am") {
        return hours_and_minutes(text).filter(|time| *time < DAY);
    }
    let time = hours_and_minutes(clock.trim_end())?;
    match (time / HOUR, is_afternoon) {
        (0..=12, false) => Some(time % (12 * HOUR)),
        (1..=23, true) => Some(time % (12 * HOUR) + 12 * HOUR),
        _ => None,
    }
}

/// A value of a time column, which may also be `24:00` or `HHMMSS`.
pub fn parse_time(text: &str) -> Option<i64> {
    if text.len() == 6 && digits(text).is_some() {
        return parse_clock(&format!("{}:{}:{}", &text[..2], &text[2..4], &text[4..]));
    }
    parse_clock(text).or_else(|| hours_and_minutes(text).filter(|time| *time == DAY))
}

/// Takes `Z`, `UTC`, `GMT` or an offset off the end of a time. `None` if that is malformed.
pub fn split_offset(text: &str) -> Option<(&str, Option<i64>)> {
    let Some(at) = text.find(['+', '-']) else {
        let names = ["Z", "z", "UTC", "utc", "GMT", "gmt"];
        return Some(
            match names.iter().find_map(|name| text.strip_suffix(name)) {
                Some(clock) => (clock.trim_end(), Some(0)),
                None => (text, None),
            },
        );
    };
    let (clock, zone) = text.split_at(at);
    let plain = zone[1..].replace(':', "");
    let pair = |at: usize| digits(plain.get(at..at + 2)?);
    let (hours, minutes, seconds) = match plain.len() {
        2 => (pair(0)?, 0, 0),
        4 => (pair(0)?, pair(2)?, 0),
        6 => (pair(0)?, pair(2)?, pair(4)?),
        _ => return None,
    };
    if hours > 23 || minutes > 59 || seconds > 59 {
        return None;
    }
    let size = hours * HOUR + minutes * MINUTE + seconds * SECOND;
    let offset = if zone.starts_with('-') { -size } else { size };
    Some((clock.trim_end(), Some(offset)))
}

/// `[-]HH:MM:SS[.ffffff]`, with any number of hours.
pub fn format_length(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let seconds = micros.unsigned_abs() / SECOND as u64;
    let fraction = micros.unsigned_abs() % SECOND as u64;
    let mut text = format!(
        "{sign}{:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    if fraction > 0 {
        let _ = write!(text, ".{fraction:06}");
    }
    text
}

/// `+HH:MM`, with seconds only where there are any.
pub fn format_offset(micros: i64) -> String {
    let sign = if micros < 0 { '-' } else { '+' };
    let length = format_length(micros.abs());
    format!("{sign}{}", length.strip_suffix(":00").unwrap_or(&length))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl Interval {
    /// Reads it as the databases print it: `1 year 2 mons -3 days +04:05:06`, or `-838:59:59`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut interval = Self::default();
        let mut words = text.split(' ');
        while let Some(word) = words.next() {
            if word.contains(':') {
                let size = hours_and_minutes(word.strip_prefix(['+', '-']).unwrap_or(word))?;
                interval.micros = if word.starts_with('-') { -size } else { size };
                return words.next().is_none().then_some(interval);
            }
            let count = i64::from(word.parse::<i32>().ok()?);
            match words.next()? {
                "year" | "years" => interval.months += count * 12,
                "mon" | "mons" => interval.months += count,
                "day" | "days" => interval.days += count,
                _ => return None,
            }
        }
        Some(interval)
    }

    /// As PostgreSQL compares intervals: a month is 30 days, and a day 24 hours.
    pub fn length(self) -> i128 {
        i128::from(self.months * 30 + self.days) * i128::from(DAY) + i128::from(self.micros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_one_reading_or_none() {
        for (text, time) in [
            ("9:05", "09:05:00"),
            ("12:05 AM", "00:05:00"),
            ("12:05pm", "12:05:00"),
            ("24:00:00", "24:00:00"),
            ("235959", "23:59:59"),
            ("10:00:00.1234560", "10:00:00.123456"),
        ] {
            assert_eq!(format_length(parse_time(text).unwrap()), time);
        }
        for text in [
            "13:00 am",
            "0:30 pm",
            "10:30.5",
            "1030",
            "23:59:60",
            "24:00:01",
            "10:+5",
            "10:00:00.1234567",
        ] {
            assert_eq!(parse_time(text), None, "{text}");
        }
    }

    #[test]
    fn intervals_are_as_long_as_postgres_takes_them() {
        let length = |text| Interval::parse(text).unwrap().length();
        assert_eq!(length("1 mon -29 days"), length("24:00:00"));
        assert_eq!(length("-1 days +23:00:00"), length("-01:00:00"));
        assert_eq!(Interval::parse("3 weeks"), None);
    }
}
