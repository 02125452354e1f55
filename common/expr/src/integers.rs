//! A faster way for the commonest operands: lists of integers with no NULL among them.
//!
//! It never fails a row. Where any row would fail it gives up, and the plain way, which goes value
//! by value, finds that row and says why.

use partwise_data::{Cell, Column};

use crate::values::Computed;

#[derive(Clone, Copy)]
pub enum IntegerOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// The values in some rows of a column, if every one is an integer.
pub fn read(column: &Column, rows: &[usize]) -> Option<Vec<i64>> {
    let mut values = vec![0; rows.len()];
    for (value, &row) in values.iter_mut().zip(rows) {
        let Cell::Int(integer) = column.get(row) else {
            return None;
        };
        *value = integer;
    }
    Some(values)
}

fn arithmetic(
    left: &[i64],
    right: &[i64],
    work: impl Fn(i64, i64) -> Option<i64>,
) -> Option<Computed<'static>> {
    let mut results = left.to_vec();
    for (result, &operand) in results.iter_mut().zip(right) {
        *result = work(*result, operand)?;
    }
    Some(Computed::Integers(results))
}

fn comparison(
    left: &[i64],
    right: &[i64],
    holds: impl Fn(&i64, &i64) -> bool,
) -> Computed<'static> {
    let pairs = left.iter().zip(right);
    Computed::Truths(pairs.map(|(a, b)| holds(a, b)).collect())
}

impl IntegerOperator {
    pub fn named(sign: &str) -> Option<Self> {
        Some(match sign {
            "+" => Self::Add,
            "-" => Self::Subtract,
            "*" => Self::Multiply,
            "/" => Self::Divide,
            "%" => Self::Remainder,
            "=" => Self::Equal,
            "<>" => Self::NotEqual,
            "<" => Self::Less,
            "<=" => Self::AtMost,
            ">" => Self::Greater,
            ">=" => Self::AtLeast,
            _ => return None,
        })
    }

    /// `None` if any row overflows or divides by zero.
    pub fn apply(self, left: &[i64], right: &[i64]) -> Option<Computed<'static>> {
        match self {
            Self::Add => arithmetic(left, right, i64::checked_add),
            Self::Subtract => arithmetic(left, right, i64::checked_sub),
            Self::Multiply => arithmetic(left, right, i64::checked_mul),
            Self::Divide => arithmetic(left, right, i64::checked_div),
            Self::Remainder => arithmetic(left, right, i64::checked_rem),
            Self::Equal => Some(comparison(left, right, i64::eq)),
            Self::NotEqual => Some(comparison(left, right, i64::ne)),
            Self::Less => Some(comparison(left, right, i64::lt)),
            Self::AtMost => Some(comparison(left, right, i64::le)),
            Self::Greater => Some(comparison(left, right, i64::gt)),
            Self::AtLeast => Some(comparison(left, right, i64::ge)),
        }
    }
}
