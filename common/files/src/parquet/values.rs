//! What the stored values of a Parquet column mean.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::schema::types::ColumnDescriptor;
use partwise_data::{Cell, Kind, calendar, decimal};

use crate::cells::Found;

const NANOS_A_DAY: i128 = 86_400_000_000_000;
/// The days from 2000 to the years -9999 and 10000, between which dates are read and written.
pub const DAYS: std::ops::Range<i64> = -4_382_560..2_921_940;
pub const DAYS_TO_2000: i64 = calendar::UNIX_TO_2000 / calendar::DAY;
const JULIAN_DAY_OF_1970: i128 = 2_440_588;

/// One value as it is stored.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Bool(bool),
    Int(i64),
    /// Nanoseconds of the day, in two halves, and the Julian day.
    Int96(&'a [u32]),
    Float(f64),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy)]
pub struct Meaning {
    pub kind: Kind,
    /// For times: how many nanoseconds a stored unit is.
    nanos: i128,
}

fn nanos_of(unit: &TimeUnit) -> i128 {
    match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1_000,
        TimeUnit::NANOS => 1,
    }
}

impl Meaning {
    /// `Err` names a type that is not read. Older files have only a converted type.
    pub fn of(column: &ColumnDescriptor) -> Result<Self, String> {
        use ConvertedType as Old;
        let bits = if column.physical_type() == Physical::INT32 {
            32
        } else {
            64
        };
        let plain = |kind| (kind, 1);
        let (kind, nanos) = match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(it)), _) if it.is_adjusted_to_u_t_c => {
                (Kind::Instant(6), nanos_of(&it.unit))
            }
            (Some(LogicalType::Timestamp(it)), _) => (Kind::Timestamp(6), nanos_of(&it.unit)),
            (Some(LogicalType::Time(it)), _) => (Kind::Time(6), nanos_of(&it.unit)),
            (Some(LogicalType::Uuid), _) => plain(Kind::Uuid),
            (Some(LogicalType::Unknown), _) => plain(Kind::Any),
            (_, Old::TIMESTAMP_MILLIS) => (Kind::Instant(6), 1_000_000),
            (_, Old::TIMESTAMP_MICROS) => (Kind::Instant(6), 1_000),
            (_, Old::TIME_MILLIS) => (Kind::Time(6), 1_000_000),
            (_, Old::TIME_MICROS) => (Kind::Time(6), 1_000),
            (_, Old::UTF8 | Old::ENUM) => plain(Kind::Text(None)),
            (_, Old::JSON) => plain(Kind::Json),
            (_, Old::BSON) => plain(Kind::Bytes),
            (_, Old::DATE) => plain(Kind::Date),
            (_, Old::DECIMAL) if column.type_precision() <= 76 => {
                let size = (column.type_precision() as u32, column.type_scale() as u32);
                plain(Kind::Decimal(Some(size)))
            }
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => plain(Kind::Int {
                bits,
                unsigned: true,
            }),
            (_, Old::INT_8 | Old::INT_16 | Old::INT_32 | Old::INT_64) | (None, Old::NONE) => {
                plain(match column.physical_type() {
                    Physical::BOOLEAN => Kind::Bool,
                    Physical::INT32 | Physical::INT64 => Kind::Int {
                        bits,
                        unsigned: false,
                    },
                    // Spark and Hive, which still write it, mean UTC.
                    Physical::INT96 => Kind::Instant(6),
                    Physical::FLOAT => Kind::Float32,
                    Physical::DOUBLE => Kind::Float64,
                    Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => Kind::Bytes,
                })
            }
            (Some(other), _) => return Err(format!("{other:?}")),
            (None, other) => return Err(other.to_string()),
        };
        Ok(Self { kind, nanos })
    }

    /// With `as_text`, a time keeps its nanoseconds.
    #[inline]
    pub fn found<'a>(&self, stored: Stored<'a>, as_text: bool) -> Found<'a> {
        match (stored, self.kind) {
            (Stored::Bytes(bytes), Kind::Text(_) | Kind::Json) => {
                match simdutf8::basic::from_utf8(bytes) {
                    Ok(text) => Found::Text(text.into()),
                    Err(_) => Found::Unfit("is not UTF-8, as its type says".into()),
                }
            }
            (
                Stored::Int(whole),
                Kind::Int {
                    unsigned: false, ..
                },
            ) => Found::Value(Cell::Int(whole)),
            _ => self.found_rarer(stored, as_text),
        }
    }

    fn found_rarer<'a>(&self, stored: Stored<'a>, as_text: bool) -> Found<'a> {
        match (stored, self.kind) {
            (Stored::Int(whole), Kind::Int { bits: 32, .. }) => {
                Found::Value(Cell::Int((whole as u32).into()))
            }
            (Stored::Int(whole), Kind::Int { .. }) => {
                Found::Number((whole as u64).to_string().into())
            }
            (Stored::Int(units), Kind::Decimal(Some((_, scale)))) => {
                let mut digits = String::new();
                decimal::write(&mut digits, units.into(), scale);
                Found::Number(digits.into())
            }
            (Stored::Bytes(bytes), Kind::Decimal(Some((_, scale)))) => wide_decimal(bytes, scale),
            (Stored::Int(days), Kind::Date) if DAYS.contains(&(days - DAYS_TO_2000)) => {
                Found::Value(Cell::Date((days - DAYS_TO_2000) as i32))
            }
            (Stored::Int(_), Kind::Date) => too_far_off(),
            (Stored::Int(units), Kind::Time(_)) => time_of_day(i128::from(units) * self.nanos),
            (Stored::Int(units), Kind::Timestamp(_) | Kind::Instant(_)) => {
                self.moment(i128::from(units) * self.nanos, as_text)
            }
            (Stored::Int96(&[low, high, day]), _) => {
                let of_day = i128::from((u64::from(high) << 32 | u64::from(low)) as i64);
                self.moment(
                    (i128::from(day as i32) - JULIAN_DAY_OF_1970) * NANOS_A_DAY + of_day,
                    as_text,
                )
            }
            (Stored::Bytes(bytes), Kind::Uuid) if let Ok(id) = uuid::Uuid::from_slice(bytes) => {
                Found::Text(id.to_string().into())
            }
            (Stored::Bytes(bytes), Kind::Bytes) => Found::Value(Cell::Bytes(bytes)),
            (Stored::Bool(truth), _) => Found::Value(Cell::Bool(truth)),
            (Stored::Float(number), _) => Found::Value(Cell::Float(number)),
            _ => Found::Unfit("is not stored as its type says".into()),
        }
    }

    /// `nanos` count from 1970.
    fn moment(&self, nanos: i128, as_text: bool) -> Found<'static> {
        let from_2000 = nanos - i128::from(DAYS_TO_2000) * NANOS_A_DAY;
        let day = i64::try_from(from_2000.div_euclid(NANOS_A_DAY));
        if !day.is_ok_and(|day| DAYS.contains(&day)) {
            return too_far_off();
        }
        let micros = from_2000.div_euclid(1000) as i64;
        let is_instant = matches!(self.kind, Kind::Instant(_));
        if from_2000 % 1000 == 0 {
            return Found::Value(if is_instant {
                Cell::Instant(micros)
            } else {
                Cell::Timestamp(micros)
            });
        }
        if !as_text {
            let why = "has nanoseconds, which a timestamp would lose; give it type = \"text\"";
            return Found::Unfit(why.into());
        }
        let second = Cell::Timestamp(micros - micros.rem_euclid(calendar::SECOND));
        let fraction = from_2000.rem_euclid(1_000_000_000);
        let offset = if is_instant { "+00:00" } else { "" };
        Found::Text(format!("{second}.{fraction:09}{offset}").into())
    }
}

fn too_far_off() -> Found<'static> {
    Found::Unfit("lies outside the years -9999 to 9999".into())
}

fn time_of_day(nanos: i128) -> Found<'static> {
    if !(0..=NANOS_A_DAY).contains(&nanos) {
        return Found::Unfit("is no time of day".into());
    }
    let seconds = nanos / 1_000_000_000;
    let fraction = format!(".{:09}", nanos % 1_000_000_000);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let clock = format!(
        "{:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    Found::Text((clock + fraction).into())
}

/// Its units are in two's complement, of any width.
fn wide_decimal(bytes: &[u8], scale: u32) -> Found<'static> {
    if bytes.len() > 64 {
        return Found::Unfit("has more digits than its type says".into());
    }
    let units = num_bigint::BigInt::from_signed_bytes_be(bytes).to_string();
    let (sign, digits) = units.split_at(usize::from(units.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = scale as usize + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
    let point = if fraction.is_empty() { "" } else { "." };
    Found::Number([sign, whole, point, fraction].concat().into())
}
