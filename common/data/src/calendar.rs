//! Dates and times. The arithmetic is our own because PostgreSQL's years reach far past jiff's.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::Cell;

pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 24 * HOUR;
const UNIX_TO_2000: i64 = 946_684_800 * SECOND;
const DAYS_IN_400_YEARS: i64 = 146_097;

/// Years are counted from March, which puts the leap day last.
pub fn days(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 {
        (year - 2000, month - 3)
    } else {
        (year - 2001, month + 9)
    };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day + 59
}

/// Year, month and day.
pub fn civil(day_number: i64) -> (i64, i64, i64) {
    let guess = 2000 + ((day_number - 60) * 400).div_euclid(DAYS_IN_400_YEARS);
    let year = guess + i64::from(days(guess + 1, 3, 1) <= day_number)
        - i64::from(days(guess, 3, 1) > day_number);
    let in_year = day_number - days(year, 3, 1);
    let month = (5 * in_year + 2) / 153;
    let day = in_year - (153 * month + 2) / 5 + 1;
    if month < 10 {
        (year, month + 3, day)
    } else {
        (year + 1, month - 9, day)
    }
}

/// The day's number, if the calendar has such a day.
pub fn checked_days(year: i64, month: i64, day: i64) -> Option<i32> {
    let number = (1..=12).contains(&month).then(|| days(year, month, day))?;
    i32::try_from(number)
        .ok()
        .filter(|_| (1..=28).contains(&day) || civil(number) == (year, month, day))
}

pub(crate) fn write_date(f: &mut fmt::Formatter<'_>, date: i32) -> fmt::Result {
    match date {
        i32::MIN => f.write_str("-infinity"),
        i32::MAX => f.write_str("infinity"),
        _ => write_day(f, date.into()).and_then(|era| f.write_str(era)),
    }
}

