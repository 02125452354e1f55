//! A run's parameter values.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use partwise_base::{Result, bail, environment, error, suggest};
use partwise_data::{Cell, Value, calendar, spelling};
use serde::{Deserialize, Serialize};

use crate::keys::Scalar;
use crate::now::Resolved;
use crate::{Job, Now, Type};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Params(pub BTreeMap<String, Value>);

impl Params {
    /// For values that a user has just typed.
    pub fn of_command_line(
        job: &Job,
        given: &[(String, String)],
        now: jiff::Timestamp,
    ) -> Result<Self> {
        for (at, (name, value)) in given.iter().enumerate() {
            if let Some((_, other)) = given[..at]
                .iter()
                .find(|it| it.0 == *name && it.1 != *value)
            {
                bail!(
                    Usage,
                    "the parameter `{name}` is given twice, as {other:?} and as {value:?}; a run \
                     has one value, so start a run for each"
                );
            }
        }
        Self::resolve(job, given, Now::at(now, &job.zone))
    }

    /// Checks the values that are given, and does not ask for the others.
    pub fn check_given(job: &Job, given: &[(String, String)], now: jiff::Timestamp) -> Result<()> {
        check_names(job, given)?;
        Self::of_command_line(&with_values_only(job, given), given, now).map(drop)
    }

    /// Those that are given or have a default.
    pub fn resolve_some(job: &Job, given: &[(String, String)], now: Now<'_>) -> Result<Self> {
        check_names(job, given)?;
        Self::resolve(&with_values_only(job, given), given, now)
    }

    pub fn resolve(job: &Job, given: &[(String, String)], now: Now<'_>) -> Result<Self> {
        check_names(job, given)?;
        let mut values = BTreeMap::new();
        for (name, param) in &job.params {
            let text = match (given.iter().rfind(|(key, _)| key == name), &param.default) {
                (Some((_, text)), _) => text.clone(),
                (None, Some(Scalar::Text(text))) if environment::expand(text)? != *text => {
                    bail!(
                        Usage,
                        "parameters are stored, so `{name}` cannot come from ${{…}}; \
                         pass -p {name}=VALUE"
                    )
                }
                (None, Some(default)) => default.to_string(),
                (None, None) if param.each.is_some() => bail!(
                    Usage,
                    "the parameter `{name}` has many values; pick one with -p {name}=VALUE"
                ),
                (None, None) => bail!(
                    Usage,
                    "the parameter `{name}` has no default; pass -p {name}=VALUE"
                ),
            };
            let value = parse(param.kind, &text, now, &job.zone);
            values.insert(
                name.clone(),
                value.map_err(|why| error!(Usage, "parameter `{name}`: {text:?} {why}"))?,
            );
        }
        Ok(Self::settled(values, &job.zone))
    }

    /// With the values that `set` steps have read.
    pub fn with(&self, more: &Self, zone: &TimeZone) -> Self {
        let mut values = self.0.clone();
        for (name, value) in &more.0 {
            let value = match *value {
                Value::Instant(instant) => time_at(instant, zone),
                _ => value.clone(),
            };
            values.insert(name.clone(), value);
        }
        Self::settled(values, zone)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn settled(mut values: BTreeMap<String, Value>, zone: &TimeZone) -> Self {
        // Beside an instant, the other times must not be read at its offset.
        if values
            .values()
            .any(|value| matches!(value, Value::Instant(_)))
        {
            for value in values.values_mut() {
                if let Value::Timestamp(local) = *value {
                    *value = Value::Instant(calendar::from_local(local, zone));
                }
            }
        }
        Self(values)
    }

    pub fn get(&self, name: &str) -> Option<Cell<'_>> {
        self.0.get(name).map(Value::cell)
    }

