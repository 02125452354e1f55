//! Exact decimals, with PostgreSQL's rules for the places of each result.
//!
//! `num-bigint` does the arithmetic. The decimal crates choose places by rules of their own, and
//! the usual one rounds past 28 digits without a word.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, Sign};
use partwise_data::{decimal, spelling};

/// On each side of the point.
const MOST_DIGITS: u32 = 1000;
/// A quotient has at least so many significant digits.
const QUOTIENT_DIGITS: i64 = 16;

pub const DIVISION_BY_ZERO: &str = "division by zero";
const OVERFLOW: &str = "a decimal would have more than 1000 digits on one side of its point";

/// `units × 10^-places`.
#[derive(Clone, Debug)]
pub struct Number {
    units: BigInt,
    places: u32,
}

#[derive(Clone, Copy)]
pub enum Rounding {
    HalfAwayFromZero,
    HalfEven,
    TowardZero,
    Up,
    Down,
}

fn power_of_ten(exponent: u32) -> BigInt {
    match 10u64.checked_pow(exponent) {
        Some(small) => small.into(),
        None => BigInt::from(10).pow(exponent),
    }
}

impl Rounding {
    /// Whether a quotient that was cut toward zero grows by one. `against_half` compares what was cut
    /// off, which is not zero, with a half.
    fn grows(self, against_half: Ordering, is_odd: bool, is_negative: bool) -> bool {
        match self {
            Self::HalfAwayFromZero => against_half.is_ge(),
            Self::HalfEven => against_half.is_gt() || against_half.is_eq() && is_odd,
            Self::TowardZero => false,
            Self::Up => !is_negative,
            Self::Down => is_negative,
        }
    }
}

fn divide(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let is_negative = dividend.sign() != divisor.sign();
    let sign = if is_negative { Sign::Minus } else { Sign::Plus };
    let dividend = dividend.magnitude();
    let divisor = divisor.magnitude();
    // Most amounts fit a machine word, whose division is many times faster.
    if let (Ok(dividend), Ok(divisor)) = (u64::try_from(dividend), u64::try_from(divisor)) {
        let quotient = dividend / divisor;
        let remainder = dividend % divisor;
        let against_half = remainder.cmp(&(divisor - remainder));
        let grows = remainder != 0 && rounding.grows(against_half, quotient % 2 == 1, is_negative);
        return BigInt::from_biguint(sign, (quotient + u64::from(grows)).into());
    }
    let quotient = dividend / divisor;
    let remainder = dividend % divisor;
    let against_half = remainder.cmp(&(divisor - &remainder));
    let grows = remainder.bits() > 0 && rounding.grows(against_half, quotient.bit(0), is_negative);
    BigInt::from_biguint(sign, quotient + u32::from(grows))
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self {
            units: value.into(),
            places: 0,
        }
    }
}

impl Number {
    #[inline]
    pub fn new(units: BigInt, places: u32) -> Result<Self, String> {
        // A digit takes more than three bits, so most numbers need no closer look.
        let may_be_too_long = units.bits() > u64::from(3 * MOST_DIGITS);
        let number = Self { units, places };
        if places > MOST_DIGITS || may_be_too_long && !number.is_below_ten_to(MOST_DIGITS) {
            return Err(OVERFLOW.into());
        }
        Ok(number)
    }

