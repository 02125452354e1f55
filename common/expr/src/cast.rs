//! CAST, as PostgreSQL does it: unlike a writer, it rounds and cuts, since it was asked to.

use jiff::tz::TimeZone;
use partwise_data::calendar::{self, DAY};
use partwise_data::{Cell, Column, Kind, clock, decimal, spelling};

use crate::interval;
use crate::number::{Number, Rounding};
use crate::scalar::{Outcome, Scalar};
use crate::types::Type;

/// What PostgreSQL keeps of a float that it makes a decimal.
const FLOAT_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CastTo {
    pub to: Type,
    size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Any,
    Bits(u32),
    Digits { all: u32, places: u32 },
    Characters(usize),
}

impl CastTo {
    pub fn plain(to: Type) -> Self {
        Self {
            to,
            size: Size::Any,
        }
    }

    pub fn named(written: &str) -> Result<Self, String> {
        let written = written.to_lowercase();
        Self::parse(&written).ok_or_else(|| {
            format!(
                "there is no CAST to {written}; the types are boolean, smallint, integer, bigint, \
                 decimal, float, text, varchar(n), bytea, date, timestamp, timestamptz and interval"
            )
        })
    }

    fn parse(written: &str) -> Option<Self> {
        let (name, sizes) = match written.split_once('(') {
            Some((name, rest)) => {
                let sizes = rest.strip_suffix(')')?.split(',');
                let sizes = sizes.map(|size| size.trim().parse().ok());
                (name, sizes.collect::<Option<Vec<u32>>>()?)
            }
            None => (written, Vec::new()),
        };
        let (to, size) = match (name, &sizes[..]) {
            ("boolean" | "bool", []) => (Type::Bool, Size::Any),
            ("smallint" | "int2", []) => (Type::Integer, Size::Bits(16)),
            ("integer" | "int" | "int4", []) => (Type::Integer, Size::Bits(32)),
            ("bigint" | "int8", []) => (Type::Integer, Size::Any),
            ("decimal" | "numeric", []) => (Type::Decimal, Size::Any),
            ("decimal" | "numeric", &[all @ 1..=1000]) => {
                (Type::Decimal, Size::Digits { all, places: 0 })
            }
            ("decimal" | "numeric", &[all @ 1..=1000, places]) if places <= all => {
                (Type::Decimal, Size::Digits { all, places })
            }
            ("float" | "float8" | "double precision", []) => (Type::Float, Size::Any),
            ("text" | "varchar" | "character varying", []) => (Type::Text, Size::Any),
            ("varchar" | "character varying", &[most @ 1..=u32::MAX]) => {
                (Type::Text, Size::Characters(most as usize))
            }
            ("bytea", []) => (Type::Bytes, Size::Any),
            ("date", []) => (Type::Date, Size::Any),
            ("timestamp" | "timestamp without time zone", []) => (Type::Timestamp, Size::Any),
            ("timestamptz" | "timestamp with time zone", []) => (Type::Instant, Size::Any),
            ("interval", []) => (Type::Interval, Size::Any),
            _ => return None,
        };
        Some(Self { to, size })
    }

    /// Whether any value of a type can be cast so.
    pub fn takes(self, from: Type) -> bool {
        let is_time = |it| matches!(it, Type::Date | Type::Timestamp | Type::Instant);
        from.passes_for(self.to)
            || from == Type::Text
            || self.to == Type::Text
            || from.is_number() && self.to.is_number()
            || is_time(from) && is_time(self.to)
            || matches!(
                (from, self.to),
                (Type::Bool, Type::Integer) | (Type::Integer, Type::Bool)
            )
    }

    pub fn apply(self, value: &Scalar<'_>, zone: &TimeZone) -> Outcome {
        let Some(cast) = convert(value, self.to, zone) else {
            let example = match self.to {
                Type::Date | Type::Timestamp | Type::Instant => " in the form 2024-05-31",
                Type::Interval => " such as '1 month 2 days'",
                _ => "",
            };
            return Err(format!("{} is no {}{example}", value.brief(), self.to));
        };
        let too_large = || format!("{} is too large for the type of its CAST", value.brief());
        match (self.size, cast) {
            (Size::Bits(bits), Scalar::Integer(whole))
                if !matches!(whole >> (bits - 1), 0 | -1) =>
            {
                Err(too_large())
            }
            (Size::Digits { all, places }, Scalar::Decimal(number)) => {
                let rounded = number.rounded(places.into(), Rounding::HalfAwayFromZero)?;
                if !rounded.is_below_ten_to(all - places) {
                    return Err(too_large());
                }
                Ok(Scalar::Decimal(rounded))
            }
            (Size::Characters(most), Scalar::Text(text)) => {
                Ok(Scalar::Text(text.chars().take(most).collect()))
            }
            (_, cast) => Ok(cast),
        }
    }
}