    pub fn to_json(&self) -> serde_json::Value {
        let plain = |value: &Value| match value {
            Value::Null => serde_json::Value::Null,
            Value::Int(number) => serde_json::Value::from(*number),
            Value::Bool(truth) => (*truth).into(),
            other => other.to_string().into(),
        };
        self.0
            .iter()
            .map(|(name, value)| (name.clone(), plain(value)))
            .collect()
    }
}

fn check_names(job: &Job, given: &[(String, String)]) -> Result<()> {
    if let Some((name, _)) = given
        .iter()
        .find(|(name, _)| !job.params.contains_key(name))
    {
        let advice = suggest(name, job.params.keys());
        bail!(Usage, "the job has no parameter `{name}`; {advice}");
    }
    Ok(())
}

/// The job without the parameters that lack a value.
fn with_values_only(job: &Job, given: &[(String, String)]) -> Job {
    let mut job = job.clone();
    job.params.retain(|name, param| {
        param.default.is_some() || given.iter().any(|(other, _)| other == name)
    });
    job
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Boolean(truth) => truth.fmt(f),
        }
    }
}

pub(crate) fn parse(
    kind: Type,
    text: &str,
    now: Now<'_>,
    zone: &TimeZone,
) -> Result<Value, String> {
    Ok(match kind {
        Type::Text => Value::Text(text.into()),
        Type::Integer => Value::Int(text.trim().parse().map_err(|_| "is not an integer")?),
        Type::Decimal => Value::Decimal(spelling::number(text.trim(), Some('.'), false)?.into()),
        Type::Float => Value::Float(text.trim().parse().map_err(|_| "is not a number")?),
        Type::Boolean => Value::Bool(spelling::boolean(text.trim()).ok_or("is not true or false")?),
        Type::Date | Type::Timestamp => time(kind, text.trim(), now, zone).ok_or(
            "is not a date; write 2024-05-31, or now, today, week_start, month_start or year_start, \
             plus or minus a span such as 1 day",
        )?,
    })
}

/// A timestamp is on the job's clocks. Only where they show it twice does it keep its offset.
fn time_at(instant: i64, zone: &TimeZone) -> Value {
    match calendar::to_local(instant, zone) {
        local if calendar::is_repeated(local, zone) => Value::Instant(instant),
        local => Value::Timestamp(local),
    }
}

fn time(kind: Type, text: &str, now: Now<'_>, zone: &TimeZone) -> Option<Value> {
    let cell = match now.resolve(text, zone) {
        Some(Resolved::Exact(moment)) if kind == Type::Timestamp => {
            Cell::Instant(calendar::from_instant(moment.instant))
        }
        Some(Resolved::Exact(moment)) => Cell::Timestamp(calendar::from_civil(moment.planned)),
        Some(Resolved::Local(time)) => Cell::Timestamp(calendar::from_civil(time)),
        None => spelling::moment(text, None).ok()?,
    };
    let local = match cell {
        Cell::Date(date) => calendar::midnight(date)?,
        Cell::Timestamp(local) => local,
        Cell::Instant(instant) => calendar::to_local(instant, zone),
        _ => return None,
    };
    Some(match cell {
        _ if kind == Type::Date => Value::Date(calendar::date_of(local)),
        Cell::Instant(instant) => time_at(instant, zone),
        _ => Value::Timestamp(local),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_dates_follow_the_zone() {
        let now = "2024-03-31T16:30:00Z".parse().unwrap();
        let seoul = jiff::tz::TimeZone::get("Asia/Seoul").unwrap();
        let date = |text| {
            parse(Type::Date, text, Now::at(now, &seoul), &seoul).map(|value| value.to_string())
        };
        assert_eq!(date("today").unwrap(), "2024-04-01");
        assert_eq!(date("today - 1 day").unwrap(), "2024-03-31");
        assert_eq!(date("month_start - 2 months + 1d").unwrap(), "2024-02-02");
        assert_eq!(date("week_start - 1 week").unwrap(), "2024-03-25");
        assert_eq!(date("2024-05-01").unwrap(), "2024-05-01");
        assert!(date("today - soon").is_err());
    }
}
