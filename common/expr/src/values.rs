//! An operation's result for a list of rows.

use std::borrow::Cow;

use crate::scalar::Scalar;

/// The form that any operation can take.
pub enum Values<'a> {
    Same(&'a Scalar<'a>),
    Each(Vec<Scalar<'a>>),
}

/// The form in which a result was computed. The first two have no NULL; see [`crate::integers`].
pub enum Computed<'a> {
    Integers(Vec<i64>),
    Truths(Vec<bool>),
    Any(Values<'a>),
}

impl<'a> Values<'a> {
    #[inline]
    pub fn get(&self, index: usize) -> &Scalar<'a> {
        match self {
            Self::Same(value) => value,
            Self::Each(values) => &values[index],
        }
    }

    pub fn take(&mut self, index: usize) -> Scalar<'a> {
        match self {
            Self::Same(value) => (*value).clone(),
            Self::Each(values) => std::mem::replace(&mut values[index], Scalar::Null),
        }
    }
}

impl<'a> Computed<'a> {
    pub fn into_values(self) -> Values<'a> {
        match self {
            Self::Integers(list) => Values::Each(list.into_iter().map(Scalar::Integer).collect()),
            Self::Truths(list) => Values::Each(list.into_iter().map(Scalar::Bool).collect()),
            Self::Any(values) => values,
        }
    }

    /// One for each of so many rows, if they are known to be integers.
    pub fn integers(&self, rows: usize) -> Option<Cow<'_, [i64]>> {
        match self {
            Self::Integers(list) => Some(list.into()),
            Self::Any(Values::Same(Scalar::Integer(value))) => Some(vec![*value; rows].into()),
            _ => None,
        }
    }

    /// Of a condition. `None` is NULL.
    #[inline]
    pub fn truth(&self, index: usize) -> Option<bool> {
        match self {
            Self::Truths(list) => Some(list[index]),
            Self::Any(values) if let Scalar::Bool(truth) = values.get(index) => Some(*truth),
            _ => None,
        }
    }
}
