//! What takes values of any type: comparisons, tests for NULL, and joining into text.

use std::cmp::Ordering;

use partwise_data::Kind;

use super::text::checked_text;
use super::{NEEDS_A_TYPE, advice_on_types};
use crate::cast;
use crate::check::{Checked, Names, Operand};
use crate::program::{Nulls, Operation, Typed, Work};
use crate::scalar::Scalar;
use crate::tree::{Mistake, Node};
use crate::types::Type;

pub const FUNCTIONS: &[&str] = &[
    "coalesce",
    "nullif",
    "greatest",
    "least",
    "concat",
    "concat_ws",
];
pub const OPERATORS: &[&str] = &[
    "=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "is distinct from",
    "is null",
    "is true",
    "is false",
    "not",
    "||",
];

#[derive(Clone, Copy, PartialEq)]
enum Comparing {
    ForEquality,
    ForOrder,
}

/// Makes operands one type, whose values Partwise can compare as the database would.
fn comparable(
    names: &Names<'_>,
    operands: Vec<Operand<'_>>,
    comparing: Comparing,
    node: &Node,
) -> Result<(Vec<Typed>, Type), Mistake> {
    for operand in &operands {
        let Type::Other(kind) = operand.typed.gives else {
            continue;
        };
        if comparing == Comparing::ForOrder || !matches!(kind, Kind::Enum | Kind::Uuid) {
            let cause = format!(
                "Partwise's SQL cannot compare values of type {} so; CAST this to text",
                operand.typed.gives
            );
            return Err(operand.node.mistake(cause));
        }
    }
    match names.unify(operands)? {
        (_, Type::Untyped) => Err(node.mistake(NEEDS_A_TYPE)),
        unified => Ok(unified),
    }
}

fn comparison(names: &Names<'_>, sign: &str, operands: Vec<Operand<'_>>, node: &Node) -> Checked {
    let comparing = match sign {
        "=" | "<>" => Comparing::ForEquality,
        _ => Comparing::ForOrder,
    };
    let (operands, _) = comparable(names, operands, comparing, node)?;
    // Each sign is made of the cases in which it holds.
    let [if_less, if_equal, if_greater] = ['<', '=', '>'].map(|case| sign.contains(case));
    let work: Work = Box::new(move |values, zone| {
        Ok(Scalar::Bool(match values[0].compare(values[1], zone)? {
            Ordering::Less => if_less,
            Ordering::Equal => if_equal,
            Ordering::Greater => if_greater,
        }))
    });
    let call = names.call(work, Nulls::GiveNull, operands, Type::Bool);
    Ok(call.with_integer_operator(sign))
}

/// Passes over NULLs, and keeps the first of two values that are equal.
fn extreme(wanted: Ordering) -> Work {
    Box::new(move |values, zone| {
        let mut best = &Scalar::Null;
        for value in values.iter().filter(|value| !value.is_null()) {
            if best.is_null() || value.compare(best, zone)? == wanted {
                best = value;
            }
        }
        Ok(best.owned())
    })
}

fn is_distinct() -> Work {
    Box::new(|values, zone| {
        Ok(Scalar::Bool(match (values[0], values[1]) {
            (Scalar::Null, other) | (other, Scalar::Null) => !other.is_null(),
            (a, b) => a.compare(b, zone)?.is_ne(),
        }))
    })
}

fn null_if_equal() -> Work {
    Box::new(|values, zone| {
        let has_null = values.iter().any(|value| value.is_null());
        if !has_null && values[0].compare(values[1], zone)?.is_eq() {
            return Ok(Scalar::Null);
        }
        Ok(values[0].owned())
    })
}

/// `concat_ws`, whose first value goes between the others, or else `concat`.
fn concat(has_separator: bool) -> Work {
    Box::new(move |values, zone| {
        let (separator, values) = match values {
            [Scalar::Null, ..] if has_separator => return Ok(Scalar::Null),
            [separator, rest @ ..] if has_separator => (cast::print(separator, zone), rest),
            all => (String::new(), all),
        };
        let print = |value: &&Scalar<'_>| match value {
            Scalar::Null => None,
            // Unlike CAST, as PostgreSQL has it.
            Scalar::Bool(truth) => Some(if *truth { "t" } else { "f" }.into()),
            other => Some(cast::print(other, zone)),
        };
        let parts: Vec<String> = values.iter().filter_map(print).collect();
        checked_text(parts.join(&separator))
    })
}

