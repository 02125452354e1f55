//! Values as dates, times and lengths of time.

use jiff::tz::TimeZone;

use crate::calendar::{self, DAY};
use crate::clock::{self, Interval};
use crate::{Cell, Kind};

const FINER: &str = "has a finer fraction of a second than the column keeps";

/// The least step of a column that keeps so many digits after the second, in microseconds.
fn step(digits: u32) -> i64 {
    10i64.pow(6u32.saturating_sub(digits))
}

/// For a date, a timestamp or an instant.
pub(super) fn to_moment(
    cell: Cell<'_>,
    to: Kind,
    zone: &TimeZone,
) -> Result<Cell<'static>, String> {
    let cell = match cell {
        Cell::Text(text) => {
            calendar::parse_printed(text).ok_or("is not a date in the form 2024-05-31")?
        }
        other => other,
    };
    let time = match (cell, to) {
        // A date column reaches further than a timestamp does.
        (Cell::Date(date), Kind::Date) => return Ok(Cell::Date(date)),
        (Cell::Date(date), _) => {
            calendar::midnight(date).ok_or("is too far off for a timestamp")?
        }
        (Cell::Timestamp(time), _) | (Cell::Instant(time), Kind::Instant(_)) => time,
        (Cell::Instant(time), _) => calendar::to_local(time, zone),
        _ => return Err("is not a date".into()),
    };
    let (step, finer) = match to {
        Kind::Timestamp(digits) | Kind::Instant(digits) => (step(digits), FINER),
        _ => (DAY, "has a time of day, which a date column would lose"),
    };
    if time % step != 0 && !calendar::is_infinite(time) {
        return Err(finer.into());
    }
    Ok(match (to, cell) {
        (Kind::Date, _) => Cell::Date(calendar::date_of(time)),
        (Kind::Instant(_), Cell::Instant(_)) => Cell::Instant(time),
        (Kind::Instant(_), _) => {
            let instant = calendar::from_local(time, zone);
            if calendar::to_local(instant, zone) != time && !matches!(cell, Cell::Date(_)) {
                return Err("does not exist in the job's timezone: the clocks jump over it".into());
            }
            Cell::Instant(instant)
        }
        _ => Cell::Timestamp(time),
    })
}

/// For a time of day, with a zone or without. With no date to go by, an offset can be added or
/// dropped only in a zone whose clocks never change.
pub(super) fn to_time_of_day(text: &str, to: Kind, zone: &TimeZone) -> Result<String, String> {
    const NO_TIME: &str = "is not a time of day in the form 14:30:00";
    let (time, offset) = clock::split_offset(text).ok_or(NO_TIME)?;
    let time = clock::parse_time(time).ok_or(NO_TIME)?;
    let (Kind::Time(digits) | Kind::ZonedTime(digits)) = to else {
        return Err(NO_TIME.into());
    };
    if time % step(digits) != 0 {
        return Err(FINER.into());
    }
    let time = clock::format_length(time);
    if matches!(to, Kind::ZonedTime(_)) {
        let offset = offset.or_else(|| calendar::steady_offset(zone));
        let offset = offset.ok_or("has no offset, and the job's timezone has two; add one")?;
        return Ok(time + &clock::format_offset(offset));
    }
    if offset.is_some() && offset != calendar::steady_offset(zone) {
        return Err("would lose its offset; cast it in `select` if you mean that".into());
    }
    Ok(time)
}

pub(super) fn to_duration(text: &str, digits: u32) -> Result<String, String> {
    let time = clock::parse_time(text).map(|micros| Interval {
        micros,
        ..Interval::default()
    });
    let interval = time.or_else(|| Interval::parse(text));
    let interval = interval.ok_or("is not a length of time in the form 100:30:00")?;
    if interval.months != 0 {
        return Err("has months, which are no fixed number of hours".into());
    }
    let micros = i64::try_from(interval.length()).map_err(|_| "is too long for the column")?;
    if micros % step(digits) != 0 {
        return Err(FINER.into());
    }
    Ok(clock::format_length(micros))
}

/// PostgreSQL reads the many spellings of an interval itself, but rounds to microseconds.
pub(super) fn check_interval(text: &str) -> Result<(), String> {
    let is_too_fine = |rest: &str| {
        let fraction = rest.split(|letter: char| !letter.is_ascii_digit()).next();
        fraction.unwrap_or_default().trim_end_matches('0').len() > 6
    };
    if text.split('.').skip(1).any(is_too_fine) {
        return Err(FINER.into());
    }
    Ok(())
}
