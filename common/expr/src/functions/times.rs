//! Arithmetic with dates, times and intervals, and their parts.

use jiff::tz::TimeZone;
use partwise_data::calendar::{self, DAY, HOUR, SECOND, UNIX_TO_2000};
use partwise_data::clock;

use super::{Arguments, Signature, signature};
use crate::interval::{self, OUT_OF_RANGE, YEARS};
use crate::number::{Number, Rounding};
use crate::scalar::{Outcome, Scalar, mistyped};
use crate::types::Type::{Date, Decimal, Instant, Integer, Interval, Text, Timestamp};

const MINUTE: i64 = 60 * SECOND;

/// What the job's clocks show at a time, and their distance from UTC if it is an instant.
pub fn on_the_clocks(time: &Scalar<'_>, zone: &TimeZone) -> Result<(i64, i64), String> {
    let (local, offset) = match *time {
        Scalar::Timestamp(local) => (local, 0),
        Scalar::Instant(instant) => {
            let local = calendar::to_local(instant, zone);
            (local, local - instant)
        }
        Scalar::Date(date) => (calendar::midnight(date).ok_or(OUT_OF_RANGE)?, 0),
        _ => return Err(mistyped()),
    };
    Ok((interval::in_range(local).ok_or(OUT_OF_RANGE)?, offset))
}

fn add_days(date: i32, days: Option<i64>) -> Outcome {
    if matches!(date, i32::MIN | i32::MAX) {
        return Ok(Scalar::Date(date));
    }
    let sum = days.and_then(|days| date.checked_add(days.try_into().ok()?));
    let sum = sum.filter(|sum| YEARS.contains(&calendar::civil((*sum).into()).0));
    Ok(Scalar::Date(sum.ok_or(OUT_OF_RANGE)?))
}

fn days_between(values: Arguments<'_, '_>) -> Outcome {
    let (later, _) = on_the_clocks(values[0], &TimeZone::UTC)?;
    let (earlier, _) = on_the_clocks(values[1], &TimeZone::UTC)?;
    Ok(Scalar::Integer(later / DAY - earlier / DAY))
}

fn multiply(length: &Scalar<'_>, factor: i64) -> Outcome {
    let product = interval::add_times(Default::default(), length.interval()?, factor);
    Ok(Scalar::Interval(product.ok_or(OUT_OF_RANGE)?))
}

fn add_lengths(values: Arguments<'_, '_>, sign: i64) -> Outcome {
    let sum = interval::add_times(values[0].interval()?, values[1].interval()?, sign);
    Ok(Scalar::Interval(sum.ok_or(OUT_OF_RANGE)?))
}

fn shift(time: &Scalar<'_>, length: &Scalar<'_>, sign: i64, zone: &TimeZone) -> Outcome {
    let by = multiply(length, sign)?.interval()?;
    let moved = match *time {
        Scalar::Timestamp(time) => interval::shift(time, by, &TimeZone::UTC).map(Scalar::Timestamp),
        Scalar::Instant(time) => interval::shift(time, by, zone).map(Scalar::Instant),
        _ => return Err(mistyped()),
    };
    Ok(moved.ok_or(OUT_OF_RANGE)?)
}

fn time_between(values: Arguments<'_, '_>, zone: &TimeZone) -> Outcome {
    let has_instant = values.iter().any(|it| matches!(it, Scalar::Instant(_)));
    let micros = |time: &Scalar<'_>| -> Result<i64, String> {
        let (local, offset) = on_the_clocks(time, zone)?;
        Ok(match time {
            Scalar::Timestamp(_) if has_instant => interval::instant_of(local, zone),
            _ => local - offset,
        })
    };
    let length = micros(values[0])?.checked_sub(micros(values[1])?);
    let length = length.ok_or(OUT_OF_RANGE)?;
    Ok(Scalar::Interval(clock::Interval {
        months: 0,
        days: length / DAY,
        micros: length % DAY,
    }))
}

/// From 0 for Monday. Day 0, the first of 2000, was a Saturday.
fn weekday(day: i64) -> i64 {
    (day + 5).rem_euclid(7)
}

/// The start of the period that holds a time on the clocks.
pub fn truncate(unit: &str, local: i64) -> Result<i64, String> {
    let day = local.div_euclid(DAY);
    let (year, month, _) = calendar::civil(day);
    Ok(match &*unit.to_lowercase() {
        "second" => local - local.rem_euclid(SECOND),
        "minute" => local - local.rem_euclid(MINUTE),
        "hour" => local - local.rem_euclid(HOUR),
        "day" => day * DAY,
        "week" => (day - weekday(day)) * DAY,
        "month" => calendar::days(year, month, 1) * DAY,
        "quarter" => calendar::days(year, month - (month - 1) % 3, 1) * DAY,
        "year" => calendar::days(year, 1, 1) * DAY,
        _ => {
            return Err(format!(
                "date_trunc has no unit {unit:?}; it has second, minute, hour, day, week, month, \
                 quarter and year"
            ));
        }
    })
}

fn date_trunc(values: Arguments<'_, '_>, zone: &TimeZone) -> Outcome {
    let unit = values[0].text()?;
    let (local, offset) = on_the_clocks(values[1], zone)?;
    let start = truncate(unit, local)?;
    // An hour that the clocks repeat is two hours, so the shorter units keep their offset.
    let is_short = ["second", "minute", "hour"].contains(&&*unit.to_lowercase());
    Ok(match values[1] {
        Scalar::Instant(_) if is_short => Scalar::Instant(start - offset),
        Scalar::Instant(_) => Scalar::Instant(interval::instant_of(start, zone)),
        _ => Scalar::Timestamp(start),
    })
}

