//! LIKE, whose pattern may differ by row, and regular expressions, which are compiled once.

use regex::{Captures, Regex, RegexBuilder};

use super::text::{check_length, checked_text, lower};
use crate::check::{Checked, Names, Operand};
use crate::program::{Nulls, Typed, Work};
use crate::scalar::{Outcome, Scalar};
use crate::tree::Node;
use crate::types::Type;

pub const FUNCTIONS: &[&str] = &["regexp_like", "regexp_replace", "regexp_substr"];
pub const OPERATORS: &[&str] = &["like", "ilike", "~", "~*"];

#[derive(Clone, Copy, PartialEq)]
enum Wildcard {
    Letter(char),
    AnyLetter,
    AnyRun,
}

fn wildcards(pattern: &str, escape: &str) -> Result<Vec<Wildcard>, String> {
    if escape.chars().count() > 1 {
        return Err("ESCAPE takes one character".into());
    }
    let mut letters = pattern.chars();
    let mut wildcards = Vec::new();
    while let Some(letter) = letters.next() {
        wildcards.push(match letter {
            _ if escape.starts_with(letter) => {
                Wildcard::Letter(letters.next().ok_or("a LIKE pattern ends in its escape")?)
            }
            '%' => Wildcard::AnyRun,
            '_' => Wildcard::AnyLetter,
            _ => Wildcard::Letter(letter),
        });
    }
    Ok(wildcards)
}

/// After a mismatch only the last `%` takes one more letter, so the time is never exponential.
fn is_like(mut text: &str, mut pattern: &[Wildcard]) -> bool {
    let mut after_last_run: Option<(&str, &[Wildcard])> = None;
    loop {
        let mut letters = text.chars();
        match (pattern.split_first(), letters.next()) {
            (None, None) => return true,
            (Some((Wildcard::AnyRun, rest)), _) => {
                pattern = rest;
                after_last_run = Some((text, rest));
            }
            (Some((wanted, rest)), Some(letter))
                if [Wildcard::AnyLetter, Wildcard::Letter(letter)].contains(wanted) =>
            {
                text = letters.as_str();
                pattern = rest;
            }
            _ => {
                let Some((start, rest)) = after_last_run.filter(|(start, _)| !start.is_empty())
                else {
                    return false;
                };
                text = &start[start.ceil_char_boundary(1)..];
                pattern = rest;
                after_last_run = Some((text, rest));
            }
        }
    }
}

fn like(minds_case: bool) -> Work {
    Box::new(move |values, _| {
        let text = values[0].text()?;
        let pattern = values[1].text()?;
        let escape = values.get(2).map_or(Ok("\\"), |escape| escape.text())?;
        Ok(Scalar::Bool(if minds_case {
            is_like(text, &wildcards(pattern, escape)?)
        } else {
            is_like(&lower(text), &wildcards(&lower(pattern), &lower(escape))?)
        }))
    })
}

/// PostgreSQL's escapes in the `regex` crate's spelling. Those that would mean something else
/// there are refused.
fn translate(pattern: &str) -> Result<String, String> {
    let mut translated = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            translated.push(letter);
            continue;
        }
        match letters.next().ok_or("the pattern ends in a backslash")? {
            'b' | 'B' => return Err("write \\y for the edge of a word, as in PostgreSQL".into()),
            'y' => translated += "\\b",
            'Y' => translated += "\\B",
            'm' => translated += "\\<",
            'M' => translated += "\\>",
            'Z' => translated += "\\z",
            'd' => translated += "[0-9]",
            'D' => translated += "[^0-9]",
            sign @ ('<' | '>') => translated.push(sign),
            other => translated.extend(['\\', other]),
        }
    }
    Ok(translated)
}

fn compile(pattern: &str, flags: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(&translate(pattern)?)
        .case_insensitive(flags.contains('i'))
        .dot_matches_new_line(true)
        .build();
    built.map_err(|cause| {
        // Its message draws the pattern, and ends with the reason.
        let message = cause.to_string();
        let reason = message.rsplit("error: ").next().unwrap_or_default();
        format!("this is no pattern: {reason}")
    })
}

