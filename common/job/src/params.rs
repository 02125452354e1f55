//! A run's parameter values.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::DateTime;
use partwise_base::{Result, bail, environment, error, suggest};
use partwise_data::{Cell, Value, calendar, spelling};
use serde::{Deserialize, Serialize};

use crate::keys::Scalar;
use crate::{Job, Type};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Params(pub BTreeMap<String, Value>);

impl Params {
    /// `now` is on the clocks of the job's zone.
    pub fn resolve(job: &Job, given: &[(String, String)], now: jiff::Timestamp) -> Result<Self> {
        if let Some((name, _)) = given
            .iter()
            .find(|(name, _)| !job.params.contains_key(name))
        {
            let advice = suggest(name, job.params.keys());
            bail!(Usage, "the job has no parameter `{name}`; {advice}");
        }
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
        Ok(Self(values))
    }

    pub fn get(&self, name: &str) -> Option<Cell<'_>> {
        self.0.get(name).map(Value::cell)
    }

    pub fn to_json(&self) -> serde_json::Value {
        let plain = |value: &Value| match value {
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
    now: jiff::Timestamp,
    zone: &jiff::tz::TimeZone,
) -> Result<Value, String> {
    Ok(match kind {
        Type::Text => Value::Text(text.into()),
        Type::Integer => Value::Int(text.trim().parse().map_err(|_| "is not an integer")?),
        Type::Decimal => Value::Decimal(spelling::number(text.trim(), Some('.'), false)?.into()),
        Type::Float => Value::Float(text.trim().parse().map_err(|_| "is not a number")?),
        Type::Boolean => Value::Bool(spelling::boolean(text.trim()).ok_or("is not true or false")?),
        Type::Date | Type::Timestamp => {
            const FORMS: &str = "is not a date; write 2024-05-31, or now, today, week_start, \
                month_start or year_start, plus or minus a span such as 1 day";
            let time = match (
                relative(text.trim(), zone.to_datetime(now)),
                spelling::moment(text.trim(), None),
            ) {
                (Some(time), _) => calendar::from_civil(time),
                (_, Ok(Cell::Date(date))) => calendar::midnight(date).ok_or(FORMS)?,
                (_, Ok(Cell::Instant(instant))) => calendar::to_local(instant, zone),
                (_, Ok(Cell::Timestamp(time))) => time,
                _ => return Err(FORMS.into()),
            };
            if kind == Type::Date {
                Value::Date(calendar::date_of(time))
            } else {
                Value::Timestamp(time)
            }
        }
    })
}

fn relative(text: &str, now: DateTime) -> Option<DateTime> {
    let (anchor, mut rest) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let today = now.date();
    let mut time = match anchor.trim().to_lowercase().as_str() {
        "now" => now.with().subsec_nanosecond(0).build().ok()?,
        "today" => today.into(),
        "week_start" => today
            .checked_sub(today.weekday().to_monday_zero_offset().days())
            .ok()?
            .into(),
        "month_start" => today.first_of_month().into(),
        "year_start" => today.first_of_year().into(),
        _ => return None,
    };
    while let Some((sign, tail)) = rest.split_at_checked(1) {
        let (span, tail) = tail.split_at(tail.find(['+', '-']).unwrap_or(tail.len()));
        let span: jiff::Span = span.trim().parse().ok()?;
        time = time
            .checked_add(if sign == "-" { -span } else { span })
            .ok()?;
        rest = tail;
    }
    Some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_dates_follow_the_zone() {
        let now = "2024-03-31T16:30:00Z".parse().unwrap();
        let seoul = jiff::tz::TimeZone::get("Asia/Seoul").unwrap();
        let date = |text| parse(Type::Date, text, now, &seoul).map(|value| value.to_string());
        assert_eq!(date("today").unwrap(), "2024-04-01");
        assert_eq!(date("today - 1 day").unwrap(), "2024-03-31");
        assert_eq!(date("month_start - 2 months + 1d").unwrap(), "2024-02-02");
        assert_eq!(date("week_start - 1 week").unwrap(), "2024-03-25");
        assert_eq!(date("2024-05-01").unwrap(), "2024-05-01");
        assert!(date("today - soon").is_err());
    }
}