fn convert(value: &Scalar<'_>, to: Type, zone: &TimeZone) -> Option<Scalar<'static>> {
    use Scalar::*;
    Some(match (value, to) {
        (Null, _) => Null,
        (_, Type::Text) => Text(print(value, zone).into()),
        (Text(text), _) => return parse(text, to, zone),
        (Bool(truth), Type::Integer) => Integer((*truth).into()),
        (Integer(whole), Type::Bool) => Bool(*whole != 0),
        (Integer(whole), Type::Decimal) => Decimal((*whole).into()),
        (Integer(whole), Type::Float) => Float(*whole as f64),
        (Decimal(number), Type::Integer) => Integer(number.to_integer()?),
        (Decimal(number), Type::Float) => Float(parse_float(&number.to_string())?),
        (Float(float), Type::Integer) => {
            let whole = float.round_ties_even();
            let limit = -(i64::MIN as f64);
            Integer((-limit..limit).contains(&whole).then_some(whole as i64)?)
        }
        (Float(float), Type::Decimal) => {
            let digits = spelling::scientific(&format!("{float:.*e}", FLOAT_DIGITS - 1))?;
            Decimal(Number::parse(decimal::normalize(&digits))?)
        }
        (Date(date), Type::Timestamp) => Timestamp(calendar::midnight(*date)?),
        (Date(date), Type::Instant) => {
            Instant(interval::instant_of(calendar::midnight(*date)?, zone))
        }
        (Timestamp(time), Type::Date) => Date(calendar::date_of(*time)),
        (Timestamp(time), Type::Instant) => Instant(interval::instant_of(*time, zone)),
        (Instant(time), Type::Date) => Date(calendar::date_of(calendar::to_local(*time, zone))),
        (Instant(time), Type::Timestamp) => Timestamp(calendar::to_local(*time, zone)),
        (Bool(_), Type::Bool)
        | (Integer(_), Type::Integer)
        | (Decimal(_), Type::Decimal)
        | (Float(_), Type::Float)
        | (Bytes(_), Type::Bytes)
        | (Date(_), Type::Date)
        | (Timestamp(_), Type::Timestamp)
        | (Instant(_), Type::Instant)
        | (Interval(_), Type::Interval) => value.owned(),
        _ => return None,
    })
}

/// Digits that become infinite or zero are out of range.
fn parse_float(text: &str) -> Option<f64> {
    let float: f64 = text.parse().ok()?;
    let mantissa = text.split(['e', 'E']).next()?;
    let has_size = mantissa.contains(|letter| matches!(letter, '1'..='9'));
    (!has_size || float.is_finite() && float != 0.0).then_some(float)
}

/// The start of a word is enough, if no other begins so.
fn parse_truth(text: &str) -> Option<bool> {
    let start = text.to_ascii_lowercase();
    let words = ["true", "yes", "on", "1", "false", "no", "off", "0"];
    match words
        .iter()
        .filter(|it| it.starts_with(&start))
        .collect::<Vec<_>>()[..]
    {
        [word] => spelling::boolean(word),
        _ => None,
    }
}

fn parse(text: &str, to: Type, zone: &TimeZone) -> Option<Scalar<'static>> {
    let trimmed = text.trim_ascii();
    Some(match to {
        Type::Bool => Scalar::Bool(parse_truth(trimmed)?),
        Type::Integer => Scalar::Integer(trimmed.parse().ok()?),
        Type::Decimal => Scalar::Decimal(Number::parse(trimmed)?),
        Type::Float => Scalar::Float(parse_float(trimmed)?),
        Type::Bytes if text.contains('\\') => Scalar::Bytes(spelling::bytes(text)?.into()),
        Type::Bytes => Scalar::Bytes(text.as_bytes().to_vec().into()),
        Type::Interval => Scalar::Interval(interval::parse(trimmed)?),
        Type::Date | Type::Timestamp | Type::Instant => {
            let time = match calendar::parse_printed(trimmed)? {
                Cell::Date(date) => Scalar::Date(date),
                Cell::Timestamp(time) => Scalar::Timestamp(time),
                Cell::Instant(time) if to == Type::Instant => Scalar::Instant(time),
                // PostgreSQL takes the time as it is written, and passes over its offset.
                Cell::Instant(time) => {
                    let (_, clock) = trimmed.split_once([' ', 'T', 't'])?;
                    Scalar::Timestamp(time.checked_add(clock::split_offset(clock)?.1?)?)
                }
                _ => return None,
            };
            return convert(&time, to, zone);
        }
        Type::Other(kind) => {
            let mut column = Column::default();
            let fitted = kind.coerce(Cell::Text(text), Kind::Any, zone, &mut column);
            fitted.ok()?;
            Scalar::Text(column.get(0).to_string().into())
        }
        Type::Text | Type::Literal | Type::Untyped => Scalar::Text(text.to_owned().into()),
    })
}

