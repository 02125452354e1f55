//! The operators and the functions. The set is closed: each is in one of this folder's tables.

mod any_type;
mod formats;
mod numbers;
mod patterns;
mod text;
mod times;

pub use any_type::bind_in;
use jiff::tz::TimeZone;
use partwise_base::suggest;

use crate::check::{Checked, Names, Operand};
use crate::parse::AGGREGATES;
use crate::program::{Nulls, Work};
use crate::scalar::{Outcome, Scalar};
use crate::tree::{Mistake, Node};
use crate::types::Type;

pub const NEEDS_A_TYPE: &str = "planning cannot know the type of a column here, which a program or \
    SQLite gives; say it with CAST(… AS …)";

type Arguments<'a, 'b> = &'a [&'a Scalar<'b>];

/// One form of an operator or a function. NULL in any argument gives NULL.
struct Signature {
    name: &'static str,
    takes: &'static [Type],
    gives: Type,
    work: fn(Arguments<'_, '_>, &TimeZone) -> Outcome,
}

const fn signature(
    name: &'static str,
    takes: &'static [Type],
    gives: Type,
    work: fn(Arguments<'_, '_>, &TimeZone) -> Outcome,
) -> Signature {
    Signature {
        name,
        takes,
        gives,
        work,
    }
}

/// Of one name's forms the first that fits is taken, so the narrower types come first.
fn signatures() -> impl Iterator<Item = &'static Signature> {
    let tables = [
        numbers::SIGNATURES,
        text::SIGNATURES,
        times::SIGNATURES,
        formats::SIGNATURES,
    ];
    tables.into_iter().flatten()
}

/// A function's usual name, or what to write instead of one that there is not.
pub fn find(name: &str) -> Result<String, String> {
    let usual = match name {
        "ceiling" => "ceil",
        "char_length" | "character_length" => "length",
        "mod" => return Ok("%".into()),
        other => other,
    };
    let mut known: Vec<&str> = signatures().map(|it| it.name).collect();
    known.extend(any_type::FUNCTIONS.iter().chain(patterns::FUNCTIONS));
    if known.contains(&usual) {
        return Ok(usual.into());
    }
    known.retain(|name| name.starts_with(char::is_alphabetic) && !name.contains(' '));
    known.sort_unstable();
    known.dedup();
    let advice = match name {
        "now" | "current_date" | "current_timestamp" | "localtimestamp" => {
            "it would differ at each try; use a parameter whose default is \"now\" or \"today\""
                .into()
        }
        "hour" | "day" | "week" | "month" | "year" | "date_part" => {
            "write extract(month FROM x) for a number, or date_trunc('month', x) for a time".into()
        }
        _ if AGGREGATES.contains(&name) => {
            "an aggregate stands alone in a writer's `aggregate`, as in sum(a * b)".into()
        }
        "ifnull" | "nvl" => "write coalesce".into(),
        _ => suggest(name, known),
    };
    Err(format!("Partwise's SQL has no {name}(); {advice}"))
}

pub fn advice_on_types(types: impl IntoIterator<Item = Type>) -> &'static str {
    if types.into_iter().any(|it| it == Type::Text) {
        "use CAST, or give a file's column its `type` in `columns`"
    } else {
        "use CAST"
    }
}

fn no_such_form(name: &str, given: &[Type], node: &Node) -> Mistake {
    let list = |types: &[Type]| {
        let names: Vec<String> = types.iter().map(Type::to_string).collect();
        names.join(", ")
    };
    let advice = advice_on_types(given.iter().copied());
    if !name.starts_with(char::is_alphabetic) {
        let given = list(given).replace(", ", " and ");
        return node.mistake(format!("{name} does not take {given}; {advice}"));
    }
    let forms = signatures().filter(|it| it.name == name);
    let forms: Vec<String> = forms.map(|it| format!("({})", list(it.takes))).collect();
    node.mistake(format!(
        "{name} takes {}, and is given ({}); {advice}",
        forms.join(" or "),
        list(given)
    ))
}