/// `\1` is what the first brackets matched, and `\&` the whole match.
fn expand(replacement: &str, found: &Captures<'_>, out: &mut String) {
    let mut letters = replacement.chars().peekable();
    while let Some(letter) = letters.next() {
        let is_known = |next: &char| letter == '\\' && matches!(next, '1'..='9' | '&' | '\\');
        match letters.next_if(is_known) {
            Some('\\') | None => out.push(letter),
            Some(group) => {
                let matched = found.get(group.to_digit(10).unwrap_or(0) as usize);
                out.push_str(matched.map_or("", |it| it.as_str()));
            }
        }
    }
}

fn replace(regex: &Regex, text: &str, replacement: &str, most: usize) -> Outcome {
    let mut out = String::new();
    let mut copied = 0;
    let mut from = 0;
    // Not the crate's own loop, which would pass over an empty match right after another match.
    for _ in 0..most {
        let Some(found) = regex.captures_at(text, from) else {
            break;
        };
        let whole = found.get_match();
        out += &text[copied..whole.start()];
        expand(replacement, &found, &mut out);
        check_length(out.len())?;
        copied = whole.end();
        if whole.is_empty() && copied == text.len() {
            break;
        }
        from = text.ceil_char_boundary(copied + usize::from(whole.is_empty()));
    }
    checked_text(out + &text[copied..])
}

fn of_regex(name: &str, operands: &[Typed]) -> Result<(Work, Type), String> {
    let constant = |at: usize| match operands.get(at).map(Typed::as_constant) {
        None | Some(Some(Scalar::Null)) => Ok(""),
        Some(Some(value)) => value.text(),
        Some(None) => {
            Err("a regular expression and its flags must be the same for all rows".into())
        }
    };
    let (flags, known_flags) = match (name, operands.len()) {
        ("~" | "regexp_substr", 2) => ("", ""),
        ("~*", 2) => ("i", "i"),
        ("regexp_like", 2..=3) => (constant(2)?, "i"),
        ("regexp_replace", 3..=4) => (constant(3)?, "gi"),
        (_, count) => return Err(format!("{name} does not take {count} arguments")),
    };
    if let Some(flag) = flags.chars().find(|flag| !known_flags.contains(*flag)) {
        return Err(format!("{name} has no flag {flag:?}"));
    }
    let regex = compile(constant(1)?, flags)?;
    Ok(match name {
        "regexp_replace" => {
            let most = if flags.contains('g') { usize::MAX } else { 1 };
            let work: Work = Box::new(move |values, _| {
                replace(&regex, values[0].text()?, values[2].text()?, most)
            });
            (work, Type::Text)
        }
        "regexp_substr" => {
            let work: Work = Box::new(move |values, _| match regex.find(values[0].text()?) {
                Some(found) => checked_text(found.as_str()),
                None => Ok(Scalar::Null),
            });
            (work, Type::Text)
        }
        _ => {
            let work: Work =
                Box::new(move |values, _| Ok(Scalar::Bool(regex.is_match(values[0].text()?))));
            (work, Type::Bool)
        }
    })
}

pub fn bind(names: &Names<'_>, name: &str, operands: Vec<Operand<'_>>, node: &Node) -> Checked {
    let pattern = operands.get(1).map_or(node, |operand| operand.node);
    let texts = operands.into_iter().map(|it| names.coerce(it, Type::Text));
    let texts: Vec<Typed> = texts.collect::<Result<_, _>>()?;
    let (work, gives) = match name {
        "like" | "ilike" => (like(name == "like"), Type::Bool),
        _ => of_regex(name, &texts).map_err(|why| pattern.mistake(why))?,
    };
    Ok(names.call(work, Nulls::GiveNull, texts, gives))
}
