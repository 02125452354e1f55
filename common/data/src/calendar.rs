//! Dates and times. The arithmetic is our own because PostgreSQL's years reach far past jiff's.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::{Cell, clock};

pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 24 * HOUR;
pub const UNIX_TO_2000: i64 = 946_684_800 * SECOND;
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
    let mut clock = *b" 00:00:00.000000";
    put_digits(&mut clock[1..3], seconds / 3600);
    put_digits(&mut clock[4..6], seconds / 60 % 60);
    put_digits(&mut clock[7..9], seconds % 60);
    put_digits(&mut clock[10..], micros);
    write_ascii(f, if micros > 0 { &clock } else { &clock[..9] })?;
    f.write_str(zone)?;
    f.write_str(era)
}

/// Several times faster than a format with a width, which shows where each row has a time.
fn put_digits(field: &mut [u8], mut number: i64) {
    for digit in field.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

fn write_ascii(f: &mut fmt::Formatter<'_>, text: &[u8]) -> fmt::Result {
    f.write_str(str::from_utf8(text).map_err(|_| fmt::Error)?)
}

fn write_day(f: &mut fmt::Formatter<'_>, day_number: i64) -> Result<&'static str, fmt::Error> {
    let (year, month, day) = civil(day_number);
    let (year, era) = if year > 0 {
        (year, "")
    } else {
        (1 - year, " BC")
    };
    if year > 9999 {
        write!(f, "{}", year / 10_000)?;
    }
    let mut date = *b"0000-00-00";
    put_digits(&mut date[..4], year);
    put_digits(&mut date[5..7], month);
    put_digits(&mut date[8..], day);
    write_ascii(f, &date)?;
    Ok(era)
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
    if is_infinite(instant) {
        return instant;
    }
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

/// Whether the clocks of a zone show a time twice, as they go back.
pub fn is_repeated(local: i64, zone: &TimeZone) -> bool {
    to_instant(local).is_some_and(|time| {
        let offset = zone
            .to_ambiguous_timestamp(TimeZone::UTC.to_datetime(time))
            .offset();
        matches!(offset, AmbiguousOffset::Fold { .. })
    })
}

/// The distance of a zone from UTC, in microseconds, unless it has summer time.
pub fn steady_offset(zone: &TimeZone) -> Option<i64> {
    // Far enough ahead that only the zone's standing rule applies.
    let [winter, summer] = [1, 7].map(|month| {
        let instant = days(2200, month, 1) * DAY;
        to_local(instant, zone) - instant
    });
    (winter == summer).then_some(winter)
}

fn number_at(text: &str, at: usize, len: usize) -> Option<i64> {
    let digits = text.get(at..at + len)?;
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

/// Reads ISO 8601 as databases write it: a date, a timestamp, or an instant if it has an offset.
#[inline]
pub fn parse_iso(text: &str) -> Option<Cell<'static>> {
    parse_after_year(number_at(text, 0, 4)?, &text[4..])
}

fn parse_after_year(year: i64, text: &str) -> Option<Cell<'static>> {
    if text.get(..1)? != "-" || text.get(3..4)? != "-" {
        return None;
    }
    let date = checked_days(year, number_at(text, 1, 2)?, number_at(text, 4, 2)?)?;
    match &text[6..] {
        "" => Some(Cell::Date(date)),
        rest => at_time(date, rest.strip_prefix([' ', 'T', 't'])?),
    }
}

/// A date at a time of day, which may end in a zone.
pub(crate) fn at_time(date: i32, time: &str) -> Option<Cell<'static>> {
    let (time, offset) = clock::split_offset(time)?;
    let local = midnight(date)?.checked_add(clock::parse_clock(time.trim_end())?)?;
    Some(match offset {
        Some(offset) => Cell::Instant(local.checked_sub(offset)?),
        None => Cell::Timestamp(local),
    })
}

/// Reads all that a date or a timestamp prints as: also `infinity`, long years, and years BC.
pub fn parse_printed(text: &str) -> Option<Cell<'static>> {
    match text {
        "infinity" => return Some(Cell::Date(i32::MAX)),
        "-infinity" => return Some(Cell::Date(i32::MIN)),
        _ => {}
    }
    let year_digits = text.find('-').filter(|digits| (4..=7).contains(digits))?;
    let year = number_at(text, 0, year_digits)?;
    let rest = &text[year_digits..];
    match rest.strip_suffix(" BC") {
        Some(rest) => parse_after_year(1 - year, rest),
        None => parse_after_year(year, rest),
    }
}

/// For one of MySQL's dates with a zero for its year, month or day: its time of day.
pub fn time_of_zero_date(text: &str) -> Option<i64> {
    let parts = [(0, 4), (5, 2), (8, 2)].map(|(at, len)| number_at(text, at, len));
    let [Some(year), Some(month @ 0..=12), Some(day @ 0..=31)] = parts else {
        return None;
    };
    if year * month * day != 0 || text.get(4..5)? != "-" || text.get(7..8)? != "-" {
        return None;
    }
    match &text[10..] {
        "" => Some(0),
        rest => clock::parse_clock(rest.strip_prefix(' ')?),
    }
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