pub(crate) fn write_time(f: &mut fmt::Formatter<'_>, time: i64, zone: &str) -> fmt::Result {
    if is_infinite(time) {
        return f.write_str(if time < 0 { "-infinity" } else { "infinity" });
    }
    let era = write_day(f, time.div_euclid(DAY))?;
    let seconds = time.rem_euclid(DAY) / SECOND;
    let micros = time.rem_euclid(SECOND);
    write!(
        f,
        " {:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    )?;
    if micros > 0 {
        write!(f, ".{micros:06}")?;
    }
    write!(f, "{zone}{era}")
}

fn write_day(f: &mut fmt::Formatter<'_>, day_number: i64) -> Result<&'static str, fmt::Error> {
    let (year, month, day) = civil(day_number);
    write!(
        f,
        "{:04}-{month:02}-{day:02}",
        if year > 0 { year } else { 1 - year }
    )?;
    Ok(if year > 0 { "" } else { " BC" })
}

pub fn is_infinite(time: i64) -> bool {
    time == i64::MIN || time == i64::MAX
}

/// The time at which a date begins.
pub fn midnight(date: i32) -> Option<i64> {
    match date {
        i32::MIN => Some(i64::MIN),
        i32::MAX => Some(i64::MAX),
        _ => i64::from(date).checked_mul(DAY),
    }
}

pub fn date_of(time: i64) -> i32 {
    match time {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => time.div_euclid(DAY) as i32,
    }
}

pub fn from_instant(instant: Timestamp) -> i64 {
    instant.as_microsecond() - UNIX_TO_2000
}

pub fn to_instant(instant: i64) -> Option<Timestamp> {
    Timestamp::from_microsecond(instant.checked_add(UNIX_TO_2000)?).ok()
}

pub fn from_civil(time: DateTime) -> i64 {
    let day = days(time.year().into(), time.month().into(), time.day().into());
    let seconds =
        (i64::from(time.hour()) * 60 + i64::from(time.minute())) * 60 + i64::from(time.second());
    day * DAY + seconds * SECOND + i64::from(time.subsec_nanosecond()) / 1000
}

/// What the clocks of a zone show at an instant.
pub fn to_local(instant: i64, zone: &TimeZone) -> i64 {
    let offset = to_instant(instant).map_or(0, |instant| zone.to_offset(instant).seconds());
    instant.saturating_add(i64::from(offset) * SECOND)
}

/// The first instant at which the clocks of a zone show a time, or have jumped over it.
pub fn from_local(local: i64, zone: &TimeZone) -> i64 {
    let civil = to_instant(local).map(|time| TimeZone::UTC.to_datetime(time));
    civil
        .and_then(|civil| zone.to_timestamp(civil).ok())
        .map_or(local, from_instant)
}

/// Reads ISO 8601 as databases write it: a date, a timestamp, or an instant if it has an offset.
pub fn parse_iso(text: &str) -> Option<Cell<'static>> {
    let number = |text: &str, at: usize, len: usize| {
        text.get(at..at + len)
            .filter(|d| d.bytes().all(|b| b.is_ascii_digit()))?
            .parse::<i64>()
            .ok()
    };
    if text.get(4..5)? != "-" || text.get(7..8)? != "-" {
        return None;
    }
    let date = checked_days(
        number(text, 0, 4)?,
        number(text, 5, 2)?,
        number(text, 8, 2)?,
    )?;
    if text.len() == 10 {
        return Some(Cell::Date(date));
    }
    let rest = text[10..].strip_prefix([' ', 'T', 't'])?;
    let (clock, zone) = rest.split_at(rest.find(['+', '-', 'Z', 'z']).unwrap_or(rest.len()));
    let time = i64::from(date) * DAY + parse_clock(clock.trim_end())?;
    if zone.is_empty() {
        return Some(Cell::Timestamp(time));
    }
    let digits = zone[1..].replace(':', "");
    let minutes = match (zone.starts_with(['+', '-']), digits.len()) {
        (false, 0) => 0,
        (true, 2) => number(&digits, 0, 2)? * 60,
        (true, 4) => number(&digits, 0, 2)? * 60 + number(&digits, 2, 2)?,
        _ => return None,
    };
    Some(Cell::Instant(
        time + minutes
            * 60
            * if zone.starts_with('-') {
                SECOND
            } else {
                -SECOND
            },
    ))
}

/// `H:MM`, `H:MM:SS` or `H:MM:SS.ffffff`. Finer fractions would be cut, so they are not read.
pub(crate) fn parse_clock(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let mut parts = clock
        .split(':')
        .map(|part| part.parse::<u8>().ok().map(i64::from));
    let hour = parts.next()??;
    let minute = parts.next()??;
    let second = parts.next().unwrap_or(Some(0))?;
    let digits = fraction.len() <= 6 && fraction.bytes().all(|b| b.is_ascii_digit());
    if hour > 23 || minute > 59 || second > 59 || parts.next().is_some() || !digits {
        return None;
    }
    let micros = fraction.parse::<i64>().unwrap_or(0) * 10i64.pow(6 - fraction.len() as u32);
    Some(((hour * 60 + minute) * 60 + second) * SECOND + micros)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        let units = [Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];
        units
            .into_iter()
            .find(|unit| format!("{unit:?}").eq_ignore_ascii_case(name))
    }

    /// The first day of the period that holds a day, and the first day of the next.
    fn days_around(self, day: i64) -> (i64, i64) {
        let (year, month, _) = civil(day);
        // 2000-01-03 was a Monday.
        let monday = day - (day - 2).rem_euclid(7);
        match self {
            Self::Hour | Self::Day => (day, day + 1),
            Self::Week => (monday, monday + 7),
            Self::Month => (
                days(year, month, 1),
                days(year + month / 12, month % 12 + 1, 1),
            ),
            Self::Year => (days(year, 1, 1), days(year + 1, 1, 1)),
        }
    }

    /// The start of the period that holds a value and the start of the next, in the value's type.
    /// Infinities and values that are no date have no period.
    pub fn period(self, cell: Cell<'_>, zone: &TimeZone) -> Option<(Cell<'static>, Cell<'static>)> {
        let around = |time: i64| match self {
            _ if is_infinite(time) => None,
            Self::Hour => Some((
                time - time.rem_euclid(HOUR),
                (time - time.rem_euclid(HOUR)).checked_add(HOUR)?,
            )),
            _ => {
                let (start, end) = self.days_around(time.div_euclid(DAY));
                Some((start.checked_mul(DAY)?, end.checked_mul(DAY)?))
            }
        };
        match cell {
            Cell::Date(date) => {
                let (start, end) = around(midnight(date)?)?;
                Some((
                    Cell::Date(date_of(start)),
                    Cell::Date(date_of(end).max(date + 1)),
                ))
            }
            Cell::Timestamp(time) => {
                around(time).map(|(a, b)| (Cell::Timestamp(a), Cell::Timestamp(b)))
            }
            Cell::Instant(time) => {
                let local = to_local(time, zone);
                let (start, end) = around(local)?;
                // An hour that the clocks repeat is two hours.
                let instant = |at| {
                    if self == Self::Hour {
                        time + (at - local)
                    } else {
                        from_local(at, zone)
                    }
                };
                Some((
                    Cell::Instant(instant(start).min(time)),
                    Cell::Instant(instant(end).max(time + 1)),
                ))
            }
            Cell::Text(text) => self.period(parse_iso(text)?, zone),
            _ => None,
        }
    }

    /// `day(x)` and its kin. An hour is a time; longer periods are named by their first date.
    pub fn truncate(self, cell: Cell<'_>, zone: &TimeZone) -> Option<Cell<'static>> {
        let date = match cell {
            Cell::Null => return Some(Cell::Null),
            Cell::Text(text) => return self.truncate(parse_iso(text)?, zone),
            Cell::Date(date) => date,
            Cell::Timestamp(time) | Cell::Instant(time) if is_infinite(time) => date_of(time),
            _ if self == Self::Hour => return self.period(cell, zone).map(|(start, _)| start),
            Cell::Timestamp(time) => date_of(time),
            Cell::Instant(time) => date_of(to_local(time, zone)),
            _ => return None,
        };
        let infinite = date == i32::MIN || date == i32::MAX;
        Some(Cell::Date(if infinite {
            date
        } else {
            self.days_around(date.into()).0 as i32
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn day_numbers_agree_with_jiff() {
        for number in (-1_000_000..1_000_000).step_by(13).chain(-800..800) {
            let date = TimeZone::UTC.to_datetime(to_instant(number * DAY).unwrap());
            let expected = (date.year().into(), date.month().into(), date.day().into());
            assert_eq!(civil(number), expected);
            assert_eq!(days(expected.0, expected.1, expected.2), number);
        }
    }

    #[test]
    fn a_day_is_as_long_as_the_zone_makes_it() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        for (noon, hours) in [("2026-03-29 12:00Z", 23), ("2026-10-25T12:00:00+01:00", 25)] {
            let Some((Cell::Instant(start), Cell::Instant(end))) =
                Unit::Day.period(Cell::Text(noon), &berlin)
            else {
                panic!("{noon} has no day");
            };
            assert_eq!(end - start, hours * HOUR);
        }
    }

    #[test]
    fn weeks_start_on_monday() {
        let week = Unit::Week.truncate(Cell::Text("2025-01-05 23:59:59"), &TimeZone::UTC);
        assert_eq!(week.unwrap().to_string(), "2024-12-30");
    }
}
