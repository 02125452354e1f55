//! Fits a value to a column exactly, or says why it cannot. Nothing is rounded, cut or shifted.

use jiff::tz::TimeZone;

use crate::calendar::{self, DAY};
use crate::{Cell, Column, decimal, spelling};

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    Bool,
    Int {
        bits: u32,
        unsigned: bool,
    },
    Float32,
    Float64,
    /// With its precision and scale, where they are declared.
    Decimal(Option<(u32, u32)>),
    /// SQLite's NUMERIC, which keeps a number as a 64-bit integer or a float.
    Numeric(Option<u32>),
    /// With the most characters that fit.
    Text(Option<u32>),
    Bytes,
    Date,
    /// With the digits kept after the second.
    Timestamp(u32),
    Instant(u32),
    /// A type that only its database understands. It travels as text.
    Other,
    /// Takes every value as it is.
    Any,
}

impl Kind {
    pub const BIGINT: Self = Self::Int {
        bits: 64,
        unsigned: false,
    };

    pub fn is_number(self) -> bool {
        matches!(
            self,
            Self::Int { .. } | Self::Float32 | Self::Float64 | Self::Decimal(_) | Self::Numeric(_)
        )
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::Instant(_))
    }

    /// Whether no value of this kind can ever fit a column of the other.
    pub fn never_fits(self, target: Self) -> bool {
        let family = |kind: Self| match kind {
            _ if kind.is_number() || kind == Self::Bool => Some(0),
            _ if kind.is_time() => Some(1),
            _ => None,
        };
        family(self)
            .zip(family(target))
            .is_some_and(|(a, b)| a != b)
    }

    /// Pushes the value as this kind. A time without a zone is on the clocks of `zone`.
    #[inline]
    pub fn coerce(self, cell: Cell<'_>, zone: &TimeZone, into: &mut Column) -> Result<(), String> {
        if !self.holds(cell) {
            return self
                .convert(cell, zone, into)
                .map_err(|why| format!("{} {why}", cell.brief()));
        }
        into.push(cell);
        Ok(())
    }

    /// A quick yes for the usual values, which fit as they are. Any other may yet be converted.
    #[inline(always)]
    pub fn holds(self, cell: Cell<'_>) -> bool {
        match (self, cell) {
            (
                Self::Int {
                    bits,
                    unsigned: false,
                },
                Cell::Int(value),
            ) => matches!(value >> (bits - 1), 0 | -1),
            (Self::Text(Some(limit)), Cell::Text(text)) => text.len() <= limit as usize,
            (Self::Decimal(size), Cell::Decimal(digits)) => check_size(digits, size).is_ok(),
            (_, Cell::Null)
            | (Self::Any, _)
            | (Self::Text(None) | Self::Other, Cell::Text(_))
            | (Self::Date, Cell::Date(_))
            | (Self::Timestamp(6), Cell::Timestamp(_))
            | (Self::Instant(6), Cell::Instant(_))
            | (Self::Bool, Cell::Bool(_))
            | (Self::Bytes, Cell::Bytes(_))
            | (Self::Float64, Cell::Float(_)) => true,
            _ => false,
        }
    }

    fn convert(self, cell: Cell<'_>, zone: &TimeZone, into: &mut Column) -> Result<(), String> {
        match self {
            Self::Bool => into.push(Cell::Bool(to_bool(cell).ok_or("is not true or false")?)),
            Self::Int { bits, unsigned } => {
                let value = cell.as_integer().ok_or("is not an integer")?;
                let low = if unsigned { 0 } else { -(1i128 << (bits - 1)) };
                let high = low + (1i128 << bits) - 1;
                if !(low..=high).contains(&value) {
                    return Err(format!("is outside the column's range, {low} to {high}"));
                }
                into.push(crate::Value::integer(value).cell());
            }
            Self::Float32 | Self::Float64 => {
                into.push(Cell::Float(to_float(cell, self == Self::Float32)?))
            }
            Self::Decimal(size) => with_digits(cell, |digits| {
                check_size(digits, size)?;
                into.push(Cell::Decimal(digits));
                Ok(())
            })?,
            Self::Numeric(_) => match cell
                .as_integer()
                .and_then(|value| i64::try_from(value).ok())
            {
                Some(value) => into.push(Cell::Int(value)),
                None => into.push(Cell::Float(to_float(cell, false)?)),
            },
            Self::Text(limit) => to_text(cell, limit, into)?,
            Self::Other | Self::Any => into.push_text(cell),
            Self::Bytes => match cell {
                Cell::Text(text) => into.push(Cell::Bytes(text.as_bytes())),
                _ => return Err("is not bytes".into()),
            },
            Self::Date | Self::Timestamp(_) | Self::Instant(_) => {
                into.push(self.to_time(cell, zone)?)
            }
        }
        Ok(())
    }

    fn to_time(self, cell: Cell<'_>, zone: &TimeZone) -> Result<Cell<'static>, String> {
        let cell = match cell {
            Cell::Text("infinity") => Cell::Date(i32::MAX),
            Cell::Text("-infinity") => Cell::Date(i32::MIN),
            Cell::Text(text) => {
                calendar::parse_iso(text).ok_or("is not a date in the form 2024-05-31")?
            }
            other => other,
        };
        let time = match (cell, self) {
            (Cell::Date(date), _) => {
                calendar::midnight(date).ok_or("is too far off for a timestamp")?
            }
            (Cell::Timestamp(time), _) | (Cell::Instant(time), Self::Instant(_)) => time,
            (Cell::Instant(time), _) => calendar::to_local(time, zone),
            _ => return Err("is not a date".into()),
        };
        let (step, finer) = match self {
            Self::Timestamp(digits) | Self::Instant(digits) => (
                10i64.pow(6u32.saturating_sub(digits)),
                "has a finer fraction of a second than the column keeps",
            ),
            _ => (DAY, "has a time of day, which a date column would lose"),
        };
        if time % step != 0 && !calendar::is_infinite(time) {
            return Err(finer.into());
        }
        Ok(match (self, cell) {
            (Self::Date, _) => Cell::Date(calendar::date_of(time)),
            (Self::Instant(_), Cell::Instant(_)) => Cell::Instant(time),
            (Self::Instant(_), _) => {
                let instant = calendar::from_local(time, zone);
                if calendar::to_local(instant, zone) != time && !matches!(cell, Cell::Date(_)) {
                    return Err(
                        "does not exist in the job's timezone: the clocks jump over it".into(),
                    );
                }
                Cell::Instant(instant)
            }
            _ => Cell::Timestamp(time),
        })
    }
}

