//! SQLite keeps a time as the text that it was given. So a lookup learns which spellings of
//! ISO 8601 a column has, and asks for each time in all of them, which lets it use an index.

use jiff::tz::TimeZone;
use partwise_data::{Cell, Value, calendar, clock};

const DAY_LENGTH: usize = "2024-05-31".len();
/// To the nanosecond, which some programs write.
const FULL_CLOCK: &str = "%H:%M:%S%.9f";

pub struct Spelling {
    /// What stands between the day and the time of day. A day alone has neither.
    mark: String,
    clock_length: usize,
    /// The offset as it is written, and in microseconds.
    ending: String,
    offset: Option<i64>,
}

/// A time on the job's clocks, and as an instant. Where the clocks change, it may be only one.
struct Moment {
    local: Option<i64>,
    instant: Option<i64>,
}

impl Moment {
    fn of(cell: Cell<'_>, zone: &TimeZone) -> Option<Self> {
        Some(match cell {
            Cell::Text(text) => return Self::of(calendar::parse_iso(text)?, zone),
            Cell::Date(date) => {
                let local = calendar::midnight(date)?;
                Self {
                    local: Some(local),
                    instant: Some(calendar::from_local(local, zone)),
                }
            }
            Cell::Timestamp(local) => {
                let instant = calendar::from_local(local, zone);
                let is_shown = calendar::to_local(instant, zone) == local;
                Self {
                    local: Some(local),
                    instant: is_shown.then_some(instant),
                }
            }
            Cell::Instant(instant) => {
                let local = calendar::to_local(instant, zone);
                // A local time stands for the first pass of a repeated hour.
                let is_first_pass = calendar::from_local(local, zone) == instant;
                Self {
                    local: is_first_pass.then_some(local),
                    instant: Some(instant),
                }
            }
            _ => return None,
        })
    }
}

impl Spelling {
    /// From a row of `LookupPlan::select_spellings`. `None` for text that is no time.
    pub fn of(row: &[Value]) -> Option<Self> {
        let [Value::Int(length), Value::Text(mark), Value::Text(ending)] = row else {
            return None;
        };
        let ("", offset) = clock::split_offset(ending.trim_start())? else {
            return None;
        };
        let others = DAY_LENGTH + mark.len() + ending.len();
        let clock_length = usize::try_from(*length).ok()?.checked_sub(others)?;
        // The day alone, or a time to the minute, to the second, or with places.
        let is_iso = matches!(
            (mark.as_str(), clock_length),
            ("", 0) | (" " | "T" | "t", 5 | 8 | 10..=18)
        );
        is_iso.then(|| Self {
            mark: mark.clone(),
            clock_length,
            ending: ending.clone(),
            offset,
        })
    }

    /// `None` if the value is no time, or has more digits than this spelling.
    pub fn spell(&self, cell: Cell<'_>, zone: &TimeZone) -> Option<String> {
        let moment = Moment::of(cell, zone)?;
        let shown = match self.offset {
            Some(offset) => moment.instant?.checked_add(offset)?,
            None => moment.local?,
        };
        let time = calendar::to_instant(shown)?;
        let full_clock = time.strftime(FULL_CLOCK).to_string();
        let (clock, rest) = full_clock.split_at_checked(self.clock_length)?;
        let loses_nothing = rest.trim_matches(['0', ':', '.']).is_empty();
        let day = time.strftime("%Y-%m-%d");
        loses_nothing.then(|| format!("{day}{}{clock}{}", self.mark, self.ending))
    }
}