fn choose(name: &str, given: &[Type], node: &Node) -> Result<&'static Signature, Mistake> {
    let fitting = |given: &[Type]| -> Vec<&'static Signature> {
        let fits = |it: &&Signature| {
            let mut pairs = given.iter().zip(it.takes);
            it.takes.len() == given.len() && pairs.all(|(from, to)| from.passes_for(*to))
        };
        signatures()
            .filter(|it| it.name == name)
            .filter(fits)
            .collect()
    };
    let forms = fitting(given);
    let Some(first) = forms.first() else {
        return Err(no_such_form(name, given, node));
    };
    if !given.contains(&Type::Untyped) {
        return Ok(first);
    }
    // Whether 7 / 2 is 3 or 3.5 depends on just what is not known.
    if name == "/" && first.gives == Type::Integer {
        return Err(node.mistake(NEEDS_A_TYPE));
    }
    // A decimal holds any other number exactly, so an untyped column is read as one if it can be.
    let as_decimal = |it: &Type| {
        if *it == Type::Untyped {
            Type::Decimal
        } else {
            *it
        }
    };
    let as_decimals: Vec<Type> = given.iter().map(as_decimal).collect();
    if let Some(form) = fitting(&as_decimals).first() {
        return Ok(form);
    }
    let is_time = |it: Type| matches!(it, Type::Date | Type::Timestamp | Type::Instant);
    let untyped = || (0..given.len()).filter(|&at| given[at] == Type::Untyped);
    let reads_alike = |form: &&Signature| untyped().all(|at| form.takes[at] == first.takes[at]);
    if forms.iter().all(reads_alike) {
        return Ok(first);
    }
    // A timestamp holds any other time.
    let reads_times = |form: &&Signature| untyped().all(|at| is_time(form.takes[at]));
    let reads_timestamps =
        |form: &&&Signature| untyped().all(|at| form.takes[at] == Type::Timestamp);
    match forms.iter().find(reads_timestamps) {
        Some(form) if forms.iter().all(reads_times) => Ok(form),
        _ => Err(node.mistake(NEEDS_A_TYPE)),
    }
}

pub fn bind(names: &Names<'_>, name: &str, operands: Vec<Operand<'_>>, node: &Node) -> Checked {
    if any_type::FUNCTIONS.contains(&name) || any_type::OPERATORS.contains(&name) {
        return any_type::bind(names, name, operands, node);
    }
    if patterns::FUNCTIONS.contains(&name) || patterns::OPERATORS.contains(&name) {
        return patterns::bind(names, name, operands, node);
    }
    let given: Vec<Type> = operands.iter().map(|it| it.typed.gives).collect();
    let form = choose(name, &given, node)?;
    let mut coerced = Vec::new();
    for (operand, wanted) in operands.into_iter().zip(form.takes) {
        let node = operand.node;
        let typed = names.coerce(operand, *wanted)?;
        if let Some(Scalar::Text(word)) = typed.as_constant() {
            check_word(name, coerced.len(), word).map_err(|why| node.mistake(why))?;
        }
        coerced.push(typed);
    }
    let work: Work = Box::new(|values, zone| (form.work)(values, zone));
    let call = names.call(work, Nulls::GiveNull, coerced, form.gives);
    Ok(call.with_integer_operator(name))
}

/// A unit or a format that no row could get past is refused now.
fn check_word(function: &str, position: usize, word: &str) -> Result<(), String> {
    match (function, position) {
        ("date_trunc", 0) => times::truncate(word, 0).map(drop),
        ("extract", 0) => times::field(word, 0, 0).map(drop),
        ("to_char", 1) => formats::pieces(word).map(drop),
        ("to_date" | "to_timestamp", 1) => formats::pieces_to_read(word).map(drop),
        ("encode", 1) => text::check_encoding(word),
        _ => Ok(()),
    }
}