    /// Plain digits, or digits with an exponent.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some((units, places)) = decimal::scaled(text) {
            return Self::new(units.into(), places).ok();
        }
        if text.contains(['e', 'E']) {
            return Self::parse(&spelling::scientific(text)?);
        }
        let (is_negative, whole, fraction) = decimal::parts(text)?;
        if text.len() > 3 * MOST_DIGITS as usize {
            return None;
        }
        let size: BigInt = [whole, fraction].concat().parse().ok()?;
        let units = if is_negative { -size } else { size };
        Self::new(units, fraction.len() as u32).ok()
    }

    pub fn is_below_ten_to(&self, exponent: u32) -> bool {
        self.units.magnitude() < power_of_ten(exponent + self.places).magnitude()
    }

    fn units_with(&self, places: u32) -> BigInt {
        if places == self.places {
            return self.units.clone();
        }
        &self.units * power_of_ten(places - self.places)
    }

    /// The units of both with the places of the finer, and those places.
    fn aligned(&self, other: &Self) -> (BigInt, BigInt, u32) {
        let places = self.places.max(other.places);
        (self.units_with(places), other.units_with(places), places)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let (ours, theirs, _) = self.aligned(other);
        ours.cmp(&theirs)
    }

    pub fn sign(&self) -> i64 {
        match self.units.sign() {
            Sign::Minus => -1,
            Sign::NoSign => 0,
            Sign::Plus => 1,
        }
    }

    pub fn negated(&self) -> Self {
        Self {
            units: -&self.units,
            places: self.places,
        }
    }

    pub fn plus(&self, other: &Self) -> Result<Self, String> {
        let (ours, theirs, places) = self.aligned(other);
        Self::new(ours + theirs, places)
    }

    pub fn times(&self, other: &Self) -> Result<Self, String> {
        Self::new(&self.units * &other.units, self.places + other.places)
    }

    pub fn remainder(&self, other: &Self) -> Result<Self, String> {
        if other.sign() == 0 {
            return Err(DIVISION_BY_ZERO.into());
        }
        let (ours, theirs, places) = self.aligned(other);
        Self::new(ours % theirs, places)
    }

    /// PostgreSQL keeps digits in groups of four, counted from the point. This is the position of
    /// the first group that is not zero, and its value.
    fn first_group(&self) -> (i64, u32) {
        if self.sign() == 0 {
            return (0, 0);
        }
        let digits = self.units.magnitude().to_string();
        let exponent = digits.len() as i64 - 1 - i64::from(self.places);
        let width = exponent.rem_euclid(4) as usize + 1;
        let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(width);
        let value = padded.fold(0, |value, digit| value * 10 + u32::from(digit - b'0'));
        (exponent.div_euclid(4), value)
    }

    pub fn divided_by(&self, other: &Self) -> Result<Self, String> {
        if other.sign() == 0 {
            return Err(DIVISION_BY_ZERO.into());
        }
        let (our_position, our_group) = self.first_group();
        let (their_position, their_group) = other.first_group();
        let position = our_position - their_position - i64::from(our_group <= their_group);
        let needed = (QUOTIENT_DIGITS - 4 * position).clamp(0, MOST_DIGITS.into()) as u32;
        let places = needed.max(self.places).max(other.places);
        let dividend = self.units_with(places + other.places);
        let units = divide(&dividend, &other.units, Rounding::HalfAwayFromZero);
        Self::new(units, places)
    }

    /// Negative places round to tens, hundreds and so on.
    pub fn rounded(&self, places: i64, rounding: Rounding) -> Result<Self, String> {
        if places.unsigned_abs() > MOST_DIGITS.into() {
            return Err(OVERFLOW.into());
        }
        let Ok(dropped) = u32::try_from(i64::from(self.places) - places) else {
            return Self::new(self.units_with(places as u32), places as u32);
        };
        let kept = divide(&self.units, &power_of_ten(dropped), rounding);
        match u32::try_from(places) {
            Ok(places) => Self::new(kept, places),
            Err(_) => Self::new(kept * power_of_ten(-places as u32), 0),
        }
    }

    /// Rounded half away from zero.
    pub fn to_integer(&self) -> Option<i64> {
        let whole = self.rounded(0, Rounding::HalfAwayFromZero).ok()?;
        whole.units.try_into().ok()
    }

    pub fn write(&self, out: &mut String) {
        if self.sign() < 0 {
            out.push('-');
        }
        let mut short = itoa::Buffer::new();
        let long;
        let digits = match u64::try_from(self.units.magnitude()) {
            Ok(word) => short.format(word),
            Err(_) => {
                long = self.units.magnitude().to_string();
                &long
            }
        };
        let places = self.places as usize;
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        out.push_str(if whole.is_empty() { "0" } else { whole });
        if places > 0 {
            out.push('.');
            out.extend(std::iter::repeat_n('0', places - fraction.len()));
            out.push_str(fraction);
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}