/// Whether some digits lie just between a float and its neighbour. Only large floats have such.
fn is_halfway(digits: &str, float: f64) -> bool {
    let exact = |float: f64| Number::parse(&format!("{float:.0}"));
    let is_between = |neighbour: f64| {
        let twice = Number::parse(digits)?.times(&2.into()).ok()?;
        let sum = exact(float)?.plus(&exact(neighbour)?).ok()?;
        Some(twice.compare(&sum).is_eq())
    };
    let neighbours = [float.next_down(), float.next_up()];
    float.abs() >= 9e15
        && neighbours
            .into_iter()
            .any(|it| is_between(it) == Some(true))
}

/// The fewest digits that are nearer to a float than to any other, as PostgreSQL chooses them. Rust
/// also takes digits that are only as near, and breaks a tie between two spellings the other way.
fn shortest_spelling(float: f64) -> String {
    let rusts = format!("{float:e}");
    let mantissa = rusts.bytes().take_while(|it| *it != b'e');
    let fewest = mantissa.filter(u8::is_ascii_digit).count();
    let mut spellings = (fewest..=17).map(|digits| format!("{float:.*e}", digits - 1));
    let found = spellings.find(|it| it.parse() == Ok(float) && !is_halfway(it, float));
    found.unwrap_or(rusts)
}

fn print_float(float: f64) -> String {
    if !float.is_finite() || float == 0.0 {
        return Cell::Float(float).to_string();
    }
    let text = shortest_spelling(float);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    match exponent.parse().unwrap_or(0) {
        -4..15 => spelling::scientific(&text).unwrap_or(text),
        exponent => format!("{mantissa}e{exponent:+03}"),
    }
}

fn print_time(local: i64, offset: &str) -> String {
    let text = Cell::Timestamp(local).to_string();
    if calendar::is_infinite(local) {
        return text;
    }
    let era = if text.ends_with(" BC") { " BC" } else { "" };
    let time = text.trim_end_matches(era);
    let has_fraction = local.rem_euclid(DAY) % calendar::SECOND != 0;
    let time = if has_fraction {
        time.trim_end_matches('0')
    } else {
        time
    };
    format!("{time}{offset}{era}")
}

/// As PostgreSQL prints it in a session with the job's time zone.
pub fn print(value: &Scalar<'_>, zone: &TimeZone) -> String {
    match value {
        Scalar::Null => String::new(),
        Scalar::Bool(truth) => truth.to_string(),
        Scalar::Integer(whole) => whole.to_string(),
        Scalar::Decimal(number) => number.to_string(),
        Scalar::Float(float) => print_float(*float),
        Scalar::Text(text) => text.to_string(),
        Scalar::Bytes(bytes) => Cell::Bytes(bytes).to_string(),
        Scalar::Date(date) => Cell::Date(*date).to_string(),
        Scalar::Timestamp(time) => print_time(*time, ""),
        Scalar::Instant(time) => {
            let local = calendar::to_local(*time, zone);
            let offset = clock::format_offset(local - time);
            print_time(local, offset.strip_suffix(":00").unwrap_or(&offset))
        }
        Scalar::Interval(length) => interval::print(*length),
    }
}