fn check_joinable(operands: &[Operand<'_>], node: &Node) -> Result<(), Mistake> {
    let types = operands.iter().map(|it| it.typed.gives);
    let has_other_meaning = |it| matches!(it, Type::Bytes | Type::Other(Kind::Array));
    if types.clone().any(|it| it.passes_for(Type::Text)) && !types.clone().any(has_other_meaning) {
        return Ok(());
    }
    let advice = advice_on_types(types);
    Err(node.mistake(format!("|| joins text; {advice}")))
}

fn of_any_type(operands: Vec<Operand<'_>>) -> Vec<Typed> {
    let operands = operands.into_iter();
    operands.map(|it| it.typed.taking_misfits()).collect()
}

fn test_of_truth(names: &Names<'_>, name: &str, mut operands: Vec<Operand<'_>>) -> Checked {
    let operand = names.coerce(operands.remove(0), Type::Bool)?;
    let nulls = match name {
        "not" => Nulls::GiveNull,
        _ => Nulls::ArePassed,
    };
    let wanted = name == "is true";
    let work: Work = Box::new(move |values, _| {
        Ok(Scalar::Bool(
            !values[0].is_null() && values[0].truth()? == wanted,
        ))
    });
    Ok(names.call(work, nulls, vec![operand], Type::Bool))
}

pub fn bind(names: &Names<'_>, name: &str, operands: Vec<Operand<'_>>, node: &Node) -> Checked {
    let is_miscounted = match name {
        "nullif" => operands.len() != 2,
        "concat_ws" => operands.len() < 2,
        _ => operands.is_empty(),
    };
    if is_miscounted {
        let cause = format!("{name} does not take {} arguments", operands.len());
        return Err(node.mistake(cause));
    }
    let (work, operands, gives): (Work, _, _) = match name {
        "not" | "is true" | "is false" => return test_of_truth(names, name, operands),
        "coalesce" => {
            let (operands, gives) = names.unify(operands)?;
            return Ok(Typed::of(Operation::Coalesce, operands, gives));
        }
        "||" => {
            check_joinable(&operands, node)?;
            let work: Work = Box::new(|values, zone| {
                checked_text(cast::print(values[0], zone) + &cast::print(values[1], zone))
            });
            return Ok(names.call(work, Nulls::GiveNull, of_any_type(operands), Type::Text));
        }
        "is null" => {
            let work: Work = Box::new(|values, _| Ok(Scalar::Bool(values[0].is_null())));
            (work, of_any_type(operands), Type::Bool)
        }
        "concat" | "concat_ws" => (
            concat(name == "concat_ws"),
            of_any_type(operands),
            Type::Text,
        ),
        "is distinct from" => {
            let (operands, _) = comparable(names, operands, Comparing::ForEquality, node)?;
            (is_distinct(), operands, Type::Bool)
        }
        "nullif" => {
            let (operands, gives) = comparable(names, operands, Comparing::ForEquality, node)?;
            (null_if_equal(), operands, gives)
        }
        "greatest" | "least" => {
            let (operands, gives) = comparable(names, operands, Comparing::ForOrder, node)?;
            let wanted = match name {
                "least" => Ordering::Less,
                _ => Ordering::Greater,
            };
            (extreme(wanted), operands, gives)
        }
        sign => return comparison(names, sign, operands, node),
    };
    Ok(names.call(work, Nulls::ArePassed, operands, gives))
}

/// The list's constants are sorted once, so a long list costs a row little.
pub fn bind_in(names: &Names<'_>, operands: Vec<Operand<'_>>, node: &Node) -> Checked {
    let (mut operands, _) = comparable(names, operands, Comparing::ForEquality, node)?;
    let mut constants = Vec::new();
    for item in operands.split_off(1) {
        match item.as_constant() {
            Some(value) if !value.is_null() => constants.push(value.clone()),
            _ => operands.push(item),
        }
    }
    constants.sort_by(|a, b| a.compare(b, names.zone).unwrap_or(Ordering::Equal));
    let work: Work = Box::new(move |values, zone| {
        let value = values[0];
        if value.is_null() {
            return Ok(Scalar::Null);
        }
        let order = |item: &Scalar<'_>| item.compare(value, zone).unwrap_or(Ordering::Less);
        if constants.binary_search_by(order).is_ok() {
            return Ok(Scalar::Bool(true));
        }
        let mut answer = Scalar::Bool(false);
        for item in &values[1..] {
            if item.is_null() {
                answer = Scalar::Null;
            } else if item.compare(value, zone)?.is_eq() {
                return Ok(Scalar::Bool(true));
            }
        }
        Ok(answer)
    });
    Ok(names.call(work, Nulls::ArePassed, operands, Type::Bool))
}
