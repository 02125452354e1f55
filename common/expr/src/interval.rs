//! Intervals as they are written and printed, and times that are moved by them.

use jiff::tz::TimeZone;
use partwise_data::calendar::{self, DAY, HOUR, SECOND};
use partwise_data::clock::{self, Interval};

use crate::number::Number;

pub const OUT_OF_RANGE: &str = "a date, a time or an interval is out of range";
/// PostgreSQL's first and last years, which keep every sum below well inside 64 bits.
pub const YEARS: std::ops::RangeInclusive<i64> = -4712..=294_276;

pub fn checked(months: i128, days: i128, micros: i128) -> Option<Interval> {
    Some(Interval {
        months: i32::try_from(months).ok()?.into(),
        days: i32::try_from(days).ok()?.into(),
        micros: micros.try_into().ok()?,
    })
}

/// `a + b × factor`.
pub fn add_times(a: Interval, b: Interval, factor: i64) -> Option<Interval> {
    let sum = |a: i64, b: i64| i128::from(a) + i128::from(b) * i128::from(factor);
    checked(
        sum(a.months, b.months),
        sum(a.days, b.days),
        sum(a.micros, b.micros),
    )
}

/// Months and days have no fixed length, so only the shorter units take a fraction.
fn of_unit(count: &str, unit: &str) -> Option<Interval> {
    let whole = |factor: i128| Some(i128::from(count.parse::<i32>().ok()?) * factor);
    let micros = |factor: i64| {
        let product = Number::parse(count)?.times(&factor.into()).ok()?;
        checked(0, 0, product.to_integer()?.into())
    };
    match unit.strip_suffix('s').unwrap_or(unit) {
        "year" => checked(whole(12)?, 0, 0),
        "month" | "mon" => checked(whole(1)?, 0, 0),
        "week" => checked(0, whole(7)?, 0),
        "day" => checked(0, whole(1)?, 0),
        "hour" => micros(HOUR),
        "minute" | "min" => micros(60 * SECOND),
        "second" | "sec" => micros(SECOND),
        "millisecond" => micros(1000),
        _ => None,
    }
}

/// Counts with their units, and perhaps a time: `1 month -2 days`, `90 minutes`, `3 days 04:05`.
pub fn parse(text: &str) -> Option<Interval> {
    let text = text.to_lowercase();
    let mut words = text.split_whitespace().peekable();
    words.peek()?;
    let mut sum = Interval::default();
    while let Some(word) = words.next() {
        let part = if word.contains(':') {
            Interval::parse(word)?
        } else {
            of_unit(word, words.next()?)?
        };
        sum = add_times(sum, part, 1)?;
    }
    Some(sum)
}

/// As PostgreSQL prints it.
pub fn print(interval: Interval) -> String {
    let counts = [
        (interval.months / 12, "year"),
        (interval.months % 12, "mon"),
        (interval.days, "day"),
    ];
    let mut parts = Vec::new();
    let mut follows_a_minus = false;
    let sign = |value: i64, follows_a_minus| {
        if follows_a_minus && value > 0 {
            "+"
        } else {
            ""
        }
    };
    for (count, unit) in counts.into_iter().filter(|(count, _)| *count != 0) {
        let plural = if count == 1 { "" } else { "s" };
        let sign = sign(count, follows_a_minus);
        parts.push(format!("{sign}{count} {unit}{plural}"));
        follows_a_minus = count < 0;
    }
    if interval.micros != 0 || parts.is_empty() {
        let length = clock::format_length(interval.micros);
        let sign = sign(interval.micros, follows_a_minus);
        parts.push(format!(
            "{sign}{}",
            partwise_data::decimal::normalize(&length)
        ));
    }
    parts.join(" ")
}

pub fn in_range(time: i64) -> Option<i64> {
    let (year, _, _) = calendar::civil(time.div_euclid(DAY));
    YEARS.contains(&year).then_some(time)
}

/// The instant at which a zone's clocks show a time. Of two, PostgreSQL takes the later.
pub fn instant_of(local: i64, zone: &TimeZone) -> i64 {
    let civil = calendar::to_instant(local).map(|time| TimeZone::UTC.to_datetime(time));
    let instant = civil.and_then(|civil| zone.to_ambiguous_timestamp(civil).later().ok());
    instant.map_or(local, calendar::from_instant)
}

/// A day that the new month lacks becomes its last.
fn add_months(time: i64, months: i64) -> Option<i64> {
    let (year, month, day) = calendar::civil(time.div_euclid(DAY));
    let count = year * 12 + month - 1 + months;
    let year = count.div_euclid(12);
    let month = count.rem_euclid(12) + 1;
    let mut days = (1..=day).rev().take(4);
    let date = days.find_map(|day| calendar::checked_days(year, month, day))?;
    in_range(calendar::midnight(date)?.checked_add(time.rem_euclid(DAY))?)
}

/// Months and days move a time on the clocks of `zone`, and the rest moves it in real time.
pub fn shift(mut time: i64, by: Interval, zone: &TimeZone) -> Option<i64> {
    if calendar::is_infinite(time) {
        return Some(time);
    }
    if by.months != 0 {
        let local = add_months(calendar::to_local(time, zone), by.months)?;
        time = instant_of(local, zone);
    }
    if by.days != 0 {
        let local = calendar::to_local(time, zone).checked_add(by.days.checked_mul(DAY)?)?;
        time = instant_of(in_range(local)?, zone);
    }
    in_range(time.checked_add(by.micros)?)
}
