//! Arithmetic and rounding. Nothing wraps around or becomes infinite without an error.

use super::{Arguments, Signature, signature};
use crate::number::{DIVISION_BY_ZERO, Number, Rounding};
use crate::scalar::{Outcome, Scalar};
use crate::types::Type::{Decimal, Float, Integer};

fn integer(result: Option<i64>) -> Outcome {
    let result = result.ok_or("an integer overflows; CAST it to decimal")?;
    Ok(Scalar::Integer(result))
}

fn integers(values: Arguments<'_, '_>, work: impl Fn(i64, i64) -> Option<i64>) -> Outcome {
    integer(work(values[0].integer()?, values[1].integer()?))
}

fn integer_division(values: Arguments<'_, '_>, work: impl Fn(i64, i64) -> Option<i64>) -> Outcome {
    if values[1].integer()? == 0 {
        return Err(DIVISION_BY_ZERO.into());
    }
    integers(values, work)
}

fn decimals(
    values: Arguments<'_, '_>,
    work: impl Fn(&Number, &Number) -> Result<Number, String>,
) -> Outcome {
    work(values[0].decimal()?, values[1].decimal()?).map(Scalar::Decimal)
}

fn floats(values: Arguments<'_, '_>, work: impl Fn(f64, f64) -> f64) -> Outcome {
    let left = values[0].float()?;
    let right = values[1].float()?;
    let result = work(left, right);
    if result.is_infinite() && left.is_finite() && right.is_finite() {
        return Err("a float overflows".into());
    }
    Ok(Scalar::Float(result))
}

/// A product or a quotient, which may also be too small for a float.
fn scaled_floats(values: Arguments<'_, '_>, work: impl Fn(f64, f64) -> f64) -> Outcome {
    let result = floats(values, work)?;
    let has_size = |value: f64| value != 0.0 && value.is_finite();
    if result.float()? == 0.0 && has_size(values[0].float()?) && has_size(values[1].float()?) {
        return Err("a float underflows".into());
    }
    Ok(result)
}

fn float_division(values: Arguments<'_, '_>) -> Outcome {
    if values[1].float()? == 0.0 && !values[0].float()?.is_nan() {
        return Err(DIVISION_BY_ZERO.into());
    }
    scaled_floats(values, |a, b| a / b)
}

fn float(values: Arguments<'_, '_>, work: impl Fn(f64) -> f64) -> Outcome {
    Ok(Scalar::Float(work(values[0].float()?)))
}

fn float_sign(value: f64) -> f64 {
    f64::from(i8::from(value > 0.0) - i8::from(value < 0.0))
}

fn absolute(number: &Number) -> Scalar<'static> {
    match number.sign() {
        -1 => Scalar::Decimal(number.negated()),
        _ => Scalar::Decimal(number.clone()),
    }
}

/// To the places of the second argument, or else to none.
fn round(values: Arguments<'_, '_>, rounding: Rounding) -> Outcome {
    let places = values.get(1).map_or(Ok(0), |places| places.integer())?;
    let rounded = values[0].decimal()?.rounded(places, rounding)?;
    Ok(Scalar::Decimal(rounded))
}

#[rustfmt::skip]
pub const SIGNATURES: &[Signature] = &[
    signature("+", &[Integer, Integer], Integer, |v, _| integers(v, i64::checked_add)),
    signature("+", &[Decimal, Decimal], Decimal, |v, _| decimals(v, Number::plus)),
    signature("+", &[Float, Float], Float, |v, _| floats(v, |a, b| a + b)),
    signature("-", &[Integer, Integer], Integer, |v, _| integers(v, i64::checked_sub)),
    signature("-", &[Decimal, Decimal], Decimal, |v, _| decimals(v, |a, b| a.plus(&b.negated()))),
    signature("-", &[Float, Float], Float, |v, _| floats(v, |a, b| a - b)),
    signature("*", &[Integer, Integer], Integer, |v, _| integers(v, i64::checked_mul)),
    signature("*", &[Decimal, Decimal], Decimal, |v, _| decimals(v, Number::times)),
    signature("*", &[Float, Float], Float, |v, _| scaled_floats(v, |a, b| a * b)),
    signature("/", &[Integer, Integer], Integer, |v, _| integer_division(v, i64::checked_div)),
    signature("/", &[Decimal, Decimal], Decimal, |v, _| decimals(v, Number::divided_by)),
    signature("/", &[Float, Float], Float, |v, _| float_division(v)),
    signature("%", &[Integer, Integer], Integer, |v, _| integer_division(v, |a, b| Some(a.wrapping_rem(b)))),
    signature("%", &[Decimal, Decimal], Decimal, |v, _| decimals(v, Number::remainder)),

    signature("+", &[Integer], Integer, |v, _| Ok(v[0].owned())),
    signature("+", &[Decimal], Decimal, |v, _| Ok(v[0].owned())),
    signature("+", &[Float], Float, |v, _| Ok(v[0].owned())),
    signature("-", &[Integer], Integer, |v, _| integer(v[0].integer()?.checked_neg())),
    signature("-", &[Decimal], Decimal, |v, _| Ok(Scalar::Decimal(v[0].decimal()?.negated()))),
    signature("-", &[Float], Float, |v, _| float(v, |a| -a)),
    signature("abs", &[Integer], Integer, |v, _| integer(v[0].integer()?.checked_abs())),
    signature("abs", &[Decimal], Decimal, |v, _| Ok(absolute(v[0].decimal()?))),
    signature("abs", &[Float], Float, |v, _| float(v, f64::abs)),
    signature("sign", &[Decimal], Decimal, |v, _| Ok(Scalar::Decimal(v[0].decimal()?.sign().into()))),
    signature("sign", &[Float], Float, |v, _| float(v, float_sign)),

    signature("round", &[Decimal], Decimal, |v, _| round(v, Rounding::HalfAwayFromZero)),
    signature("round", &[Decimal, Integer], Decimal, |v, _| round(v, Rounding::HalfAwayFromZero)),
    signature("round", &[Float], Float, |v, _| float(v, f64::round_ties_even)),
    signature("round_even", &[Decimal], Decimal, |v, _| round(v, Rounding::HalfEven)),
    signature("round_even", &[Decimal, Integer], Decimal, |v, _| round(v, Rounding::HalfEven)),
    signature("trunc", &[Decimal], Decimal, |v, _| round(v, Rounding::TowardZero)),
    signature("trunc", &[Decimal, Integer], Decimal, |v, _| round(v, Rounding::TowardZero)),
    signature("trunc", &[Float], Float, |v, _| float(v, f64::trunc)),
    signature("ceil", &[Decimal], Decimal, |v, _| round(v, Rounding::Up)),
    signature("ceil", &[Float], Float, |v, _| float(v, f64::ceil)),
    signature("floor", &[Decimal], Decimal, |v, _| round(v, Rounding::Down)),
    signature("floor", &[Float], Float, |v, _| float(v, f64::floor)),
];