fn to_bool(cell: Cell<'_>) -> Option<bool> {
    match cell {
        Cell::Text(text) => spelling::boolean(text),
        _ => cell
            .as_integer()
            .filter(|value| (0..=1).contains(value))
            .map(|value| value == 1),
    }
}

fn with_digits<T>(
    cell: Cell<'_>,
    take: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, String> {
    match cell {
        Cell::Decimal(digits) => take(digits),
        Cell::Text(digits)
            if decimal::is_plain(digits) || matches!(digits, "NaN" | "Infinity" | "-Infinity") =>
        {
            take(digits)
        }
        Cell::Text(text) => take(&spelling::scientific(text).ok_or("is not a number")?),
        Cell::Float(value) if value.is_finite() => take(&value.to_string()),
        Cell::Float(_) | Cell::Int(_) => take(&cell.to_string()),
        Cell::Bool(value) => take(if value { "1" } else { "0" }),
        _ => Err("is not a number".into()),
    }
}

fn check_size(digits: &str, size: Option<(u32, u32)>) -> Result<(), String> {
    let Some((_, whole, fraction)) = decimal::parts(digits) else {
        return Ok(());
    };
    // With no declared size, PostgreSQL's own limits.
    let (precision, scale) = size.unwrap_or((131_072 + 16_383, 16_383));
    if fraction.trim_end_matches('0').len() > scale as usize {
        return Err(format!(
            "would be rounded: the column keeps {scale} decimal places"
        ));
    }
    if whole.trim_start_matches('0').len() > precision.saturating_sub(scale) as usize {
        return Err(format!("is too large for a decimal({precision}, {scale})"));
    }
    Ok(())
}

/// A float is exact if it prints as the digits that it was made from.
fn to_float(cell: Cell<'_>, narrow: bool) -> Result<f64, String> {
    const ROUNDED: &str = "would be rounded: the column is a float, which keeps too few digits";
    let same = |a: &str, b: &str| {
        !decimal::is_plain(a) || decimal::is_plain(b) && decimal::compare(a, b).is_eq()
    };
    let wide = match cell {
        Cell::Float(value) => value,
        _ => with_digits(cell, |digits| {
            let value: f64 = digits.parse().map_err(|_| "is not a number")?;
            if same(digits, &value.to_string()) {
                Ok(value)
            } else {
                Err(ROUNDED.into())
            }
        })?,
    };
    let single = wide as f32;
    match narrow {
        false => Ok(wide),
        true if f64::from(single) == wide || same(&wide.to_string(), &single.to_string()) => {
            Ok(single.into())
        }
        true => Err(ROUNDED.into()),
    }
}

fn to_text(cell: Cell<'_>, limit: Option<u32>, into: &mut Column) -> Result<(), String> {
    let printed;
    let text = match cell {
        Cell::Text(text) | Cell::Decimal(text) => text,
        Cell::Bytes(bytes) => std::str::from_utf8(bytes).map_err(|_| "is bytes, not UTF-8 text")?,
        _ => {
            printed = cell.to_string();
            &printed
        }
    };
    // Checked here because databases cut trailing spaces without a word.
    match limit {
        Some(limit) if text.len() > limit as usize && text.chars().count() > limit as usize => {
            return Err(format!(
                "is too long: {} characters, and the column takes {limit}",
                text.chars().count()
            ));
        }
        _ => into.push(Cell::Text(text)),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(kind: Kind, cell: Cell<'_>) -> Result<String, String> {
        let mut column = Column::default();
        kind.coerce(cell, &TimeZone::get("Europe/Berlin").unwrap(), &mut column)?;
        Ok(column.get(0).to_string())
    }

    #[test]
    fn what_fits_arrives_whole() {
        assert_eq!(
            fit(Kind::Decimal(Some((4, 1))), Cell::Decimal("123.400")).unwrap(),
            "123.400"
        );
        assert_eq!(fit(Kind::Float64, Cell::Decimal("0.10")).unwrap(), "0.1");
        assert_eq!(fit(Kind::BIGINT, Cell::Text("-7.0")).unwrap(), "-7");
        assert_eq!(
            fit(Kind::Instant(0), Cell::Text("2026-07-01 02:00")).unwrap(),
            "2026-07-01 00:00:00+00:00"
        );
    }

    #[test]
    fn the_quick_yes_agrees_with_conversion() {
        let check = |(shift, less, size): (u32, i64, u32)| {
            let number = (i64::MIN >> shift) ^ less;
            let mut column = Column::default();
            let digits = format!("{number}.5");
            for (kind, cell) in [
                (
                    Kind::Int {
                        bits: size * 8,
                        unsigned: false,
                    },
                    Cell::Int(number),
                ),
                (Kind::Text(Some(size)), Cell::Text(&digits)),
                (Kind::Decimal(Some((size, 1))), Cell::Decimal(&digits)),
            ] {
                assert_eq!(
                    kind.holds(cell),
                    kind.convert(cell, &TimeZone::UTC, &mut column).is_ok()
                );
            }
            Ok(())
        };
        crate::seeded()
            .run(&(0..64u32, -2..2i64, 1..=8u32), check)
            .unwrap();
    }

    #[test]
    fn what_would_change_is_refused() {
        for (kind, cell, cause) in [
            (
                Kind::Decimal(Some((4, 1))),
                Cell::Decimal("1.25"),
                "rounded",
            ),
            (Kind::Float64, Cell::Int(i64::MAX), "rounded"),
            (Kind::Float32, Cell::Float(0.123_456_789_012), "rounded"),
            (Kind::Float32, Cell::Float(1e300), "rounded"),
            (
                Kind::Int {
                    bits: 8,
                    unsigned: true,
                },
                Cell::Int(-1),
                "0 to 255",
            ),
            (Kind::Text(Some(2)), Cell::Text("ab "), "too long"),
            (Kind::Date, Cell::Timestamp(1), "time of day"),
            (Kind::Timestamp(3), Cell::Timestamp(1), "fraction"),
            (
                Kind::Instant(6),
                Cell::Text("2026-03-29 02:30"),
                "does not exist",
            ),
        ] {
            assert!(
                fit(kind, cell).unwrap_err().contains(cause),
                "{kind:?} {cell:?}"
            );
        }
    }
}
