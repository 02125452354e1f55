//! One function's figure for one group, as it is stored in a run and joined in a merge.

use std::cmp::Ordering;

use super::block::{put_number, take_number};
use super::{Function, Part};
use crate::{Cell, Column, Value, decimal, sortkey};

pub const TOO_LARGE: &str = "takes the sum past 38 digits, the most that is kept exactly";

/// No record is longer, so more can only come of damage, and would take that much memory to print.
const MOST_PLACES: u128 = 16 << 20;

pub enum State {
    Count(u64),
    Sum {
        exact: Option<(i128, u32)>,
        float: Option<f64>,
    },
    Extreme(Value),
}

impl State {
    pub(super) fn empty(part: &Part) -> Self {
        match part.function {
            Function::Sum(_) => Self::Sum {
                exact: None,
                float: None,
            },
            Function::Min(_) | Function::Max(_) => Self::Extreme(Value::Null),
            _ => Self::Count(0),
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Count(count) => put_number(out, (*count).into()),
            Self::Sum { exact, float } => {
                put_number(
                    out,
                    exact.map_or(0, |(_, scale)| u128::from(scale) << 2 | 2)
                        | u128::from(float.is_some()),
                );
                if let Some((units, _)) = exact {
                    put_number(out, ((units << 1) ^ (units >> 127)) as u128);
                }
                if let Some(float) = float {
                    put_number(out, float.to_bits().into());
                }
            }
            Self::Extreme(value) => sortkey::encode(value.cell(), out),
        }
    }

    /// Joins the figure at the front of `input` to this one. `None` if it is damaged or too large.
    #[inline]
    pub(super) fn absorb(&mut self, part: &Part, input: &mut &[u8]) -> Option<()> {
        match self {
            Self::Count(count) => *count = count.checked_add(take_number(input)? as u64)?,
            Self::Sum { exact, float } => {
                let flags = take_number(input)?;
                if flags & 2 != 0 {
                    let zigzag = take_number(input)?;
                    let scale = Some(flags >> 2).filter(|it| *it <= MOST_PLACES)? as u32;
                    let units = (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
                    *exact = Some(match *exact {
                        None => (units, scale),
                        Some((sum, held)) => {
                            let finer = held.max(scale);
                            let units = decimal::rescale(units, finer - scale)?;
                            (
                                decimal::rescale(sum, finer - held)?.checked_add(units)?,
                                finer,
                            )
                        }
                    });
                }
                if flags & 1 != 0 {
                    *float.get_or_insert(0.0) += f64::from_bits(take_number(input)? as u64);
                }
            }
            Self::Extreme(held) => {
                let mut column = Column::default();
                sortkey::decode(input, &mut column)?;
                let wanted = if matches!(part.function, Function::Min(_)) {
                    Ordering::Less
                } else {
                    Ordering::Greater
                };
                let cell = column.get(0);
                if held.cell().is_null()
                    || !cell.is_null() && part.order.compare(cell, held.cell()) == wanted
                {
                    *held = cell.to_value();
                }
            }
        }
        Some(())
    }

    pub fn finish(&self, into: &mut Column) {
        match *self {
            Self::Count(count) => into.push(Cell::Int(count as i64)),
            Self::Sum {
                exact: None,
                float: None,
            } => into.push(Cell::Null),
            Self::Sum {
                exact: Some((units, 0)),
                float: None,
            } => into.push(Value::integer(units).cell()),
            Self::Sum {
                exact: Some((units, scale)),
                float: None,
            } => {
                into.push_decimal(|out| decimal::write(out, units, scale));
            }
            Self::Sum { exact, float } => into.push(Cell::Float(as_float(exact, float))),
            Self::Extreme(ref value) => into.push(value.cell()),
        }
    }

    /// The mean, rounded to `places`, or a float if none are given.
    pub fn finish_mean(&self, count: &Self, places: Option<u32>, into: &mut Column) {
        let (&Self::Sum { exact, float }, &Self::Count(count @ 1..)) = (self, count) else {
            return into.push(Cell::Null);
        };
        let mean = as_float(exact, float) / count as f64;
        let Some(places) = places.filter(|_| mean.is_finite()) else {
            return into.push(Cell::Float(mean));
        };
        let exact = exact.filter(|_| float.is_none());
        match exact.and_then(|(units, scale)| decimal::divide(units, scale, count, places)) {
            Some(units) => into.push_decimal(|out| decimal::write(out, units, places)),
            None => into.push(Cell::Decimal(&format!("{mean:.*}", places as usize))),
        }
    }
}

fn as_float(exact: Option<(i128, u32)>, float: Option<f64>) -> f64 {
    exact.map_or(0.0, |(units, scale)| {
        units as f64 / 10f64.powi(scale as i32)
    }) + float.unwrap_or(0.0)
}
