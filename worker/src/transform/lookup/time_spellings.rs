//! SQLite keeps a time as the text that it was given, so one time is asked for in each of the
//! spellings of ISO 8601 that programs write.

use jiff::tz::TimeZone;
use partwise_data::{Cell, Column, Kind, calendar};

const FULL_TIME: &str = "%H:%M:%S%.6f";

/// Each with the day, and with a space and a `T` before the time.
fn with_time_of_day(micros: i64) -> Vec<String> {
    let Some(time) = calendar::to_instant(micros) else {
        return Vec::new();
    };
    let day = time.strftime("%Y-%m-%d");
    let full = time.strftime(FULL_TIME).to_string();
    // To the minute, to the second, and with each number of places.
    let lengths = [5, 8].into_iter().chain(10..=full.len());
    let loses_nothing = |length: &usize| full[*length..].trim_matches(['0', ':', '.']).is_empty();
    let mut spellings = Vec::new();
    for length in lengths.filter(loses_nothing) {
        spellings.extend([' ', 'T'].map(|mark| format!("{day}{mark}{}", &full[..length])));
    }
    spellings
}

/// On the job's clocks, and in UTC. There are none for a value that is no time.
pub fn of(cell: Cell<'_>, zone: &TimeZone) -> Vec<String> {
    let mut times = Column::default();
    for kind in [Kind::Timestamp(6), Kind::Instant(6)] {
        if kind.coerce(cell, Kind::Any, zone, &mut times).is_err() {
            return Vec::new();
        }
    }
    let (Cell::Timestamp(local), Cell::Instant(instant)) = (times.get(0), times.get(1)) else {
        return Vec::new();
    };
    let mut spellings = with_time_of_day(local);
    if local % calendar::DAY == 0 {
        spellings.push(Cell::Date(calendar::date_of(local)).to_string());
    }
    for in_utc in with_time_of_day(instant) {
        spellings.extend(["Z", "+00:00"].map(|offset| format!("{in_utc}{offset}")));
    }
    spellings
}
