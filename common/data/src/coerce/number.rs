//! Values as numbers: integers, decimals, floats, money and bits.

use crate::{Cell, Kind, Value, decimal, spelling};

/// The number that a value stands for, where its cell does not show that.
pub(super) fn meaning(cell: Cell<'_>, from: Kind) -> Result<Option<Value>, String> {
    Ok(match (cell, from) {
        // A single float stands for the shortest digits that give it: 0.1, not 0.100000001.
        (Cell::Float(value), Kind::Float32) if is_single(value) && value.fract() != 0.0 => {
            Some(Value::Decimal((value as f32).to_string()))
        }
        (Cell::Text(text), Kind::Money { places, .. }) => {
            spelling::printed_money(text, places).map(Value::Decimal)
        }
        (Cell::Text(bits), Kind::Bits { .. }) if is_binary(bits) => {
            let number = i128::from_str_radix(bits, 2);
            Some(Value::integer(
                number.map_err(|_| "is no number of 1 to 127 bits")?,
            ))
        }
        _ => None,
    })
}

pub(super) fn is_single(value: f64) -> bool {
    value.is_finite() && f64::from(value as f32) == value
}

fn is_binary(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0' | b'1'))
}

pub(super) fn to_bool(cell: Cell<'_>) -> Option<bool> {
    match cell {
        Cell::Text(text) => spelling::boolean(text),
        _ => cell
            .as_integer()
            .filter(|value| (0..=1).contains(value))
            .map(|value| value == 1),
    }
}

pub(super) fn to_integer(cell: Cell<'_>, low: i128, high: i128) -> Result<Value, String> {
    let value = cell.as_integer().ok_or("is not an integer")?;
    if !(low..=high).contains(&value) {
        return Err(format!("is outside the column's range, {low} to {high}"));
    }
    Ok(Value::integer(value))
}

/// For the integers that stand in for booleans.
pub(super) fn word_as_number(cell: Cell<'_>) -> Cell<'_> {
    match cell {
        Cell::Text(text) => spelling::boolean(text).map_or(cell, Cell::Bool),
        _ => cell,
    }
}

pub(super) fn with_digits<T>(
    cell: Cell<'_>,
    take: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, String> {
    match cell {
        Cell::Decimal(digits) => take(digits),
        Cell::Text(digits) if decimal::is_plain(digits) || decimal::is_special(digits) => {
            take(digits)
        }
        Cell::Text(text) => take(&spelling::scientific(text).ok_or("is not a number")?),
        Cell::Float(value) if value.is_finite() => take(&value.to_string()),
        Cell::Float(_) | Cell::Int(_) => take(&cell.to_string()),
        Cell::Bool(value) => take(if value { "1" } else { "0" }),
        _ => Err("is not a number".into()),
    }
}

pub(super) fn check_size(digits: &str, size: Option<(u32, u32)>) -> Result<(), String> {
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
pub(super) fn to_float(cell: Cell<'_>, narrow: bool) -> Result<f64, String> {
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

/// Plain digits with the locale's mark. The database's own reading rounds, and skips any comma.
pub(super) fn to_money(cell: Cell<'_>, places: u32, point: char) -> Result<String, String> {
    let spelled;
    let cell = match cell {
        Cell::Text(text) if !decimal::is_plain(text) => {
            spelled = spelling::money(text, point).ok_or("is not an amount of money")?;
            Cell::Decimal(&spelled)
        }
        other => other,
    };
    with_digits(cell, |digits| {
        if !decimal::is_plain(digits) {
            return Err("is not an amount of money".into());
        }
        check_size(digits, Some((19, places)))?;
        Ok(decimal::canonical(digits).replace('.', &point.to_string()))
    })
}

pub(super) fn to_bit_field(cell: Cell<'_>, width: u32) -> Result<Value, String> {
    let highest = (1i128 << width) - 1;
    // With a digit for each bit, text is too large or too padded to be meant as a decimal.
    if let Cell::Text(bits) = cell
        && bits.len() == width as usize
        && is_binary(bits)
        && let Ok(number) = i128::from_str_radix(bits, 2)
    {
        return Ok(Value::integer(number));
    }
    if matches!(cell, Cell::Text(bits) if bits.len() > 1 && bits.starts_with('0')) {
        return Err(format!("is neither a number nor a string of {width} bits"));
    }
    to_integer(word_as_number(cell), 0, highest)
}

pub(super) fn to_bits(
    cell: Cell<'_>,
    from: Kind,
    length: Option<u32>,
    varying: bool,
) -> Result<String, String> {
    let bits = match (cell, from, cell.as_integer()) {
        (Cell::Text(text), _, _) if is_binary(text) => text.to_owned(),
        (Cell::Text(_), _, _) => return Err("is not a string of 0s and 1s".into()),
        (_, Kind::BitField(own_width), Some(number)) => {
            let width = if varying { own_width } else { length };
            let bits = format!("{number:b}");
            "0".repeat((width.unwrap_or(1) as usize).saturating_sub(bits.len())) + &bits
        }
        (_, _, Some(bit @ 0..=1)) => bit.to_string(),
        _ => {
            return Err(
                "could be a number or a string of bits; cast it to bits or to text in `select`"
                    .into(),
            );
        }
    };
    match length.map(|length| length as usize) {
        Some(length) if bits.len() > length || bits.len() < length && !varying => Err(format!(
            "has {} bits, and the column takes {length}",
            bits.len()
        )),
        _ => Ok(bits),
    }
}
