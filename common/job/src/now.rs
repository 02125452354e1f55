//! `now`, `today` and their kin, with spans added and taken away.
//!
//! A job that covers `now - 1 hour` to `now` must give every hour to one run, also where the clocks
//! skip an hour or show one twice. So a span is counted in the schedule's own firings as far as it
//! goes, and what is left of it is real time.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

/// More firings than this are not counted through.
const MOST_FIRINGS: usize = 5000;

/// A time as the calendar plans it, and the instant at which it comes. A time that the clocks skip
/// comes when they jump.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub planned: DateTime,
    pub instant: Timestamp,
}

/// The firings of a schedule.
pub trait Firings {
    /// One firing later, or earlier: by the calendar as if no clock ever changed, and in truth.
    fn step(&self, from: Moment, is_forward: bool) -> Option<Moment>;
}

/// The time at which a run's parameters are resolved.
#[derive(Clone, Copy)]
pub struct Now<'a> {
    pub moment: Moment,
    pub firings: Option<&'a dyn Firings>,
}

/// What a parameter's text comes to.
pub(crate) enum Resolved {
    /// It has no offset, as a day's start has none.
    Local(DateTime),
    Exact(Moment),
}

impl Now<'_> {
    /// For a run that is started by hand.
    pub fn at(instant: Timestamp, zone: &TimeZone) -> Self {
        let instant = Timestamp::from_second(instant.as_second()).unwrap_or(instant);
        Self {
            moment: Moment {
                planned: zone.to_datetime(instant),
                instant,
            },
            firings: None,
        }
    }

    /// `None` unless the text is one of the words, with spans after it.
    pub(crate) fn resolve(&self, text: &str, zone: &TimeZone) -> Option<Resolved> {
        let (word, mut rest) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
        let word = word.trim().to_lowercase();
        let today = self.moment.planned.date();
        let monday = today.checked_sub(today.weekday().to_monday_zero_offset().days());
        let mut time = match word.as_str() {
            "now" => self.moment.planned,
            "today" => today.into(),
            "week_start" => monday.ok()?.into(),
            "month_start" => today.first_of_month().into(),
            "year_start" => today.first_of_year().into(),
            _ => return None,
        };
        let mut counts_days = false;
        while let Some((sign, tail)) = rest.split_at_checked(1) {
            let (span, tail) = tail.split_at(tail.find(['+', '-']).unwrap_or(tail.len()));
            let span: jiff::Span = span.trim().parse().ok()?;
            // Only days and longer units have no fixed length.
            counts_days |= SignedDuration::try_from(span).is_err();
            time = time
                .checked_add(if sign == "-" { -span } else { span })
                .ok()?;
            rest = tail;
        }
        if word != "now" {
            return Some(Resolved::Local(time));
        }
        let nearest = self.last_firing_towards(time);
        let left = time.duration_since(nearest.planned);
        let instant = if !counts_days || left.abs() < SignedDuration::from_hours(24) {
            nearest.instant.checked_add(left)
        } else {
            zone.to_timestamp(time)
        };
        Some(Resolved::Exact(Moment {
            planned: time,
            instant: instant.ok()?,
        }))
    }

    /// The firing that is planned nearest to a time, and not beyond it.
    fn last_firing_towards(&self, time: DateTime) -> Moment {
        let is_forward = time > self.moment.planned;
        let next = |from: &Moment| self.firings?.step(*from, is_forward);
        let is_within = |it: &Moment| it.planned == time || (it.planned < time) == is_forward;
        let firings = std::iter::successors(Some(self.moment), next);
        let within = firings.take(MOST_FIRINGS).take_while(is_within);
        within.last().unwrap_or(self.moment)
    }
}
