//! Decimals as text, which has no limit on width, and as 128-bit integers for sums.

use std::borrow::Cow;
use std::cmp::Ordering;

/// Whether the number is negative, and its digits before and after the point.
pub fn parts(text: &str) -> Option<(bool, &str, &str)> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let numeric = whole
        .bytes()
        .chain(fraction.bytes())
        .all(|b| b.is_ascii_digit());
    (numeric && whole.len() + fraction.len() > 0).then_some((
        text.starts_with('-'),
        whole,
        fraction,
    ))
}

pub fn is_plain(text: &str) -> bool {
    parts(text).is_some()
}

/// The values of a PostgreSQL numeric that have no digits.
pub fn is_special(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

/// The one spelling of a number, so that `7`, `07` and `+7.0` are one group.
pub fn canonical(text: &str) -> Cow<'_, str> {
    let Some((negative, whole, fraction)) = parts(text) else {
        return text.into();
    };
    if whole.starts_with(|digit| digit != '0') && !text.starts_with('+') {
        return normalize(text).into();
    }
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let is_zero = whole.is_empty() && fraction.is_empty();
    let sign = if negative && !is_zero { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{sign}{whole:0>1}{point}{fraction}").into()
}

/// Drops the zeros that end a fraction.
pub fn normalize(text: &str) -> &str {
    if !text.contains('.') {
        return text;
    }
    let trimmed = text.trim_end_matches('0');
    match trimmed.strip_suffix('.').unwrap_or(trimmed) {
        "" | "-" | "+" | "-0" if is_plain(text) => "0",
        rest => rest,
    }
}

/// The number as units of `10^-scale`, if that fits.
#[inline]
pub fn scaled(text: &str) -> Option<(i128, u32)> {
    short_scaled(text).or_else(|| long_scaled(text))
}

/// The usual amount, whose digits fit a machine word, in one pass.
#[inline]
fn short_scaled(text: &str) -> Option<(i128, u32)> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    if digits.len() > 18 || !digits.first()?.is_ascii_digit() {
        return None;
    }
    let mut units = 0i64;
    let mut scale = None;
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => units = units * 10 + i64::from(byte - b'0'),
            b'.' if scale.is_none() => scale = Some((digits.len() - at - 1) as u32),
            _ => return None,
        }
    }
    let sign = if digits.len() < text.len() { -1 } else { 1 };
    Some(((sign * units).into(), scale.unwrap_or(0)))
}

fn long_scaled(text: &str) -> Option<(i128, u32)> {
    let (negative, whole, fraction) = parts(text)?;
    let mut digits = whole.bytes().chain(fraction.bytes());
    let units = digits.try_fold(0i128, |sum, b| {
        sum.checked_mul(10)?.checked_add((b - b'0').into())
    })?;
    Some((
        if negative { -units } else { units },
        u32::try_from(fraction.len()).ok()?,
    ))
}

pub fn rescale(units: i128, more_digits: u32) -> Option<i128> {
    units.checked_mul(10i128.checked_pow(more_digits)?)
}

pub fn write(out: &mut String, units: i128, scale: u32) {
    let digits = units.unsigned_abs().to_string();
    // Not by a format's width, which panics above 65,535.
    let digits = "0".repeat((scale as usize + 1).saturating_sub(digits.len())) + &digits;
    let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
    out.extend([
        if units < 0 { "-" } else { "" },
        whole,
        if scale > 0 { "." } else { "" },
        fraction,
    ]);
}

/// `units × 10^-scale ÷ count` in units of `10^-wanted`, rounded half away from zero as SQL does.
pub fn divide(units: i128, scale: u32, count: u64, wanted: u32) -> Option<i128> {
    let dividend = rescale(units, wanted.saturating_sub(scale))?;
    let divisor = rescale(count.into(), scale.saturating_sub(wanted))?;
    let rounds_up = (dividend % divisor).unsigned_abs() * 2 >= divisor.unsigned_abs();
    Some(dividend / divisor + if rounds_up { dividend.signum() } else { 0 })
}

pub fn compare(a: &str, b: &str) -> Ordering {
    fn size(text: &str) -> (bool, (usize, &str, &str)) {
        let (negative, whole, fraction) = parts(text).unwrap_or_default();
        let whole = whole.trim_start_matches('0');
        let fraction = fraction.trim_end_matches('0');
        (
            negative && whole.len() + fraction.len() > 0,
            (whole.len(), whole, fraction),
        )
    }
    match (size(a), size(b)) {
        ((false, a), (false, b)) => a.cmp(&b),
        ((true, a), (true, b)) => b.cmp(&a),
        ((a, _), (b, _)) => b.cmp(&a),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(units: i128, scale: u32) -> String {
        let mut out = String::new();
        write(&mut out, units, scale);
        out
    }

    #[test]
    fn text_keeps_value_and_order() {
        let cases = (any::<i64>(), any::<i64>(), 0..25u32);
        let check = |(a, b, scale): (i64, i64, u32)| {
            prop_assert_eq!(scaled(&text(a.into(), scale)), Some((a.into(), scale)));
            prop_assert_eq!(
                compare(&text(a.into(), scale), normalize(&text(b.into(), scale))),
                a.cmp(&b)
            );
            Ok(())
        };
        crate::seeded().run(&cases, check).unwrap();
    }

    #[test]
    fn division_rounds_half_away_from_zero() {
        assert_eq!(
            [
                divide(5, 0, 2, 0),
                divide(-5, 0, 2, 0),
                divide(1000, 2, 3, 1)
            ],
            [3, -3, 33].map(Some)
        );
    }
}
