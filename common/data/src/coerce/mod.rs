//! Fits a value to a column exactly, or says why it cannot. Nothing is rounded, cut or shifted.

mod number;
mod text;
mod time;

use jiff::tz::TimeZone;
pub use text::as_printed;

use crate::{Cell, Column, Conversion, Family, Kind, Value};

/// The family of a value that is not text, whatever its column declares.
fn family_of(cell: Cell<'_>) -> Option<Family> {
    Some(match cell {
        Cell::Null | Cell::Text(_) => return None,
        Cell::Bool(_) => Family::Boolean,
        Cell::Int(_) => Family::Integer,
        Cell::Float(_) => Family::Float,
        Cell::Decimal(_) => Family::Decimal,
        Cell::Bytes(_) => Family::Bytes,
        Cell::Date(_) => Family::Date,
        Cell::Timestamp(_) | Cell::Instant(_) => Family::Timestamp,
    })
}

impl Kind {
    /// Pushes a value of a column of kind `from` as this kind. A time without a zone is on the
    /// clocks of `zone`.
    #[inline]
    pub fn coerce(
        self,
        cell: Cell<'_>,
        from: Kind,
        zone: &TimeZone,
        into: &mut Column,
    ) -> Result<(), String> {
        if !self.holds(cell) {
            return self
                .convert(cell, from, zone, into)
                .map_err(|why| format!("{} {why}", as_printed(cell, from).brief()));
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
            (Self::Decimal(size), Cell::Decimal(digits)) => {
                number::check_size(digits, size).is_ok()
            }
            (_, Cell::Null)
            | (Self::Any, _)
            | (Self::Text(None) | Self::Json | Self::Array | Self::Other, Cell::Text(_))
            | (Self::Flag, Cell::Int(0 | 1))
            | (Self::Date, Cell::Date(_))
            | (Self::Timestamp(6), Cell::Timestamp(_))
            | (Self::Instant(6), Cell::Instant(_))
            | (Self::Bool, Cell::Bool(_))
            | (Self::Bytes, Cell::Bytes(_))
            | (Self::Float64, Cell::Float(_)) => true,
            _ => false,
        }
    }

    fn convert(
        self,
        cell: Cell<'_>,
        from: Kind,
        zone: &TimeZone,
        into: &mut Column,
    ) -> Result<(), String> {
        // Planning cannot know the types of SQLite's values, or of a processor's.
        if let Some(family) = family_of(cell)
            && Conversion::of(family, self.family()) == Conversion::Refused
        {
            return Err("is of a type that the column does not take".into());
        }
        if self.is_text() {
            return text::to_text(cell, from, self, into);
        }
        let cell = match (cell, from) {
            (Cell::Text(padded), Self::Padded(_)) if self.family() != Family::Bytes => {
                Cell::Text(padded.trim_end_matches(' '))
            }
            _ => cell,
        };
        match (self, cell) {
            (Self::Enum | Self::Json | Self::Array | Self::Other | Self::Any, _) => {
                text::to_text(cell, from, self, into)?
            }
            (Self::Bytes | Self::Binary { .. }, _) => text::to_bytes(cell, from, self, into)?,
            (Self::Uuid, _) => into.push_text(text::to_uuid(cell)?),
            (Self::Bits { length, varying }, _) => {
                into.push_text(number::to_bits(cell, from, length, varying)?)
            }
            (Self::Date | Self::Timestamp(_) | Self::Instant(_), _) => {
                into.push(time::to_moment(cell, self, zone)?)
            }
            (Self::Time(_) | Self::ZonedTime(_), Cell::Text(text)) => {
                into.push_text(time::to_time_of_day(text, self, zone)?)
            }
            (Self::Duration(digits), Cell::Text(text)) => {
                into.push_text(time::to_duration(text, digits)?)
            }
            (Self::Interval, Cell::Text(text)) => {
                time::check_interval(text)?;
                into.push(cell);
            }
            (Self::Interval, Cell::Int(_) | Cell::Decimal(_) | Cell::Float(_)) => {
                let seconds = as_printed(cell, from).to_string();
                time::check_interval(&seconds)?;
                into.push_text(seconds);
            }
            (Self::Address { mask }, Cell::Text(address)) => {
                into.push(Cell::Text(text::to_address(address, mask)?))
            }
            (Self::Mac(bytes), Cell::Text(address)) => {
                text::check_mac(address, bytes)?;
                into.push(cell);
            }
            (Self::Float32, Cell::Float(_)) => self.convert_number(cell, into)?,
            _ => {
                let meaning = number::meaning(cell, from)?;
                self.convert_number(meaning.as_ref().map_or(cell, Value::cell), into)?;
            }
        }
        Ok(())
    }

    fn convert_number(self, cell: Cell<'_>, into: &mut Column) -> Result<(), String> {
        match self {
            Self::Bool => {
                let truth = number::to_bool(cell).ok_or("is not true or false")?;
                into.push(Cell::Bool(truth));
            }
            Self::Int { bits, unsigned } => {
                let low = if unsigned { 0 } else { -(1i128 << (bits - 1)) };
                let high = low + (1i128 << bits) - 1;
                into.push(number::to_integer(cell, low, high)?.cell());
            }
            // It may be signed or not, and MySQL refuses the other half.
            Self::Flag => {
                into.push(number::to_integer(number::word_as_number(cell), -128, 255)?.cell())
            }
            Self::BitField(width) => {
                into.push(number::to_bit_field(cell, width.unwrap_or(64))?.cell())
            }
            Self::Float32 | Self::Float64 => {
                into.push(Cell::Float(number::to_float(cell, self == Self::Float32)?))
            }
            Self::Decimal(size) => number::with_digits(cell, |digits| {
                number::check_size(digits, size)?;
                into.push(Cell::Decimal(digits));
                Ok(())
            })?,
            Self::Numeric(_) => match cell.as_integer().map(i64::try_from) {
                Some(Ok(value)) => into.push(Cell::Int(value)),
                _ => into.push(Cell::Float(number::to_float(cell, false)?)),
            },
            Self::Money { places, point } => into.push_text(number::to_money(cell, places, point)?),
            _ => return Err("is of a type that the column does not take".into()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(kind: Kind, cell: Cell<'_>) -> Result<String, String> {
        let mut column = Column::default();
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        kind.coerce(cell, Kind::Any, &berlin, &mut column)?;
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
                    kind.convert(cell, kind, &TimeZone::UTC, &mut column)
                        .is_ok()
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
