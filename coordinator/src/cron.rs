//! When a cron expression fires, in a zone whose clocks may change.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use partwise_base::{Error, Result, bail, error};
use partwise_job::{Firings, Moment, Now};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// Firings are counted one by one, and a schedule may have one a second.
pub const MOST_COUNTED: usize = 1000;

pub struct Cron {
    text: String,
    pattern: croner::Cron,
    zone: TimeZone,
}

fn wrong(text: &str, cause: croner::errors::CronError) -> Error {
    error!(
        Usage,
        "{text:?} is not a cron expression that fires ({cause}); write it like \"30 2 * * *\""
    )
}

/// Refuses the forms that cron, Spring and Quartz read differently. A stored schedule is not
/// checked again, and keeps the days that it had.
pub fn check_has_one_meaning(text: &str) -> Result<()> {
    let fields: Vec<&str> = text.split_whitespace().collect();
    let (day, weekday, year) = match fields[..] {
        [_, _, _, day, _, weekday, ref year @ ..] => (day, weekday, year),
        // In some crons, a day or a weekday that begins with a star narrows the other.
        [_, _, day, _, weekday] if day.starts_with("*/") || weekday.starts_with("*/") => {
            (day, weekday, &[][..])
        }
        _ => return Ok(()),
    };
    // The number after `#` counts weeks.
    let has_number = weekday.split(',').any(|item| {
        let day = item.split('#').next().unwrap_or_default();
        day.contains(|letter: char| letter.is_ascii_digit())
    });
    // Quartz insists on a `?`, and only it has years.
    if has_number && (day == "?" || !year.is_empty()) {
        bail!(
            Usage,
            "{text:?} has two meanings: weekday 1 is Monday in Spring, and Sunday in Quartz; \
             write names, as in MON-FRI"
        );
    }
    let is_any = |field: &str| matches!(field, "*" | "?");
    if !is_any(day) && !is_any(weekday) && !weekday.starts_with('+') {
        bail!(
            Usage,
            "{text:?} has two meanings: some schedulers fire where the day and the weekday both \
             match, and others where either does; write +{weekday} for both, or add a schedule for each"
        );
    }
    Ok(())
}

impl Cron {
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self> {
        let parser = CronParser::builder()
            // A list of hours fires once each, as in cron; a star or a step follows real time.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            // Spring and Quartz write `0/15`.
            .sloppy_ranges(true)
            .build();
        Ok(Self {
            text: text.into(),
            pattern: parser.parse(text).map_err(|cause| wrong(text, cause))?,
            zone: zone.clone(),
        })
    }

    fn search(&self, time: Timestamp, zone: &TimeZone, is_forward: bool) -> Result<Timestamp> {
        let whole = Timestamp::from_second(time.as_second()).unwrap_or(time);
        let time = whole.to_zoned_datetime(zone.clone());
        let found = if is_forward {
            self.pattern.find_next_occurrence(&time, false)
        } else {
            self.pattern.find_previous_occurrence(&time, true)
        };
        Ok(found.map_err(|cause| wrong(&self.text, cause))?.timestamp())
    }

    pub fn first_after(&self, time: Timestamp) -> Result<Timestamp> {
        self.search(time, &self.zone, true)
    }

    pub fn last_at_or_before(&self, time: Timestamp) -> Result<Timestamp> {
        self.search(time, &self.zone, false)
    }

    pub fn last_before(&self, firing: Timestamp) -> Result<Timestamp> {
        self.last_at_or_before(firing - SECOND)
    }

    /// How many firings there are from one on and before a time, up to [`MOST_COUNTED`].
    pub fn count(&self, first: Timestamp, before: Timestamp) -> i64 {
        let firings = std::iter::successors(Some(first), |it| self.first_after(*it).ok());
        let counted = firings.take_while(|it| *it < before).take(MOST_COUNTED);
        counted.count() as i64
    }

    /// A firing, with the time that it was planned for if the clocks have jumped over that.
    pub fn now(&self, firing: Timestamp) -> Now<'_> {
        let mut now = Now::at(firing, &self.zone);
        now.firings = Some(self);
        // UTC stands in for a calendar whose clocks never change.
        let shown = TimeZone::UTC.to_timestamp(now.moment.planned);
        let planned = shown
            .ok()
            .and_then(|shown| self.search(shown, &TimeZone::UTC, false).ok());
        if let Some(planned) = planned {
            now.moment.planned = TimeZone::UTC.to_datetime(planned);
        }
        now
    }
}

impl Firings for Cron {
    fn step(&self, from: Moment, is_forward: bool) -> Option<Moment> {
        let beyond = if is_forward {
            SignedDuration::ZERO
        } else {
            -SECOND
        };
        let planned = TimeZone::UTC.to_timestamp(from.planned).ok()?;
        let planned = self
            .search(planned + beyond, &TimeZone::UTC, is_forward)
            .ok()?;
        Some(Moment {
            planned: TimeZone::UTC.to_datetime(planned),
            instant: self
                .search(from.instant + beyond, &self.zone, is_forward)
                .ok()?,
        })
    }
}
