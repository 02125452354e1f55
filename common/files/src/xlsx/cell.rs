//! What a sheet's cell means.

use calamine::{DataRef, ExcelDateTime};
use partwise_data::{Cell, Value, calendar};
use partwise_job::Type;

use crate::cells::Found;

/// A spreadsheet keeps so many digits of a number.
const DIGITS: usize = 15;

#[derive(Clone)]
pub enum SheetCell {
    Empty,
    Text(String),
    Number(f64),
    Value(Value),
    Unfit(String),
}

fn moment(time: &ExcelDateTime) -> SheetCell {
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        let millis = (days.abs() * 86_400_000.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        let seconds = millis / 1000;
        let clock = format!(
            "{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
        return SheetCell::Text(match millis % 1000 {
            0 => format!("{sign}{clock}"),
            rest => format!("{sign}{clock}.{rest:03}"),
        });
    }
    let date = (1.0..2_958_466.0)
        .contains(&days)
        .then(|| time.to_ymd_hms_milli());
    let value = date.and_then(|(year, month, day, hour, minute, second, milli)| {
        let date = calendar::checked_days(year.into(), month.into(), day.into())?;
        let seconds = (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second);
        Some(match seconds * calendar::SECOND + i64::from(milli) * 1000 {
            0 => Value::Date(date),
            clock => Value::Timestamp(calendar::midnight(date)? + clock),
        })
    });
    value.map_or_else(
        || SheetCell::Unfit(format!("is shown as a date, but {days} is none")),
        SheetCell::Value,
    )
}

impl SheetCell {
    pub fn never_computed() -> Self {
        Self::Unfit(
            "is a formula that has never been computed; open the workbook, and save it".into(),
        )
    }

    pub fn of(value: DataRef<'_>) -> Self {
        match value {
            DataRef::Empty => Self::Empty,
            DataRef::Int(whole) => Self::Value(Value::Int(whole)),
            DataRef::Float(number) => Self::Number(number),
            DataRef::Bool(truth) => Self::Value(Value::Bool(truth)),
            DataRef::SharedString(text) => Self::Text(text.into()),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
                Self::Text(text)
            }
            DataRef::DateTime(time) => moment(&time),
            DataRef::Error(code) => Self::Unfit(format!("has the error {code}")),
        }
    }

    /// A number has the digits that the spreadsheet shows at most, unless a float is wanted.
    pub fn found(&self, kind: Type) -> Found<'_> {
        match self {
            Self::Empty => Found::NULL,
            Self::Text(text) => Found::Text(text.into()),
            Self::Number(number) if kind == Type::Float => Found::Value(Cell::Float(*number)),
            Self::Number(number) if number.abs() >= 1e15 => Found::Unfit(
                format!(
                    "is {number}, of which a spreadsheet keeps only {DIGITS} digits; store it as \
                     text, or give it type = \"float\""
                )
                .into(),
            ),
            Self::Number(number) => {
                let rounded = format!("{number:.*e}", DIGITS - 1)
                    .parse()
                    .unwrap_or(*number);
                Found::Number(rounded.to_string().into())
            }
            Self::Value(value) => Found::Value(value.cell()),
            Self::Unfit(why) => Found::Unfit(why.into()),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Number(number) if number.abs() >= 1e15 => number.to_string(),
            Self::Unfit(why) => why.strip_prefix("has the error ").unwrap_or("=").into(),
            other => other.found(Type::Text).text().into_owned(),
        }
    }
}