fn seconds(micros: i128) -> Result<Number, String> {
    Number::new(micros.into(), 6)
}

pub fn field(name: &str, local: i64, offset: i64) -> Result<Number, String> {
    let day_number = local.div_euclid(DAY);
    let (year, month, day) = calendar::civil(day_number);
    // A week belongs to the year that has its Thursday.
    let thursday = day_number - weekday(day_number) + 3;
    let (week_year, _, _) = calendar::civil(thursday);
    let without_year_zero = |year: i64| if year > 0 { year } else { year - 1 };
    Ok(Number::from(match name {
        "year" => without_year_zero(year),
        "quarter" => (month + 2) / 3,
        "month" => month,
        "day" => day,
        "hour" => local.rem_euclid(DAY) / HOUR,
        "minute" => local.rem_euclid(HOUR) / MINUTE,
        "second" => return seconds(local.rem_euclid(MINUTE).into()),
        "epoch" => return seconds(i128::from(local - offset) + i128::from(UNIX_TO_2000)),
        "dow" => (weekday(day_number) + 1) % 7,
        "isodow" => weekday(day_number) + 1,
        "doy" => day_number - calendar::days(year, 1, 1) + 1,
        "week" => (thursday - calendar::days(week_year, 1, 1)) / 7 + 1,
        "isoyear" => without_year_zero(week_year),
        _ => {
            return Err(format!(
                "extract has no field {name}; it has year, quarter, month, day, hour, minute, \
                 second, epoch, dow, isodow, doy, week and isoyear"
            ));
        }
    }))
}

fn extract(values: Arguments<'_, '_>, zone: &TimeZone) -> Outcome {
    let (local, offset) = on_the_clocks(values[1], zone)?;
    let number = field(values[0].text()?, local, offset)?;
    Ok(Scalar::Decimal(match values[1] {
        Scalar::Date(_) => number.rounded(0, Rounding::TowardZero)?,
        _ => number,
    }))
}

fn extract_from_length(name: &str, length: clock::Interval) -> Outcome {
    let years = length.months / 12;
    let months = length.months % 12;
    Ok(Scalar::Decimal(match name {
        "year" => years.into(),
        "month" => months.into(),
        "day" => length.days.into(),
        "hour" => (length.micros / HOUR).into(),
        "minute" => (length.micros % HOUR / MINUTE).into(),
        "second" => seconds((length.micros % MINUTE).into())?,
        // A year counts 365¼ days, and a month 30.
        "epoch" => {
            let quarter_days = years * 1461 + (months * 30 + length.days) * 4;
            seconds(i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(length.micros))?
        }
        _ => return Err(format!("an interval has no {name}")),
    }))
}

pub fn make_date(year: i64, month: i64, day: i64) -> Result<i32, String> {
    let is_in_range = (1..=*YEARS.end()).contains(&year) && (1..=31).contains(&day);
    let date = is_in_range.then(|| calendar::checked_days(year, month, day));
    let date = date.flatten();
    date.ok_or_else(|| format!("there is no date {year}-{month:02}-{day:02}"))
}

#[rustfmt::skip]
pub const SIGNATURES: &[Signature] = &[
    signature("+", &[Date, Integer], Date, |v, _| add_days(v[0].date()?, Some(v[1].integer()?))),
    signature("+", &[Integer, Date], Date, |v, _| add_days(v[1].date()?, Some(v[0].integer()?))),
    signature("+", &[Interval, Interval], Interval, |v, _| add_lengths(v, 1)),
    signature("+", &[Timestamp, Interval], Timestamp, |v, zone| shift(v[0], v[1], 1, zone)),
    signature("+", &[Interval, Timestamp], Timestamp, |v, zone| shift(v[1], v[0], 1, zone)),
    signature("+", &[Instant, Interval], Instant, |v, zone| shift(v[0], v[1], 1, zone)),
    signature("+", &[Interval, Instant], Instant, |v, zone| shift(v[1], v[0], 1, zone)),
    signature("-", &[Date, Date], Integer, |v, _| days_between(v)),
    signature("-", &[Date, Integer], Date, |v, _| add_days(v[0].date()?, v[1].integer()?.checked_neg())),
    signature("-", &[Interval, Interval], Interval, |v, _| add_lengths(v, -1)),
    signature("-", &[Timestamp, Timestamp], Interval, time_between),
    signature("-", &[Instant, Instant], Interval, time_between),
    signature("-", &[Timestamp, Interval], Timestamp, |v, zone| shift(v[0], v[1], -1, zone)),
    signature("-", &[Instant, Interval], Instant, |v, zone| shift(v[0], v[1], -1, zone)),
    signature("-", &[Interval], Interval, |v, _| multiply(v[0], -1)),
    signature("*", &[Interval, Integer], Interval, |v, _| multiply(v[0], v[1].integer()?)),
    signature("*", &[Integer, Interval], Interval, |v, _| multiply(v[1], v[0].integer()?)),

    signature("date_trunc", &[Text, Timestamp], Timestamp, date_trunc),
    signature("date_trunc", &[Text, Instant], Instant, date_trunc),
    signature("extract", &[Text, Date], Decimal, extract),
    signature("extract", &[Text, Timestamp], Decimal, extract),
    signature("extract", &[Text, Instant], Decimal, extract),
    signature("extract", &[Text, Interval], Decimal, |v, _| extract_from_length(v[0].text()?, v[1].interval()?)),
    signature("make_date", &[Integer, Integer, Integer], Date, |v, _| {
        make_date(v[0].integer()?, v[1].integer()?, v[2].integer()?).map(Scalar::Date)
    }),
];
